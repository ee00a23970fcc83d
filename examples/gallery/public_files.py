"""Fetches the gallery's public files from their origins, and checks each against its SHA-256."""

import os
import sys
from pathlib import Path
from typing import NamedTuple, NoReturn

HOST = "https://raw.githubusercontent.com"
TIMEOUT_SECONDS = 20
"""The download timeout. It is needed because a firewall may drop a request without responding."""


class Origin(NamedTuple):
    """A file at one commit of a repository on GitHub."""

    repository: str
    commit: str
    path: str
    sha256: str


ORIGINS = {
    "agulhas_velocity.mat": Origin(
        "gaioguy/FEMDL",
        "9ed889f366e7dfe0b028f892dbcdd59e7f9668c2",
        "experiments/ocean/Ocean_geostrophic_velocity.mat",
        "7b02d52ce593ce9590af814abbe3a9c83c9602cde5c82c6c8f1ca54a6e8aace9",
    ),
    "ersst_sst.mnmean.nc": Origin(
        "xarray-contrib/xarray-tutorial",
        "54df4e2fc01e51905210793f7aa01df0d87be86b",
        "data/sst.mnmean.nc",
        "eade01e2085d841f2ff94fa6886b08a65c5018f576b066c57880726006f28ba6",
    ),
    "hgt_djf.nc": Origin(
        "ajdawson/eofs",
        "c617dc67495d07ba0f3eba379abcd2e2c8b5fc43",
        "lib/eofs/examples/example_data/hgt_djf.nc",
        "2023b8194390343ebeb7d534a6e675ba56e9c8f013cc07a3fb0abadce48efee2",
    ),
    "NGSIM_full.npy": Origin(
        "xinychen/transdim",
        "eed7007ff49f83b12280844b209323e7383cc471",
        "datasets/NGSIM-data-set/NGSIM_full.npy",
        "2ff15f23fc8b33aec0b9513992fa5f98458a57bbe6ca5d45339de1aabd0605cd",
    ),
    "XRO_indices_oras5.nc": Origin(
        "senclimate/XRO",
        "d8527a893ead86c656547617050514cf864a1ad2",
        "data/XRO_indices_oras5.nc",
        "3d0fc489a3286aea6c2c411a800bf3f684939c1cc455cddf0b65b652a7a589e9",
    ),
}
PREPARATIONS = {
    "retinal_waves_binned.nc": (
        "Take hdf5/Maccione2014/Maccione2014_P4_14Jun11_spont_ctl_SpkTs_bursts_filtered.h5 from "
        "https://github.com/sje30/waverepo, and count its spikes in bins of 2 s on a grid of 16 x 16 cells. Save the "
        "counts as the variable `spikes` (time, y, x) of a netCDF file"
    ),
}
"""How to make each file that has no public copy."""


def _get_cache_directory() -> Path:
    try:
        import pooch
    except ImportError:
        _skip_page("it needs the package pooch. Run `pip install pooch`.")
    return Path(os.environ.get("CHRONOTOPE_DATA") or pooch.os_cache("chronotope"))


def find_prepared_file(name: str) -> Path:
    """Return the local path of the file `name` in `PREPARATIONS`. If it is absent, say how to make it, and exit."""
    path = _get_cache_directory() / name
    if not path.exists():
        _skip_page(f"there is no {path}.\n{PREPARATIONS[name]} at that path.")
    return path


def fetch_file(name: str) -> Path:
    """Return the local path of the file `name` in `ORIGINS`, and download it unless it is cached.

    If the file is unavailable, print the reason and exit with status 0. A file with the wrong checksum is never
    returned: pooch replaces a corrupt cached file, and raises ValueError if the download is corrupt.
    """
    cache_directory = _get_cache_directory()
    import pooch

    origin = ORIGINS[name]
    url = f"{HOST}/{origin.repository}/{origin.commit}/{origin.path}"
    downloader = pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)
    try:
        return Path(pooch.retrieve(url, f"sha256:{origin.sha256}", name, cache_directory, downloader=downloader))
    except OSError as error:
        _skip_page(
            f"the cache has no valid copy of {name}, and the download failed ({type(error).__name__}).\n"
            f"Save {url}\nunder that name in a directory, and set CHRONOTOPE_DATA to that directory."
        )


def _skip_page(reason: str) -> NoReturn:
    print(f"This page is skipped, because {reason}")
    sys.exit(0)
