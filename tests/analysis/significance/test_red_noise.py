"""Tests of significance against a red-noise null hypothesis, and of sampling errors."""

import re

import numpy as np
import pytest
import scipy.signal
import xarray as xr

import chronotope as ct
from chronotope.analysis.significance.spectra import NullFamily, Periodogram
from samples import fit_small_decomposition, make_ar1_noise


def make_correlated_ar1_noise(time_count, site_count, seed, autocorrelation=0.7):
    """Return AR(1) series that a random mixing matrix correlates across sites."""
    rng = np.random.default_rng(seed)
    innovations = rng.standard_normal((time_count + 50, site_count))
    series = scipy.signal.lfilter([1], [1, -autocorrelation], innovations, axis=0)[50:]
    return series @ rng.standard_normal((site_count, site_count))


def apply_fir_filter(taps, series):
    """Filter `series` along time, and drop the initial transient."""
    return scipy.signal.lfilter(taps, 1, series, axis=0)[len(taps) :]


def test_false_positive_rate_is_bounded_for_correlated_red_noise(method):
    p_values = [
        fit_small_decomposition(make_correlated_ar1_noise(100, 3, seed), method).significance(24, seed=seed)
        for seed in range(12)
    ]
    assert np.mean(np.array(p_values) < 0.05) <= 0.06


def test_travelling_wave_is_significant_with_degenerate_mode_pair(method):
    time, x = np.ogrid[:300, :4]
    field = make_correlated_ar1_noise(300, 4, 0) / 4 + np.sin(2 * np.pi * (time / 11 - x / 4))
    options = {} if method == "pod" else {"delays": 22}
    result = fit_small_decomposition(field, method, **options)
    p_values = result.significance(24)
    assert np.sum(p_values < 0.05) >= 2
    assert np.array_equal(p_values, result.significance(24))
    if method == "mssa":
        assert p_values["distinct"].to_numpy().tolist()[:2] == [False, False]


def test_eigenvalue_sampling_error_matches_norths_rule():
    samples = np.random.default_rng(0).standard_normal((8, 2000, 3)) * [9, 3, 1]
    results = [ct.decompose(sample, "pod", n_modes=3).significance(1) for sample in samples]
    relative_errors = [result["sampling_error"] / result["eigenvalue"] for result in results]
    assert np.mean(relative_errors) == pytest.approx(np.sqrt(2 / 2000), rel=0.15)
    assert all(result["distinct"].all() for result in results)


def test_broadband_peak_is_significant_and_noise_modes_are_not():
    ar_polynomial = [1, -1.76 * np.cos(2 * np.pi / 14), 0.88**2]
    signal = scipy.signal.lfilter([1], ar_polynomial, make_ar1_noise(1200, 1, 0, 7), axis=0)
    field = make_ar1_noise(1200, 5, 0.6) + signal
    p_values = ct.decompose(field, "pod").significance(99)
    assert p_values[0] <= 0.02 < p_values[1:].min()
    assert p_values["period"][0] == pytest.approx(14, rel=0.3)
    koopman_p_values = ct.decompose(field, "mssa", delays=30).koopman().significance(99)
    assert koopman_p_values.sel(mode=abs(koopman_p_values["period"] - 14).idxmin()) <= 0.02


def test_distinctness_of_last_mode_accounts_for_next_eigenvalue():
    field = np.linalg.qr(np.random.default_rng(0).standard_normal((400, 5)))[0] * [9, 3, 3, 1, 0.3]
    for mode_count in (2, 3, 5):
        is_distinct = ct.decompose(field, "pod", n_modes=mode_count).significance(1)["distinct"]
        assert is_distinct.to_numpy().tolist() == [True, False, False, True, True][:mode_count]


def test_wave_starting_at_midpoint_of_constant_record_is_significant():
    time, x = np.ogrid[:200, :4]
    field = np.sin(0.7 * time - x) * (time > 100)
    assert ct.decompose(field, "pod").significance(19)[0] <= 0.05


def test_pod_sampling_errors_match_ten_block_jackknife():
    field = make_ar1_noise(600, 8, 0.5) * 0.7 ** np.arange(8)
    field -= field.mean(axis=0)
    subsets = [np.delete(field, block, axis=0) for block in np.split(np.arange(600), 10)]
    eigenvalues = np.array([np.linalg.eigvalsh(subset.T @ subset / subset.size)[:-4:-1] for subset in subsets])
    result = ct.decompose(field, "pod", n_modes=3).significance(1)
    modes = ct.decompose(field, "pod", n_modes=3).modes.to_numpy()
    powers = scipy.signal.welch(modes, window="boxcar", nperseg=60, noverlap=0, detrend=False, return_onesided=False)[1]
    expected = 3 * eigenvalues.std(axis=0) * (1 + 3 * (powers.max(axis=1) / powers.sum(axis=1) - 1 / 60))
    assert result["sampling_error"].to_numpy() == pytest.approx(expected, rel=0.02)


