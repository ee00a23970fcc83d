"""Measures the coverage of 90% intervals of frequencies and growth rates, and the rate of false frequencies.

Every record has a random length, width and parameters. An interval is the estimate ± 1.645 standard errors.
Rates are in percent, with their standard errors.
"""

import warnings
from typing import NamedTuple

import numpy as np
import scipy.signal
import scipy.stats
import xarray as xr
from reporting import FIRST_SEED, format_rate, parse_record_count, print_table

import chronotope as ct

INTERVAL_HALF_WIDTH = scipy.stats.norm.ppf(0.95)
"""The half-width of a 90% interval, in standard errors."""
CLAIM_THRESHOLD = 3
"""A frequency is false if it is more than this many standard errors from 0 and from every true frequency."""
MAX_MATCH_DISTANCE = 0.3
"""A true exponent is found if an estimate differs from it by less than this fraction of its modulus."""
BURN_IN = 2000


class Record(NamedTuple):
    data: object
    exponents: list[complex]
    """The true growth rates + i · angular frequencies per unit of time, without those of the noise."""


def draw_log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_shape(rng):
    """Return a length of 200 to 1,000 and a width of 1 to 24."""
    return round(draw_log_uniform(rng, 200, 1000)), round(draw_log_uniform(rng, 1, 24))


def draw_angular_frequency(rng):
    return 2 * np.pi / draw_log_uniform(rng, 6, 40)


def draw_pattern(rng, width):
    return rng.uniform(0.5, 1.5, width) * np.exp(2j * np.pi * rng.random(width))


def make_white_noise(rng, shape):
    return draw_log_uniform(rng, 0.1, 0.7) * rng.standard_normal(shape)


def make_red_noise(rng, shape):
    """Return AR(1) noise with a coefficient of 0.5 to 0.9 and a standard deviation of 0.1 to 0.7."""
    coefficient = rng.uniform(0.5, 0.9)
    innovations = make_white_noise(rng, (BURN_IN + shape[0], shape[1]))
    return scipy.signal.lfilter([np.sqrt(1 - coefficient**2)], [1, -coefficient], innovations, axis=0)[BURN_IN:]


def make_wave(rng, times, width, exponent):
    """Return a wave (time, site) whose largest amplitude is about 1."""
    series = np.exp(exponent * times)
    return np.outer(series / abs(series).max(), draw_pattern(rng, width)).real


def make_forced_wave(rng, length, width, exponent):
    """Return a stationary, randomly forced oscillator (time, site) with an amplitude of about 1."""
    forcing = rng.standard_normal((BURN_IN + length, 2)) @ [1, 1j]
    state = scipy.signal.lfilter([1], [1, -np.exp(exponent)], forcing)[BURN_IN:]
    return np.outer(state / state.std(), draw_pattern(rng, width)).real


def draw_forced_exponent(rng):
    return draw_angular_frequency(rng) * (1j - rng.uniform(0.1, 0.3))


def simulate_noise(rng, make_noise):
    return Record(make_noise(rng, draw_shape(rng)), [])


def simulate_random_walks(rng):
    return Record(rng.standard_normal(draw_shape(rng)).cumsum(axis=0), [])


def simulate_wave(rng, make_noise, e_foldings=(0, 0), peak=1):
    """Simulate a wave of amplitude `peak` whose growth over the record is in the range `e_foldings`."""
    length, width = draw_shape(rng)
    exponent = rng.uniform(*e_foldings) / length + 1j * draw_angular_frequency(rng)
    wave = peak * make_wave(rng, np.arange(length), width, exponent)
    return Record(wave + make_noise(rng, (length, width)), [exponent])


def simulate_forced_oscillator(rng, make_noise):
    length, width = draw_shape(rng)
    exponent = draw_forced_exponent(rng)
    return Record(make_forced_wave(rng, length, width, exponent) + make_noise(rng, (length, width)), [exponent])


def simulate_transient_and_cycle(rng, make_noise, is_oscillating=True):
    length, width = draw_shape(rng)
    times = np.arange(length)
    cycle_exponent = 2j * np.pi / rng.uniform(20, 45)
    transient_exponent = -1 / rng.uniform(10, 40) + is_oscillating * 2j * np.pi / rng.uniform(6, 14)
    transient = draw_log_uniform(rng, 5, 30) * make_wave(rng, times, width, transient_exponent)
    values = make_wave(rng, times, width, cycle_exponent) + transient + make_noise(rng, (length, width))
    return Record(values, [cycle_exponent, transient_exponent])


