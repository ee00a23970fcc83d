"""Notes on how data were read, which are attached to the data and reported in a result's summary."""

from collections.abc import Iterable
from typing import Any, TypeVar

import pandas as pd

NOTES_KEY = "chronotope_notes"
Data = TypeVar("Data")


def _get_metadata(data: Any) -> dict[Any, Any]:
    # xarray objects use `encoding`, because it is never written to a file and arithmetic drops it.
    return data.attrs if isinstance(data, pd.DataFrame) else data.encoding  # type: ignore[no-any-return]


def get_notes(data: object, topic: str) -> list[str]:
    """Return the notes of `data` under `topic`, which is `"time"`, `"kind"` or `"left_out"`."""
    return [text for note_topic, text in _get_metadata(data).get(NOTES_KEY, ()) if note_topic == topic]


def noted(data: Data, topic: str, *texts: str) -> Data:
    """Attach notes to a shallow copy of the data, for a result's summary.

    Parameters
    ----------
    data
        A DataArray, a Dataset or a DataFrame. It is not modified.
    topic
        The subject of the notes: `"time"`, `"kind"` or `"left_out"`.
    *texts
        The notes to append.

    Returns
    -------
    DataArray, Dataset or DataFrame
        A shallow copy of `data`, with its existing notes followed by `texts`.
    """
    copy: Data = data.copy(deep=False)  # type: ignore[attr-defined]
    if texts:
        existing_notes = _get_metadata(data).get(NOTES_KEY, ())
        new_notes = [(topic, text) for text in texts]
        _get_metadata(copy)[NOTES_KEY] = (*existing_notes, *new_notes)
    return copy


def copy_notes(source: object, data: Data) -> Data:
    """Return `data` with the notes of `source` appended, omitting duplicates."""
    for topic, text in _get_metadata(source).get(NOTES_KEY, ()):
        if text not in get_notes(data, topic):
            data = noted(data, topic, text)
    return data


def format_names(names: Iterable[object], max_count: int = 6) -> str:
    """Format `names` in backticks, separated by commas and truncated after `max_count` of them."""
    names = list(names)
    suffix = f" and {len(names) - max_count:,} more" if len(names) > max_count else ""
    return ", ".join(f"`{name}`" for name in names[:max_count]) + suffix


def counted(count: int, noun: str) -> str:
    """Format a count with its noun, in the singular or the plural.

    Parameters
    ----------
    count
        The number of items.
    noun
        The singular noun. Its plural is formed by appending "s".

    Returns
    -------
    str
        Text such as `"1 cell"` or `"1,200 cells"`.
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
