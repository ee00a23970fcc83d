"""The `read` function, which selects a reader for each file and converts its output to an input class."""

import contextlib
import functools
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias, cast, overload

import attrs
import numpy as np
import pandas as pd
import xarray as xr

from chronotope.base import defaults, settings
from chronotope.base.atomic import protect_inputs
from chronotope.base.errors import ChronotopeError, unknown
from chronotope.base.netcdf_lock import NETCDF_LOCK
from chronotope.base.registry import PROJECT, get_registry
from chronotope.data.conversion.packing import unpack_dataset
from chronotope.data.conversion.variables import data_names
from chronotope.data.field import Field
from chronotope.data.markov_chain import MarkovChain
from chronotope.data.particles.pairs import Pairs
from chronotope.data.particles.trajectories import Trajectories
from chronotope.data.read_options import ReadOptions
from chronotope.data.tables.monthly_format import melt_monthly_table
from chronotope.data.tables.table import Table
from chronotope.data.tables.wide_format import convert_table_to_field
from chronotope.data.time import time_axis
from chronotope.interfaces.data_sources import AnyData, AnyField, Reader
from chronotope.interfaces.decomposer import Transitions
from chronotope.io import snapshots, transitions
from chronotope.io.cf_datasets import convert_dataset
from chronotope.io.concatenation import concatenate_files
from chronotope.io.file_sequences import find_matching_files
from chronotope.io.named_arrays import NamedArrays, convert_named_arrays
from chronotope.io.plain_datasets import convert_plain_dataset
from chronotope.io.snapshot_tables import convert_snapshot_table, is_snapshot_table
from chronotope.io.trajectories import FileFixes, assemble_trajectories
from chronotope.io.trajectory_tables import is_trajectory_table
from chronotope.io.transition_tables import find_pair_columns, infer_table_kind
from chronotope.io.variable_selection import expand_wildcards, has_wildcard, select_variable_names

logger = logging.getLogger(__name__)

FilePath: TypeAlias = str | os.PathLike[str]
Variables: TypeAlias = str | Sequence[str] | None

FIELD_OPTIONS = (
    "run_dim",
    "weights",
    "fill_values",
    "missing",
    "anomalies",
    "standardize",
    "rescale",
    "detrend",
    "base_period",
    "cycle",
    "baseline_by",
)
"""The options that are passed on to `Field`."""
PARTICLE_OPTIONS = ("sphere", "max_gap")
"""The options that apply only to particles."""
SUPPORTED_OPTIONS_BY_KIND = {
    "labels": ("fill_values", "run_dim"),
    "pairs": ("fill_values", "sphere"),
    "trajectories": ("fill_values", "run_dim", "step", *PARTICLE_OPTIONS),
}
"""The options among `step`, `FIELD_OPTIONS` and `PARTICLE_OPTIONS` that apply to each kind other than a field."""
PICKLE_SUFFIXES = (".pkl", ".pickle", ".joblib")


def _read_signature(path: Path) -> bytes:
    """Return the first bytes of the file `path`, or no bytes if it is a directory."""
    if path.is_dir():
        return b""
    with path.open("rb") as file:
        return file.read(4096)


def _detect_reader_name(path: Path, signature: bytes) -> str:
    """Return the reader with the longest suffix that matches `path`, or else one that matches its `signature`.

    A bundled reader takes precedence in a tie.
    """
    scores: dict[str, tuple[int, bool]] = {}
    for name, entry in get_registry().get_entries("reader").items():
        # A plugin that fails to import must not disable the other readers.
        with contextlib.suppress(ChronotopeError):
            reader_class: type[Reader] = entry.load_class()
            suffix_lengths = [len(suffix) for suffix in reader_class.suffixes if path.name.lower().endswith(suffix)]
            if suffix_lengths or reader_class.matches_header(signature):
                scores[name] = (max(suffix_lengths, default=0), entry.provider == PROJECT)
    if not scores:
        default_name = defaults.DIRECTORY_READER if path.is_dir() else defaults.FILE_READER
        logger.debug("Selected reader=%s: the default, as no reader matches %s.", default_name, path)
        return default_name
    best_score = max(scores.values())
    best_names = [name for name, score in scores.items() if score == best_score]
    if len(best_names) > 1:
        raise ChronotopeError(f"The readers {best_names} all match {path.name}. Choose with reader= (--reader).")
    logger.debug("Selected reader=%s: the best match for the suffix or the signature of %s.", best_names[0], path)
    return best_names[0]


