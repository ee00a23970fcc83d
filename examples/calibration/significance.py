"""Calibrate `significance()`: false-alarm rates, power, refusals and `distinct`, on seeded families of records.

Each record has a random length, width and parameters. Rates are in percent, with their standard errors.
"""

import functools
import itertools
import warnings
import zlib

import numpy as np
import scipy.signal
from reporting import FIRST_SEED, format_rate, parse_record_count, print_table

import chronotope as ct

LEVEL = 0.05
SURROGATE_COUNT = 39
"""A Monte Carlo test has exactly the level 5% if this count plus 1 is a multiple of 20."""
MODE_COUNTS = (2, 10, 30)
MAX_VSA_SITES = 6
"""VSA's cost grows with the number of sites."""


def create_generators(family, record_count):
    return [np.random.default_rng([zlib.crc32(family.encode()), FIRST_SEED + index]) for index in range(record_count)]


def draw_log_uniform(rng, low, high):
    return np.exp(rng.uniform(np.log(low), np.log(high)))


def simulate_ar1(rng, shape, coefficient):
    """Return stationary AR(1) noise of unit variance along axis 0."""
    innovations = rng.standard_normal(shape)
    innovations[1:] *= np.sqrt(1 - coefficient**2)
    return scipy.signal.lfilter([1], [1, -coefficient], innovations, axis=0)


def simulate_red_noise(rng, shape):
    return simulate_ar1(rng, shape, rng.uniform(0.3, 0.95))


def correlate_sites(rng, values):
    """Mix the columns of `values`, so that the standard deviations of the components decrease as a power law."""
    site_count = values.shape[1]
    rotation = np.linalg.qr(rng.standard_normal((site_count, site_count)))[0]
    return values * np.arange(1, site_count + 1) ** -rng.uniform(0.3, 1) @ rotation * site_count**0.5


def simulate_correlated_noise(rng, shape):
    return correlate_sites(rng, simulate_red_noise(rng, shape))


def simulate_mixed_noise(rng, shape):
    """Return noise whose components each have their own AR(1) coefficient."""
    coefficients = np.sort(rng.uniform(0, 0.95, shape[1]))[::-1]
    return correlate_sites(rng, np.column_stack([simulate_ar1(rng, shape[0], value) for value in coefficients]))


def add_pattern(rng, shape, series):
    return simulate_correlated_noise(rng, shape) + np.outer(series, rng.standard_normal(shape[1]))


def simulate_trend(rng, shape):
    return add_pattern(rng, shape, np.linspace(0, draw_log_uniform(rng, 3, 30), shape[0]))


def simulate_growth(rng, shape):
    exponents = np.linspace(-rng.uniform(2, 6), 0, shape[0])
    return add_pattern(rng, shape, draw_log_uniform(rng, 3, 30) * np.exp(exponents))


