"""The component registry, which discovers plugins through entry points. This module must not import NumPy."""

import functools
import pkgutil
import sys
from collections.abc import Callable, Mapping
from typing import cast

import attrs
import importlib_metadata
import pluggy

from chronotope.base.errors import ChronotopeError, unknown
from chronotope.base.interface import is_component_class

PROJECT = "chronotope"
"""The name of the entry point group, of the pluggy project, and of the distribution with the built-in components."""

RUNTIME_PROVIDER = "ct.register"
"""The provider of a component that is defined at run time, and so belongs to no distribution."""

SLOTS = {
    "source": "DynamicalSource",
    "embedding": "Embedding",
    "kernel": "Kernel",
    "discretizer": "Discretizer",
    "normalizer": "Normalizer",
    "eigensolver": "Eigensolver",
    "decomposer": "Decomposer",
}
"""The kinds of component in a pipeline, in data flow order, with the names of their interfaces."""

INTERFACES = {"reader": "Reader", **SLOTS, "rounding": "Rounding", "forecaster": "Forecaster"}
"""Every kind of component, with the name of its interface."""

hookimpl = pluggy.HookimplMarker(PROJECT)
"""The decorator for a plugin's function `chronotope_components`, which returns its list of `Component`."""


def _check_kind(kind: str) -> str:
    if kind not in INTERFACES:
        raise unknown("kind of component", kind, INTERFACES)
    return kind


@attrs.frozen(kw_only=True)
class Component:
    """One component that a plugin provides. A plugin's `chronotope_components` returns a list of these.

    Parameters
    ----------
    kind
        The kind of component, as in `create`, such as `"kernel"`.
    name
        The name by which users select the component.
    target
        The component's class, or the string `"module:Class"`, which is imported on first use.
    """

    kind: str = attrs.field(converter=_check_kind)
    name: str
    target: str | type


class _HookSpecs:
    @pluggy.HookspecMarker(PROJECT)
    def chronotope_components(self) -> list[Component]:
        """List the components that a plugin provides."""
        return []


@attrs.frozen
class RegistryEntry:
    """A registered component and its origin."""

    component: Component
    plugin: str
    """The name of the plugin's entry point."""
    provider: str
    """The distribution that contains the plugin."""
    version: str

    def load_class(self) -> type:
        """Import the component's class, and check that it implements the interface for its kind."""
        kind = self.component.kind
        name = self.component.name
        target = self.component.target
        try:
            cls = pkgutil.resolve_name(target) if isinstance(target, str) else target
        except (Exception, SystemExit) as error:
            raise ChronotopeError(f"The {kind} {name!r} from {self.provider} failed to import: {error!r}.") from error
        if not (is_component_class(cls, kind) and attrs.has(cls)):
            raise ChronotopeError(
                f"The {kind} {name!r} must be a subclass of ct.{INTERFACES[kind]} decorated with "
                f"@attrs.frozen(kw_only=True), but it is {cls!r}."
            )
        return cast(type, cls)

    @property
    def is_imported(self) -> bool:
        """Whether the module of the component's class has already been imported."""
        target = self.component.target
        return not isinstance(target, str) or target.partition(":")[0] in sys.modules

    @property
    def origin(self) -> dict[str, str]:
        """The name, plugin, provider and version, in the form that a result records."""
        return {"name": self.component.name, "plugin": self.plugin, "provider": self.provider, "version": self.version}

    def is_entry_for(self, cls: type) -> bool:
        """Return whether this entry refers to `cls`, without importing any other package."""
        target = self.component.target
        if not isinstance(target, str):
            return target is cls
        module_name, _, class_name = target.partition(":")
        return class_name == cls.__qualname__ and cls.__module__.startswith(module_name) and self.load_class() is cls


