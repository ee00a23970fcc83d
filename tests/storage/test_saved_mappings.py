"""The keys of saved mappings are part of the file format, as the fields of saved classes are."""

import collections
import json
import typing

import attrs
import numpy as np

import chronotope as ct
from chronotope.storage.codec import Encoder, iter_nodes
from chronotope.storage.upgrades import FORMAT_VERSION
from samples import ROOT, make_sst_field, make_wave_field

METADATA_FIELDS = ("facts", "account")


def collect_typed_dict_keys(annotation, path):
    """Map the path of each TypedDict within a type annotation to its keys."""
    if typing.is_typeddict(annotation):
        members = typing.get_type_hints(annotation)
        keys = {path: sorted(members)}
    elif isinstance(annotation, type) and attrs.has(annotation) and annotation.__module__.startswith("chronotope_"):
        members = {field.alias: field.type for field in attrs.fields(attrs.resolve_types(annotation))}
        keys = {}
    else:
        members = {}
        keys = {}
        for argument in typing.get_args(annotation):
            keys |= collect_typed_dict_keys(argument, path)
    for name, member in members.items():
        keys |= collect_typed_dict_keys(member, f"{path}.{name}")
    return keys


def collect_component_keys():
    keys = {}
    for kind in ("embedding", "kernel", "forecaster"):
        for name in ct.available(kind):
            keys |= collect_typed_dict_keys(getattr(ct.create(kind, name), "fitted_class", None), f"{kind} {name}")
    return keys


def make_result_of_each_method():
    field = make_sst_field(48)
    results = {
        method: ct.decompose(field, method, n_modes=2)
        for method in ("vsa", "nlsa", "pod", "mssa", "dmd", "spod", "coherent-sets")
    }
    labels = np.random.default_rng(0).integers(3, size=200)
    trajectories = ct.create("source", "double-gyre", n_particles=300, n_times=5).sample()
    return results | {
        "rotation": results["pod"].rotate(2),
        "mca": ct.decompose({"left": field, "right": field**2}, "mca", n_modes=2),
        "chain": ct.decompose(ct.MarkovChain.from_labels(labels)),
        "pairs": ct.decompose(ct.Pairs(make_wave_field(60, 2), make_wave_field(60, 2, seed=1))),
        "trajectories": ct.decompose(trajectories),
        "timescales": ct.timescales(labels, lags=[1, 2]),
    }


def collect_metadata_keys():
    keys = collections.defaultdict(set)
    for name, result in make_result_of_each_method().items():
        for node in iter_nodes(Encoder().encode(result)):
            fields = node.get("fields", {})
            mappings = [(field, fields[field]) for field in METADATA_FIELDS if field in fields]
            if node["type"] == "layout":
                mappings += [("variables", variable) for variable in fields["variables"]["items"]]
            for field, mapping in mappings:
                keys[f"{name}: {node['type']}.{field}"].update(key for key, _ in mapping["items"])
    return {path: sorted(names) for path, names in keys.items()}


def load_recorded_keys():
    return json.loads((ROOT / "tests" / "saved" / "schemas" / f"{FORMAT_VERSION}-mappings.json").read_text())


def test_typed_dicts_of_fitted_components_have_the_recorded_keys():
    """If this fails, add a step to storage/upgrades.py, and record the new version's keys beside the others."""
    assert collect_component_keys() == load_recorded_keys()["components"]


def test_result_metadata_has_the_recorded_keys():
    assert collect_metadata_keys() == load_recorded_keys()["metadata"]
