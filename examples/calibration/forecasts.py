"""Measures the coverage and the skill of default forecasts on seeded families: `python forecasts.py [--records N]`.

Each record has a random length, number of sites, number of steps and parameters. It is a known signal plus AR(1) noise,
so the ideal forecast, which knows the signal and the AR(1) coefficient, is the reference for skill.
"""

import functools
import warnings
import zlib
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from reporting import FIRST_SEED, format_rate, parse_record_count, print_table
from scipy.signal import lfilter

import chronotope as ct

MEMBER_COUNT = 200
SPIN_UP_LENGTH = 100


class Record(NamedTuple):
    """Training data, with the later values and their ideal forecast, both shaped (lead, run, site)."""

    training: ct.Field
    future: np.ndarray
    ideal_forecast: np.ndarray


def generate_record(
    rng,
    *,
    coefficients=(0, 0.9),
    periods=None,
    slopes=(0, 0),
    log_changes=None,
    relaxes=False,
    jump_ages=None,
    seasonal_variance=False,
    run_counts=(1, 1),
    lengths=(60, 300),
    anomalies="mean",
):
    """Draw a record. Each pair of numbers is the range of a uniformly distributed parameter.

    `coefficients` are those of the AR(1) noise. `periods` are in samples, and a period of 12 gives monthly dates.
    `slopes` are per sample, in standard deviations of the innovations. `log_changes` make the record an exponential,
    whose logarithm changes by that much. `relaxes` adds a transient that decays to a constant.
    `jump_ages` are the numbers of training samples after a step in the signal.
    """
    length = round(np.exp(rng.uniform(*np.log(lengths))))
    steps = rng.integers(3, min(length // 4, 24) + 1)
    site_count = rng.choice([1, 2, 4, 8])
    run_count = rng.integers(*run_counts, endpoint=True)
    time = np.arange(length + steps)[:, None, None]

    signal = rng.uniform(*slopes, site_count) * rng.choice([-1, 1]) * time
    if periods:
        phases = 2 * np.pi * (time / rng.uniform(*periods) + rng.random(site_count))
        signal = signal + rng.uniform(1, 6) * np.cos(phases)
    if relaxes:
        signal = signal + rng.uniform(20, 100, site_count) * np.exp(-rng.uniform(1, 5) * time / length)
    if jump_ages:
        signal = signal + rng.uniform(5, 15) * (time >= length - rng.integers(*jump_ages, endpoint=True))

    coefficient = rng.uniform(*coefficients)
    innovations = rng.standard_normal((SPIN_UP_LENGTH + len(time), run_count, site_count))
    innovations = (innovations + rng.uniform(0, 1) * rng.standard_normal((len(innovations), run_count, 1))) / 2**0.5
    if seasonal_variance:
        innovations[SPIN_UP_LENGTH:] *= np.exp(rng.uniform(0.3, 1) * np.cos(phases))
    noise = lfilter([1], [1, -coefficient], innovations, axis=0)[SPIN_UP_LENGTH:]
    values = signal + noise
    ideal_forecast = signal[length:] + coefficient ** (time[:steps] + 1) * noise[length - 1]
    if log_changes:
        log_level = rng.uniform(*log_changes) * time / length + rng.standard_normal(site_count)
        noise_level = rng.uniform(0.02, 0.08)
        values = np.exp(log_level + noise_level * values)
        ideal_forecast = np.exp(log_level[length:] + noise_level * ideal_forecast)

    times = pd.date_range("1990", periods=length, freq="MS") if periods == (12, 12) else np.arange(length)
    runs = [xr.DataArray(run, {"time": times}, ("time", "site")) for run in values[:length].swapaxes(0, 1)]
    training = ct.Field(runs if run_count > 1 else runs[0], anomalies=anomalies)
    return Record(training, values[length:], ideal_forecast)


ANNUAL = (12, 12)
FAMILIES = {
    "white noise": {"coefficients": (0, 0)},
    "red noise": {"coefficients": (0.5, 0.95)},
    "cycle in white noise": {"coefficients": (0, 0), "periods": (5, 30)},
    "cycle in red noise": {"coefficients": (0.5, 0.95), "periods": (5, 30)},
    "annual cycle, seasonal variance": {"periods": ANNUAL, "seasonal_variance": True},
    "seasonal anomalies with a trend": {"periods": ANNUAL, "slopes": (0, 0.1), "anomalies": "seasonal"},
    "annual cycle, 2 to 4 years": {"periods": ANNUAL, "lengths": (24, 48)},
    "trend": {"slopes": (0.01, 0.3)},
    "random walk": {"coefficients": (1, 1)},
    "random walk with drift": {"coefficients": (1, 1), "slopes": (0.1, 1)},
    "exponential growth": {"periods": ANNUAL, "log_changes": (0.5, 3)},
    "exponential decay": {"log_changes": (-3, -0.5)},
    "relaxation to a constant": {"relaxes": True},
    "late jump": {"coefficients": (0, 0.5), "jump_ages": (3, 15)},
    "ensemble of red noise": {"run_counts": (2, 5), "lengths": (40, 120)},
    "ensemble with growth": {"run_counts": (2, 5), "lengths": (40, 120), "log_changes": (0.5, 3)},
}


def generate_family_record(family, index):
    return generate_record(np.random.default_rng([zlib.crc32(family.encode()), FIRST_SEED + index]), **FAMILIES[family])


def score_record(record):
    """Return the coverage over all leads, at the first and at the last, and two log ratios of RMS errors."""
    forecast_record = functools.partial(ct.decompose(record.training, "pod", n_modes=1, workers=1).forecast, None)
    shape = record.future.shape
    forecast = forecast_record(shape[0])
    ensemble = forecast_record(shape[0], members=MEMBER_COUNT).transpose("member", "lead", ...)
    lower, upper = np.quantile(ensemble.to_numpy().reshape(-1, *shape), [0.05, 0.95], axis=0)
    is_covered = (lower <= record.future) & (record.future <= upper)

    squared_error = np.mean((forecast.to_numpy().reshape(shape) - record.future) ** 2)
    ideal_squared_error = np.mean((record.ideal_forecast - record.future) ** 2)
    stated_squared_error = np.mean(forecast["error"].to_numpy() ** 2)
    log_ratios = np.log([stated_squared_error / squared_error, squared_error / ideal_squared_error]) / 2
    return is_covered.mean(), is_covered[0].mean(), is_covered[-1].mean(), *log_ratios


def format_ratio(log_ratios):
    """Return the geometric mean of the ratios, with its standard error."""
    ratio = np.exp(np.mean(log_ratios))
    return f"{ratio:.2f} ± {ratio * np.std(log_ratios) / np.sqrt(len(log_ratios)):.2f}"


def evaluate_family(family, record_count):
    scores = np.transpose([score_record(generate_family_record(family, index)) for index in range(record_count)])
    return [family, *map(format_rate, scores[:3]), *map(format_ratio, scores[3:])]


def main():
    record_count = parse_record_count(__doc__, default=60)
    warnings.simplefilter("ignore", ct.ChronotopeWarning)
    print_table(
        f"Coverage of 90% forecast intervals (%), and ratios of errors, on {record_count} records per family",
        ["Family", "All leads", "First lead", "Last lead", "Stated over true error", "True over ideal error"],
        (evaluate_family(family, record_count) for family in FAMILIES),
    )


if __name__ == "__main__":
    main()
