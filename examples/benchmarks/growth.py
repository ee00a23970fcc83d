"""Find the slowest calls, and those that scale superlinearly: `python growth.py [SEED] [WORD]`.

Each kind of field gets a random shape, and every call is timed on it and on a field of four times the size. Times are
CPU times, summed over the cores. A call's ratio is its time divided by that of NumPy's SVD of the larger field.
"""

import functools
import io
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import chronotope as ct

sys.path.append(str(Path(__file__).resolve().parents[1] / "experiments"))
from report import write_table

SIZE_FACTOR = 4
MIN_SECONDS = 0.2
"""Below this time, overhead dominates the scaling of a call."""
# Each value holds the ranges of the time, site and run counts, the index of the count that is scaled,
# the noise level, and the fraction of missing sites.
FIELD_KINDS = {
    "small": ((100, 200), (8, 16), (1, 1), 0, 0, 0),
    "tall": ((5000, 10_000), (6, 12), (1, 1), 0, 0, 0),
    "wide": ((60, 120), (500, 1000), (1, 1), 1, 0, 0),
    "noisy": ((500, 1000), (20, 40), (1, 1), 0, 1, 0),
    "masked": ((200, 400), (50, 100), (1, 1), 1, 0.2, 0.2),
    "many runs": ((40, 80), (10, 20), (15, 30), 2, 0, 0),
}


def generate_fields(kind, rng):
    """Yield two random fields of one `kind`. The second is `SIZE_FACTOR` times the size of the first."""
    *ranges, scaled_axis, noise, missing_fraction = FIELD_KINDS[kind]
    sizes = [int(rng.integers(low, high + 1)) for low, high in ranges]
    for factor in (1, SIZE_FACTOR):
        time_count, site_count, run_count = (
            size * factor if axis == scaled_axis else size for axis, size in enumerate(sizes)
        )
        source = ct.create("source", "lorenz96", n_samples=time_count * run_count, n_sites=site_count, noise=noise)
        values = source.sample().to_numpy()
        values[:, rng.random(site_count) < missing_fraction] = np.nan
        values[rng.random(values.shape) < missing_fraction / 10] = np.nan
        yield np.split(values, run_count) if run_count > 1 else values


def measure_cpu_seconds(function):
    """Call `function`, and return its CPU time, including that of child processes, and its result."""
    start = sum(psutil.Process().cpu_times()[:4])
    result = function()
    return sum(psutil.Process().cpu_times()[:4]) - start, result


def generate_calls(field, directory):
    """Yield the name of each call and a function that makes it.

    A fit precedes the calls on its result. The caller sends that result back, or None if the fit failed.
    """
    first_run = field[0] if isinstance(field, list) else field
    result_path = Path(directory, "result.nc")
    for method in ("vsa", "nlsa", "mssa", "pod"):
        options = {} if method == "pod" else {"delays": 8}
        result = yield method, lambda method=method, options=options: ct.decompose(field, method, **options)
        if result is None:
            continue
        result_calls = {
            "transform": lambda result=result: result.transform(field),
            "reconstruct": result.reconstruct,
            "koopman": result.koopman,
            "significance": result.significance,
            "plot": lambda result=result: result.plot().savefig(io.BytesIO()),
            "save": lambda result=result: result.save(result_path),
            "load": lambda: ct.load(result_path),
        }
        if method == "pod":
            result_calls |= {
                "rotate": lambda result=result: result.rotate(4),
                "regress": lambda result=result: result.regress(field),
                "composite": lambda result=result: result.composite(field, 1),
                "forecast": lambda result=result: result.forecast(first_run, 3),
                "backtest": lambda result=result: result.backtest(first_run, 3),
                "bootstrap_patterns": result.bootstrap_patterns,
                "match_modes": lambda result=result: ct.match_modes(result, result),
                "load with data": lambda: ct.load(result_path, field),
            }
        for name, function in result_calls.items():
            yield f"{method}.{name}", function
    labels = np.argmax(np.nan_to_num(first_run), axis=1)
    inputs = np.random.default_rng(0).standard_normal(len(first_run))
    fits = {
        "spod": (lambda: ct.decompose(field, "spod"), {}),
        "dmd": (
            lambda: ct.decompose(field, "dmd"),
            {
                "transform": lambda result: result.transform(field),
                "forecast": lambda result: result.forecast(first_run, 3),
            },
        ),
        "dmd with inputs": (lambda: ct.decompose({"state": first_run, "inputs": inputs}, "dmd"), {}),
        "mca": (
            lambda: ct.decompose({"left": first_run, "right": first_run[:, ::-1]}, "mca"),
            {"significance": lambda result: result.significance(), "rotate": lambda result: result.rotate(4)},
        ),
        "coherent-sets": (
            lambda: ct.decompose(field, "coherent-sets"),
            {
                "coarse_grain": lambda result: result.coarse_grain(2),
                "run_ck_test": lambda result: result.run_ck_test(2),
                "score": lambda result: result.score(field),
            },
        ),
        "from_labels": (
            lambda: ct.MarkovChain.from_labels(labels, reversible=True),
            {"compute_reactive_flux": lambda chain: chain.compute_reactive_flux(chain.states[:1], chain.states[-1:])},
        ),
        "regimes": (
            lambda: ct.decompose(field, "regimes"),
            {"transform": lambda result: result.transform(field), "list_events": lambda result: result.list_events()},
        ),
    }
    for method, (fit, method_calls) in fits.items():
        result = yield method, fit
        for name, function in method_calls.items() if result is not None else ():
            yield f"{method}.{name}", functools.partial(function, result)
    yield "denoise", lambda: ct.denoise(field)
    is_hidden = np.random.default_rng(0).random(first_run.shape) < 0.1
    yield "fill_gaps", lambda: ct.fill_gaps(np.where(is_hidden, np.nan, first_run))
    yield "timescales", lambda: ct.timescales(field, [1, 2, 4])
    csv_path = Path(directory, "field.csv")
    np.savetxt(csv_path, first_run, delimiter=",")
    yield "read", lambda: ct.read(csv_path)
    command = [sys.executable, "-m", "chronotope", "decompose", csv_path, "--method", "pod"]
    yield "the command, pod", lambda: subprocess.run(command, check=True, capture_output=True)


