"""The reader of VTK meshes."""

import re
import urllib.parse
from collections.abc import Mapping
from pathlib import Path
from typing import final

import attrs
import numpy as np
import xarray as xr

import chronotope as ct
from chronotope_readers.meshes import Array, CellBlock, build_mesh_dataset

TIME_NAMES = ("timevalue", "time")
"""The names, in lower case, of the field data in which ParaView and VisIt look for the time."""
LEGACY_TIME_REGEX = re.compile(rb"\n(?:timevalue|time) 1 1 (float|double) *\r?\n", re.IGNORECASE)
"""The declaration of such field data in a `.vtk` file, whose value meshio does not return."""


@final
@attrs.frozen(kw_only=True)
class Vtk(ct.Reader):
    """Reads a VTK mesh with data at its nodes or cells. It needs the extra `chronotope[meshes]`."""

    suffixes = (".vtk", ".vtu", ".pvd")
    extra = "meshes"
    follows_cf = False

    def read(self, path: Path, options: ct.ReadOptions) -> xr.Dataset:
        import meshio

        if path.suffix.lower() == ".pvd":
            raise ct.ChronotopeError(
                f'{path} is a collection, which is not supported. Give a pattern of its files, such as "flow_*.vtu", '
                "and step= (--step) if they do not state their times."
            )
        content = path.read_bytes()
        # `meshio.read` would exit the interpreter on an invalid file.
        if path.suffix.lower() != ".vtu":
            try:
                mesh = meshio.vtk.read(path)
            except KeyError as error:
                raise ct.ChronotopeError(f"meshio cannot read the type {error} in {path}. Save it as .vtu.") from error
            mesh.field_data |= _parse_legacy_time(content)
        elif content.count(b"<Piece ") > 1:
            raise ct.ChronotopeError(f"{path} has several pieces, of which meshio reads only one. Merge them.")
        else:
            mesh = meshio.vtu.read(path)
        dataset = build_mesh_dataset(
            dict(zip("xyz", mesh.points.T, strict=False)),
            [CellBlock(block.type, block.data) for block in mesh.cells],
            _split_components(mesh.point_data),
            _split_components({name: np.concatenate(arrays) for name, arrays in mesh.cell_data.items()}),
        )
        times = [values.item() for name, values in mesh.field_data.items() if name.lower() in TIME_NAMES]
        return dataset.assign_coords(time=times[0]) if times else dataset


def _parse_legacy_time(content: bytes) -> dict[str, Array]:
    """Return the time in the `content` of a `.vtk` file as field data, which are empty if it states none."""
    match = LEGACY_TIME_REGEX.search(content)
    if match is None:
        return {}
    if re.match(rb"(?i).*\n.*\n\s*ASCII", content):
        return {"time": np.array(float(content[match.end() :].split(maxsplit=1)[0]))}
    # Binary values are big-endian.
    return {"time": np.frombuffer(content, ">f4" if match[1].lower() == b"float" else ">f8", 1, match.end())}


def _split_components(arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Split each vector or tensor (site, …) in `arrays` into scalars with names such as `U_x` or `stress_4`."""
    scalars: dict[str, Array] = {}
    for encoded_name, array in arrays.items():
        name = urllib.parse.unquote(encoded_name)  # A .vtk file has %20 for a space.
        components = array.reshape(len(array), -1).T.astype(array.dtype.newbyteorder("="))
        suffixes = "xyz" if len(components) <= 3 else range(len(components))
        names = [f"{name}_{suffix}" for suffix in suffixes] if len(components) > 1 else [name]
        scalars |= zip(names, components, strict=False)
    return scalars
