"""The table of the events of regimes, in the units of a field's coordinates."""

import numpy as np
import pandas as pd

from chronotope.analysis.regimes.events import Events, fill_missing_labels, find_events
from chronotope.data.geometry.coordinates import find_angle
from chronotope.data.geometry.lattice import Lattice
from chronotope.data.timeline import RUN_DIM, Timeline
from chronotope.models.regime_raster import (
    Raster,
    compute_axis_positions,
    compute_spacing,
    has_spatial_axes,
    list_segments,
)
from chronotope.numerics.arrays import Array


def _list_motion_columns(events: Events, lattice: Lattice, time_step: float) -> tuple[dict[str, Array], ...]:
    """Return the columns of the centres, and those of the drifts. A station is its own centre, and has no drift."""
    grid = lattice.grid
    if not has_spatial_axes(lattice):
        indices = np.unravel_index(grid.sites[events.centres[:, 0].round().astype(int)], grid.shape or 1)
        names = (
            grid.labels[dim].to_numpy() if dim in grid.labels.coords else np.arange(size)
            for dim, size in zip(grid.space, grid.shape, strict=True)
        )
        return {
            f"centre_{dim}": labels[index] for dim, labels, index in zip(grid.space, names, indices, strict=False)
        }, {}
    centres = {}
    drifts = {}
    longitude = find_angle(grid.label_values(np.zeros(len(grid.sites), bool), []), "longitude")
    for dim in (dim for dim in grid.space if dim in lattice.dims):
        axis = lattice.dims.index(dim)
        positions = compute_axis_positions(lattice, axis)
        spacing = compute_spacing(positions)
        extended_positions = np.append(positions, positions[-1] + spacing)
        axis_centres = np.interp(events.centres[:, axis], np.arange(len(positions) + 1), extended_positions)
        if longitude is not None and longitude.name == dim:
            # The positions are unwrapped, and the centres return to the input's range.
            least_longitude = float(longitude.min())
            axis_centres = least_longitude + (axis_centres - least_longitude) % 360
        centres[f"centre_{dim}"] = axis_centres
        drifts[f"drift_{dim}"] = events.drifts[:, axis] * spacing / time_step
    return centres, drifts


def _list_run_column(starts: Array, timeline: Timeline) -> dict[str, Array]:
    """Return the column of the run of each of the `starts`, with the input's labels, or no column for one run."""
    if len(timeline.runs) == 1:
        return {}
    run_numbers = timeline.run_numbers[starts]
    has_labels = timeline.run_dim in timeline.run_labels.coords
    return {RUN_DIM: timeline.run_labels[timeline.run_dim].to_numpy()[run_numbers] if has_labels else run_numbers}


def tabulate_events(
    labels: Array, lattice: Lattice, periods: tuple[int, ...], timeline: Timeline, radii: Array
) -> pd.DataFrame:
    """Tabulate the connected regions of `labels` (time, site) in order of their start, across gaps within `radii`."""
    raster = Raster.from_lattice(lattice, periods)
    parts = []
    for segment in list_segments(timeline.is_consecutive):
        cell_labels = np.where(raster.cells >= 0, labels[segment][:, raster.cells], np.int8(-1))
        filled_labels = fill_missing_labels(cell_labels, raster, radii)
        for regime in np.flatnonzero(np.bincount(cell_labels[cell_labels >= 0])):
            part = find_events(filled_labels == regime, cell_labels >= 0, int(regime), raster)
            parts.append(part._replace(starts=part.starts + segment.start))
    events = Events(*map(np.concatenate, zip(*parts, strict=True)))
    time_step = timeline.cadence.step
    centres, drifts = _list_motion_columns(events, lattice, time_step)
    columns = {
        "regime": events.regimes,
        **_list_run_column(events.starts, timeline),
        "start": timeline.labels[events.starts],
        "duration": events.durations * time_step,
        **centres,
        "size": events.sizes,
        **drifts,
    }
    order = np.argsort(events.starts, kind="stable")
    return pd.DataFrame({name: values[order] for name, values in columns.items()}).rename_axis("event")
