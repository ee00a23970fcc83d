"""Migration of the JSON tree of an older file to the current format, one version at a time.

A step takes one node whose children are already upgraded, and returns the node that the next version would have
written. A step depends only on JSON and on no class, so it never changes once its version is released.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

Node: TypeAlias = dict[str, Any]
Tree: TypeAlias = Node | list["Tree"] | str | float | None


def _upgrade_layout_from_v1(fields: Node) -> Node:
    """Split the `fields` of a version 1 layout into a timeline and a single grid."""
    empty_mapping = {"type": "mapping", "items": []}
    space_dims = [dim for dim in fields["order"]["items"] if dim != fields["time_dim"]]
    grid = {name: fields[name] for name in ("order", "shape", "sites")}
    grid |= {"space": {"type": "tuple", "items": space_dims}, "labels": fields["grid"]}
    timeline = {
        "dim": fields["time_dim"],
        "named": None,
        "runs": fields["times"],
        "cadence": {"type": "cadence", "fields": {"step": fields["step"], "business": False}},
        "run_dim": "run" if fields["has_runs"] else None,
        "run_labels": {"type": "labels", "coords": empty_mapping},
    }
    return {
        "timeline": {"type": "timeline", "fields": timeline},
        "grids": {"type": "tuple", "items": [{"type": "grid", "fields": grid}]},
        **{name: fields[name] for name in ("variables", "is_dataset", "scales", "baseline", "anomalies", "missing")},
        **{name: {"type": "tuple", "items": []} for name in ("rescalings", "nonnegative")},
        **dict.fromkeys(("plain_baseline", "deviations", "filling", "fill_values")),
        "account": empty_mapping,
    }


def _upgrade_from_v1(node: Node) -> Node:
    """Add the fields that version 2 introduced, and restructure each layout."""
    # Version 1 stored only the string form of a value that had no codec.
    if node["type"] == "text":
        return {"id": node["id"], "type": "value", "as": "str", "parts": [node["text"]]}
    empty_mapping = {"type": "mapping", "items": []}
    fields = node.get("fields", {})
    match node["type"]:
        case "cube":
            fields = fields | {"still": None}
        case "coupling":
            fields = fields | {"observations": None, "guides": None}
        case "extension":
            fields = fields | {"row_scale": None}
        case "record":
            fields = fields | {"account": empty_mapping}
        case "decomposition":
            fields = fields | {"forecasters": empty_mapping}
        case "oscillations":
            record_id = fields["decomposition"]["fields"]["record"]["id"]
            fields = fields | {"record": {"type": "same", "as": record_id}}
        case "series":
            fields = {"view" if name == "sight" else name: child for name, child in fields.items()}
        case "layout":
            fields = _upgrade_layout_from_v1(fields)
        case _:
            return node
    return node | {"fields": fields}


def _upgrade_from_v2(node: Node) -> Node:
    """Add the fields that version 3 introduced, and move the eigenpairs of oscillations into a `shift` node."""
    added_fields: dict[str, Node] = {
        "baseline": {"cycle": None, "departure": None},
        "decomposition": {"is_centred": False},
        "validated": {"growth": None},
    }
    if node["type"] in added_fields:
        return node | {"fields": node["fields"] | added_fields[node["type"]]}
    if node["type"] != "oscillations":
        return node
    old_fields = node["fields"]
    # The growth rates keep their saved values. Version 2 stored no standard errors, so these are NaN.
    complex_nan = {"type": "value", "as": "complex", "parts": [math.nan, math.nan]}
    shift = {name: old_fields[name] for name in ("multipliers", "vectors", "covectors", "misfits", "lag")}
    shift |= {"offsets": 0.0, "errors": complex_nan, "has_rate": True}
    shift["basis"] = {"type": "same", "as": old_fields["decomposition"]["fields"]["basis"]["id"]}
    fields = {"shift": {"type": "shift", "fields": shift}, "facts": {"type": "mapping", "items": []}}
    return node | {"fields": fields | {name: old_fields[name] for name in ("record", "decomposition")}}


def _upgrade_from_v3(node: Node) -> Node:
    """Mark saved particles as planar, because version 4 introduced spherical ones."""
    if node["type"] != "particles":
        return node
    return node | {"fields": node["fields"] | {"sphere": False}}


def _upgrade_from_v4(node: Node) -> Node:
    """Rewrite the cache keys of saved forecasters, because version 5 added "log-linear" to the default blend."""
    if node["type"] != "decomposition":
        return node
    old_default = '["climatology", "persistence", "linear", "local", "analog"]'
    new_default = '["climatology", "persistence", "linear", "log-linear", "local", "analog"]'
    forecasters = node["fields"]["forecasters"]
    items = [[key.replace(old_default, new_default), forecaster] for key, forecaster in forecasters["items"]]
    return node | {"fields": node["fields"] | {"forecasters": forecasters | {"items": items}}}


_EMPTY_FIELDS_OF_V6 = {
    "layout": ("run_coefficients",),
    "coupled-modes": ("p_values",),
    "spectral-modes": ("coefficients",),
    "decomposition": ("original_patterns",),
    "field-modes": ("original_patterns",),
    "oscillations": ("slopes", "estimator", "control"),
}
"""The fields that version 6 added to each class, which are None in an older file."""


def _upgrade_from_v5(node: Node) -> Node:
    """Name the kernel's density estimator, and give VSA empty waveforms, which a result computes on loading.

    A fitted density also gets the limits on its regressors, which were constants. Oscillations keep their
    frequencies, and the times of their series.
    """
    if node["type"] == "mapping" and [key for key, _ in node["items"]][:3] == ["centres", "width", "sizes"]:
        limits = {"type": "objects", "dtype": "<f8", "shape": [2, 2], "items": [1e-3, 1e-3, 1e2, 1e2]}
        return node | {"items": [*node["items"], ["size_limits", limits]]}
    if node["type"] == "pointwise":
        empty_array = {"type": "objects", "dtype": "<f8", "shape": [0], "items": []}
        added_fields: Node = {"waveforms": empty_array, "mean_waveform": empty_array, "neighbours": None}
    elif node["type"] == "component" and (node["origin"]["provider"], node["origin"]["name"]) == (
        "chronotope",
        "scaled-gaussian",
    ):
        added_fields = {"density": "gaussian"}
    elif node["type"] == "component" and "shares" in node["fields"] and node["origin"]["provider"] == "chronotope":
        added_fields = {"ties": None}
    elif node["type"] in _EMPTY_FIELDS_OF_V6:
        added_fields = dict.fromkeys(_EMPTY_FIELDS_OF_V6[node["type"]])
    elif node["type"] in ("coherent-sets", "moving-sets"):
        added_fields = {"observed_states": None, "sequence_lengths": None, "is_reversible_estimate": False}
    elif node["type"] == "shift":
        added_fields = {"has_frequency": True, "covers_all_times": False}
    else:
        return node
    return node | {"fields": node["fields"] | added_fields}


UPGRADE_STEPS: dict[int, Callable[[Node], Node]] = {
    1: _upgrade_from_v1,
    2: _upgrade_from_v2,
    3: _upgrade_from_v3,
    4: _upgrade_from_v4,
    5: _upgrade_from_v5,
}
"""The step from each released version to the next, keyed by the older version."""

FORMAT_VERSION = max(UPGRADE_STEPS) + 1


def _apply_step(step: Callable[[Node], Node], tree: Tree) -> Any:
    """Apply `step` to every node of `tree`, children first."""
    if isinstance(tree, list):
        return [_apply_step(step, item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    children = {key: _apply_step(step, child) for key, child in tree.items() if key not in ("fields", "origin")}
    if "fields" in tree:
        children["fields"] = {name: _apply_step(step, child) for name, child in tree["fields"].items()}
    return step(tree | children)


def upgrade_tree(tree: Node, version: int) -> Node:
    """Upgrade the `tree` of a file of format `version` to `FORMAT_VERSION`."""
    for step_version in range(version, FORMAT_VERSION):
        tree = _apply_step(UPGRADE_STEPS[step_version], tree)
    return tree
