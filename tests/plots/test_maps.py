"""Tests that maps draw each grid cell at its coordinates."""

import functools

import cartopy
import cartopy.crs
import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure
from matplotlib.quiver import Quiver
from numpy.testing import assert_allclose

import chronotope as ct
from chronotope.plots import projections
from samples import fit_small_decomposition, make_sst_field, make_wave_field


def get_pixel_value(axes, x, y):
    """Return the value of the image in `axes` at the coordinates (`x`, `y`), or NaN if nothing is drawn there."""
    if hasattr(axes, "projection"):
        x, y = axes.projection.transform_point(x, y, cartopy.crs.Geodetic())
    (image,) = axes.images
    left, right, bottom, top = image.get_extent()
    if not (left < x < right and bottom < y < top):
        return np.nan
    values = np.ma.filled(image.get_array(), np.nan)
    row = int((y - bottom) / (top - bottom) * len(values))
    column = int((x - left) / (right - left) * values.shape[1])
    return values[row, column]


def compute_height(lon, lat):
    return np.cos(np.radians(lat)) * np.sin(np.radians(lon + 20)) + lat / 90


def make_rectilinear_field(lon, lat):
    values = compute_height(np.asarray(lon), np.asarray(lat)[:, None])
    return xr.DataArray(values, {"lat": lat, "lon": lon}, ("lat", "lon"))


def make_curvilinear_field():
    x, y = np.meshgrid(np.linspace(-1, 1, 50), np.linspace(-1, 1, 40))
    lon = (30 * x + 10 * y) % 360 - 180
    lat = 55 + 12 * y
    return xr.DataArray(compute_height(lon, lat), {"lon": (("y", "x"), lon), "lat": (("y", "x"), lat)}, ("y", "x"))


def make_mesh_field_with_hole():
    cell_indices = np.arange(3000)
    lat = np.degrees(np.arcsin(1 - 2 * (cell_indices + 0.5) / 3000))
    lon = cell_indices * 137.50776 % 360
    field = xr.DataArray(compute_height(lon, lat), {"lon": ("cell", lon), "lat": ("cell", lat)}, "cell")
    return field[np.hypot(lon - 100, lat) > 25]


# Each case has a field factory, the expected projection, and (lon, lat) points inside and outside the grid.
GRID_CASES = {
    "globe": (
        lambda: make_rectilinear_field(np.arange(0, 360, 2), np.arange(88, -90, -2)),
        "Robinson",
        [(-0.5, 3), (179.9, -70)],
        [],
    ),
    "date line": (
        lambda: make_rectilinear_field(np.r_[-179:-120:2, 141:180:2], np.arange(-20, 21, 2)),
        "PlateCarree",
        [(180, 0), (-130, 9)],
        [(0, 0)],
    ),
    "cap": (
        lambda: make_rectilinear_field(np.arange(-180, 180, 2), np.arange(51, 90, 2)).T,
        "NorthPolarStereo",
        [(179.5, 60), (10, 89)],
        [(0, 40)],
    ),
    "curvilinear": (make_curvilinear_field, "LambertAzimuthalEqualArea", [(180, 55), (-160, 60)], [(-145, 45)]),
    "mesh": (make_mesh_field_with_hole, "Robinson", [(0.5, 0), (200, 80)], [(100, 0)]),
}


@pytest.mark.parametrize("grid", GRID_CASES)
def test_map_pixels_match_field_values_at_coordinates(grid):
    make_field, projection, inside_points, outside_points = GRID_CASES[grid]
    axes = ct.plots.field(make_field()).axes[0]
    assert type(axes.projection).__name__ == projection
    actual = [get_pixel_value(axes, *point) for point in inside_points]
    expected = [compute_height(*point) for point in inside_points]
    assert_allclose(actual, expected, atol=0.06)
    assert np.isnan([get_pixel_value(axes, *point) for point in outside_points]).all()


def test_map_is_contiguous_across_date_line_without_cartopy(monkeypatch):
    monkeypatch.setattr(projections, "has_cartopy", lambda: False)
    make_field = GRID_CASES["date line"][0]
    axes = ct.plots.field(make_field()).axes[0]
    assert_allclose(axes.get_xlim(), (140, 240), atol=0.3)
    assert get_pixel_value(axes, 200, 10) == pytest.approx(compute_height(200, 10), abs=0.03)


def test_coastlines_are_drawn_at_coordinates_and_omitted_if_download_fails(monkeypatch, tmp_path):
    axes = Figure().add_subplot()
    ct.plots.field(make_sst_field()[0], ax=axes)
    assert_allclose(axes.lines[0].get_xydata()[:3], [[5, -20], [15, 10], [25, 40]])

    def raise_network_error(*_):
        raise OSError("no network")

    monkeypatch.setattr("cartopy.io.shapereader.natural_earth", raise_network_error)
    for key in ("pre_existing_data_dir", "data_dir"):
        monkeypatch.setitem(cartopy.config, key, tmp_path)
    projections._download_coastlines.cache_clear()
    with pytest.warns(ct.ChronotopeWarning, match="coastlines"):
        figure = ct.plots.field(make_sst_field()[0])
    figure.savefig(tmp_path / "map.png")
    assert figure.axes[0].images


def test_stations_are_drawn_as_markers_at_coordinates():
    coords = {"lon": ("station", [-8, -10, -6.0]), "lat": ("station", [51.8, 52, 55])}
    values = xr.DataArray([1.0, 2, 4], coords, "station")
    axes = Figure().add_subplot()
    ct.plots.field(values, ax=axes)
    markers = axes.collections[0]
    assert_allclose(markers.get_offsets() % 360, np.column_stack([values["lon"] % 360, values["lat"]]))
    assert_allclose(markers.get_array(), values)


