"""`transform` applies the options of a `Field`, fits missing cells, and allows a baseline for each run."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import chronotope as ct
from samples import fit_small_decomposition, make_sst_field, make_wave_field


def make_monthly_field(seed=0, time_count=120):
    rng = np.random.default_rng(seed)
    patterns = np.cos(np.outer([1, 2, 3], np.linspace(0, 3, 25)))
    values = rng.standard_normal((time_count, 3)) * [3, 2, 1] @ patterns + 0.2 * rng.standard_normal((time_count, 25))
    times = xr.date_range("1990", periods=time_count, freq="MS")
    return xr.DataArray(values + 15, {"time": times, "x": np.arange(25.0)})


def make_bias(field):
    """Return an offset, a seasonal cycle and a trend that differ between the sites."""
    return np.sin(field["x"]) * (4 + np.cos(field["time"].dt.month)), np.cos(field["x"] / 9) * (
        (field["time"] - field["time"][0]) / np.timedelta64(1000, "D")
    )


def test_field_options_remove_the_bias_of_new_data(method):
    data = make_monthly_field()[:, :6]
    options = {"anomalies": "seasonal", "detrend": True, "standardize": True}
    result = fit_small_decomposition(ct.Field(data, **options), method)
    biased = 3 * data + sum(make_bias(data))
    assert_allclose(result.transform(ct.Field(biased, **options)), result.modes, atol=1e-3)
    assert_allclose(
        result.reconstruct(data=ct.Field(biased, **options)), 3 * result.reconstruct() + (biased - 3 * data), atol=1e-2
    )
    assert abs(result.transform(biased) - result.modes).max() > 0.5


def test_base_period_of_new_data_keeps_their_later_change():
    data = make_monthly_field()
    options = {"anomalies": "seasonal", "base_period": (1990, 1994)}
    result = ct.decompose(ct.Field(data, **options), "pod", n_modes=2)
    is_late = data["time"].dt.year > 1994
    changed = data + make_bias(data)[0] + is_late * result.spatial_patterns.sel(mode=1, drop=True)
    assert_allclose(result.transform(ct.Field(changed, **options)) - result.modes, [is_late, 0 * is_late], atol=1e-6)


def test_base_period_alone_keeps_the_kind_of_anomalies_and_a_plain_mean_warns():
    data = make_monthly_field() + make_bias(make_monthly_field())[0]
    result = ct.decompose(ct.Field(data, anomalies="seasonal"), "pod", n_modes=2)
    assert_allclose(result.transform(ct.Field(data, base_period=(1990, 1999))), result.modes, atol=1e-9)
    with pytest.warns(ct.ChronotopeWarning, match="leaves any cycle"):
        result.transform(ct.Field(data, anomalies="mean"))


def test_bare_runs_get_their_training_baselines_by_label():
    runs = xr.concat([make_monthly_field(seed) + 5 * seed for seed in range(3)], "model").assign_coords(
        model=list("abc")
    )
    result = ct.decompose(ct.Field(runs, run_dim="model", baseline_by="run"), "pod", n_modes=2)
    for labels in (["c", "a"], "b"):
        assert_allclose(result.transform(runs.sel(model=labels)), result.modes.sel(model=labels), atol=1e-9)


def test_anomalies_none_projects_the_values_as_anomalies():
    data = make_monthly_field()
    field = ct.Field(data, anomalies="seasonal")
    result = ct.decompose(field, "pod", n_modes=3)
    assert_allclose(result.transform(ct.Field(field.prepared()[-1:], anomalies=None)), result.modes[:, -1:], atol=1e-9)


@pytest.mark.parametrize(
    ("options", "time_count", "message"),
    [
        ({"standardize": True}, 120, "units differ"),
        ({"rescale": "sqrt"}, 120, "units differ"),
        ({"weights": np.arange(1.0, 26)}, 120, "`weights`"),
        ({"anomalies": "mean"}, 1, "one time"),
        ({"anomalies": "seasonal"}, 5, "two years.*without that option"),
    ],
)
def test_options_that_cannot_be_applied_are_rejected(options, time_count, message):
    data = make_monthly_field()
    with pytest.raises(ct.ChronotopeError, match=message):
        ct.decompose(data, "pod").transform(ct.Field(data[:time_count], **options))


def test_missing_cells_give_the_weighted_least_squares_fit():
    data = make_monthly_field()
    weights = np.linspace(1, 3, 25)
    result = ct.decompose(ct.Field(data, weights=weights), "pod", n_modes=3)
    incomplete = make_monthly_field(1, 6).where(np.random.default_rng(2).random((6, 25)) > 0.3)
    incomplete[:, 4] = incomplete[3] = np.nan
    for projection in (result.transform(incomplete), result.transform(incomplete.chunk(time=2))):
        assert projection[:, 3].isnull().all()
        for index in (0, 1, 2, 4, 5):
            scales = np.sqrt(weights) * incomplete[index].notnull().to_numpy()
            anomalies = (incomplete[index] - data.mean("time")).fillna(0)
            expected = np.linalg.lstsq((result.spatial_patterns * scales).T, anomalies * scales)[0]
            assert_allclose(projection[:, index], expected, atol=1e-8)
            assert_allclose(projection["fraction_used"][index], (scales**2).sum() / weights.sum())


def test_missing_cell_with_as_many_modes_as_sites_gets_its_conditional_mean():
    data = make_monthly_field().to_numpy()[:, :5]
    anomalies = data - data.mean(axis=0)
    incomplete = data[:3].copy()
    incomplete[:, 0] = np.nan
    expected = anomalies[:3, 1:] @ np.linalg.lstsq(anomalies[:, 1:], anomalies[:, 0])[0] + data[:, 0].mean()
    assert_allclose(ct.decompose(data, "pod").reconstruct(data=incomplete)[:, 0], expected, atol=1e-3)


def test_missing_cells_of_a_complex_field_give_the_least_squares_fit():
    data = make_monthly_field(0).to_numpy() + 1j * np.roll(make_monthly_field(0).to_numpy(), 3, axis=1)
    result = ct.decompose(data, "pod", n_modes=3)
    incomplete = data[:4].copy()
    incomplete[:, :5] = np.nan
    anomalies = (data - data.mean(axis=0))[:4, 5:]
    assert_allclose(result.transform(incomplete), np.linalg.lstsq(result.spatial_patterns[:, 5:].T, anomalies.T)[0])


@pytest.mark.parametrize("name", ["mssa", "nlsa"])
def test_missing_cells_blank_no_window(name):
    data = make_wave_field(120, 12)
    result = fit_small_decomposition(data, name)
    incomplete = np.where(np.random.default_rng(0).random(data.shape) < 0.1, np.nan, data)
    errors = abs(result.transform(incomplete) - result.modes)[:2]
    assert errors.max(skipna=False) < 0.15


def test_labelled_data_may_have_values_at_masked_cells():
    result = ct.decompose(make_sst_field(), "pod")
    assert_allclose(result.transform(make_sst_field().fillna(0)), result.modes, atol=1e-4)


@pytest.mark.parametrize("options", [{"detrend": True}, {"base_period": (1990, 1993)}])
def test_baseline_by_run_equals_separate_preprocessing(tmp_path, options):
    runs = [make_monthly_field(0), make_monthly_field(1, 84)]
    runs[1] = runs[1] + sum(make_bias(runs[1]))
    runs[0][5, 5] = np.nan
    options |= {"anomalies": "seasonal"}
    field = ct.Field(runs, baseline_by="run", **options)
    for run, prepared in zip(runs, field.prepared().transpose("run", ...), strict=True):
        assert_allclose(prepared[: len(run)], ct.Field(run, **options).prepared(), atol=1e-9)

    result = ct.decompose(field, "pod", n_modes=3)
    assert_allclose(result.filled.sel(run=1)[:84], runs[1], atol=1e-9)
    result.save(tmp_path / "result.nc")
    loaded = ct.load(tmp_path / "result.nc", runs)
    assert_allclose(loaded.transform(runs).sel(run=1), result.modes.sel(run=1), atol=1e-9)
    assert_allclose(loaded.transform(ct.Field(runs[1], **options)), result.modes.sel(run=1)[:, :84], atol=1e-9)
    assert_allclose(loaded.transform(ct.Field(runs[::-1], **options)).sel(run=0), result.modes.sel(run=1), atol=1e-9)
    with pytest.raises(ct.ChronotopeError, match="its 2 runs"):
        loaded.transform(runs[1])
    with pytest.raises(ct.ChronotopeError, match="one baseline"):
        loaded.forecast(None, 1)
