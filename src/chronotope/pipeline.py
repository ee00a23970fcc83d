"""The `Pipeline` class, which composes components and runs them."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from chronotope.base import defaults, settings
from chronotope.base.errors import ChronotopeError, unknown
from chronotope.base.registry import SLOTS
from chronotope.base.runtime import running
from chronotope.base.settings import Choice
from chronotope.data.field import Field
from chronotope.data.markov_chain import MarkovChain
from chronotope.interfaces.decomposer import STAGE_KINDS, Data, Decomposer, Stages, Transitions
from chronotope.interfaces.provenance import EMPTY_PROVENANCE, HasProvenance
from chronotope.validators import whole


@attrs.frozen(kw_only=True)
class RunOptions:
    """The options that control the execution of a run, as opposed to the settings of its components."""

    seed: int = attrs.field(default=0, validator=whole(0))
    workers: int | None = attrs.field(default=None, validator=whole(1, None))
    progress: bool | None = None


def pop_run_options(options: dict[str, Any]) -> dict[str, Any]:
    """Remove the fields of `RunOptions` from `options`, and return them."""
    return {key: options.pop(key) for key in attrs.fields_dict(RunOptions) if key in options}


class Pipeline:
    """A method with a component for each of its stages, which can be stored and run again.

    `decompose` builds one and runs it. Every result has its own as `result.pipeline`.

    Parameters
    ----------
    seed
        The seed that `run` uses by default.
    **slots
        Any of `source`, `embedding`, `kernel`, `discretizer`, `normalizer`, `eigensolver` and `decomposer`. Each is a
        name, a mapping of `name` and parameters, or an instance. A stage that is left out gets the decomposer's
        default, and one that the decomposer would ignore is refused.

    Examples
    --------
    >>> pipeline = ct.Pipeline(
    ...     source={"name": "ornstein-uhlenbeck", "drift": [0.2, 1], "n_samples": 200},
    ...     embedding={"name": "delay", "delays": 10},
    ...     decomposer={"name": "mssa", "n_modes": 3},
    ... )
    >>> pipeline.run().modes.shape
    (3, 191)
    >>> ct.Pipeline(**pipeline.to_dict()) == pipeline
    True
    """

    def __init__(self, *, seed: int = 0, **slots: Choice | None) -> None:
        for kind in slots.keys() - SLOTS.keys():
            raise unknown("slot", kind, SLOTS)
        self.seed = RunOptions(seed=seed).seed
        self.components = {
            kind: settings.resolve_component(kind, choice) for kind in SLOTS if (choice := slots.get(kind)) is not None
        }
        self.stages(None, seed)

    @classmethod
    def from_toml(cls, path: str | os.PathLike[str]) -> "Pipeline":
        """Read a pipeline from a TOML file, which has a table for each slot.

        Parameters
        ----------
        path
            The file. A relative `path` in its table `source` starts at this file's directory.
        """
        try:
            slots = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise ChronotopeError(f"Cannot read the pipeline file {path}: {error}") from error
        source = slots.get("source")
        if isinstance(source, dict) and isinstance(source.get("path"), str):
            source["path"] = str(Path(path).parent / Path(source["path"]).expanduser())
        return cls(**slots)

    def to_dict(self) -> dict[str, Any]:
        """Return the settings as plain values, such that `Pipeline(**settings)` is this pipeline."""
        slots = {kind: settings.describe_component(kind, component) for kind, component in self.components.items()}
        return slots | {"seed": self.seed}

    def __repr__(self) -> str:
        arguments = ", ".join(f"{key}={value!r}" for key, value in self.to_dict().items())
        return f"Pipeline({arguments})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pipeline) and self.to_dict() == other.to_dict()

    def stages(self, data: Data | None, seed: int) -> Stages:
        """Fill in the default components, and check that the components are compatible.

        Parameters
        ----------
        data
            The data to decompose, or None to check the pipeline alone.
        seed
            The seed of the run.
        """
        components = dict(self.components)
        decomposer: Decomposer = settings.resolve_component(
            "decomposer", components.get("decomposer", get_default_method(data))
        )
        components["decomposer"] = decomposer
        slots = decomposer.slots(data, self.components)
        for kind in STAGE_KINDS:
            if kind in components and kind not in slots:
                method_name = settings.get_origin("decomposer", decomposer)["name"]
                qualifier = "" if data is None else " for this input"
                slot_names = ", ".join(slots) or "none"
                raise ChronotopeError(
                    f"The method {method_name!r} takes no {kind}{qualifier}. Its slots are: {slot_names}."
                )
            if kind in slots and kind not in components:
                components[kind] = settings.resolve_component(kind, slots[kind])
        _check_kernel_sign(components)
        return Stages(components, seed)

    def run(
        self,
        data: object = None,
        *,
        seed: int | None = None,
        workers: int | None = None,
        progress: bool | None = None,
    ) -> Any:
        """Decompose some data, or the sample of the pipeline's source.

        Parameters
        ----------
        data
            What to decompose, as in `decompose`. It takes the place of any source.
        seed
            The seed of every random choice. The default is the pipeline's own.
        workers
            The number of threads. The default is every usable core.
        progress
            Whether to show progress bars. By default they show in a terminal or a notebook.

        Returns
        -------
        Result
            The method's result, as in `decompose`.
        """
        options = RunOptions(seed=self.seed if seed is None else seed, workers=workers, progress=progress)
        if data is None and "source" not in self.components:
            raise ChronotopeError("There is nothing to decompose: give the pipeline a source, or `run` some data.")
        pipeline = self
        if data is not None:
            slots = {kind: component for kind, component in self.components.items() if kind != "source"}
            pipeline = Pipeline(seed=self.seed, **slots)
        with running(options.workers, options.progress):
            if data is None:
                data = self.components["source"].sample()
            if not isinstance(data, Field | Transitions):
                data = Field(data)
            return _run_decomposer(data, pipeline.stages(data, options.seed))


def _check_kernel_sign(components: Mapping[str, Any]) -> None:
    """Raise `ChronotopeError` if `components` would apply a Markov normalisation to a signed kernel."""
    is_markov = "normalizer" not in components or components["normalizer"].markov
    if "kernel" in components and is_markov and not components["kernel"].nonnegative:
        kernel_name = settings.get_origin("kernel", components["kernel"])["name"]
        alternative = ', or normalizer="none"' if "normalizer" in components else ""
        raise ChronotopeError(
            f"The kernel {kernel_name!r} takes negative values, so it cannot be made Markov. "
            f"Choose a non-negative kernel{alternative}."
        )


def _run_decomposer(data: Data, stages: Stages) -> HasProvenance:
    """Run the decomposer of `stages` on `data`, and attach the provenance of the run to its result."""
    decomposer = stages.decomposer
    result = decomposer.decompose(data, stages)
    if not isinstance(result, HasProvenance) or result._record is not EMPTY_PROVENANCE:
        return result
    if type(result) is not decomposer.result_class:
        raise ChronotopeError(
            f"{type(decomposer).__name__} returned a {type(result).__name__}. Name that as its `result_class`, so that "
            "results can be saved."
        )
    read_report = data.account if isinstance(data, Field | MarkovChain) else {}
    provenance = attrs.evolve(stages.record(), account=dict(read_report))
    return attrs.evolve(result, record=provenance)


def _add_parameters(kind: str, choice: Choice, parameters: Mapping[str, object]) -> Choice:
    """Return the component specification `choice` with `parameters` added, which override those that it has."""
    if not parameters:
        return choice
    if isinstance(choice, str):
        return {"name": choice, **parameters}
    if isinstance(choice, Mapping):
        return {**choice, **parameters}
    return settings.describe_component(kind, settings.resolve_component(kind, choice)) | dict(parameters)


def compose_pipeline(method: Choice, options: Mapping[str, Any]) -> Pipeline:
    """Build the pipeline that `decompose` runs for `method`, and route each of `options` to its slot."""
    slots = {kind: options[kind] for kind in STAGE_KINDS if kind in options}
    parameters = {key: value for key, value in options.items() if key not in STAGE_KINDS}
    for key, (kind, default_name) in defaults.SHORTHANDS.items():
        if key in parameters:
            slots[kind] = _add_parameters(kind, slots.get(kind) or default_name, {key: parameters.pop(key)})
    try:
        decomposer = settings.resolve_component("decomposer", _add_parameters("decomposer", method, parameters))
    except ChronotopeError as error:
        method_parameters = settings.get_parameters(settings.resolve_component("decomposer", method))
        for key in parameters.keys() - method_parameters.keys():
            valid_options = [*method_parameters, *STAGE_KINDS, *defaults.SHORTHANDS, *attrs.fields_dict(RunOptions)]
            raise unknown("option", key, valid_options) from error
        raise
    return Pipeline(decomposer=decomposer, **slots)


def get_default_method(data: object) -> str:
    """Return the name of the method that decomposes `data` when the caller names none."""
    raw_data = data.data if isinstance(data, Field) else data
    if isinstance(raw_data, dict) and set(raw_data) == {"left", "right"}:
        return defaults.METHOD_FOR_TWO_FIELDS
    return defaults.METHOD_FOR_TRANSITIONS if isinstance(data, Transitions) else defaults.METHOD