def simulate_cycle_and_trend(rng):
    values, exponents = simulate_wave(rng, make_red_noise)
    trend = np.outer(np.linspace(-1, 1, len(values)), rng.standard_normal(values.shape[1]))
    return Record(values + trend, exponents)


def simulate_wide_seasonal_field(rng):
    """Simulate 8 to 20 cycles of 12 steps at 200 to 1,000 sites, in red noise whose variance follows the cycle."""
    times = np.arange(12 * rng.integers(8, 21))
    width = round(draw_log_uniform(rng, 200, 1000))
    exponent = 2j * np.pi / 12
    cycle = make_wave(rng, times, width, exponent)
    site_scales = rng.lognormal(size=width)
    noise = site_scales * cycle.clip(0) * make_red_noise(rng, cycle.shape)
    return Record(cycle + noise, [exponent])


def simulate_ensemble(rng, is_forced):
    """Simulate 3 to 8 runs that share an exponent and a pattern, but not a phase."""
    length, width = draw_shape(rng)
    run_length = length // 2
    run_count = rng.integers(3, 9)
    if is_forced:
        exponent = draw_forced_exponent(rng)
        values = make_forced_wave(rng, 2 * run_count * run_length, width, exponent)
        values += make_white_noise(rng, values.shape)
    else:
        exponent = 1j * draw_angular_frequency(rng)
        values = make_wave(rng, np.arange(2 * run_count * run_length), width, exponent)
        values += make_red_noise(rng, values.shape)
    return Record(np.split(values, 2 * run_count)[::2], [exponent])


def simulate_uneven_times(rng, make_noise, is_forced=False):
    """Simulate a forced or slowly changing wave, at random times or with a change of step."""
    length, width = draw_shape(rng)
    if rng.random() < 0.5:
        ticks = np.cumsum(rng.integers(3, 18, length))
    else:
        ticks = np.cumsum(np.where(np.arange(length) < rng.uniform(0.3, 0.7) * length, 10, rng.integers(11, 16)))
    times = ticks / 10
    if is_forced:
        exponent = draw_forced_exponent(rng)
        wave = make_forced_wave(rng, ticks[-1] + 1, width, exponent / 10)[ticks]
    else:
        exponent = rng.uniform(-2, 2) / length + 1j * draw_angular_frequency(rng)
        wave = make_wave(rng, times, width, exponent)
    values = wave + make_noise(rng, (length, width))
    return Record(xr.DataArray(values, {"time": times}, ("time", "x")), [exponent])


def simulate_two_forced_oscillators(rng):
    length, width = draw_shape(rng)
    exponents = [draw_forced_exponent(rng) / 2]
    exponents.append(exponents[0] * rng.uniform(1.5, 3))
    waves = sum(make_forced_wave(rng, length, width + 3, exponent) for exponent in exponents)
    return Record(waves + make_white_noise(rng, waves.shape), exponents)


FAMILIES = {
    "white noise": lambda rng: simulate_noise(rng, make_white_noise),
    "red noise": lambda rng: simulate_noise(rng, make_red_noise),
    "random walks": simulate_random_walks,
    "cycle, white noise": lambda rng: simulate_wave(rng, make_white_noise),
    "cycle, red noise": lambda rng: simulate_wave(rng, make_red_noise),
    "cycle and trend, red noise": simulate_cycle_and_trend,
    "forced oscillator, white noise": lambda rng: simulate_forced_oscillator(rng, make_white_noise),
    "forced oscillator, red noise": lambda rng: simulate_forced_oscillator(rng, make_red_noise),
    "growth, white noise": lambda rng: simulate_wave(rng, make_white_noise, (1, 8), peak=5),
    "growth, red noise": lambda rng: simulate_wave(rng, make_red_noise, (1, 8), peak=5),
    "decay, white noise": lambda rng: simulate_wave(rng, make_white_noise, (-12, -1), peak=5),
    "decay, red noise": lambda rng: simulate_wave(rng, make_red_noise, (-12, -1), peak=5),
    "transient and cycle, white noise": lambda rng: simulate_transient_and_cycle(rng, make_white_noise),
    "transient and cycle, red noise": lambda rng: simulate_transient_and_cycle(rng, make_red_noise),
    "spin-up and cycle, red noise": lambda rng: simulate_transient_and_cycle(rng, make_red_noise, is_oscillating=False),
    "ensemble, cycle": lambda rng: simulate_ensemble(rng, is_forced=False),
    "ensemble, forced oscillator": lambda rng: simulate_ensemble(rng, is_forced=True),
    "uneven times, white noise": lambda rng: simulate_uneven_times(rng, make_white_noise),
    "uneven times, red noise": lambda rng: simulate_uneven_times(rng, make_red_noise),
    "uneven times, forced oscillator": lambda rng: simulate_uneven_times(rng, make_white_noise, is_forced=True),
    "two forced oscillators": simulate_two_forced_oscillators,
    "wide field, seasonal noise": simulate_wide_seasonal_field,
}
KOOPMAN_FAMILIES = [
    "white noise",
    "red noise",
    "random walks",
    "cycle, red noise",
    "forced oscillator, white noise",
    "transient and cycle, white noise",
]