@pytest.mark.parametrize("names", [("u", "v"), ("uo", "vo"), ("Ux", "Uy"), ("eastward_wind", "northward_wind")])
def test_planar_velocity_has_equal_aspect_and_arrows_along_flow(names):
    coords = {"x": np.linspace(-4, 4, 81), "y": np.linspace(-1, 1, 41)}
    x, y = xr.broadcast(*(xr.DataArray(values, {dim: values}, dim) for dim, values in coords.items()))
    velocity = xr.Dataset(dict(zip(names, (-y, x), strict=True)))
    axes = ct.plots.field(velocity).axes[0]
    (arrows,) = axes.findobj(Quiver)
    assert axes.get_aspect() == 1
    assert_allclose([arrows.U, arrows.V], [-arrows.Y, arrows.X], atol=0.06)
    assert get_pixel_value(axes, 3, 0) == pytest.approx(3, abs=0.06)


def test_stippling_covers_only_significant_cells():
    field = make_rectilinear_field(np.arange(100, 160, 2), np.arange(-20, 21, 2))
    is_significant = (field["lon"] > 141) & (field["lat"] < 0) & field.notnull()
    axes = Figure().add_subplot()
    ct.plots.field(field, significant=is_significant, ax=axes)
    x, y = axes.lines[-1].get_data()
    assert len(x) > 50
    assert x.min() > 141
    assert y.max() < -1


def test_lag_axis_increases_with_time():
    time, x = np.ogrid[:200, :20]
    result = ct.decompose(np.cos(0.3 * time - 0.3 * x), "mssa", delays=12, n_modes=2)
    image = ct.plots.patterns(result, 1).axes[0].images[0]
    values = np.asarray(image.get_array())
    # The wave advances by one site per time step.
    assert_allclose(values[1:, 1:], values[:-1, :-1], atol=0.05)
    assert image.get_extent()[:2] == pytest.approx((-11.5, 0.5))


def test_series_line_is_broken_between_winters():
    field = make_sst_field(120)
    winters = field[field["time"].dt.month.isin([12, 1, 2])]
    result = ct.decompose(ct.Field(winters, anomalies="seasonal"), "pod")
    x, y = ct.plots.series(result, 1).axes[0].lines[0].get_data()
    assert np.nanmax(np.diff(x)) == 31
    assert_allclose(y[np.isfinite(y)], result.modes[0])


def iter_plot_functions():
    """Yield each plot function, with its data already bound."""
    field = make_sst_field(60)
    pod = fit_small_decomposition(field, "pod")
    dmd = ct.decompose(field, "dmd")
    spod = ct.decompose(field, "spod")
    mca = ct.decompose({"left": field, "right": field})
    coherent_sets = ct.decompose(make_wave_field(), "coherent-sets")
    for result in (pod, dmd, spod, mca, coherent_sets):
        yield result.plot
    plot_inputs = {
        "patterns": pod,
        "series": pod,
        "spectrum": pod,
        "dataset": pod.to_dataset(),
        "regression": pod.regress(field, [0, 1]),
        "composite": pod.composite(field, 1),
        "cycle": dmd.composite(field, 1),
        "significance": pod.significance(3),
        "forecast": pod.forecast(None, 1, "persistence"),
        "backtest": pod.backtest(field, 1, forecaster="persistence"),
    }
    for name, data in plot_inputs.items():
        yield functools.partial(getattr(ct.plots, name), data)


@pytest.mark.filterwarnings("ignore::chronotope.ChronotopeWarning")
def test_plot_functions_draw_on_supplied_axes():
    for plot_function in iter_plot_functions():
        figure = Figure()
        target_axes, other_axes = figure.subplots(1, 2)
        assert plot_function(ax=target_axes) is figure
        assert target_axes.has_data()
        assert not other_axes.has_data()
    with pytest.raises(ct.ChronotopeError, match="axes"):
        plot_function(ax="left")


def count_significance_markers(figure):
    """Return the number of significance markers in the first panel of `figure`."""
    return sum(len(line.get_xdata()) for line in figure.axes[0].lines if line.get_linewidth() == 0)


@pytest.mark.parametrize("has_two_grids", [False, True])
@pytest.mark.parametrize("correlated_name", ["heat", "u", "v"])
@pytest.mark.parametrize("kind", ["regression", "composite"])
def test_velocity_panel_is_stippled_where_either_component_is_significant(kind, correlated_name, has_two_grids):
    rng = np.random.default_rng(0)
    dims = ("time", "y", "x")
    predictor = rng.standard_normal((200, 1, 1))
    # Each sample is repeated with the predictor negated, so that only `correlated_name` has a non-zero slope.
    predictor = np.concatenate([predictor, -predictor])
    variables = {name: np.tile(rng.standard_normal((200, 4, 5)), (2, 1, 1)) for name in ("heat", "u", "v")}
    variables[correlated_name] = variables[correlated_name] + 3 * predictor
    coords = {"y": np.arange(4.0), "x": np.arange(5.0)}
    data = xr.Dataset({name: (dims, values) for name, values in variables.items()}, coords)
    if has_two_grids:
        data["heat"] = ("time", "probe"), variables["heat"][:, 0, :3]

    result = ct.decompose(predictor[:, 0], "pod")
    statistics = result.regress(data) if kind == "regression" else result.composite(data, 1, above=0)
    figure = getattr(ct.plots, kind)(statistics)
    assert any(isinstance(collection, Quiver) for collection in figure.axes[0].collections)
    assert (count_significance_markers(figure) > 0) == (correlated_name != "heat")
