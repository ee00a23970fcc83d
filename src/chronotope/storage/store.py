"""Saving and loading of results as netCDF, with the labelled arrays in the root group and the state in a subgroup."""

import contextlib
import importlib.util
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import importlib_metadata
import numpy as np
import xarray as xr

from chronotope.base.atomic import write_atomically
from chronotope.base.errors import ChronotopeError
from chronotope.base.netcdf_files import NetcdfFile
from chronotope.base.netcdf_lock import NETCDF_LOCK
from chronotope.data.read_options import Chunks
from chronotope.interfaces.provenance import HasProvenance
from chronotope.numerics.arrays import Array, is_lazy
from chronotope.storage import checksums, container
from chronotope.storage.codec import Decoder, Encoder
from chronotope.storage.netcdf_names import STATE_GROUP, sanitize_dataset
from chronotope.storage.schema import SAVED_CLASSES
from chronotope.storage.training_data import omit_directories, omit_training_data
from chronotope.storage.upgrades import FORMAT_VERSION, upgrade_tree

VERSION_ATTRIBUTE = "chronotope_format"
"""The root attribute that holds the format version, and identifies a file as a saved result."""
FIRST_VERSION_WITH_CHECKSUMS = 2
MAX_COMPRESSED_BYTES = 2**23
"""The most nonzero bytes in a compressed array of the state. Deflating them takes about a tenth of a second."""

NON_NETCDF_SUFFIXES = (
    ".csv .tsv .tab .txt .dat .json .xml .html .md .toml .yaml .xls .xlsx .ods .parquet .feather .npy .npz .mat .mtx "
    ".pkl .pickle .zarr .grib .grb .grib2 .gz .bz2 .xz .zip .png .jpg .jpeg .gif .svg .pdf .eps .tif .tiff"
)
"""The suffixes of other formats, separated by spaces. Other programs would fail to open a netCDF file with one."""

CORRUPT_FILE_ERRORS = (OSError, RuntimeError, ValueError, KeyError, TypeError, IndexError, AttributeError)
"""The exceptions that reading a corrupt file can raise."""


def check_name(path: str | os.PathLike[str]) -> None:
    """Raise ChronotopeError if netCDF cannot encode `path`, or if its suffix denotes another format."""
    absolute_path = os.fspath(Path(path).expanduser().resolve())
    if absolute_path.encode(errors="replace").decode() != absolute_path:
        raise ChronotopeError(f"netCDF needs a path that is valid UTF-8, not {absolute_path!a}. Choose another.")
    suffix = Path(path).suffix.lower()
    if suffix in NON_NETCDF_SUFFIXES.split():
        raise ChronotopeError(
            f"Results are saved as netCDF, but {path} has the suffix {suffix} of another format. End the name in .nc. "
            "In Python, result.to_dataset() converts to other formats."
        )


def write_dataset(dataset: xr.Dataset, path: str | os.PathLike[str]) -> None:
    """Write any `dataset` to a netCDF file atomically."""
    check_name(path)
    with write_atomically(path) as temporary_path:
        container.write_groups(temporary_path, {"": sanitize_dataset(dataset)})


def _select_compression(array: Array) -> dict[str, object]:
    """Return the encoding that compresses `array` where that is quick: if it is small, or mostly the omitted zeros."""
    if is_lazy(array) or not array.ndim or np.count_nonzero(array) * array.itemsize > MAX_COMPRESSED_BYTES:
        return {}
    return {"zlib": True, "complevel": 1, "shuffle": True}


def _encode_state(result: HasProvenance) -> xr.Dataset:
    """Encode the fields of `result` as the JSON variable `tree`, and the arrays that it refers to."""
    encoder = Encoder()
    tree_bytes = json.dumps(encoder.encode(result)).encode()
    arrays = {"tree": np.frombuffer(tree_bytes, np.uint8), **encoder.arrays}
    variables = {}
    for name, array in arrays.items():
        dims = [f"{name}_{axis}" for axis in range(array.ndim)]
        variables[name] = xr.Variable(dims, array, encoding={"_FillValue": None, **_select_compression(array)})
    return xr.Dataset(variables)


