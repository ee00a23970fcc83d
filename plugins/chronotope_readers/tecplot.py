"""The reader of Tecplot's ASCII format, which PIV programs and flow solvers write.

The format is that of the Tecplot 360 Data Format Guide, chapter "ASCII Data".
"""

import io
import itertools
import math
import re
from pathlib import Path
from typing import final

import attrs
import numpy as np
import pandas as pd
import xarray as xr

import chronotope as ct
from chronotope import toolkit
from chronotope_readers.meshes import Array, CellBlock, build_mesh_dataset

ELEMENTS = {
    "LINESEG": ("line", 2),
    "TRIANGLE": ("triangle", 3),
    "QUADRILATERAL": ("quad", 4),
    "TETRAHEDRON": ("tetra", 4),
    "BRICK": ("hexahedron", 8),
}
"""The cell type and the number of nodes of each finite element."""
ORDERED_CORNERS: dict[int, tuple[str, list[tuple[int, ...]]]] = {
    2: ("quad", [(0, 0), (0, 1), (1, 1), (1, 0)]),
    3: ("hexahedron", [(k, j, i) for k in (0, 1) for j, i in ((0, 0), (0, 1), (1, 1), (1, 0))]),
}
"""The cell type of an ordered zone, and the index offsets of its corners, by the number of axes."""
KEYWORD_ALIASES = {"N": "NODES", "E": "ELEMENTS", "F": "DATAPACKING", "ET": "ZONETYPE"}
"""The current keyword for each older one."""

_QUOTED = r'"(?:[^"\\\n]|\\.)*"'
_ASSIGNMENT_REGEX = re.compile(
    rf"[\s,]*(?:AUXDATA\s+)?([A-Za-z][\w.]*)\s*=\s*({_QUOTED}|\([^)]*\)|[^\s,]+)", re.IGNORECASE
)
_VARIABLES_REGEX = re.compile(
    rf"VARIABLES\s*=((?:[\s,]*(?:{_QUOTED}|(?!(?:ZONE|DATASETAUXDATA|VARAUXDATA|TEXT|GEOMETRY)\b|\w+\s*=)[^\s,\"]+))+)",
    re.IGNORECASE,
)
_HEADER_REGEX = re.compile(
    rb"(\xef\xbb\xbf)?(\s*#.*\n)*\s*((TITLE|FILETYPE)\s*=.*\s*){0,2}VARIABLES\s*=[\s\S]*\b(ZONE|DATASETAUXDATA)\b",
    re.IGNORECASE,
)


@attrs.frozen(eq=False)
class _Zone:
    """The values of each variable, which are at the nodes unless their index is in `cell_columns`."""

    columns: list[Array]
    cell_columns: set[int]
    cells: CellBlock | None
    time: float | None


@final
@attrs.frozen(kw_only=True)
class Tecplot(ct.Reader):
    """Reads Tecplot's ASCII format, whatever the file's name, as TSI Insight and LaVision DaVis export it."""

    suffixes = (".tec", ".plt")
    follows_cf = False

    @classmethod
    def matches_header(cls, header: bytes) -> bool:
        return bool(_HEADER_REGEX.match(header))

    def read(self, path: Path, options: ct.ReadOptions) -> xr.Dataset | pd.DataFrame:
        toolkit.require_memory(10 * path.stat().st_size, f"Reading {path}", "Save each time as a separate file.")
        # A title may hold a path in the code page of the computer that wrote it.
        text = path.read_text(options.encoding, errors="replace")
        if text.startswith("#!TDV"):
            raise ct.ChronotopeError(f"{path} is in Tecplot's binary format. Export it as ASCII.")
        if "#" in text:
            text = re.sub(r"(?m)^[ \t]*#.*", "", text)
        match = _VARIABLES_REGEX.search(text)
        if match is None:
            raise ct.ChronotopeError(f"{path} has no VARIABLES record, so it is not in Tecplot's format.")
        names = [name.strip('"') for name in re.findall(rf'{_QUOTED}|[^\s,"]+', match[1])]
        if len(set(names)) < len(names):
            raise ct.ChronotopeError(f"{path} has several variables of one name: {names}. Rename them.")
        zones = _parse_zones(text, match.end(), len(names), path)
        return _combine_zones(zones, names, path)


