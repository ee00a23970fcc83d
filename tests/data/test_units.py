"""Unit strings are compared by their meaning, and a velocity is converted by them."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import chronotope as ct
from chronotope.data.particles.positions import EARTH_RADIUS
from chronotope.data.units import compute_conversion_factor

ONE_HOUR = pd.to_timedelta([0, 1], "h")


@pytest.mark.parametrize(
    ("units", "target_units", "expected"),
    [
        ("W m-2", "kg.s-3", 1),
        ("W/m2", "J s**-1 m^-2", 1),
        ("m2.s-2", "J kg-1", 1),
        ("Metres per Second", "m s⁻¹", 1),
        ("km/hr", "m·s-1", 1 / 3.6),
        ("kts", "m/s", 1852 / 3600),
        ("mph", "ft minute-1", 88),
        ("mb", "Pa", 100),
        ("degrees C", "°C", 1),
        ("Celsius", "degree_Celsius", 1),
        ("deg K", "Kelvin", 1),
        ("degC/day", "K d-1", 1),
        ("%", "1", 0.01),
        ("1e-3", "g/kg", 1),
        ("PSU m/s", "psu m s-1", 1),
        ("degrees_east", "rad", np.pi / 180),
        ("degC", "K", None),
        ("degF", "degC", None),
        ("m/s", "m/s2", None),
        ("psu", "gpm", None),
        ("days since 2000-01-01", "days since 2001-01-01", None),
        ("9**9**9**9", "m", None),
        ("(0 - 1", "1/0", None),
    ],
)
def test_conversion_factor_matches_definition(units, target_units, expected):
    assert compute_conversion_factor(units, target_units) == pytest.approx(expected)


def make_velocity(coordinates, u, v, **attributes):
    """Return a uniform flow from the `(speed, units)` of each component."""
    shape = list(xr.Coordinates(coordinates).sizes.values())
    variables = {
        name: (tuple(coordinates), np.full(shape, speed), {"units": units, **attributes})
        for name, (speed, units) in (("u", u), ("v", v))
    }
    return xr.Dataset(variables, coordinates)


@pytest.mark.parametrize("u_is_angular", [True, False])
def test_components_may_mix_angular_and_linear_units(u_is_angular):
    coordinates = {"lat": np.arange(55.0, 66), "lon": np.arange(10.0)}
    km_per_degree = np.radians(EARTH_RADIUS) * np.cos(np.radians(60))
    u, v = ((1, "deg/h"), (0, "m/s")) if u_is_angular else ((km_per_degree, "km/h"), (0, "degrees/day"))
    paths = ct.advect(make_velocity(coordinates, u, v), [[2, 60]], ONE_HOUR)
    assert_allclose(paths.positions[0, -1], [3, 60], atol=1e-3)


def test_axes_without_units_share_the_length_unit_of_the_first_component():
    coordinates = {"y": np.arange(9.0), "x": np.arange(9.0)}
    paths = ct.advect(make_velocity(coordinates, (1, "km/h"), (2000, "m/h")), [[1, 1]], ONE_HOUR)
    assert_allclose(paths.positions[0, -1], [2, 3])


def test_velocity_on_a_map_is_scaled_or_rejected():
    y = EARTH_RADIUS * np.arcsinh(np.tan(np.radians(60)))
    coordinates = {"y": ("y", y + np.arange(-4.0, 5), {"units": "km"}), "x": ("x", np.arange(9.0), {"units": "km"})}
    velocity = make_velocity(coordinates, (1, "km/h"), (0, "km/h"), grid_mapping="crs")
    mercator = velocity.assign(crs=((), 0, {"grid_mapping_name": "mercator", "standard_parallel": 0}))
    assert_allclose(ct.advect(mercator, [[1, y]], ONE_HOUR).positions[0, -1], [3, y], atol=1e-3)
    with pytest.raises(ct.ChronotopeError, match="sinusoidal"):
        ct.advect(velocity.assign(crs=((), 0, {"grid_mapping_name": "sinusoidal"})), [[1, y]], ONE_HOUR)
