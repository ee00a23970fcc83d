"""`CoupledModes`, the result of maximum covariance analysis (MCA)."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar, Self

import attrs
import numpy as np
import pandas as pd
import xarray as xr

from chronotope import plots
from chronotope.analysis.significance.cross_covariance import DEFAULT_SURROGATE_COUNT, compute_coupling_p_values
from chronotope.base.errors import ChronotopeError
from chronotope.base.runtime import running
from chronotope.interfaces.decomposer import Stages
from chronotope.models.basis import Basis
from chronotope.models.expansion import SeparableExpansion, make_selection_matrix
from chronotope.models.normalization import choose_signs
from chronotope.models.out_of_sample import LinearModel
from chronotope.models.prepared_field import Prepared, match_times
from chronotope.models.rotation import compute_rotation
from chronotope.numerics.arrays import Array, Facts
from chronotope.numerics.hankel import Trajectory
from chronotope.results.base import Result
from chronotope.results.field_modes import FieldModes
from chronotope.results.labeling import build_dataset, collect_arrays, label_modes
from chronotope.results.regression import ModeSeries
from chronotope.results.rotation import compute_loadings, describe_rotation, require_rotatable
from chronotope.results.summary import Summary
from chronotope.validators import require_between, require_whole

if TYPE_CHECKING:
    from chronotope.plots.figure_layout import AxesSpec, Figure


def _rotate_side(side: FieldModes, matrix: Array, power: float) -> FieldModes:
    """Mix the first patterns of one `side` by `matrix`, scaled so that each new series has a variance of 1."""
    count = len(matrix)
    inverse = np.linalg.inv(matrix)
    correlations = np.linalg.pinv(side._dual_scales)[:count, :count]
    covariance = inverse @ correlations @ inverse.T
    deviations = np.sqrt(covariance.diagonal())
    rotated = side._mix_modes(matrix * deviations)
    variances = side._eigenvalues[:count] @ (matrix * deviations) ** 2
    # As before the rotation, a pattern explains the variance of the field's projection on it.
    overlaps = side._eigenvalues[:count, None] * matrix
    projected_variances = np.sum(overlaps * (correlations @ overlaps), axis=0) / np.sum(overlaps * matrix, axis=0)
    participation = 1 / np.mean(rotated._basis.values[0][side._basis.usable[0]] ** 4, axis=0)
    return attrs.evolve(
        rotated,
        values=variances,
        explained=projected_variances * side._variance_fractions[0] / side._eigenvalues[0],
        dual_scales=np.linalg.pinv(covariance / np.outer(deviations, deviations)),
        facts=side._metadata | describe_rotation(power) | {"participation": participation},
    )


def _add_prefix(array: xr.DataArray, prefix: str) -> xr.DataArray:
    """Add `prefix` to the name of `array`, and to each of its dimensions and coordinates except `mode`."""
    new_names = {key: f"{prefix}_{key}" for key in {*array.dims, *array.coords} - {"mode"}}
    return array.rename(new_names).rename(f"{prefix}_{array.name}")


@attrs.frozen(kw_only=True, eq=False, repr=False)
class CoupledModes(Result):
    """The result of MCA: pairs of patterns, one in each of two fields, whose series have the greatest covariance.

    Attributes
    ----------
    left
        The first field's modes, with `modes`, `spatial_patterns`, `explained_variance`, `transform`,
        `reconstruct`, `regress` and `composite`.
    right
        The second field's modes, with the same members.
    """

    _format_tag: ClassVar[str] = "coupled-modes"

    left: FieldModes
    right: FieldModes
    _covariances: Array
    _total_squared_covariance: float = attrs.field(alias="total")
    """The sum of the squares of all singular values, including those that were not computed."""
    _metadata: Facts = attrs.field(alias="facts")
    _saved_p_values: Array | None = attrs.field(default=None, alias="p_values")
    """The `_p_values`, which a file holds because it may lack the fields."""

    @property
    def _sides(self) -> dict[str, FieldModes]:
        return {"left": self.left, "right": self.right}

    @property
    def singular_values(self) -> xr.DataArray:
        """The covariance of each pair of series, from the largest down, shaped (mode).

        It is in the product of the two fields' units, for patterns with a weighted mean square of 1.
        """
        return label_modes(self._covariances, "singular_values")

    @property
    def squared_covariance_fraction(self) -> xr.DataArray:
        """Each pair's fraction of the squared covariance between all sites of the two fields, shaped (mode)."""
        return label_modes(self._covariances**2 / self._total_squared_covariance, "squared_covariance_fraction")

    @property
    def correlations(self) -> xr.DataArray:
        """The correlation of each pair, shaped (mode). It is high even for unrelated data: see `significance`."""
        return label_modes(
            self._covariances / np.sqrt(self.left._eigenvalues * self.right._eigenvalues), "correlations"
        )

    @property
    def diagnostics(self) -> Facts:
        """A dictionary of how each field was read, and of how many times they share."""
        diagnostics: Facts = {}
        for name, side in self._sides.items():
            diagnostics |= {f"{name}_{key}": value for key, value in side._layout.facts().items()}
        return diagnostics | self._metadata

    def _compute_p_values(self, surrogate_count: int, seed: int) -> Array:
        sides = [(side._layout, np.flatnonzero(side._basis.usable[0])) for side in (self.left, self.right)]
        cubes = (self.left._cube, self.right._cube)
        for cube in cubes:
            cube.require_values()
        with running():
            return compute_coupling_p_values(cubes, match_times(*sides), len(self._covariances), surrogate_count, seed)

    @functools.cached_property
    def _p_values(self) -> Array | None:
        """The p-values of `significance` with its defaults, or None for rotated pairs."""
        if self._saved_p_values is not None or "rotation" in self._metadata:
            return self._saved_p_values
        return self._compute_p_values(DEFAULT_SURROGATE_COUNT, 0)

    def significance(self, n_surrogates: int = DEFAULT_SURROGATE_COUNT, *, seed: int = 0) -> xr.DataArray:
        """Test each pair's covariance against that of two unrelated fields with the same spectra and patterns.

        A pair is tested after the earlier ones are removed, and is significant only if they are. Remove a seasonal
        cycle or a trend that both fields have first.

        Parameters
        ----------
        n_surrogates
            How many unrelated records to draw. The least possible p-value is 1/(n_surrogates + 1).
        seed
            The seed that draws them.

        Returns
        -------
        xarray.DataArray
            The p-values, shaped (mode).

        Examples
        --------
        >>> left, right = np.random.default_rng(0).normal(size=(2, 100, 20))
        >>> right[:, :10] += left[:, :1]
        >>> (ct.decompose({"left": left, "right": right}, n_modes=2).significance() < 0.01).values
        array([ True, False])
        """
        require_whole("n_surrogates", n_surrogates, 1)
        if "rotation" in self._metadata:
            raise ChronotopeError("Rotation mixes the pairs. Test the unrotated result, and rotate those that pass.")
        p_values = self._p_values if (n_surrogates, seed) == (DEFAULT_SURROGATE_COUNT, 0) else None
        return label_modes(self._compute_p_values(n_surrogates, seed) if p_values is None else p_values, "p_value")

    def rotate(self, n_modes: int | None = None, power: float = 1) -> Self:
        """Rotate the first pairs together, so that each pattern is strong at few sites.

        Parameters
        ----------
        n_modes
            How many pairs to rotate. None takes all.
        power
            1 gives varimax. More than 1, usually 2 to 4, gives promax.

        Returns
        -------
        CoupledModes
            The rotated pairs, from the one of most covariance down. Its `singular_values` are their covariances, whose
            squared fractions no longer add up to those of the unrotated pairs.

        References
        ----------
        Cheng and Dunkerton (1995), Orthogonal rotation of spatial patterns derived from singular value decomposition
        analysis. Journal of Climate 8, 2631–2643.
        """
        require_whole("n_modes", n_modes, 2, None)
        require_between("power", power, 1, 20)
        count = n_modes or len(self._covariances)
        require_rotatable(self.left, count)
        sides = (self.left, self.right)
        # With these factors, each pattern's squared norm is its singular value, and each pair's covariance is 1.
        factors = [np.sqrt(self._covariances / side._eigenvalues)[:count] for side in sides]
        loadings = [
            compute_loadings(side, side._expansion.patterns[..., :count]) * factor  # type: ignore[union-attr]
            for side, factor in zip(sides, factors, strict=True)
        ]
        with running():
            rotation = compute_rotation(np.vstack(loadings), power)
        squared_norms = self._covariances[:count] @ rotation**2
        covariances = squared_norms * np.sum(np.linalg.inv(rotation) ** 2, axis=1)
        order = np.argsort(-covariances, kind="stable")
        # Each pair takes the sign of the unrotated pair that it resembles most.
        rotation = (rotation * np.sign(rotation[np.abs(rotation).argmax(axis=0), np.arange(count)]))[:, order]
        left, right = (
            _rotate_side(side, factor[:, None] * rotation, power) for side, factor in zip(sides, factors, strict=True)
        )
        facts = self._metadata | describe_rotation(power)
        return attrs.evolve(self, left=left, right=right, covariances=covariances[order], facts=facts, p_values=None)

    def flip_signs(self, modes: int | Iterable[int]) -> Self:
        """Return this result with both sides of some pairs negated.

        Parameters
        ----------
        modes
            A pair's number, from 1, or a list of them.
        """
        numbers = np.flatnonzero(make_selection_matrix(modes, len(self._covariances)).diagonal()) + 1
        return attrs.evolve(self, left=self.left.flip_signs(numbers), right=self.right.flip_signs(numbers))

    def mode_series(self) -> ModeSeries:
        """Raise an error, because each field has its own series. Use `left.regress` or `right.regress`."""
        raise ChronotopeError(
            "MCA has a series for each field. Use result.left or result.right, as in result.left.regress(other)."
        )

    def to_dataset(self) -> xr.Dataset:
        """Return the arrays of both sides as a Dataset. Their names and dimensions begin with `left_` and `right_`."""
        arrays = [self.singular_values, self.squared_covariance_fraction, self.correlations]
        for name, side in self._sides.items():
            side = side._compact_runs()
            side_arrays = collect_arrays(
                modes=side.modes, spatial_patterns=side.spatial_patterns, explained_variance=side.explained_variance
            )
            arrays += [_add_prefix(array, name) for array in side_arrays]
        return build_dataset(arrays, self.diagnostics, self._record.method)

    def without_dataset(self) -> Self:
        return attrs.evolve(
            self, left=self.left.without_dataset(), right=self.right.without_dataset(), p_values=self._p_values
        )

    def to_dataframe(self) -> pd.DataFrame:
        """Return the series of the left side and then of the right, each with a row for each of its own times."""
        tables = {
            name: side.to_dataframe().rename_axis(index={side.time_dim: "time"}).reset_index()
            for name, side in self._sides.items()
        }
        return pd.concat(tables, names=["side"]).droplevel(1).set_index("time", append=True)

    def summary(self) -> Summary:
        columns = {
            "mode": self.singular_values["mode"],
            "singular value": self._covariances,
            "squared covariance": self.squared_covariance_fraction,
            "correlation": self.correlations,
            "p-value": self._p_values,
            "left variance": self.left._variance_fractions,
            "right variance": self.right._variance_fractions,
        }
        return Summary.of(f"MCA: {len(self._covariances)} pairs of modes", self.diagnostics, columns)

    def plot(self, modes: Iterable[int] | None = None, *, ax: AxesSpec = None) -> Figure:
        """Draw the two patterns and the two series of some pairs.

        Parameters
        ----------
        modes
            The numbers of the pairs to draw, from 1. By default they are the first two.
        ax
            Your own matplotlib axes: one, or one for each panel in order. Panels beyond them are left out. By default
            there is a new figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure, which `savefig` writes.
        """
        return plots.coupled_modes(self, modes, ax=ax)