def _parse_zones(text: str, start: int, variable_count: int, path: Path) -> list[_Zone]:
    """Parse the zones in `text`, from the index `start`."""
    zones: list[_Zone] = []
    # Quoted strings are matched so that the keyword is not found inside one.
    keyword_regex = re.compile(rf"{_QUOTED}|\b(ZONE)\b", re.IGNORECASE)
    position = start
    while match := keyword_regex.search(text, position):
        position = match.end()
        if not match[1]:
            continue
        settings = {}
        while assignment := _ASSIGNMENT_REGEX.match(text, position):
            keyword = assignment[1].upper()
            settings[KEYWORD_ALIASES.get(keyword, keyword)] = assignment[2].strip('"').upper()
            position = assignment.end()
        next_record = re.compile(r"(?i)\n[ \t]*(ZONE|TEXT|GEOMETRY|DATASETAUX|VARAUX|CUSTOM|TITLE|VARIABLES)")
        end_match = next_record.search(text, position)
        end = end_match.start() if end_match else len(text)
        description = f"Zone {len(zones) + 1} of {path}"
        zones.append(_build_zone(settings, text[position:end], variable_count, zones, description))
        position = end
    if not zones:
        raise ct.ChronotopeError(f'{path} has no ZONE record. To read it as a table, pass reader="text" (--reader).')
    return zones


def _parse_numbers(text: str) -> Array:
    """Parse numbers that blanks or commas separate, with Fortran's exponent D and repeat counts such as 3*0."""
    lines = text.encode().translate(bytes.maketrans(b", \tDd", b"\n\n\nee"))
    if "*" not in text:
        return np.asarray(pd.read_csv(io.BytesIO(lines), names=["value"], dtype=float)["value"].to_numpy())
    counts, _, values = np.char.rpartition(lines.decode().split(), "*").T
    repeat_counts = np.where(counts == "", "1", counts).astype(np.int64)
    toolkit.require_memory(
        8 * repeat_counts.sum(dtype=float), "A zone with repeated values", "Check the repeat counts."
    )
    return np.repeat(values.astype(float), repeat_counts)


def _parse_variable_sets(text: str, variable_count: int) -> dict[int, str]:
    """Parse a list such as `([1-2,4]=A, [3])` to the value for each zero-based index, which is empty if it has none."""
    values: dict[int, str] = {}
    for members, value in re.findall(r"\[([^]]*)\]\s*(?:=\s*(\w+))?", text):
        for first, last in re.findall(r"(\d+)(?:\s*-\s*(\d+))?", members):
            values |= dict.fromkeys(range(int(first) - 1, min(int(last or first), variable_count)), value)
    return values


def _connect_ordered_nodes(shape: list[int]) -> CellBlock | None:
    """Return the cells between the nodes of an ordered zone of `shape`, or None if it has fewer than two axes."""
    if len(shape) not in ORDERED_CORNERS:
        return None
    cell_type, corners = ORDERED_CORNERS[len(shape)]
    first_nodes = np.arange(math.prod(shape)).reshape(shape)[(slice(-1),) * len(shape)]
    corner_offsets = np.array([np.ravel_multi_index(corner, shape) for corner in corners])
    return CellBlock(cell_type, first_nodes.reshape(-1, 1) + corner_offsets)


def _build_zone(
    settings: dict[str, str], body: str, variable_count: int, earlier_zones: list[_Zone], description: str
) -> _Zone:
    """Distribute the numbers in `body` among the variables and the connectivity of a zone with the `settings`."""
    numbers = _parse_numbers(body)
    locations = _parse_variable_sets(settings.get("VARLOCATION", ""), variable_count)
    cell_columns = {column for column, location in locations.items() if location == "CELLCENTERED"}
    sources = _parse_variable_sets(settings.get("VARSHARELIST", ""), variable_count)
    stored_columns = [column for column in range(variable_count) if column not in sources]
    element = settings.get("ZONETYPE", "ORDERED").removeprefix("FE")
    if element == "ORDERED":
        shape = [int(settings[axis]) for axis in "KJI" if int(settings.get(axis, 1)) > 1]
        node_count = math.prod(shape) if "I" in settings else len(numbers) // len(stored_columns)
        cell_count = math.prod(size - 1 for size in shape)
        index_count = 0
    elif element in ELEMENTS:
        node_count = int(settings["NODES"])
        cell_count = int(settings["ELEMENTS"])
        index_count = 0 if "CONNECTIVITYSHAREZONE" in settings else cell_count * ELEMENTS[element][1]
    else:
        raise ct.ChronotopeError(f"{description} has elements of the type {element}. Use one of {list(ELEMENTS)}.")
    counts = [cell_count if column in cell_columns else node_count for column in stored_columns]
    value_count = sum(counts)
    if len(numbers) != value_count + index_count:
        raise ct.ChronotopeError(
            f"{description} has {len(numbers):,} numbers, but its header implies {value_count + index_count:,}. "
            "The file may have been cut short."
        )
    # The default packing depends on the version of Tecplot, so the width of the first row decides.
    first_row = body.lstrip(", \t\n").partition("\n")[0]
    has_point_rows = len(first_row.replace(",", " ").split()) == len(stored_columns) and not cell_columns
    if settings.get("DATAPACKING", "POINT" if has_point_rows else "BLOCK").endswith("POINT"):
        stored_values = list(numbers[:value_count].reshape(node_count, -1).T)
    else:
        stored_values = np.split(numbers[:value_count], np.cumsum(counts)[:-1])
    columns = dict(zip(stored_columns, stored_values, strict=True))
    # A zone's number counts from 1, and defaults to the previous zone.
    columns |= {column: earlier_zones[int(zone or 0) - 1].columns[column] for column, zone in sources.items()}
    if element == "ORDERED":
        cells = _connect_ordered_nodes(shape)
    elif index_count:
        cells = CellBlock(ELEMENTS[element][0], numbers[value_count:].reshape(cell_count, -1).astype(np.intp) - 1)
    else:
        cells = earlier_zones[int(settings["CONNECTIVITYSHAREZONE"]) - 1].cells
    time = float(settings["SOLUTIONTIME"].replace("D", "E")) if "SOLUTIONTIME" in settings else None
    return _Zone([columns[column] for column in range(variable_count)], cell_columns, cells, time)


