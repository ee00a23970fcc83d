"""Tests of particle advection in gridded velocity fields, against flows with known trajectories."""

import numpy as np
import pytest
import scipy.integrate
import scipy.interpolate
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import chronotope as ct


def make_axis(name, values, **attributes):
    return xr.DataArray(values, {name: (name, values, attributes)}, name)


def make_uniform_flow(eastward, northward, **attributes):
    """Return a constant velocity on a longitude-latitude grid that covers ten days."""
    dates = np.array(["2020-01-01", "2020-01-11"], "M8[ns]")
    coords = {"time": dates, "lat": np.arange(-5.0, 6), "lon": np.arange(0.0, 21)}
    components = {"vo": northward, "uo": eastward}
    variables = {
        name: (list(coords), np.full((2, 11, 21), value, float), attributes) for name, value in components.items()
    }
    return xr.Dataset(variables, coords)


def compute_unit_vectors(positions):
    """Convert (longitude, latitude) `positions` in degrees to Cartesian unit vectors."""
    lon, lat = np.radians(positions).T
    return np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


@settings(max_examples=6)
@given(st.integers(0, 999), st.booleans())
def test_advect_matches_scipy_forward_and_backward_in_unsteady_flow_on_nonuniform_grid(seed, is_backward):
    rng = np.random.default_rng(seed)
    coords = {name: np.cumsum(rng.uniform(0.5, 1.5, size)) for name, size in (("time", 4), ("y", 9), ("x", 11))}
    values = rng.uniform(-0.4, 0.4, (4, 9, 11, 2))
    interpolator = scipy.interpolate.RegularGridInterpolator([*coords.values()], values)
    direction = -1 if is_backward else 1
    times = np.linspace(*coords["time"][[0, -1]] + [0.1, -0.1], 3)[::direction]
    start = [coords["x"][5], coords["y"][4] + 0.2]

    def evaluate_velocity(time, position):
        return interpolator([time, *position[::-1]])[0]

    # The velocity has a kink at each grid line, which a long adaptive step would cross unnoticed.
    expected = scipy.integrate.solve_ivp(evaluate_velocity, times[[0, -1]], start, t_eval=times, max_step=0.02).y.T
    u, v = (xr.DataArray(component, coords, list(coords))[:, ::-1].T for component in np.moveaxis(values, -1, 0))
    assert_allclose(ct.advect((u, v), [start], times, step=0.02).positions[0], expected, atol=2e-4)


@pytest.mark.parametrize("longitudes", [np.arange(0.0, 360, 2), np.arange(-180.0, 181, 2)])
def test_advect_matches_solid_body_rotation_across_poles_and_longitude_boundary(longitudes):
    lon = np.radians(make_axis("lon", longitudes))
    lat = np.radians(make_axis("lat", np.arange(-89.0, 90, 2)))
    speed = 6371e3 * 2 * np.pi / (10 * 86400)
    u, v = xr.broadcast(-speed * np.sin(lat) * np.cos(lon), speed * np.sin(lon))
    start = np.array([[90, 0], [100, 40], [-170, -20], [0, 90]])
    trajectories = ct.advect((u, v), start, np.arange(8).astype("m8[D]"), units="m s-1")
    expected = Rotation.from_euler("x", 252, True).apply(compute_unit_vectors(start))
    assert_allclose(compute_unit_vectors(trajectories.positions[:, -1]), expected, atol=3e-3)


# Each value is 1 m/s, expressed in the unit that is its key.
SPEEDS = {"m/s": 1, "M/S": 1, "ms-1": 1, "cm s-1": 100, "centimeter/s": 100, "km/day": 86.4, "knots": 3600 / 1852}


@pytest.mark.parametrize(("units", "speed"), SPEEDS.items())
def test_advect_converts_speed_units_and_reads_numeric_times_as_days_on_datetime_axis(units, speed):
    trajectories = ct.advect(make_uniform_flow(speed, 0, units=units), [[1, 0]], [0, 10])
    assert_allclose(trajectories.positions[0, -1], [1 + np.degrees(864 / 6371), 0], atol=1e-3)
    assert trajectories.times[-1] == np.datetime64("2020-01-11")


