"""Files of every released format version load completely, and no saved class changes without an upgrade step."""

import hashlib
import json

import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import chronotope as ct
from chronotope.analysis.forecasting import driver
from chronotope.results.loading import RESULT_CLASSES
from chronotope.storage.codec import iter_nodes
from chronotope.storage.netcdf_names import sanitize_dataset
from chronotope.storage.schema import SAVED_CLASSES, get_saved_fields
from chronotope.storage.upgrades import FORMAT_VERSION, UPGRADE_STEPS, upgrade_tree
from samples import ROOT, make_sst_field, make_wave_field

SAVED_DIRECTORY = ROOT / "tests" / "saved"


def load_schema(version):
    return json.loads((SAVED_DIRECTORY / "schemas" / f"{version}.json").read_text())


def format_test_id(path):
    return f"{path.parent.name}/{path.stem}"


def assert_same_arrays(result, dataset):
    """Assert that `result` matches every variable of `dataset`. Complex arrays are split into their two parts."""
    arrays = sanitize_dataset(result.to_dataset())
    if "waveforms" in arrays and "waveforms" not in dataset:
        # Before format 6, VSA measured it at the newest lag. The test of whole windows below covers both values.
        dataset = dataset.drop_vars("explained_variance")
    for name, expected in dataset.items():
        assert_allclose(arrays[name], expected, atol=1e-6)


def test_saved_classes_match_current_schema():
    """If this fails, add a step to storage/upgrades.py, and record the new schema in tests/saved/schemas."""
    classes = SAVED_CLASSES | RESULT_CLASSES
    for kind in ("embedding", "kernel", "forecaster"):
        for name in ct.available(kind):
            cls = type(ct.create(kind, name))
            if cls.__module__.startswith("chronotope_"):
                classes[f"{kind} {name}"] = getattr(cls, "fitted_class", None) or cls
    schema = {tag: sorted(field.alias for field in get_saved_fields(cls)) for tag, cls in classes.items()}
    assert schema == load_schema(FORMAT_VERSION)
    assert sorted(UPGRADE_STEPS) == list(range(1, FORMAT_VERSION))


def test_reference_files_and_schemas_match_recorded_checksums():
    checksum_lines = (SAVED_DIRECTORY / "SHA256SUMS").read_text().splitlines()
    expected = dict(line.split()[::-1] for line in checksum_lines)
    paths = [*SAVED_DIRECTORY.glob("*/*.nc"), *SAVED_DIRECTORY.glob("schemas/*.json")]
    actual = {
        path.relative_to(SAVED_DIRECTORY).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest() for path in paths
    }
    assert actual == expected


@pytest.mark.parametrize("path", sorted(SAVED_DIRECTORY.glob("*/*.nc")), ids=format_test_id)
def test_upgraded_tree_fields_match_current_schema(path):
    with netCDF4.Dataset(path) as file:
        saved_tree = json.loads(file["chronotope/tree"][:].tobytes())
        tree = upgrade_tree(saved_tree, file.chronotope_format)
    schema = load_schema(FORMAT_VERSION)
    for node in iter_nodes(tree):
        if "fields" in node and (tag := node["type"]) != "labelled":
            if tag == "component":
                tag = f"{node['kind']} {node['origin']['name']}"
            assert sorted(node["fields"]) == schema[tag]


@pytest.mark.parametrize(
    "name", ["vsa", "vsa-landmarks", "vsa-sparse", "nlsa", "pod", "mssa", "chain", "pairs", "series", "oscillations"]
)
def test_format_1_result_matches_stored_arrays(name):
    path = SAVED_DIRECTORY / "1" / f"{name}.nc"
    result = ct.load(path)
    with xr.open_dataset(path, decode_timedelta=False) as dataset:
        assert dataset.attrs["chronotope_format"] == 1
        assert_same_arrays(result, dataset)
        if isinstance(result, ct.Decomposition):
            training_data = make_wave_field(2800, 6) if "landmarks" in name else make_sst_field(24)
            assert_allclose(result.transform(training_data), dataset["modes"], atol=1e-3)
        elif name in ("pairs", "series"):
            assert_allclose(result.transform(make_wave_field(40, 2)), dataset["present"], atol=1e-3)


