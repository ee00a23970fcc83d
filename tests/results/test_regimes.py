"""Tests of `Regimes`: its arrays and units, its kinds of input and stages, new data, files and figures."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import chronotope as ct
from chronotope.analysis.regimes import block_sample
from chronotope.models import regime_model
from chronotope.testing import check_decomposer
from samples import ROOT

pytestmark = pytest.mark.long

OPTIONS = {"n_regimes": 2, "radius": 2, "workers": 1}


def make_reversing_wave(shape=(80, 32), seed=0):
    """Return a wave of 8 cells and 6 steps along the last axis, which reverses after 60% of the record."""
    time, *_, x = np.indices(shape)
    values = np.cos(2 * np.pi * (x / 8 + np.abs(time - 0.6 * shape[0]) / 6))
    return values + 0.1 * np.random.default_rng(seed).normal(size=shape)


def make_labelled_wave(shape=(80, 32), seed=0):
    """Return that wave with steps of 12 hours and 5 km, so that it travels at 40 km in 3 days."""
    times = pd.date_range("2001-01-01", periods=shape[0], freq="12h")
    coordinates = {"time": times, "x": ("x", 5.0 * np.arange(shape[1]), {"units": "km"})}
    return xr.DataArray(3 * make_reversing_wave(shape, seed), coordinates, ("time", "x"), "h", {"units": "m"})


def assert_reversal_is_labelled(labels):
    labels = np.asarray(labels)
    is_late = np.indices(labels.shape)[0] >= 0.6 * len(labels)
    assert np.mean((labels == is_late)[labels >= 0]) > 0.95


@pytest.fixture(scope="module")
def regimes():
    return ct.decompose(make_labelled_wave(), "regimes", **OPTIONS)


def test_arrays_are_consistent_and_have_units(regimes):
    assert regimes.labels.dims == ("time", "x")
    assert_reversal_is_labelled(regimes.labels)
    assert_allclose(regimes.memberships.sum("regime"), 1, rtol=1e-5)
    assert (regimes.memberships.argmax("regime") == regimes.labels).all()
    assert_allclose(regimes.occupancy.sel(regime=1), (regimes.labels == 1).mean("x"))
    assert_allclose(regimes.velocities.sel(axis="x"), [40 / 3, -40 / 3], rtol=0.03)
    assert_allclose(regimes.periods, 3, rtol=0.03)
    assert_allclose(regimes.wavelengths, 40, rtol=0.03)
    arrays = (regimes.velocities, regimes.periods, regimes.wavelengths, regimes.waveforms)
    assert [array.units for array in arrays] == ["km / days", "days", "km", "m"]
    assert "velocity along x (km / days)" in str(regimes)


def test_waveform_is_wave_of_regime_at_some_phase(regimes):
    waveform = regimes.waveforms.sel(regime=0)
    carrier = np.exp(2j * np.pi * (waveform["x_offset"] / 8 + waveform["lag"] / 6))
    assert_allclose(2 * abs((waveform * carrier).mean()), 3, rtol=0.05)


def test_events_cover_each_regime(regimes):
    events = regimes.list_events()
    assert list(events) == ["regime", "start", "duration", "centre_x", "size", "drift_x"]
    assert events["size"].tolist() == np.bincount(regimes.labels.to_numpy().ravel()).tolist()
    assert events["start"][0] == pd.Timestamp("2001-01-01")
    assert_allclose(events["duration"], [24, 16], atol=1.5)


def test_events_have_run_labels_and_input_longitudes_and_cross_gaps():
    values = np.stack([make_reversing_wave((40, 21), seed) for seed in range(2)])
    values[:, 10] = np.nan
    longitudes = (175.0 + np.arange(21) + 180) % 360 - 180
    field = xr.DataArray(values, {"member": ["a", "b"], "lon": longitudes}, ("member", "time", "lon"))
    events = ct.decompose(field, "regimes", **OPTIONS).list_events()
    assert events["run"].tolist() == ["a", "a", "b", "b"]
    assert_allclose(events["centre_lon"], -175, atol=0.5)


@pytest.mark.parametrize(
    ("y_step", "y_units", "velocity", "wavelength", "units"),
    [(0.002, "km", [4 / 15, 8 / 15], 8 / 5**0.5, "m"), (0.002, "hPa", [0.002 / 3, 1 / 3], np.nan, None)],
)
def test_axes_with_different_units_are_converted_or_give_no_wavelength(y_step, y_units, velocity, wavelength, units):
    time, y, x = np.indices((30, 16, 16))
    values = np.cos(2 * np.pi * (x / 4 + y / 4 - time / 6))
    coordinates = {
        "y": ("y", y_step * np.arange(16), {"units": y_units}),
        "x": ("x", np.arange(16.0), {"units": "m"}),
    }
    regimes = ct.decompose(
        xr.DataArray(values, coordinates, ("time", "y", "x")), "regimes", n_regimes=1, radius=1, workers=1
    )
    assert_allclose(regimes.velocities[0], velocity, rtol=0.03)
    assert_allclose(regimes.wavelengths, wavelength, rtol=0.03)
    assert regimes.wavelengths.attrs.get("units") == units


def test_figure_breaks_occupancy_at_jump_and_shows_offsets_in_cells():
    field = xr.DataArray(make_reversing_wave((40, 16)), {"time": np.r_[:20, 30:50], "lon": 5.0 * np.arange(16)})
    all_axes = ct.decompose(field, "regimes", n_regimes=1, radius=2, workers=1).plot().axes
    (occupancy_axes,) = (axes for axes in all_axes if axes.get_ylabel() == "share of space")
    extents = [path.get_extents().intervalx for path in occupancy_axes.collections[0].get_paths()]
    assert_allclose(extents, [[0, 19], [30, 49]])
    assert any(axes.get_ylabel().endswith("(cells)") for axes in all_axes)


def test_summary_names_time_unit_of_velocity_without_length_units():
    field = make_labelled_wave((40, 16)).drop_vars("x")
    assert "velocity along x (x units / days)" in str(ct.decompose(field, "regimes", n_regimes=1, radius=2, workers=1))


def test_uneven_axis_warns():
    field = make_labelled_wave((40, 16)).assign_coords(x=np.geomspace(1, 9, 16))
    with pytest.warns(ct.ChronotopeWarning, match="steps of `x` range from 0.158 to 1.23"):
        ct.decompose(field, "regimes", **OPTIONS)


def test_loaded_result_labels_new_data_on_any_grid_of_same_spacing(regimes, tmp_path):
    regimes.save(tmp_path / "regimes.nc")
    loaded = ct.load(tmp_path / "regimes.nc")
    xr.testing.assert_identical(loaded.to_dataset(), regimes.to_dataset())
    xr.testing.assert_identical(loaded.transform(make_labelled_wave()), regimes.labels)
    assert_reversal_is_labelled(loaded.transform(make_labelled_wave((60, 45), seed=1)))
    assert_reversal_is_labelled(loaded.transform(make_labelled_wave(seed=1)[:, ::-1]))
    titles = {axes.get_title() for axes in loaded.plot().axes}
    assert titles & {"field", "regimes"} == {"regimes"}


def test_dask_input_is_labelled_lazily_and_alike_in_any_slabs(regimes, monkeypatch):
    monkeypatch.setattr(regime_model, "SLAB_SAMPLES", 1)
    field = make_labelled_wave().chunk(time=30)
    lazy = ct.decompose(field, "regimes", **OPTIONS)
    assert all(array.chunks for array in (lazy.labels, lazy.occupancy, regimes.transform(field)))
    assert_allclose(lazy.memberships, regimes.memberships, atol=0.02)
    assert (regimes.transform(field) == regimes.labels).all()


def test_field_that_exceeds_sample_is_fitted_on_blocks(monkeypatch):
    monkeypatch.setattr(block_sample, "MAX_SAMPLE_VALUES", 2**12)
    monkeypatch.setattr(block_sample, "BLOCK_SAMPLES", 2**10)
    regimes = ct.decompose(make_labelled_wave((150, 48)).chunk(time=40), "regimes", **OPTIONS)
    labels = regimes.labels.to_numpy()
    # The regimes are ordered by their sizes in the sample.
    order = labels[[0, -1], 0]
    assert_reversal_is_labelled(order[labels])
    assert_allclose(regimes.velocities[order, 0], [40 / 3, -40 / 3], rtol=0.1)


def test_descending_coordinate_and_repeated_endpoint_keep_velocities():
    field = make_labelled_wave((80, 33))
    field[:, -1] = field[:, 0].to_numpy()
    regimes = ct.decompose(field[:, ::-1].T, "regimes", **OPTIONS)
    assert regimes.diagnostics["periodic"] == "x"
    assert (regimes.labels[:, 0] == regimes.labels[:, -1]).all()
    assert_allclose(regimes.velocities.sel(axis="x"), [40 / 3, -40 / 3], rtol=0.03)


def test_masked_plane_of_two_variables_is_unlabelled_only_where_missing():
    values = make_reversing_wave((50, 9, 24))
    values[:, :2, :5] = np.nan
    values[np.random.default_rng(1).random(values.shape) < 0.03] = np.nan
    dims = ("time", "y", "x")
    field = xr.Dataset({"a": (dims, values), "b": (dims, 100 * make_reversing_wave(values.shape, seed=2))})
    regimes = ct.decompose(field, "regimes", **OPTIONS)
    assert ((regimes.labels == -1) == np.isnan(values)).all()
    assert_reversal_is_labelled(regimes.labels)
    assert regimes.waveforms.dims == ("regime", "variable", "lag", "y_offset", "x_offset")
    assert_allclose(regimes.velocities.sel(axis=["y", "x"]), [[0, 4 / 3], [0, -4 / 3]], atol=0.1)
    assert len(regimes.plot().axes) == 5


def test_volume_has_velocity_along_three_axes(tmp_path):
    regimes = ct.decompose(make_reversing_wave((50, 8, 8, 16)), "regimes", **OPTIONS)
    assert_reversal_is_labelled(regimes.labels)
    assert_allclose(regimes.velocities, [[0, 0, 4 / 3], [0, 0, -4 / 3]], atol=0.1)
    regimes.animate(frames=2).save(tmp_path / "regimes.gif", writer="pillow")


def test_figure_of_volume_shows_axis_along_which_waveform_varies():
    field = xr.DataArray(make_reversing_wave((16, 5, 5, 16)), dims=("time", "y", "x", "z")).transpose("time", "z", ...)
    figure = ct.decompose(field, "regimes", n_regimes=1, radius=1, workers=1).plot()
    assert "z_offset (cells)" in [axes.get_ylabel() for axes in figure.axes]


def test_stations_use_time_windows_and_runs_stay_separate():
    is_fast = (np.arange(300)[:, None] >= [100, 200, 300]).astype(int)
    values = np.cos(np.cumsum(0.6 + 0.7 * is_fast, axis=0)) + 0.1 * np.random.default_rng(0).normal(size=is_fast.shape)
    table = pd.DataFrame(values, columns=["a", "b", "c"])
    regimes = ct.decompose([table, table[:250]], "regimes", workers=1)
    assert np.mean(regimes.labels.sel(run=0) == is_fast) > 0.98
    assert (regimes.labels.sel(run=1)[250:] == -1).all()
    assert_allclose(regimes.periods, 2 * np.pi / np.array([0.6, 1.3]), rtol=0.03)
    assert regimes.velocities.isnull().all()
    events = regimes.list_events()
    assert events.query("run == 0").filter(like="centre").iloc[:, 0].tolist() == ["a", "b", "c", "a", "b"]
    assert len(regimes.plot().axes) == 5


@pytest.mark.parametrize(
    "stages",
    [
        {"embedding": {"name": "patch", "radius": 2, "delays": 6}, "rounding": "refined"},
        {"delays": 3, "stride": 2, "kernel": "scaled-gaussian", "normalizer": "bistochastic", "rounding": "seba"},
        {"discretizer": "pivoted", "rounding": {"name": "sign"}},
    ],
)
def test_other_stages_find_same_regimes(stages):
    assert_reversal_is_labelled(ct.decompose(make_reversing_wave(), "regimes", **OPTIONS, **stages).labels)


def test_outside_kernel_that_reads_velocities_finds_same_regimes(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples" / "cone-kernel" / "src")
    from cone_kernel.cone import Cone

    assert_reversal_is_labelled(ct.decompose(make_reversing_wave(), "regimes", kernel=Cone(), **OPTIONS).labels)


def test_decomposer_obeys_laws():
    check_decomposer(ct.create("decomposer", "regimes", n_regimes=2, radius=2), make_reversing_wave())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_regimes": 0}, "n_regimes"),
        ({"n_regimes": 90, "radius": 2}, "Reduce `n_regimes`"),
        ({"radius": {"y": 2}}, "dimension in `radius`"),
        ({"radius": {"x": -1}}, "radius"),
        ({"radius": 20}, "at most 15"),
    ],
)
def test_invalid_option_is_named(options, message):
    with pytest.raises(ct.ChronotopeError, match=message):
        ct.decompose(make_labelled_wave(), "regimes", workers=1, **options)


def test_command_writes_result_figure_animation_and_events(shell, tmp_path):
    make_labelled_wave((40, 32)).to_netcdf(tmp_path / "wave.nc")
    outputs = "-o out.nc --plot out.png --animate out.gif --csv out.csv"
    process = shell(*f"decompose wave.nc --method regimes --regimes 2 --set decomposer.radius=2 {outputs}".split())
    assert process.stdout.startswith("2 regimes of h"), process.stderr
    assert_reversal_is_labelled(xr.load_dataset(tmp_path / "out.nc")["labels"])
    assert pd.read_csv(tmp_path / "out.csv")["size"].sum() == 40 * 32
    assert {path.suffix for path in tmp_path.glob("out.*")} == {".nc", ".png", ".gif", ".csv"}
