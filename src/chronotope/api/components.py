"""`create` and `component`, with overloads that return the interface type of each kind of component."""

from typing import Literal, TypeAlias, cast, overload

from chronotope.base import settings
from chronotope.base.settings import Choice
from chronotope.interfaces.data_sources import DynamicalSource, Reader
from chronotope.interfaces.decomposer import Decomposer
from chronotope.interfaces.discretizer import Discretizer
from chronotope.interfaces.eigensolver import Eigensolver
from chronotope.interfaces.embedding import Embedding
from chronotope.interfaces.forecaster import Forecaster
from chronotope.interfaces.normalizer import Normalizer
from chronotope.interfaces.rounding import Rounding
from chronotope.numerics.kernel import Kernel

AnyComponent: TypeAlias = (
    Reader
    | DynamicalSource
    | Embedding
    | Kernel
    | Discretizer
    | Normalizer
    | Eigensolver
    | Decomposer
    | Rounding
    | Forecaster
)
"""A component whose kind is known only at run time."""


@overload
def create(kind: Literal["source"], name: str, /, **parameters: object) -> DynamicalSource: ...
@overload
def create(kind: Literal["reader"], name: str, /, **parameters: object) -> Reader: ...
@overload
def create(kind: Literal["embedding"], name: str, /, **parameters: object) -> Embedding: ...
@overload
def create(kind: Literal["kernel"], name: str, /, **parameters: object) -> Kernel: ...
@overload
def create(kind: Literal["discretizer"], name: str, /, **parameters: object) -> Discretizer: ...
@overload
def create(kind: Literal["normalizer"], name: str, /, **parameters: object) -> Normalizer: ...
@overload
def create(kind: Literal["eigensolver"], name: str, /, **parameters: object) -> Eigensolver: ...
@overload
def create(kind: Literal["decomposer"], name: str, /, **parameters: object) -> Decomposer: ...
@overload
def create(kind: Literal["rounding"], name: str, /, **parameters: object) -> Rounding: ...
@overload
def create(kind: Literal["forecaster"], name: str, /, **parameters: object) -> Forecaster: ...
@overload
def create(kind: str, name: str, /, **parameters: object) -> AnyComponent: ...
def create(kind: str, name: str, /, **parameters: object) -> AnyComponent:
    """Make a component by its name, such as a simulated data source or a kernel.

    Parameters
    ----------
    kind
        `"reader"`, `"source"`, `"embedding"`, `"kernel"`, `"discretizer"`, `"normalizer"`, `"eigensolver"`,
        `"decomposer"`, `"rounding"` or `"forecaster"`.
    name
        One of the names that `available(kind)` lists.
    **parameters
        The component's own options. An unknown or invalid one raises an error.

    Returns
    -------
    Interface
        The component, which is an instance of its kind's interface, such as `DynamicalSource` or `Kernel`.

    Examples
    --------
    >>> ct.create("source", "ornstein-uhlenbeck", drift=[0.2, 1], n_samples=100).sample().shape
    (100, 2)
    >>> ct.create("kernel", "gaussian", bandwidth=2.0)
    Gaussian(bandwidth=2.0)
    """
    return cast(AnyComponent, settings.create_component(kind, name, **parameters))


@overload
def component(kind: Literal["reader"], given: Choice) -> Reader: ...
@overload
def component(kind: Literal["source"], given: Choice) -> DynamicalSource: ...
@overload
def component(kind: Literal["embedding"], given: Choice) -> Embedding: ...
@overload
def component(kind: Literal["kernel"], given: Choice) -> Kernel: ...
@overload
def component(kind: Literal["discretizer"], given: Choice) -> Discretizer: ...
@overload
def component(kind: Literal["normalizer"], given: Choice) -> Normalizer: ...
@overload
def component(kind: Literal["eigensolver"], given: Choice) -> Eigensolver: ...
@overload
def component(kind: Literal["decomposer"], given: Choice) -> Decomposer: ...
@overload
def component(kind: Literal["rounding"], given: Choice) -> Rounding: ...
@overload
def component(kind: Literal["forecaster"], given: Choice) -> Forecaster: ...
@overload
def component(kind: str, given: Choice) -> AnyComponent: ...
def component(kind: str, given: Choice) -> AnyComponent:
    """Resolve the specification of a component to an instance.

    Parameters
    ----------
    kind
        The kind of component, such as `"kernel"` or `"forecaster"`.
    given
        A registered name, a mapping with `name` and the component's options, or an instance.

    Returns
    -------
    Interface
        The component, which is an instance of the interface of `kind`.
    """
    return cast(AnyComponent, settings.resolve_component(kind, given))