def _create_reader(path: Path, reader_name: str | None) -> Reader:
    """Create the reader `reader_name`, or detect the reader for `path` if it is None."""
    if reader_name is None and path.suffix.lower() in PICKLE_SUFFIXES:
        raise ChronotopeError(f"{path} is a pickle, which would run code if it were read. Save it in another format.")
    signature = _read_signature(path)
    reader: Reader = settings.create_component("reader", reader_name or _detect_reader_name(path, signature))
    return reader


@contextlib.contextmanager
def _open_file(reader: Reader, path: Path, options: ReadOptions) -> Iterator[Any]:
    """Yield the output of `reader` for `path`, and convert the errors of its library to `ChronotopeError`."""
    try:
        content = reader.read(path, options)
    except (ChronotopeError, MemoryError):
        raise
    except ImportError as error:
        install_hint = f": pip install 'chronotope[{reader.extra}]'" if reader.extra else ""
        raise ChronotopeError(
            f"Reading {path} needs a library that is not installed{install_hint} ({error})."
        ) from error
    except Exception as error:  # Each library raises its own exception types for an unreadable file.
        raise ChronotopeError(f"Cannot read {path}: {error}") from error
    try:
        yield content
    except ChronotopeError:
        raise
    except (OSError, RuntimeError, ValueError) as error:
        raise ChronotopeError(f"Cannot read {path}: {error}") from error
    finally:
        if isinstance(content, xr.Dataset) and options.chunks is None:
            with NETCDF_LOCK:
                content.close()


def _open_without_chunks(path: Path, options: ReadOptions) -> contextlib.AbstractContextManager[Any]:
    """Open `path` without dask, so that it is closed when the context exits."""
    return _open_file(_create_reader(path, options.reader), path, attrs.evolve(options, chunks=None))


def _convert_table(table: Table, options: ReadOptions) -> Any:
    """Convert `table` to a field, a `MarkovChain`, `Pairs` or `FileFixes`."""
    kind = infer_table_kind(table) if options.kind == "auto" else options.kind
    may_be_fixes = options.kind in ("auto", "pairs") and kind in ("field", "pairs") and not find_pair_columns(table)
    if may_be_fixes and is_trajectory_table(table, options):
        kind = "trajectories"
    if options.kind == "auto":
        logger.debug("Selected kind=%s: inferred from the columns of a table of shape %s.", kind, table.frame.shape)
    if kind == "trajectories":
        return FileFixes.from_table(table, options)
    if kind not in ("field", "months"):
        return transitions.convert_table(kind, table, options)
    if options.kind != "field" and options.time_dim is None and not options.variables:
        table = melt_monthly_table(table, required=kind == "months")
    return convert_table_to_field(table, options.variables, options.time_dim, options.date_format, options.time_zone)


def _expand_variables(content: object, options: ReadOptions) -> ReadOptions:
    """Replace the wildcards in `options.variable` by the variables of `content` that match them, other than times."""
    if not any(map(has_wildcard, options.variables)):
        return options
    if isinstance(content, xr.Dataset):
        available = [str(name) for name in content.variables]
        candidates = [str(name) for name in data_names(content)]
    elif isinstance(content, NamedArrays):
        available = candidates = list(content.arrays)
    elif isinstance(content, Table):
        available = content.names
        candidates = [name for column, name in enumerate(available) if column not in content.text_columns]
    else:
        return options
    # `T` is a temperature far more often than a time.
    candidates = [name for name in candidates if name == "T" or not time_axis.is_time_name(name)]
    return attrs.evolve(options, variable=expand_wildcards(options.variables, available, candidates))


