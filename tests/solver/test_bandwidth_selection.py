"""Tests that the automatic bandwidth is continuous in the trial scores and in the data."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import chronotope as ct
from chronotope.solver import bandwidth_selection, driver
from chronotope.solver.bandwidth_selection import OCTAVES_PER_DEFICIT, minimise_penalised_exponent
from chronotope.solver.localization import compute_leading_mode_weights, estimate_static_fraction
from samples import make_wave_field


@pytest.fixture(scope="module")
def selection_arguments():
    """Return the kernel, views and problem with which VSA calls `select_bandwidth` on a small wave field."""
    calls = []

    def record_call(*arguments):
        calls.append(arguments)
        return bandwidth_selection.select_bandwidth(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(driver, "select_bandwidth", record_call)
        ct.decompose(make_wave_field(90, 12, noise=0.3), delays=10, n_modes=2, workers=1)
    return calls[0]


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ({0: 0.0, 1: 0.3, 2: 0.9}, 2),
        ({1: 0.7, 2: 0.7, 3: 0.7}, 1),
        ({1: 0.9, 2: 0.5, 3: 0.2}, 1),
        ({0: 0.5, 12: 0.5, 13: 1.0}, 13),
        ({1: 0.8, 2: 0.8, 6: 0.84}, 1 + 0.05 * OCTAVES_PER_DEFICIT),
    ],
)
def test_penalised_exponent_matches_definition(scores, expected):
    assert minimise_penalised_exponent(scores) == pytest.approx(expected)


def test_penalised_exponent_is_lipschitz_in_scores():
    rng = np.random.default_rng(0)
    for _ in range(200):
        scores = rng.uniform(0.9, 1, 12)
        perturbed_scores = scores + rng.uniform(-0.002, 0.002, 12)
        original, perturbed = (minimise_penalised_exponent(dict(enumerate(row))) for row in (scores, perturbed_scores))
        # The ratio of two scores over 0.898 changes by less than 0.005.
        assert abs(perturbed - original) < 0.005 * OCTAVES_PER_DEFICIT
        assert 0 <= original <= scores.argmax()


def test_selection_is_continuous_as_score_plateau_rises(selection_arguments, monkeypatch):
    """The score is constant up to 20 times the initial bandwidth, and is maximal beyond it."""
    initial_bandwidth = selection_arguments[0].bandwidth

    def select_exponent(plateau_score):
        def score_bandwidth(kernels, views, problem):
            is_on_plateau = kernels[0].bandwidth < 20 * initial_bandwidth
            score = plateau_score if is_on_plateau else bandwidth_selection.MAX_SCORE
            return bandwidth_selection._BandwidthTrial(score=score, is_connected=True)

        monkeypatch.setattr(bandwidth_selection, "_score_bandwidth", score_bandwidth)
        return np.log2(bandwidth_selection.select_bandwidth(*selection_arguments).factor)

    exponents = np.array([select_exponent(score) for score in np.linspace(0.78, bandwidth_selection.MAX_SCORE, 25)])
    assert np.log2(20) <= exponents[0] <= np.log2(20) + 0.5
    assert exponents[-1] < 1.5
    assert set(np.diff(exponents).round(9)) <= {0, -0.25}


def test_automatic_bandwidth_is_stable_under_small_perturbations():
    field = make_wave_field(100, 14, noise=0.4, seed=3)
    noise = 0.01 * field.std() * np.random.default_rng(0).standard_normal(field.shape)
    variants = (field, field[1:], field[:, 1:], field + noise)
    bandwidths = [ct.decompose(data, delays=8, n_modes=2, workers=1).diagnostics["bandwidth"] for data in variants]
    assert max(bandwidths) / min(bandwidths) < 1.5


@pytest.mark.parametrize(
    ("eigenvalues", "expected"),
    [
        ([0.9, 0.8], [1, 1]),
        ([0.9, 0.8, 0.7, 0.7, 0.3], [1, 1, 1, 1]),
        ([0.9, 0.8, 0.7, 0.4, 0.3, 0.1], [1, 1, 1, 0.25]),
        ([0.9, 0.8, 0.7, 0.3, 0.3], [1, 1, 1, 0]),
    ],
)
def test_leading_mode_weights_are_linear_in_fourth_eigenvalue(eigenvalues, expected):
    assert_allclose(compute_leading_mode_weights(np.array(eigenvalues)), expected)


@pytest.mark.parametrize("angle", [0, np.pi / 4, np.pi / 2])
def test_static_fraction_is_invariant_to_rotation_of_degenerate_modes(selection_arguments, angle):
    """Modes 3 and 4 have equal eigenvalues, and span a function of which half the variance is static."""

    def evaluate_modes(probes):
        values = np.random.default_rng(0).standard_normal((len(probes), 5))
        values[:, 2] = (values[:, 2] + (-1.0) ** probes.track) / np.sqrt(2)
        values[:, 2:4] = values[:, 2:4] @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
        return values

    spectrum = SimpleNamespace(
        values=np.array([0.9, 0.8, 0.6, 0.6, 0.3]),
        resolved_count=5,
        sides=[SimpleNamespace(roughly_at=evaluate_modes)],
    )
    _, (points,), _ = selection_arguments
    assert estimate_static_fraction(spectrum, points) == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(("width", "delays"), [(2, 9), (3, 5), (1.5, 14)])
def test_bandwidth_of_a_noise_free_pulse_is_near_that_with_slight_noise(width, delays):
    """The kernel of a clean pulse has a low rank, and its negligible eigenvalues must not make a trial fail."""
    time, x = np.ogrid[:100, :16]
    pulse = np.exp(-((((x - 0.47 * time) % 16 - 8) / width) ** 2))
    noise = 1e-3 * np.random.default_rng(0).standard_normal(pulse.shape)
    clean, noisy = (ct.decompose(field, delays=delays, n_modes=4) for field in (pulse, pulse + noise))
    assert 0.5 < clean.diagnostics["bandwidth"] / noisy.diagnostics["bandwidth"] < 2
    assert 0.05 < clean.eigenvalues[0] < 0.95