@pytest.mark.parametrize("path", sorted(SAVED_DIRECTORY.glob("[2-9]/*.nc")), ids=format_test_id)
def test_later_format_result_matches_stored_arrays(path):
    result = ct.load(path)
    with xr.open_dataset(path, decode_timedelta=False) as dataset:
        assert dataset.attrs["chronotope_format"] == int(path.parent.name)
        assert_same_arrays(result, dataset)
        if isinstance(result, ct.Decomposition):
            modes = dataset["modes"] if "modes" in dataset else dataset["modes_real"] + 1j * dataset["modes_imag"]
            assert_allclose(result.transform(result.filled), modes, atol=1e-3)


@pytest.mark.parametrize("chunks", [None, "auto"])
@pytest.mark.parametrize("name", ["vsa", "vsa-landmarks", "vsa-sparse"])
def test_vsa_of_an_earlier_format_gets_statistics_of_whole_windows(name, chunks):
    path = SAVED_DIRECTORY / "1" / f"{name}.nc"
    result = ct.load(path, chunks=chunks)
    modes = result.modes.compute()
    lags = result.waveforms["lag"].to_numpy()
    windows = xr.concat([result.data.compute().shift(time=lag).sel(time=modes["time"]) for lag in lags], "lag")

    def compute_mean(array):
        return array.weighted(result.weights.fillna(0)).mean(modes.dims[1:])

    anomalies = windows - compute_mean(windows)
    squared_covariances = compute_mean(anomalies * modes) ** 2
    variances = compute_mean(anomalies**2)
    assert_allclose(result.explained_variance, squared_covariances.sum("lag") / variances.sum(), atol=1e-5)
    assert_allclose(result.waveforms, compute_mean(result.dual_modes * anomalies), atol=1e-4)
    with xr.open_dataset(path, decode_timedelta=False) as dataset:
        assert_allclose(dataset["explained_variance"], (squared_covariances / variances).isel(lag=0), atol=1e-5)


def test_patch_vsa_of_an_earlier_format_gets_waveforms_with_offsets():
    result = ct.load(SAVED_DIRECTORY / "2" / "vsa-patch.nc")
    offset_dims = [dim for dim in result.waveforms.dims if dim.endswith("_offset")]
    assert offset_dims
    assert_allclose(result.waveforms.sel(dict.fromkeys(["lag", *offset_dims], 0)), result.coefficients, atol=1e-6)


@pytest.mark.filterwarnings("ignore::chronotope.ChronotopeWarning")
@pytest.mark.parametrize("path", sorted(SAVED_DIRECTORY.glob("*/*.nc")), ids=format_test_id)
def test_round_trip_preserves_analyses_for_every_format(path, tmp_path):
    original = ct.load(path)
    original.save(tmp_path / "again.nc", include_data=True)
    reloaded = ct.load(tmp_path / "again.nc")
    assert str(reloaded) == str(original)
    if isinstance(original, ct.Decomposition):
        xr.testing.assert_allclose(reloaded.reconstruct(), original.reconstruct())
        if not original._layout.is_complex:
            xr.testing.assert_allclose(reloaded.forecast(None, 1), original.forecast(None, 1))
    elif isinstance(original, ct.Oscillations | ct.SpectralModes):
        xr.testing.assert_allclose(reloaded.reconstruct(), original.reconstruct())
    elif isinstance(original, ct.CoherentSets):
        xr.testing.assert_equal(reloaded.partition().present, original.partition().present)


@pytest.mark.parametrize("name", ["analog", "auto", "climatology", "linear", "linear-inverse", "local", "persistence"])
def test_format_2_forecaster_forecasts_without_refitting(name, monkeypatch):
    monkeypatch.setattr(driver, "cross_validate", None)
    forecast = ct.load(SAVED_DIRECTORY / "2" / "pod-forecasters.nc").forecast(None, 1, name)[0]
    expected_anomalies = make_wave_field(49, 20, noise=0)[-1].reshape(4, 5)[1:3, :2]
    assert (abs(forecast - 290 - expected_anomalies) < 3 * forecast["error"]).all()


def test_format_5_forecaster_forecasts_without_refitting(monkeypatch):
    monkeypatch.setattr(driver, "cross_validate", None)
    forecast = ct.load(SAVED_DIRECTORY / "5" / "pod-log-linear.nc").forecast(None, 2, "log-linear")
    assert_allclose(forecast, np.exp(0.05 * np.arange(40, 42))[:, None] * [1, -3], rtol=0.02)
