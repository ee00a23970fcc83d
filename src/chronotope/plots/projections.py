"""Map projections and Natural Earth coastlines, from cartopy if it is installed."""

import contextlib
import functools
import importlib.util
import threading
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from chronotope.base.errors import warn
from chronotope.data.geometry.spacing import unwrap_longitudes
from chronotope.numerics.arrays import Array

MAX_REGIONAL_SPAN = 300
"""A region that spans more degrees of longitude is treated as covering all longitudes."""
DOWNLOAD_TIMEOUT = 15
"""Time to wait for a coastline download, in seconds."""
MIN_WIDTH_BY_RESOLUTION = {"110m": 150, "50m": 12, "10m": 0}
"""Minimum width of a map, in degrees, for each Natural Earth resolution."""


def has_cartopy() -> bool:
    return importlib.util.find_spec("cartopy") is not None


class Region(NamedTuple):
    """A geographic bounding box, in degrees. `east` is at least `west`, even across the date line."""

    west: float
    east: float
    south: float
    north: float

    @classmethod
    def from_points(cls, longitudes: Array, latitudes: Array) -> "Region":
        """Compute the bounding box of the points whose coordinates are finite."""
        is_valid = np.isfinite(longitudes + latitudes)
        unwrapped = unwrap_longitudes(longitudes[is_valid])
        west = float(unwrapped.min())
        east = float(unwrapped.max())
        if east - west > MAX_REGIONAL_SPAN:
            west = 0.0 if longitudes[is_valid].max() > 190 else -180.0
            east = west + 360
        return cls(west, east, float(latitudes[is_valid].min()), float(latitudes[is_valid].max()))

    @property
    def central_longitude(self) -> float:
        return (self.west + self.east) / 2

    @property
    def central_latitude(self) -> float:
        return (self.south + self.north) / 2

    @property
    def is_polar_cap(self) -> bool:
        """Whether the region surrounds one pole."""
        return self.east - self.west > MAX_REGIONAL_SPAN and (self.south >= 15 or self.north <= -15)

    @property
    def is_global(self) -> bool:
        return self.east - self.west > MAX_REGIONAL_SPAN and self.north - self.south > 110

    def select_projection(self) -> Any:
        """Select a cartopy projection for the region, or return None if cartopy is not installed."""
        if not has_cartopy():
            return None
        import cartopy.crs

        longitude = (self.central_longitude + 180) % 360 - 180
        latitude = self.central_latitude
        if self.is_polar_cap:
            return cartopy.crs.NorthPolarStereo() if latitude > 0 else cartopy.crs.SouthPolarStereo()
        if self.is_global:
            return cartopy.crs.Robinson(longitude)
        if abs(latitude) < 30 or self.east - self.west > 200:
            return cartopy.crs.PlateCarree(longitude)
        return cartopy.crs.LambertAzimuthalEqualArea(longitude, latitude)


def _find_coastline_file(resolution: str) -> Path | None:
    import cartopy

    for key in ("pre_existing_data_dir", "data_dir"):
        path = Path(cartopy.config[key], "shapefiles", "natural_earth", "physical", f"ne_{resolution}_coastline.shp")
        if path.exists():
            return path
    return None


@functools.cache
def _download_coastlines(resolution: str) -> None:
    """Download the coastlines through cartopy, once and with a timeout, because a firewall may drop the request."""
    import cartopy.io.shapereader

    def fetch_shapefile() -> None:
        with contextlib.suppress(OSError, zipfile.BadZipFile):
            cartopy.io.shapereader.natural_earth(resolution, "physical", "coastline")

    thread = threading.Thread(target=fetch_shapefile, daemon=True)
    thread.start()
    thread.join(DOWNLOAD_TIMEOUT)
    if not _find_coastline_file(resolution):
        warn(
            "Maps have no coastlines, since cartopy could not download them. Install conda-forge's "
            "cartopy_offlinedata, or point CARTOPY_DATA_DIR at a copy."
        )


@functools.cache
def _read_polylines(path: Path) -> Array:
    import cartopy.io.shapereader

    geometries = cartopy.io.shapereader.Reader(path).geometries()
    lines = [np.asarray(line.coords) for geometry in geometries for line in getattr(geometry, "geoms", [geometry])]
    return np.vstack([np.vstack([line, [np.nan, np.nan]]) for line in lines])


def load_coastlines(region: Region) -> Array:
    """Load coastlines at a resolution that suits `region`, as longitudes and latitudes (vertex, 2).

    A row of NaN separates consecutive lines. The array is empty if no coastlines are available.
    """
    if not has_cartopy():
        return np.empty((0, 2))
    width = max(region.east - region.west, region.north - region.south)
    if region.is_polar_cap:
        width /= 3
    preferred_resolution = next(name for name, min_width in MIN_WIDTH_BY_RESOLUTION.items() if width >= min_width)
    if not any(map(_find_coastline_file, MIN_WIDTH_BY_RESOLUTION)):
        _download_coastlines("50m")
    for resolution in (preferred_resolution, "50m", *MIN_WIDTH_BY_RESOLUTION):
        path = _find_coastline_file(resolution)
        if path is not None:
            return _read_polylines(path)
    return np.empty((0, 2))