def time_calls(field, name_filter):
    """Return the CPU seconds of each call on `field`, by name.

    A call that rejects `field` has no entry. A call on a result gets NaN unless its name contains `name_filter`.
    """
    seconds = {}
    result = None
    with tempfile.TemporaryDirectory() as directory:
        calls = generate_calls(field, directory)
        while True:
            try:
                name, function = calls.send(result)
            except StopIteration:
                return seconds
            try:
                if name_filter in name or "." not in name:
                    seconds[name], result = measure_cpu_seconds(function)
                else:
                    seconds[name] = np.nan
                    result = None
                print(f"{name}: {seconds[name]:.2f} s", file=sys.stderr, flush=True)
            except ct.ChronotopeError as error:
                print(f"{name} refuses: {error}", file=sys.stderr)
                result = None


def main(seed="0", name_filter=""):
    warnings.simplefilter("ignore", ct.ChronotopeWarning)
    rng = np.random.default_rng(int(seed))
    # This warm-up loads the libraries and the compiled loops.
    time_calls(next(generate_fields("small", rng)), name_filter)
    rows = []
    for kind in FIELD_KINDS:
        fields = list(generate_fields(kind, rng))
        matrix = np.nan_to_num(np.vstack(fields[1]))
        shape = "{:,} × {:,}".format(*matrix.shape)
        svd_seconds = measure_cpu_seconds(
            lambda matrix=matrix: [np.linalg.svd(matrix, full_matrices=False) for _ in range(20)]
        )[0]
        small_seconds, large_seconds = (time_calls(field, name_filter) for field in fields)
        for name in small_seconds.keys() & large_seconds.keys():
            seconds = large_seconds[name]
            slowdown = seconds / max(small_seconds[name], 0.01)
            exponent = np.log(slowdown) / np.log(SIZE_FACTOR) if seconds > MIN_SECONDS else np.nan
            ratio = 20 * seconds / max(svd_seconds, 0.01)
            rows.append(
                {"call": name, "field": f"{kind}, {shape}", "seconds": seconds, "ratio": ratio, "power": exponent}
            )
        print(kind, "done", file=sys.stderr, flush=True)
    table = pd.DataFrame(rows)
    write_table(Path("out/benchmarks/growth_worst"), table[table["seconds"] > MIN_SECONDS].nlargest(15, "ratio"))
    write_table(Path("out/benchmarks/growth_faster"), table[table["power"] > 1.2].sort_values("power", ascending=False))


if __name__ == "__main__":
    main(*sys.argv[1:])
