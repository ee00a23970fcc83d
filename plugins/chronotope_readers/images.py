"""The readers of images and of TIFF stacks."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, final
from xml.etree import ElementTree

import attrs
import numpy as np
import xarray as xr

import chronotope as ct
from chronotope import toolkit

CHANNEL_DIM = "channel"
COLOUR_NAMES = {
    1: ("intensity",),
    2: ("intensity", "alpha channel"),
    3: ("red", "green", "blue"),
    4: ("red", "green", "blue", "alpha channel"),
}
"""The names of the variables of a grey or RGB image, by its number of channels."""
DIMS_BY_TIFF_AXIS = {"T": "time", "I": "time", "Q": "time", "C": CHANNEL_DIM, "S": CHANNEL_DIM}
"""The dimension for each of tifffile's axis codes. I and Q are sequences of pages that the file does not describe."""
SECONDS_BY_UNIT = {
    "h": 3600,
    "hour": 3600,
    "min": 60,
    "s": 1,
    "sec": 1,
    "ms": 1e-3,
    "msec": 1e-3,
    "µs": 1e-6,
    "us": 1e-6,
}
"""The length of each of OME's and ImageJ's usual units of time."""


def _build_dataset(pixels: Any, dims: Sequence[str], is_colour: bool, options: ct.ReadOptions) -> xr.Dataset:
    """Label `pixels`, with a variable for each channel. `is_colour` is True if the channels are grey or RGB."""
    dims = options.dims or dims
    if len(set(dims)) != pixels.ndim or len(dims) != pixels.ndim:
        raise ct.ChronotopeError(
            f"`dims` (--dims) must name each axis of the image {pixels.shape} once, from time, channel, z, y and x, "
            f"not {list(dims)}."
        )
    image = xr.Variable(dims, pixels)
    if CHANNEL_DIM not in dims:
        image = image.set_dims((CHANNEL_DIM, *dims))
    channel_count = image.sizes[CHANNEL_DIM]
    names: Sequence[str] = [f"channel{index}" for index in range(channel_count)]
    if is_colour or channel_count == 1:
        names = COLOUR_NAMES.get(channel_count, names)
    coords = {dim: np.arange(float(size)) for dim, size in image.sizes.items() if dim in ("y", "x")}
    if "y" in coords:
        coords["y"] = coords["y"][::-1]  # The first row is the top of the image.
    variables = {name: image.isel({CHANNEL_DIM: index}) for index, name in enumerate(names)}
    for variable in variables.values():
        # The largest count is a saturated pixel, and not a code for a missing value.
        variable.attrs = {"fill_values": "none"} if variable.dtype.kind == "u" else {}
    return xr.Dataset(variables, {dim: (dim, values, {"units": "pixel"}) for dim, values in coords.items()})


@final
@attrs.frozen(kw_only=True)
class Image(ct.Reader):
    """Reads an image or an animation, with a variable for each colour. It needs the extra `chronotope[images]`."""

    suffixes = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".pgm", ".ppm")
    extra = "images"
    follows_cf = False

    def read(self, path: Path, options: ct.ReadOptions) -> xr.Dataset:
        import imageio.v3 as iio

        with path.open("rb") as stream, iio.imopen(stream, "r", plugin="pillow") as file:
            properties = file.properties()
            byte_count = math.prod(properties.shape) * properties.dtype.itemsize
            toolkit.require_memory(2 * byte_count, f"Reading {path}", "Save its frames as separate files.")
            # Pillow's name for the colour space, such as L, RGB or CMYK.
            is_colour = file.metadata()["mode"] not in ("CMYK", "YCbCr", "LAB", "HSV")
            pixels = file.read()
        if properties.n_images == 1:
            pixels = pixels[0]
        dims = ["y", "x", CHANNEL_DIM] if properties.n_images in (None, 1) else ["time", "y", "x", CHANNEL_DIM]
        return _build_dataset(pixels, dims[: pixels.ndim], is_colour, options)


