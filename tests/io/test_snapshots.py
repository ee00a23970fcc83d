"""Files that each hold one snapshot: netCDF, tables, Tecplot, images, TIFF stacks and VTK meshes."""

import sys
from pathlib import Path

import imageio.v3 as iio
import meshio
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.spatial
import tifffile
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import chronotope as ct
from chronotope.base import runtime
from chronotope.cli.commands import app
from chronotope.io.file_sequences import find_matching_files
from chronotope_readers.meshes import CellBlock, build_mesh_dataset

Y_AXIS = 0.5 * np.arange(1, 6)
X_AXIS = 0.25 * np.arange(7)
Y, X = (axis.ravel() for axis in np.meshgrid(Y_AXIS, X_AXIS, indexing="ij"))


def make_values(*shape):
    return np.random.default_rng(0).normal(size=shape).round(4)


def make_pixels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def make_triangle_mesh(point_count):
    """Return the points and the triangles of a random mesh of the unit square."""
    points = np.vstack([[[0, 0], [1, 0], [0, 1], [1, 1]], np.random.default_rng(1).random((point_count - 4, 2))])
    return np.pad(points, ((0, 0), (0, 1))), scipy.spatial.Delaunay(points).simplices


def format_rows(*columns):
    return "".join(" ".join(map(str, row)) + "\n" for row in zip(*columns, strict=True))


def write_netcdf(path, snapshot):
    xr.Dataset({"u": (("y", "x"), snapshot)}, {"y": Y_AXIS, "x": X_AXIS}).to_netcdf(path)


def write_table(path, snapshot):
    pd.DataFrame({"x [m]": X, "y [m]": Y, "u [m/s]": snapshot.ravel()}).to_csv(path, index=False)


def write_tecplot(path, snapshot):
    path.write_text('VARIABLES = "x" "y" "u"\nZONE I=7, J=5, F=POINT\n' + format_rows(X, Y, snapshot.ravel()))


def write_image(path, snapshot):
    iio.imwrite(path, snapshot.astype(np.uint8))


def write_mesh(path, snapshot):
    points, triangles = make_triangle_mesh(snapshot.size)
    meshio.Mesh(points, [("triangle", triangles)], {"u": snapshot.ravel()}).write(path)


WRITERS = {
    "nc": write_netcdf,
    "csv": write_table,
    "dat": write_tecplot,
    "png": write_image,
    "tif": write_image,
    "vtk": write_mesh,
    "vtu": write_mesh,
}


def write_series(directory, suffix, values, labels=None):
    for label, snapshot in zip(labels or range(len(values)), values, strict=True):
        WRITERS[suffix](directory / f"s{label}.{suffix}", snapshot)
    return str(directory / f"s*.{suffix}")


@pytest.mark.parametrize("suffix", WRITERS)
def test_glob_is_a_record_in_numeric_order_with_or_without_chunks(tmp_path, suffix, monkeypatch):
    values = make_pixels(4, 5, 7).astype(float)
    write_series(tmp_path, suffix, values, [8, 9, 10, 11])
    monkeypatch.chdir(tmp_path)
    data = ct.read(f"s*.{suffix}", step=0.25)
    lazy_data = ct.read(f"s*.{suffix}", step=0.25, chunks={"time": 2})
    monkeypatch.chdir(tmp_path.parent)
    assert_array_equal(data.values.ravel(), values.ravel())
    assert_array_equal(data["time"], [0, 0.25, 0.5, 0.75])
    assert lazy_data.chunks[0] == (2, 2)
    xr.testing.assert_identical(lazy_data.compute(), data)