def _build_side(field: Prepared, shared_indices: Array, other_series: Array, stages: Stages) -> FieldModes:
    """Build the modes of one `field`, by projecting it on the centred series of the other field.

    `other_series` is shaped (shared time, mode), and `shared_indices` holds the shared times' indices in `field`.
    """
    cube = field.cube
    mode_count = other_series.shape[1]
    shared_count = len(shared_indices)

    # The last function is constant, and its projection is the field's mean over the shared times.
    functions = np.zeros((len(cube.values), mode_count + 1))
    np.add.at(functions, shared_indices, np.column_stack([other_series, np.ones(shared_count)]) / shared_count)
    projections = Trajectory(cube.snapshots).project(functions).astype(float)
    unit_patterns = projections[..., :mode_count]
    unit_patterns /= np.sqrt(cube.column_weights @ unit_patterns[0] ** 2)
    mean = projections[..., mode_count:]

    filters = unit_patterns * cube.column_weights[:, None]
    offsets = -(mean[0, :, 0] @ filters[0])
    series = Trajectory(cube.snapshots).apply(filters) + offsets
    shared_series = series[shared_indices]
    deviations = np.sqrt(np.mean(shared_series**2, axis=0))
    total_variance = cube.energies[shared_indices].mean() - cube.column_weights @ mean[0, :, 0] ** 2
    participation = 1 / np.mean((shared_series / deviations) ** 4, axis=0)

    model = LinearModel(
        view=field.view,
        filters=(filters / deviations).astype(cube.values.dtype),
        offsets=offsets / deviations,
        most_energy=float(cube.energies.max()),
    )
    dtype = cube.values.dtype
    return FieldModes(
        record=stages.record(),
        layout=field.layout,
        cube=cube,
        basis=Basis.from_points(field.points, (series / deviations)[field.points.time]),
        model=model,
        expansion=SeparableExpansion(patterns=(unit_patterns * deviations).astype(dtype), mean=mean.astype(dtype)),
        kernel=None,
        values=deviations**2,
        explained=deviations**2 / total_variance,
        dual_scales=np.linalg.pinv(np.atleast_2d(np.corrcoef(shared_series.T))),
        facts=field.facts() | {"eigenvalue_error": None, "participation": participation},
    )


