"""The `Decomposer` interface, and `Stages`, which holds the components that a decomposer runs."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, TypeAlias, cast

import attrs
import numpy as np

from chronotope.base.errors import ChronotopeError
from chronotope.base.interface import Interface
from chronotope.base.settings import Choice
from chronotope.data.cube import Cube
from chronotope.data.field import Field, rebuild_field
from chronotope.data.layout import Layout
from chronotope.data.markov_chain import MarkovChain
from chronotope.data.particles.pairs import Pairs
from chronotope.data.particles.trajectories import Trajectories
from chronotope.interfaces.discretizer import Discretizer
from chronotope.interfaces.eigensolver import Eigensolver
from chronotope.interfaces.embedding import Embedding
from chronotope.interfaces.normalizer import Normalizer
from chronotope.interfaces.provenance import HasProvenance, Provenance
from chronotope.numerics.kernel import Kernel

STAGE_KINDS = ("embedding", "kernel", "discretizer", "normalizer", "eigensolver")

Transitions: TypeAlias = MarkovChain | Pairs | Trajectories
"""The input types other than a field."""

Data: TypeAlias = Field | Transitions
"""The input of a decomposer."""


@attrs.frozen(eq=False)
class Stages:
    """The components that a decomposer runs. There is one for each slot that the decomposer declares."""

    components: Mapping[str, Interface]
    """The components, keyed by kind."""
    seed: int = 0
    """The seed of the run."""
    rough: bool = False
    """Whether to accept the first discretization, and a disconnected kernel graph. This speeds up surrogate fits."""

    def _get_component(self, kind: str) -> Interface:
        if kind not in self.components:
            raise ChronotopeError(f"This method uses its {kind}, so it must list that slot in `default_slots`.")
        return self.components[kind]

    @property
    def embedding(self) -> Embedding:
        """The embedding, not yet fitted."""
        return cast(Embedding, self._get_component("embedding"))

    @property
    def kernel(self) -> Kernel:
        """The kernel, not yet fitted."""
        return cast(Kernel, self._get_component("kernel"))

    @property
    def discretizer(self) -> Discretizer:
        """The discretizer."""
        return cast(Discretizer, self._get_component("discretizer"))

    @property
    def normalizer(self) -> Normalizer:
        """The normalizer."""
        return cast(Normalizer, self._get_component("normalizer"))

    @property
    def eigensolver(self) -> Eigensolver:
        """The eigensolver."""
        return cast(Eigensolver, self._get_component("eigensolver"))

    @property
    def decomposer(self) -> "Decomposer":
        """The decomposer that is being run."""
        return cast(Decomposer, self._get_component("decomposer"))

    def rng(self) -> np.random.Generator:
        """Create a random number generator from the seed of the run."""
        return np.random.default_rng(self.seed)

    def record(self) -> Provenance:
        """Return the provenance of the run: the settings and the provider of each component."""
        return Provenance.from_components(self.components, self.seed)


class Decomposer(Interface, kind="decomposer"):
    """A method: it runs its stages on the data, and returns a result.

    Laws: the same data and seed give the same result; the result is saved and loaded without loss; and an embedding
    that the method takes either changes the result or raises an error.
    """

    result_class: ClassVar[type[HasProvenance] | None] = None
    """The subclass of `ct.Result` that it returns, if its plugin defines one. `ct.load` finds the class here."""
    default_slots: ClassVar[Mapping[str, Choice]] = {}
    """The slots that it takes, each with its default component. Any other slot raises an error."""

    def slots(self, data: Data | None, given: Mapping[str, Interface]) -> Mapping[str, Choice]:
        """Return the slots that the method takes for `data`, each with its default component.

        For a field they are `default_slots`. A method that takes a chain or particles overrides this. `given` holds the
        components that the user chose. `data` is None while a pipeline is only being validated: then return every slot
        that the method can take.
        """
        if isinstance(data, Transitions):
            raise ChronotopeError(f'This method needs a field, not {type(data).__name__}. Use "coherent-sets".')
        return self.default_slots

    @abstractmethod
    def decompose(self, data: Any, stages: Stages) -> HasProvenance:
        """Run the method on `data` with the components in `stages`, and return its result.

        `data` is a `Field`; or a `MarkovChain`, `Pairs` or `Trajectories`, if `slots` accepts those types.
        """

    def decompose_cube(self, cube: Cube, layout: Layout, stages: Stages) -> HasProvenance:
        """Run the method with `stages` on a `cube` and its `layout`, which `Field.strip` has already preprocessed.

        The jackknife of `Decomposition.significance` calls this, with a block of times excluded by `cube.wanted`. By
        default the cube is labelled again and passed to `decompose`. Override this to skip that round trip.
        """
        return self.decompose(rebuild_field(cube, layout), stages)
