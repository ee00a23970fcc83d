"""The maximum-likelihood Markov chain under detailed balance (Prinz and others 2011), by Newton's method."""

import numpy as np
import scipy.sparse
import scipy.special

from chronotope.base.errors import ConvergenceError
from chronotope.numerics.arrays import Array
from chronotope.numerics.markov.linear_solver import LaplacianSolver, get_row_indices

MAX_NEWTON_STEPS = 100
"""The iteration limit. An equilibrium record needs about three steps."""
STEP_TOLERANCE = 1e-5
"""The iteration stops after a step of this size in log w. The remaining error is about its square."""


def fit_reversible_flows(counts: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
    """Return the symmetric flows, up to a factor, of the likeliest reversible chain for strongly connected `counts` C.

    The flows are (Cᵢⱼ + Cⱼᵢ)/(wᵢ + wⱼ), where log w minimises the convex loss Σ Cᵢⱼ log(1 + wⱼ/wᵢ). The Hessian of
    that loss is a graph Laplacian.
    """
    totals = scipy.sparse.csr_array(counts + counts.T)
    rows = get_row_indices(totals)
    columns = totals.indices
    visits = counts.sum(axis=1)
    is_free = np.arange(len(visits)) != visits.argmax()

    def replace_entries(values: Array) -> scipy.sparse.csr_array:
        return scipy.sparse.csr_array((values, columns, totals.indptr), totals.shape)

    log_factors = np.zeros(len(visits))
    for _ in range(MAX_NEWTON_STEPS):
        fractions = scipy.special.expit(log_factors[rows] - log_factors[columns])
        descent = visits - np.bincount(rows, totals.data * fractions, len(visits))
        hessian_weights = replace_entries(totals.data * fractions * (1 - fractions))
        step = LaplacianSolver(hessian_weights, is_free).solve(descent, refine=False)
        # The third derivative of a logistic loss is bounded by its second, so a long step is damped this way.
        max_change = np.abs(step[rows] - step[columns]).max()
        log_factors += step * (np.log1p(max_change) / max_change if max_change > 1 else 1)
        if max_change < STEP_TOLERANCE:
            log_denominators = np.logaddexp(log_factors[rows], log_factors[columns])
            return replace_entries(totals.data * np.exp(log_denominators.min() - log_denominators))
    raise ConvergenceError(
        f"The reversible estimate did not converge in {MAX_NEWTON_STEPS} Newton steps. Use reversible=False."
    )
