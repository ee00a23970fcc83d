"""The provenance of a result: the settings, the component providers and the seed of the run that produced it."""

from collections.abc import Mapping
from typing import Any

import attrs

from chronotope.base import settings as component_settings
from chronotope.base.interface import Interface
from chronotope.base.registry import SLOTS


@attrs.frozen(kw_only=True, eq=False)
class Provenance:
    """The settings of a run, and the provider of each of its components."""

    settings: dict[str, dict[str, Any]]
    origins: dict[str, dict[str, str]]
    seed: int
    account: Mapping[str, str] = attrs.field(factory=dict)
    """The report of how the data were read, for a result that does not store that report elsewhere."""
    components: Mapping[str, Interface] = attrs.field(factory=dict, metadata={"saved": False})
    """The component instances. They exist only in the process that ran them."""

    @classmethod
    def from_components(cls, components: Mapping[str, Interface], seed: int) -> "Provenance":
        """Describe a run of `components`, which are keyed by kind."""
        ordered = [(kind, components[kind]) for kind in SLOTS if kind in components]
        return cls(
            settings={kind: component_settings.describe_component(kind, component) for kind, component in ordered},
            origins={kind: component_settings.get_origin(kind, component) for kind, component in ordered},
            seed=seed,
            components=components,
        )

    def add_source(self, source: Interface) -> "Provenance":
        """Return a copy that lists `source` as the source of the data."""
        provenance = Provenance.from_components({**self.components, "source": source}, self.seed)
        return attrs.evolve(provenance, account=self.account)

    @property
    def method(self) -> str:
        """The name of the decomposer."""
        return str(self.settings["decomposer"]["name"])


EMPTY_PROVENANCE = Provenance(settings={"decomposer": {"name": "result"}}, origins={}, seed=0)
"""The placeholder provenance of a result that no pipeline has returned yet."""


@attrs.frozen(kw_only=True, eq=False, repr=False)
class HasProvenance:
    """The base class of results, with the only field that the pipeline and the storage layer need."""

    _record: Provenance = attrs.field(default=EMPTY_PROVENANCE, repr=False, eq=False)
