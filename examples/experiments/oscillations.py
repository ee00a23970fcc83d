"""Compares DMD with PyDMD and SPOD with PySPOD.

Usage: python oscillations.py [OUTPUT_DIRECTORY] [--quick]. A reference package that is not installed is skipped.
"""

import contextlib
import importlib.util
import io
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.signal
from report import write_file, write_table

import chronotope as ct

QUICK = "--quick" in sys.argv
KAPLAN_PATH = Path(__file__).resolve().parents[3] / "shared" / "data" / "kaplan_sst_pacific.nc"


def make_ar1_noise(rng, time_count, site_count, autocorrelation):
    innovations = rng.standard_normal((time_count + 200, site_count))
    return scipy.signal.lfilter([1], [1, -autocorrelation], innovations, axis=0)[200:]


def simulate_two_waves(seed, noise, site_count=64):
    """Return the sum of a growing wave and a decaying wave, and their exponents per step."""
    time = np.arange(400)[:, None]
    x = np.linspace(0, 1, site_count)
    exponents = np.array([0.002 + 0.04j * np.pi, -0.005 + 0.074j * np.pi])
    field = sum(
        np.exp(exponent * time - 2j * np.pi * wavenumber * x).real
        for exponent, wavenumber in zip(exponents, (2, 5), strict=True)
    )
    return field + noise * np.random.default_rng(seed).standard_normal(field.shape), exponents


def simulate_forced_oscillator(seed, noise):
    """Return a randomly forced damped oscillator that is observed at 20 sites, and its exponent."""
    rng = np.random.default_rng(seed)
    exponent = -0.05 + 2j * np.pi / 30
    forcing = rng.normal(size=(2200, 2)) @ [1, 1j]
    state = scipy.signal.lfilter([1], [1, -np.exp(exponent)], forcing)[200:]
    field = np.column_stack([state.real, state.imag]) @ rng.normal(size=(2, 20))
    return field + noise * field.std() * rng.normal(size=field.shape), np.array([exponent])


def simulate_cycle_in_red_noise(seed, amplitude, time_count=4000, site_count=3, period=200):
    """Return a sinusoid of constant `amplitude` in AR(1) noise of variance 1, and its exponent."""
    rng = np.random.default_rng(seed)
    exponent = 2j * np.pi / period
    phases = rng.uniform(0, 2 * np.pi, site_count)
    wave = np.exp(exponent * np.arange(time_count)[:, None] + 1j * phases).real
    return amplitude * wave + 0.6 * make_ar1_noise(rng, time_count, site_count, 0.8), np.array([exponent])


def simulate_ginzburg_landau(seed, noise):
    source = ct.create("source", "ginzburg-landau", n_samples=2000, seed=seed, noise=noise)
    return source.sample().to_numpy(), source.step * source.eigenvalues(1)


CASES = {
    "two waves, noise 0.1": lambda seed: simulate_two_waves(seed, 0.1),
    "two waves, noise 1": lambda seed: simulate_two_waves(seed, 1),
    "two waves at one probe, noise 0.3": lambda seed: simulate_two_waves(seed, 0.3, site_count=1),
    "forced oscillator, noise 0.5": lambda seed: simulate_forced_oscillator(seed, 0.5),
    "a steady cycle of amplitude 3 in red noise": lambda seed: simulate_cycle_in_red_noise(seed, 3),
    "a steady cycle of amplitude 0.6 in red noise": lambda seed: simulate_cycle_in_red_noise(seed, 0.6),
    "Ginzburg–Landau, no noise": lambda seed: simulate_ginzburg_landau(seed, 0),
    "Ginzburg–Landau, noise 0.3": lambda seed: simulate_ginzburg_landau(seed, 0.3),
    "Ginzburg–Landau, noise 1": lambda seed: simulate_ginzburg_landau(seed, 1),
}


def compute_exponents(result):
    """Return growth rate + i · angular frequency, both per step, which is the logarithm of a DMD eigenvalue."""
    return result.growth_rates.to_numpy() + 2j * np.pi * result.frequencies.to_numpy()


