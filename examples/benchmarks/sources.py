"""Time each simulated source at three sizes, and measure its error: `python sources.py`.

The error of a flow is that of one sampling step against SciPy's integrators, divided by the data's standard deviation.
The error of a random process is that of its estimated one-step distribution, and is mostly sampling error.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp
from timing import get_peak_megabytes, time_call

import chronotope as ct
from chronotope_sources.bickley_jet import PERIOD, compute_velocity

sys.path.append(str(Path(__file__).resolve().parents[1] / "experiments"))
from processes import run_in_subprocess
from report import write_table


def make_step_error_function(tendency):
    """Return a function that computes the one-step error of a field that should satisfy dx/dt = `tendency`(x)."""

    def compute_step_error(field):
        values = field.to_numpy()
        step = float(field["time"][1])
        expected = [
            solve_ivp(lambda _, x: tendency(x), (0, step), state, "DOP853", rtol=1e-11, atol=1e-11).y[:, -1]
            for state in values[:10]
        ]
        return np.abs(expected - values[1:11]).max() / values.std()

    return compute_step_error


def compute_kuramoto_tendency(u):
    k = 2 * np.pi * np.arange(len(u) // 2 + 1) / 22
    return np.fft.irfft((k**2 - k**4) * np.fft.rfft(u) - 0.5j * k * np.fft.rfft(u * u), len(u))


def compute_lorenz63_tendency(x):
    return [10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]]


def compute_lorenz96_tendency(x):
    return (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + 8


def compute_autocorrelation_error(field):
    lag1_autocorrelation = np.corrcoef(field[:-1, 0], field[1:, 0])[0, 1]
    return abs(lag1_autocorrelation - np.exp(-0.1))


def compute_chain_error(chain):
    return np.abs(chain.matrix - ct.create("source", "finite-chain").sample().matrix).max()


def compute_jet_error(_):
    """Return the error after one day, because nearby particles diverge too fast to compare their final positions."""
    pairs = ct.create("source", "bickley-jet", n_particles=100, duration=1).sample()
    solution = solve_ivp(
        lambda t, x: compute_velocity(t, x.reshape(2, -1)).ravel(), (0, 1), pairs.start.T.ravel(), rtol=1e-8
    )
    expected = solution.y[:, -1].reshape(2, -1).T
    errors = (expected - pairs.end + PERIOD / 2) % PERIOD - PERIOD / 2
    return np.abs(errors).max() / pairs.end.std()


# Each value holds the source's size parameter, its typical size, its error function, and the fastest method for it.
SOURCES = {
    "kuramoto-sivashinsky": ("n_samples", 10_000, make_step_error_function(compute_kuramoto_tendency), "pod"),
    "lorenz63": ("n_samples", 100_000, make_step_error_function(compute_lorenz63_tendency), "pod"),
    "lorenz96": ("n_samples", 10_000, make_step_error_function(compute_lorenz96_tendency), "pod"),
    "ornstein-uhlenbeck": ("n_samples", 100_000, compute_autocorrelation_error, "pod"),
    "finite-chain": ("n_samples", 100_000, compute_chain_error, "coherent-sets"),
    "bickley-jet": ("n_particles", 10_000, compute_jet_error, "coherent-sets"),
}


def measure_source(name):
    size_parameter, typical_size, compute_error, method = SOURCES[name]
    row = {"source": name, "usual size": f"{typical_size:,}"}
    error = compute_error(ct.create("source", name, **{size_parameter: typical_size}).sample())
    for label, size in {"a tenth": typical_size // 10, "usual": typical_size, "ten times": 10 * typical_size}.items():
        source = ct.create("source", name, **{size_parameter: size})
        row[label] = f"{time_call(source.sample)[0]:.2g}"
    megabytes = round(get_peak_megabytes())
    with tempfile.TemporaryDirectory() as directory:
        pipeline_path = Path(directory, "pipeline.toml")
        pipeline_path.write_text(
            f'[source]\nname = "{name}"\n{size_parameter} = {typical_size}\n'
            f'[decomposer]\nname = "{method}"\nn_modes = 1\n'
        )
        command = [sys.executable, "-m", "chronotope", "run", pipeline_path]
        command_seconds, _ = time_call(lambda: subprocess.run(command, check=True, capture_output=True))
    return row | {"command": f"{command_seconds:.2g}", "peak MB": megabytes, "error": f"{error:.1g}"}


if __name__ == "__main__":
    write_table(
        Path("out/benchmarks/sources"), pd.DataFrame([run_in_subprocess(measure_source, name) for name in SOURCES])
    )
