"""Measures the coverage of the intervals of a coarse model, and the verdicts of the Chapman–Kolmogorov test.

The expected values are those of the exact chain that generated each record, at the same lag.
"""

import bisect
import itertools
import warnings

import numpy as np
import scipy.linalg
import scipy.signal
from reporting import format_rate, parse_record_count, print_table

import chronotope as ct

FIRST_SEED = 1000
QUANTITIES = ("timescales", "populations", "mfpt", "rates")
SERIES_KINDS = ("Gaussian, one column", "Gaussian, two columns", "white noise", "two noisy wells")


def make_diffusion(energies):
    """Return the transition matrix of a continuous-time walk on a line of `energies`, over four time units."""
    rates = np.diag(np.exp(-np.diff(energies) / 2), 1) + np.diag(np.exp(np.diff(energies) / 2), -1)
    return scipy.linalg.expm(4 * (rates - np.diag(rates.sum(axis=1)))).clip(0)


def make_blocks(coarse_matrix, block_size=5):
    """Return a chain that moves among blocks by `coarse_matrix`, and at random within each."""
    coarse_matrix = np.array(coarse_matrix)
    coarse_matrix += np.diag(1 - coarse_matrix.sum(axis=1))
    inner = np.random.default_rng(0).dirichlet(np.full(block_size, 3), block_size)
    return np.kron(coarse_matrix, inner)


AXIS = np.linspace(-1, 1, 30)
TWO_WELLS = make_diffusion(2 * np.cos(2 * np.pi * AXIS) + 0.4 * AXIS)
THREE_WELLS = make_diffusion(-1.8 * np.cos(3 * np.pi * AXIS) + 0.5 * AXIS)
CYCLE = make_blocks([[0, 0.02, 0.002], [0.002, 0, 0.01], [0.04, 0.004, 0]])
RARE_SET = make_blocks([[0, 0.02, 0.0003], [0.02, 0, 0.0003], [0.005, 0.005, 0]])

# Each family is (transition matrix, sets, lag, reversible, runs, steps in a run).
FAMILIES = {
    "two wells": (TWO_WELLS, 2, 1, True, 1, 20_000),
    "two wells, 25 crossings": (TWO_WELLS, 2, 2, False, 1, 3000),
    "two wells, 200 short runs": (TWO_WELLS, 2, 2, True, 200, 100),
    "three wells, lag 5": (THREE_WELLS, 3, 5, True, 1, 20_000),
    "irreversible cycle": (CYCLE, 3, 3, False, 1, 20_000),
    "a set with 6 visits": (RARE_SET, 3, 2, True, 1, 20_000),
}


def simulate_runs(matrix, run_count, step_count, rng):
    """Return sequences of states, each from a uniformly random start."""
    cumulative = np.cumsum(matrix, axis=1)[:, :-1].tolist()
    runs = []
    for draws in rng.random((run_count, step_count)).tolist():
        states = [int(rng.integers(len(matrix)))]
        for draw in draws[1:]:
            states.append(bisect.bisect(cumulative[states[-1]], draw))
        runs.append(np.array(states))
    return runs


def decompose_labels(runs, lag, reversible):
    return ct.decompose(ct.MarkovChain.from_labels(runs, lag, reversible=reversible), workers=1, progress=False)


def measure_coverage(model, exact_model, lag):
    """Return the fraction of each quantity's entries whose interval holds the value of `exact_model`."""
    overlaps = exact_model.memberships.rename(set="exact_set").dot(model.memberships.fillna(0))
    order = overlaps.argmax("set").to_numpy()
    fractions = []
    for name, scale in zip(QUANTITIES, (lag, 1, lag, 1 / lag), strict=True):
        estimate = getattr(model, name)
        estimate = estimate.isel({dim: order for dim in estimate.dims if dim != "mode"})
        expected = scale * getattr(exact_model, name).to_numpy()
        is_covered = (estimate["lower"].to_numpy() <= expected) & (expected <= estimate["upper"].to_numpy())
        fractions.append(is_covered[expected > 0].mean())
    return fractions


def measure_markov_families(record_count):
    """Yield a table row for each family: the coverages, and the rate at which the test fails."""
    for name, (matrix, set_count, lag, reversible, run_count, step_count) in FAMILIES.items():
        exact_model = ct.decompose(ct.MarkovChain(np.linalg.matrix_power(matrix, lag))).coarse_grain(set_count)
        outcomes = []
        for seed in range(FIRST_SEED, FIRST_SEED + record_count):
            runs = simulate_runs(matrix, run_count, step_count, np.random.default_rng(seed))
            result = decompose_labels(runs, lag, reversible)
            has_failed = not result.run_ck_test(set_count).passed
            outcomes.append([*measure_coverage(result.coarse_grain(set_count), exact_model, lag), has_failed])
        yield name, *map(format_rate, np.transpose(outcomes))


def measure_projections(record_count):
    """Yield a table row for each way of lumping the two wells into two states: the rate at which the test fails."""
    for boundary in (15, 12, 10, 8):
        rates = []
        for step_count in (3000, 20_000):
            outcomes = []
            for seed in range(FIRST_SEED, FIRST_SEED + record_count):
                (states,) = simulate_runs(TWO_WELLS, 1, step_count, np.random.default_rng(seed))
                outcomes.append(not decompose_labels(states < boundary, 1, False).run_ck_test(2).passed)
            rates.append(format_rate(outcomes))
        yield 15 - boundary, *rates


def simulate_series(kind, step_count, rng):
    """Return a series of one `kind`, and its exact slowest time scale in steps."""
    noise = rng.standard_normal((step_count, 2))
    if kind == "white noise":
        return noise, 0
    if kind == "two noisy wells":
        wells = np.cumsum(rng.random(step_count) < 0.02) % 2
        return wells + 0.12 * noise[:, 0], -1 / np.log(0.96)
    timescales = {"Gaussian, one column": [20], "Gaussian, two columns": [10, 3]}[kind]
    columns = [
        scipy.signal.lfilter([1], [1, -np.exp(-1 / timescale)], column)
        for timescale, column in zip(timescales, noise.T, strict=False)
    ]
    return np.column_stack(columns), timescales[0]


def measure_series(record_count):
    """Yield a table row for each kind of series: the coverage, the use of k-means states, and the median estimate."""
    for kind, step_count in itertools.product(SERIES_KINDS, (1000, 5000)):
        outcomes = []
        for seed in range(FIRST_SEED, FIRST_SEED + record_count):
            series, expected = simulate_series(kind, step_count, np.random.default_rng(seed))
            result = ct.timescales(series, [1, 5], workers=1, progress=False).to_dataset().sel(lag=5, mode=1)
            is_covered = result["lower"] <= expected <= result["upper"]
            outcomes.append([is_covered, "k-means" in result.attrs["basis"], result["timescales"]])
        is_covered, has_states, estimates = np.array(outcomes, float).T
        medians = f"{np.median(estimates):.3g} for {expected:.3g}"
        yield kind, step_count, format_rate(is_covered), format_rate(has_states), medians


if __name__ == "__main__":
    warnings.simplefilter("ignore", ct.ChronotopeWarning)
    count = parse_record_count(__doc__, 120)
    print_table("Coverage and false alarms (%)", ("records", *QUANTITIES, "test fails"), measure_markov_families(count))
    header = ("states from the barrier to the cut", "3,000 steps", "20,000 steps")
    print_table("Failures of the test on a projection (%)", header, measure_projections(count // 3))
    header = ("series", "steps", "coverage", "k-means states", "median")
    print_table("The slowest time scale of a series at lag 5 (%)", header, measure_series(count // 2))