def save_result(
    result: HasProvenance, dataset: xr.Dataset, path: str | os.PathLike[str], *, include_data: bool
) -> None:
    """Write `dataset` to the root group for other programs, and the fields of `result` to the state group."""
    check_name(path)
    result = omit_directories(result if include_data else omit_training_data(result))
    state = _encode_state(result)
    attributes = {
        VERSION_ATTRIBUTE: FORMAT_VERSION,
        "chronotope_version": importlib_metadata.version("chronotope"),
        "pipeline": json.dumps(result._record.settings | {"seed": result._record.seed}, default=str),
        "components": json.dumps(result._record.origins),
    }
    root = sanitize_dataset(dataset).assign_attrs(attributes)
    with contextlib.ExitStack() as lock_scope, write_atomically(path) as temporary_path:
        container.write_groups(temporary_path, {"": root, STATE_GROUP: state})
        # Hold the lock until the rename is done, so that another thread cannot verify the old file and open the new.
        lock_scope.enter_context(NETCDF_LOCK)
        checksums.write_checksums(temporary_path, STATE_GROUP)


@contextlib.contextmanager
def open_result(
    path: str | os.PathLike[str], result_classes: Mapping[str, type], chunks: Chunks
) -> Iterator[tuple[Any, xr.Dataset]]:
    """Open a file that `save_result` wrote, and yield its result and its root Dataset.

    `result_classes` maps tags to the built-in result classes. If `chunks` is not None, the file stays open on exit.
    """
    path = Path(path).expanduser()
    if not path.is_file():
        raise ChronotopeError(f"There is no file {path}.")
    if chunks is not None and not importlib.util.find_spec("dask"):
        raise ChronotopeError("Loading in chunks needs Dask: pip install 'chronotope[dask]'.")
    with NETCDF_LOCK, _compute_in_this_thread(chunks), contextlib.ExitStack() as cleanup:
        file = cleanup.enter_context(contextlib.closing(NetcdfFile(path)))
        try:
            yield _decode_file(file, path, result_classes, chunks)
        except ChronotopeError:
            raise
        except CORRUPT_FILE_ERRORS as error:
            raise ChronotopeError(
                f"{path} is not a valid Chronotope result: it is damaged, truncated, or not netCDF ({error})."
            ) from error
        if chunks is not None:
            cleanup.pop_all()


def _compute_in_this_thread(chunks: Chunks) -> contextlib.AbstractContextManager[object]:
    """Keep Dask in the thread that holds the netCDF lock. A result of an earlier format may read its chunks to load."""
    if chunks is None:
        return contextlib.nullcontext()
    import dask.config

    return dask.config.set(scheduler="synchronous")


def _decode_file(
    file: NetcdfFile, path: Path, result_classes: Mapping[str, type], chunks: Chunks
) -> tuple[Any, xr.Dataset]:
    is_verified = checksums.verify_trailer(path)
    root = file.open_group(None)
    version = _read_format_version(root, path)
    state = file.open_group(STATE_GROUP)
    if version >= FIRST_VERSION_WITH_CHECKSUMS and not is_verified:
        checksums.verify_variables(path, state.attrs[checksums.ATTRIBUTE_NAME])
    saved_tree = json.loads(state["tree"].to_numpy().tobytes())
    tree = upgrade_tree(saved_tree, version)
    decoder = Decoder(tree, state.variables, SAVED_CLASSES | dict(result_classes), keep_on_disk=chunks is not None)
    result = decoder.decode(tree)
    return result, root if chunks is None else root.chunk(chunks)


def _read_format_version(root: xr.Dataset, path: Path) -> int:
    if VERSION_ATTRIBUTE not in root.attrs:
        raise ChronotopeError(f"{path} is a netCDF file, but not a Chronotope result. To read data, use ct.read.")
    version = root.attrs[VERSION_ATTRIBUTE]
    if version > FORMAT_VERSION:
        raise ChronotopeError(
            f"{path} has format version {version}, from Chronotope {root.attrs.get('chronotope_version')}, "
            f"and this release reads up to {FORMAT_VERSION}. Upgrade Chronotope."
        )
    return int(version)
