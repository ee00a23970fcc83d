"""Time `ct.read` against xarray and pandas: `python reading.py [WORD]` runs the cases whose names contain WORD.

Each reader runs in a separate process. Times are CPU times, so neither disk latency nor threads mask the difference.
"""

import functools
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path

import netCDF4
import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr
from timing import get_peak_megabytes

import chronotope as ct

sys.path.append(str(Path(__file__).resolve().parents[1] / "experiments"))
from report import write_table

REPEAT_COUNT = 3
WARMUP_LENGTH = 9
PACKING_ATTRIBUTES = {
    "scale_factor": np.float32(0.01),
    "fill_value": -32767,
    "valid_range": np.array([-9000, 9000], "i2"),
}


def make_values(*shape):
    return np.random.default_rng(0).standard_normal(shape).round(4)


def make_wide_table(row_count, column_count):
    times = pd.date_range("1900", periods=row_count, freq="h", name="date")
    return pd.DataFrame(make_values(row_count, column_count), times).add_prefix("site_")


def write_netcdf(path, time_count, dtype="f4", **attributes):
    snapshot = (1000 * make_values(180, 360)).astype(dtype)
    with netCDF4.Dataset(path, "w") as file:
        axes = {"time": np.arange(time_count), "lat": np.arange(-89.5, 90), "lon": np.arange(360)}
        for name, values in axes.items():
            file.createDimension(name, len(values))
            file.createVariable(name, "f8", name)[:] = values
        file["time"].units = "days since 2000-01-01"
        variable = file.createVariable("v", dtype, tuple(axes), fill_value=attributes.pop("fill_value", None))
        variable.set_auto_maskandscale(False)
        variable.setncatts(attributes)
        for time_index in range(time_count):
            variable[time_index] = np.roll(snapshot, time_index)


def write_wide_table(path, row_count, column_count):
    writers = {".csv": pd.DataFrame.to_csv, ".xlsx": pd.DataFrame.to_excel, ".parquet": pd.DataFrame.to_parquet}
    writers[path.suffix](make_wide_table(row_count, column_count), path)


def write_long_table(path, time_count):
    labels = [pd.date_range("1950", periods=time_count), [f"S{number:04}" for number in range(500)]]
    index = pd.MultiIndex.from_product(labels, names=["date", "station"])
    pd.DataFrame({"value": make_values(len(index))}, index).to_csv(path)


def write_edge_list(path, node_count):
    sources = np.arange(node_count).repeat(10)
    targets = np.random.default_rng(0).permutation(sources)
    edges = pd.DataFrame({"source": sources, "target": targets, "weight": 1 + abs(make_values(len(sources)))})
    edges.to_csv(path, index=False)


def write_snapshots(pattern, file_count):
    y, x = np.mgrid[:100, :100] / 4
    for index, (u, v) in enumerate(make_values(file_count, 2, *x.shape)):
        snapshot = xr.Dataset({"u": (("y", "x"), u), "v": (("y", "x"), v)}, {"y": y[:, 0], "x": x[0]})
        path = pattern.with_name(pattern.name.replace("*", f"{index:03}"))
        if path.suffix == ".nc":
            snapshot["v"].to_netcdf(path)
        else:
            snapshot.to_dataframe().to_csv(path)


def read_netcdf(path):
    return xr.load_dataset(path)["v"]


def read_wide_table(path):
    readers = {
        ".csv": functools.partial(pd.read_csv, index_col="date", parse_dates=True),
        ".xlsx": functools.partial(pd.read_excel, index_col="date", engine="calamine"),
        ".parquet": pd.read_parquet,
    }
    return xr.DataArray(readers[path.suffix](path))


def read_long_table(path):
    return xr.DataArray(pd.read_csv(path, parse_dates=["date"]).pivot(index="date", columns="station", values="value"))