@pytest.mark.long
@pytest.mark.parametrize("autocorrelation", [0, 0.93])
def test_sampling_error_covers_variance_of_red_noise(autocorrelation):
    series = scipy.signal.lfilter([1], [1, -autocorrelation], np.random.default_rng(0).normal(size=(100, 400, 1)), 1)
    results = [ct.decompose(record[100:], "pod") for record in series]
    variance = 1 / (1 - autocorrelation**2)
    is_covered = [abs(result.eigenvalues - variance) < 1.645 * result.sampling_errors for result in results]
    assert 0.82 <= np.mean(is_covered) <= 0.97


RUNNING_MEAN = np.ones(5)
HIGH_PASS = scipy.signal.firwin(41, 0.1, pass_zero=False)
NULL_RECORDS = [
    (lambda seed: make_ar1_noise(200, 4, 0.9, seed) + 2.3 * make_ar1_noise(200, 4, 0, 1000 + seed), {}),
    (lambda seed: make_ar1_noise(120, 200, 0.9, seed), {}),
    (lambda seed: make_ar1_noise(200, 3, 1, seed), {}),
    (lambda seed: make_ar1_noise(200, 3, 0.5, seed) + 30 * np.exp(-np.arange(200) / 50)[:, None], {}),
    (lambda seed: np.split(make_correlated_ar1_noise(240, 3, seed), 3), {}),
    (lambda seed: apply_fir_filter(RUNNING_MEAN, make_ar1_noise(200, 3, 0.6, seed)), {"prefilter": RUNNING_MEAN}),
    (lambda seed: apply_fir_filter(HIGH_PASS, make_ar1_noise(240, 3, 0.8, seed)), {"prefilter": HIGH_PASS}),
    (lambda seed: make_ar1_noise(200, 3, 0.7, seed), {"null": "ar1"}),
    (lambda seed: make_ar1_noise(200, 3, 0, seed), {"null": "white"}),
]


@pytest.mark.long
def test_smallest_p_value_of_noise_is_uniform():
    """The bounds are the 0.5% and 99.5% points of the binomial distributions for 180 records."""
    min_p_values = np.array(
        [
            ct.decompose(make_noise(20 * index + seed), "pod", n_modes=2).significance(19, seed=seed, **options).min()
            for index, (make_noise, options) in enumerate(NULL_RECORDS)
            for seed in range(20)
        ]
    )
    assert 2 <= np.sum(min_p_values <= 0.05) <= 17
    assert 30 <= np.sum(min_p_values <= 0.25) <= 60


@pytest.mark.parametrize("noise_std", [1, 0.03, 0])
@pytest.mark.parametrize("envelope_width", [40, np.inf])
def test_wave_is_significant_at_every_noise_level(envelope_width, noise_std):
    time, x = np.ogrid[:400, :6]
    envelope = np.exp(-np.square((time - 170) / envelope_width))
    field = 3 * envelope * np.cos(2 * np.pi * time / 27 - x) + noise_std * make_ar1_noise(400, 6, 0.5)
    p_values = ct.decompose(field, "pod", n_modes=2).significance(39)
    assert p_values.to_numpy() == pytest.approx([1 / 40, 1 / 40])
    assert p_values["period"].to_numpy() == pytest.approx([27, 27], rel=0.15)


@pytest.mark.parametrize("period", [3.5, 5, 8])
def test_strong_fast_band_in_red_noise_is_significant_and_not_refused(period):
    taps = scipy.signal.windows.gaussian(61, period) * np.cos(2 * np.pi * np.arange(61) / period)
    band = apply_fir_filter(taps, make_ar1_noise(461, 1, 0))
    noise = make_ar1_noise(400, 1, 0.9, 1)
    p_values = ct.decompose(band / band.std() + 0.7 * noise / noise.std(), "pod").significance(19)
    assert p_values[0] == 0.05
    assert p_values["period"][0] == pytest.approx(period, rel=0.15)


def test_steady_cycle_is_significant_only_in_its_own_modes():
    time, x = np.ogrid[:250, :12]
    field = 20 * np.cos(2 * np.pi * time / 9.3 - x) + make_correlated_ar1_noise(250, 12, 3)
    p_values = ct.decompose(field, "mssa", delays=30, n_modes=16).significance(39)
    assert np.flatnonzero(p_values <= 0.05).tolist() == [0, 1]


@pytest.mark.parametrize("weights", [np.ones(3), np.ones(12), scipy.signal.firwin(41, 0.15)])
def test_smoothed_record_is_refused_unless_prefilter_is_given(weights):
    field = make_ar1_noise(800, 5, 0.8) + 1.5 * np.cos(0.15 * np.arange(800)[:, None])
    result = ct.decompose(apply_fir_filter(weights, field), "pod", n_modes=2)
    with pytest.raises(ct.ChronotopeError, match="prefilter="):
        result.significance(39)
    p_values = result.significance(39, prefilter=weights)
    assert p_values[0] == 1 / 40
    assert p_values["period"][0] == pytest.approx(2 * np.pi / 0.15, rel=0.05)


