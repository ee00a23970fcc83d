"""Compare the processor time of `bootstrap_patterns` with that of the bootstrap of xeofs: `python bootstrap.py`."""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
import xeofs

import chronotope as ct

sys.path.append(str(Path(__file__).resolve().parents[1] / "experiments"))
from report import write_table

MODE_COUNT = 5
RESAMPLE_COUNT = 50


def measure_seconds(function, *arguments):
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def compare_bootstraps(time_count, site_count):
    """Return the row of one field. Both libraries draw the same number of resamples, and neither fit is timed."""
    rng = np.random.default_rng(0)
    series = rng.standard_normal((time_count, 20)) / np.arange(1, 21)
    values = series @ rng.standard_normal((20, site_count)) + 0.3 * rng.standard_normal((time_count, site_count))
    field = xr.DataArray(values, {"time": np.arange(time_count), "x": np.arange(site_count)})
    result = ct.decompose(field, "pod", n_modes=MODE_COUNT)
    model = xeofs.single.EOF(n_modes=MODE_COUNT).fit(field, "time")
    result.bootstrap_patterns(2)  # This loads the libraries.
    seconds = measure_seconds(result.bootstrap_patterns, RESAMPLE_COUNT)
    rival_seconds = measure_seconds(xeofs.validation.EOFBootstrapper(n_bootstraps=RESAMPLE_COUNT, seed=0).fit, model)
    row = {"times": time_count, "sites": site_count, "Chronotope (s)": seconds, "xeofs (s)": rival_seconds}
    return row | {"ratio": seconds / rival_seconds}


if __name__ == "__main__":
    rows = [compare_bootstraps(*shape) for shape in [(65, 1400), (600, 5000)]]
    write_table(Path("out", "benchmarks", "bootstrap"), pd.DataFrame(rows))
