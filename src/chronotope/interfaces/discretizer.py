"""The `Discretizer` interface, which approximates a kernel operator on a tractable number of nodes."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from typing import ClassVar

import attrs
import numpy as np

from chronotope.base.interface import Interface
from chronotope.numerics.arrays import Array
from chronotope.numerics.kernel import Kernel
from chronotope.numerics.low_rank_factor import Factor
from chronotope.numerics.nystrom import Extension
from chronotope.numerics.operators import Operator
from chronotope.numerics.points import Points


@attrs.frozen(kw_only=True, eq=False)
class Discretization:
    """A kernel's operator on weighted nodes: (K f)(i) = Σⱼ matrix(i, j) weight(j) f(j)."""

    name: str
    """The name that the diagnostics report."""
    kernel: Kernel
    """The calibrated kernel, which extends functions from the nodes to other points."""
    nodes: Points
    """The nodes, as `kernel.prepare` returns them."""
    matrix: Operator
    """The kernel between the nodes, without their weights."""
    accuracy: float
    """The relative residual to which eigenpairs are solved. A smaller one would not improve the result."""
    factor: Factor | None = None
    """A low-rank factorization of the matrix, if it is stored as one. Eigenfunctions are then found in its span."""
    on: Callable[[Points], Discretization] | None = None
    """Discretizes another view of the same points, such as the final positions of particles, on the same nodes.
    Coherent sets need it."""
    centres: Array | None = None
    """For sampled nodes, the indices of the candidates for the support of the extension, best first.
    The driver then measures the error against the previous level."""
    tolerance: float = np.inf
    """The eigenvalue error at which the driver stops refining."""
    error: Callable[[Array, Side], Array] | None = None
    """Estimates, from the solution, the error in each eigenvalue that this level's approximation causes."""
    notes: Mapping[str, object] = attrs.field(factory=dict)
    """Entries that are added to the diagnostics."""
    is_warm_start: bool = False
    """Whether this level is solved only to initialise the eigensolver on the next level."""

    @property
    def is_sampled(self) -> bool:
        """Whether the nodes are a sample of the points."""
        return self.centres is not None


@attrs.frozen(kw_only=True, eq=False)
class Side:
    """Functions on the nodes of one discretization."""

    level: Discretization
    """The discretization on which the functions were computed."""
    functions: Array
    """(node, function), orthonormal under weights · density."""
    density: Array
    """π: the Markov operator's stationary density, with a weighted mean of 1."""
    extension: Extension
    """The Nyström extension (equation 29 of the VSA paper), over all the nodes."""
    totals: Array
    """The denominator of the extension at each node."""
    misfit: Array | None = None
    """(function): the root mean square error of each function, if the level's approximation error was measured."""

    def roughly_at(self, points: Points) -> Array:
        """Evaluate the functions at other `points`, with the fast approximation `kernel.rough()`."""
        approximate_extension = attrs.evolve(self.extension, kernel=self.level.kernel.rough())
        return approximate_extension.evaluate(points)[0].astype(float)

    @property
    def masses(self) -> Array:
        """The weights that multiply the kernel's columns."""
        return self.level.nodes.weights if self.extension.masses is None else self.extension.masses


class Discretizer(Interface, kind="discretizer"):
    """Converts a kernel and points to an operator of tractable size.

    Laws: each level's matrix is symmetric, its weights sum to 1, and its sums converge to the sums over all points.
    """

    samples: ClassVar[bool] = False
    """Whether there may be fewer nodes than points."""

    @abstractmethod
    def levels(self, kernel: Kernel, points: Points, rng: np.random.Generator) -> Iterator[Discretization]:
        """Yield successively finer discretizations of a fitted `kernel` on `points`. `rng` draws any sample.

        The driver consumes them until one meets its tolerance.
        """

    def levels_for(
        self, count: int, kernel: Kernel, points: Points, rng: np.random.Generator
    ) -> Iterator[Discretization]:
        """Yield `levels(kernel, points, rng)`. Override it to adapt them to the requested `count` of eigenfunctions."""
        return self.levels(kernel, points, rng)
