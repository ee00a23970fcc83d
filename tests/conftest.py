"""Settings and fixtures shared by all tests."""

import os
import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

from chronotope.base.registry import get_registry

# The tests run in several worker processes, which inherit this variable. Without it, the BLAS threads of their
# reference computations would oversubscribe the cores.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

settings.register_profile(
    "quick", max_examples=25, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(autouse=True, scope="session")
def coastlines(tmp_path_factory):
    """Write one synthetic coastline to the directory that cartopy searches first, so that no test downloads any.

    The directory applies to this process and to its child processes.
    """
    import shapefile

    data_directory = tmp_path_factory.mktemp("cartopy")
    shapefile_directory = data_directory / "shapefiles" / "natural_earth" / "physical"
    for scale in ("110m", "50m", "10m"):
        with shapefile.Writer(shapefile_directory / f"ne_{scale}_coastline") as writer:
            writer.field("name")
            writer.line([[[5, -20], [15, 10], [25, 40]]])
            writer.record("coast")
    os.environ["CARTOPY_DATA_DIR"] = str(data_directory)
    if "cartopy" in sys.modules:
        sys.modules["cartopy"].config["pre_existing_data_dir"] = data_directory


@pytest.fixture(params=["vsa", "nlsa", "pod", "mssa"])
def method(request):
    return request.param


@pytest.fixture
def isolated_registry():
    """Yield the component registry, and discard the test's registrations at teardown."""
    yield get_registry()
    get_registry.cache_clear()


@pytest.fixture
def shell(tmp_path):
    """Return a function that runs the `chronotope` command in a subprocess, in the directory `tmp_path`."""

    def run_command(*arguments, **options):
        command = [sys.executable, "-m", "chronotope", *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False, **options)

    return run_command
