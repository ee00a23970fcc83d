"""`Reporter`: prints, saves and plots a result and the analyses that the command-line options request."""

import functools
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import attrs
import numpy as np
import pandas as pd
import xarray as xr

from chronotope import plots
from chronotope.base import defaults
from chronotope.base.atomic import write_atomically
from chronotope.base.errors import ChronotopeError
from chronotope.base.runtime import running
from chronotope.cli.new_data import read_like_training
from chronotope.data.annotations import counted
from chronotope.io.read import read
from chronotope.numerics.arrays import Array
from chronotope.results.base import Result
from chronotope.results.coherent_sets import CoherentSets, Partition, SetCount
from chronotope.results.coupled_modes import CoupledModes
from chronotope.results.decomposition import Decomposition
from chronotope.results.moving_sets import MovingSets
from chronotope.results.oscillations import Oscillations
from chronotope.results.regimes import Regimes
from chronotope.results.summary import Summary
from chronotope.storage import store
from chronotope.storage.tables import write_csv
from chronotope.validators import between, whole

MAX_LISTED_STATES = 12
"""A set with more states is reported by its size."""


def _get_forecast_errors(forecast: xr.DataArray | xr.Dataset) -> dict[str, xr.DataArray]:
    """Return the error coordinate of each variable of `forecast`, by the coordinate's name."""
    names = ["error"] if isinstance(forecast, xr.DataArray) else [f"{name}_error" for name in forecast]
    return {name: forecast[name] for name in names}


def _format_set_members(labels: xr.DataArray, set_count: int) -> list[str]:
    """Format the states of each set, or their number if the set is large."""
    sets = [labels["state"].to_numpy()[labels.to_numpy() == label] for label in range(set_count)]
    return [
        ", ".join(map(str, states)) if len(states) <= MAX_LISTED_STATES else f"{len(states):,} states"
        for states in sets
    ]


def _summarise_partition(partition: Partition, rounding: str) -> Summary:
    set_count = int(partition.present.max()) + 1
    notes = {
        "coherence": partition.coherence,
        "score": partition.score,
        "bound": partition.bound,
        "doubt": partition.doubt,
    }
    columns: dict[str, object] = {"set": range(set_count), "present": _format_set_members(partition.present, set_count)}
    if partition.radii is None:
        columns["future"] = _format_set_members(partition.future, set_count)
    else:
        radii = pd.DataFrame(partition.radii.to_numpy())
        columns |= {
            "first radius": radii.bfill(axis=1).iloc[:, 0],
            "largest": radii.max(axis=1),
            "last": radii.ffill(axis=1).iloc[:, -1],
        }
        notes["unassigned"] = counted(int((partition.present < 0).sum()), "particle")
    return Summary.of(f"{counted(set_count, 'set')} ({rounding})", notes, columns)


