"""Ensemble members are treated as runs, and each variable keeps its own grid, mask and units."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import chronotope as ct
from samples import SCALED_KERNEL, fit_small_decomposition, make_sst_field, make_wave_field


def make_ensemble(dim="member", **attributes):
    return xr.concat([make_sst_field(seed=seed) for seed in range(3)], xr.Variable(dim, [4, 7, 9], attributes))


@pytest.mark.parametrize(
    "data",
    [make_ensemble(), make_ensemble("number").T, make_ensemble("M", standard_name="realization")],
    ids=lambda data: data.dims,
)
def test_ensemble_dimension_matches_list_of_runs(method, data):
    options = {"kernel": SCALED_KERNEL} if method in ("vsa", "nlsa") else {}
    result = fit_small_decomposition(data, method, **options)
    expected = fit_small_decomposition([make_sst_field(seed=seed) for seed in range(3)], method, **options)
    (run_dim,) = set(data.dims) - set(make_sst_field().dims)
    assert_allclose(result.eigenvalues, expected.eigenvalues, atol=1e-6)
    assert result.modes[run_dim].to_numpy().tolist() == [4, 7, 9]

    reconstruction = result.reconstruct()
    assert reconstruction.dims == data.dims
    assert_allclose(reconstruction.transpose(run_dim, *make_sst_field().dims), expected.reconstruct(), atol=1e-4)

    member_forecast = result.forecast(data, 2).sel({run_dim: 7}).transpose("lead", "lat", "lon")
    assert_allclose(member_forecast, expected.forecast(make_sst_field(seed=1), 2), atol=1e-4)


def test_run_dim_can_be_set_or_disabled():
    explicit_result = fit_small_decomposition(ct.Field(make_ensemble("case"), run_dim="case"), "pod")
    assert_allclose(explicit_result.eigenvalues, fit_small_decomposition(make_ensemble(), "pod").eigenvalues)

    single_run_result = fit_small_decomposition(ct.Field(make_ensemble(), run_dim=None), "pod")
    assert single_run_result.spatial_patterns.dims == ("mode", "member", "lat", "lon")

    with pytest.raises(ct.ChronotopeError, match="run_dim"):
        fit_small_decomposition(make_ensemble().expand_dims(run=2), "pod")


def test_era5_experiment_versions_merge_into_one_series():
    is_recent = make_sst_field()["time"] > make_sst_field()["time"][44]
    data = xr.concat(
        [make_sst_field().where(is_recent), make_sst_field().where(~is_recent)], xr.Variable("expver", [5, 1])
    )
    xr.testing.assert_allclose(
        fit_small_decomposition(data, "mssa").spatial_patterns,
        fit_small_decomposition(make_sst_field(), "mssa").spatial_patterns,
    )


def make_two_grid_dataset():
    air = xr.DataArray(
        9 * make_wave_field(48, 3, seed=1),
        {"time": make_sst_field()["time"]},
        ("time", "station"),
        attrs={"units": "Pa"},
    )
    return xr.Dataset({"sst": make_sst_field(), "air": air})


def test_variables_on_different_grids_have_equal_weight(tmp_path):
    data = make_two_grid_dataset()
    result = ct.decompose(data, "pod", n_modes=22)
    blocks = []
    for variable, weights in ((data["sst"], np.cos(np.radians(data["lat"]))), (data["air"], 1)):
        anomalies = variable - variable.mean("time")
        weighted = np.nan_to_num(anomalies * np.sqrt(weights)).reshape(48, -1)
        blocks.append(weighted / np.linalg.norm(weighted))
    singular_values = np.linalg.svd(np.hstack(blocks), compute_uv=False)
    assert_allclose(result.explained_variance, singular_values[:22] ** 2 / 2)
    xr.testing.assert_allclose(result.reconstruct(), data)

    result.save(tmp_path / "result.nc")
    xr.testing.assert_identical(ct.load(tmp_path / "result.nc").spatial_patterns, result.spatial_patterns)
    with pytest.raises(ct.ChronotopeError, match="one grid"):
        fit_small_decomposition(data, "vsa")


@pytest.mark.parametrize("method", ["nlsa", "pod", "mssa"])
def test_variables_may_have_disjoint_masks(method):
    is_west = make_sst_field()["lon"] < 25
    data = xr.Dataset({"sst": make_sst_field().where(is_west), "soil": make_sst_field(seed=1).where(~is_west)})
    result = fit_small_decomposition(data, method)
    xr.testing.assert_equal(result.reconstruct().isnull(), data.isnull())
    assert_allclose(result.transform(data), result.modes, atol=1e-4)


@pytest.mark.parametrize(
    ("training_units", "equivalent_units", "different_units"), [("K", "Kelvin", "degC"), ("m s-1", "m/s", "cm/s")]
)
def test_different_units_are_rejected_and_equivalent_units_accepted(training_units, equivalent_units, different_units):
    result = fit_small_decomposition(make_sst_field().assign_attrs(units=training_units), "pod")
    assert_allclose(result.transform(make_sst_field().assign_attrs(units=equivalent_units)), result.modes, atol=1e-9)
    operations = (
        result.transform,
        lambda data: result.forecast(data, 1),
        lambda data: fit_small_decomposition([result.data, data], "pod"),
    )
    for operation in operations:
        with pytest.raises(ct.ChronotopeError, match=f"units.*{different_units}"):
            operation(make_sst_field().assign_attrs(units=different_units))


def test_summary_reports_axes_runs_weights_and_missing_values():
    data = make_ensemble().drop_isel(time=20)
    data[0, 5, 1, 1] = -999
    result = fit_small_decomposition(ct.Field(data, fill_values=[-999]), "pod")
    summary = " ".join(str(result).split())
    for expected in (
        "`time`; 2000-01-01 to 2003-12-01, in steps of 1 month, with 3 jumps",
        "`lat` (4) x `lon` (5)",
        "3, along `member`",
        "from the bands of latitude of `lat`",
        "any value of -999, 1 cell with no data, 1 missing value at the other sites",
    ):
        assert expected in summary


def test_runs_of_unequal_length_are_saved_without_padding(tmp_path):
    runs = [make_wave_field(20_000, 3), *(make_wave_field(10, 3, seed=seed) for seed in range(100))]
    result = fit_small_decomposition(runs, "pod")
    result.save(tmp_path / "result.nc")
    assert (tmp_path / "result.nc").stat().st_size < 10 * sum(run.nbytes for run in runs)
    xr.testing.assert_identical(ct.load(tmp_path / "result.nc").modes, result.modes)
