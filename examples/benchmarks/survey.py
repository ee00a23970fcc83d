"""Time the public calls on fields of many shapes and sizes: `python survey.py [WORD]`.

Each row is measured in a separate process. The error is the largest reported eigenvalue error, which for POD and MSSA
is relative to the first eigenvalue.
"""

import io
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from timing import get_peak_megabytes, time_call

import chronotope as ct

sys.path.append(str(Path(__file__).resolve().parents[1] / "experiments"))
from processes import run_in_subprocess
from report import write_table

# Each value holds the time count, the site count, the delays, the noise level, and the fraction of masked sites.
FIELDS = {
    "small": (300, 20, 10, 0, 0),
    "usual": (3000, 40, 30, 0, 0),
    "ten times": (30_000, 40, 30, 0, 0),
    "forty years of days": (14_600, 100, 60, 0.3, 0),
    "long and thin": (50_000, 4, 30, 0, 0),
    "short and wide": (60, 20_000, 6, 0, 0),
    "noisy and masked": (3000, 60, 30, 0.6, 0.33),
    "one delay": (3000, 40, 1, 0, 0),
    "1,000 delays": (4000, 40, 1000, 0, 0),
}


def measure_calls(field_name, method):
    warnings.simplefilter("ignore", ct.ChronotopeWarning)
    time_count, site_count, delays, noise, masked_fraction = FIELDS[field_name]
    field = ct.create("source", "lorenz96", n_samples=time_count, n_sites=site_count, noise=noise, spin_up=10).sample()
    field[:, : round(masked_fraction * site_count)] = np.nan
    options = {"n_modes": min(10, site_count)}
    arguments = ["--method", method, "--modes", str(options["n_modes"])]
    if method != "pod":
        options["delays"] = delays
        arguments += ["--delays", str(delays)]
    with tempfile.TemporaryDirectory() as directory:
        field_path = Path(directory, "field.nc")
        result_path = Path(directory, "result.nc")
        field.to_netcdf(field_path)
        command = [sys.executable, "-m", "chronotope", "decompose", field_path, *arguments]
        command_seconds = time_call(lambda: subprocess.run(command, check=True, capture_output=True))[0]
        # Load the compiled loops and matplotlib before the calls in this process are timed.
        warmup_field = np.random.default_rng(0).random((2100, 1))
        ct.decompose(warmup_field, delays=2, n_modes=1, kernel={"name": "gaussian", "bandwidth": 1}).plot()
        fit_seconds, result = time_call(lambda: ct.decompose(field, method, **options))
        seconds = {
            "fit": fit_seconds,
            "transform": time_call(lambda: result.transform(field))[0],
            "reconstruct": time_call(result.reconstruct)[0],
            "save": time_call(lambda: result.save(result_path))[0],
            "load": time_call(lambda: ct.load(result_path))[0],
            "plot": time_call(lambda: result.plot().savefig(io.BytesIO()))[0],
            "koopman": time_call(result.koopman)[0],
        }
        loaded = ct.load(result_path, field)
        loaded.forecast(field[-delays - 1 :], 3)
        seconds["warm forecast"] = time_call(lambda: loaded.forecast(field[-delays - 1 :], 3))[0]
        seconds["command"] = command_seconds
    error_scale = 1 if method in ("vsa", "nlsa") else result.eigenvalues[0]
    error = float(result.diagnostics["eigenvalue_error"].max() / error_scale)
    row = {"field": f"{field_name}, {time_count:,} × {site_count:,}", "method": method}
    row |= {call: f"{value:.2g}" for call, value in seconds.items()}
    return row | {"peak MB": round(get_peak_megabytes()), "error": f"{error:.1g}"}


def main(name_filter=""):
    rows = []
    for field_name in FIELDS:
        if name_filter not in field_name:
            continue
        for method in ("vsa", "nlsa", "mssa", "pod"):
            # POD takes no delays, so it is omitted for the fields that vary only the delays.
            if method == "pod" and "delay" in field_name:
                continue
            rows.append(run_in_subprocess(measure_calls, field_name, method))
            print(*rows[-1].values(), file=sys.stderr, flush=True)
    write_table(Path("out/benchmarks/survey"), pd.DataFrame(rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
