"""Compares the default forecasts' skill with published figures: `python skill.py [OUTPUT [DATA]] [--quick]`.

DATA is a directory of public data files. Experiments whose file is missing are skipped.
"""

import sys
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import attrs
import fields
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure
from report import write_file, write_table

import chronotope as ct

START_COUNT = 20
MEMBER_COUNT = 200
NOISE_LEVEL = 0.01
DEFAULT_DATA_DIRECTORY = Path(__file__).resolve().parents[3] / "shared" / "data"


class Flow(NamedTuple):
    """A chaotic flow, scored as in arXiv:2501.06661 but with a tenth of that paper's training samples."""

    source: dict
    sample_count: int
    error_threshold: float
    lyapunov_exponent: float
    published_valid_time: float | None
    horizon: float
    """The length of a forecast, in Lyapunov times."""


FLOWS = {
    "Lorenz 63": Flow({"name": "lorenz63", "step": 0.01}, 5000, 0.3, 0.91, 12.0, 35),
    "Lorenz 96": Flow({"name": "lorenz96", "forcing": 10, "step": 0.01}, 10_000, 0.5, 2.27, 7.3, 18),
    "KS, L=22": Flow({"name": "kuramoto-sivashinsky", "step": 0.25}, 10_000, 0.5, 0.043, None, 13),
    "KS, L=200": Flow(
        {"name": "kuramoto-sivashinsky", "step": 0.25, "length": 200, "n_sites": 512}, 10_000, 0.5, 0.094, 5.0, 13
    ),
}
REFERENCES = {
    "Kaplan": ("seasonal ridge on 10 components", {1: 0.28, 3: 0.47, 6: 0.64, 9: 0.77, 12: 0.81}),
    "ORAS5 indices": ("XRO", {1: 0.21, 3: 0.40, 6: 0.59, 9: 0.69}),
}


def time_call(function):
    """Call `function`, and return its result and the elapsed seconds."""
    start = time.perf_counter()
    result = function()
    return result, round(time.perf_counter() - start, 2)


def measure_valid_times(flow, noise, forecaster):
    """Return a table row, and the median error as a function of Lyapunov time.

    Errors are measured against the orbit without `noise`.
    """
    settings = dict(flow.source)
    source_name = settings.pop("name")
    lyapunov_times_per_step = flow.lyapunov_exponent * settings["step"]
    steps = round(flow.horizon / lyapunov_times_per_step / (4 if noise else 1))
    total_samples = 3 * flow.sample_count
    clean = ct.create("source", source_name, n_samples=total_samples, noise=0, **settings).sample()
    observed = ct.create("source", source_name, n_samples=total_samples, noise=noise, **settings).sample()
    result = ct.decompose(observed[: flow.sample_count], "pod")
    _, first_seconds = time_call(lambda: result.forecast(None, steps, forecaster))

    errors = []
    relative_peaks = []
    for origin in np.linspace(flow.sample_count + 100, len(clean) - steps, START_COUNT).astype(int):
        forecast, later_seconds = time_call(
            lambda origin=origin: result.forecast(observed[origin - 100 : origin], steps, forecaster).to_numpy()
        )
        scaled_errors = (forecast - clean[origin : origin + steps]) / clean.std("time")
        errors.append(np.sqrt(np.mean(scaled_errors.to_numpy() ** 2, axis=1)))
        relative_peaks.append(np.abs(forecast).max() / float(abs(clean).max()))

    # A forecast is valid until its error first reaches the threshold.
    valid_steps = np.cumprod(np.array(errors) < flow.error_threshold, axis=1).sum(axis=1)
    valid_times = valid_steps * lyapunov_times_per_step
    row = {
        "valid time": np.median(valid_times),
        "shortest": valid_times.min(),
        "largest value": max(relative_peaks),
        "first forecast (s)": first_seconds,
        "later (s)": later_seconds,
    }
    error_curve = pd.Series(np.median(errors, axis=0), lyapunov_times_per_step * np.arange(1, steps + 1))
    return row, error_curve


def evaluate_flows(output_directory, flows):
    rows = []
    figure = Figure(figsize=(3.3 * len(flows), 3.2), layout="constrained")
    panels = figure.subplots(1, len(flows), squeeze=False)[0]
    for axes, (name, flow) in zip(panels, flows.items(), strict=True):
        for noise, forecaster in ((0, "auto"), (NOISE_LEVEL, "auto"), (NOISE_LEVEL, "linear")):
            metrics, error_curve = measure_valid_times(flow, noise, forecaster)
            published = None if noise else flow.published_valid_time
            rows.append({"flow": name, "noise": noise, "forecaster": forecaster, "published": published} | metrics)
            axes.semilogy(error_curve, label=f"{forecaster}, 1% noise" if noise else forecaster)
            print(rows[-1], file=sys.stderr, flush=True)
        axes.axhline(flow.error_threshold, color="0.5", linestyle=":")
        axes.set(title=name, xlabel="Lyapunov times")
    figure.axes[0].set_ylabel("median error over the deviation")
    figure.axes[0].legend()
    write_file(output_directory / "skill.png", figure)
    write_table(output_directory / "skill", pd.DataFrame(rows))


