"""Time alignment of a second field with a result, and lagged composite means of that field."""

from collections.abc import Sequence

import attrs
import numpy as np

from chronotope.data.cube import Cube
from chronotope.data.field import Field
from chronotope.data.geometry.grid import Grid
from chronotope.data.layout import Labelled, Layout
from chronotope.data.time_alignment import match_samples
from chronotope.data.timeline import Timeline
from chronotope.numerics.arrays import Array, computed
from chronotope.numerics.hankel import Trajectory


@attrs.frozen(kw_only=True, eq=False)
class AlignedField:
    """A field in its original units, aligned with the timeline of a result.

    The only preprocessing is the removal of anomalies that the user requested explicitly.
    """

    cube: Cube
    layout: Layout
    timeline: Timeline
    """The timeline of the result."""
    mode_sites: Array | None = None
    """The site of the modes that each site of `cube` is paired with, or None if the modes do not vary in space."""

    @classmethod
    def from_data(cls, data: object, timeline: Timeline) -> "AlignedField":
        """Convert `data` without weighting, standardisation or rescaling, and pair it with `timeline`."""
        field = data if isinstance(data, Field) else Field(data)
        anomalies = None if field.named_anomalies == "auto" else field.named_anomalies
        field = attrs.evolve(field, anomalies=anomalies, weights=None, standardize=False, rescale=None)
        cube, layout = field.strip(complex_values=True)
        return cls(cube=cube, layout=layout, timeline=timeline)

    def pair_sites(self, grids: Sequence[Grid], field_sites: Array, mode_sites: Array) -> "AlignedField":
        """Return the field whose sites, on `grids`, are `field_sites` of this field, paired with `mode_sites`."""
        cube = self.cube
        if not np.array_equal(field_sites, np.arange(len(cube.weights))):
            cube = Cube(
                values=cube.values[:, field_sites],
                offsets=cube.offsets[field_sites],
                weights=np.full(len(field_sites), 1 / len(field_sites)),
                follows=cube.follows,
                present=None if cube.present is None else cube.present[:, field_sites],
            )
        layout = attrs.evolve(self.layout, grids=tuple(grids))
        return attrs.evolve(self, cube=cube, layout=layout, mode_sites=mode_sites)

    def find_sample_indices(self, lag: int = 0) -> Array:
        """Return the index of this field's sample `lag` steps after each time of the result, or −1 if it has none."""
        return match_samples(self.timeline, self.layout, lag)

    def compute_group_means(self, group_mask: Array, lag: int = 0) -> Array:
        """Compute the field's mean (group, site, channel) `lag` steps after the times in each group.

        `group_mask` has shape (time, group), on the timeline of the result. With `mode_sites`, it has a last axis for
        the sites of the modes.
        """
        sample_indices = self.find_sample_indices(lag)
        is_matched = sample_indices >= 0
        sum_groups = self._sum_common_groups if self.mode_sites is None else self._sum_site_groups
        sums, counts = sum_groups(group_mask[is_matched], sample_indices[is_matched])
        return np.asarray(sums / np.where(counts > 0, counts, np.nan)[..., None] + self.cube.offsets)

    def _sum_common_groups(self, group_mask: Array, sample_indices: Array) -> tuple[Array, Array]:
        """Return the sums (group, site, channel) and the counts (group, site) of groups that all the sites share."""
        cube = self.cube
        memberships = np.zeros((len(cube.values), group_mask.shape[1]))
        np.add.at(memberships, sample_indices, group_mask)
        sums = Trajectory(cube.snapshots).project(memberships)[0].T.reshape(-1, *cube.values.shape[1:])
        counts = memberships.sum(axis=0)[:, None] if cube.present is None else computed(memberships.T @ cube.present)[0]
        return sums, counts

    def _sum_site_groups(self, group_mask: Array, sample_indices: Array) -> tuple[Array, Array]:
        """Return the sums (group, site, channel) and the counts (group, site) of each site's own groups."""
        values = self.cube.values[sample_indices]
        is_present = True if self.cube.present is None else self.cube.present[sample_indices]
        sums = []
        counts = []
        for mask in group_mask.swapaxes(0, 1):
            is_member = is_present & mask[:, self.mode_sites]
            sums.append((values * is_member[..., None]).sum(axis=0, dtype=float))
            counts.append(is_member.sum(axis=0))
        totals = computed(*sums, *counts)
        return np.stack(totals[: len(sums)]), np.stack(totals[len(sums) :])

    def count_samples(self, mask: Array) -> Array:
        """Count the true values of `mask` along its first axis.

        With `mode_sites`, its last axis is the sites of the modes, and the count is the mean over the paired sites.
        """
        counts = mask.sum(axis=0)
        return np.asarray(counts if self.mode_sites is None else counts[..., self.mode_sites].mean(axis=-1))

    def label_values(self, values: Array, leading_dims: Sequence[str]) -> Labelled:
        """Convert `values` (*leading_dims, site, channel) to the field's units, grids and variable names."""
        return self.layout.by_variable(self.layout.on_grids(values * self.layout.site_scales, leading_dims))
