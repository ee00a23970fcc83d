"""Time `denoise` beside BM4D, and the growth of the three jobs on patches. Arguments select the jobs.

Each job runs in a process of its own, after a small run that loads the compiled loops.
"""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.ndimage
from timing import get_peak_megabytes, time_call

import chronotope as ct

sys.path.append(str(Path(__file__).resolve().parents[1] / "experiments"))
from report import write_table

NOISE_STD = 0.5
CASES = [("denoise", (120, 64, 64)), ("BM4D", (120, 64, 64))]
CASES += [(job, (time_count, 100, 100)) for job in ("denoise", "fill_gaps", "regimes") for time_count in (100, 1000)]


def make_fronts(shape):
    """Return sharp waves that travel in opposite directions in the two halves of a plane."""
    time, y, x = (axis.astype(np.float32) for axis in np.ogrid[: shape[0], : shape[1], : shape[2]])
    direction = np.where(y < shape[1] / 2, 1, -1).astype(np.float32)
    return np.tanh(3 * np.sin(x / 3 - direction * time / 4 + 2 * np.sin(y / 9 + time / 31)))


def run_job(job, shape):
    """Return the seconds that `job` takes on a field of `shape`, and its error against the truth."""
    clean = make_fronts(shape)
    noise = np.random.default_rng(0).standard_normal(shape, np.float32)
    if job == "fill_gaps":
        density = scipy.ndimage.gaussian_filter(noise, 2)
        is_hidden = density > np.quantile(density, 0.8)
        data = np.where(is_hidden, np.nan, clean)
        seconds, filled = time_call(lambda: ct.fill_gaps(data))
        return seconds, np.std((filled.to_numpy() - clean)[is_hidden])
    data = clean + NOISE_STD * noise
    if job == "regimes":
        return time_call(lambda: ct.decompose(data, "regimes").labels)[0], np.nan
    if job == "BM4D":
        import bm4d

        seconds, denoised = time_call(lambda: bm4d.bm4d(data, NOISE_STD))
    else:
        seconds, denoised = time_call(lambda: ct.denoise(data))
    return seconds, np.std(np.asarray(denoised) - clean)


def measure_job(job, shape):
    run_job(job, (24, 24, 24))
    seconds, error = run_job(job, shape)
    size = " × ".join(map(str, shape))
    return {"job": job, "field": size, "seconds": seconds, "MB": round(get_peak_megabytes()), "error": float(error)}


if __name__ == "__main__":
    rows = []
    for job, shape in CASES:
        if job in (sys.argv[1:] or [job]):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                rows.append(pool.submit(measure_job, job, shape).result())
            print(rows[-1], file=sys.stderr, flush=True)
    if rows:
        write_table(Path("out/benchmarks/restoration"), pd.DataFrame(rows))