@attrs.define
class Registry:
    """The discovered components, and the plugins that failed to load."""

    entries: list[RegistryEntry] = attrs.Factory(list)
    plugin_errors: dict[str, str] = attrs.Factory(dict)
    """The error message of each plugin that failed to load, by the name of its entry point."""

    def add_plugin(self, name: str, load_plugin: Callable[[], object], provider: str, version: str) -> None:
        """Register the components of one plugin. If it fails, record the error, so that other plugins still work."""
        manager = pluggy.PluginManager(PROJECT)
        manager.add_hookspecs(_HookSpecs)
        try:
            manager.register(load_plugin(), name)
            manager.check_pending()
            components = [item for hook_result in manager.hook.chronotope_components() for item in hook_result]
            if not components or not all(isinstance(item, Component) for item in components):
                raise TypeError("it needs a @ct.hookimpl chronotope_components() that lists ct.Component")
        except (Exception, SystemExit) as error:
            self.plugin_errors[name] = f"{type(error).__name__}: {error}"
        else:
            self.entries += [RegistryEntry(item, name, provider, version) for item in components]

    def get_entries(self, kind: str) -> dict[str, RegistryEntry]:
        """Return the entries of one `kind`, keyed by their shortest unambiguous names."""
        _check_kind(kind)
        entries = [entry for entry in self.entries if entry.component.kind == kind]
        names = [entry.component.name for entry in entries]
        entries_by_name = {}
        for name, entry in zip(names, entries, strict=True):
            is_unambiguous = entry.provider == PROJECT or names.count(name) == 1
            key = name if is_unambiguous else f"{entry.plugin}:{name}"
            entries_by_name[key] = entry
        return entries_by_name

    def find_entry(self, kind: str, name: str) -> RegistryEntry:
        """Find the entry for an unqualified `name`, or for one of the form `entry-point-name:name`."""
        by_short_name = self.get_entries(kind)
        by_qualified_name = {f"{entry.plugin}:{entry.component.name}": entry for entry in by_short_name.values()}
        by_any_name = by_qualified_name | by_short_name
        if name in by_any_name:
            return by_any_name[name]
        candidates = [key for key, entry in by_short_name.items() if entry.component.name == name]
        if candidates:
            options = " or ".join(sorted(candidates))
            raise ChronotopeError(f"Several plugins provide the {kind} {name!r}. Use {options}.")
        failures = "".join(
            f" The plugin {plugin} failed to load ({error})." for plugin, error in self.plugin_errors.items()
        )
        raise ChronotopeError(f"{unknown(kind, name, by_short_name)}{failures}")

    def find_saved_entry(self, kind: str, origin: Mapping[str, str]) -> RegistryEntry:
        """Find the entry for the `origin` in a saved file, or raise an error that says how to make it available."""
        name = origin["name"].rpartition(":")[2]
        provider = origin["provider"]
        matches = [
            entry
            for entry in self.entries
            if (entry.component.kind, entry.component.name) == (kind, name)
            and (provider == entry.provider or RUNTIME_PROVIDER in (provider, entry.provider))
        ]
        if matches:
            return matches[-1]
        if provider == RUNTIME_PROVIDER:
            remedy = f'call ct.register("{kind}", "{name}", its_class)'
        else:
            remedy = f"install {provider} {origin['version']}"
        raise ChronotopeError(f"This needs the {kind} {name!r}, which is not available here. To get it, {remedy}.")


@functools.cache
def get_registry() -> Registry:
    """Return the registry of this process. The first call discovers the installed plugins."""
    instance = Registry()
    for entry_point in importlib_metadata.entry_points(group=PROJECT):
        distribution = entry_point.dist
        provider = distribution.name if distribution else entry_point.name
        version = distribution.version if distribution else ""
        instance.add_plugin(entry_point.name, entry_point.load, provider, version)
    return instance


def available(kind: str) -> list[str]:
    """List the components of one kind, from Chronotope and from every installed plugin.

    Parameters
    ----------
    kind
        A kind of component, as in `create`, such as `"decomposer"` or `"source"`.

    Returns
    -------
    list of str
        The names of the components, sorted.
    """
    return sorted(get_registry().get_entries(kind))


def register(kind: str, name: str, cls: type) -> None:
    """Make a component of your own available by name, until Python exits.

    Parameters
    ----------
    kind
        The kind of component, as in `create`, such as `"kernel"`.
    name
        The name by which to select it. Registering a name again replaces the earlier class.
    cls
        A subclass of that kind's interface, decorated with `@attrs.frozen(kw_only=True)`.
    """
    new_entry = RegistryEntry(Component(kind=kind, name=name, target=cls), "registered", RUNTIME_PROVIDER, "")
    new_entry.load_class()
    entries = get_registry().entries
    key = (new_entry.plugin, kind, name)
    entries[:] = [entry for entry in entries if (entry.plugin, entry.component.kind, entry.component.name) != key]
    entries.append(new_entry)
