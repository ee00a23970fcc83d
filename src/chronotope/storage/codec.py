"""Serialisation of a result to a JSON tree and plain arrays. The tree names no module, and decoding runs no code."""

import base64
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, cast

import attrs
import cftime
import numpy as np
import scipy.sparse
import xarray as xr

from chronotope.base import settings
from chronotope.base.errors import ChronotopeError
from chronotope.base.registry import get_registry
from chronotope.data.time.time_axis import CALENDAR_UNITS, is_cftime, to_microseconds
from chronotope.interfaces.embedding import Embedding
from chronotope.interfaces.forecaster import Rule
from chronotope.interfaces.provenance import EMPTY_PROVENANCE, HasProvenance, Provenance
from chronotope.numerics.arrays import Array, is_lazy
from chronotope.numerics.kernel import Kernel
from chronotope.numerics.points import Points
from chronotope.storage.saved_component import SavedComponent, restore_instance
from chronotope.storage.schema import CLASS_TAGS, get_saved_fields
from chronotope.storage.upgrades import Node, Tree
from chronotope.storage.values import VALUE_CODECS

MAX_INLINE_BYTES = 2048
"""The size of the largest array that is stored in the tree.

A netCDF variable has an overhead of about this size, and each variable makes the next one slower to create.
"""


def _get_field_values(instance: object) -> dict[str, object]:
    """Return the saved fields of an attrs `instance`, keyed by their constructor keywords."""
    return {field.alias: getattr(instance, field.name) for field in get_saved_fields(type(instance))}


