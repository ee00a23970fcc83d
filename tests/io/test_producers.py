"""`read` supports the file layouts of data archives, models and instruments. All values are synthetic."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import chronotope as ct
from samples import fit_small_decomposition, make_sst_field, make_wave_field

VALUES = make_wave_field(70, 2).round(2)
DAYS = pd.date_range("2019-12-10", periods=70)


def format_rows(template):
    """Format one line for each day.

    The fields of `template` are the date `d`, the row index `n`, an unevenly spaced time `t`, and values `a` and `b`.
    """
    lines = []
    for index, (date, (a, b)) in enumerate(zip(DAYS, VALUES, strict=True)):
        time = (index + index**2 / 999) / 8
        lines.append(template.format(d=date, n=index, t=time, a=a, b=b) + "\n")
    return "".join(lines)


def read_text(tmp_path, text, **options):
    (tmp_path / "table").write_text(text, encoding="utf-8")
    return ct.read(tmp_path / "table", **options)


DATETIME_TABLES = {
    "DWD": "STATIONS_ID;MESS_DATUM;MESS_ENDE;QN_3; a; b;eor\n"
    + format_rows("  1048;{d:%Y%m%d};{d:%Y%m%d}; 10;{a};{b};eor"),
    "German": "Jahr;Monat;Tag;a;b\n" + format_rows("{d:%Y;%m;%d};{a};{b}"),
    "ECA&D": "Missing is -9999\n\nSTAID, SOUID, DATE, a, Q_a, b\n" + format_rows("162,1{d.month},{d:%Y%m%d},{a},0,{b}"),
    "NDBC": "#YY MM DD hh mm a b\n#yr mo dy hr mn m/s degC\n" + format_rows("{d:%Y %m %d} 00 00 {a} {b}"),
    "USGS": "# x\nagency_cd\tsite_no\tdatetime\ta\tb\n5s\t15s\t20d\t14n\t14n\n"
    + format_rows("US\t0164\t{d:%F}\t{a}\t{b}"),
    "TOA5": '"TOA5","Mast","CR1000","1","x"\n"TIMESTAMP","RECORD","a","b"\n"TS","RN","m/s","%"\n"","","Avg","Smp"\n'
    + format_rows('"{d}",{n},{a},{b}'),
    "ERDDAP": "time,a,b\nUTC,degree_C,m\n" + format_rows("{d:%FT%T}Z,{a},{b}"),
    "HOBO": "Plot Title: pond\n#,Date Time,a,b\n".replace("#", '"#"')
    + format_rows("{n},{d:%m/%d/%y %I:%M:%S %p},{a},{b}"),
    "CPC": " Data start in 2019\n\n Week a b\n" + format_rows(" {d:%d%b%Y}{a:5.2f}{b:5.2f}"),
    "CAMELS": "# gauge yy mo dd a b\n" + format_rows("01013500 {d:%Y %m %d} {a} {b}"),
}
NUMERIC_TIME_TABLES = {
    "PLUMED": "#! FIELDS time a b\n#! SET min_a -pi\n" + format_rows(" {t} {a} {b}"),
    "GROMACS": '# gmx\n@    xaxis  label "Time (ps)"\n@TYPE xy\n@ s0 legend "a"\n@ s1 legend "b"\n'
    + format_rows("{t} {a} {b}"),
    "LabVIEW": "Samples\t70\t70\nX0\t0\t0\n***End_of_Header***\nTime\ta\tb\n" + format_rows("{t}\t{a}\t{b}"),
}


@pytest.mark.filterwarnings("ignore:The columns")
@pytest.mark.parametrize("producer", [*DATETIME_TABLES, *NUMERIC_TIME_TABLES])
def test_producer_table_yields_only_measurement_columns(tmp_path, producer):
    data = read_text(tmp_path, (DATETIME_TABLES | NUMERIC_TIME_TABLES)[producer])
    assert_array_equal(data, VALUES)
    assert data["column"].to_numpy().tolist() == ["a", "b"]
    if producer in DATETIME_TABLES:
        assert_array_equal(data["time"], DAYS)
    else:
        assert_allclose(data["time"][1], 1000 / 999 / 8)


def test_unnamed_calendar_columns_require_time_dim(tmp_path):
    lines = [f"{date:%Y %m %d} {date.year + date.day_of_year / 366} {index}.5\n" for index, date in enumerate(DAYS)]
    with pytest.raises(ct.ChronotopeError, match='time_dim="0,1"'):
        read_text(tmp_path, "".join(lines))
    assert read_text(tmp_path, "".join(lines), time_dim="none").shape == (70, 5)
    data = read_text(tmp_path, "".join(lines), time_dim="0,1,2")
    assert_array_equal(data["time"], DAYS)
    assert_array_equal(data, np.arange(70)[:, None] + 0.5)


def test_openfoam_vectors_keep_all_components(tmp_path):
    data = read_text(tmp_path, "# Probe 0 (0 1 0)\n#  Probe 0\n#  Time\n" + format_rows("  {t}   ({a} {b} -1e-3)"))
    assert_array_equal(data[:, :2], VALUES)
    assert data["column"].to_numpy().tolist() == ["0 x", "0 y", "0 z"]


def test_two_level_header_is_joined_into_column_names(tmp_path):
    columns = pd.MultiIndex.from_product([["rain", "wind"], ["Cork", "Sligo"]])
    data = read_text(tmp_path, pd.DataFrame(make_wave_field(70, 4), DAYS.rename("date"), columns).to_csv())
    assert data["column"].to_numpy().tolist() == ["rain Cork", "rain Sligo", "wind Cork", "wind Sligo"]
    assert_allclose(data, make_wave_field(70, 4))


def test_string_cell_is_missing_only_when_listed_in_fill_values(tmp_path):
    text = "date,a,b\n" + format_rows("{d:%F},{a},{b}") + "2020-02-18,Ice,1\n"
    with pytest.raises(ct.ChronotopeError, match=r"'Ice'.*fill_values"):
        read_text(tmp_path, text)
    assert_array_equal(read_text(tmp_path, text, fill_values=["Ice"])[-1], [np.nan, 1])


def test_forecast_of_table_with_incomplete_year_starts_after_last_observation(tmp_path):
    values = make_wave_field(60, 1).round(2)[:, 0]
    lines = [" ".join(map(str, [2000 + year, *values[:56][12 * year :][:12]])) for year in range(5)]
    data = read_text(tmp_path, "\n".join(["     Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec", *lines]))
    forecast = fit_small_decomposition(data, "mssa").forecast(None, 1)
    assert forecast["time"] == np.datetime64("2004-09-01")

    unpadded = pd.Series(values[:56], pd.date_range("2000", periods=56, freq="MS"))
    assert_allclose(forecast, fit_small_decomposition(unpadded, "mssa").forecast(None, 1), atol=0.02)
    analog_forecasts = [
        fit_small_decomposition(series, "mssa").forecast(None, 1, "analog") for series in (data, values[:56, None])
    ]
    assert_allclose(*analog_forecasts, atol=0.02)


def test_labels_keep_first_row_and_count_no_transition_across_runs_or_gaps(tmp_path):
    assert_allclose(read_text(tmp_path, "sun\ncloud\nrain\n" * 9, kind="labels").matrix, np.eye(3)[[1, 2, 0]])
    runs = "traj,frame,state\n" + "".join(f"{run},{frame},{run}\n" for frame in range(9) for run in (3, 4))
    seasons = "date,regime\n" + "".join(f"{year}-01-{day},r{year}\n" for year in (2000, 2001) for day in range(10, 30))
    for text in (runs, seasons):
        assert_allclose(read_text(tmp_path, text, kind="labels").matrix, np.eye(2))


def test_edges_declared_undirected_are_symmetrised(tmp_path):
    expected = [[0, 1, 0], [0.5, 0, 0.5], [0, 1, 0]]
    for text in ("% sym unweighted\n% 2 3 3\n1 2\n2 3\n", "Source,Target,Type\n1,2,Undirected\n2,3,Undirected\n"):
        assert_allclose(read_text(tmp_path, text).transitions.toarray(), expected)

    mixed_chain = read_text(tmp_path, "Source,Target,Type\n1,2,Undirected\n2,3,Directed\n")
    assert_allclose(mixed_chain.transitions.toarray()[1:], [[0.5, 0, 0.5], [0, 0, 0]])
    with pytest.raises(ct.ChronotopeError, match='kind="edges"'):
        read_text(tmp_path, "".join(f"{node} {(node + step) % 20}\n" for node in range(20) for step in (1, 2, 5)))


def test_seasonal_anomalies_use_time_bounds_for_end_of_month_timestamps(tmp_path):
    bounds = xr.date_range("2000", periods=49, freq="MS", calendar="noleap", use_cftime=True)
    data = make_sst_field() + 9 * np.cos(np.pi * make_sst_field()["time"].dt.month / 6)
    for name, timestamps in (("ends", bounds[1:]), ("starts", bounds[:-1])):
        dataset = data.assign_coords(time=("time", timestamps, {"bounds": "time_bnds"})).to_dataset(name="v")
        dataset["time_bnds"] = (("time", "nb"), np.column_stack([bounds[:-1], bounds[1:]]))
        dataset.to_netcdf(tmp_path / name, encoding={"time": {"units": "days since 2000-01-01"}})

    result = fit_small_decomposition(ct.read(tmp_path / "ends", anomalies="seasonal"), "pod")
    assert_array_equal(result.modes["time"], bounds[1:])
    for equivalent_data in (ct.read(tmp_path / "starts"), xr.load_dataset(tmp_path / "ends")):
        assert_allclose(result.transform(equivalent_data), result.modes, atol=1e-8)


def test_time_step_of_one_twelfth_year_is_treated_as_monthly():
    evenly_spaced = make_sst_field().assign_coords(time=pd.date_range("2000", periods=48, freq="43830min"))
    actual, expected = (
        fit_small_decomposition(ct.Field(data, anomalies="seasonal"), "pod")
        for data in (evenly_spaced, make_sst_field())
    )
    assert_allclose(actual.eigenvalues, expected.eigenvalues)


@pytest.mark.parametrize("calendar", ["gregorian", "noleap", "360_day"])
def test_mpas_string_times_near_year_one_are_decoded(tmp_path, calendar):
    times = xr.date_range("0001-01-01" if calendar == "gregorian" else "0004-01-01", periods=70, calendar=calendar)
    time_strings = np.array(times.strftime("%Y-%m-%d_%H:%M"), "S")
    variables = {"v": (("Time", "nCells"), make_wave_field()), "xtime": ("Time", time_strings)}
    xr.Dataset(variables, attrs={"config_calendar_type": calendar}).to_netcdf(tmp_path / "mpas.nc")
    result = fit_small_decomposition(ct.read(tmp_path / "mpas.nc"), "mssa")
    assert result.diagnostics["time_axis"].endswith("in steps of 1 day")
    result.plot().draw_without_rendering()


def test_cell_coordinates_are_resolved_in_gathered_auxiliary_and_grouped_layouts(tmp_path):
    expected = fit_small_decomposition(make_sst_field(), "pod").eigenvalues

    points = xr.Variable("point", np.arange(1, 20), {"compress": "lat lon"})
    gathered = xr.Dataset(
        {"v": (("time", "point"), make_sst_field().to_numpy().reshape(48, 20)[:, 1:])}, make_sst_field().coords
    )
    gathered.assign_coords(point=points).to_netcdf(tmp_path / "gathered.nc")

    lat, lon = (
        xr.Variable(("y", "x"), coord.to_numpy(), coord.attrs)
        for coord in xr.broadcast(make_sst_field()["lat"], make_sst_field()["lon"])
    )
    without_coords = xr.Dataset({"v": (("time", "y", "x"), make_sst_field().to_numpy())})
    nominal_coords = {"y": ("y", [1.0, 2, 3, 4], lat.attrs), "x": ("x", [1.0, 2, 3, 4, 5], lon.attrs)}
    without_coords.assign_coords(nominal_coords | {"lats": lat, "lons": lon}).to_netcdf(tmp_path / "nominal.nc")

    without_coords.to_netcdf(tmp_path / "grouped.nc", group="geo")
    xr.Dataset({"latitude": lat, "longitude": lon}).to_netcdf(tmp_path / "grouped.nc", "a", group="nav")
    with netCDF4.Dataset(tmp_path / "grouped.nc", "a") as file:
        file["geo/v"].coordinates = "/nav/latitude ../nav/longitude"

    for name in ("gathered.nc", "nominal.nc", "grouped.nc"):
        assert_allclose(fit_small_decomposition(ct.read(tmp_path / name, "v"), "pod").eigenvalues, expected)


@pytest.mark.parametrize("contiguous", [True, False])
def test_ragged_station_series_are_aligned_to_common_times(tmp_path, contiguous):
    if contiguous:
        order = np.arange(1, 140)
        ragged_index = ("station", [69, 70], {"sample_dimension": "obs"})
    else:
        order = np.random.default_rng(0).permutation(np.arange(1, 140))
        ragged_index = ("obs", order // 70, {"instance_dimension": "station"})
    coords = {"time": ("obs", DAYS[order % 70]), "lat": ("station", [50.0, 55])}
    variables = {"v": ("obs", VALUES.T.ravel()[order]), "owners": ragged_index}
    xr.Dataset(variables, coords).to_netcdf(tmp_path / "ragged.nc")

    data = ct.read(tmp_path / "ragged.nc")
    assert_array_equal(data, np.r_[np.nan, VALUES.ravel()[1:]].reshape(70, 2))
    assert data["lat"].to_numpy().tolist() == [50, 55]


def test_glob_merges_equivalent_files_and_rejects_incompatible_files(tmp_path):
    data = make_sst_field().assign_coords(lat=make_sst_field()["lat"] + 0.1)
    data[:24].to_netcdf(tmp_path / "u1.nc")
    second_half = data[24:, ::-1].rename(time="valid_time")
    second_half.assign_coords(lat=second_half["lat"].astype("f4")).to_netcdf(tmp_path / "u2.nc")
    xr.testing.assert_equal(ct.read(tmp_path / "u?.nc"), data)

    (2 * data).rename("salt").to_netcdf(tmp_path / "v.nc")
    xr.testing.assert_equal(ct.read(tmp_path / "*.nc", ["sst", "salt"]), xr.Dataset({"sst": data, "salt": 2 * data}))
    with pytest.raises(ct.ChronotopeError, match="different variables"):
        ct.read(tmp_path / "*.nc")

    make_sst_field()[24:].to_netcdf(tmp_path / "u2.nc")
    with pytest.raises(ct.ChronotopeError, match=r"u2\.nc.*`lat` differ"):
        ct.read(tmp_path / "u?.nc")


def test_daily_satellite_files_use_time_coverage_start_attribute(tmp_path):
    for day, snapshot in zip(DAYS[:5], make_sst_field().drop_vars("time"), strict=False):
        snapshot.to_dataset().assign_attrs(time_coverage_start=f"{day:%FT%T}Z").to_netcdf(tmp_path / f"{day:%j}.nc")
    xr.testing.assert_equal(ct.read(tmp_path / "*.nc"), make_sst_field()[:5].assign_coords(time=DAYS[:5]))


def test_map_is_continuous_across_prime_meridian_and_masked_in_latitude_gap():
    data = make_sst_field().assign_coords(lon=[0.0, 10, 20, 340, 350], lat=[-70.0, -60, 60, 70])
    figure = fit_small_decomposition(data, "pod").plot()
    map_image = next(image for axes in figure.axes for image in axes.images)
    # The pixel size is one thousandth of the longer side of the map.
    assert_allclose(map_image.get_extent(), [-25, 25, -75, 75], atol=0.2)
    is_masked_row = map_image.get_array().mask.all(axis=1)
    masked_latitudes = np.linspace(-75, 75, len(is_masked_row))[is_masked_row]
    assert_allclose(masked_latitudes[[0, -1]], [-55, 55], atol=0.3)
    assert not map_image.get_array().mask[-1].any()