@final
@attrs.frozen(kw_only=True)
class Tiff(ct.Reader):
    """Reads a TIFF image or stack, with ImageJ's or OME's axes. It needs the extra `chronotope[images]`."""

    suffixes = (".tif", ".tiff")
    extra = "images,dask"
    follows_cf = False

    def read(self, path: Path, options: ct.ReadOptions) -> xr.Dataset:
        # imageio reads TIFF through tifffile, but does not pass on the axes that tell a colour from a time.
        import tifffile

        with tifffile.TiffFile(path) as file:
            series = file.series[0]
            if any((other.shape, other.axes) != (series.shape, series.axes) for other in file.series):
                shapes = ", ".join(dict.fromkeys(str(other.shape) for other in file.series))
                raise ct.ChronotopeError(f"{path} has images of several shapes: {shapes}. Save one of them alone.")
            # A program that appends one frame at a time writes a series for each.
            is_appended = len(file.series) > 1
            shape = (len(file.series), *series.shape) if is_appended else series.shape
            axes = f"I{series.axes}" if is_appended else series.axes
            is_colour = "S" in axes and series.keyframe.photometric == tifffile.PHOTOMETRIC.RGB
            is_colour |= "S" in axes and series.keyframe.photometric == tifffile.PHOTOMETRIC.YCBCR
            has_pages = is_appended or len(shape) > len(series.keyframe.shape)
            if options.chunks is not None and has_pages:
                pixels = _open_lazily(path.resolve(), shape, series.dtype, options)
            else:
                byte_count = math.prod(shape) * series.dtype.itemsize
                toolkit.require_memory(2 * byte_count, f"Reading {path}", 'Open it with chunks="auto" (--chunks auto).')
                pixels = np.stack([other.asarray() for other in file.series]) if is_appended else series.asarray()
            spacings = _read_spacings(file)
            is_map = file.is_geotiff
            fill_text = series.keyframe.tags.valueof("GDAL_NODATA")
        dims = [DIMS_BY_TIFF_AXIS.get(axis, axis.lower()) for axis in axes]
        dataset = _assign_spacings(_build_dataset(pixels, dims, is_colour, options), spacings)
        if fill_text is not None:
            dataset = dataset.where(dataset != float(fill_text))
        if is_map:  # Unlike a photograph, a map may have undeclared codes.
            for array in dataset.values():
                array.attrs.pop("fill_values", None)
        return dataset.chunk(options.chunks) if dataset.chunks and options.chunks != "auto" else dataset


def _read_spacings(file: Any) -> dict[str, tuple[float, str]]:
    """Return the spacing and the units of each of time, x and y that the OME or ImageJ metadata of `file` state."""
    spacings = {}
    if file.is_ome:
        pixels = next(ElementTree.fromstring(file.ome_metadata).iterfind(".//{*}Pixels")).attrib
        # The default units are those of the OME schema.
        for dim, key, units in (
            ("time", "TimeIncrement", "s"),
            ("x", "PhysicalSizeX", "µm"),
            ("y", "PhysicalSizeY", "µm"),
        ):
            spacings[dim] = (float(pixels.get(key, 0)), pixels.get(f"{key}Unit", units))
    elif file.is_imagej:
        metadata = file.imagej_metadata
        spacings["time"] = (float(metadata.get("finterval", 0)), metadata.get("tunit", "s"))
        if "unit" in metadata:
            units = metadata["unit"].replace(r"\u00B5", "µ")
            for dim, resolution in zip("xy", file.pages.first.get_resolution(), strict=True):
                spacings[dim] = (1 / resolution, units)
    return {dim: (spacing, units) for dim, (spacing, units) in spacings.items() if spacing > 0}


def _assign_spacings(dataset: xr.Dataset, spacings: dict[str, tuple[float, str]]) -> xr.Dataset:
    """Scale the pixel coordinates of `dataset`, and give it the scalar `frame_interval` in seconds."""
    for dim, (spacing, units) in spacings.items():
        if dim == "time" and dim in dataset.dims and units in SECONDS_BY_UNIT:
            dataset = dataset.assign_coords(frame_interval=((), spacing * SECONDS_BY_UNIT[units], {"units": "s"}))
        elif dim in dataset.coords:
            dataset = dataset.assign_coords({dim: (dim, spacing * dataset[dim].data, {"units": units})})
    return dataset


def _read_block(path: Path, shape: tuple[int, ...], indices: Any) -> Any:
    """Read the consecutive `indices` along the first axis of a TIFF stack of `shape`."""
    import tifffile

    start = int(indices.flat[0])
    stop = start + len(indices)
    with tifffile.TiffFile(path) as file:
        if len(file.series) > 1:
            return np.stack([series.asarray() for series in file.series[start:stop]])
        series = file.series[0]
        if series.dataoffset is not None:
            # ImageJ describes only the first page of a stack of over 4 GB, and the others follow it.
            stored_dtype = series.dtype.newbyteorder(file.byteorder)
            return np.array(np.memmap(path, stored_dtype, "r", series.dataoffset, shape)[start:stop], series.dtype)
        pages_per_index = len(series) // shape[0]
        pages = slice(start * pages_per_index, stop * pages_per_index)
        return file.asarray(key=pages, series=0).reshape(-1, *shape[1:])


def _open_lazily(path: Path, shape: tuple[int, ...], dtype: Any, options: ct.ReadOptions) -> Any:
    """Return the TIFF stack at `path` as a dask array that is chunked along its first axis."""
    import dask.array as da

    # Methods convert the pixels to floats, so the chunks are sized for those.
    first_chunks = options.chunks.get("time", "auto") if isinstance(options.chunks, dict) else "auto"
    chunks = da.core.normalize_chunks((first_chunks, *shape[1:]), shape, dtype=float)
    indices = da.arange(shape[0], chunks=chunks[:1]).reshape(-1, *[1] * (len(shape) - 1))
    read_block = functools.partial(_read_block, path, shape)
    return indices.map_blocks(read_block, chunks=chunks, meta=np.empty((0,) * len(shape), dtype))
