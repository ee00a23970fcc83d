"""Compares the default coherent sets of trajectories, and the implied time scales, with baseline methods.

Usage: python trajectories.py [PATTERN ...]. Patterns select the tables whose names contain one of them.
"""

import itertools
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from report import write_file, write_table
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import chronotope as ct

OUTPUT_DIRECTORY = Path("out/trajectories")
DATA_DIRECTORY = Path(__file__).resolve().parents[3] / "shared" / "data"
SEEDS = range(400, 420)
MAX_LASTING_GROWTH = 1.5


def compute_labels(paths, n_sets="auto"):
    return ct.decompose(paths, progress=False).partition(n_sets).present.to_numpy()


def compute_kmeans_labels(positions, cluster_count):
    """Return the baseline labels: k-means on entire trajectories, whose gaps are interpolated."""
    coordinates = [
        pd.DataFrame(coordinate).interpolate(axis=1, limit_direction="both")
        for coordinate in np.moveaxis(positions, -1, 0)
    ]
    features = pd.concat(coordinates, axis=1).to_numpy()
    features = np.where(np.isnan(features), np.nanmean(features, 0), features)
    return KMeans(cluster_count, n_init=3, random_state=0).fit_predict(features)


def evaluate_double_gyre():
    """Tabulate the adjusted Rand index of three sets, against those of the same particles without missing positions."""
    rows = []
    for particle_count, seed in itertools.product((4000, 1000), SEEDS):
        complete_paths = ct.create("source", "double-gyre", n_particles=particle_count, seed=seed).sample()
        expected_labels = compute_labels(complete_paths, 3)
        expected_kmeans_labels = compute_kmeans_labels(complete_paths.positions, 3)
        for missing in (0.5, 0.8, 0.9):
            paths = ct.create("source", "double-gyre", n_particles=particle_count, seed=seed, missing=missing).sample()
            result = ct.decompose(paths, progress=False)
            rows.append(
                {
                    "particles": particle_count,
                    "missing": missing,
                    "mean": adjusted_rand_score(expected_labels, result.partition(3).present),
                    "three suggested": result.suggested_sets == 3,
                    "k-means": adjusted_rand_score(expected_kmeans_labels, compute_kmeans_labels(paths.positions, 3)),
                }
            )
    groups = pd.DataFrame(rows).groupby(["particles", "missing"], sort=False)
    paths = ct.create("source", "double-gyre", missing=0.8).sample()
    write_file(OUTPUT_DIRECTORY / "gyre.png", ct.decompose(paths).plot(times=[0, 0.5, 1]))
    return groups.mean().assign(least=groups["mean"].min()).reset_index()


def count_detected_vortices(paths, labels):
    """Count the jet's six vortices that match a set, which must stay within a sixth of the domain's period."""
    phasors = np.exp(2j * np.pi * paths.positions[..., 0] / paths.period[0])
    vortex_indices = set()
    for label in range(labels.max() + 1):
        mean_phasors = phasors[labels == label].mean(axis=0)
        vortex_index = np.rint(np.angle(mean_phasors[0]) * 3 / np.pi) % 6
        mean_y = paths.positions[labels == label, :, 1].mean(axis=0)
        # Consecutive vortices lie on opposite sides of the jet.
        is_on_expected_side = np.all(mean_y * (-1) ** vortex_index < -0.5)
        if is_on_expected_side and np.abs(mean_phasors).min() > np.cos(np.pi / 6):
            vortex_indices.add(vortex_index)
    return len(vortex_indices)


def evaluate_bickley_jet():
    """Tabulate the mean number of vortices that each method detects."""
    rows = []
    for (particle_count, missing), seed in itertools.product([(3000, 0), (3000, 0.8), (1000, 0)], SEEDS[:10]):
        settings = {"n_particles": particle_count, "n_times": 21, "seed": seed}
        complete_paths = ct.create("source", "bickley-jet", missing=0, **settings).sample()
        paths = ct.create("source", "bickley-jet", missing=missing, **settings).sample()
        # For k-means, the periodic coordinate is mapped onto a circle of the same circumference.
        period = paths.period[0]
        circle = np.exp(2j * np.pi * paths.positions[..., :1] / period) * period / (2 * np.pi)
        labels_by_method = {
            "trajectories": compute_labels(paths),
            "starts and ends": compute_labels(paths.pairs(), 9),
            "k-means": compute_kmeans_labels(np.dstack([circle.real, circle.imag, paths.positions[..., 1:]]), 9),
        }
        row = {"particles": particle_count, "missing": missing}
        for method, labels in labels_by_method.items():
            row[method] = count_detected_vortices(complete_paths, labels)
        rows.append(row)
    return pd.DataFrame(rows).groupby(["particles", "missing"], sort=False, as_index=False).mean()