def fit_pydmd_variants(field, rank):
    """Return the exponents of each variant of PyDMD. All but the default use `rank`, the true rank if there is one."""
    import pydmd

    def fit_exponents(model, *arguments):
        with contextlib.suppress(ValueError, np.linalg.LinAlgError):
            eigenvalues = model.fit(field.T, *arguments).eigs.astype(complex)
            # Only BOPDMD takes the sample times, and its eigenvalues are already continuous-time exponents.
            return eigenvalues if arguments else np.log(eigenvalues)
        return np.array([np.inf])

    models = {
        "PyDMD": pydmd.DMD(),
        "total least squares": pydmd.DMD(svd_rank=rank, tlsq_rank=rank),
        "forward-backward": pydmd.FbDMD(svd_rank=rank),
        "subspace": pydmd.SubspaceDMD(svd_rank=rank),
        "Hankel": pydmd.HankelDMD(svd_rank=rank, d=max(300 // field.shape[1] // 3, 2)),
    }
    exponents = {name: fit_exponents(model) for name, model in models.items()}
    exponents["optimized"] = fit_exponents(pydmd.BOPDMD(svd_rank=rank), np.arange(len(field), dtype=float))
    return exponents


def compute_mean_squared_distance(estimates, expected):
    """Return the mean squared distance from each `expected` exponent to the nearest of the `estimates`."""
    return np.mean(abs(estimates[:, None] - expected).min(axis=0) ** 2)


def measure_accuracy(trial_count):
    """Tabulate the root mean square distance from each true exponent to the nearest estimate."""
    rows = []
    for name, simulate_case in CASES.items():
        squared_errors = []
        for field, expected in map(simulate_case, range(trial_count)):
            estimates = {"Chronotope": compute_exponents(ct.decompose(field, "dmd"))}
            if importlib.util.find_spec("pydmd"):
                rank = 10 if np.iscomplexobj(field) else 2 * len(expected)
                estimates |= fit_pydmd_variants(field, rank)
            squared_errors.append(
                {method: compute_mean_squared_distance(exponents, expected) for method, exponents in estimates.items()}
            )
        errors = pd.DataFrame(squared_errors).mean() ** 0.5
        row = {"case": name, "Chronotope": errors.pop("Chronotope")}
        if len(errors):
            row["PyDMD"] = errors.pop("PyDMD")
            row["its best variant"] = errors.idxmin()
            row["that one's error"] = errors.min()
        rows.append(row)
    return pd.DataFrame(rows)


def compare_with_pyspod():
    """Tabulate the largest differences from PySPOD in three eigenvalues and patterns, at equal settings."""
    from pyspod.spod.standard import Standard

    # PySPOD accepts only real fields.
    fields = {
        "oscillator": simulate_forced_oscillator(0, 0.5)[0],
        "Ginzburg–Landau": simulate_ginzburg_landau(0, 0.1)[0].real,
    }
    settings = {"n_dft": 64, "time_step": 1, "n_space_dims": 1, "n_variables": 1, "overlap": 50, "n_modes_save": 3}
    window = np.hamming(64)
    rows = []
    for name, field in fields.items():
        site_count = field.shape[1]
        result = ct.decompose(field, "spod", block=64, n_modes=3)
        with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(io.StringIO()):
            reference = Standard(settings | {"savedir": directory}).fit([field[..., None].copy()])
            patterns = np.array([reference.get_modes_at_freq(index)[:, 0].T for index in range(33)]).reshape(33, 3, -1)
        # PySPOD returns a power spectrum, summed over sites. Chronotope returns a density, averaged over sites.
        density = reference.eigs[:, :3].real * window.sum() ** 2 / (window @ window) / site_count
        cosines = abs(np.sum(patterns.conj() * result.spatial_patterns.to_numpy(), axis=2)) / site_count**0.5
        rows.append(
            {
                "field": name,
                "eigenvalues": float(abs(density / result.eigenvalues - 1).max()),
                "patterns": abs(1 - cosines).max(),
            }
        )
    return pd.DataFrame(rows)


def plot_el_nino_cycle(output_directory):
    sst = ct.read(KAPLAN_PATH)
    result = ct.decompose(sst, "mssa").koopman()
    print(result, result.significance().to_numpy(), sep="\n")
    write_file(output_directory / "life_cycle.png", ct.plots.cycle(result.composite(sst, 1)))


def main(output_directory):
    warnings.simplefilter("ignore")
    if QUICK:
        for name in list(CASES)[1:]:
            del CASES[name]
    write_table(output_directory / "accuracy", measure_accuracy(1 if QUICK else 10))
    if importlib.util.find_spec("pyspod"):
        write_table(output_directory / "spod", compare_with_pyspod())
    if KAPLAN_PATH.exists() and not QUICK:
        plot_el_nino_cycle(output_directory)


if __name__ == "__main__":
    main(Path(next((argument for argument in sys.argv[1:] if argument != "--quick"), "out/oscillations")))