@pytest.mark.parametrize("applied", [np.ones(1), np.ones(3)])
@pytest.mark.parametrize("declared", [np.ones(5), HIGH_PASS])
def test_prefilter_that_was_not_applied_is_refused(applied, declared):
    result = ct.decompose(apply_fir_filter(applied, make_ar1_noise(400, 3, 0.6)), "pod", n_modes=2)
    with pytest.raises(ct.ChronotopeError, match="does not fit this record"):
        result.significance(19, prefilter=declared)


@pytest.mark.long
def test_smallest_p_value_of_noise_with_two_poles_is_uniform_under_arma_null():
    """The bounds are the 0.5% and 99.5% points of the binomial distributions for 60 records."""
    records = [scipy.signal.lfilter([1], [1, -0.4], make_ar1_noise(300, 1, 0.8, seed), axis=0) for seed in range(40)]
    records += [make_ar1_noise(600, 1, 0.97, seed) + 3 * make_ar1_noise(600, 1, 0.6, 99 + seed) for seed in range(20)]
    p_values = np.array([ct.decompose(record, "pod").significance(19, null="arma").item() for record in records])
    assert np.sum(p_values <= 0.05) <= 8
    assert 7 <= np.sum(p_values <= 0.25) <= 24


def test_null_fit_recovers_two_real_poles():
    periodogram = Periodogram([slice(0, 4000)], np.ones(4000, bool), np.ones(1))
    series = scipy.signal.lfilter([1], np.poly([0.9, 0.5]), make_ar1_noise(4000, 1, 0).T)
    spectra = periodogram.compute_spectra(series, periodogram.build_bases([]))
    nulls, _ = NullFamily("arma", periodogram, allow_second_pole=True).fit_spectra(spectra)
    response = scipy.signal.freqz(1, np.poly([0.9, 0.5]), 2 * np.pi * periodogram.frequencies)[1]
    assert nulls[0] == pytest.approx(4000 * np.abs(response) ** 2, rel=0.3)


def test_arma_null_explains_moving_average_and_not_broad_peak():
    noise = apply_fir_filter([1, 0.5], make_ar1_noise(800, 1, 0.7))
    assert ct.decompose(noise, "pod").significance(19)[0] == 0.05
    assert ct.decompose(noise, "pod").significance(19, null="arma")[0] > 0.05
    peak = scipy.signal.lfilter([1], [1, -1.8 * np.cos(0.35), 0.81], make_ar1_noise(800, 1, 0), axis=0)
    assert ct.decompose(peak, "pod").significance(19, null="arma")[0] == 0.05


def test_refusal_of_finely_sampled_record_names_stride_that_is_accepted():
    field = apply_fir_filter(scipy.signal.windows.gaussian(41, 5), make_ar1_noise(3000, 3, 0))
    with pytest.raises(ct.ChronotopeError, match="finely sampled") as error:
        ct.decompose(field, "pod").significance(19)
    stride = int(re.search(r"data\[::(\d+)\]", str(error.value))[1])
    # The spectrum is Gaussian, and holds 90% of its power below 1.645 / (5 √2) radians per step.
    assert stride == pytest.approx(np.pi * 5 * 2**0.5 / 1.645, abs=1.5)
    assert ct.decompose(field[::stride], "pod").significance(19).min() > 0.05


@pytest.mark.parametrize(
    ("name", "value"), [("null", "pink"), ("prefilter", 3), ("prefilter", [0, 0]), ("prefilter", ["a"])]
)
def test_invalid_option_is_named_in_error(name, value):
    with pytest.raises(ct.ChronotopeError, match=f"{name} must be"):
        ct.decompose(make_ar1_noise(50, 3, 0), "pod").significance(**{name: value})


def test_null_fit_recovers_ar1_coefficient_despite_white_noise_and_line():
    series = make_ar1_noise(8000, 1, 0.9) + 2 * make_ar1_noise(8000, 1, 0, 1) + np.cos(np.arange(8000)[:, None])
    periodogram = Periodogram([slice(0, 8000)], np.ones(8000, bool), np.ones(1))
    spectra = periodogram.compute_spectra(series.T, periodogram.build_bases([]))
    nulls, coefficients = NullFamily("ar1+white", periodogram).fit_spectra(spectra)
    expected = 8000 * (4 + np.abs(1 - 0.9 * np.exp(2j * np.pi * periodogram.frequencies)) ** -2)
    assert coefficients[0, 0] == pytest.approx(0.9, abs=0.02)
    assert nulls[0] == pytest.approx(expected, rel=0.25)


@pytest.mark.long
def test_equal_eigenvalues_are_distinct_at_nominal_rate():
    fields = np.random.default_rng(5).standard_normal((150, 80, 3)) * [2, 2, 0.5]
    distinct_count = sum(ct.decompose(field, "pod", n_modes=1).significance(1)["distinct"].item() for field in fields)
    assert 2 <= distinct_count <= 15


@pytest.mark.parametrize("method", ["pod", "dmd"])
def test_uneven_time_steps_are_refused(method):
    times = np.cumsum(np.repeat([1, 1.2], 60))
    field = xr.DataArray(np.cos(0.4 * times[:, None] - np.arange(4)), {"time": times, "x": np.arange(4)})
    result = ct.decompose(field, method)
    with pytest.raises(ct.ChronotopeError, match="The significance test"):
        result.significance(9)