def evaluate_el_nino(output_directory, data_directory):
    backtests = {}
    if (path := data_directory / "kaplan_sst_pacific.nc").exists():
        sst = ct.read(path)
        nino34_mask = (abs(sst["lat"]) <= 5) & (sst["lon"] % 360 >= 190) & (sst["lon"] % 360 <= 240)
        # This warm-up call loads the compiled code, so that the timings exclude it.
        ct.decompose(sst[:1400], "nlsa").forecast(None, 1)
        result, fit_seconds = time_call(lambda: ct.decompose(sst[:1400], "nlsa"))
        _, first_seconds = time_call(lambda: result.forecast(sst[:1500], 12))
        _, later_seconds = time_call(lambda: result.forecast(sst[:1500], 12))
        print(
            f"Kaplan: NLSA takes {fit_seconds} s, the first forecast {first_seconds} s, "
            f"and a later one {later_seconds} s.\n"
        )
        backtests["Kaplan"] = result.backtest(sst[1400:], 12, nino34_mask)
    if (path := data_directory / "XRO_indices_oras5.nc").exists():
        indices = xr.load_dataset(path)
        result = ct.decompose(indices.sel(time=slice("2004")), "nlsa")
        backtests["ORAS5 indices"] = result.backtest(indices.sel(time=slice("2005", None)), 9).sel(variable="Nino34")

    rows = []
    for name, scores in backtests.items():
        reference_name, reference_errors = REFERENCES[name]
        for lead, reference_error in reference_errors.items():
            row = {"data": name, "lead": lead, "reference": reference_name, "its error": reference_error}
            for key in ("forecast", "linear_inverse", "persistence", "climatology", "forecast_correlation"):
                row[key] = float(scores[key].sel(lead=lead))
            rows.append(row)
    if rows:
        write_table(output_directory / "el_nino", pd.DataFrame(rows))
        write_file(output_directory / "el_nino.png", ct.plots.backtest(next(iter(backtests.values()))))


def evaluate_calibration(data):
    """Train on three quarters of `data`, and compare the errors on the rest with the baseline and predicted errors."""
    field = data if isinstance(data, ct.Field) else ct.Field(data)
    time_dim = field.strip()[1].time_dim
    values = field.data.transpose(time_dim, ...)
    observations = attrs.evolve(field, data=values, anomalies=None).prepared().to_numpy()
    split_index = 3 * len(values) // 4
    steps = min(12, (len(values) - split_index) // 3)
    result = ct.decompose(attrs.evolve(field, data=values[:split_index]), "nlsa")
    scores = result.backtest(values[split_index:], steps)
    weights = result.weights.fillna(0)

    coverages = []
    predicted_variances = []
    for origin in np.unique(np.linspace(split_index, len(values) - steps, 40).astype(int)):
        history = values[max(origin - 1100, 0) : origin]
        ensemble = result.forecast(history, steps, members=MEMBER_COUNT, seed=origin)
        predicted_variances.append((ensemble["error"] ** 2).weighted(weights).mean(weights.dims).to_numpy())
        lower, upper = np.quantile(ensemble, [0.05, 0.95], axis=1)
        expected = observations[origin : origin + steps]
        # Intervals of zero width, as where every member has no ice or no rain, are excluded from the coverage.
        is_valid = np.isfinite(expected) & (upper - lower > 1e-6 * np.nanstd(observations))
        is_covered = (lower <= expected) & (expected <= upper)
        coverages.append(np.average(is_covered, weights=is_valid * weights.to_numpy()))

    calibration_ratios = np.sqrt(np.mean(predicted_variances, axis=0)) / scores["forecast"]
    baseline_ratios = scores["forecast"] / np.minimum(scores["persistence"], scores["climatology"])
    return {
        "leads": steps,
        "over naive, best": float(baseline_ratios.min()),
        "worst": float(baseline_ratios.max()),
        "over linear inverse, worst": float((scores["forecast"] / scores["linear_inverse"]).max()),
        "stated over true, least": float(calibration_ratios.min()),
        "most": float(calibration_ratios.max()),
        "90% interval covers": np.mean(coverages),
    }


def main():
    arguments = [argument for argument in sys.argv[1:] if argument != "--quick"]
    output_directory = Path(arguments[0] if arguments else "out/skill")
    data_directory = Path(arguments[1]) if len(arguments) > 1 else DEFAULT_DATA_DIRECTORY
    warnings.simplefilter("ignore", ct.ChronotopeWarning)
    if "--quick" in sys.argv:
        evaluate_flows(output_directory, {"Lorenz 63": FLOWS["Lorenz 63"]._replace(sample_count=600, horizon=0.4)})
        return
    evaluate_el_nino(output_directory, data_directory)
    if readers := fields.make_public_readers(data_directory):
        rows = [{"field": name} | evaluate_calibration(read_field()) for name, read_field in readers.items()]
        write_table(output_directory / "fields", pd.DataFrame(rows))
    evaluate_flows(output_directory, FLOWS)


if __name__ == "__main__":
    main()