def coupled_result(
    fields: tuple[Prepared, Prepared],
    shared: Array,
    series: tuple[Array, Array],
    values: Array,
    total: float,
    stages: Stages,
) -> CoupledModes:
    """Build the result of MCA from the singular triplets of the cross-covariance of two fields.

    Parameters
    ----------
    fields
        The left and the right field.
    shared
        The indices of the shared times in each field, shaped (side, shared time).
    series
        The centred expansion coefficients of each field, each shaped (shared time, mode).
    values
        The singular values, shaped (mode,), which are the covariances of the pairs of `series`.
    total
        The sum of the squares of all singular values, including those that were not computed.
    stages
        The components and the seed of the run, which the result records.

    Returns
    -------
    CoupledModes
        The pairs of patterns and series.
    """
    # The left field determines the sign of each pair.
    left_cube = fields[0].cube
    left_series = series[0] / series[0].std(axis=0)
    reference = left_cube.spatial_means[shared[0]] / np.sqrt(left_cube.variance)
    correlations = reference @ left_series / len(left_series)
    skewness = np.mean(left_series**3, axis=0)
    pair_signs = choose_signs(left_series, correlations, skewness, left_cube.energies[shared[0]])
    return CoupledModes(
        record=stages.record(),
        left=_build_side(fields[0], shared[0], series[1] * pair_signs, stages),
        right=_build_side(fields[1], shared[1], series[0] * pair_signs, stages),
        covariances=values,
        total=total,
        facts={"shared_times": shared.shape[1]},
    )
