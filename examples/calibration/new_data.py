"""Report the coverage of errors of patterns, the false alarms of MCA, and the accuracy of DMD with control."""

import warnings

import numpy as np
import scipy.linalg
import scipy.signal
from pydmd import DMDc
from reporting import FIRST_SEED, format_rate, parse_record_count, print_table

import chronotope as ct

POSITIONS = np.linspace(0, np.pi, 60, endpoint=False) + np.pi / 120
PATTERNS = np.array([[2.0], [1.1]]) * np.sqrt(2) * np.cos(np.outer([1, 3], POSITIONS))
"""Two orthogonal patterns, for one standard deviation of their series."""


def draw_red_noise(rng, shape, autocorrelation):
    """Draw stationary AR(1) series (time, series) of variance 1."""
    innovations = rng.standard_normal(shape)
    innovations[1:] *= np.sqrt(1 - autocorrelation**2)
    return scipy.signal.lfilter([1], [1, -autocorrelation], innovations, axis=0)


def measure_pattern_coverage(rng, time_count, autocorrelation, noise_std):
    """Return whether the 90% intervals cover the truth: for each pattern's cells, the first eigenvalue, and slopes."""
    series = draw_red_noise(rng, (time_count, 2), autocorrelation)
    field = series @ PATTERNS + noise_std * draw_red_noise(rng, (time_count, len(POSITIONS)), autocorrelation)
    result = ct.decompose(field, "pod", n_modes=2, workers=1)
    bounds = result.bootstrap_patterns()
    variances = np.mean(PATTERNS**2, axis=1) + noise_std**2 / len(POSITIONS)
    expected = PATTERNS * np.sqrt(variances / np.mean(PATTERNS**2, axis=1))[:, None]
    expected = expected * np.sign(np.vecdot(expected, result.spatial_patterns.to_numpy()))[:, None]
    is_covered = (bounds["lower"] <= expected) & (expected <= bounds["upper"])
    eigenvalue_is_covered = abs(result.eigenvalues[0] - variances[0]) < 1.645 * result.sampling_errors[0]
    other = result.modes[0].to_numpy()[:, None] + draw_red_noise(rng, (time_count, 30), autocorrelation)
    regression = result.regress(other).sel(mode=1)
    slope_is_covered = abs(regression["slope"] - 1) < 1.645 * regression["error"]
    return [*is_covered.mean("space").to_numpy(), eigenvalue_is_covered, slope_is_covered.mean()]


def draw_smooth_field(rng, time_count, site_count, autocorrelation):
    """Draw red noise whose variance falls with the wavenumber."""
    wavenumbers = np.arange(site_count)
    patterns = np.cos(np.outer(wavenumbers, np.linspace(0, np.pi, site_count))) / (1 + wavenumbers[:, None] / 3)
    return draw_red_noise(rng, (time_count, site_count), autocorrelation) @ patterns


def measure_mca_rejections(rng, time_count, site_count, autocorrelation):
    """Return whether p ≤ 0.05: for unrelated fields, and for the first and the second pair of fields with one link."""
    left, right = (draw_smooth_field(rng, time_count, site_count, autocorrelation) for _ in range(2))
    link = 2 * draw_red_noise(rng, (time_count, 1), autocorrelation) * np.sin(np.linspace(0, 9, site_count))
    unrelated, linked = (
        ct.decompose({"left": left + shared, "right": right + shared}, n_modes=2, workers=1).significance().to_numpy()
        for shared in (0, link)
    )
    return [unrelated[0] <= 0.05, *(linked <= 0.05)]


def measure_control_errors(rng, site_count, time_count, noise, forcing):
    """Return the mean eigenvalue error of DMD with control, and that of PyDMD's DMDc, which is given the true rank."""
    multipliers = rng.uniform(0.85, 0.98, 2) * np.exp(1j * rng.uniform([0.1, 0.5], [0.4, 1.0]))
    transition = scipy.linalg.block_diag(*([[item.real, item.imag], [-item.imag, item.real]] for item in multipliers))
    inputs = draw_red_noise(rng, (time_count, 2), 0.9)
    drive = inputs @ rng.standard_normal((2, 4)) + forcing * rng.standard_normal((time_count, 4))
    states = np.zeros((time_count, 4))
    for time in range(time_count - 1):
        states[time + 1] = states[time] @ transition + drive[time]
    field = states @ rng.standard_normal((4, site_count))
    field += noise * field.std() * rng.standard_normal(field.shape)

    result = ct.decompose({"state": field, "inputs": inputs}, "dmd", workers=1)
    estimates = np.exp(result.growth_rates + 2j * np.pi * result.frequencies).to_numpy()
    rival = DMDc(svd_rank=4, svd_rank_omega=6)
    with warnings.catch_warnings(action="ignore"):
        # Inputs as large as the field survive the truncation of the joint SVD.
        rival.fit(field.T, np.linalg.norm(field.std(axis=0)) * inputs[:-1].T)
    errors = [np.abs(values[:, None] - multipliers).min(axis=0).mean() for values in (estimates, rival.eigs)]
    return [*errors, len(estimates) == len(multipliers)]


def measure_family(measure, arguments, record_count):
    seeds = range(FIRST_SEED, FIRST_SEED + record_count)
    return np.array([measure(np.random.default_rng(seed), *arguments) for seed in seeds], float).T


def main():
    record_count = parse_record_count(__doc__, 200)
    print_table(
        "Coverage of 90% intervals under red noise (%)",
        ["times", "autocorrelation", "noise", "pattern 1", "pattern 2", "eigenvalue 1", "slopes"],
        (
            [*family, *map(format_rate, measure_family(measure_pattern_coverage, family, record_count))]
            for family in [(65, 0.2, 1), (300, 0.7, 1), (300, 0.7, 3), (600, 0.9, 1), (300, 0.95, 1)]
        ),
    )
    print_table(
        "Pairs of MCA with p ≤ 0.05 (%)",
        ["times", "sites", "autocorrelation", "unrelated fields", "one link: pair 1", "one link: pair 2"],
        (
            [*family, *map(format_rate, measure_family(measure_mca_rejections, family, 2 * record_count))]
            for family in [(50, 200, 0.3), (120, 40, 0.8), (300, 40, 0.95)]
        ),
    )
    rows = []
    for family in [(4, 500, 0.1, 0), (30, 300, 0.1, 0), (30, 1000, 0.3, 0), (30, 1000, 0.3, 0.3)]:
        errors, rival_errors, has_true_rank = measure_family(measure_control_errors, family, max(record_count // 5, 1))
        means = errors.mean(), rival_errors.mean()
        rows.append(
            [*family, *(f"{mean:.2g}" for mean in means), f"{means[0] / means[1]:.2f}", format_rate(has_true_rank)]
        )
    header = ["sites", "times", "noise", "forcing", "Chronotope", "PyDMD", "ratio", "true count (%)"]
    print_table("Mean error of the eigenvalues, with red inputs", header, rows)


if __name__ == "__main__":
    main()
