"""Reproduces Figures 1 to 5 of the VSA paper, and compares its explained variances with ours.

It also runs the experiment with many modes of Vales and Giannakis.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure
from report import write_file, write_table

import chronotope as ct

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("output_directory", nargs="?", type=Path, default=Path("out/paper"))
parser.add_argument("--quick", action="store_true", help="run the same steps on short records")
parser.add_argument("--only", choices=["variances", "many-modes"], help="run one part; variances includes the figures")
ARGUMENTS = parser.parse_args()

QUICK = ARGUMENTS.quick
OUTPUT_DIRECTORY = ARGUMENTS.output_directory
TIME_COUNT = 60 if QUICK else 10_000
SHORT_TIME_COUNT = 30 if QUICK else 1000
DELAY_COUNT = 20 if QUICK else 500
ORBIT_COUNT = 1 if QUICK else 5
SITE_COUNT = 33 if QUICK else 65
SHORT_DELAY_COUNT = 15
WINDOW_STEP = 1 if QUICK else 11
"""The authors' kernel visits every pair of points, so it is fitted on every eleventh window: 5,915 of 65,000 points."""
NEIGHBOUR_COUNT = 90
"""1.5% of those points, as the authors' 1,000 neighbours are of 65,000."""
AUTHORS_STAGES = {
    "kernel": {
        "name": "scaled-gaussian",
        "density": "knn",
        "dimension": 1,
        "speed": False,
        "bandwidth": "max-slope",
        "neighbors": NEIGHBOUR_COUNT,
    },
    "discretizer": {"name": "sparse", "neighbors": NEIGHBOUR_COUNT},
}
COLORMAP = colormaps["RdBu_r"].resampled(21)
"""Few colours keep the PNG files small."""


def simulate_orbit(seed, sample_count, length=22):
    site_count = 65 if length > 22 else SITE_COUNT
    return ct.create(
        "source", "kuramoto-sivashinsky", seed=seed, n_samples=sample_count, length=length, n_sites=site_count
    ).sample()


def write_diagrams(name, panels):
    """Write a figure with one row for the space–time diagram of each array in `panels`, which is keyed by title."""
    figure = Figure(figsize=(10, 1.35 * len(panels) + 0.4), layout="constrained")
    for axes, (title, array) in zip(figure.subplots(len(panels), sharex=True), panels.items(), strict=True):
        limit = float(abs(array).quantile(0.995))
        extent = (*array["time"][[0, -1]], *array["x"][[0, -1]])
        axes.imshow(
            array.T,
            COLORMAP,
            vmin=-limit,
            vmax=limit,
            aspect="auto",
            origin="lower",
            extent=extent,
            interpolation_stage="data",
        )
        axes.set_ylabel("x")
        axes.set_title(title, fontsize="medium", loc="left")
    axes.set_xlabel("time")
    write_file(OUTPUT_DIRECTORY / f"{name}.png", figure)


def make_mode_panels(result, modes, data=None):
    """Return the reconstruction from each of the `modes`, keyed by a title that states its explained variance."""
    method = result.pipeline.to_dict()["decomposer"]["name"].upper()
    panels = {}
    for mode in modes:
        title = f"{method} mode {mode}: {float(result.explained_variance[mode - 1]):.2%}"
        panels[title] = result.reconstruct(mode, mean=False, data=data)
    return panels


def find_dominant_modes(result, mode_count):
    """Return the numbers of the `mode_count` modes that explain the most variance, in ascending order."""
    indices = np.argsort(-result.explained_variance.to_numpy())[:mode_count]
    return sorted(int(index) + 1 for index in indices)


def fit_authors_kernel(field):
    """Fit VSA with the authors' kernel on a subsample of the windows of `field`, each of which is a separate run."""
    starts = range(0, len(field) - SHORT_DELAY_COUNT + 1, WINDOW_STEP)
    windows = [field[start : start + SHORT_DELAY_COUNT] for start in starts]
    return ct.decompose(ct.Field(windows), delays=SHORT_DELAY_COUNT, n_modes=3, **AUTHORS_STAGES)


def score_pattern(field, pattern):
    """Return the fraction of the variance of `field` that the space–time `pattern` explains: equation 32."""
    anomaly = field - field.mean()
    return float((anomaly * pattern).sum() ** 2 / ((pattern**2).sum() * (anomaly**2).sum()))


def label_variances(label, variances, published_values):
    """Return the `variances` of the modes in `published_values`, keyed by (quantity, published value)."""
    return {(f"{label}, mode {mode}", value): float(variances[mode - 1]) for mode, value in published_values.items()}


