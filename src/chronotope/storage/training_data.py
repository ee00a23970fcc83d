"""Removal of the training data from a result before it is saved, and their restoration after it is loaded.

Both work on any saved object by the types of its parts, so they also apply to the result of a plugin.
"""

import os
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any, TypeVar

import attrs
import numpy as np

from chronotope.base.errors import ChronotopeError
from chronotope.data.cube import Cube
from chronotope.data.field import Field
from chronotope.data.layout import Layout
from chronotope.data.omitted_values import OmittedValues
from chronotope.data.transform import preprocess_new_data, select_reading_options
from chronotope.interfaces.provenance import Provenance
from chronotope.numerics.arrays import Array, computed
from chronotope.numerics.points import Points
from chronotope.numerics.windows import Tracks, compute_window_sums
from chronotope.storage.schema import get_saved_fields

Saved = TypeVar("Saved")
Converter = Callable[[Any, tuple[str, ...]], Any]
"""A function of an attrs instance and of the field names that lead to it. It returns the replacement."""


def _convert_parts(root: Saved, convert: Converter) -> Saved:
    """Apply `convert` to each attrs instance in `root`, children first. Shared parts stay shared."""
    converted: dict[int, Any] = {}

    def convert_children(children: Mapping[Any, Any], key_path: tuple[str, ...]) -> dict[Any, Any]:
        replacements = {key: visit(child, (*key_path, str(key))) for key, child in children.items()}
        return {key: child for key, child in replacements.items() if child is not children[key]}

    def visit(value: Any, key_path: tuple[str, ...]) -> Any:
        if type(value) in (list, tuple):
            changes = convert_children(dict(enumerate(value)), key_path)
            return type(value)(changes.get(index, item) for index, item in enumerate(value)) if changes else value
        if isinstance(value, dict):
            changes = convert_children(value, key_path)
            return value | changes if changes else value
        if not attrs.has(type(value)):
            return value
        if id(value) not in converted:
            fields = {field.alias: getattr(value, field.name) for field in get_saved_fields(type(value))}
            changes = convert_children(fields, key_path)
            converted[id(value)] = convert(attrs.evolve(value, **changes) if changes else value, key_path)
        return converted[id(value)]

    return visit(root, ())  # type: ignore[no-any-return]


def list_parts(root: object, cls: type[Saved]) -> list[Saved]:
    """List the instances of the attrs class `cls` that saving `root` would write."""
    parts = []

    def collect_part(part: object, _: object) -> object:
        if isinstance(part, cls):
            parts.append(part)
        return part

    _convert_parts(root, collect_part)
    return parts


def _group_points_by_tracks(root: object) -> dict[Tracks, list[Points]]:
    groups: dict[Tracks, list[Points]] = {}
    for points in list_parts(root, Points):
        groups.setdefault(points.windows.tracks, []).append(points)
    return groups


def describe_saved_windows(result: object) -> str | None:
    """Say how much of the training data a saved `result` keeps in the windows of its kernel, or None if it has none."""
    fractions = []
    for tracks, point_sets in _group_points_by_tracks(result).items():
        time_count = tracks.age.shape[1]
        keys = [points.track.astype(np.int64) * time_count + points.time for points in point_sets]
        window_count = len(np.unique(np.concatenate(keys)))
        # A velocity needs one more sample at each lag.
        windows = point_sets[0].windows
        samples_per_window = min(2 * windows.delays, windows.span + 1)
        fractions.append(window_count * samples_per_window / tracks.age.size)
        if tracks.is_pool:
            return "a saved file keeps the sample of the training windows that transform needs"
    if not fractions:
        return None
    return f"a saved file keeps up to {min(max(fractions), 1):.0%} of the training values, which transform needs"


def _flag_needed_samples(points: Points) -> Array:
    """Return the mask (track, time) of the samples that determine the vectors and the velocities of `points`."""
    windows = points.windows
    contiguous_counts = windows.tracks.age
    is_window_end = np.zeros(contiguous_counts.shape, bool)
    is_window_end[points.track, points.time] = True
    is_in_window = compute_window_sums(is_window_end[:, ::-1], windows.delays, windows.stride)[:, ::-1] > 0
    is_needed = is_in_window.copy()
    is_needed[:, :-1] |= is_in_window[:, 1:]
    # The first sample of a segment has a forward difference.
    is_needed[:, 1:] |= is_in_window[:, :-1] & (contiguous_counts[:, :-1] == 1)
    return is_needed


