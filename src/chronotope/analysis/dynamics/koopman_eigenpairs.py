"""Eigenpairs of the Koopman operator (the time shift), as linear combinations of basis functions."""

import attrs
import numpy as np

from chronotope.analysis.dynamics.eigenvalue_errors import compute_exponents
from chronotope.models.basis import Basis
from chronotope.numerics.arrays import Array


@attrs.frozen(kw_only=True, eq=False)
class KoopmanEigenpairs:
    """Eigenpairs of the one-step Koopman operator. For a real field, only one of each conjugate pair is stored.

    The eigenfunctions are `basis.values @ vectors + offsets`. The modes of the decomposition are the real part of
    `basis.values @ vectors @ covectors`, where a conjugate pair counts twice.
    """

    basis: Basis
    multipliers: Array
    """The eigenvalues (oscillation,)."""
    vectors: Array
    """The coefficients (basis function, oscillation) of the eigenfunctions."""
    covectors: Array
    """The coefficients (oscillation, mode) of the modes in terms of the eigenfunctions."""
    offsets: Array | complex
    errors: Array | complex
    """The standard errors of each exponent's real and imaginary parts, as one complex number."""
    has_rate: Array | bool
    """Whether each multiplier's modulus is a property of the field, rather than an artefact of the windows."""
    misfits: Array
    """The relative error of predicting each eigenfunction `lag` steps ahead."""
    lag: int
    has_frequency: Array | bool = True
    """Whether each multiplier's angle is a property of the field, rather than an artefact of the windows."""
    covers_all_times: bool = False
    """Whether the series of separable modes include the times at which no window ends, as since format 6."""

    @property
    def exponents(self) -> Array:
        return compute_exponents(self.multipliers)

    @property
    def exponent_errors(self) -> Array:
        """The `errors`, broadcast to shape (oscillation,)."""
        return np.full(len(self.multipliers), self.errors, complex)

    def evaluate_functions(self) -> Array:
        """Evaluate the eigenfunctions (track, time, oscillation). They are 0 where no window ends."""
        dtype = np.result_type(self.basis.values, np.complex64)
        values: Array = self.basis.values @ self.vectors.astype(dtype)
        np.add(values, np.asarray(self.offsets, dtype), out=values, where=self.basis.usable[..., None])
        return values

    def compute_weighted_covectors(self, is_complex: bool) -> Array:
        """Return `covectors`, doubled for each oscillation of a real field that also represents its conjugate."""
        return self.covectors * np.where((self.multipliers.imag > 0) & (not is_complex), 2, 1)[:, None]

    def select_oscillations(self, indices: Array) -> "KoopmanEigenpairs":
        """Select the oscillations at `indices`, in that order."""
        field_names = ("multipliers", "covectors", "offsets", "errors", "has_rate", "has_frequency", "misfits")
        changes = {name: getattr(self, name)[indices] for name in field_names}
        return attrs.evolve(self, vectors=self.vectors[:, indices], **changes)

    def scale_functions(self, factors: Array) -> "KoopmanEigenpairs":
        """Multiply each eigenfunction by one of the `factors`, leaving the modes unchanged."""
        return attrs.evolve(
            self,
            vectors=self.vectors * factors,
            offsets=self.offsets * factors,
            covectors=self.covectors / factors[:, None],
        )


def estimate_fixed_points(multipliers: Array, current_means: Array, future_means: Array, sample_count: int) -> Array:
    """Estimate the fixed point of each eigenfunction from its means over the first and second times of all pairs.

    The result is 0 for an eigenfunction that hardly changes in `sample_count` steps, whose fixed point is undetermined.
    """
    rates = 1 - multipliers
    is_determined = np.abs(rates) * sample_count > 1
    return np.asarray(np.divide(future_means - multipliers * current_means, rates, out=0 * rates, where=is_determined))