@pytest.mark.long
@pytest.mark.parametrize(
    ("suffix", "is_chunked"),
    [("nc", True), ("csv", True), ("dat", False), ("png", True), ("tif", False), ("vtu", True)],
)
def test_one_command_plots_vsa_of_a_glob(tmp_path, suffix, is_chunked):
    chunk_arguments = ["--chunks", "auto"] if is_chunked else []
    wave = np.cos(0.5 * np.arange(40)[:, None] - 3 * X - Y).reshape(40, 5, 7)
    pattern = write_series(tmp_path, suffix, 120 + 80 * wave + 5 * make_values(40, 5, 7))
    figure_path = tmp_path / "figure.png"
    arguments = ["decompose", pattern, "--step", "2ms", "--modes", "2", "--plot", str(figure_path), *chunk_arguments]
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert "in steps of 0.002 s" in result.output
    assert iio.imread(figure_path).std() > 0


@pytest.mark.parametrize(
    "labels",
    [
        ["0.125", "0.25", "0.5"],
        ["0", "0.05", "0.1", "0.15", "1", "10"],
        ["5e-05", "0.0001", "0.00015"],
        ["-10", "-5", "0", "5"],
        ["1.8", "1.9", "1.10", "1.11"],
        ["1.1", "1.2", "1.10", "2.1"],
        ["1_9", "1_10", "2_1"],
    ],
)
def test_files_are_ordered_by_their_numbers(tmp_path, labels):
    paths = [tmp_path / f"re100_t{label}.v2.dat" for label in labels]
    for path in paths:
        path.touch()
    assert find_matching_files(tmp_path / "*.dat") == paths


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([100, 200, 300, 600, 700], [0, 1, 2, 5, 6]),
        ([1, 2, 10, 20, 100], [0, 1, 2, 3, 4]),
        (["2020-01-30", "2020-01-31", "2020-02-01"], pd.date_range("2020-01-30", periods=3)),
    ],
)
def test_times_follow_the_file_names(tmp_path, labels, expected):
    pattern = write_series(tmp_path, "png", make_pixels(len(labels), 5, 7), labels)
    assert_array_equal(ct.read(pattern)["time"], expected)


def test_scalar_time_variable_gives_the_times_unless_step_is_given(tmp_path):
    for index, time in enumerate([1.5, 1.75, 2.0]):
        variables = {"h": ("cell", make_values(3, 6)[index]), "time": ((), time, {"units": "s"})}
        xr.Dataset(variables).to_netcdf(tmp_path / f"{index}.nc")
    data = ct.read(tmp_path / "*.nc")
    assert data.dims == ("time", "cell")
    assert_array_equal(data["time"], [1.5, 1.75, 2.0])
    assert_allclose(ct.read(tmp_path / "*.nc", step="4ms")["time"], [0, 0.004, 0.008])
    assert ct.read(tmp_path / "*.nc", time_dim="cell").data.shape == (18,)


@pytest.mark.parametrize("step", [0, -1.0, np.inf, "soon", True])
def test_invalid_step_is_rejected(tmp_path, step):
    with pytest.raises(ct.ChronotopeError, match="`step` must be"):
        ct.read(write_series(tmp_path, "png", make_pixels(2, 5, 7)), step=step)


def test_wildcard_selects_variables_that_have_their_own_files(tmp_path):
    values = make_values(3, 2, 6)
    for name, record in zip(["vel_u", "vel_v", "p"], values, strict=True):
        for index, snapshot in enumerate(record):
            xr.Dataset({name: ("x", snapshot)}).to_netcdf(tmp_path / f"{name}_{index}.nc")
    data = ct.read(tmp_path / "vel*.nc", "vel_?")
    assert_array_equal(data[["vel_u", "vel_v"]].to_array(), values[:2])
    with pytest.raises(ct.ChronotopeError, match="Unknown variable"):
        ct.read(tmp_path / "vel*.nc", "w*")


def test_wildcard_selects_columns_and_an_exact_name_takes_precedence(tmp_path):
    table = pd.DataFrame(make_values(9, 4), pd.date_range("2020", periods=9, name="date"), ["d1", "d2", "a[1]", "a1"])
    table.to_csv(tmp_path / "a.csv")
    assert list(ct.read(tmp_path / "a.csv", "d*")["column"]) == ["d1", "d2"]
    assert list(ct.read(tmp_path / "a.csv", "a[1]")["column"]) == ["a[1]"]


