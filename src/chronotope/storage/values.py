"""Codecs for the small standard-library, NumPy and pandas values in coordinates, attributes and settings."""

import datetime
import decimal
import fractions
import pathlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class ValueCodec(NamedTuple):
    """The conversion of an instance of `cls` to a list of simpler values, and back."""

    cls: type
    to_parts: Callable[[Any], list[Any]]
    from_parts: Callable[..., Any]


def _make_text_codec(cls: type, parse_text: Callable[[str], Any]) -> ValueCodec:
    return ValueCodec(cls, lambda value: [str(value)], parse_text)


VALUE_CODECS = {
    "str": _make_text_codec(np.str_, str),
    "bytes": ValueCodec(bytes, lambda value: [value.hex()], bytes.fromhex),
    "complex": ValueCodec(complex, lambda value: [value.real, value.imag], complex),
    "set": ValueCodec(set, list, lambda *items: set(items)),
    "frozenset": ValueCodec(frozenset, list, lambda *items: frozenset(items)),
    "range": ValueCodec(range, lambda value: [value.start, value.stop, value.step], range),
    "slice": ValueCodec(slice, lambda value: [value.start, value.stop, value.step], slice),
    "decimal": _make_text_codec(decimal.Decimal, decimal.Decimal),
    "fraction": _make_text_codec(fractions.Fraction, fractions.Fraction),
    "path": _make_text_codec(pathlib.PurePath, pathlib.Path),
    "dtype": ValueCodec(np.dtype, lambda value: [value.str], np.dtype),
    "not-available": ValueCodec(type(pd.NA), lambda _: [], lambda: pd.NA),
    "not-a-time": ValueCodec(type(pd.NaT), lambda _: [], lambda: pd.NaT),
    "timestamp": _make_text_codec(pd.Timestamp, pd.Timestamp),
    "span": _make_text_codec(pd.Timedelta, pd.Timedelta),
    "period": ValueCodec(pd.Period, lambda value: [str(value), value.freqstr], pd.Period),
    "interval": ValueCodec(pd.Interval, lambda value: [value.left, value.right, value.closed], pd.Interval),
    "datetime": _make_text_codec(datetime.datetime, datetime.datetime.fromisoformat),
    "date": _make_text_codec(datetime.date, datetime.date.fromisoformat),
    "time": _make_text_codec(datetime.time, datetime.time.fromisoformat),
    "timedelta": ValueCodec(
        datetime.timedelta, lambda value: [value.days, value.seconds, value.microseconds], datetime.timedelta
    ),
}
"""The codecs, keyed by their tags in a file. They are tried in order, so a subclass precedes its base class."""
