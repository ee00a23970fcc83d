"""Optimised DMD (Askham and Kutz, 2018) at arbitrary times, with stepwise selection of the terms.

The residuals need not be white: the significance and the errors of each term use their spectrum near that term.
"""

import functools
from typing import NamedTuple

import numpy as np

from chronotope.analysis.dynamics import variable_projection
from chronotope.analysis.dynamics.eigenvalue_errors import find_nearest_indices
from chronotope.analysis.dynamics.term_statistics import compute_red_spectrum, compute_term_statistics
from chronotope.analysis.dynamics.variable_projection import AmplitudeFit, Exponentials
from chronotope.analysis.timeseries.covariance import compute_ridge_whitening
from chronotope.base.errors import ChronotopeError
from chronotope.numerics.arrays import Array


class OptimizedFit(NamedTuple):
    """A sum of exponentials, with the checks of its adequacy."""

    exponentials: Exponentials
    is_significant: bool
    """False if the only term is the strongest one of noise."""
    has_white_residuals: bool


class _Problem(NamedTuple):
    """The runs (time, series) to fit, with their times in steps."""

    runs: list[Array]
    run_times: list[Array]

    def count_degrees_of_freedom(self, exponent_count: int) -> int:
        return variable_projection.count_degrees_of_freedom(self.runs, exponent_count)

    def compute_whitening(self, exponents: Array) -> Array:
        """Return the matrix that whitens the residuals, with shrinkage to the diagonal for a short record."""
        residuals = np.vstack(variable_projection.solve_amplitudes(self.runs, exponents, self.run_times).residuals)
        degrees_of_freedom = self.count_degrees_of_freedom(len(exponents))
        covariance = residuals.conj().T @ residuals / degrees_of_freedom
        covariance += np.diag(covariance.diagonal()) * len(covariance) / degrees_of_freedom
        return compute_ridge_whitening(covariance if np.iscomplexobj(self.runs[0]) else covariance.real)

    def refine_exponents(self, exponents: Array) -> AmplitudeFit:
        """Refine `exponents` by generalised least squares."""
        whitening = self.compute_whitening(exponents)
        whitened_runs = [run @ whitening for run in self.runs]
        conjugate_indices = self.find_conjugate_indices(exponents)
        return variable_projection.run_levenberg_marquardt(whitened_runs, exponents, self.run_times, conjugate_indices)

    def find_conjugate_indices(self, exponents: Array) -> Array | None:
        """Return the index of each exponent's conjugate, or None for complex series."""
        return None if np.iscomplexobj(self.runs[0]) else find_nearest_indices(exponents, exponents.conj())


def _add_terms(problem: _Problem, fit: AmplitudeFit) -> AmplitudeFit:
    """Add the terms that exceed red noise, by forward selection."""
    is_real = not np.iscomplexobj(problem.runs[0])
    for _ in range(variable_projection.MAX_ADDED_TERMS):
        compute_background = functools.partial(compute_red_spectrum, fit.residuals)
        new_exponents, power = variable_projection.find_strongest_residual_term(fit, is_real, compute_background)
        exponents = np.append(fit.exponents, new_exponents)
        is_noise = power < variable_projection.compute_peak_threshold(problem.runs[:1])
        if is_noise or problem.count_degrees_of_freedom(len(exponents)) < 1:
            break
        fit = problem.refine_exponents(exponents)
    return fit


def _remove_terms(problem: _Problem, fit: AmplitudeFit) -> AmplitudeFit:
    """Remove insignificant terms by backward elimination, but keep one term or conjugate pair."""
    while True:
        powers = compute_term_statistics(fit).powers
        is_weakest = np.arange(len(powers)) == powers.argmin()
        conjugate_indices = problem.find_conjugate_indices(fit.exponents)
        if conjugate_indices is not None:
            is_weakest |= is_weakest[conjugate_indices]
        if powers.min() > variable_projection.compute_peak_threshold(problem.runs) or is_weakest.all():
            return fit
        fit = problem.refine_exponents(fit.exponents[~is_weakest])


def fit_optimized_dmd(
    runs: list[Array], run_times: list[Array], initial_exponents: Array, *, select_terms: bool
) -> OptimizedFit:
    """Fit a sum of exponentials to `runs` (time, series) at `run_times`, which are in steps from each run's start.

    With `select_terms`, the number of terms may change.
    """
    longest_indices = np.argsort([-len(run) for run in runs], kind="stable")[: variable_projection.MAX_RUNS]
    indices = [index for index in longest_indices if len(runs[index]) > len(initial_exponents) + 1]
    problem = _Problem([runs[index] for index in indices], [run_times[index] for index in indices])
    if not indices or problem.count_degrees_of_freedom(len(initial_exponents)) < 1:
        raise ChronotopeError(
            f"The longest run has {max(map(len, runs))} samples, which are too few for optimized DMD of rank "
            f'{len(initial_exponents)}. Use a lower `rank`, or algorithm="subspace" if the time steps are even.'
        )
    fit = problem.refine_exponents(initial_exponents)
    if select_terms:
        fit = _remove_terms(problem, _add_terms(problem, fit))
    fit = problem.refine_exponents(fit.exponents)

    whitening = problem.compute_whitening(fit.exponents)
    whitened_runs = [run @ whitening for run in runs]
    fit = variable_projection.solve_amplitudes(
        [whitened_runs[index] for index in indices], fit.exponents, problem.run_times
    )
    statistics = compute_term_statistics(fit)
    terms = variable_projection.fit_terms_to_common_patterns(whitened_runs, fit, run_times)
    degrees_of_freedom = problem.count_degrees_of_freedom(len(fit.exponents))
    return OptimizedFit(
        Exponentials(fit.exponents, fit.variances * statistics.noise_variances, terms),
        is_significant=bool(statistics.powers.max() > variable_projection.compute_peak_threshold(problem.runs)),
        has_white_residuals=not variable_projection.has_autocorrelated_residuals(fit, degrees_of_freedom),
    )