def test_piv_export_masks_invalid_vectors_and_omits_static_columns(tmp_path):
    values = make_values(3, 2, 35)
    for index, (u, v) in enumerate(values):
        columns = {"x [px]": X, "y [px]": Y, "u [px/frame]": u, "v [px/frame]": v, "w": 0.0}
        table = pd.DataFrame(columns | {"Vector type [-]": (np.arange(35) != index).astype(int)})
        text = table.sample(frac=1, random_state=index).to_csv(index=False)
        (tmp_path / f"PIVlab_{index}.txt").write_text(f"PIVlab, ASCII chart output\nFRAME: {index}\n{text}")
    data = ct.read(tmp_path / "*.txt")
    values[range(3), :, range(3)] = np.nan
    assert list(data) == ["u", "v"]
    assert (data["u"].attrs["units"], data["x"].attrs["units"]) == ("px/frame", "px")
    assert_array_equal(data["v"], values[:, 1].reshape(3, 5, 7))


def test_rows_that_a_table_omits_are_missing(tmp_path):
    values = make_values(3, 35)
    values[0, :7] = values[1, 20] = np.nan
    for index, snapshot in enumerate(values):
        pd.DataFrame({"X": X, "Y": Y, "T": snapshot}).dropna().to_csv(tmp_path / f"{index}.csv", index=False)
    assert_array_equal(ct.read(tmp_path / "*.csv"), values.reshape(3, 5, 7))
    assert_array_equal(ct.read(tmp_path / "*.csv", chunks="auto"), values.reshape(3, 5, 7))


def test_table_without_header_has_x_and_y_first(tmp_path):
    values = make_values(3, 35)
    for index, snapshot in enumerate(values):
        (tmp_path / f"B{index}.txt").write_text("#DaVis 8.1.2 2D-vector 8 7 5\n" + format_rows(X, Y, snapshot))
    assert_array_equal(ct.read(tmp_path / "*.txt"), values.reshape(3, 5, 7))


def test_scattered_points_are_matched_by_position(tmp_path):
    x, y, *values = make_values(5, 12)
    for index, snapshot in enumerate(values):
        table = pd.DataFrame({"Points:0": x, "Points:1": y, "p": snapshot})
        table.sample(frac=1, random_state=index).to_csv(tmp_path / f"{index}.csv", index=False)
    assert_array_equal(ct.read(tmp_path / "*.csv").sortby("x"), np.array(values)[:, np.argsort(x)])


def test_series_with_columns_x_and_y_are_not_snapshots(tmp_path):
    for index, block in enumerate(make_values(2, 20, 4)):
        pd.DataFrame(block[:, :3], columns=list("xyz")).to_csv(tmp_path / f"lorenz{index}.csv", index=False)
        pd.DataFrame(block, columns=list("xyuv")).to_csv(tmp_path / f"orbit{index}.csv", index=False)
    assert ct.read(tmp_path / "lorenz*.csv").shape == (40, 3)
    with pytest.raises(ct.ChronotopeError, match='kind="field"'):
        ct.read(tmp_path / "orbit*.csv")
    assert ct.read(tmp_path / "orbit*.csv", kind="field").shape == (40, 4)


def test_long_tables_and_pairs_on_a_grid_are_not_snapshots(tmp_path):
    for index, values in enumerate(make_values(2, 70)):
        years = np.repeat([1990, 1991], 35) + 2 * index
        table = pd.DataFrame({"yr": years, "x": np.tile(X, 2), "y": np.tile(Y, 2), "v": values})
        table.to_csv(tmp_path / f"long{index}.csv", index=False)
    pairs = pd.DataFrame({"lon_start": X, "lat_start": Y, "lon_end": X + Y, "lat_end": Y - X})
    pairs.to_csv(tmp_path / "pairs.csv", index=False)
    assert dict(ct.read(tmp_path / "long*.csv").sizes) == {"time": 4, "x": 7, "y": 5}
    assert isinstance(ct.read(tmp_path / "pairs.csv"), ct.Pairs)