def _find_axis_labels(names: list[str]) -> list[str]:
    """Return a label such as `x mm` for each of the leading `names` that is a Cartesian axis."""
    matches = (re.fullmatch(r"(?i)(?:coordinate ?)?([xyz])((?![a-z]).*)", name) for name in names[:3])
    parts = [(match[1].lower(), match[2]) for match in itertools.takewhile(bool, matches) if match]
    # A third variable such as `Z Vorticity` is not an axis.
    if len(parts) == 3 and (parts[2][1] != parts[1][1] or len(names) == 3):
        parts.pop()
    return [axis + suffix for axis, suffix in parts]


def _group_zones_by_time(zones: list[_Zone], axis_count: int) -> tuple[list[list[_Zone]], list[float] | None]:
    """Return the zones of each snapshot, and their times if stated. Zones at one time are blocks of one mesh."""
    times = list(dict.fromkeys(zone.time for zone in zones))
    stated_times = [time for time in times if time is not None]
    if len(times) > 1 and stated_times == times:
        return [[zone for zone in zones if zone.time == time] for time in times], stated_times
    first_positions = zones[0].columns[:axis_count]
    if len(zones) > 1 and all(np.array_equal(zone.columns[:axis_count], first_positions) for zone in zones):
        return [[zone] for zone in zones], None
    return [zones], stated_times if stated_times == times else None


def _build_snapshot(zones: list[_Zone], names: list[str], axis_labels: list[str]) -> xr.Dataset:
    """Join the `zones` of one time into a mesh."""
    columns = [np.concatenate(parts) for parts in zip(*(zone.columns for zone in zones), strict=True)]
    offsets = itertools.accumulate((len(zone.columns[0]) for zone in zones), initial=0)
    blocks = [
        CellBlock(zone.cells.cell_type, zone.cells.connectivity + offset)
        for zone, offset in zip(zones, offsets, strict=False)
        if zone.cells
    ]
    value_columns = range(len(axis_labels), len(names))
    return build_mesh_dataset(
        dict(zip(axis_labels, columns, strict=False)),
        blocks,
        {names[column]: columns[column] for column in value_columns if column not in zones[0].cell_columns},
        {names[column]: columns[column] for column in value_columns if column in zones[0].cell_columns},
    )


def _combine_zones(zones: list[_Zone], names: list[str], path: Path) -> xr.Dataset | pd.DataFrame:
    """Return a mesh, with a time dimension if it has several snapshots. Zones without cells give a table."""
    axis_labels = _find_axis_labels(names)
    if len(axis_labels) < 2 or not any(zone.cells for zone in zones):
        if len(zones) == 1:
            return pd.DataFrame(dict(zip(names, zones[0].columns, strict=True)))
        if not axis_labels:
            raise ct.ChronotopeError(
                f"{path} has {len(zones)} zones, so its first variables must be X, Y or Z: {names}."
            )
    groups, times = _group_zones_by_time(zones, len(axis_labels))
    snapshots = [_build_snapshot(group, names, axis_labels) for group in groups]
    if len(snapshots) == 1:
        return snapshots[0].assign_coords(time=times[0]) if times else snapshots[0]
    if not all(snapshot.coords.equals(snapshots[0].coords) for snapshot in snapshots):
        raise ct.ChronotopeError(f"The mesh in {path} changes with time. Interpolate the zones to one mesh.")
    record = xr.concat(snapshots, "time", data_vars="all", coords="minimal", compat="override", join="override")
    return record.assign_coords(time=times) if times else record