def analyse_orbit(seed):
    """Return the explained variances of one orbit, keyed by (quantity, published value). Orbit 0 gives the figures."""
    short_field = simulate_orbit(seed, SHORT_TIME_COUNT + SHORT_DELAY_COUNT - 1)
    field = simulate_orbit(seed, TIME_COUNT + DELAY_COUNT - 1)
    wide_field = simulate_orbit(seed, TIME_COUNT + DELAY_COUNT - 1, 94)
    authors_vsa = fit_authors_kernel(short_field)
    short_vsa = ct.decompose(short_field, delays=SHORT_DELAY_COUNT, n_modes=3)
    vsa = ct.decompose(field, delays=DELAY_COUNT, n_modes=15)
    wide_vsa = ct.decompose(wide_field, delays=DELAY_COUNT, n_modes=15)
    nlsa = ct.decompose(field, "nlsa", delays=DELAY_COUNT)
    pod = ct.decompose(field, "pod", n_modes=5)

    if seed == 0:
        vsa_panels = {"the field": field} | make_mode_panels(vsa, find_dominant_modes(vsa, 3))
        wide_modes = sorted({1, *find_dominant_modes(wide_vsa, 4)})
        write_diagrams("figure_1", {"the field": short_field} | make_mode_panels(authors_vsa, [1, 2, 3], short_field))
        write_diagrams("figure_2", vsa_panels | make_mode_panels(nlsa, [1, 2, 3, 4]))
        write_diagrams("figure_3", {"the field, L=94": wide_field} | make_mode_panels(wide_vsa, wide_modes))
        write_diagrams("figure_4", {title: array[-TIME_COUNT * 2 // 5 :] for title, array in vsa_panels.items()})
        write_diagrams("figure_5", {"the field": field} | make_mode_panels(pod, range(1, 6)))

    short_published = {1: 0.91, 2: 0.0005, 3: 0.016}
    nlsa_published = {1: 0.13, 2: 0.15}
    pattern_scores = [score_pattern(field, nlsa.reconstruct(mode, mean=False)) for mode in nlsa_published]
    return {
        **label_variances("VSA", vsa.explained_variance, {1: 0.23, 10: 0.047, 15: 0.017}),
        ("VSA, L=94, the best mode", 0.067): float(wide_vsa.explained_variance.max()),
        **label_variances("VSA, Q=15, the authors' kernel", authors_vsa.explained_variance, short_published),
        **label_variances("VSA, Q=15", short_vsa.explained_variance, short_published),
        **label_variances("NLSA", nlsa.explained_variance, nlsa_published),
        **label_variances("NLSA, averaged pattern", pattern_scores, nlsa_published),
        **label_variances("POD", pod.explained_variance, {1: 0.23, 2: 0.22}),
    }


def reproduce_figures_and_variances():
    orbit_variances = [analyse_orbit(seed) for seed in range(ORBIT_COUNT)]
    rows = [
        {"quantity": quantity, "paper": published_value}
        | {f"orbit {seed}": variances[quantity, published_value] for seed, variances in enumerate(orbit_variances)}
        for quantity, published_value in orbit_variances[0]
    ]
    write_table(OUTPUT_DIRECTORY / "variances", pd.DataFrame(rows))


def compare_factor_ranks():
    """Run the experiment of Vales and Giannakis: compare kernel factors of several ranks with one of higher rank."""
    time_count = 40 if QUICK else 500
    mode_count = 20 if QUICK else 1000
    ranks = (40, 80, 160) if QUICK else (1024, 1500, 2048, 3072)
    source_settings = {"length": 7 * np.pi, "n_sites": 64, "step": 1.0, "n_samples": time_count + 63}
    field = ct.create("source", "kuramoto-sivashinsky", **source_settings).sample()
    settings = {"delays": 64, "kernel": {"name": "gaussian", "bandwidth": 50 / 64}, "normalizer": "two-step"}
    results = {
        rank: ct.decompose(field, n_modes=mode_count, discretizer={"name": "pivoted", "rank": rank}, **settings)
        for rank in ranks
    }
    reference = results.pop(ranks[-1])
    rows = []
    for mode in (1, mode_count // 20, mode_count // 5, mode_count // 2, mode_count):
        eigenvalue = float(reference.eigenvalues[mode - 1])
        row = {"mode": mode, f"λ at rank {ranks[-1]:,}": eigenvalue}
        for rank, result in results.items():
            actual_error = float((result.eigenvalues - reference.eigenvalues)[mode - 1]) / eigenvalue
            reported_error = float(result.diagnostics["eigenvalue_error"][mode - 1]) / eigenvalue
            row[f"error at {rank:,} (reported)"] = f"{actual_error:+.2%} ({reported_error:.2%})"
        rows.append(row)
    write_table(OUTPUT_DIRECTORY / "many_modes", pd.DataFrame(rows))

    plotted_result = results[ranks[-2]]
    panels = {"the field": field[63:]} | make_mode_panels(plotted_result, find_dominant_modes(plotted_result, 3))
    for last_mode in (mode_count // 20, mode_count):
        panels[f"the first {last_mode:,} modes"] = plotted_result.reconstruct(range(1, last_mode + 1))
    write_diagrams("many_modes", panels)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ct.ChronotopeWarning)
    if ARGUMENTS.only != "many-modes":
        reproduce_figures_and_variances()
    if ARGUMENTS.only != "variances":
        compare_factor_ranks()
