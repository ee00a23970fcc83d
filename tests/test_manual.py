"""Tests that every code block in the manual and every example runs."""

import inspect
import os
import re
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import chronotope as ct
from chronotope.base.registry import INTERFACES
from samples import ROOT, make_sst_field, make_wave_field

EXPERIMENTS_DIRECTORY = ROOT / "examples" / "experiments"
CODE_BLOCK_PATTERN = re.compile(r"^```(?:\{code-block\} )?(\S+)\n(?::caption: (.+)\n)?((?s:.*?))^```$", re.MULTILINE)
"""The groups are the block's language, its caption (a file name, if the block is a file), and its code."""

PAGES_WITH_CODE = [
    page
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
    if re.search("```(python|sh|toml)", page.read_text())
]


def run_python(directory, *arguments, python_path=(), expected_status=0):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, python_path))}
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True, check=False)
    assert process.returncode == expected_status, process.stderr
    return process


@pytest.mark.long
@pytest.mark.parametrize("page", PAGES_WITH_CODE, ids=lambda page: page.name)
def test_manual_code_blocks_run(page, tmp_path):
    python_blocks = []
    for language, caption, code in CODE_BLOCK_PATTERN.findall(page.read_text()):
        if caption:
            path = tmp_path / caption.replace(r"\_", "_")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(code)
        elif language == "python":
            python_blocks.append(code)
        elif language == "sh":
            for line in code.splitlines():
                run_python(tmp_path, "-m", *shlex.split(line))
    run_python(tmp_path, "-c", "\n".join(python_blocks), python_path=[tmp_path / "my-kernels"])
    if (tmp_path / "grid.toml").exists():
        process = run_python(tmp_path, "-m", "chronotope", "compare", "grid.toml")
        assert process.stdout.count("| nlsa |") == 2


def test_api_reference_lists_every_public_name():
    text = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    tables = re.findall(r"^\.\. currentmodule:: (\S+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    documented_names = {
        f"{module}.{name}" for module, table in tables for name in re.findall(r"^ +(\w+)$", table, re.MULTILINE)
    }
    modules = [ct, ct.plots, ct.sklearn, ct.testing, ct.toolkit]
    public_names = {f"{module.__name__}.{name}" for module in modules for name in module.__all__}
    public_names |= {
        f"{ct.validators.__name__}.{name}"
        for name, function in inspect.getmembers(ct.validators, inspect.isfunction)
        if function.__module__ == ct.validators.__name__ and not name.startswith("_")
    }
    module_names = {module.__name__ for module in [*modules, ct.validators]}
    assert documented_names == public_names - module_names


def test_component_reference_lists_every_kind():
    text = (ROOT / "docs" / "components.rst").read_text()
    documented_kinds = re.findall(r"^\.\. components:: (\w+)$", text, re.MULTILINE)
    assert set(documented_kinds) == set(INTERFACES)


def test_example_pipeline_runs(shell):
    process = shell("run", ROOT / "examples" / "kuramoto_sivashinsky.toml", "--set", "source.n_samples=600")
    assert "20 modes of 600 times at 65 sites" in process.stdout


@pytest.mark.parametrize(
    ("script", "output_name"),
    [
        pytest.param("paper.py", "figure_5.png", marks=pytest.mark.long),
        pytest.param("skill.py", "skill.csv", marks=pytest.mark.long),
        ("oscillations.py", "accuracy.csv"),
        pytest.param("coherent.py", "jet.png", marks=pytest.mark.long),
        pytest.param("defaults.py", "defaults.csv", marks=pytest.mark.long),
    ],
)
def test_experiment_script_writes_output(script, output_name, tmp_path):
    run_python(tmp_path, EXPERIMENTS_DIRECTORY / script, "results", "--quick")
    assert (tmp_path / "results" / output_name).exists()