@pytest.mark.parametrize("names", [("u", "v"), ("U:0", "U:1")])
def test_components_without_units_share_one_scale(tmp_path, names):
    values = make_values(6, 2, 35) * [[5], [1]]
    for index, snapshot in enumerate(values):
        table = pd.DataFrame({"x": X, "y": Y} | dict(zip(names, snapshot, strict=True)))
        table.to_csv(tmp_path / f"{index}.csv", index=False)
    energies = np.linalg.svd((values - values.mean(axis=0)).reshape(6, -1), compute_uv=False) ** 2
    result = ct.decompose(ct.read(tmp_path / "*.csv"), "pod", n_modes=3)
    assert_allclose(result.explained_variance, energies[:3] / energies.sum(), rtol=1e-4)


def test_rows_of_a_single_grid_are_not_times(tmp_path):
    write_table(tmp_path / "a.csv", make_values(5, 7))
    with pytest.raises(ct.ChronotopeError, match="is time"):
        ct.decompose(ct.read(tmp_path / "a.csv"), "pod")


@pytest.mark.parametrize("suffix", ["npy", "mat"])
def test_arrays_are_snapshots_on_request(tmp_path, suffix):
    values = make_values(3, 5, 7)
    for index, snapshot in enumerate(values):
        np.save(tmp_path / f"s{index}.npy", snapshot)
        scipy.io.savemat(tmp_path / f"s{index}.mat", {"u": snapshot})
    assert_array_equal(ct.read(tmp_path / f"*.{suffix}", kind="snapshots"), values)


def test_tecplot_block_zones_share_their_grid_and_state_their_times(tmp_path):
    values = make_values(3, 35)
    values[0, :3] = 0
    text = '# solver\n title = "ZONE A"\n variables = X, Y,\n P\n'
    text += f'zone t="first", i=7, j=5\n solutiontime=1.0D-1\n{format_rows(X)}{format_rows(Y)}'
    text += "3*0.0\n" + format_rows(values[0, 3:])
    for index in (1, 2):
        text += f"ZONE I=7 J=5 VARSHARELIST=([1-2]=1) SOLUTIONTIME=0.{index + 1}\n"
        text += format_rows(values[index])
    (tmp_path / "a.dat").write_text(text)
    data = ct.read(tmp_path / "a.dat")
    assert_array_equal(data, values.reshape(3, 5, 7))
    assert_array_equal(data["time"], [0.1, 0.2, 0.3])


def test_tecplot_cell_centred_elements_are_weighted_by_area(tmp_path):
    for index, snapshot in enumerate(make_values(4, 2)):
        header = "ZONE N=4, E=2, ZONETYPE=FETRIANGLE, DATAPACKING=BLOCK, VARLOCATION=([3]=CELLCENTERED)"
        text = f'VARIABLES="X" "Y" "P"\n{header}\n0 1 0 3\n0 0 1 1\n{format_rows(snapshot)}1 2 3\n2 4 3\n'
        (tmp_path / f"{index}.tec").write_text(text)
    assert_allclose(ct.Field(ct.read(tmp_path / "*.tec")).site_weights(), [0.25, 0.75])


def test_tecplot_curvilinear_blocks_form_one_mesh(tmp_path):
    for index, blocks in enumerate(make_values(3, 2, 35)):
        zones = [
            "ZONE I=7, J=5, F=POINT\n" + format_rows(offset + scale * X + Y / 3, Y, values)
            for offset, scale, values in zip([0, 1.5], [1, 3], blocks, strict=True)
        ]
        (tmp_path / f"{index}.dat").write_text("VARIABLES=x y p\n" + "".join(zones))
    data = ct.read(tmp_path / "*.dat")
    assert_array_equal(data, make_values(3, 70))
    assert_allclose(ct.Field(data).site_weights()[:35].sum(), 0.25)


