"""Tests of the command-line interface."""

import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import chronotope as ct
from samples import ROOT, fit_small_decomposition, make_sst_field, make_wave_field


def test_decompose_forwards_options_and_show_prints_same_summary(shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sst = make_sst_field().rename(time="month_of_run")
    sst.to_dataset().assign(salt=lambda data: data["sst"] ** 2).to_netcdf(tmp_path / "sea.nc")
    command = "decompose sea.nc --variable sst --method nlsa --delays 3 --modes 4 --anomalies seasonal --detrend"
    options = ["--weights", "none", "--bandwidth", ".9", "--set", "kernel.speed=false"]
    process = shell(*command.split(), *options, "-o", "out.nc", "--plot", "out.png", "--progress")

    field = ct.Field(sst, weights=None, anomalies="seasonal", detrend=True)
    kernel = {"name": "scaled-gaussian", "bandwidth": 0.9, "speed": False}
    expected = fit_small_decomposition(field, "nlsa", delays=3, n_modes=4, kernel=kernel)
    expected_summary = f"{expected}\n".replace("left out: ", "left out: `salt` (not read); ")
    assert process.stdout == expected_summary == shell("show", "out.nc").stdout
    assert_allclose(ct.load(tmp_path / "out.nc").pipeline.run().eigenvalues, expected.eigenvalues)
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.long
def test_run_reads_pipeline_file_and_writes_each_analysis(shell, tmp_path):
    (tmp_path / "jobs").mkdir()
    make_sst_field(60).to_netcdf(tmp_path / "jobs" / "sea.nc")
    (tmp_path / "jobs" / "job.toml").write_text(
        '[source]\nname = "file"\npath = "sea.nc"\n[embedding]\nname = "delay"\ndelays = 3\n'
    )
    command = (
        "run jobs/job.toml --set decomposer.n_modes=4 --koopman --forecast 3 --backtest jobs/sea.nc --significance 3"
    )
    process = shell(*command.split(), "-o", "out.nc", "--plot", "out.svg")
    assert process.returncode == 0, process.stderr
    assert {path.name for path in tmp_path.glob("out.*")} == {
        f"out{analysis}.{extension}"
        for analysis in ("", ".koopman", ".forecast", ".backtest", ".significance")
        for extension in ("nc", "svg")
    }
    expected = ct.load(tmp_path / "out.nc", data=make_sst_field(60)).forecast(make_sst_field(60), 3)
    assert_allclose(xr.load_dataset(tmp_path / "out.forecast.nc")["sst"], expected)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("decompose nothing.nc", "no file"),
        ("decompose u.npy --method vas", "Did you mean 'vsa'"),
        ("decompose u.npy -o link.npy", "overwrite the input"),
        ("decompose u.npy --delays 999 -o missing/out.nc", "Cannot write"),
        ("decompose u.npy --delays 999 --plot out.doc", "must end in"),
        ("decompose u.npy -o out.csv", "End the name in .nc"),
        ("decompose u.npy --set bandwidth=1", "STAGE.OPTION"),
        ("show u.npy", "not a valid Chronotope result"),
        ("run u.npy", "Cannot read the pipeline"),
        ("plugins kernels", "Did you mean 'kernel'"),
    ],
)
def test_invalid_command_prints_one_line_error_without_traceback(shell, tmp_path, command, message):
    np.save(tmp_path / "u.npy", make_wave_field())
    (tmp_path / "link.npy").symlink_to("u.npy")
    process = shell(*command.split())
    assert process.returncode == 1
    assert process.stdout == ""
    assert len(process.stderr.splitlines()) == 1
    assert message in process.stderr