def simulate_ensemble(rng, shape):
    run_count = rng.integers(2, 6)
    return np.split(simulate_correlated_noise(rng, (shape[0] // 2 * run_count, shape[1])), run_count)


NULL_FAMILIES = {
    "white, independent sites": lambda rng, shape: rng.standard_normal(shape),
    "white": lambda rng, shape: correlate_sites(rng, rng.standard_normal(shape)),
    "red, independent sites": simulate_red_noise,
    "red": simulate_correlated_noise,
    "red and white": lambda rng, shape: (
        simulate_correlated_noise(rng, shape) + draw_log_uniform(rng, 0.5, 3) * rng.standard_normal(shape)
    ),
    "mixed memories": simulate_mixed_noise,
    "random walks": lambda rng, shape: correlate_sites(rng, rng.standard_normal(shape).cumsum(axis=0)),
    "red and a trend": simulate_trend,
    "red and growth": simulate_growth,
    "red and decay": lambda rng, shape: simulate_growth(rng, shape)[::-1],
    "ensembles of red": simulate_ensemble,
}


def draw_shape(rng, mode_count):
    return int(draw_log_uniform(rng, 150, 600)), int(draw_log_uniform(rng, mode_count + 1, 100))


def compute_p_values(rng, values, method, mode_count, **options):
    """Return the p-values of a decomposition of `values`, or None if the record is refused.

    The `method` "koopman" stands for the oscillations of MSSA.
    """
    if method == "vsa":
        values = [run[:, :MAX_VSA_SITES] for run in values] if isinstance(values, list) else values[:, :MAX_VSA_SITES]
    settings = {} if method in ("pod", "dmd") else {"delays": int(rng.integers(6, 25))}
    result = ct.decompose(values, "mssa" if method == "koopman" else method, n_modes=mode_count, workers=1, **settings)
    if method == "koopman":
        result = result.koopman()
    try:
        return result.significance(SURROGATE_COUNT, seed=int(rng.integers(2**31)), **options)
    except ct.ChronotopeError:
        return None


def detect_any_mode(p_values):
    return np.nan if p_values is None else bool(p_values.min() <= LEVEL)


def run_null_trial(rng, method, mode_count, family, **options):
    values = NULL_FAMILIES[family](rng, draw_shape(rng, mode_count))
    return detect_any_mode(compute_p_values(rng, values, method, mode_count, **options))


def apply_running_mean(rng, mode_count):
    """Return running means of red noise, and their weights."""
    weights = np.ones(rng.integers(3, 13))
    values = simulate_correlated_noise(rng, draw_shape(rng, mode_count))
    return scipy.signal.convolve(values, weights[:, None], "valid"), weights


def run_prefilter_trial(rng, method, mode_count):
    values, weights = apply_running_mean(rng, mode_count)
    return detect_any_mode(compute_p_values(rng, values, method, mode_count, prefilter=weights))


def run_cycle_trial(rng, method, mode_count):
    """Return whether a mode is significant at a frequency other than those of a steady cycle and its harmonic."""
    shape = draw_shape(rng, mode_count)
    frequencies = np.array([1, 2]) / rng.uniform(8, 24)
    waves = np.exp(2j * np.pi * np.outer(np.arange(shape[0]), frequencies)) * [1, 0.3]
    patterns = draw_log_uniform(rng, 1, 10) * (rng.standard_normal((2, shape[1], 2)) @ [1, 1j])
    p_values = compute_p_values(
        rng, (waves @ patterns).real + simulate_correlated_noise(rng, shape), method, mode_count
    )
    if p_values is None:
        return np.nan
    distances = np.abs(1 / p_values["period"].to_numpy()[:, None] - frequencies).min(axis=1)
    return bool(np.any((p_values.to_numpy() <= LEVEL) & (distances > 1 / shape[0])))


NULL_TRIALS = {
    **{family: functools.partial(run_null_trial, family=family) for family in NULL_FAMILIES},
    "red and steady cycles, other periods": run_cycle_trial,
    "running means, `prefilter` given": run_prefilter_trial,
    'red, `null="ar1"`': functools.partial(run_null_trial, family="red", null="ar1"),
    'white, `null="white"`': functools.partial(run_null_trial, family="white", null="white"),
}


def run_null_trials(name, trials, method, record_count):
    """Return the outcomes (mode count, record) of records that take the `trials` in turn, seeded by `name`."""
    outcomes = []
    for mode_count in MODE_COUNTS:
        records = zip(create_generators(f"{name}{mode_count}", record_count), itertools.cycle(trials))
        outcomes.append([run_trial(rng, method, mode_count) for rng, run_trial in records])
    return outcomes


def format_false_alarms(name, outcomes):
    """Return the table row of `outcomes` (mode count, record), which are NaN where a record was refused."""
    return name, *map(format_rate, outcomes), format_rate(np.ravel(outcomes)), np.isnan(outcomes).sum()


def measure_pod_false_alarms(record_count):
    rows = []
    for name, run_trial in NULL_TRIALS.items():
        rows.append(run_null_trials(name, [run_trial], "pod", record_count))
        yield format_false_alarms(name, rows[-1])
    yield format_false_alarms("all", np.hstack(rows))


def measure_pooled_false_alarms(record_count):
    for method in ("mssa", "dmd", "koopman", "nlsa", "vsa"):
        yield format_false_alarms(method, run_null_trials(method, NULL_TRIALS.values(), method, record_count))


def run_plain_ar1_test(rng, series):
    """Return whether a plain test finds a peak: band means of the periodogram, against AR(1) fitted at lag 1.

    The surrogates' largest statistic allows for the search, in which each octave has an equal share at each width.
    """
    time_count = len(series)

    def fit_coefficients(columns):
        return np.sum(columns[1:] * columns[:-1], axis=0) / np.sum(columns**2, axis=0)

    centred = (series - series.mean())[:, None]
    surrogates = simulate_ar1(rng, (time_count, SURROGATE_COUNT), fit_coefficients(centred)[0])
    columns = np.hstack([centred, surrogates - surrogates.mean(axis=0)])
    bins = np.arange(2, time_count // 2)
    shifts = np.exp(-2j * np.pi * bins / time_count)[:, None]
    ratios = np.abs(np.fft.rfft(columns, axis=0)[bins] * (1 - fit_coefficients(columns) * shifts)) ** 2
    sums = np.pad((ratios / ratios.mean(axis=0)).cumsum(axis=0), ((1, 0), (0, 0)))
    maxima = np.full(columns.shape[1], -np.inf)
    for width in np.unique(np.rint(2 ** np.arange(0, np.log2(len(bins)), 0.5)).astype(int)):
        z_scores = 3 * width**0.5 * (np.cbrt((sums[width:] - sums[:-width]) / width) - 1 + 1 / (9 * width))
        highest = bins[width - 1 :]
        log_odds = z_scores * np.abs(z_scores) / 2 + np.log(width / highest)[:, None]
        is_searched = highest <= 3 * bins[: len(highest)]
        maxima = np.maximum(maxima, log_odds[is_searched].max(axis=0, initial=-np.inf))
    return np.mean(maxima >= maxima[0]) <= LEVEL


def simulate_sinusoid(rng, time_count, period):
    return np.cos(2 * np.pi * (np.arange(time_count) / period + rng.random()))


def simulate_resonance(rng, time_count, period):
    """Return a randomly forced oscillator whose amplitude decays by a factor of e in half a period to two periods."""
    pole = np.exp((2j * np.pi - 1 / draw_log_uniform(rng, 0.5, 2)) / period)
    return scipy.signal.lfilter([1], [1, -pole], rng.standard_normal((2 * time_count, 2)) @ [1, 1j])[time_count:].real


def simulate_wave_packets(rng, time_count, period):
    offsets = np.arange(time_count)[:, None] - rng.uniform(0, time_count, 8)
    return np.sum(np.exp(-np.square(offsets / (1.5 * period))) * np.cos(2 * np.pi * offsets / period), axis=1)


SIGNALS = {"sinusoid": simulate_sinusoid, "resonance": simulate_resonance, "wave packets": simulate_wave_packets}


def run_power_trial(rng, signal_name, noise_std):
    """Return whether each test detects a signal of unit variance in one series. A refusal is a miss."""
    time_count = draw_shape(rng, 1)[0]
    signal = SIGNALS[signal_name](rng, time_count, draw_log_uniform(rng, 4, time_count / 8))
    series = signal / signal.std() + noise_std * simulate_red_noise(rng, time_count)
    p_values = compute_p_values(rng, series[:, None], "pod", 1)
    return detect_any_mode(p_values) is True, run_plain_ar1_test(rng, series)


def measure_power(record_count):
    for name in SIGNALS:
        for noise_std in (4, 2, 1, 0.1, 0):
            outcomes = np.array(
                [run_power_trial(rng, name, noise_std) for rng in create_generators(name, record_count)]
            )
            differences = outcomes @ [1, -1]
            yield name, noise_std, *map(format_rate, outcomes.T), format_rate(differences)


def measure_plain_false_alarms(record_count):
    for white_std in (0, 1):
        outcomes = []
        for rng in create_generators("plain", record_count):
            time_count = draw_shape(rng, 1)[0]
            series = simulate_red_noise(rng, time_count) + white_std * rng.standard_normal(time_count)
            outcomes.append(run_plain_ar1_test(rng, series))
        yield white_std, format_rate(outcomes)


def simulate_cascade(rng, time_count):
    """Return an AR(2) series with two positive poles."""
    return scipy.signal.lfilter([1], [1, -rng.uniform(0.1, 0.5)], simulate_red_noise(rng, time_count))


def simulate_ar1_sum(rng, time_count):
    slow_series = simulate_ar1(rng, time_count, rng.uniform(0.9, 0.98))
    return slow_series + draw_log_uniform(rng, 0.5, 2) * simulate_ar1(rng, time_count, rng.uniform(0.3, 0.7))


def measure_two_memories(record_count):
    for name, simulate in {"AR(2) with real poles": simulate_cascade, "sum of two AR(1)": simulate_ar1_sum}.items():
        for null in ("ar1+white", "arma"):
            p_values = (
                compute_p_values(rng, simulate(rng, draw_shape(rng, 1)[0])[:, None], "pod", 1, null=null)
                for rng in create_generators("wider", record_count)
            )
            yield name, null, format_rate(map(detect_any_mode, p_values))


def run_false_prefilter_trial(rng):
    """Return whether a running mean that was never applied is refused."""
    values = simulate_correlated_noise(rng, draw_shape(rng, 2))
    return compute_p_values(rng, values, "pod", 2, prefilter=np.ones(rng.integers(2, 13))) is None


def measure_refusals(record_count):
    generators = create_generators("refusals", record_count)
    is_refused = [compute_p_values(rng, apply_running_mean(rng, 2)[0], "pod", 2) is None for rng in generators]
    yield "running means of 3 to 12 samples, no `prefilter`", format_rate(is_refused)
    is_refused = map(run_false_prefilter_trial, create_generators("refusals", record_count))
    yield "a `prefilter` of 2 to 12 samples that was not applied", format_rate(is_refused)


def run_distinct_trial(rng, variance_ratio, coefficient):
    """Return whether mode 1 is `distinct`, where the first two variances have the ratio `variance_ratio`."""
    time_count, site_count = draw_shape(rng, 2)
    deviations = np.append([variance_ratio**0.5, 1], 0.5 / np.arange(1, site_count - 1))
    values = simulate_ar1(rng, (time_count, site_count), coefficient) * deviations
    return bool(ct.decompose(values, "pod", n_modes=2, workers=1).significance(1, workers=1)["distinct"][0])


def measure_distinct(record_count):
    for coefficient in (0, 0.5, 0.9):
        outcomes = [
            [run_distinct_trial(rng, ratio, coefficient) for rng in create_generators("distinct", record_count)]
            for ratio in (1, 2, 4)
        ]
        yield coefficient, *map(format_rate, outcomes)


def main():
    record_count = parse_record_count(__doc__, default=30)
    warnings.simplefilter("ignore", ct.ChronotopeWarning)
    header = ["Noise", *(f"{count} modes" for count in MODE_COUNTS), "All", "Refused records"]
    print_table("False alarms of POD", header, measure_pod_false_alarms(record_count))
    print_table(
        "False alarms of other methods, over all families", header, measure_pooled_false_alarms(2 * record_count)
    )
    header = ["Signal", "Noise", "`significance()`", "Plain AR(1) test", "Difference"]
    print_table("Power", header, measure_power(3 * record_count))
    header = ["White noise added to red", "False alarms"]
    print_table("The plain AR(1) test", header, measure_plain_false_alarms(20 * record_count))
    print_table("Noise with two memories", ["Noise", "Null", "False alarms"], measure_two_memories(3 * record_count))
    print_table("Refusals", ["Record", "Refused"], measure_refusals(2 * record_count))
    header = ["AR(1) coefficient", "Equal variances", "Ratio of 2", "Ratio of 4"]
    print_table("Distinct first modes", header, measure_distinct(3 * record_count))


if __name__ == "__main__":
    main()