def _convert_dataset(dataset: xr.Dataset, path: Path, options: ReadOptions) -> Any:
    """Convert a `dataset` that follows the CF conventions. The scalar time of a snapshot becomes a coordinate."""
    scalar_times = snapshots.list_scalar_times(dataset, options.time_dim)
    if scalar_times and not any(map(time_axis.find_time_dim_candidates, dataset.values())):
        dataset = dataset.set_coords(scalar_times)
    kind = "field" if options.kind == "snapshots" else options.kind
    return convert_dataset(dataset, path, attrs.evolve(_expand_variables(dataset, options), kind=kind))


def _read_part(
    reader: Reader, path: Path, options: ReadOptions, *, has_siblings: bool = False, is_snapshot: bool = False
) -> Any:
    """Read one file. Position fixes are returned as `FileFixes`, because other files may contain more of them.

    `has_siblings` is True if the file is one of several that form a record, and `is_snapshot` is True if the first of
    those is a snapshot, so that a table need not be classified again.
    """
    with _open_file(reader, path, options) as content:
        if isinstance(content, pd.DataFrame):
            table = Table(content).mask_strings(options.words)
            if (
                is_snapshot
                or options.kind == "snapshots"
                or (options.kind == "auto" and is_snapshot_table(table, options, has_siblings=has_siblings))
            ):
                return convert_plain_dataset(convert_snapshot_table(table, path, options), path, options)
            return _convert_table(table, _expand_variables(table, options))
        if options.words:
            raise ChronotopeError(f"`fill_values` must be numbers, not {options.words}, because {path} is not a table.")
        if options.kind == "months":
            raise ChronotopeError(f'kind="months" requires a table, and {path} is not one.')
        if isinstance(content, NamedArrays):
            return convert_named_arrays(content, path, _expand_variables(content, options))
        if isinstance(content, xr.Dataset) and reader.follows_cf:
            return _convert_dataset(content, path, options)
        if isinstance(content, xr.Dataset):
            if options.kind not in ("auto", "field", "snapshots"):
                raise ChronotopeError(f"{path} holds a field, so `kind` cannot be {options.kind!r}.")
            return convert_plain_dataset(content, path, options)
        if isinstance(content, xr.DataArray | Transitions):
            return content
        raise ChronotopeError(
            f"The reader of {path} returned {type(content).__name__}, which ct.Reader does not allow."
        )


def _read_file(path: Path, options: ReadOptions, *, has_siblings: bool, is_snapshot: bool = False) -> Any:
    """Read one file. If it is one of several, every error names it."""
    try:
        reader = _create_reader(path, options.reader)
        return _read_part(reader, path, options, has_siblings=has_siblings, is_snapshot=is_snapshot)
    except ChronotopeError as error:
        if (has_siblings or options.runs) and path.name not in str(error):
            error.args = (f"In {path}: {error}",)
        raise


def _read_parts(files: list[Path], options: ReadOptions) -> list[Any]:
    """Read each of `files`. Snapshots are stacked into one part, and `options.step` is applied to the others later."""
    has_siblings = len(files) > 1 and not options.runs
    read_file = functools.partial(_read_file, has_siblings=has_siblings)
    first_part = read_file(files[0], options)
    if has_siblings and snapshots.is_snapshot(first_part, options.time_dim):
        read_snapshot = functools.partial(read_file, is_snapshot=True)
        return [snapshots.stack_snapshots(first_part, files, read_snapshot, options)]
    return [first_part, *(read_file(file, options) for file in files[1:])]


def read_single_file(reader: Reader, path: Path, options: ReadOptions) -> Any:
    """Read the field, Markov chain or particles in the single file `path` with `reader`."""
    part = _read_part(reader, path, options)
    return assemble_trajectories([part], [path], options) if isinstance(part, FileFixes) else part