def test_sigint_stops_run_without_traceback_or_output_files(tmp_path):
    pipeline_path = ROOT / "examples" / "kuramoto_sivashinsky.toml"
    command = [sys.executable, "-m", "chronotope", "run", pipeline_path, "-o", "out.nc"]
    with subprocess.Popen(
        [*command, "--set", "discretizer.tolerance=1e-9", "--set", "kernel.bandwidth=0.8"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        # A shell starts background jobs with SIGINT ignored, and the test run may be such a job.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        text=True,
    ) as process:
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(6)
        process.send_signal(signal.SIGINT)
        _, stderr = process.communicate()
        assert "Traceback" not in stderr
    assert process.returncode == 130
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("source", [name for name in ct.available("source") if name != "file"])
def test_simulated_source_runs_from_pipeline_file(source, shell, tmp_path):
    has_particles = source in ("bickley-jet", "double-gyre")
    method = "coherent-sets" if has_particles or source == "finite-chain" else "pod"
    size_option = "n_particles" if has_particles else "n_samples"
    text = f'[source]\nname = "{source}"\n{size_option} = 300\n[decomposer]\nname = "{method}"\nn_modes = 1\n'
    (tmp_path / "pipeline.toml").write_text(text)
    process = shell("run", "pipeline.toml")
    assert process.returncode == 0, process.stderr
    assert str(ct.Pipeline.from_toml(tmp_path / "pipeline.toml").run()) in process.stdout


def test_backtest_file_uses_same_read_options_as_input(shell, tmp_path):
    table = pd.DataFrame(make_wave_field(120, 3), pd.date_range("2001-01-01", periods=120, name="d"), ["é", "b", "c"])
    table.iloc[[30, 100], 0] = np.nan
    for file_name, rows in (("early.txt", table[:80]), ("late.txt", table[80:])):
        rows.to_csv(tmp_path / file_name, na_rep="-77", encoding="cp1252")
    command = "decompose early.txt --method pod --modes 2 --variable é --variable c --encoding cp1252 --fill-values=-77"
    process = shell(*command.split(), "--forecast", 2, "--backtest", "late.txt", "-o", "out.nc")
    assert process.returncode == 0, process.stderr
    selected_columns = table[["é", "c"]]
    expected = fit_small_decomposition(selected_columns[:80], "pod", n_modes=2).backtest(selected_columns[80:], 2)
    assert_allclose(xr.load_dataset(tmp_path / "out.backtest.nc")["forecast"], expected["forecast"])


def test_commands_succeed_when_console_encoding_lacks_greek(shell, tmp_path):
    pd.DataFrame(make_wave_field(40, 2), columns=["δ18O", "水位"]).to_csv(tmp_path / "core.csv")
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    for command in ("decompose core.csv --method pod --modes 2", "plugins", "decompose --help"):
        process = shell(*command.split(), env=environment, encoding="cp1252")
        assert process.returncode == 0
        assert process.stderr == ""


@pytest.mark.long
def test_cli_supports_rotation_regression_mca_and_csv_output(shell, tmp_path):
    field = make_sst_field(60)
    field.to_netcdf(tmp_path / "sea.nc")
    pd.DataFrame(make_wave_field(60, 3), field.indexes["time"], ["=a", "b", "c"]).to_csv(tmp_path / "air.csv")
    command = (
        "decompose sea.nc --method pod --rotate 3 --power 2 --regress air.csv --lags=-1,0 --csv modes.csv -o out.nc"
    )
    assert "strongest correlation" in shell(*command.split(), "--plot", "out.png").stdout

    expected = ct.decompose(field, "pod").rotate(3, 2)
    table = pd.read_csv(tmp_path / "modes.csv", index_col="time", parse_dates=True)
    assert_allclose(table.T, expected.modes, atol=1e-9)
    assert table.index.equals(field.indexes["time"])
    with xr.open_dataset(tmp_path / "out.regression.nc") as regression:
        assert_allclose(regression["slope"].sel(lag=0), expected.regress(make_wave_field(60, 3))["slope"], atol=1e-9)

    assert shell("decompose", "sea.nc", "--right", "air.csv", "-o", "mca.nc").stdout.startswith("MCA: 3 pairs")
    assert shell("decompose", "air.csv", "--delays", "3", "--modes", "2", "--csv", "vsa.csv").returncode == 0
    assert pd.read_csv(tmp_path / "vsa.csv")["column"][0] == "'=a"
    assert "overwrite" in shell("show", "out.nc", "--regress", "air.csv", "--csv", "air.csv").stderr


def test_csv_set_labels_align_with_states_when_graph_has_sink(shell, tmp_path):
    edges = "0,1 1,0 0,3 3,1 3,2 4,5 5,6 6,4 5,4 1,4 6,0 1,3 4,6"
    (tmp_path / "edges.csv").write_text("source,target\n" + edges.replace(" ", "\n"))
    assert shell("decompose", "edges.csv", "--sets", "2", "--modes", "1", "--csv", "sets.csv").returncode == 0
    result = ct.decompose(ct.read(tmp_path / "edges.csv"), n_modes=1)
    table = pd.read_csv(tmp_path / "sets.csv")
    assert table["state"].tolist() == list(range(7))
    assert table["present_set"].tolist() == result.partition(2).present.to_numpy().tolist()
    assert table["future_set"].tolist() == result.partition(2).future.to_numpy().tolist()
    assert table["present_1"].isna().tolist() == [state == 2 for state in range(7)]


def test_csv_of_modes_has_empty_rows_at_missing_times(shell, tmp_path):
    field = make_wave_field(60, 3)
    field[20] = np.nan
    np.save(tmp_path / "field.npy", field)
    assert shell("decompose", "field.npy", "--method", "pod", "--modes", "2", "--csv", "modes.csv").returncode == 0
    table = pd.read_csv(tmp_path / "modes.csv", index_col="time")
    assert table.index.tolist() == list(range(60))
    assert_allclose(table, ct.decompose(field, "pod", n_modes=2).modes.T, atol=1e-9)
    assert table.isna().any(axis=1).tolist() == [time == 20 for time in range(60)]
