"""The calibrations, times and derived variables that instruments and their programs write."""

import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import chronotope as ct

ROW, COLUMN = np.mgrid[:4, :6].reshape(2, -1)
VELOCITIES = np.random.default_rng(0).normal(size=(3, 2, len(ROW))).round(3)
COUNTS = np.random.default_rng(1).integers(0, 4000, (5, 4, 6), np.uint16)


def format_tecplot(frame):
    names = " ".join(f'"{name}"' for name in frame)
    return f"VARIABLES = {names}\nZONE I=6, J=4, F=POINT\n" + frame.to_csv(sep=" ", header=False, index=False)


@pytest.mark.parametrize("format_frame", [format_tecplot, lambda frame: frame.to_csv(index=False)])
def test_physical_positions_and_components_replace_indices_pixels_and_magnitude(tmp_path, format_frame):
    for index, (u, v) in enumerate(VELOCITIES):
        columns = {"x": COLUMN, "y": ROW, "x (pix)[pix]": 16 * COLUMN, "y (pix)[pix]": 16 * ROW}
        columns |= {"x (mm)[mm]": COLUMN / 4 - 1, "y (mm)[mm]": -ROW / 2, "U pix[pix]": 9 * u, "V pix[pix]": 9 * v}
        columns |= {"U[m/s]": u, "V[m/s]": v, "Length[m/s]": np.hypot(u, v), "Status": 0}
        (tmp_path / f"export.{index}.dat").write_text(format_frame(pd.DataFrame(columns)))
    field = ct.read(tmp_path / "*.dat")
    assert list(field) == ["U", "V"]
    assert field["x"].attrs == {"units": "mm"}
    assert_array_equal(field["x"], np.arange(6) / 4 - 1)
    assert_array_equal(field["U"].sel(y=-np.arange(4) / 2), VELOCITIES[:, 0].reshape(3, 4, 6))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["Velocity u [m/s]", "Velocity v [m/s]", "Velocity |V| [m/s]"], ["Velocity u", "Velocity v"]),
        (["x-velocity", "y-velocity", "velocity-magnitude"], ["x-velocity", "y-velocity"]),
        (["pressure", "density", "speed"], ["pressure", "density", "speed"]),
    ],
)
def test_magnitude_is_omitted_only_beside_components(tmp_path, names, expected):
    for index, (u, v) in enumerate(VELOCITIES):
        columns = dict(zip(["x", "y", *names], [COLUMN, ROW, u, v, np.hypot(u, v)], strict=True))
        pd.DataFrame(columns).to_csv(tmp_path / f"{index}.csv", index=False)
    assert list(ct.read(tmp_path / "*.csv")) == expected
    assert_allclose(ct.read(tmp_path / "*.csv", names[2]), np.hypot(*VELOCITIES.swapaxes(0, 1)).reshape(3, 4, 6))


@pytest.mark.parametrize("program", ["DaVis", "OpenPIV"])
def test_zero_placeholders_are_missing(tmp_path, program):
    expected = VELOCITIES.copy()
    for index, vectors in enumerate(expected):
        vectors[:, index] = np.nan
        vectors[0, -1] = 0
        frame = pd.DataFrame({"x": COLUMN, "y": ROW, "u": vectors[0], "v": vectors[1]}).fillna(0)
        if program == "DaVis":
            header = '#DaVis 7.2.2 2D-vector 16 6 4 "position" "mm" "position" "mm" "velocity" "m/s"\n'
            text = header + frame.to_csv(sep="\t", decimal=",", header=False, index=False)
        else:
            # A flag also marks a vector that was replaced by interpolation.
            text = frame.assign(flags=frame.index.isin([index, 9]).astype(int)).to_csv(index=False)
        (tmp_path / f"B{index}.txt").write_text(text)
    field = ct.read(tmp_path / "*.txt")
    assert_array_equal(field[["u", "v"]].to_dataarray().transpose("time", ...), expected.reshape(3, 2, 4, 6))


def test_single_headerless_grid_needs_a_kind(tmp_path):
    np.savetxt(tmp_path / "vectors.txt", np.column_stack([COLUMN / 2, ROW / 2, *VELOCITIES[0]]))
    with pytest.raises(ct.ChronotopeError, match=r'form a grid.*kind="snapshots"'):
        ct.read(tmp_path / "vectors.txt")
    assert ct.read(tmp_path / "vectors.txt", kind="field").shape == (24, 4)


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "resolution": (4, 2), "metadata": {"axes": "TYX", "finterval": 0.04, "unit": "mm"}},
        {
            "ome": True,
            "metadata": {"axes": "TYX", "TimeIncrement": 40, "TimeIncrementUnit": "ms"}
            | {"PhysicalSizeX": 0.25, "PhysicalSizeXUnit": "mm", "PhysicalSizeY": 0.5, "PhysicalSizeYUnit": "mm"},
        },
    ],
)
def test_tiff_stacks_state_their_frame_interval_and_pixel_size(tmp_path, options):
    for index in range(2):
        tifffile.imwrite(tmp_path / f"stack{index}.tif", COUNTS, **options)
    movie = ct.read(tmp_path / "stack*.tif")
    assert set(movie.coords) == {"time", "y", "x"}
    assert_allclose(movie["time"], 0.04 * np.arange(10))
    assert_allclose(movie["x"], 0.25 * np.arange(6))
    assert_allclose(movie["y"], [1.5, 1, 0.5, 0])
    assert [movie[dim].attrs["units"] for dim in movie.dims] == ["s", "mm", "mm"]
    assert_array_equal(ct.read(tmp_path / "stack0.tif", step=3)["time"], 3 * np.arange(5))


