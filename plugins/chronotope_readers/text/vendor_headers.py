"""Parsing of the header conventions of programs and archives that do not write a row of column names."""

import re
from collections.abc import Iterator

MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
OPENFOAM_VECTOR_ROW_REGEX = re.compile(r"^[ \t]*[\d.e+-]+([ \t]+\([-\d][^() ]*( [^() ]+)+\))+[ \t]*$", re.MULTILINE)
"""A row of OpenFOAM vector probes: a time, followed by (ux uy uz) for each probe."""
END_OF_HEADER_REGEX = re.compile(r"\W+end.(of.)?header\W+", re.IGNORECASE)
DAVIS_HEADER_REGEX = re.compile(r'#DaVis .* [23]D-vector .*"([^"]*)" "[^"]*" "([^"]*)" "[^"]*" "([^"]*)"')
"""The first line of a vector field from DaVis 7 or 8. The groups are the units of x, of y and of the vectors."""


def _iterate_vendor_names(preamble: str, column_count: int) -> Iterator[list[str]]:
    """Yield the names of each convention that `preamble` matches: PLUMED, GROMACS, OpenFOAM, DaVis and others."""
    if plumed_fields := re.search(r"^#! FIELDS (.*)", preamble, re.MULTILINE):
        yield plumed_fields[1].split()
    gromacs_labels = dict(re.findall(r'^@\s+([xy])axis\s+label\s+"(.*)"', preamble, re.MULTILINE))
    if "x" in gromacs_labels:
        legends = re.findall(r'^@\s+s\d+\s+legend\s+"(.*)"', preamble, re.MULTILINE)
        default_names = [gromacs_labels.get("y", "1")] if column_count == 2 else map(str, range(1, column_count))
        yield [gromacs_labels["x"], *(legends or default_names)]
    if openfoam_probes := re.findall(r"^# Probe (\d+) \(", preamble, re.MULTILINE):
        for suffixes in ([""], [" x", " y", " z"]):
            yield ["Time", *(probe + suffix for probe in openfoam_probes for suffix in suffixes)]
    if davis_units := DAVIS_HEADER_REGEX.match(preamble):
        x_units, y_units, vector_units = davis_units.groups()
        yield [f"x [{x_units}]", f"y [{y_units}]", *(f"{name} [{vector_units}]" for name in "uvw")][:column_count]
    if re.match(r"% (a?sym|bip) \w+", preamble):
        yield ["source", "target", "weight", "timestamp"][:column_count]
    # A NOAA climate index file begins with its first and last years.
    if re.search(r"^\s*\d{4}\s+\d{4}\s*\Z", preamble, re.MULTILINE):
        yield ["Year", *MONTHS]


def parse_vendor_names(preamble_lines: list[str], column_count: int) -> list[str] | None:
    """Return the names from the first convention that finds `column_count` names in `preamble_lines`, or None."""
    candidates = _iterate_vendor_names("\n".join(preamble_lines), column_count)
    return next((names for names in candidates if len(names) == column_count), None)


def find_preamble_end(lines: list[str]) -> int:
    """Return the index after the last marker such as LabVIEW's `***End_of_Header***`, or 0 if there is none.

    The lines before the marker may resemble data.
    """
    for index in reversed(range(len(lines))):
        if END_OF_HEADER_REGEX.fullmatch(lines[index]):
            return index + 1
    return 0


def has_undirected_comment(preamble_lines: list[str]) -> bool:
    """Return whether a SNAP or KONECT comment in `preamble_lines` declares the graph undirected."""
    return any(re.match(r"#\s*undirected|% sym ", line, re.IGNORECASE) for line in preamble_lines)