class Outcome(NamedTuple):
    """The fractions of one record's true exponents that were found and covered, or NaN where there are none."""

    found: float
    frequency_covered: float
    growth_rate_covered: float
    has_false_frequency: bool
    has_frequency: bool


def compute_mean(values):
    return np.mean(values) if len(values) else np.nan


def score_result(result, exponents, method):
    """Compare the `Oscillations` in `result`, which `method` gave, with the true `exponents`."""
    frequencies = 2 * np.pi * result.frequencies.to_numpy()
    frequency_errors = 2 * np.pi * result.frequency_errors.to_numpy()
    growth_rates = result.growth_rates.to_numpy()
    growth_rate_errors = result.growth_rate_errors.to_numpy()
    found = []
    frequency_covered = []
    growth_rate_covered = []
    for exponent in exponents:
        frequency_offsets = abs(frequencies - exponent.imag)
        growth_rate_offsets = abs(growth_rates - exponent.real)
        # A mode without a growth rate is matched only if no mode with one is near.
        max_distance = MAX_MATCH_DISTANCE * abs(exponent)
        distances = np.hypot(frequency_offsets, np.nan_to_num(growth_rate_offsets, nan=max_distance / 2))
        index = distances.argmin()
        found.append(distances[index] < max_distance)
        if found[-1] and exponent.imag:
            frequency_covered.append(frequency_offsets[index] <= INTERVAL_HALF_WIDTH * frequency_errors[index])
        if found[-1] and np.isfinite(growth_rates[index]):
            growth_rate_covered.append(growth_rate_offsets[index] <= INTERVAL_HALF_WIDTH * growth_rate_errors[index])
    # The harmonics of a cycle are Koopman frequencies too, and a kernel method finds them or their aliases.
    true_frequencies = [0, *np.imag(exponents)]
    if method in ("nlsa", "vsa"):
        harmonics = np.outer(np.arange(2, 6), np.imag(exponents)).ravel()
        true_frequencies += list(np.abs(np.angle(np.exp(1j * harmonics))))
    offsets = abs(frequencies[:, None] - true_frequencies).min(axis=1)
    has_false_frequency = bool(np.any(offsets > CLAIM_THRESHOLD * frequency_errors))
    fractions = map(compute_mean, (found, frequency_covered, growth_rate_covered))
    return Outcome(*fractions, has_false_frequency, bool(frequencies.any()))


def simulate_record(family, seed):
    return FAMILIES[family](np.random.default_rng([seed, *family.encode()]))


def fit_oscillations(data, method):
    result = ct.decompose(data, method, workers=1)
    return result if method == "dmd" else result.koopman()


def measure_family(family, method, record_count):
    """Return the table row of one `family` and `method`."""
    records = (simulate_record(family, FIRST_SEED + index) for index in range(record_count))
    outcomes = [score_result(fit_oscillations(data, method), exponents, method) for data, exponents in records]
    return [family, *map(format_rate, zip(*outcomes, strict=True))]


def main():
    record_count = parse_record_count(__doc__, default=100)
    warnings.simplefilter("ignore")
    header = ["Family", "Found", "Frequency covered", "Growth rate covered", "False frequency", "Any frequency"]
    print_table("DMD", header, (measure_family(family, "dmd", record_count) for family in FAMILIES))
    for method, relative_cost in {"mssa": 1, "nlsa": 4, "vsa": 10}.items():
        count = max(record_count // relative_cost, 1)
        rows = (measure_family(family, method, count) for family in KOOPMAN_FAMILIES)
        print_table(f"koopman() of {method.upper()}, on {count} records per family", header, rows)


if __name__ == "__main__":
    main()