def test_different_frame_intervals_are_rejected(tmp_path):
    for interval in (1, 2):
        metadata = {"axes": "TYX", "finterval": interval}
        tifffile.imwrite(tmp_path / f"stack{interval}.tif", COUNTS, imagej=True, metadata=metadata)
    with pytest.raises(ct.ChronotopeError, match="different frame intervals"):
        ct.read(tmp_path / "stack*.tif")


@pytest.mark.parametrize("encoding", ["ASCII", "BINARY"])
def test_legacy_vtk_files_state_their_times(tmp_path, encoding):
    def encode_values(values):
        return " ".join(map(str, values)).encode() if encoding == "ASCII" else np.array(values, ">f8").tobytes()

    times = [0.25, 0.75, 1.25]
    for index, time in enumerate(times):
        lines = [f"# vtk DataFile Version 3.0\nflow\n{encoding}\nDATASET STRUCTURED_POINTS".encode()]
        lines += [b"FIELD FieldData 1\nTIME 1 1 double", encode_values([time])]
        lines += [b"DIMENSIONS 6 4 1\nORIGIN 0 0 0\nSPACING 1 1 1\nPOINT_DATA 24"]
        lines += [b"SCALARS wall%20stress double\nLOOKUP_TABLE default", encode_values(VELOCITIES[index, 0]), b""]
        (tmp_path / f"flow{index}.vtk").write_bytes(b"\n".join(lines))
    field = ct.read(tmp_path / "*.vtk", "wall stress")
    assert_array_equal(field["time"], times)
    assert_array_equal(field, VELOCITIES[:, 0].reshape(3, 4, 6))


def read_counts(directory, **attributes):
    xr.DataArray(COUNTS, dims=("time", "y", "x"), name="sst", attrs=attributes).to_netcdf(directory / "counts.nc")
    return ct.read(directory / "counts.nc")


def test_slope_and_intercept_unpack_integers(tmp_path):
    fill_value = COUNTS[0, 0, 0]
    field = read_counts(tmp_path, Slope=0.005, Intercept=-2.0, FillValue=fill_value)
    assert_allclose(field, np.where(fill_value == COUNTS, np.nan, 0.005 * COUNTS - 2))


@pytest.mark.parametrize("attributes", [{"SCALING_FACTOR": 100.0}, {"Slope": 0.1, "Scaling": "logarithmic"}])
def test_packing_of_unknown_convention_gives_a_warning(tmp_path, attributes):
    with pytest.warns(ct.ChronotopeWarning, match=f"{next(iter(attributes))}=.*read as stored"):
        assert_array_equal(read_counts(tmp_path, **attributes), COUNTS)


def test_station_names_of_one_character_stay_separate(tmp_path):
    variables = {
        "level": ("obs", np.arange(6.0)),
        "time": ("obs", np.tile(np.arange(3), 2), {"units": "days since 2001-01-01"}),
        "count": ("station", [3, 3], {"sample_dimension": "obs"}),
        "name": ("station", np.array([b"N", b"S"]), {"cf_role": "timeseries_id"}),
    }
    xr.Dataset(variables, attrs={"featureType": "timeSeries"}).to_netcdf(tmp_path / "gauges.nc")
    assert_array_equal(ct.read(tmp_path / "gauges.nc")["name"].astype(str), ["N", "S"])


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_saturated_pixels_are_data_except_in_a_map(tmp_path, dtype):
    max_count = np.iinfo(dtype).max
    counts = np.random.default_rng(2).integers(10, 20, (12, 4, 6), dtype)
    counts[::3, 1, 2] = max_count
    for index, frame in enumerate(counts):
        tifffile.imwrite(tmp_path / f"frame{index}.tif", frame)
    result = ct.decompose(ct.read(tmp_path / "frame*.tif"), "pod", n_modes=1)
    assert_allclose(result.reconstruct()[:, 1, 2], counts[:, 1, 2], rtol=0.01)
    geokey_tag = (34735, "H", 4, (1, 1, 0, 0))
    tifffile.imwrite(tmp_path / "map.tif", counts, extratags=[geokey_tag])
    with pytest.raises(ct.ChronotopeError, match=f"holds the value {max_count}"):
        ct.decompose(ct.read(tmp_path / "map.tif"), "pod", n_modes=1)
    tifffile.imwrite(tmp_path / "map.tif", counts, extratags=[geokey_tag, (42113, "s", 0, str(max_count))])
    assert_array_equal(ct.read(tmp_path / "map.tif"), np.where(counts == max_count, np.nan, counts))