def matches_eddy(is_member, final_x, core_masks, centres):
    """Return whether the set `is_member` contains an eddy's core, and nearly all of it ends in that eddy's cell."""
    return any(
        np.mean(is_member[core_mask]) > 0.8 and np.mean(np.abs(final_x[is_member] - centre) < 3) > 0.9
        for core_mask, centre in zip(core_masks.T, centres, strict=True)
    )


def evaluate_random_eddies():
    """Tabulate the detection of one to four Gaussian eddies of random size, strength and sign.

    The eddies lie in a shear flow, which disperses the particles outside them. Another set is a recirculation cell if
    it also stays compact for a second, held-out interval.
    """
    coordinates = {"x": np.arange(-70, 70, 0.1), "y": np.arange(-7, 7, 0.1)}
    x, y = xr.broadcast(*(xr.DataArray(values, {name: values}) for name, values in coordinates.items()))
    rows = []
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        eddy_count = rng.integers(1, 5)
        centres = rng.permutation([-9, -3, 3, 9])[:eddy_count]
        widths = rng.uniform(0.7, 1.3, eddy_count)
        amplitudes = rng.uniform(1, 2, eddy_count) * rng.choice([-1, 1], eddy_count)
        eddies = (
            amplitude * np.exp(-((x - centre) ** 2 + y**2) / width**2)
            for centre, width, amplitude in zip(centres, widths, amplitudes, strict=True)
        )
        stream_function = sum(eddies) - rng.uniform(0.05, 0.15) * y**2
        velocity = stream_function.differentiate("y"), -stream_function.differentiate("x")
        initial_positions = rng.uniform([-12, -3], [12, 3], (5000, 2))
        times = np.linspace(0, 2 * rng.uniform(20, 50), 41)
        all_positions = ct.advect(velocity, initial_positions, times, progress=False).positions
        positions = all_positions[:, :21]
        final_x = positions[:, -1, 0]
        core_masks = np.hypot(initial_positions[:, :1] - centres, initial_positions[:, 1:]) < 0.5 * widths
        for missing in (0, 0.5, 0.8):
            observed_positions = np.where(rng.random((5000, 21, 1)) < missing, np.nan, positions)
            labels = compute_labels(ct.Trajectories(observed_positions))
            set_masks = [labels == label for label in range(labels.max() + 1)]
            is_eddy = [matches_eddy(set_mask, final_x, core_masks, centres) for set_mask in set_masks]
            radii = np.sqrt([np.nanvar(all_positions[set_mask], axis=0).sum(axis=1) for set_mask in set_masks])
            growths = radii / radii[:, :1]
            is_lasting = growths[np.logical_not(is_eddy)].max(axis=1) < MAX_LASTING_GROWTH
            counts = {"eddies": eddy_count, "found": sum(is_eddy), "cells": sum(is_lasting), "other": sum(~is_lasting)}
            rows.append({"missing": missing, **counts, "growth": growths[:, :21].max()})
    aggregations = dict.fromkeys(counts, "sum") | {"growth": "max"}
    return pd.DataFrame(rows).groupby("missing", as_index=False).agg(aggregations)


