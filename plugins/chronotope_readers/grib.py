"""The reader of GRIB files, the format of weather centres."""

import collections
import fnmatch
from pathlib import Path
from typing import Any, final

import attrs
import xarray as xr

import chronotope as ct
from chronotope import toolkit


@final
@attrs.frozen(kw_only=True)
class Grib(ct.Reader):
    """Reads GRIB 1 and 2. The time of a forecast's field is the time that it is valid for.

    Forecasts that overlap keep two dimensions: their start, `time`, and their lead, `step`. It needs the extra
    `chronotope[grib]`.
    """

    suffixes = (".grib", ".grib1", ".grib2", ".grb", ".grb1", ".grb2")
    signatures = (b"GRIB",)
    extra = "grib"

    def read(self, path: Path, options: ct.ReadOptions) -> xr.Dataset:
        keeps_leads = options.run_dim in ("time", "step") or options.time_dim == "step"
        # With `valid_time` as its dimension, cfgrib pads nothing, but keeps only one message for each valid time.
        datasets = _open_datasets(path, options, ("time", "step") if keeps_leads else ("valid_time",))
        arrays = _select_arrays(datasets, options.variables, path)
        if not keeps_leads and _find_overlapping_names(path) & {array.name for array in arrays}:
            keeps_leads = True
            datasets = _open_datasets(path, options, ("time", "step"))
            arrays = _select_arrays(datasets, options.variables, path)
        if not keeps_leads:
            arrays = [_assign_valid_times(array) for array in arrays]
        dataset = xr.merge(arrays, join="outer", compat="minimal", combine_attrs="override").drop_attrs(deep=False)
        if not keeps_leads:
            dataset = dataset.assign_coords(valid_time=dataset["time"].variable.to_base_variable())
        omitted_names = ", ".join(f"`{name}`" for other in datasets for name in other if name not in dataset)
        return toolkit.noted(dataset, "left_out", f"{omitted_names} (not read)") if omitted_names else dataset


def _open_datasets(path: Path, options: ct.ReadOptions, time_dims: tuple[str, ...]) -> list[xr.Dataset]:
    import cfgrib

    # cfgrib's index file is a pickle, so it is neither written next to the user's file nor read from there.
    backend_options = {"indexpath": "", "errors": "raise", "time_dims": time_dims}
    datasets: list[xr.Dataset] = cfgrib.open_datasets(
        str(path.resolve()), backend_kwargs=backend_options, chunks=options.chunks, decode_timedelta=True
    )
    return datasets


def _find_overlapping_names(path: Path) -> set[str]:
    """Find the variables that have forecasts from several starts for one valid time."""
    import cfgrib

    starts: dict[tuple[Any, ...], set[tuple[int, int]]] = collections.defaultdict(set)
    for _, message in cfgrib.FileStream(str(path), errors="raise").items():
        field_keys = ("cfVarName", "shortName", "typeOfLevel", "validityDate", "validityTime")
        starts[tuple(message.get(key) for key in field_keys)].add((message["dataDate"], message["dataTime"]))
    # cfgrib names a variable by `cfVarName`, or else by `shortName`.
    return {name for field, field_starts in starts.items() if len(field_starts) > 1 for name in field[:2]}


def _select_arrays(datasets: list[xr.Dataset], patterns: list[str], path: Path) -> list[xr.DataArray]:
    """Return the variables that match `patterns`, each of which must occur once, or else those of a single dataset."""
    arrays = [array for dataset in datasets for array in dataset.values()]
    matches = [[array for array in arrays if fnmatch.fnmatchcase(str(array.name), pattern)] for pattern in patterns]
    if not patterns and len(datasets) == 1:
        return arrays
    selected = list({id(array): array for group in matches for array in group}.values())
    if not selected or len({array.name for array in selected}) < len(selected):
        contents = "; ".join(f"{array.name} on {array.attrs.get('GRIB_typeOfLevel')} levels" for array in arrays)
        raise ct.ChronotopeError(
            f"{path} contains: {contents or 'no GRIB message'}. Choose with variable= (--variable) among the variables "
            "that have only one level type."
        )
    return selected


def _assign_valid_times(array: xr.DataArray) -> xr.DataArray:
    """Make the valid times of `array` its dimension `time`, even if there is only one."""
    array = array.rename(valid_time="time")
    return array if "time" in array.dims else array.expand_dims("time")