def test_truncated_tecplot_zone_is_rejected(tmp_path):
    write_tecplot(tmp_path / "a.dat", make_values(5, 7))
    (tmp_path / "a.dat").write_text((tmp_path / "a.dat").read_text().rsplit("\n", 2)[0])
    with pytest.raises(ct.ChronotopeError, match="102 numbers, but its header implies 105"):
        ct.read(tmp_path / "a.dat")


def test_tecplot_time_history_is_a_table(tmp_path):
    rows = format_rows(0.5 * np.arange(9), *make_values(2, 9))
    (tmp_path / "history.dat").write_text(f'VARIABLES="time","CL","CD"\nZONE T="forces"\n{rows}')
    assert_array_equal(ct.read(tmp_path / "history.dat"), make_values(2, 9).T)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_colours_are_variables_and_alpha_is_omitted(tmp_path, suffix):
    pixels = make_pixels(3, 5, 7, 4)
    data = ct.read(write_series(tmp_path, suffix, pixels))
    assert list(data) == ["red", "green", "blue"]
    assert_array_equal(data["green"], pixels[..., 1])
    assert data["y"][0] > data["y"][-1]


def test_animation_is_a_record(tmp_path):
    pixels = make_pixels(3, 5, 7)
    iio.imwrite(tmp_path / "a.gif", pixels, is_batch=True)
    assert_array_equal(ct.read(tmp_path / "a.gif", "red"), pixels)


@pytest.mark.parametrize("chunks", [None, {"time": 2}])
@pytest.mark.parametrize(
    "write_options",
    [
        {"imagej": True, "metadata": {"axes": "TCYX"}},
        {"imagej": True, "metadata": {"axes": "TCYX"}, "truncate": True, "byteorder": ">"},
        {"ome": True, "metadata": {"axes": "TCYX"}, "compression": "lzw"},
    ],
)
def test_tiff_hyperstack_has_a_variable_for_each_channel(tmp_path, write_options, chunks):
    pixels = make_pixels(5, 2, 6, 7).astype(np.uint16) * 257
    tifffile.imwrite(tmp_path / "a.tif", pixels, **write_options)
    data = ct.read(tmp_path / "a.tif", chunks=chunks, step=0.1)
    assert bool(data.chunks) == bool(chunks)
    assert_array_equal(data["channel1"], pixels[:, 1])
    assert_allclose(data["time"], 0.1 * np.arange(5))


@pytest.mark.parametrize("chunks", [None, {"time": 2}])
def test_tiff_stacks_of_appended_frames_are_joined(tmp_path, chunks):
    pixels = make_pixels(6, 5, 7)
    for index, frame in enumerate(pixels):
        tifffile.imwrite(tmp_path / f"part{index // 3}.tif", frame, append=True)
    assert_array_equal(ct.read(tmp_path / "*.tif", chunks=chunks), pixels)


def test_mesh_weights_integrate_linear_functions_exactly(tmp_path):
    data = ct.read(write_series(tmp_path, "vtu", make_values(3, 40)))
    weights = ct.Field(data).site_weights()
    assert_allclose([(weights * data["x"]).sum(), (weights * data["y"]).sum()], 0.5)


