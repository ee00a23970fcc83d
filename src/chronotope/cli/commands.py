"""The commands and their options. The docstring of a command is its help text."""

import contextlib
import functools
import inspect
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer
from typer.core import TyperCommand

from chronotope.base import defaults
from chronotope.base.errors import ChronotopeError
from chronotope.cli.verbose import log_to_stderr

app = typer.Typer(
    help="Find patterns in data that vary in space and time.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Option = typer.Option
Text = str | None
Command = TypeVar("Command", bound=Callable[..., None])
InputFile = Annotated[
    str, typer.Argument(help="A file of any format in `chronotope plugins reader`, or a quoted glob.")
]
FieldOutput = Annotated[Path, Option("--output", "-o", help="Write the field to this netCDF file.")]
Selections = Annotated[
    list[str] | None,
    Option(metavar="NAME=FIRST:LAST", help="Keep this part, such as lat=-20:20. Repeat it for several."),
]
ResultFile = Annotated[Path, typer.Argument(help="A saved result.")]
RightFile = Annotated[Text, Option(metavar="FILE", help="A second field, for MCA.")]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="STAGE.OPTION=VALUE", help="Any option, such as kernel.speed=false.")
]


def _declare_result_options(
    output: Annotated[Path | None, Option("--output", "-o", help="Save the result to this netCDF file.")] = None,
    include_data: Annotated[bool, Option("--include-data", help="Save the training field with the result.")] = False,
    plot: Annotated[
        Path | None, Option(help="Write a figure: .png, .pdf or .svg. Each analysis adds its own beside it.")
    ] = None,
    animate: Annotated[Path | None, Option(help="Write a .gif of VSA's first mode, regimes or moving sets.")] = None,
    csv: Annotated[Path | None, Option(help="Write the modes, or the events of regimes, to this .csv file.")] = None,
    rotate: Annotated[int | None, Option(metavar="MODES", help="Rotate the first modes of POD, MSSA or MCA.")] = None,
    power: Annotated[float, Option(help="For --rotate: 1 is varimax, and more is promax.")] = 1,
    flip: Annotated[list[int] | None, Option(metavar="MODE", help="Negate this mode. Repeat it for several.")] = None,
    centred: Annotated[bool, Option("--centred", help="Label each window by its centre.")] = False,
    regress: Annotated[Text, Option(metavar="FILE", help="Also regress this field on the modes.")] = None,
    lags: Annotated[str, Option(help="For --regress: the steps by which it follows, such as -6,0,6.")] = "0",
    other_variable: Annotated[list[str] | None, Option(help="The variable of --regress or --right.")] = None,
    other_anomalies: Annotated[Text, Option(help="For --regress or --right: mean or seasonal.")] = None,
    sets: Annotated[Text, Option(help="How many coherent sets. The default is auto.")] = None,
    rounding: Annotated[
        Text, Option(help="For coherent sets: refined, grown, sign, kmeans, seba or a plugin's.")
    ] = None,
    kinetics: Annotated[bool, Option("--kinetics", help="Also model the moves among the sets, and test that.")] = False,
    at: Annotated[Text, Option(metavar="TIMES", help="For trajectories: the times that --plot shows.")] = None,
    koopman: Annotated[bool, Option("--koopman", help="Also find frequencies.")] = False,
    phases: Annotated[
        int | None, Option(metavar="MODE", help="Also average the field in that oscillation's phases.")
    ] = None,
    forecast: Annotated[int | None, Option(metavar="STEPS", help="Also forecast from the end of the data.")] = None,
    forecaster: Annotated[str, Option(help="auto, linear, local, analog or a plugin's.")] = defaults.FORECASTER,
    members: Annotated[int, Option(help="The size of an ensemble of forecasts.")] = 0,
    backtest: Annotated[Path | None, Option(metavar="FILE", help="Also score those forecasts on later data.")] = None,
    significance: Annotated[int | None, Option(metavar="SURROGATES", help="Also test against red noise.")] = None,
    seed: Annotated[int | None, Option(help="The same seed gives the same result.")] = None,
    scheduler: Annotated[
        Text, Option(metavar="ADDRESS", help="A Dask scheduler, for a field that is read in chunks.")
    ] = None,
) -> None:
    """Declare, through this signature, the options of every command that computes or reads a result."""