def omit_training_data(result: Saved) -> Saved:
    """Return `result` without the values of its fields, except in the windows from which a kernel is evaluated.

    An attrs field with the metadata `holds_data` is a cache that is derived from those values, and is emptied.
    """
    point_groups = _group_points_by_tracks(result)

    def omit_values(part: Any, _: object) -> Any:
        if isinstance(part, Cube) and part.has_values:
            values: Any = OmittedValues.from_values(part.values)
            # Only which snapshots are complete is kept, since a mask of the cells is as large as a field.
            present = None
            if part.present is not None:
                present = np.broadcast_to(computed(part.present.all(axis=1, keepdims=True))[0], part.present.shape)
            return attrs.evolve(part, values=values, present=present, present_channels=None)
        if isinstance(part, Tracks) and part in point_groups and not part.is_pool:
            is_needed = np.logical_or.reduce([_flag_needed_samples(points) for points in point_groups[part]])
            return part if is_needed.all() else attrs.evolve(part, series=part.series * is_needed[..., None])
        caches: dict[str, object] = {
            field.alias: {} for field in attrs.fields(type(part)) if field.metadata.get("holds_data")
        }
        return attrs.evolve(part, **caches) if caches else part

    return _convert_parts(result, omit_values)


def omit_directories(result: Saved) -> Saved:
    """Return `result` with each path among its settings reduced to the file's name."""

    def shorten_paths(settings: Mapping[str, Any]) -> dict[str, Any]:
        paths = {key: value for key, value in settings.items() if key == "path" or isinstance(value, os.PathLike)}
        return dict(settings) | {key: PurePath(str(path)).name for key, path in paths.items() if path}

    def convert_record(part: Any, _: object) -> Any:
        if not isinstance(part, Provenance):
            return part
        return attrs.evolve(part, settings={kind: shorten_paths(values) for kind, values in part.settings.items()})

    return _convert_parts(result, convert_record)


def _select_field(data: Any, key_path: tuple[str, ...]) -> Field:
    """Return the field of `data` for the part of a result at `key_path`, as `data["left"]` is for its `left`."""
    if isinstance(data, str | os.PathLike):
        raise ChronotopeError(f"`data` must be a field, not the path {str(data)!r}. Open it with ct.read.")
    field = data if isinstance(data, Field) else Field(data)
    if isinstance(field.data, dict):
        key = next((key for key in (*key_path, "state") if key in field.data), None)
        if key is None:
            raise ChronotopeError(f"`data` must be the input of `decompose`, not a mapping of {list(field.data)}.")
        item = field.data[key]
        field = item if isinstance(item, Field) else attrs.evolve(field, data=item)
    return select_reading_options(field)


def restore_training_data(result: Saved, data: object) -> Saved:
    """Return `result` with the values that `omit_training_data` removed, after verifying that `data` hold them."""

    def restore_cube(part: Any, key_path: tuple[str, ...]) -> Any:
        fields = {field.alias: getattr(part, field.name) for field in get_saved_fields(type(part))}
        saved_cube = fields.get("cube")
        layout = fields.get("layout")
        if not isinstance(saved_cube, Cube) or not isinstance(layout, Layout):
            return part
        cube, new_layout = preprocess_new_data(_select_field(data, key_path), layout, saved_cube, may_lack_sites=True)
        omitted: Any = OmittedValues.from_values(saved_cube.values) if saved_cube.has_values else saved_cube.values
        omitted.verify_values(cube.values, saved_cube.variance)
        if new_layout.is_placed and not new_layout.starts_with_training and len(layout.timeline.runs) == 1:
            raise ChronotopeError("`data` (--data) have the values of the training field, but other times.")
        values = cube.values.astype(omitted.dtype, copy=False)
        return attrs.evolve(part, cube=attrs.evolve(saved_cube, values=values, present=cube.present))

    return _convert_parts(result, restore_cube)
