"""The base class of the component interfaces. It lets the registry check a class's kind without importing them."""

from abc import ABC
from typing import ClassVar


class Interface(ABC):
    """The base of every interface. Each declares its kind: `class Kernel(Interface, kind="kernel")`."""

    component_kind: ClassVar[str]

    def __init_subclass__(cls, kind: str | None = None) -> None:
        super().__init_subclass__()
        if kind is not None:
            cls.component_kind = kind


def is_component_class(cls: object, kind: str) -> bool:
    """Return whether `cls` is a class that implements the interface for `kind`."""
    return isinstance(cls, type) and issubclass(cls, Interface) and cls.component_kind == kind
