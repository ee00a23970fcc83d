"""Transfer of a VSA model to the sites of new data, which may lie on another grid.

A mode is a function of one site's window, so it applies at any site unless the preprocessing was fitted site by site.
"""

from typing import NamedTuple

import attrs
import numpy as np

from chronotope.base.errors import ChronotopeError
from chronotope.data.cube import Cube
from chronotope.data.geometry.grid import GridMismatchError
from chronotope.data.geometry.grid_matching import list_unoriented_dims
from chronotope.data.layout import Layout
from chronotope.data.preprocessing.quiet_sites import refit_quiet_sites
from chronotope.data.transform import preprocess_new_data, preprocess_on_new_grid
from chronotope.interfaces.view import View
from chronotope.models.expansion import PointwiseExpansion


class ViewedField(NamedTuple):
    """A preprocessed field, and the view that converts it to points."""

    cube: Cube
    layout: Layout
    view: View


def _list_site_fits(training: ViewedField) -> dict[str, str]:
    """Map each quantity that was fitted site by site to the option of `ct.Field`, or the stage, that avoids it."""
    cube, layout, view = training
    baseline = layout.baseline
    has_medians = any(rescaling and rescaling.centres is not None for rescaling in layout.rescalings)
    is_view_centred = not view.offsets.any() and np.ptp(cube.offsets, axis=0).any()
    candidates = [
        (layout.anomalies is not None, "seasonal cycles" if baseline.seasons else "means", "anomalies=None"),
        (baseline.trend is not None, "trends", "detrend=False"),
        (layout.deviations is not None, "standard deviations", "standardize=False"),
        (has_medians, "medians for the ranks", "rescale=None"),
        (layout.filling is not None, "patterns that fill gaps", 'missing="skip"'),
        (layout.anomalies is None and is_view_centred, "means for a centred kernel", "a kernel that is not centred"),
    ]
    return {quantity: remedy for is_fitted, quantity, remedy in candidates if is_fitted}


def _require_transferable(training: ViewedField, mismatch: GridMismatchError) -> None:
    """Raise an error that extends `mismatch`, if the model of `training` is tied to its sites."""
    if not training.view.per_site:
        raise ChronotopeError(
            f"{mismatch} Only VSA applies to other sites, since this method's patterns have a value for each training "
            "site. Interpolate the data to the training grid and mask, or fit again."
        ) from None
    site_fits = _list_site_fits(training)
    if site_fits:
        raise ChronotopeError(
            f"{mismatch} The model needs the training grid and mask, because it has each site's "
            f"{', '.join(site_fits)}. To apply VSA to other sites, preprocess both fields yourself, and fit again "
            f"with {', '.join(site_fits.values())} (options are those of ct.Field)."
        ) from None


def require_oriented_grid(layout: Layout, training_layout: Layout) -> None:
    """Raise if the direction of an axis of `layout` is ambiguous, which matters to a model that reads neighbours."""
    unoriented_dims = list_unoriented_dims(layout.grids[0], training_layout.grids[0])
    if unoriented_dims:
        raise ChronotopeError(
            f"The embedding depends on direction, but that of `{unoriented_dims[0]}` is ambiguous: only one of the new "
            "and the training data has this coordinate, and it does not increase. Give the new data a coordinate if "
            "the training data had one, and otherwise drop theirs."
        )


def prepare_new_field(data: object, training: ViewedField) -> ViewedField:
    """Preprocess `data` like the `training` field, and adapt its view to their sites."""
    view = training.view
    training_cube = training.cube.with_lattice(training.layout.lattice)
    # A model that can move to other sites takes a missing site for part of the mask, and any other for a gap.
    is_transferable = view.per_site and not _list_site_fits(training)
    try:
        cube, layout = preprocess_new_data(data, training.layout, training.cube, may_lack_sites=not is_transferable)
    except GridMismatchError as mismatch:
        _require_transferable(training, mismatch)
    else:
        if view.per_site:
            cube, layout = refit_quiet_sites(cube, layout, training.cube)
        if view.per_site and not np.array_equal(cube.moving, training.cube.moving):
            embedding = view.embedding.adapt_to_sites(training_cube, cube.with_lattice(training_cube.lattice))
            view = attrs.evolve(view, embedding=embedding)
        return ViewedField(cube, layout, view)
    cube, layout = preprocess_on_new_grid(data, training.layout, training.cube)
    if view.embedding.get_neighbours() is not None:
        require_oriented_grid(layout, training.layout)
    embedding = view.embedding.adapt_to_sites(training_cube, cube.with_lattice(layout.lattice))
    # The cube holds the departures from the overall mean, which the training cube has only with the view's offsets.
    return ViewedField(cube, layout, attrs.evolve(view, embedding=embedding, offsets=np.zeros_like(cube.offsets)))


def transfer_expansion(expansion: PointwiseExpansion, training_view: View, view: View) -> PointwiseExpansion:
    """Return `expansion`, which belongs to `training_view`, with the site offsets and the neighbours of `view`."""
    if view is training_view:
        return expansion
    constant_term = expansion.mean[0] + training_view.offsets[0]
    return attrs.evolve(expansion, mean=constant_term - view.offsets, neighbours=view.embedding.get_neighbours())