def test_numeric_times_use_unit_of_time_axis_or_of_speed():
    hourly_flow = make_uniform_flow(1, 0, units="m/s").assign_coords(time=("time", [0, 240], {"units": "hours"}))
    steady_flow = make_uniform_flow(86.4, 0, units="km/day").isel(time=0)
    for velocity, end_time in ((hourly_flow, 240), (steady_flow, 10)):
        trajectories = ct.advect(velocity, [[1, 0]], [0, end_time])
        assert_allclose(trajectories.positions[0, -1], [1 + np.degrees(864 / 6371), 0], atol=1e-3)


def test_positions_are_missing_on_land_and_outside_grid():
    velocity = make_uniform_flow(1, 0)
    velocity = velocity.where((velocity["lon"] < 8) | (velocity["lat"] < 0))
    trajectories = ct.advect(velocity, [[4.2, 3], [15.2, -3], [12, 3], [1, -3]], np.arange(11), units="degrees/day")
    assert np.isfinite(trajectories.positions[..., 0]).sum(axis=1).tolist() == [4, 5, 0, 11]
    assert trajectories.notes["lost"] == "1 particle began on land or off the grid, and 2 ended there"


def test_advect_wraps_periodic_axis_and_reports_accurate_error():
    x, y = xr.broadcast(make_axis("x", np.arange(10.0)), make_axis("y", np.linspace(-2, 2, 5)))
    translation = ct.advect((1 + 0 * x, 0 * y), [[8, 0]], [0, 5], period=(10, None))
    assert_allclose(translation.positions[0, 1], [3, 0])

    rotation = ct.advect((-y, x - 5), [[6, 0]], [0, 2 * np.pi], step=0.4)
    actual_error = np.linalg.norm(rotation.positions[0, 1] - [6, 0])
    reported_error = float(rotation.notes["advection_error"].split()[-1])
    assert reported_error == pytest.approx(actual_error, rel=0.15)


@pytest.mark.parametrize(
    ("velocity", "start", "times", "message"),
    [
        (make_uniform_flow(1, 0), [[1, 0]], [0, 1], "states no units"),
        (make_uniform_flow(1, 0, units="m/s").isel(time=0), [[1, 0]], [0, 1], "as dates, or as durations"),
        (
            make_uniform_flow(1, 0, units="m/s").assign_coords(time=[0, 10]),
            [[1, 0]],
            [0, 1],
            "`time` a `units` attribute",
        ),
        (make_uniform_flow(np.nan, 0, units="m/s"), [[1, 0]], [0, 1], "missing everywhere at the time 2020-01-01"),
        ([*make_uniform_flow(1, 0, units="m/s").values()], [[1, 0]], [0, 1], "`vo` and `uo` seem to be swapped"),
        (make_uniform_flow(1, 0, units="K"), [[1, 0]], [0, 1], "no known unit of speed"),
        (make_uniform_flow(1, 0, units="m/s"), [[1, 0]], ["2020-01-05", "2020-02-01"], "does not cover"),
        (make_uniform_flow(1, 0, units="m/s"), [[0, 15]], [0, 1], "longitude and then the latitude"),
        (make_uniform_flow(-9999, 0, units="m/s"), [[1, 0]], [0, 1], "fill value"),
        (make_uniform_flow(1, 0, units="m/s").expand_dims(depth=[0, 5]), [[1, 0]], [0, 1], "also varies along `depth`"),
        (make_uniform_flow(1, 0, units="m/s").rename(uo="a", vo="b"), [[1, 0]], [0, 1], "Give a pair"),
    ],
)
def test_advect_rejects_invalid_arguments(velocity, start, times, message):
    with pytest.raises(ct.ChronotopeError, match=message):
        ct.advect(velocity, start, times)