def _to_netcdf_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the dtype nearest to `dtype` that netCDF supports."""
    if dtype.kind == "f":
        return np.dtype(np.float32 if dtype.itemsize <= 4 else np.float64)
    if dtype.kind == "b":
        return np.dtype(np.int8)
    if dtype.kind in "Mm":
        return np.dtype(np.int64)
    return dtype.newbyteorder("=")


@attrs.define
class Encoder:
    """Builds the JSON tree of a value, and collects its large arrays. An object that appears twice is written once."""

    arrays: dict[str, Array] = attrs.Factory(dict)
    """The arrays that the tree refers to, keyed by their netCDF variable names."""
    _record: Provenance = EMPTY_PROVENANCE
    """The provenance of the result that is being encoded."""
    _encoded_objects: dict[int, tuple[int, object]] = attrs.Factory(dict)
    """The node id of each encoded object, keyed by its `id()`. Keeping the object prevents reuse of that `id()`."""
    _key_path: list[str] = attrs.Factory(list)
    """The field names and keys from the root to the current value, for error messages."""

    def encode(self, value: object) -> Tree:
        """Return the tree of `value`. Raise ChronotopeError if the format cannot represent it."""
        if value is None or type(value) in (bool, int, float, str):
            return cast(Tree, value)
        if isinstance(value, cftime.datetime | np.datetime64 | np.timedelta64):
            return {"type": "scalar", "array": self.encode(np.array([value]))}
        if isinstance(value, np.generic):
            return self.encode(float(value) if value.dtype.kind == "f" else value.item())
        if isinstance(value, list | tuple) and type(value) in (list, tuple):
            return {"type": type(value).__name__, "items": [self.encode(item) for item in value]}
        if isinstance(value, Mapping) and not isinstance(value, xr.Dataset):
            items = [[self.encode(key), self._encode_child(key, item)] for key, item in value.items()]
            return {"type": "mapping", "items": items}
        if id(value) in self._encoded_objects:
            node_id, _ = self._encoded_objects[id(value)]
            return {"type": "same", "as": node_id}
        node_id = len(self._encoded_objects)
        self._encoded_objects[id(value)] = (node_id, value)
        return {"id": node_id, **self._encode_object(value)}

    def _encode_child(self, key: object, value: object) -> Tree:
        self._key_path.append(str(key))
        node = self.encode(value)
        self._key_path.pop()
        return node

    def _encode_fields(self, fields: Mapping[str, object]) -> dict[str, Tree]:
        return {name: self._encode_child(name, value) for name, value in fields.items()}

    def _to_saved_component(self, component: Kernel | Embedding | Rule) -> SavedComponent:
        """Pair the fields of a fitted `component` with the plugin that can restore it."""
        cls = type(component)
        kind = "forecaster" if isinstance(component, Rule) else component.component_kind
        fields = _get_field_values(component)
        if cls is getattr(self._record.components.get(kind), "fitted_class", None):
            return SavedComponent(kind, self._record.origins[kind], is_fitted_class=True, fields=fields)
        if origin := settings.find_owner_origin(kind, "fitted_class", cls):
            return SavedComponent(kind, origin, is_fitted_class=True, fields=fields)
        if isinstance(component, Rule):
            raise self._make_error(f"a {cls.__name__}, and the `fitted_class` of no registered forecaster")
        return SavedComponent(kind, settings.get_origin(kind, component), is_fitted_class=False, fields=fields)

    def _identify_result_class(self, result: HasProvenance) -> Node:
        """Identify the class of `result`: a built-in class by its tag, and a plugin's class by its decomposer."""
        cls = type(result)
        # The tag is not inherited, because a plugin's subclass must not be loaded as its base class.
        if tag := vars(cls).get("_format_tag"):
            return {"type": tag}
        if cls is getattr(result._record.components.get("decomposer"), "result_class", None):
            return {"type": "result", "origin": result._record.origins["decomposer"]}
        if origin := settings.find_owner_origin("decomposer", "result_class", cls):
            return {"type": "result", "origin": origin}
        raise self._make_error(f"a {cls.__name__}, and the `result_class` of no decomposer")

    def _encode_result(self, result: HasProvenance) -> Node:
        header = self._identify_result_class(result)
        outer_record = self._record
        self._record = result._record
        fields = self._encode_fields(_get_field_values(result))
        self._record = outer_record
        return header | {"fields": fields}

    def _encode_component(self, component: SavedComponent) -> Node:
        return {
            "type": "component",
            "kind": component.kind,
            "origin": dict(component.origin),
            "separate": component.is_fitted_class,
            "fields": self._encode_fields(component.fields),
        }

    def _encode_variables(self, variables: Mapping[Hashable, xr.DataArray]) -> Tree:
        return self.encode({name: (array.dims, array.to_numpy(), array.attrs) for name, array in variables.items()})

    def _encode_dataarray(self, array: xr.DataArray) -> Node:
        fields = {"data": array.to_numpy(), "dims": array.dims, "name": array.name, "attrs": array.attrs}
        return {
            "type": "labelled",
            "fields": self._encode_fields(fields),
            "coords": self._encode_variables(array.coords),
        }

    def _encode_dataset(self, dataset: xr.Dataset) -> Node:
        node = {"type": "labels", "coords": self._encode_variables(dataset.coords)}
        if dataset.attrs:
            node["attrs"] = self.encode(dataset.attrs)
        if dataset.data_vars:
            node["variables"] = self._encode_variables(dataset.data_vars)
        return node

    def _encode_object(self, value: Any) -> Node:
        if isinstance(value, xr.DataArray):
            return self._encode_dataarray(value)
        if isinstance(value, xr.Dataset):
            return self._encode_dataset(value)
        if isinstance(value, np.ndarray) or (is_lazy(value) and hasattr(value, "map_blocks")):
            return self._encode_array(value)
        if type(value) in CLASS_TAGS:
            fields = _get_field_values(value.compacted() if isinstance(value, Points) else value)
            return {"type": CLASS_TAGS[type(value)], "fields": self._encode_fields(fields)}
        if isinstance(value, HasProvenance):
            return self._encode_result(value)
        if isinstance(value, SavedComponent):
            return self._encode_component(value)
        if isinstance(value, Kernel | Embedding | Rule) and attrs.has(type(value)):
            return self._encode_component(self._to_saved_component(value))
        if scipy.sparse.issparse(value):
            matrix = value.tocsr()
            parts = self.encode((matrix.data, matrix.indices, matrix.indptr))
            return {"type": "sparse", "parts": parts, "shape": [int(size) for size in matrix.shape]}
        for tag, codec in VALUE_CODECS.items():
            if isinstance(value, codec.cls):
                return {"type": "value", "as": tag, "parts": [self.encode(part) for part in codec.to_parts(value)]}
        raise self._make_error(f"a {type(value).__name__}")

    def _make_error(self, description: str) -> ChronotopeError:
        """Make the error for a current value that cannot be saved. `description` says what the value is."""
        return ChronotopeError(
            f"Cannot save `{'.'.join(self._key_path)}`, which is {description}. A file holds numbers, text, dates, "
            "arrays, and lists and mappings of these. Give that setting or attribute such a value, or write "
            "result.to_dataset() alone."
        )

    def _encode_array(self, array: Any) -> Node:
        kind = array.dtype.kind
        if kind == "V" or np.ma.is_masked(array):
            raise self._make_error("a masked or a structured array")
        if is_cftime(array):
            first_date = array.flat[0]
            return {
                "type": "dates",
                "calendar": first_date.calendar,
                "year_zero": first_date.has_year_zero,
                "array": self.encode(to_microseconds(array)),
            }
        if kind in "OUST" or array.size == 0:
            items = [self.encode(item) for item in array.ravel().tolist()]
            dtype = "O" if kind in "OT" else array.dtype.str
            return {"type": "objects", "dtype": dtype, "shape": list(array.shape), "items": items}
        if kind == "c":
            return {"type": "complex", "parts": self.encode((array.real, array.imag))}
        node = {"type": "array", "dtype": array.dtype.str, "shape": list(array.shape), "chunked": is_lazy(array)}
        if not is_lazy(array):
            if array.nbytes <= MAX_INLINE_BYTES:
                return node | {"bytes": base64.b64encode(array.tobytes()).decode()}
            # A broadcast axis has a stride of 0, and is stored with length 1.
            array = array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]
        name = f"array_{len(self.arrays)}"
        self.arrays[name] = array.astype(_to_netcdf_dtype(array.dtype), copy=False)
        return node | {"name": name}


