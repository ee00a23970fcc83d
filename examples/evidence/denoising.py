"""Scores `ct.denoise` beside BM3D, BM4D and a Wiener filter, which are told the noise. Arguments select fields."""

import json
import sys
from pathlib import Path

import bm3d
import bm4d
import numpy as np
import pandas as pd
import scipy.stats
from restoration_fields import DATA_DIRECTORY, compute_rms, iterate_fields, read_retina

import chronotope as ct

sys.path.append(str(Path(__file__).resolve().parents[1] / "experiments"))
from report import write_file, write_table

OUTPUT_DIRECTORY = Path("out/evidence")
NOISE_LEVELS = (0.2, 0.5, 1.0)


def apply_wiener_filter(noisy, noise_std):
    """Shrink the principal components of all patches of 11 × 11 or 5 × 5 × 5, and average their overlaps."""
    sides = (11, 11) if noisy.ndim == 2 else (5, 5, 5)
    windows = np.lib.stride_tricks.sliding_window_view(noisy - noisy.mean(), sides)
    patches = windows.reshape(-1, np.prod(sides))
    variances, axes = np.linalg.eigh(patches.T @ patches / len(patches))
    gains = 1 - noise_std**2 / variances.clip(noise_std**2)
    estimates = (patches @ (axes * gains @ axes.T)).reshape(windows.shape)
    totals = np.zeros(noisy.shape)
    counts = np.zeros(noisy.shape)
    for offset in np.ndindex(sides):
        region = tuple(slice(start, start + length) for start, length in zip(offset, windows.shape, strict=False))
        totals[region] += estimates[..., *offset]
        counts[region] += 1
    return noisy.mean() + totals / counts


def score_rivals(key, noisy, noise_std, score):
    """Return the `score` of each rival's estimate. It is stored under `key`, since block matching is slow."""
    path = OUTPUT_DIRECTORY / "rivals" / f"{key}.json"
    if not path.exists():
        block_matching = bm3d.bm3d if noisy.ndim == 2 else bm4d.bm4d
        rivals = {"BM3D or BM4D": block_matching, "Wiener": apply_wiener_filter}
        write_file(path, json.dumps({name: score(rival(noisy, noise_std)) for name, rival in rivals.items()}))
    return json.loads(path.read_text())


def score_white_noise(name, clean, noise_std):
    noisy = clean + noise_std * np.random.default_rng(0).standard_normal(clean.shape)
    denoised = ct.denoise(noisy)
    rivals = score_rivals(f"{name} {noise_std}", noisy, noise_std, lambda estimate: compute_rms(estimate - clean))
    return {"estimated noise": denoised.attrs["noise_std"], "denoise": compute_rms(denoised - clean), **rivals}


def score_counts():
    """Split each of the retina's counts binomially, and predict one half from the other."""
    counts = read_retina().astype(int)
    first = np.random.default_rng(0).binomial(counts, 0.5)
    second = counts - first

    def score(estimate):
        # The second half has its own Poisson noise, whose variance is its mean.
        return float(np.sqrt(compute_rms(estimate - second) ** 2 - second.mean()))

    rivals = score_rivals("counts", first.astype(float), first.mean() ** 0.5, score)
    return {"unfiltered": score(first), "denoise": score(ct.denoise(first)), **rivals}


def main():
    rows = []
    for name, group, clean in iterate_fields(sys.argv[1:]):
        if name == "retina":
            # Counts have their own noise, which `denoise` rightly removes, so they are no clean field.
            continue
        change = compute_rms(ct.denoise(clean) - clean)
        for noise_std in NOISE_LEVELS:
            scores = score_white_noise(name, clean, noise_std)
            rows.append({"field": name, "group": group, "noise": noise_std, **scores, "change if clean": change})
            print(rows[-1], file=sys.stderr, flush=True)
    table = pd.DataFrame(rows)
    write_table(OUTPUT_DIRECTORY / "denoising", table)
    ratios = table[["group", "noise"]].assign(
        **{f"over {rival}": table["denoise"] / table[rival] for rival in ("BM3D or BM4D", "Wiener")}
    )
    write_table(
        OUTPUT_DIRECTORY / "denoising_ratios", ratios.groupby(["group", "noise"]).agg(scipy.stats.gmean).reset_index()
    )
    if DATA_DIRECTORY.exists():
        write_table(OUTPUT_DIRECTORY / "denoising_counts", pd.DataFrame([score_counts()]))


if __name__ == "__main__":
    main()