def read_edge_list(path):
    edges = pd.read_csv(path)
    sources, targets = np.split(pd.factorize(pd.concat([edges["source"], edges["target"]]), sort=True)[0], 2)
    weights = scipy.sparse.csr_array((edges["weight"], (sources, targets)))
    return scipy.sparse.diags_array(1 / weights.sum(axis=1)) @ weights


def read_snapshots(pattern):
    paths = sorted(pattern.parent.glob(pattern.name))
    if pattern.suffix == ".nc":
        return xr.concat(map(read_netcdf, paths), "time")
    return xr.concat([pd.read_csv(path, index_col=["y", "x"]).to_xarray() for path in paths], "time")


# Each value holds the file name, the writer, the length that it is given, its other arguments and the peer's reader.
CASES = {
    "netCDF, float32": ("a.nc", write_netcdf, 1000, {}, read_netcdf),
    "netCDF, packed, with a valid range": (
        "a.nc",
        write_netcdf,
        1000,
        {"dtype": "i2"} | PACKING_ATTRIBUTES,
        read_netcdf,
    ),
    "netCDF, small": ("a.nc", write_netcdf, 12, {}, read_netcdf),
    "CSV, 5,000 columns": ("a.csv", write_wide_table, 600, {"column_count": 5000}, read_wide_table),
    "CSV, 100 columns": ("a.csv", write_wide_table, 30_000, {"column_count": 100}, read_wide_table),
    "CSV, 10 columns": ("a.csv", write_wide_table, 250_000, {"column_count": 10}, read_wide_table),
    "CSV, long": ("a.csv", write_long_table, 2000, {}, read_long_table),
    "CSV, edge list": ("a.csv", write_edge_list, 100_000, {}, read_edge_list),
    "Excel, small": ("a.xlsx", write_wide_table, 1000, {"column_count": 12}, read_wide_table),
    "Parquet": ("a.parquet", write_wide_table, 100_000, {"column_count": 100}, read_wide_table),
    "100 snapshots, CSV": ("a*.csv", write_snapshots, 100, {}, read_snapshots),
    "100 snapshots, netCDF": ("a*.nc", write_snapshots, 100, {}, read_snapshots),
}


def run_in_fork(function, *arguments, **options):
    """Call `function` in a copy of this process, which has its own peak memory and need not repeat the imports."""
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(function, arguments, options)


def measure_reader(reader, warmup_path, path):
    """Return the fewest CPU seconds to read `path`, and the increase in peak memory in megabytes.

    The small file at `warmup_path` is read first, so that imports are not measured.
    """
    reader(warmup_path)
    initial_megabytes = get_peak_megabytes()
    durations = []
    for _ in range(REPEAT_COUNT):
        start = time.process_time()
        reader(path)
        durations.append(time.process_time() - start)
        if len(durations) == 1:
            added_megabytes = get_peak_megabytes() - initial_megabytes
    return min(durations), added_megabytes


def measure_case(file_name, writer, length, options, peer_reader):
    with tempfile.TemporaryDirectory() as directory:
        warmup_path = Path(directory, f"warmup-{file_name}")
        path = Path(directory, file_name)
        run_in_fork(writer, warmup_path, WARMUP_LENGTH, **options)
        run_in_fork(writer, path, length, **options)
        seconds, megabytes = run_in_fork(measure_reader, ct.read, warmup_path, path)
        peer_seconds, peer_megabytes = run_in_fork(measure_reader, peer_reader, warmup_path, path)
        return {
            "MB": sum(file.stat().st_size for file in path.parent.glob(file_name)) / 1e6,
            "seconds": seconds,
            "peer's seconds": peer_seconds,
            "time / peer's": seconds / peer_seconds,
            "added MB": round(megabytes),
            "peer's added MB": round(peer_megabytes),
        }


def main(word=""):
    rows = [{"file": name} | measure_case(*case) for name, case in CASES.items() if word in name]
    write_table(Path("out/benchmarks/reading"), pd.DataFrame(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