def can_save(value: object) -> bool:
    """Return whether the file format can represent `value`."""
    try:
        Encoder().encode(value)
    except ChronotopeError:
        return False
    return True


def iter_nodes(tree: Tree) -> Iterator[Node]:
    """Yield every node of `tree`, depth first. The dictionaries under `fields` and `origin` are not nodes."""
    if isinstance(tree, list):
        for item in tree:
            yield from iter_nodes(item)
    elif isinstance(tree, dict):
        yield tree
        yield from iter_nodes([child for key, child in tree.items() if key not in ("fields", "origin")])
        yield from iter_nodes(list(tree.get("fields", {}).values()))


@attrs.define
class Decoder:
    """Rebuilds a value from the tree and the arrays that `Encoder` produced."""

    tree: Node
    arrays: Mapping[Hashable, xr.Variable]
    classes: Mapping[str, type]
    """The classes that the tree may instantiate, keyed by their tags."""
    keep_on_disk: bool
    """Whether the arrays that were chunked when they were saved stay on disk."""
    _nodes_by_id: dict[int, Node] = attrs.field(init=False)
    _objects_by_id: dict[int, object] = attrs.field(init=False, factory=dict)

    def __attrs_post_init__(self) -> None:
        # Index all nodes first, because an upgrade may have moved a node after a reference to it.
        self._nodes_by_id = {node["id"]: node for node in iter_nodes(self.tree) if "id" in node}

    def decode(self, node: Tree) -> Any:
        """Return the value of `node`. A node with an id is decoded only once."""
        if not isinstance(node, dict):
            return node
        if node["type"] == "same":
            return self.decode(self._nodes_by_id[node["as"]])
        if "id" not in node:
            return self._decode_object(node)
        if node["id"] not in self._objects_by_id:
            self._objects_by_id[node["id"]] = self._decode_object(node)
        return self._objects_by_id[node["id"]]

    def _decode_array(self, node: Node) -> Any:
        if "bytes" in node:
            buffer = bytearray(base64.b64decode(node["bytes"]))
            return np.frombuffer(buffer, node["dtype"]).reshape(node["shape"])
        variable = self.arrays[node["name"]]
        if node["chunked"] and self.keep_on_disk:
            variable = variable.chunk("auto")
        values = variable.data.astype(node["dtype"], copy=False)
        return values if list(values.shape) == node["shape"] else np.broadcast_to(values, node["shape"])

    def _decode_object(self, node: Node) -> Any:
        fields = {name: self.decode(child) for name, child in node.get("fields", {}).items()}
        match node["type"]:
            case "list":
                return [self.decode(item) for item in node["items"]]
            case "tuple":
                return tuple(self.decode(item) for item in node["items"])
            case "mapping":
                return {self.decode(key): self.decode(item) for key, item in node["items"]}
            case "value":
                return VALUE_CODECS[node["as"]].from_parts(*map(self.decode, node["parts"]))
            case "scalar":
                return self.decode(node["array"])[0]
            case "array":
                return self._decode_array(node)
            case "objects":
                items = np.fromiter(map(self.decode, node["items"]), object)
                return items.astype(node["dtype"]).reshape(node["shape"])
            case "complex":
                real, imaginary = self.decode(node["parts"])
                return _to_complex(real, imaginary)
            case "dates":
                return cftime.num2date(
                    self.decode(node["array"]), CALENDAR_UNITS, node["calendar"], has_year_zero=node["year_zero"]
                )
            case "labels":
                return xr.Dataset(
                    self.decode(node.get("variables")), self.decode(node["coords"]), self.decode(node.get("attrs"))
                )
            case "labelled":
                return xr.DataArray(coords=self.decode(node["coords"]), **fields)
            case "sparse":
                parts = tuple(map(np.asarray, self.decode(node["parts"])))
                matrix = scipy.sparse.csr_array(parts, shape=tuple(node["shape"]))
                matrix.check_format()
                return matrix
            case "component":
                return SavedComponent(node["kind"], node["origin"], node["separate"], fields)
            case "result":
                return _restore_plugin_result(node["origin"], fields)
        return self.classes[node["type"]](**fields)


def _to_complex(real: Array, imaginary: Array) -> Array:
    """Interleave the two parts. In `real + 1j * imaginary`, an infinite imaginary part would make the real part NaN."""
    interleaved = np.stack([real, imaginary], axis=-1)
    return interleaved.view(np.result_type(interleaved.dtype, np.complex64))[..., 0]


def _restore_plugin_result(origin: Mapping[str, str], fields: Mapping[str, object]) -> HasProvenance:
    decomposer: Any = get_registry().find_saved_entry("decomposer", origin).load_class()
    return restore_instance(decomposer.result_class, fields, "decomposer", origin)  # type: ignore[no-any-return]
