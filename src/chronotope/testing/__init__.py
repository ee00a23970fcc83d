"""Conformance checks of a component against the laws of its interface. A failure raises an AssertionError."""

from chronotope.testing.decomposers import check_decomposer
from chronotope.testing.embeddings import check_embedding
from chronotope.testing.forecasters import check_forecaster
from chronotope.testing.inputs import check_reader, check_source
from chronotope.testing.kernels import check_kernel
from chronotope.testing.roundings import check_rounding
from chronotope.testing.solving import check_discretizer, check_eigensolver, check_normalizer

__all__ = [
    "check_decomposer",
    "check_discretizer",
    "check_eigensolver",
    "check_embedding",
    "check_forecaster",
    "check_kernel",
    "check_normalizer",
    "check_reader",
    "check_rounding",
    "check_source",
]