def _declare_read_options(
    variable: Annotated[
        list[str] | None, Option(help="A variable or column, or a quoted pattern. Repeat it for several.")
    ] = None,
    select: Selections = None,
    reader: Annotated[Text, Option(help="The format, where the end of the file's name does not tell it.")] = None,
    time_dim: Annotated[Text, Option(help="The time dimension, column or axis number.")] = None,
    run_dim: Annotated[Text, Option(help="A dimension of separate runs, a column of ids, auto or none.")] = None,
    fill_values: Annotated[Text, Option(help="Codes that mean missing, such as -999,-99.9; or none.")] = None,
    anomalies: Annotated[Text, Option(help="auto, none, mean or seasonal.")] = None,
    standardize: Annotated[bool | None, Option(help="Divide each site by its deviation. The default is auto.")] = None,
    rescale: Annotated[Text, Option(help="auto, none, sqrt, log1p or rank.")] = None,
    detrend: Annotated[bool, Option("--detrend", help="Remove each site's linear trend.")] = False,
    base_period: Annotated[Text, Option(help="The times that define the anomalies, such as 1981,2010.")] = None,
    cycle: Annotated[int | None, Option(help="The steps in a seasonal cycle to remove, without dates.")] = None,
    baseline_by: Annotated[Text, Option(help="run: remove each run's own mean, cycle and trend.")] = None,
    runs: Annotated[bool, Option("--runs", help="The files of a glob are separate runs.")] = False,
    chunks: Annotated[Text, Option(help="Read in Dask chunks: auto, or such as {time=365}.")] = None,
    group: Annotated[Text, Option(help="For netCDF and zarr.")] = None,
    valid_range: Annotated[bool | None, Option(help="For netCDF and zarr: whether to mask values outside it.")] = None,
    sheet: Annotated[Text, Option(help="For a spreadsheet.")] = None,
    dims: Annotated[
        Text, Option(help="The axes of an array or image, such as lat,lon,time; or position columns.")
    ] = None,
    step: Annotated[
        Text, Option(help="The time between snapshots, or between trajectories' common times, such as 2ms.")
    ] = None,
    separator: Annotated[Text, Option(help="For text.")] = None,
    decimal: Annotated[Text, Option(help="For text: . or ,")] = None,
    date_format: Annotated[Text, Option(help="For tables: such as %d/%m/%Y, serial or unix.")] = None,
    time_zone: Annotated[Text, Option(help="For tables of local times, such as Europe/Paris.")] = None,
    header: Annotated[bool | None, Option(help="For text: whether there is a row of names.")] = None,
    encoding: Annotated[Text, Option(help="For text. The default is utf-8.")] = None,
) -> None:
    """Declare, through this signature, the options of every command that reads a field."""


def _declare_runtime_options(
    workers: Annotated[int | None, Option(help="Threads. The default is every usable core.")] = None,
    progress: Annotated[bool | None, Option(help="Progress bars. The default is on for a terminal.")] = None,
    verbose: Annotated[bool, Option("--verbose", help="Log each automatic choice to standard error.")] = False,
) -> None:
    """Declare, through this signature, the options of every command that computes."""


class _Command(TyperCommand):
    """A command that explains surplus arguments, which a shell makes of an unquoted pattern."""

    allow_extra_args = True

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        extra_arguments = super().parse_args(ctx, args)
        if extra_arguments:
            ctx.fail(
                f"Unexpected extra arguments, starting with {extra_arguments[0]!r}. If the shell expanded a pattern, "
                'put it in quotes, as in "frame*.png".'
            )
        return extra_arguments


def _register_command(name: str, *declarations: Callable[..., None]) -> Callable[[Command], Command]:
    """Return a decorator that registers a function as the command `name`, with the options of the `declarations`.

    The decorator adds the runtime options and handles `--verbose`. It passes the others in the function's `**shared`.
    """

    def register_function(function: Command) -> Command:
        @functools.wraps(function)
        def invoke_command(*, verbose: bool, **options: Any) -> None:
            with log_to_stderr() if verbose else contextlib.nullcontext():
                function(**options)

        sources: list[Callable[..., None]] = [function, *declarations, _declare_runtime_options]
        parameters = [
            parameter
            for source in sources
            for parameter in inspect.signature(source).parameters.values()
            if parameter.kind is not parameter.VAR_KEYWORD
        ]
        invoke_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        invoke_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        app.command(name, cls=_Command)(invoke_command)
        return function

    return register_function


def _parse_value(text: str) -> object:
    """Parse `text` as a TOML value, such as 0.8, true or [1, 2].

    Other text becomes a list if it has commas, None if it is "none", and otherwise stays a string.
    """
    if re.fullmatch(r"-?(\.\d+|\d+\.)", text):
        return float(text)
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        if "," in text:
            return [_parse_value(item) for item in text.split(",")]
        return None if text.lower() == "none" else text


