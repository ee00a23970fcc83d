"""Scores `ct.fill_gaps` beside kriging, the low-rank fill and interpolation in time. Arguments select fields."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.ndimage
import scipy.stats
from restoration_fields import compute_rms, iterate_fields

import chronotope as ct
from chronotope.data.restoration.patch_mixture import PatchMixture
from chronotope.data.transforms.imputation import fit_filling

sys.path.append(str(Path(__file__).resolve().parents[1] / "experiments"))
from report import write_file, write_table

OUTPUT_DIRECTORY = Path("out/evidence")
HIDDEN_FRACTIONS = (0.2, 0.5)


def draw_blobs(shape, fraction):
    """Flag the highest `fraction` of smoothed noise: blobs about eight cells wide, in time and in space."""
    density = scipy.ndimage.gaussian_filter(
        np.random.default_rng(1).standard_normal(shape), 2.5 if len(shape) == 2 else 2
    )
    return density > np.quantile(density, 1 - fraction)


def fill_by_kriging(data):
    """Krige in a moving window of 300 values, with a covariance that is measured again after each of four fills."""
    cube, layout = ct.Field(data, missing="skip").strip()
    cells = layout.fit_cell_array(cube)
    field = cells.to_field(cube.snapshots, cube.flag_observed_columns())
    lengths = np.array([len(field)])
    grid = cells.cover(lengths, cells.select_patch_shape(field, lengths, 300), np.inf)
    estimate = cells.interpolate(field)
    for _ in range(4):
        estimate, _ = PatchMixture.fit(grid, estimate, 1, np.random.default_rng(0)).fill(
            cells, lengths, estimate, np.isnan(field)
        )
    return layout.field(cells.to_snapshots(estimate)[..., None]).to_numpy()


def fill_by_low_rank(data):
    snapshots = data.reshape(len(data), -1)
    is_observed = ~np.isnan(snapshots)
    observed_means = np.nanmean(snapshots, axis=0)
    anomalies = np.nan_to_num(snapshots - observed_means)
    filling, means = fit_filling(anomalies, is_observed, np.mean(anomalies[is_observed] ** 2))
    estimates, _ = filling.predict(anomalies - means, is_observed)
    return (estimates + means + observed_means).reshape(data.shape)


def fill_by_interpolation(data):
    return pd.DataFrame(data.reshape(len(data), -1)).interpolate(limit_direction="both").to_numpy().reshape(data.shape)


def score_fills(name, complete, fraction):
    is_hidden = draw_blobs(complete.shape, fraction)
    data = np.where(is_hidden, np.nan, complete)
    filled = ct.fill_gaps(data)
    errors = (filled.to_numpy() - complete)[is_hidden]
    coverage = float(np.mean(np.abs(errors) <= 1.645 * filled["error"].to_numpy()[is_hidden]))
    path = OUTPUT_DIRECTORY / "rivals" / f"{name} {fraction} hidden.json"
    if not path.exists():
        rivals = {"kriging": fill_by_kriging, "low rank": fill_by_low_rank, "interpolation": fill_by_interpolation}
        write_file(
            path, json.dumps({key: compute_rms((fill(data) - complete)[is_hidden]) for key, fill in rivals.items()})
        )
    return {"fill_gaps": compute_rms(errors), **json.loads(path.read_text()), "coverage": coverage}


def main():
    rows = []
    for name, group, complete in iterate_fields(sys.argv[1:]):
        for fraction in HIDDEN_FRACTIONS:
            rows.append({"field": name, "group": group, "hidden": fraction, **score_fills(name, complete, fraction)})
            print(rows[-1], file=sys.stderr, flush=True)
    table = pd.DataFrame(rows)
    write_table(OUTPUT_DIRECTORY / "gap_filling", table)
    ratios = table[["group", "hidden"]].assign(**{"over kriging": table["fill_gaps"] / table["kriging"]})
    write_table(
        OUTPUT_DIRECTORY / "gap_filling_ratios",
        ratios.groupby(["group", "hidden"]).agg(scipy.stats.gmean).reset_index(),
    )


if __name__ == "__main__":
    main()
