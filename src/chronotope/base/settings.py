"""Conversion between components and their specifications, which are names or mappings of parameters."""

import contextlib
import os
from collections.abc import Mapping
from typing import Any, TypeAlias

import attrs
import cattrs
import numpy as np

from chronotope.base.errors import ChronotopeError, unknown
from chronotope.base.interface import Interface, is_component_class
from chronotope.base.registry import INTERFACES, RUNTIME_PROVIDER, get_registry

Choice: TypeAlias = str | Mapping[str, Any] | Interface
"""A component: its name, a mapping of `name` and parameters, or an instance."""


def _to_builtin_types(value: object) -> object:
    """Convert a parameter's `value` to the types that TOML and JSON support."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_to_builtin_types(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _check_type(field: "attrs.Attribute[Any]", value: object) -> None:
    """Reject a scalar `value` that conversion to the type of `field` would change, such as `speed="false"`."""
    if field.converter or field.type not in (bool, int, float, str):
        return
    try:
        is_valid = cattrs.structure(value, field.type) == value
    except (TypeError, ValueError, OverflowError):
        is_valid = False
    if not is_valid:
        raise ChronotopeError(f"`{field.alias}` must be of type {field.type.__name__}, not {value!r}.")


def create_component(kind: str, name: str, /, **parameters: object) -> Any:
    """Validate `parameters`, and create the component with this `kind` and `name`."""
    cls = get_registry().find_entry(kind, name).load_class()
    fields = {field.alias: field for field in attrs.fields(cls) if field.init}
    for key, field in fields.items():
        if field.default is attrs.NOTHING and key not in parameters:
            raise ChronotopeError(f"The {kind} {name!r} needs the parameter `{key}`.")
    for key, value in parameters.items():
        if key not in fields:
            raise unknown(f"parameter of the {kind} {name!r}:", key, fields)
        if isinstance(value, np.generic | os.PathLike):
            parameters[key] = _to_builtin_types(value)
        _check_type(fields[key], parameters[key])
    try:
        return cls(**parameters)
    except (TypeError, ValueError) as error:
        raise ChronotopeError(f"In the {kind} {name!r}: {error}") from error


def resolve_component(kind: str, spec: Choice) -> Any:
    """Return the component for `spec`, which is a name, a mapping with the key `name`, or an instance."""
    if isinstance(spec, str):
        return create_component(kind, spec)
    if isinstance(spec, Mapping) and isinstance(spec.get("name"), str):
        parameters = {key: value for key, value in spec.items() if key != "name"}
        return create_component(kind, spec["name"], **parameters)
    if is_component_class(type(spec), kind):
        return spec
    raise ChronotopeError(
        f"The {kind} must be a name, a mapping with a `name`, or a ct.{INTERFACES[kind]}, not {spec!r}."
    )


def get_origin(kind: str, instance: object) -> dict[str, str]:
    """Return a component's name, plugin, provider and version. An unregistered component gets its class's name."""
    for name, entry in get_registry().get_entries(kind).items():
        if entry.is_entry_for(type(instance)):
            return entry.origin | {"name": name}
    return {"name": type(instance).__name__, "plugin": "", "provider": RUNTIME_PROVIDER, "version": ""}


def find_owner_origin(kind: str, attribute: str, cls: type) -> dict[str, str] | None:
    """Find the origin of the registered component whose `attribute`, such as `fitted_class`, is `cls`."""
    for name, entry in get_registry().get_entries(kind).items():
        with contextlib.suppress(ChronotopeError):
            if entry.is_imported and getattr(entry.load_class(), attribute, None) is cls:
                return entry.origin | {"name": name}
    return None


def get_parameters(instance: object) -> dict[str, object]:
    """Return the constructor arguments of an attrs `instance`."""
    cls = type(instance)
    if not attrs.has(cls):
        raise ChronotopeError(
            f"Decorate {cls.__name__} with @attrs.frozen(kw_only=True), so that its fields are known."
        )
    return {field.alias: getattr(instance, field.name) for field in attrs.fields(cls) if field.init}


def describe_component(kind: str, instance: object) -> dict[str, Any]:
    """Return the mapping from which `resolve_component` recreates `instance`."""
    parameters = {key: _to_builtin_types(value) for key, value in get_parameters(instance).items()}
    return {"name": get_origin(kind, instance)["name"], **parameters}


def list_runtime_classes(kind: str, instance: object, description: str) -> tuple[type, ...]:
    """List the classes that belong to no distribution, among those named in `description` and that of `instance`."""
    entries = [entry for entry in get_registry().get_entries(kind).values() if entry.provider == RUNTIME_PROVIDER]
    classes = [entry.load_class() for entry in entries if f'"{entry.component.name}"' in description]
    if get_origin(kind, instance)["provider"] == RUNTIME_PROVIDER:
        classes.append(type(instance))
    return tuple(classes)