def _parse_times(text: str) -> list[object]:
    """Parse comma-separated times or lags. Numbers are converted, and dates stay strings."""
    items = [item.strip() for item in text.split(",")]
    return [_parse_value(item) if re.fullmatch(r"-?[\d.]+", item) else item for item in items]


def _parse_lags(text: str) -> list[int] | int:
    compact_text = text.replace(" ", "")
    if not re.fullmatch(r"[-+]?\d+(,[-+]?\d+)*", compact_text):
        raise ChronotopeError(f"--lags takes comma-separated integers, such as --lags=-6,0,6, not {text!r}.")
    if "," in compact_text:
        return [int(item) for item in compact_text.split(",")]
    return int(compact_text)


def _parse_shared_options(options: dict[str, Any]) -> dict[str, Any]:
    """Return the shared `options` with the text of `--lags`, `--sets` and `--at` parsed."""
    return options | {
        "lags": _parse_lags(options["lags"]),
        "sets": options["sets"] and _parse_value(options["sets"]),
        "at": options["at"] and _parse_times(options["at"]),
    }


def _parse_overrides(assignments: list[str] | None) -> list[tuple[str, str, object]]:
    """Parse the arguments of `--set` into tuples (slot, parameter name, value)."""
    overrides = []
    for assignment in assignments or []:
        key, equals, text = assignment.partition("=")
        slot, dot, name = key.partition(".")
        if not (equals and dot):
            raise ChronotopeError(f"--set takes STAGE.OPTION=VALUE, such as kernel.bandwidth=0.8, not {assignment!r}.")
        overrides.append((slot, name, _parse_value(text)))
    return overrides


def _parse_fill_values(text: str) -> object:
    return [] if text.lower() == "none" else _parse_value(text)


def _parse_chunks(text: str | None, scheduler: str | None) -> object:
    """Parse `--chunks`, whose default is "auto" if there is a `scheduler`."""
    if text:
        return _parse_value(text)
    return "auto" if scheduler else None


def _drop_unset_options(**options: object) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _pop_read_options(options: dict[str, Any], scheduler: str | None = None) -> dict[str, Any]:
    """Remove from `options` those of `_declare_read_options`, and return the ones that were set, parsed."""
    parsers: dict[str, Callable[[str], object]] = {
        "fill_values": _parse_fill_values,
        "dims": lambda text: text.split(","),
        "separator": lambda text: text.replace(r"\t", "\t"),
        "base_period": _parse_times,
        "step": _parse_value,
    }
    values = {name: options.pop(name) for name in inspect.signature(_declare_read_options).parameters}
    values |= {name: parse(values[name]) for name, parse in parsers.items() if values[name]}
    values["chunks"] = _parse_chunks(values["chunks"], scheduler)
    # A flag that is absent must not override the option with which a saved result's data were read.
    values |= {name: values[name] or None for name in ("detrend", "runs")}
    return _drop_unset_options(**values)


@_register_command("run", _declare_result_options)
def run_pipeline(
    pipeline: Annotated[Path, typer.Argument(help="A TOML file with one table for each slot.")],
    settings: Assignments = None,
    select: Selections = None,
    **shared: Any,
) -> None:
    """Run a pipeline file."""
    from chronotope.cli.jobs import Job

    overrides = _parse_overrides(settings)
    if select:
        overrides.append(("source", "select", select))
    Job(**_parse_shared_options(shared)).run_pipeline(pipeline, overrides)