def test_cone_kernel_example_passes_check_script(tmp_path):
    example_directory = ROOT / "examples" / "cone-kernel"
    code = "import chronotope as ct, cone_kernel.cone as c\n"
    code += "'cone' in ct.available('kernel') or ct.register('kernel', 'cone', c.Cone)\n"
    code += (example_directory / "check.py").read_text()
    process = run_python(tmp_path, "-c", code, python_path=[example_directory / "src"])
    assert "NLSA: 4 modes" in process.stdout


@pytest.mark.parametrize("grid_path", sorted(EXPERIMENTS_DIRECTORY.glob("*.toml")), ids=lambda path: path.name)
def test_example_grid_cells_are_valid_pipelines(grid_path, tmp_path):
    code = "import tomllib, chronotope.cli.comparison.grid as compare\n"
    code += f"cells = compare.generate_cells(tomllib.loads({grid_path.read_text()!r}))\n"
    code += "print(len([compare.build_pipeline(cell) for _, cell in cells]))"
    process = run_python(tmp_path, "-c", code, python_path=[EXPERIMENTS_DIRECTORY])
    assert int(process.stdout) >= 4


@pytest.mark.long
def test_compare_command_continues_after_failed_cell_and_resumes(tmp_path):
    field = make_sst_field(80)
    field.to_netcdf(tmp_path / "sea.nc")
    (tmp_path / "grid.toml").write_text(
        '[source]\npath = "sea.nc"\n[decomposer]\nn_modes = 2\n[grid]\ndecomposer = ["=1|2", "pod"]\n'
    )
    command = ("-m", "chronotope", "compare")
    table_path = tmp_path / "out" / "grid" / "table.csv"

    assert "1 of 2 cells failed" in run_python(tmp_path, *command, "grid.toml", expected_status=1).stderr
    table = pd.read_csv(table_path)
    assert table["decomposer"].tolist() == ["'=1|2", "pod"]
    assert "Unknown decomposer" in table["failure"][0]

    training_data = field[:60]
    test_data = field[70:]
    result = ct.decompose(training_data, "pod", n_modes=2)
    model_error, baseline_error = (
        ((estimate - test_data) ** 2 * result.weights).sum()
        for estimate in (result.reconstruct(data=test_data), training_data.mean("time"))
    )
    assert table["held-out error"][1] == pytest.approx(np.sqrt(model_error / baseline_error))

    assert "1 of 2 cells failed" in run_python(tmp_path, *command, "grid.toml", expected_status=1).stderr
    assert pd.read_csv(table_path)["seconds"][1] == table["seconds"][1]


@pytest.mark.parametrize("file_name", ["bare.npy", "coded.csv", "edges.csv"])
@pytest.mark.long
def test_compare_command_accepts_array_table_and_edge_list_files(file_name, tmp_path):
    values = make_wave_field(80)
    np.save(tmp_path / "bare.npy", values)
    values_with_fill = np.where(np.arange(80)[:, None] == 75, -999, values)
    pd.DataFrame(values_with_fill, columns=list("abcdef")).to_csv(tmp_path / "coded.csv", index=False)
    (tmp_path / "edges.csv").write_text("source,target\na,b\nb,a\nb,c\nc,d\nd,c\nd,a\na,a\n")
    methods = '["coherent-sets"]' if file_name == "edges.csv" else '["pod", "coherent-sets"]'
    fill_option = "fill_values = [-999]\n" if file_name == "coded.csv" else ""
    grid_text = f'[source]\npath = "{file_name}"\n{fill_option}[grid]\ndecomposer = {methods}\n'
    (tmp_path / "grid.toml").write_text(grid_text)

    run_python(tmp_path, "-m", "chronotope", "compare", "grid.toml")
    table = pd.read_csv(tmp_path / "out" / "grid" / "table.csv")
    assert 0 < table["first singular value"].iloc[-1] < 1 + 1e-12
    # Six modes at six sites are a complete basis, so the reconstruction is exact.
    assert file_name == "edges.csv" or table["held-out error"][0] < 1e-9
