"""The options of `ct.read`, which the `file` source and the command line share."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import attrs

from chronotope.base.errors import ChronotopeError
from chronotope.data.field import MISSING_POLICIES, convert_fill_values
from chronotope.data.particles.positions import Periods
from chronotope.data.particles.resampling import Duration
from chronotope.data.transforms import rescaling
from chronotope.validators import one_of, whole

Chunks: TypeAlias = str | int | Mapping[str, int | str] | None
KINDS = ("auto", "field", "snapshots", "months", "edges", "matrix", "graph", "pairs", "trajectories", "labels")


def _convert_optional_text(value: object) -> str | None:
    return None if value is None else str(value)


def _convert_mixed_fill_values(value: Any) -> tuple[float | str, ...] | None:
    """Convert `fill_values`, which may mix numbers and strings, to a tuple."""
    if isinstance(value, str):
        return (value,)
    if not isinstance(value, list | tuple):
        return convert_fill_values(value)
    return tuple(item if isinstance(item, str) else (convert_fill_values([item]) or ())[0] for item in value)


def _check_separator(_: object, __: object, value: str | None) -> None:
    if value is not None and not (isinstance(value, str) and len(value.encode()) == 1 and value not in '"\n\r'):
        raise ChronotopeError(f"`separator` must be one character, such as ';', a tab or a space, not {value!r}.")


@attrs.frozen(kw_only=True)
class ReadOptions:
    """The options of `read`, which the source `"file"` and the command line share.

    Parameters
    ----------
    variable
        The variable or column to read, or several. A name may have the wildcards `*`, `?` and `[uv]`. For pairs: the
        starts, then the ends. For trajectories: the coordinates. For edges: the column of weights.
    reader
        The name of a reader. By default it goes by the end of the file's name, or else by its first bytes. Any other
        file is read as text.
    kind
        What the file holds: `"field"`, `"snapshots"` (one time in each file), `"months"` (a row for each year),
        `"edges"`, `"matrix"` (of transitions), `"graph"` (adjacency), `"pairs"`, `"trajectories"` or `"labels"` (a
        sequence of states). `"auto"` tells from the names and the sums.
    time_dim
        The time dimension, variable or column. For NumPy and MATLAB arrays, also an axis number. For a table, also the
        columns of a date from the year down, as in `"Y,M,D"`, or `"none"`.
    run_dim
        A dimension of separate runs, as in `Field`. For a table of labels or of trajectories, it is the column of ids.
    weights
        The sites' weights: `"auto"`, None, an array, or the name of a variable in the file.
    fill_values
        Codes that mean missing, as in `Field`. A table may have words too, such as `"Ice"`.
    missing
        What to do about gaps, as in `Field`.
    anomalies
        What to remove at each site, as in `Field`.
    standardize
        Whether to divide each site by its standard deviation, as in `Field`.
    rescale
        A monotonic function that compresses heavy tails, as in `Field`.
    detrend
        Whether to remove each site's linear trend.
    base_period
        The first and the last time that anomalies are measured from, as in `Field`.
    cycle
        The number of steps in a seasonal cycle to remove, for data without dates.
    baseline_by
        `"run"` removes each run's own baseline, as in `Field`.
    runs
        Whether the files of a glob are separate runs, and not one record.
    chunks
        Dask chunks for netCDF, zarr, GRIB, TIFF and snapshots, such as `"auto"`, so that a field is never loaded whole.
    group
        For netCDF and zarr: the group that holds the variable, where several do.
    valid_range
        For netCDF and zarr: whether values outside a variable's valid range are missing. They are by default, but a
        range that looks left over from other data is refused.
    sheet
        For a spreadsheet: the name of the sheet, where several hold numbers.
    dims
        For NumPy and MATLAB arrays, and images: a name for each axis. A vector of that name is its coordinate. For
        tables of snapshots: the columns of positions.
    period
        For pairs and trajectories: the length of each periodic coordinate.
    sphere
        For pairs and trajectories: whether the positions are longitudes and latitudes. By default their names or units
        tell.
    step
        For snapshots, and other fields without times: the time between samples, as a number or a duration such as
        `"2ms"`. For trajectories: the interval between the common times, as in `Trajectories.from_fixes`.
    max_gap
        For trajectories: the longest interval to interpolate across.
    lag
        For labels: the steps in one transition.
    directed
        For edges: false if each line stands for both directions. By default it is true, unless a comment above them
        says "undirected".
    separator
        For text: the character between cells, where a space means any blank.
    decimal
        For text: the decimal mark.
    date_format
        For tables: a `strptime` format, `"serial"` for a spreadsheet's day numbers, or `"unix"` for Unix times.
    time_zone
        For tables: the zone of local times, such as `"Europe/Paris"`. Samples under a day apart are converted to UTC.
    header
        For text and spreadsheets: whether there is a row of names.
    encoding
        For text: the encoding of its characters.
    """

    variable: str | Sequence[str] | None = None
    reader: str | None = None
    kind: str = attrs.field(default="auto", validator=one_of(*KINDS))
    time_dim: str | None = attrs.field(default=None, converter=_convert_optional_text)
    run_dim: str | None = "auto"
    weights: Any = "auto"
    fill_values: Sequence[float | str] | None = attrs.field(default=None, converter=_convert_mixed_fill_values)
    missing: str = attrs.field(default="auto", validator=one_of(*MISSING_POLICIES))
    anomalies: str | None = attrs.field(default="auto", validator=one_of(None, "none", "mean", "seasonal", "auto"))
    standardize: bool | str = attrs.field(default="auto", validator=one_of(True, False, "auto"))
    rescale: str | None = attrs.field(default="auto", validator=one_of(None, "none", *rescaling.KINDS, "auto"))
    detrend: bool = False
    base_period: Sequence[Any] | None = None
    cycle: int | None = attrs.field(default=None, validator=whole(2, None))
    baseline_by: str | None = attrs.field(default=None, validator=one_of(None, "run"))
    runs: bool = False
    chunks: Chunks = None
    group: str | None = None
    valid_range: bool | None = attrs.field(default=None, validator=one_of(None, True, False))
    sheet: str | None = attrs.field(default=None, converter=_convert_optional_text)
    dims: Sequence[str] | None = None
    period: Periods = None
    sphere: bool | None = attrs.field(default=None, validator=one_of(None, True, False))
    step: Duration = None
    max_gap: Duration = None
    lag: int = attrs.field(default=1, validator=whole(1))
    directed: bool | None = None
    separator: str | None = attrs.field(default=None, validator=_check_separator)
    decimal: str | None = attrs.field(default=None, validator=one_of(None, ".", ","))
    date_format: str | None = None
    time_zone: str | None = None
    header: bool | None = None
    encoding: str = "utf-8"

    @property
    def words(self) -> list[str]:
        """The strings among `fill_values`."""
        return [item for item in self.fill_values or () if isinstance(item, str)]

    @property
    def codes(self) -> list[float] | None:
        """The numbers among `fill_values`, or None if that option is None or holds only strings."""
        numbers = [item for item in self.fill_values or () if not isinstance(item, str)]
        return None if self.fill_values is None or (self.words and not numbers) else numbers

    @property
    def variables(self) -> list[str]:
        """The option `variable`, as a list of names."""
        if self.variable is None:
            return []
        if isinstance(self.variable, list | tuple):
            return [str(name) for name in self.variable]
        return [str(self.variable)]