def _read_weights(path: Path, name: str, options: ReadOptions) -> Any:
    """Read the variable `name` of the file `path`, for use as weights."""
    with _open_without_chunks(path, options) as content:
        if isinstance(content, NamedArrays):
            select_variable_names([name], content.arrays, [], path)  # Raises an error if `name` does not exist.
            return content.arrays[name]
        if isinstance(content, xr.Dataset):
            select_variable_names([name], content.variables, [], path)
            return unpack_dataset(content)[name].load()
    raise ChronotopeError(f'`weights` for {path} must be "auto", "none" or an array, not {name!r}.')


def _group_files(files: list[Path], options: ReadOptions) -> list[tuple[list[Path], ReadOptions]]:
    """Group `files` by the requested variables that they hold, and give each group the options that read those."""
    if len(files) == 1 or options.runs or not _may_select_several(options):
        return [(files, options)]
    files_by_names: dict[tuple[str, ...], list[Path]] = {}
    for file in files:
        if not _create_reader(file, options.reader).follows_cf:
            return [(files, options)]
        with _open_without_chunks(file, options) as content:
            if not isinstance(content, xr.Dataset):
                return [(files, options)]
            names = tuple(name for name in _expand_variables(content, options).variables if name in content)
        files_by_names.setdefault(names, []).append(file)
    found_names = [name for names in files_by_names for name in names]
    if () in files_by_names or not set(expand_wildcards(options.variables, found_names, found_names)) <= {*found_names}:
        return [(files, options)]
    return [(group, attrs.evolve(options, variable=list(names))) for names, group in files_by_names.items()]


def _may_select_several(options: ReadOptions) -> bool:
    return len(options.variables) > 1 or any(map(has_wildcard, options.variables))


def _get_non_default_options(options: ReadOptions, names: Sequence[str]) -> dict[str, Any]:
    """Return the values of the options in `names` that differ from their defaults."""
    default_options = ReadOptions()
    return {
        name: getattr(options, name)
        for name in names
        if not np.array_equal(getattr(options, name), getattr(default_options, name))
    }


def _assemble_field(parts: list[Any], first_file: Path, options: ReadOptions) -> AnyField:
    """Combine the `parts` of one or more files, and wrap them in a `Field` only if an option requires it."""
    time_dim = options.time_dim if options.time_dim in (*parts[0].dims, *parts[0].coords) else None
    data: Any
    if options.runs:
        data = parts
    elif len(parts) > 1:
        data = concatenate_files(parts, time_dim, has_multiple_variables=_may_select_several(options))
    else:
        data = parts[0]
    step = snapshots.get_frame_interval(parts) if options.step is None else options.step
    if step is not None and not snapshots.is_stacked(parts[0]):
        apply_step = functools.partial(snapshots.apply_step, step=step, time_name=time_dim)
        data = list(map(apply_step, data)) if options.runs else apply_step(data)
    field_options = _get_non_default_options(attrs.evolve(options, fill_values=options.codes), FIELD_OPTIONS)
    if time_dim is None and not field_options:
        return cast(AnyField, data)
    field_options = {
        name: None if isinstance(value, str) and value == "none" else value for name, value in field_options.items()
    }
    if isinstance(field_options.get("weights"), str):
        field_options["weights"] = _read_weights(first_file, field_options["weights"], options)
    return Field(data, time_dim=time_dim, **field_options)


