"""`SavedComponent`, a lazy proxy for a plugin's fitted component, so that a result loads without that plugin."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import attrs

from chronotope.base.errors import ChronotopeError
from chronotope.base.registry import get_registry

T = TypeVar("T")


@attrs.define(eq=False)
class SavedComponent:
    """A fitted kernel, embedding or forecaster from a file. Its plugin is loaded at the first attribute access."""

    kind: str
    origin: Mapping[str, str]
    is_fitted_class: bool
    """Whether `fields` belong to the component's `fitted_class`, instead of the component's own class."""
    fields: dict[str, object]
    _instance: object = attrs.field(default=None, init=False)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if self._instance is None:
            self._instance = self._restore_component()
        return getattr(self._instance, name)

    def _restore_component(self) -> object:
        component_class: Any = get_registry().find_saved_entry(self.kind, self.origin).load_class()
        cls = component_class.fitted_class if self.is_fitted_class else component_class
        return restore_instance(cls, self.fields, self.kind, self.origin)


def restore_instance(cls: Callable[..., T], fields: Mapping[str, object], kind: str, origin: Mapping[str, str]) -> T:
    """Instantiate a plugin's class from its saved `fields`. `kind` and `origin` identify the plugin in an error."""
    try:
        return cls(**fields)
    except TypeError as error:
        raise ChronotopeError(
            f"The {kind} {origin['name']!r} has changed since {origin['provider']} {origin['version']}: {error}"
        ) from error