@pytest.mark.parametrize(
    ("cell_type", "nodes", "expected"),
    [
        ("line", [0, 2], np.hypot(2, 3)),
        ("quad", [0, 1, 6, 7], 10),
        ("pixel", [0, 1, 3, 2], 6),
        ("polygon", [0, 1, 2, 3], 6),
        ("triangle6", [0, 1, 2, 3, 4, 5], 3),
        ("tetra", [0, 1, 3, 4], 4),
        ("pyramid", [0, 1, 2, 3, 4], 8),
        ("wedge", [0, 1, 3, 4, 5, 7], 12),
        ("hexahedron", range(8), 24),
    ],
)
def test_cell_sizes_within_a_box(cell_type, nodes, expected):
    corners = np.array([[x, y, z] for z in (0, 4) for x, y in ((0, 0), (2, 0), (2, 3), (0, 3))], float)
    blocks = [CellBlock(cell_type, np.array([nodes])), CellBlock("vertex", np.array([[0]]))]
    dataset = build_mesh_dataset(dict(zip("xyz", corners.T, strict=True)), blocks, {}, {"p": np.ones(2)})
    assert_allclose(dataset["cell_size"], [expected])


def test_vector_name_selects_its_components_and_nodes_do_not_mix_with_cells(tmp_path):
    points, triangles = make_triangle_mesh(9)
    velocity = make_values(2, 9, 3) * [1, 1, 0]
    for index, snapshot in enumerate(velocity):
        cell_data = {"p": [index + make_values(len(triangles))]}
        meshio.Mesh(points, [("triangle", triangles)], {"U": snapshot}, cell_data).write(tmp_path / f"{index}.vtk")
    assert_array_equal(ct.read(tmp_path / "*.vtk", "U").to_array().transpose(..., "variable"), velocity[..., :2])
    assert ct.read(tmp_path / "*.vtk", "p").dims == ("time", "cell")
    with pytest.raises(ct.ChronotopeError, match="both the nodes and the cells"):
        ct.read(tmp_path / "*.vtk", "*")


@pytest.mark.parametrize("suffix", ["vtk", "vtu", "png", "tif", "tec"])
def test_corrupt_file_is_named(tmp_path, suffix):
    (tmp_path / f"a.{suffix}").write_text("1 2 3\n")
    with pytest.raises(ct.ChronotopeError, match=f"a.{suffix}"):
        ct.read(tmp_path / f"a.{suffix}")


def test_snapshot_on_another_grid_is_named(tmp_path):
    pattern = write_series(tmp_path, "png", [make_pixels(5, 7), make_pixels(6, 7)])
    with pytest.raises(ct.ChronotopeError, match=r"s1\.png"):
        ct.read(pattern)


@pytest.mark.parametrize(
    ("suffix", "module", "extra"),
    [("png", "imageio.v3", "images"), ("tif", "tifffile", "images"), ("vtu", "meshio", "meshes")],
)
def test_missing_library_is_named_with_its_extra(tmp_path, monkeypatch, suffix, module, extra):
    pattern = write_series(tmp_path, suffix, make_pixels(1, 5, 7).astype(float))
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ct.ChronotopeError, match=rf"chronotope\[{extra}.*{module}"):
        ct.read(pattern)


def test_oversized_record_is_rejected_after_one_file(tmp_path, monkeypatch):
    pattern = write_series(tmp_path, "png", make_pixels(9, 5, 7))
    Path(pattern.replace("*", "1")).write_text("This file must not be opened.")
    monkeypatch.setattr(runtime, "free_memory", lambda: 200)
    with pytest.raises(ct.ChronotopeError, match=r"Reading 9 snapshots needs .* \(--chunks auto\)"):
        ct.read(pattern)


def test_output_cannot_overwrite_a_snapshot(tmp_path):
    pattern = write_series(tmp_path, "png", make_pixels(3, 5, 7))
    with pytest.raises(ct.ChronotopeError, match="would overwrite the input"):
        CliRunner().invoke(app, ["decompose", pattern, "--plot", str(tmp_path / "s2.png")], catch_exceptions=False)


def test_list_of_paths_is_rejected(tmp_path):
    with pytest.raises(ct.ChronotopeError, match="one file or a pattern"):
        ct.read([tmp_path / "a.nc"])