def _assemble_transitions(parts: list[Any], files: list[Path], path: FilePath, options: ReadOptions) -> AnyData:
    """Combine `parts` that are not all fields, and reject the options that do not apply to their kind."""
    first_part = next(part for part in parts if not isinstance(part, xr.DataArray | xr.Dataset))
    kind = options.kind
    result_class = type(first_part)
    if isinstance(first_part, FileFixes):
        kind = "trajectories"
    elif isinstance(first_part, Pairs):
        kind = "pairs"
    if kind == "trajectories":
        result_class = Trajectories
    are_all_fixes = all(isinstance(part, FileFixes) for part in parts)
    if len(parts) > 1 and not are_all_fixes:
        rejected_names = ["glob"]
    else:
        supported_names = SUPPORTED_OPTIONS_BY_KIND.get(kind, ())
        option_names = (*FIELD_OPTIONS, "step", *PARTICLE_OPTIONS)
        unsupported_names = [name for name in option_names if name not in supported_names]
        rejected_names = list(_get_non_default_options(options, unsupported_names))
    if rejected_names:
        raise ChronotopeError(f"{path} contains {result_class.__name__}, which takes no {', '.join(rejected_names)}.")
    return assemble_trajectories(parts, files, options) if are_all_fixes else cast(AnyData, first_part)


@overload
def read(
    path: FilePath, variable: Variables = None, *, kind: Literal["field", "snapshots", "months"], **options: object
) -> AnyField: ...
@overload
def read(
    path: FilePath,
    variable: Variables = None,
    *,
    kind: Literal["edges", "matrix", "graph", "labels"],
    **options: object,
) -> MarkovChain: ...
@overload
def read(path: FilePath, variable: Variables = None, *, kind: Literal["pairs"], **options: object) -> Pairs: ...
@overload
def read(
    path: FilePath, variable: Variables = None, *, kind: Literal["trajectories"], **options: object
) -> Trajectories: ...
@overload
def read(path: FilePath, variable: Variables = None, **options: object) -> AnyData: ...
def read(path: FilePath, variable: Variables = None, **options: Any) -> AnyData:
    """Read a field, a Markov chain or particles from a file, or from several.

    The bundled readers open netCDF, zarr, GRIB, NumPy, MATLAB, Matrix Market, Excel, Parquet, Tecplot, VTK,
    images and text.

    Parameters
    ----------
    path
        A file, or a pattern such as `"sst_*.nc"`. The files of a pattern are joined into one record, unless
        `runs=True`. Files without a time dimension are its snapshots, in numeric order.
    variable
        The variable or column to read, a pattern such as `"u*"`, or a list of them. It can be left out where the
        choice is obvious.
    **options
        Any option of `ReadOptions`, such as `kind`, `time_dim`, `fill_values` or `chunks`. Naming the `kind` also tells
        an editor which type comes back.

    Returns
    -------
    xarray.DataArray, xarray.Dataset, list, Field, MarkovChain, Pairs or Trajectories
        One variable is a DataArray, several are a Dataset, and the files of `runs=True` are a list. With an option of
        `Field`, they come inside a `Field`. `decompose` takes any of these.

    Examples
    --------
    >>> table = pd.DataFrame({"cork": [7.5, 6.1, 5.2], "sligo": [9.1, 8.4, 6.6]})
    >>> table.assign(date=pd.date_range("2024-01-01", periods=3)).to_csv("wind.csv", index=False)
    >>> ct.read("wind.csv").shape
    (3, 2)
    >>> ct.read("wind.csv", anomalies="mean").anomalies
    'mean'
    """
    option_fields = attrs.fields_dict(ReadOptions)
    for name in options.keys() - option_fields.keys():
        raise unknown("option of read", name, option_fields)
    read_options = ReadOptions(variable=variable, **options)
    files = find_matching_files(path)
    if not files:
        raise ChronotopeError(f"There is no file {path}.")
    protect_inputs(*files)
    groups = _group_files(files, read_options)
    files = [file for group_files, _ in groups for file in group_files]
    parts = [part for group in groups for part in _read_parts(*group)]
    if not all(isinstance(part, xr.DataArray | xr.Dataset) for part in parts):
        return _assemble_transitions(parts, files, path, read_options)
    particle_options = _get_non_default_options(read_options, PARTICLE_OPTIONS)
    if particle_options:
        raise ChronotopeError(
            f"{path} was read as a field, which takes no {', '.join(particle_options)}. If it contains particles, "
            'pass kind="trajectories" (--kind).'
        )
    return _assemble_field(parts, files[0], read_options)
