"""Run-length segmentation of a record into contiguous segments."""

import itertools

import numpy as np

from chronotope.numerics.arrays import Array

MAX_LENGTH_RATIO = 8
"""A segment this many times shorter than the longest cannot resolve the frequencies that the longest resolves."""


def find_segments(is_consecutive: Array, is_usable: Array | None = None) -> list[slice]:
    """Split a record before each time at which `is_consecutive` is False.

    If `is_usable` (time,) is given, segments without a usable time are omitted.
    """
    edges = [0, *(np.flatnonzero(~is_consecutive[1:]) + 1).tolist(), len(is_consecutive)]
    segments = [slice(start, stop) for start, stop in itertools.pairwise(edges)]
    return segments if is_usable is None else [segment for segment in segments if is_usable[segment].any()]


def get_segment_length(segment: slice) -> int:
    return int(segment.stop - segment.start)


def drop_short_segments(segments: list[slice]) -> list[slice]:
    """Keep the segments that are longer than 1/`MAX_LENGTH_RATIO` of the longest."""
    max_length = max(map(get_segment_length, segments))
    return [segment for segment in segments if MAX_LENGTH_RATIO * get_segment_length(segment) > max_length]