@attrs.define(kw_only=True)
class Reporter:
    """The options that the commands share, each named as its flag, and the outputs that they request."""

    output: Path | None
    include_data: bool
    plot: Path | None
    animate: Path | None
    sets: SetCount | None = attrs.field(validator=whole(1, "auto", None))
    rounding: str | None
    kinetics: bool
    at: list[object] | None
    csv: Path | None
    rotate: int | None = attrs.field(validator=whole(2, None))
    power: float = attrs.field(validator=between(1, 20))
    flip: list[int] | None
    centred: bool
    regress: str | None
    lags: list[int] | int
    other_variable: list[str] | None
    other_anomalies: str | None
    koopman: bool
    phases: int | None = attrs.field(validator=whole(1, None))
    forecast: int | None = attrs.field(validator=whole(1, None))
    forecaster: str
    members: int = attrs.field(validator=whole(0))
    backtest: Path | None
    significance: int | None = attrs.field(validator=whole(1, None))
    seed: int | None
    workers: int | None
    progress: bool | None
    scheduler: str | None

    def _get_output_paths(self, analysis: str) -> list[Path | None]:
        """Return the data path and the plot path of `analysis`, such as `out.koopman.nc`. "" is the main result."""
        paths = [self.output, self.plot]
        if not analysis:
            return paths
        return [path and path.with_name(f"{path.stem}.{analysis}{path.suffix}") for path in paths]

    def _make_saver(self, result: Result) -> Callable[[Path], None]:
        return functools.partial(result.save, include_data=self.include_data)

    def _write_outputs(
        self, analysis: str, summary: object, save_data: Callable[[Path], None], draw_figure: Callable[[], Any]
    ) -> None:
        """Print `summary`, and save the data and the figure of `analysis` if they were requested."""
        print(f"\n{summary}" if analysis else summary, flush=True)
        data_path, plot_path = self._get_output_paths(analysis)
        if data_path:
            save_data(data_path)
        if plot_path:
            with write_atomically(plot_path) as temporary_path:
                draw_figure().savefig(temporary_path, dpi=130)

    def _write_array_outputs(
        self, analysis: str, title: str, columns: Mapping[str, object], arrays: xr.DataArray | xr.Dataset
    ) -> None:
        """Print a table of `columns`, and save and plot `arrays` with the function of `plots` for `analysis`."""
        dataset = arrays if isinstance(arrays, xr.Dataset) else arrays.to_dataset(name=arrays.name or analysis)
        plot_name = "cycle" if analysis == "phases" else analysis
        self._write_outputs(
            analysis,
            Summary.of(title, {}, columns),
            lambda path: store.write_dataset(dataset, path),
            lambda: getattr(plots, plot_name)(arrays),
        )

    def _read_second_field(self, path: str) -> object:
        """Read the field of `--right` or `--regress`."""
        return read(path, self.other_variable, anomalies=self.other_anomalies or "auto")

    def _postprocess_modes(self, result: Result) -> Result:
        """Apply `--rotate`, `--flip` and `--centred` to `result`."""
        if not self.rotate and not self.flip and not self.centred:
            return result
        if not isinstance(result, Decomposition | CoupledModes) or (self.centred and isinstance(result, CoupledModes)):
            raise ChronotopeError(
                "--rotate applies to POD, MSSA and MCA, --centred to VSA, NLSA and MSSA, and --flip to all of these."
            )
        if self.rotate:
            result = result.rotate(self.rotate, self.power)
        if self.flip:
            result = result.flip_signs(self.flip)
        return result.centred() if isinstance(result, Decomposition) and self.centred else result

    def _report_result(self, result: Result) -> None:
        """Write the outputs of `result`, and then run and report each requested analysis."""
        result = self._postprocess_modes(result)
        if self.at and not isinstance(result, MovingSets):
            raise ChronotopeError("--at applies to the coherent sets of trajectories.")
        label_columns = {}
        if isinstance(result, CoherentSets):
            label_columns = self._report_sets(result)
        elif isinstance(result, Regimes):
            self._report_regimes(result)
        else:
            self._write_outputs("", result, self._make_saver(result), result.plot)
        if self.csv:
            write_csv(result.to_dataframe().assign(**label_columns), self.csv)
        with running(self.workers, self.progress):
            self._report_regression(result)
            self._report_kinetics(result)
            if isinstance(result, Decomposition):
                self._analyse_decomposition(result)
            elif (
                self.koopman
                or (self.forecast and not isinstance(result, Oscillations))
                or (self.animate and not isinstance(result, MovingSets | Regimes))
            ):
                raise ChronotopeError(
                    "--koopman, --forecast and --animate apply to VSA, NLSA, POD and MSSA. --animate also applies to "
                    "trajectories and regimes, and --forecast to DMD."
                )
            elif isinstance(result, Oscillations):
                self._report_phase_composite(result)
                self._report_linear_forecast(result)
                self._report_significance(result)
            elif isinstance(result, CoupledModes) and not self.phases:
                self._report_significance(result)
            elif self.significance or self.phases:
                raise ChronotopeError("--significance and --phases apply to VSA, NLSA, POD, MSSA and DMD.")

    def _report_sets(self, result: CoherentSets) -> dict[str, Array]:
        """Report `result` and its partition, and return the columns of set labels for the CSV table of states."""
        is_moving = isinstance(result, MovingSets)
        rounding = self.rounding or result._default_rounding
        set_count: SetCount = self.sets or "auto"

        # The partition is computed on first use, so that the result is printed and saved even if rounding fails.
        @functools.cache
        def compute_partition() -> Partition:
            return result.partition(set_count, rounding)

        def draw_figure() -> Any:
            if isinstance(result, MovingSets):
                return plots.moving_sets(result, compute_partition(), result._find_time_indices(self.at))
            return plots.coherent_sets(result, compute_partition())

        self._write_outputs("", result, self._make_saver(result), draw_figure)
        partition = compute_partition()
        print("", _summarise_partition(partition, rounding), sep="\n")
        if self.animate and isinstance(result, MovingSets):
            with write_atomically(self.animate) as temporary_path:
                plots.animate_sets(result, partition).save(temporary_path, writer="pillow")
        if is_moving:
            return {"set": partition.present.to_numpy()}
        if self.sets:
            return {"present_set": partition.present.to_numpy(), "future_set": partition.future.to_numpy()}
        return {}

    def _report_kinetics(self, result: Result) -> None:
        if not self.kinetics:
            return
        if not isinstance(result, CoherentSets):
            raise ChronotopeError("--kinetics applies to the coherent sets of a chain or a time series.")
        model = result.coarse_grain(self.sets or "auto")
        self._write_outputs("coarse", model, model.save, model.plot)
        if result._has_record:
            test = result.run_ck_test(self.sets or "auto")
            self._write_outputs("ck", test, test.save, test.plot)

    def _report_regimes(self, result: Regimes) -> None:
        self._write_outputs("", result, self._make_saver(result), result.plot)
        if self.sets or self.rounding:
            raise ChronotopeError(
                "--sets and --rounding apply to coherent sets. For regimes, give --regimes COUNT or "
                "--set decomposer.rounding=NAME."
            )
        if self.animate:
            with write_atomically(self.animate) as temporary_path:
                result.animate().save(temporary_path, writer="pillow")

    def _report_regression(self, result: Result) -> None:
        if not self.regress:
            return
        modes = result.left if isinstance(result, CoupledModes) else result
        regression = modes.regress(self._read_second_field(self.regress), self.lags)
        correlation_name = next(str(name) for name in regression if str(name).endswith("correlation"))
        correlations = regression[correlation_name]
        is_significant = regression[correlation_name.replace("correlation", "significant")]
        is_significant = is_significant.where(correlations.notnull())
        space_dims = [dim for dim in is_significant.dims if dim not in ("mode", "lag")]
        statistics = xr.Dataset(
            {
                "max_correlation": abs(correlations).max(space_dims),
                "significant_fraction": is_significant.mean(space_dims),
            }
        )
        table = statistics.to_dataframe().reset_index()
        columns = {
            "mode": table["mode"],
            "lag": table["lag"],
            "strongest correlation": table["max_correlation"],
            "share of sites that are significant": table["significant_fraction"],
        }
        self._write_array_outputs("regression", f"Regression of {self.regress} on the modes", columns, regression)

    def _analyse_decomposition(self, result: Decomposition) -> None:
        if self.animate:
            with write_atomically(self.animate) as temporary_path:
                plots.animate(result).save(temporary_path, writer="pillow")
        if self.koopman or self.phases:
            oscillations = result.koopman()
            if self.koopman:
                self._write_outputs("koopman", oscillations, self._make_saver(oscillations), oscillations.plot)
            self._report_phase_composite(oscillations)
        self._report_forecast(result)
        self._report_backtest(result)
        self._report_significance(result)

    def _report_forecast(self, result: Decomposition) -> None:
        if not self.forecast:
            return
        forecast = result.forecast(None, self.forecast, self.forecaster, self.members, seed=self.seed or 0)
        first_run = forecast.isel({result.run_dim: 0}, missing_dims="ignore")
        rms_errors = {
            str(name): np.sqrt(part.grid.extract_site_values(error) ** 2 @ result._cube.at_sites(part.sites).weights)
            for (name, error), part in zip(_get_forecast_errors(first_run).items(), result._layout.parts, strict=True)
        }
        columns = {"lead": forecast["lead"], **rms_errors, "forecaster": first_run["forecaster"]}
        self._write_array_outputs("forecast", "Forecast from the end of the data", columns, forecast)

    def _report_linear_forecast(self, result: Oscillations) -> None:
        if not self.forecast:
            return
        if self.backtest or self.members or self.forecaster != defaults.FORECASTER:
            raise ChronotopeError("--backtest, --members and --forecaster apply to VSA, NLSA, POD and MSSA.")
        forecast = result.forecast(None, self.forecast)
        times = forecast[result.time_dim].isel({result.run_dim: 0}, missing_dims="ignore")
        columns = {"lead": forecast["lead"], "time": times}
        self._write_array_outputs("forecast", "Forecast from the end of the data", columns, forecast)

    def _report_backtest(self, result: Decomposition) -> None:
        if not self.forecast or not self.backtest:
            return
        scores = result.backtest(
            read_like_training(self.backtest, result, {}), self.forecast, forecaster=self.forecaster
        )
        errors = scores[["forecast", *defaults.NAIVE_FORECASTERS]].isel(variable=0, missing_dims="ignore")
        columns = {"lead": scores["lead"], **{str(name): error for name, error in errors.items()}}
        self._write_array_outputs("backtest", "Root mean square errors", columns, scores)

    def _report_phase_composite(self, oscillations: Oscillations) -> None:
        if not self.phases:
            return
        composite = oscillations.composite(None, self.phases)
        columns = {"phase": composite["phase"], "samples": composite["count"]}
        self._write_array_outputs("phases", f"The life cycle of oscillation {self.phases}", columns, composite)

    def _report_significance(self, result: Decomposition | Oscillations | CoupledModes) -> None:
        if not self.significance:
            return
        p_values = result.significance(self.significance, seed=self.seed or 0)
        if isinstance(result, CoupledModes):
            title = "Significance against unrelated fields"
            self._write_array_outputs("significance", title, {"mode": p_values["mode"], "p-value": p_values}, p_values)
            return
        columns = {
            "mode": p_values["mode"],
            "p-value": p_values,
            "period": [result._timeline.format_duration(period) for period in p_values["period"].to_numpy()],
            "sampling error": p_values.coords.get("sampling_error"),
            "distinct": p_values.coords.get("distinct"),
        }
        self._write_array_outputs("significance", "Significance against red noise", columns, p_values)
