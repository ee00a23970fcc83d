"""`Job`: validates the options of a command, runs its pipeline, and reports the result."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs

from chronotope.api.timescales import timescales
from chronotope.base import defaults, settings
from chronotope.base.atomic import check_writable, protect_inputs
from chronotope.base.errors import ChronotopeError, unknown
from chronotope.cli.new_data import read_like_training
from chronotope.cli.reports import Reporter
from chronotope.data.field import Field
from chronotope.data.markov_chain import MarkovChain
from chronotope.interfaces.decomposer import Data, Transitions
from chronotope.io.file_sequences import find_matching_files
from chronotope.pipeline import Pipeline, RunOptions, compose_pipeline, get_default_method
from chronotope.results.loading import load
from chronotope.storage import store
from chronotope.storage.training_data import restore_training_data

Overrides = list[tuple[str, str, object]]
"""Tuples (slot, parameter name, value), as `--set` gives them."""
IMAGE_SUFFIXES = (".png", ".pdf", ".svg", ".jpg", ".jpeg", ".eps", ".tif", ".tiff", ".webp")


def _apply_overrides(pipeline: Pipeline, overrides: Overrides, data: Data | None) -> Pipeline:
    """Return `pipeline` with the `overrides` set. A slot that `pipeline` leaves empty uses its default component."""
    slots: dict[str, Any] = dict(pipeline.components)
    available = pipeline.stages(data, 0).components
    for kind, name, value in overrides:
        if kind not in available:
            raise unknown("slot for this method", kind, available)
        component = slots.get(kind, available[kind])
        parameters = component if isinstance(component, dict) else settings.describe_component(kind, component)
        slots[kind] = parameters | {name: value}
    return Pipeline(seed=pipeline.seed, **slots)


@attrs.define(kw_only=True)
class Job(Reporter):
    """One invocation of a command."""

    timescales: Any = None
    """The lags at which to estimate implied time scales, or None."""
    reversible: bool = False

    @contextlib.contextmanager
    def _prepare_run(self, input_paths: list[Path], right_path: str | None = None) -> Iterator[None]:
        """Validate the options before any computation, and connect to the scheduler within a `with` block."""
        self._protect_inputs(input_paths, right_path)
        self._validate_options()
        self._validate_output_paths()
        with self._connect_scheduler():
            yield

    def _protect_inputs(self, input_paths: list[Path], right_path: str | None) -> None:
        """Register every input file, so that no output can overwrite it."""
        backtest_paths = find_matching_files(self.backtest) if self.backtest else []
        protect_inputs(*input_paths, *backtest_paths)
        for pattern in filter(None, [self.regress, right_path]):
            paths = find_matching_files(pattern)
            if not paths:
                raise ChronotopeError(f"There is no file {pattern}.")
            protect_inputs(*paths)

    def _validate_options(self) -> None:
        if self.power != 1 and not self.rotate:
            raise ChronotopeError("--power needs --rotate MODES.")
        # These objects are constructed only to run their validators.
        RunOptions(seed=self.seed or 0, workers=self.workers)
        if self.rounding:
            settings.create_component("rounding", self.rounding)
        if self.forecast:
            settings.create_component("forecaster", self.forecaster)
        for path, suffixes in ((self.plot, IMAGE_SUFFIXES), (self.animate, (".gif",)), (self.csv, (".csv",))):
            if path and path.suffix.lower() not in suffixes:
                raise ChronotopeError(f"Cannot write {path}: its name must end in {', '.join(suffixes)}.")
        if self.backtest and not find_matching_files(self.backtest):
            raise ChronotopeError(f"There is no file {self.backtest}.")
        if self.backtest and not self.forecast:
            raise ChronotopeError("--backtest needs --forecast STEPS.")

    def _validate_output_paths(self) -> None:
        analysis_options = {
            "koopman": self.koopman,
            "phases": self.phases,
            "forecast": self.forecast,
            "backtest": self.backtest,
            "significance": self.significance,
            "regression": self.regress,
            "timescales": self.timescales,
            "coarse": self.kinetics,
            "ck": self.kinetics,
        }
        analyses = [name for name, option in analysis_options.items() if option]
        paths = [path for analysis in ("", *analyses) for path in self._get_output_paths(analysis)]
        paths += [self.animate, self.csv]
        resolved_paths = [check_writable(path) for path in paths if path]
        if self.output:
            store.check_name(self.output)
        if len(set(resolved_paths)) < len(resolved_paths):
            raise ChronotopeError(
                "Two outputs have the same name. Give --output, --plot, --animate and --csv different paths."
            )

    def _connect_scheduler(self) -> contextlib.AbstractContextManager[object]:
        if self.scheduler is None:
            return contextlib.nullcontext()
        try:
            from distributed import Client

            return Client(self.scheduler, timeout=10)
        except (ImportError, OSError, ValueError) as error:
            raise ChronotopeError(f"Cannot use the scheduler {self.scheduler}: {error}") from error

    def run_pipeline(self, path: Path, overrides: Overrides) -> None:
        """Run the pipeline in the TOML file at `path`."""
        pipeline = _apply_overrides(Pipeline.from_toml(path), overrides, None)
        source_pattern = pipeline.to_dict().get("source", {}).get("path")
        source_paths = find_matching_files(source_pattern) if isinstance(source_pattern, str) else []
        with self._prepare_run([path, *source_paths]):
            self._report_result(pipeline.run(seed=self.seed, workers=self.workers, progress=self.progress))

    def decompose_file(
        self,
        read_options: dict[str, Any],
        method: str | None,
        method_options: dict[str, object],
        overrides: Overrides,
        right_path: str | None,
    ) -> None:
        """Read the file `read_options["path"]`, and any second field at `right_path`, and decompose the data."""
        with self._prepare_run(find_matching_files(read_options["path"]), right_path):
            if method:
                # Reject an invalid method or option before the file is read.
                compose_pipeline(method, method_options)
            source_overrides = {name: value for kind, name, value in overrides if kind == "source"}
            stage_overrides = [(kind, name, value) for kind, name, value in overrides if kind != "source"]
            source = settings.create_component("source", defaults.FILE_SOURCE, **read_options | source_overrides)
            data = source.sample()
            if right_path:
                data = Field({"left": data, "right": self._read_second_field(right_path)})
            if self.reversible:
                if not isinstance(data, MarkovChain) or data.sequences is None:
                    raise ChronotopeError("--reversible needs a sequence of states, as --kind labels reads it.")
                data = data._fit_reversible()
            if not isinstance(data, Transitions):
                transfer_options: dict[str, object] = {
                    name: read_options[name] for name in ("lag", "period") if name in read_options
                }
                method_options |= transfer_options
                if method is None and (transfer_options or self.timescales or self.kinetics):
                    raise ChronotopeError(
                        f"--lag, --period, --kinetics and --timescales need --method {defaults.METHOD_FOR_TRANSITIONS}."
                    )
            pipeline = compose_pipeline(method or get_default_method(data), method_options)
            pipeline = _apply_overrides(pipeline, stage_overrides, data)
            result = pipeline.run(data, seed=self.seed, workers=self.workers, progress=self.progress)
            # A single source cannot reproduce a run on two files or a reversible fit, so none is recorded then.
            if not right_path and not self.reversible:
                result = attrs.evolve(result, record=result._record.add_source(source))
            self._report_result(result)
            if self.timescales:
                self._report_timescales(data, pipeline)

    def _report_timescales(self, data: object, pipeline: Pipeline) -> None:
        options = pipeline.to_dict()
        decomposer = options.pop("decomposer")
        if decomposer["name"] != defaults.METHOD_FOR_TRANSITIONS:
            raise ChronotopeError(f"--timescales needs --method {defaults.METHOD_FOR_TRANSITIONS}.")
        options |= {name: decomposer[name] for name in ("n_modes", "period") if decomposer.get(name) is not None}
        options |= {"seed": self.seed or 0, "workers": self.workers, "progress": self.progress}
        result = timescales(data, self.timescales, **options)
        self._write_outputs("timescales", result, result.save, result.plot)

    def show_result(
        self, path: Path, data_path: str | None, read_options: dict[str, Any], right_path: str | None
    ) -> None:
        """Load and report the result at `path`, with any training data at `data_path` and `right_path`."""
        if not data_path and (read_options or right_path):
            raise ChronotopeError("--right, --select and the other options for reading need --data FILE.")
        with self._prepare_run([path, *(find_matching_files(data_path) if data_path else [])], right_path):
            result = load(path)
            if data_path:
                data = read_like_training(data_path, result, read_options, is_training=True)
                if right_path:
                    data = {"left": data, "right": self._read_second_field(right_path)}
                result = restore_training_data(result, data)
            self._report_result(result)