@_register_command("decompose", _declare_read_options, _declare_result_options)
def decompose_file(
    file: InputFile,
    method: Annotated[Text, Option(help="One of `chronotope plugins decomposer`. The default suits the data.")] = None,
    delays: Annotated[Text, Option(help="The samples in a window, or auto.")] = None,
    modes: Annotated[int | None, Option(help="How many modes to find. The default is 10.")] = None,
    regimes: Annotated[int | None, Option(help="For --method regimes: how many. The default is chosen.")] = None,
    embedding: Text = None,
    kernel: Text = None,
    bandwidth: Annotated[Text, Option(help="The kernel's: a number, auto or max-slope.")] = None,
    discretizer: Text = None,
    normalizer: Text = None,
    eigensolver: Text = None,
    settings: Assignments = None,
    right: RightFile = None,
    kind: Annotated[
        Text, Option(help="field, snapshots, months, edges, matrix, graph, pairs, trajectories or labels.")
    ] = None,
    weights: Annotated[Text, Option(help="auto, none, or a variable of the file.")] = None,
    missing: Annotated[Text, Option(help="auto, skip, interpolate or fill.")] = None,
    lag: Annotated[int | None, Option(help="For coherent sets of a series or of labels.")] = None,
    period: Annotated[Text, Option(help="Of angles or positions, such as 360, or 20,none.")] = None,
    timescales: Annotated[Text, Option(metavar="LAGS", help="Also find time scales at lags such as 1,2,5,10.")] = None,
    reversible: Annotated[bool, Option("--reversible", help="For labels: impose detailed balance.")] = False,
    sphere: Annotated[bool | None, Option(help="Whether positions are longitudes and latitudes.")] = None,
    max_gap: Annotated[Text, Option(help="For trajectories: the longest interval to interpolate across.")] = None,
    directed: Annotated[bool | None, Option(help="For an edge list.")] = None,
    **shared: Any,
) -> None:
    """Decompose the data in a file."""
    from chronotope.cli.jobs import Job

    read_options = _pop_read_options(shared, shared["scheduler"]) | _drop_unset_options(
        path=file,
        kind=kind,
        weights=weights,
        missing=missing,
        directed=directed,
        lag=lag,
        period=period and _parse_value(period),
        sphere=sphere,
        max_gap=max_gap and _parse_value(max_gap),
    )
    method_options = _drop_unset_options(
        delays=delays and _parse_value(delays),
        n_modes=modes,
        n_regimes=regimes,
        kernel=kernel,
        discretizer=discretizer,
        normalizer=normalizer,
        eigensolver=eigensolver,
        embedding=embedding,
    )
    overrides = _parse_overrides(settings)
    if bandwidth:
        overrides.append(("kernel", "bandwidth", _parse_value(bandwidth)))
    job = Job(
        **_parse_shared_options(shared), timescales=timescales and _parse_times(timescales), reversible=reversible
    )
    job.decompose_file(read_options, method, method_options, overrides, right)


@_register_command("denoise", _declare_read_options)
def denoise_file(
    file: InputFile,
    output: FieldOutput,
    noise_std: Annotated[float | None, Option(help="Of white noise. The default is to estimate the noise.")] = None,
    seed: Annotated[int, Option(help="The same seed gives the same result.")] = 0,
    **shared: Any,
) -> None:
    """Remove the noise from the field in a file."""
    from chronotope.api.restoration import denoise
    from chronotope.cli.restoration import restore_file

    read_options = _pop_read_options(shared)
    restore_file(functools.partial(denoise, noise_std=noise_std, seed=seed, **shared), file, read_options, output)


@_register_command("fill", _declare_read_options)
def fill_file(file: InputFile, output: FieldOutput, **shared: Any) -> None:
    """Fill the gaps of the field in a file, with an error for each filled value."""
    from chronotope.api.restoration import fill_gaps
    from chronotope.cli.restoration import restore_file

    read_options = _pop_read_options(shared)
    restore_file(functools.partial(fill_gaps, **shared), file, read_options, output)


@_register_command("show", _declare_read_options, _declare_result_options)
def show_result(
    file: ResultFile,
    data: Annotated[Text, Option(metavar="FILE", help="The training data, for an analysis that needs them.")] = None,
    right: RightFile = None,
    **shared: Any,
) -> None:
    """Show a saved result, and plot or analyse it."""
    from chronotope.cli.jobs import Job

    read_options = _pop_read_options(shared)
    Job(**_parse_shared_options(shared)).show_result(file, data, read_options, right)


@_register_command("transform", _declare_read_options)
def transform_file(
    result: ResultFile,
    data: InputFile,
    output: Annotated[Path | None, Option("--output", "-o", help="Write the values to this netCDF file.")] = None,
    csv: Annotated[Path | None, Option(help="Write the values to this .csv file.")] = None,
    side: Annotated[Text, Option(help="For MCA: left or right.")] = None,
    **shared: Any,
) -> None:
    """Apply a saved result to new data. They get the training baseline, unless an option names another."""
    from chronotope.cli.new_data import apply_saved_result

    read_options = _pop_read_options(shared)
    apply_saved_result(result, data, read_options, side, output, csv, **shared)


@app.command("compare", cls=_Command)
def compare_grid(
    file: Annotated[Path, typer.Argument(help="A pipeline's TOML file, with a table [grid] of the choices to try.")],
    output_directory: Annotated[Path | None, typer.Argument(help="The default is out/ and the file's name.")] = None,
    select: Selections = None,
) -> None:
    """Fit every combination of some methods and settings, and score each on held-out times."""
    from chronotope.cli.comparison.grid import compare_pipelines

    compare_pipelines(file, output_directory, select or [])


@app.command("plugins")
def list_plugins(kind: Annotated[Text, typer.Argument(help="Only this kind of component.")] = None) -> None:
    """List every component, with its provider, summary and parameters."""
    from chronotope.cli.catalogue import format_catalogue

    typer.echo(format_catalogue(kind))
