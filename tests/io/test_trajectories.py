"""Trajectory files are read correctly, and irregularly timed position fixes are resampled to common times."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import chronotope as ct

HOURS = 6.0 * np.arange(5)
DATES = np.datetime64("2020-03-01T00") + HOURS.astype("m8[h]")
# POSITIONS has the shape (particle, time, 2), and its last axis holds longitude and latitude.
POSITIONS = np.dstack(
    np.broadcast_arrays([[178], [20], [-60]] + 0.25 * np.arange(5), [[1], [2], [-70]] + np.arange(5) / 2)
)
POSITIONS[0, 3:] = POSITIONS[2, :1] = np.nan
PARTICLE_INDICES, TIME_INDICES = np.nonzero(~np.isnan(POSITIONS[..., 0]))
OBSERVED_POSITIONS = POSITIONS[PARTICLE_INDICES, TIME_INDICES]
IDS = np.array([31, 32, 35])


def assert_matches_sample(trajectories):
    assert trajectories.sphere
    assert_array_equal(trajectories.times, DATES)
    assert_array_equal(trajectories.ids.astype(int), IDS)
    assert_allclose(trajectories.positions, POSITIONS)


def write_cf_trajectories(path, layout, padding=None):
    """Write the sample trajectories in a CF `layout`, with `padding` in unused elements, and return `path`."""
    is_multidimensional = layout in ("padded", "shared")
    with netCDF4.Dataset(path, "w") as file:
        file.featureType = "Trajectory"
        file.createDimension("drifter", 3)
        file.createDimension("obs", 5 if is_multidimensional else len(PARTICLE_INDICES))
        file.createVariable("number", "i4", "drifter")[:] = IDS
        file["number"].cf_role = "trajectory_id"
        file.createVariable("deploy_lon", "f4", "drifter").units = "degrees_east"

        dims = ("drifter", "obs") if is_multidimensional else ("obs",)
        units_by_name = {"x": "degrees_east", "y": "degrees_north", "when": "hours since 2020-03-01"}
        columns = [*OBSERVED_POSITIONS.T, HOURS[TIME_INDICES]]
        order = np.argsort(TIME_INDICES, kind="stable") if layout == "indexed" else np.arange(len(PARTICLE_INDICES))
        for (name, units), values in zip(units_by_name.items(), columns, strict=True):
            is_time_axis = layout == "shared" and name == "when"
            variable = file.createVariable(name, "f8", "obs" if is_time_axis else dims)
            variable.units = units
            if padding is not None:
                variable[:] = padding
            if is_time_axis:
                variable[:] = HOURS
            elif is_multidimensional:
                for particle_index in range(3):
                    mask = particle_index == PARTICLE_INDICES
                    column_indices = TIME_INDICES[mask] if layout == "shared" else np.arange(mask.sum())
                    variable[particle_index, column_indices] = values[mask]
            else:
                variable[:] = values[order]

        if layout == "contiguous":
            file.createVariable("count", "i4", "drifter")[:] = np.bincount(PARTICLE_INDICES)
            file["count"].sample_dimension = "obs"
        if layout == "indexed":
            file.createVariable("index", "i4", "obs")[:] = PARTICLE_INDICES[order]
            file["index"].instance_dimension = "drifter"
    return path


@pytest.mark.parametrize(
    ("layout", "padding"),
    [(layout, None) for layout in ("padded", "shared", "contiguous", "indexed")]
    + [("padded", fill_value) for fill_value in (-999, -1e34, 0)],
)
def test_cf_layouts_and_padding_values_yield_same_trajectories(tmp_path, layout, padding):
    path = write_cf_trajectories(tmp_path / "drifters.nc", layout, padding)
    assert_matches_sample(ct.read(path))


def test_contiguous_layout_rejects_inconsistent_counts(tmp_path):
    path = write_cf_trajectories(tmp_path / "drifters.nc", "contiguous")
    with netCDF4.Dataset(path, "a") as file:
        file["count"][0] = 9
    with pytest.raises(ct.ChronotopeError, match="`count` counts 18 positions"):
        ct.read(path)


def test_parcels_output_is_spherical_only_with_spherical_mesh(tmp_path):
    parquet = pytest.importorskip("pyarrow.parquet")
    import pyarrow

    metadata_by_name = {
        "x": {"standard_name": "longitude"},
        "y": {"standard_name": "latitude"},
        "particle_id": {},
        "t": {"standard_name": "time", "units": "hours since 2020-03-01"},
    }
    arrays = [*OBSERVED_POSITIONS.T, IDS[PARTICLE_INDICES], HOURS[TIME_INDICES]]
    columns = dict(zip(metadata_by_name, arrays, strict=True))
    fields = [
        pyarrow.field(name, pyarrow.array(columns[name]).type, metadata=metadata)
        for name, metadata in metadata_by_name.items()
    ]
    for mesh in ("FlatMesh()", "SphericalMesh(radius=6366707)"):
        schema = pyarrow.schema(fields, {"feature_type": "trajectory", "parcels_grid_mesh": mesh})
        parquet.write_table(pyarrow.table(columns, schema), tmp_path / "out.parquet")
        assert ct.read(tmp_path / "out.parquet").sphere == mesh.startswith("Sph")
    assert_matches_sample(ct.read(tmp_path / "out.parquet"))


def make_table():
    longitudes, latitudes = OBSERVED_POSITIONS.T
    return pd.DataFrame(
        {"Drifter ID": IDS[PARTICLE_INDICES], "Date": DATES[TIME_INDICES], "Lat": latitudes, "Lon": longitudes}
    )


def test_read_accepts_shuffled_rows_and_one_file_per_particle(tmp_path):
    shuffled = pd.concat([make_table(), make_table()[:1]]).sample(frac=1, random_state=0)
    shuffled.to_csv(tmp_path / "all.csv", sep=";", decimal=",")
    assert_matches_sample(ct.read(tmp_path / "all.csv"))

    for drifter_id, rows in make_table().groupby("Drifter ID"):
        rows.drop(columns="Drifter ID").to_csv(tmp_path / f"{drifter_id}.txt", index=False)
    assert_matches_sample(ct.read(tmp_path / "*.txt", kind="trajectories"))


def encode_hemispheres(rows, separate_columns):
    """Replace the sign of each coordinate with a hemisphere letter, in a separate column or as a suffix."""
    for name, letters in (("Lon", "EW"), ("Lat", "NS")):
        hemispheres = np.where(rows[name] < 0, letters[1], letters[0])
        magnitudes = rows[name].abs()
        if separate_columns:
            rows = rows.assign(**{name: magnitudes, letters: hemispheres})
        else:
            rows = rows.assign(**{name: magnitudes.astype(str) + hemispheres})
    return rows


@pytest.mark.parametrize(
    "modify_table",
    [
        lambda rows: encode_hemispheres(rows, separate_columns=True),
        lambda rows: encode_hemispheres(rows, separate_columns=False),
        lambda rows: rows.rename(columns={"Lon": "GPS_Lon", "Lat": "GPS_Lat", "Drifter ID": "IMEI"}),
        lambda rows: rows.rename(columns={"Lon": "lng", "Drifter ID": "deviceName"}),
        lambda rows: pd.concat([rows, rows[:1].assign(Date=DATES[4], Lon=0, Lat=0)]),
    ],
)
def test_gps_table_variants_yield_same_trajectories(tmp_path, modify_table):
    modify_table(make_table()).to_csv(tmp_path / "drifters.csv", index=False)
    assert_matches_sample(ct.read(tmp_path / "drifters.csv"))


def test_valid_position_at_origin_is_preserved(tmp_path):
    (tmp_path / "a.csv").write_text("id,time,lon,lat\n1,0,-1,0\n1,1,0,0\n2,0,50,9\n2,1,51,9\n")
    assert ct.read(tmp_path / "a.csv").positions[0].tolist() == [[-1, 0], [0, 0]]


def test_table_saved_by_xarray_is_read_without_cf_attributes(tmp_path):
    rows = make_table().set_axis(["id", "time", "lat", "lon"], axis=1)
    indexed_rows = rows.assign(obs=rows.groupby("id").cumcount()).set_index(["id", "obs"])
    for table in (rows, indexed_rows):
        table.to_xarray().to_netcdf(tmp_path / "drifters.nc")
        assert_matches_sample(ct.read(tmp_path / "drifters.nc"))


@pytest.mark.parametrize("header", ["lat1,lon1,lat2,lon2", "release_lat,release_lon,recovery_lat,recovery_lon"])
def test_spherical_pairs_accept_alternative_column_names(tmp_path, header):
    (tmp_path / "pairs.csv").write_text(f"{header}\n1,2,3,4\n5,6,7,8\n")
    for options in ({}, {"kind": "pairs", "variable": header.split(",")}):
        pairs = ct.read(tmp_path / "pairs.csv", **options)
        assert (pairs.start.tolist(), pairs.end.tolist(), pairs.sphere) == ([[2, 1], [6, 5]], [[4, 3], [8, 7]], True)


def test_array_files_are_read_as_trajectories_with_explicit_kind(tmp_path):
    scipy.io.savemat(tmp_path / "floats.mat", {"lat": POSITIONS[..., 1].T, "lon": POSITIONS[..., 0].T, "t": HOURS})
    np.save(tmp_path / "floats.npy", POSITIONS)
    for name in ("floats.mat", "floats.npy"):
        trajectories = ct.read(tmp_path / name, kind="trajectories")
        assert_allclose(trajectories.positions, POSITIONS)
        assert trajectories.sphere == name.endswith("mat")


def test_moorings_with_small_displacements_are_read_as_field(tmp_path):
    rows = make_table().assign(
        sst=np.arange(len(PARTICLE_INDICES)), Lon=10.0 * PARTICLE_INDICES + 1e-3 * TIME_INDICES, Lat=1e-3 * TIME_INDICES
    )
    rows.rename(columns={"Drifter ID": "buoy"}).to_csv(tmp_path / "moorings.csv", index=False)
    assert isinstance(ct.read(tmp_path / "moorings.csv"), xr.Dataset)


def test_pairs_use_only_position_columns(tmp_path):
    path = tmp_path / "pairs.csv"
    make_table().to_csv(path, index=False)
    for source in (path, write_cf_trajectories(tmp_path / "drifters.nc", "padded")):
        pairs = ct.read(source, kind="pairs")
        assert_allclose([pairs.start, pairs.end], POSITIONS[:, [0, -1]].swapaxes(0, 1))

    path.write_text("start_lat,start_lon,start_sst,end_sst,end_lat,end_lon\n1,2,20,21,3,4\n5,6,22,23,7,8\n")
    pairs = ct.read(path)
    assert (pairs.start.tolist(), pairs.end.tolist(), pairs.sphere) == ([[2, 1], [6, 5]], [[4, 3], [8, 7]], True)

    for header in ("wind,rain,sun,snow\n", "start_station,start_fare,end_station,end_fare\n", ""):
        path.write_text(header + "1,0,0.3,0.4\n1,1,0.5,0.6\n2,0,0.7,0.8\n2,1,0.1,0.2\n")
        with pytest.raises(ct.ChronotopeError, match="Cannot identify the columns"):
            ct.read(path, kind="pairs")


@given(st.integers(0, 999))
def test_irregular_fixes_are_interpolated_only_within_max_gap(seed):
    rng = np.random.default_rng(seed)
    intervals = rng.choice([0.7, 1.1, 9], (4, 20), p=[0.45, 0.45, 0.1]) + rng.random((4, 20)) / 9
    times = np.cumsum(intervals, axis=1)
    positions = rng.standard_normal((4, 20))
    result = ct.Trajectories.from_fixes(np.arange(4).repeat(20), times.ravel(), positions.ravel(), step=0.5, max_gap=3)
    assert_allclose(np.diff(result.times), 0.5)
    for fix_times, fix_positions, actual in zip(times, positions, result.positions[..., 0], strict=True):
        gaps = np.diff(fix_times, prepend=-np.inf, append=np.inf)[np.searchsorted(fix_times, result.times)]
        is_at_fix = np.abs(result.times[:, None] - fix_times).min(axis=1) < 5e-4
        expected = np.where((gaps <= 3) | is_at_fix, np.interp(result.times, fix_times, fix_positions), np.nan)
        assert_allclose(actual, expected, atol=0.01)


def test_interpolation_uses_shortest_path_across_periodic_boundary_and_pole():
    def interpolate_midpoint(positions, **geometry):
        return ct.Trajectories.from_fixes([0, 0], [0, 2], positions, step=1, **geometry).positions[0, 1]

    assert_allclose(interpolate_midpoint([[179, 0], [-177, 0]], sphere=True), [-179, 0], atol=1e-9)
    assert interpolate_midpoint([[10, 88], [190, 88]], sphere=True)[1] == pytest.approx(90)
    assert_allclose(interpolate_midpoint([[9], [2]], period=10) % 10, 0.5)


def test_staggered_fixes_are_resampled_to_common_times():
    hours = np.arange(6)[:, None] + 6 * np.arange(9)
    trajectories = ct.Trajectories.from_fixes(np.arange(6).repeat(9), DATES[0] + hours.ravel(), hours.ravel())
    assert_array_equal(trajectories.times, DATES[0] + 6 * np.arange(9))
    assert_allclose(trajectories.positions[:, 1:, 0], np.tile(6 * np.arange(1, 9), (6, 1)))
    assert "steps of 6 hours" in trajectories.notes["fixes"]


def make_jittered_trajectories(*schedules):
    """Return one particle for each array of times in `schedules`, with jittered times and position equal to time."""
    times = np.concatenate(schedules)
    times = times + np.random.default_rng(0).uniform(0, 0.02, len(times))
    ids = np.arange(len(schedules)).repeat([len(schedule) for schedule in schedules])
    return ct.Trajectories.from_fixes(ids, times, times)


@pytest.mark.parametrize(
    "schedules",
    [
        [np.arange(41)] * 3 + [np.arange(0, 41, 4)],
        [np.add.outer(np.arange(41), [0, 0.02, 0.04]).ravel()] * 3,
        [np.arange(41)] * 3 + [np.append(-5000, np.arange(41))],
    ],
    ids=["lower sampling rate", "bursts", "outlier date"],
)
def test_common_times_follow_majority_schedule_and_keep_all_particles(schedules):
    trajectories = make_jittered_trajectories(*schedules)
    assert 39 <= len(trajectories.times) <= 43
    expected = np.tile(trajectories.times[1:-1], (len(schedules), 1))
    assert_allclose(trajectories.positions[:, 1:-1, 0], expected, atol=2e-3)


def test_warning_counts_fixes_dropped_between_long_gaps():
    with pytest.warns(ct.ChronotopeWarning, match="12 records between long gaps are excluded, .* pass a max_gap"):
        trajectories = make_jittered_trajectories(*[np.arange(41)] * 4, *[np.arange(0.5, 41, 12)] * 3)
    assert np.isnan(trajectories.positions[4:]).all()


def test_from_fixes_rejects_duplicate_particle_id():
    with pytest.raises(ct.ChronotopeError, match="two positions at the time 0"):
        ct.Trajectories.from_fixes([7, 7, 7, 7], [0, 1, 0, 1], [[0.0], [1], [5], [6]])


@pytest.mark.long
def test_cli_computes_plots_and_saves_coherent_sets_from_csv(tmp_path, shell):
    trajectories = ct.create("source", "double-gyre", n_particles=300, n_times=4).sample()
    index_columns = {"id": np.arange(300).repeat(4), "t": np.tile(trajectories.times, 300)}
    position_columns = dict(zip("xy", trajectories.positions.reshape(-1, 2).T, strict=True))
    pd.DataFrame(index_columns | position_columns).to_csv(tmp_path / "gyre.csv")

    output_arguments = ["-o", "out.nc", "--plot", "out.png", "--animate", "out.gif", "--csv", "out.csv"]
    process = shell("decompose", "gyre.csv", "--sets", 3, *output_arguments)
    assert_array_equal(pd.read_csv(tmp_path / "out.csv")["set"], ct.load(tmp_path / "out.nc").partition(3).present)
    assert "3 sets (grown)" in process.stdout, process.stderr
    assert all((tmp_path / name).stat().st_size for name in ("out.png", "out.gif"))
    assert_allclose(ct.load(tmp_path / "out.nc").singular_values, ct.decompose(trajectories).singular_values, atol=1e-5)


def test_serial_dates_are_parsed_on_request_and_reported_otherwise(tmp_path):
    serial_dates = 43891 + HOURS[TIME_INDICES] / 24

    def read_with_time_columns(time_columns, **options):
        position_columns = dict(zip(("lon", "lat"), OBSERVED_POSITIONS.T, strict=True))
        table = pd.DataFrame({"id": IDS[PARTICLE_INDICES], **time_columns, **position_columns})
        table.to_csv(tmp_path / "fixes.csv", index=False)
        return ct.read(tmp_path / "fixes.csv", **options)

    for time_columns in ({"time": serial_dates}, {"Date": serial_dates // 1, "Time": serial_dates % 1}):
        assert_matches_sample(read_with_time_columns(time_columns, date_format="serial"))
    for name in ("date", "Datum"):
        with pytest.raises(ct.ChronotopeError, match='date_format="serial"'):
            read_with_time_columns({name: serial_dates})

    expected_note = """as plain numbers (date_format="serial" reads them as a spreadsheet's dates, from 2020-03-01)"""
    assert read_with_time_columns({"time": serial_dates}).notes["times_from"] == f"the column `time`, {expected_note}"
    field = read_with_time_columns({"time": serial_dates}, kind="field")
    assert expected_note in ct.decompose(field, "pod").diagnostics["time_axis"]
    assert read_with_time_columns({"time": serial_dates - 43891}).notes["times_from"] == "the column `time`"


@pytest.mark.parametrize("axes", [(0, 1), (1, 0)])
def test_array_files_support_per_particle_times(tmp_path, axes):
    times = np.array([[0.0, 1, 2, 3], [2, 3, 4, 5], [1, 2, 3, 4]])
    arrays = {"time": times, "x": 10 * times, "y": np.arange(3.0)[:, None] + 0 * times}
    np.savez(tmp_path / "paths.npz", **{name: values.transpose(axes) for name, values in arrays.items()})
    trajectories = ct.read(tmp_path / "paths.npz", kind="trajectories")
    assert_array_equal(trajectories.times, np.arange(6))
    assert_array_equal(trajectories.positions[1, :, 0], [np.nan, np.nan, 20, 30, 40, 50])