def compute_relative_radii(positions, labels, spacing):
    """Return each set's radius (set, time), relative to the radius of a disc of the same area.

    `spacing` is the distance in degrees between the particles at their release.
    """
    longitude, latitude = np.radians(np.moveaxis(positions, -1, 0))
    unit_vectors = np.dstack(
        [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
    )
    particle_areas = np.cos(latitude[:, 0]) * np.radians(spacing) ** 2
    set_areas = np.bincount(labels + 1, particle_areas)[1:, None]
    squared_radii = [np.nanvar(unit_vectors[labels == label], axis=0).sum(axis=1) for label in range(len(set_areas))]
    return np.sqrt(2 * np.pi * np.array(squared_radii) / set_areas)


def evaluate_agulhas():
    """Tabulate the spread of sets from releases of 8° by 6° in the altimetry velocities.

    Each method's sets are followed for 30 more days, which are held out from the fit. The baseline methods return
    more sets than the trajectory method, so only the same number of their most compact sets is scored.
    """
    velocity = ct.read(DATA_DIRECTORY / "agulhas_velocity.mat", ["UT", "VT"])
    rows = []
    for west, south, (first_day, day_count) in itertools.product((-7, 1, 9), (-41, -35, -29), [(0, 60), (20, 40)]):
        initial_positions = np.mgrid[west : west + 8 : 0.12, south : south + 6 : 0.12].reshape(2, -1).T
        days = np.arange(first_day, 91, 2)
        complete_paths = ct.advect(velocity, initial_positions, days, units="degrees/day", progress=False)
        paths = complete_paths.between(last=day_count)
        result = ct.decompose(paths, progress=False)
        if result.diagnostics["boundary"].startswith("closed"):
            rows.append({"method": "no cores", "seen": np.nan, "unseen": np.nan})
            continue

        trajectory_labels = result.partition().present.to_numpy()
        set_count = trajectory_labels.max() + 1
        mean_set_size = np.mean(np.bincount(trajectory_labels[trajectory_labels >= 0]))
        is_moving = np.nan_to_num(np.ptp(paths.positions[..., 0], axis=1)) > 0
        cluster_count = int(is_moving.sum() / mean_set_size)
        kmeans_labels = np.full(len(initial_positions), -1)
        kmeans_labels[is_moving] = compute_kmeans_labels(paths.positions[is_moving], cluster_count)
        labels_by_method = {
            "trajectories": trajectory_labels,
            "starts and ends": compute_labels(paths.pairs(), min(set_count + 1, 10)),
            "k-means": kmeans_labels,
        }

        split_index = day_count // 2 + 1
        for method, labels in labels_by_method.items():
            radii = compute_relative_radii(complete_paths.positions, labels, 0.12)
            training_radii = radii[:, :split_index].max(axis=1)
            held_out_radii = radii[:, split_index:].max(axis=1)
            for index in np.argsort(training_radii)[:set_count]:
                rows.append({"method": method, "seen": training_radii[index], "unseen": held_out_radii[index]})
            if method == "k-means":
                for training_radius, held_out_radius in zip(training_radii, held_out_radii, strict=True):
                    rows.append({"method": "k-means, all", "seen": training_radius, "unseen": held_out_radius})
    groups = pd.DataFrame(rows).groupby("method", sort=False)
    return groups.agg(
        sets=("seen", "size"), median=("seen", "median"), worst=("seen", "max"), later=("unseen", "median")
    ).reset_index()


def evaluate_alanine():
    """Tabulate the two slowest time scales in picoseconds, from the dihedral angles and from 12 by 12 bins of them."""
    from deeptime.markov import TransitionCountEstimator
    from deeptime.markov.msm import MaximumLikelihoodMSM

    angles = pd.read_csv(DATA_DIRECTORY / "alanine_dipeptide_phi_psi.csv")[["phi", "psi"]].to_numpy()
    lags = [1, 2, 5, 10, 20]
    bin_indices = ((angles / (2 * np.pi) + 0.5) * 12).astype(int) % 12
    states = bin_indices @ [12, 1]

    def compute_msm_timescales(lag):
        counts = TransitionCountEstimator(lag, "sliding").fit_fetch(states).submodel_largest()
        return MaximumLikelihoodMSM().fit_fetch(counts).timescales(2)

    cases = {
        "boxes": ct.timescales(states, lags, reversible=True),
        "angles": ct.timescales(angles, lags, period=2 * np.pi),
        "angles, Gaussian kernel": ct.timescales(angles, lags, period=2 * np.pi, kernel="gaussian"),
    }
    rows = []
    for (name, result), lag in itertools.product(cases.items(), lags):
        first, second = result.timescales.sel(lag=lag).to_numpy()[:2]
        reference = compute_msm_timescales(lag)
        differences = " and ".join(f"{difference:.2%}" for difference in np.abs([first, second] / reference - 1))
        rows.append({"data": name, "lag": lag, "first": first, "second": second, "from deeptime": differences})
    return pd.DataFrame(rows)


def main(patterns):
    warnings.simplefilter("ignore", ct.ChronotopeWarning)
    experiments = {"gyre": evaluate_double_gyre, "jet": evaluate_bickley_jet, "eddies": evaluate_random_eddies}
    if DATA_DIRECTORY.is_dir():
        experiments |= {"agulhas": evaluate_agulhas, "alanine": evaluate_alanine}
    for name, run_experiment in experiments.items():
        if not patterns or any(pattern in name for pattern in patterns):
            write_table(OUTPUT_DIRECTORY / name, run_experiment())


if __name__ == "__main__":
    main(sys.argv[1:])
