"""The conventional names of the columns of a table that contain identifiers."""

import re

from chronotope.data.geometry.coordinates import is_station_name

PARTICLE_ID_PATTERN = (
    r"(traj(ectory)?|track|particle|drifter|float|buoy|platform|tag|animal|individual|parcel|tracer|wmo|mmsi|ptt|imei|device)"
    r"([-_ .]?(id|no|num|number|code|name|index|local.identifier))?"
)
"""The names of a column of particle ids."""
ENDPOINT_PATTERNS = tuple(
    rf"({stems})([_ ]?node)?([_ ]?id)?|(node|id)[_ ]?{number}"
    for stems, number in (("source|src|from|origin|sender", 1), ("target|dst|to|destination|receiver", 2))
)
"""The names of the source column and of the target column of an edge list."""


def is_identifier_name(name: str) -> bool:
    """Return whether a column with this name identifies stations, particles or nodes, and must be read as text.

    Parameters
    ----------
    name
        The name of the column, in any letter case.

    Returns
    -------
    bool
        True for names such as `station`, `track_id` and `source`.
    """
    pattern = "|".join([PARTICLE_ID_PATTERN, *ENDPOINT_PATTERNS])
    return is_station_name(name) or bool(re.fullmatch(pattern, name.lower()))
