"""Each CF discrete sampling geometry, in each representation, gives the field that it was written from."""

import netCDF4
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import chronotope as ct

DAYS = np.array([0.0, 1, 2, 4, 5])
DEPTHS = np.array([5.0, 10, 20, 40])
TIME_ATTRIBUTES = {"units": "days since 2001-03-01"}
DEPTH_ATTRIBUTES = {"units": "m", "positive": "down"}


def write_netcdf(path, feature_type, **variables):
    """Write each `(dims, values, attributes)`, leaving NaN unwritten and declaring no fill value. Return `path`."""
    with netCDF4.Dataset(path, "w") as file:
        file.featureType = feature_type
        for name, (dims, values, attributes) in variables.items():
            values = np.ma.masked_invalid(values)
            for dim, size in zip(dims.split(), values.shape, strict=True):
                if dim not in file.dimensions:
                    file.createDimension(dim, size)
            is_index = "sample_dimension" in attributes or "instance_dimension" in attributes
            variable = file.createVariable(name, "i4" if is_index else "f8", dims.split())
            variable.setncatts(attributes)
            variable[:] = np.ma.array(values.filled(0), mask=values.mask)
    return path


def make_profiles():
    """Return a field (time, station, depth) in which some profiles are absent and some are short."""
    field = np.random.default_rng(3).normal(size=(5, 3, 4))
    field[0, 1] = field[3:, 2] = field[2, 0, 2:] = field[1, 1, 0] = np.nan
    return field


def pad_rows(rows, length):
    return np.array([np.pad(np.asarray(row, float), (0, length - len(row)), constant_values=np.nan) for row in rows])


@pytest.mark.parametrize("representation", ["incomplete", "transposed", "contiguous", "indexed", "table"])
def test_time_series_are_aligned(tmp_path, representation):
    field = make_profiles()[..., 1]
    stations, time_indices = np.nonzero(~np.isnan(field.T))
    columns = {"time": DAYS[time_indices], "v": field[time_indices, stations]}
    variables = {"lat": ("site", [50.0, 40, 45], {"units": "degrees_north"})}
    dims = "obs"
    if representation in ("incomplete", "transposed"):
        columns = {name: pad_rows([row[stations == site] for site in range(3)], 6) for name, row in columns.items()}
        dims = "site obs"
        if representation == "transposed":
            columns = {name: values.T for name, values in columns.items()}
            dims = "obs site"
    elif representation == "table":
        variables = {
            "lat": ("obs", np.array([50.0, 40, 45])[stations], {"units": "degrees_north"}),
            "site": ("obs", 100.0 + stations, {"cf_role": "timeseries_id"}),
        }
    else:
        columns = {name: pad_rows([values], 15)[0] for name, values in columns.items()}
        variables["layout"] = {
            "contiguous": ("site", np.bincount(stations), {"sample_dimension": "obs"}),
            "indexed": ("obs", pad_rows([stations], 15)[0], {"instance_dimension": "site"}),
        }[representation]
    variables |= {"time": (dims, columns["time"], TIME_ATTRIBUTES), "v": (dims, columns["v"], {})}
    data = ct.read(write_netcdf(tmp_path / "a.nc", "timeSeries", **variables))
    assert data.dims == ("time", "site")
    assert_array_equal(data, field)
    assert_array_equal(data["time"].dt.day, DAYS + 1)
    assert_array_equal(data["lat"], [50, 40, 45])


@pytest.mark.parametrize("feature_type", ["timeSeriesProfile", "trajectoryProfile"])
@pytest.mark.parametrize("is_ragged", [True, False])
def test_profiles_of_several_platforms_are_aligned(tmp_path, feature_type, is_ragged):
    field = make_profiles()
    has_value = ~np.isnan(field)
    time_indices, stations = np.nonzero(has_value.any(axis=2))
    profiles = {
        "z": [DEPTHS[mask] for mask in has_value[time_indices, stations]],
        "v": [values[~np.isnan(values)] for values in field[time_indices, stations]],
    }
    if is_ragged:
        dims = "obs"
        arrays = {name: np.concatenate(rows) for name, rows in profiles.items()}
        variables = {
            "time": ("cast", DAYS[time_indices], TIME_ATTRIBUTES),
            "length": ("cast", [len(row) for row in profiles["z"]], {"sample_dimension": "obs"}),
            "owner": ("cast", stations, {"instance_dimension": "platform"}),
        }
    else:
        dims = "platform cast obs"
        casts = np.cumsum(has_value.any(axis=2), axis=0)[time_indices, stations] - 1
        arrays = {name: np.full((3, 5, 4), np.nan) for name in profiles}
        for name, rows in profiles.items():
            arrays[name][stations, casts] = pad_rows(rows, 4)
        times = pad_rows([DAYS[time_indices[stations == station]] for station in range(3)], 5)
        variables = {"time": ("platform cast", times, TIME_ATTRIBUTES)}
    variables |= {"z": (dims, arrays["z"], DEPTH_ATTRIBUTES), "v": (dims, arrays["v"], {"coordinates": "time z"})}
    data = ct.read(write_netcdf(tmp_path / "a.nc", feature_type, **variables))
    assert data.dims == ("time", "platform", "z")
    assert_array_equal(data, field)
    assert_array_equal(data["z"], DEPTHS)


def test_profiles_without_common_levels_are_rejected_unless_kind_is_field(tmp_path):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(5, 4))
    path = write_netcdf(
        tmp_path / "a.nc",
        "profile",
        time=("cast", DAYS, TIME_ATTRIBUTES),
        z=("cast obs", DEPTHS * rng.uniform(0.5, 2, (5, 1)), DEPTH_ATTRIBUTES),
        v=("cast obs", values, {"coordinates": "time z"}),
    )
    with pytest.raises(ct.ChronotopeError, match="20 distinct values of `z`"):
        ct.read(path)
    assert_array_equal(ct.read(path, kind="field"), values)


def test_points_and_samples_without_an_instance_are_rejected(tmp_path):
    columns = {"time": ("obs", DAYS, TIME_ATTRIBUTES), "v": ("obs", DAYS**2, {})}
    with pytest.raises(ct.ChronotopeError, match='"point"'):
        ct.read(write_netcdf(tmp_path / "a.nc", "point", lat=("obs", DAYS, {}), **columns))
    counts = ("site", [2, 1], {"sample_dimension": "obs"})
    with pytest.raises(ct.ChronotopeError, match=r"2 values of `v` .* `length`"):
        ct.read(write_netcdf(tmp_path / "b.nc", "timeSeries", length=counts, **columns))


def test_measurement_along_trajectories_is_a_field_and_is_listed_when_omitted(tmp_path):
    lon, lat, temperature = 10 + np.random.default_rng(0).normal(size=(3, 2, 5))
    path = write_netcdf(
        tmp_path / "a.nc",
        "trajectory",
        length=("drifter", [5, 5], {"sample_dimension": "obs"}),
        time=("obs", np.tile(DAYS, 2), TIME_ATTRIBUTES),
        lon=("obs", lon.ravel(), {}),
        lat=("obs", lat.ravel(), {}),
        sst=("obs", temperature.ravel(), {"units": "degC"}),
    )
    assert_allclose(ct.read(path, "sst"), temperature.T)
    assert "`sst`" in ct.read(path).notes["left_out"]
