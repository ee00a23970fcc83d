"""Print the Markdown tables of the manual's page on regimes. Every fit has the default settings, unless a row says so.

Usage: python regimes.py [TABLE ...], where a table is simulated, nulls or records. The default is all three.
The records are read from the directory in CHRONOTOPE_DATA, and are skipped where they are absent.
"""

import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import regime_fields
import scipy.ndimage
import xarray as xr
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import chronotope as ct

SEED = 2
"""The method was developed with seed 1."""
GABOR_BANKS = ((1 / 6, 3), (1 / 12, 5))
"""The spacing of the filters' frequencies in cycles per sample, and the standard deviation of their windows."""
SMALL_NULL_COUNT = 20
DATA_DIRECTORY = Path(os.environ.get("CHRONOTOPE_DATA") or Path(__file__).parents[3] / "shared" / "data")

Row = Sequence[object]


def print_table(headings: Row, rows: Iterable[Row]) -> None:
    for row in itertools.chain([headings, ["---"] * len(headings)], rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()


def cluster_gabor_energies(field: xr.DataArray | xr.Dataset, count: int, spacing: float, width: float) -> np.ndarray:
    """Label `field` by k-means on the local amplitudes of a bank of Gabor filters, after Jain and Farrokhnia (1991)."""
    amplitudes = []
    for array in field.data_vars.values() if isinstance(field, xr.Dataset) else [field]:
        values = np.nan_to_num(array.to_numpy() - float(array.mean())).astype(np.float32)
        indices = np.indices(values.shape, sparse=True)
        orders = range(-2, 3) if values.ndim == 2 or spacing < 1 / 8 else range(-1, 2)
        for order in itertools.product(orders, repeat=values.ndim):
            if order >= (0,) * values.ndim:
                carrier = np.exp(-2j * np.pi * spacing * sum(map(np.multiply, order, indices))).astype(np.complex64)
                amplitudes.append(np.abs(scipy.ndimage.gaussian_filter(values * carrier, width, truncate=2.5)).ravel())
    features = np.column_stack(amplitudes)
    sample = np.random.default_rng(0).choice(features, 10_000)
    return KMeans(count, n_init=5, random_state=0).fit(sample).predict(features).reshape(values.shape)


def score_labels(expected: np.ndarray, actual: np.ndarray) -> float:
    return adjusted_rand_score(expected[expected >= 0], actual[expected >= 0])


def compute_velocity_error(simulated: regime_fields.Simulated, regimes: ct.Regimes) -> float:
    """Return the largest relative error in the velocity of the regime that best matches each one that travels."""
    labels = regimes.labels.to_numpy()
    errors = []
    for regime, expected in simulated.velocities.items():
        match = np.bincount(labels[simulated.labels == regime]).argmax()
        errors.append(np.linalg.norm(regimes.velocities[match] - expected) / np.linalg.norm(expected))
    return float(np.max(errors))


def generate_simulated_rows() -> Iterator[Row]:
    for simulate in regime_fields.DEVELOPMENT_FIELDS + regime_fields.HELD_OUT_FIELDS:
        simulated = simulate(np.random.default_rng(SEED))
        count = simulated.labels.max() + 1
        regimes = ct.decompose(simulated.field, "regimes")
        rivals = (cluster_gabor_energies(simulated.field, count, *bank) for bank in GABOR_BANKS)
        yield (
            simulate.__doc__.removesuffix("."),
            "yes" if simulate in regime_fields.HELD_OUT_FIELDS else "no",
            f"{regimes.n_regimes} of {count}",
            f"{score_labels(simulated.labels, regimes.labels.to_numpy()):.2f}",
            f"{max(score_labels(simulated.labels, labels) for labels in rivals):z.2f}",
            f"{compute_velocity_error(simulated, regimes):.1%}",
        )


def generate_null_rows() -> Iterator[Row]:
    for name, simulate in regime_fields.NULL_FIELDS.items():
        yield name, ct.decompose(simulate(np.random.default_rng(SEED)), "regimes").n_regimes
    generators = np.random.default_rng(SEED).spawn(SMALL_NULL_COUNT)
    counts = [
        ct.decompose(regime_fields.draw_red_noise((100, 32), 0.9, rng), "regimes").n_regimes for rng in generators
    ]
    yield "red noise of correlation 0.9, 100 × 32", f"1 in {counts.count(1)} of {len(counts)} draws"


def read_record(path: Path) -> object:
    if path.suffix != ".npy":
        return ct.read(path)
    speeds = np.load(path).T
    return xr.DataArray(speeds, {"time": 5.0 * np.arange(len(speeds)), "x": 3.0 * np.arange(speeds.shape[1])})


def format_values(values: xr.DataArray) -> str:
    return ", ".join("none" if np.isnan(value) else f"{value:z.3g}" for value in values.to_numpy())


def generate_record_rows() -> Iterator[Row]:
    records = [
        ("Retina; s, µm", "retinal_waves_binned.nc", None),
        ("Sea ice; days, degrees", "fice.nc", None),
        ("Equatorial OLR; days, degrees", "olr_equatorial_hovmoller.nc", None),
        ("Traffic; s, m", "NGSIM_full.npy", None),
        ("Traffic, `n_regimes=3`", "NGSIM_full.npy", 3),
    ]
    for name, file_name, count in records:
        if not (DATA_DIRECTORY / file_name).exists():
            print(f"Skipped {file_name}, which is not in {DATA_DIRECTORY}.", file=sys.stderr)
            continue
        regimes = ct.decompose(read_record(DATA_DIRECTORY / file_name), "regimes", n_regimes=count)
        separation = regimes.diagnostics.get("separation")
        yield (
            name,
            regimes.n_regimes,
            f"{separation:.2f}" if separation else "",
            ", ".join(f"{share:.0%}" for share in regimes.occupancy.mean("time").to_numpy()),
            format_values(
                xr.DataArray([regimes.data.where(regimes.labels == i).mean() for i in range(regimes.n_regimes)])
            ),
            format_values(regimes.periods),
            format_values(regimes.velocities.isel(axis=-1)),
        )


TABLES = {
    "simulated": (
        ["Field", "Held out", "Regimes found", "Adjusted Rand index", "Gabor energies", "Largest error in velocity"],
        generate_simulated_rows,
    ),
    "nulls": (["Field with one regime", "Regimes found"], generate_null_rows),
    "records": (
        ["Record; units", "Regimes", "Separation", "Shares", "Means", "Periods", "Velocities along the last axis"],
        generate_record_rows,
    ),
}

if __name__ == "__main__":
    for table_name in sys.argv[1:] or TABLES:
        headings, generate_rows = TABLES[table_name]
        print_table(headings, generate_rows())
