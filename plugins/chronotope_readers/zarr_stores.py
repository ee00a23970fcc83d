"""The reader of zarr stores."""

from pathlib import Path
from typing import Any, final

import attrs
import xarray as xr

import chronotope as ct
from chronotope import toolkit
from chronotope_readers.groups import NO_DECODING, select_data_group


@final
@attrs.frozen(kw_only=True)
class Zarr(ct.Reader):
    """Reads a zarr store of version 2 or 3, with named dimensions. It needs the extra `chronotope[zarr]`."""

    suffixes = (".zarr",)
    extra = "dask,zarr"

    def read(self, path: Path, options: ct.ReadOptions) -> xr.Dataset:
        import zarr

        store_path = path.resolve()  # Chunks are read later, perhaps in another working directory.
        try:
            root = zarr.open_group(store_path, mode="r")
        except FileNotFoundError as error:
            raise ct.ChronotopeError(
                f'{path} is not a zarr group. To read the files in a directory, give a pattern such as "{path}/*.png".'
            ) from error
        # xarray loads each dimension coordinate at once, and copies it into an index of up to 8 bytes an element.
        arrays = [member for _, member in root.members(max_depth=None) if isinstance(member, zarr.Array)]
        index_size = sum(array.size for array in arrays if _get_dimension_names(array) == [array.basename])
        toolkit.require_memory(16 * index_size, f"Reading the coordinates of {path}", "Save a subset of the store.")

        groups = xr.open_groups(store_path, engine="zarr", chunks=options.chunks, consolidated=False, **NO_DECODING)
        if root.metadata.zarr_format == 2:
            for group in groups.values():
                for variable in group.variables.values():
                    _drop_default_fill_value(variable)
        return select_data_group(groups, path, options)


def _get_dimension_names(array: Any) -> list[str]:
    return list(array.attrs.get("_ARRAY_DIMENSIONS") or getattr(array.metadata, "dimension_names", None) or ())


def _drop_default_fill_value(variable: xr.Variable) -> None:
    """Remove a fill value of 0, which is the default of version 2 and would make xarray mask every zero.

    A packed variable keeps it: writers reserve that end of the packed range for missing values.
    """
    if variable.attrs.get("_FillValue") == 0 and not variable.attrs.keys() & {"scale_factor", "add_offset"}:
        del variable.attrs["_FillValue"]
