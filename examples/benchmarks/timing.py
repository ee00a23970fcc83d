"""Time one function in this process: `python timing.py MODULE FUNCTION DATA.npz`.

The script prints one line of JSON after each run.
"""

import importlib
import json
import resource
import sys
import time
from pathlib import Path

import numpy as np


def time_call(function):
    """Call `function`, and return the elapsed seconds and its result."""
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def get_peak_megabytes():
    """Return the peak resident memory of this process or of a child process, whichever is larger.

    The value for this process is Linux's VmHWM, which, unlike that of `getrusage`, is not inherited from the parent.
    """
    status_lines = Path("/proc/self/status").read_text().splitlines()
    peak_line = next(line for line in status_lines if line.startswith("VmHWM"))
    process_kibibytes = int(peak_line.split()[1])
    child_kibibytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    return max(process_kibibytes, child_kibibytes) * 1024 / 1e6


if __name__ == "__main__":
    job = getattr(importlib.import_module(sys.argv[1]), sys.argv[2])
    arrays = dict(np.load(sys.argv[3]))
    min_seconds = np.inf
    total_seconds = 0.0
    # The first run includes imports and compilation, so report the minimum of several runs where time allows.
    for run_index in range(20):
        seconds, result = time_call(lambda: job(**arrays))
        if not isinstance(result, dict):
            result = {"values": result}
        # A job that must prepare its input returns "seconds", which excludes the preparation.
        min_seconds = min(min_seconds, result.get("seconds", seconds))
        total_seconds += seconds
        if run_index == 0:
            megabytes = get_peak_megabytes()
        values = None if result["values"] is None else np.real(result["values"]).tolist()
        print(json.dumps(result | {"seconds": min_seconds, "megabytes": megabytes, "values": values}), flush=True)
        if total_seconds > (5 if run_index else 30):
            break
