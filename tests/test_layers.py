"""Tests of the rules that `import-linter` cannot check: function-level imports, and the names that plugins use."""

import ast

import chronotope as ct
from samples import ROOT

LAZY_IMPORTS = {
    "chronotope.numerics.jit": "numba",
    "chronotope.numerics.patches_jit.condition_patches": "numba",
    "chronotope.numerics.patches_jit.gather_patches": "numba",
    "chronotope.numerics.patches_jit.scatter_patches": "numba",
    "chronotope.analysis.trajectories.advection_jit": "numba",
    "chronotope.analysis.trajectories.particle_mesh_jit": "numba",
    "chronotope.plots.figure_layout.Figure": "matplotlib",
    "chronotope.plots.figure_layout.AxesSpec": "matplotlib",
    "chronotope.cli.comparison.grid.compare_pipelines": "NumPy",
    "chronotope.cli.jobs.Job": "NumPy",
    "chronotope.cli.new_data.apply_saved_result": "NumPy",
    "chronotope.cli.restoration.restore_file": "NumPy",
    "chronotope.api.restoration.denoise": "NumPy",
    "chronotope.api.restoration.fill_gaps": "NumPy",
    "chronotope.cli.catalogue.format_catalogue": "pluggy",
}
"""The project names that a function may import, each mapped to the slow-loading library whose import this defers."""


def iter_imported_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def parse_modules(directory):
    return [ast.parse(path.read_text()) for path in (ROOT / directory).rglob("*.py")]


def test_nested_project_imports_match_lazy_import_list():
    statements = [node for tree in parse_modules("src") + parse_modules("plugins") for node in tree.body]
    other_statements = [node for node in statements if not isinstance(node, ast.Import | ast.ImportFrom)]
    nested_imports = {name for node in other_statements for name in iter_imported_names(node)}
    assert {name for name in nested_imports if name.startswith("chronotope")} == set(LAZY_IMPORTS)


def test_plugins_use_only_public_names_of_ct_and_toolkit():
    trees = parse_modules("plugins")
    imported_names = {name for tree in trees for name in iter_imported_names(tree)}
    core_imports = {name for name in imported_names if name.split(".")[0] == "chronotope"}
    assert core_imports == {"chronotope", "chronotope.toolkit"}

    attributes = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    for alias, module in (("ct", ct), ("toolkit", ct.toolkit)):
        used_names = {node.attr for node in attributes if isinstance(node.value, ast.Name) and node.value.id == alias}
        assert used_names
        assert used_names <= set(module.__all__)
