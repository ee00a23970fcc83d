"""Measures how well the default partition recovers planted coherent sets, beside the rounding "sign".

Particles fill the unit square. Those inside a planted eddy stay in it, and the others are shuffled at every step.
"""

import itertools
import warnings

import numpy as np
from reporting import parse_record_count, print_table
from sklearn.metrics import adjusted_rand_score

import chronotope as ct

PARTICLE_COUNT = 3000
TIME_COUNT = 16
BOXES_PER_AXIS = 30
FIRST_SEED = 200

# Each eddy is (x, y, half-width, half-height, exponent of the norm whose unit ball is its shape).
LAYOUTS = {
    "large disc": [(0.5, 0.5, 0.3, 0.3, 2)],
    "small disc": [(0.4, 0.6, 0.13, 0.13, 2)],
    "square": [(0.5, 0.5, 0.2, 0.2, 50)],
    "ellipse": [(0.5, 0.4, 0.3, 0.15, 2)],
    "two unequal": [(0.3, 0.3, 0.2, 0.2, 2), (0.75, 0.72, 0.15, 0.15, 50)],
    "three": [(0.25, 0.25, 0.16, 0.16, 2), (0.74, 0.3, 0.2, 0.2, 1), (0.5, 0.75, 0.2, 0.15, 2)],
}
MOTIONS = ("still", "swirling", "mixing")
RIVALS = ("sign", "kmeans")
INPUTS = ("chain", "pairs", "trajectories", "50% missing", "80% missing")


def label_positions(positions, eddies):
    """Return the number, from 1, of the eddy that contains each of `positions`, or 0 for the background."""
    labels = np.zeros(len(positions), int)
    for number, (x, y, width, height, exponent) in enumerate(eddies, start=1):
        labels[np.linalg.norm((positions - [x, y]) / [width, height], exponent, axis=1) < 1] = number
    return labels


def rotate_in_eddy(positions, eddy):
    """Move `positions` along the contours of `eddy`, by an angle that decreases towards its rim."""
    x, y, width, height, exponent = eddy
    offsets = (positions - [x, y]) / [width, height]
    levels = np.linalg.norm(offsets, exponent, axis=1)
    angles = np.arctan2(offsets[:, 1], offsets[:, 0]) + 2 - levels
    directions = np.column_stack([np.cos(angles), np.sin(angles)])
    scales = levels / np.linalg.norm(directions, exponent, axis=1)
    return scales[:, None] * directions * [width, height] + [x, y]


def simulate_positions(start, labels, eddies, motion, rng):
    """Return the positions (particle, time, coordinate) of particles that keep their `labels`."""
    snapshots = [start]
    for _ in range(TIME_COUNT - 1):
        positions = snapshots[-1].copy()
        for number in range(len(eddies) + 1):
            is_member = labels == number
            if number == 0 or motion == "mixing":
                positions[is_member] = rng.permutation(positions[is_member])
            elif motion == "swirling":
                positions[is_member] = rotate_in_eddy(positions[is_member], eddies[number - 1])
        snapshots.append(positions)
    return np.stack(snapshots, axis=1)


def make_input(kind, eddies, motion, seed):
    """Return the data of one `kind`, and the expected label of each of their states."""
    rng = np.random.default_rng(seed)
    start = rng.random((PARTICLE_COUNT, 2))
    if kind == "chain":
        boxes = (np.indices((BOXES_PER_AXIS, BOXES_PER_AXIS)).reshape(2, -1).T + 0.5) / BOXES_PER_AXIS
        labels = label_positions(boxes, eddies)
        start = boxes.repeat(20, axis=0)
        ends = simulate_positions(start, labels.repeat(20), eddies, motion, rng)[:, 1]
        # The noise makes the sets leak at their rims.
        ends = (ends + rng.normal(0, 0.5 / BOXES_PER_AXIS, ends.shape)) % 1
        sources, targets = ((side * BOXES_PER_AXIS).astype(int) @ [BOXES_PER_AXIS, 1] for side in (start, ends))
        return ct.MarkovChain.from_edges(sources, targets), labels
    labels = label_positions(start, eddies)
    positions = simulate_positions(start, labels, eddies, motion, rng)
    if kind == "pairs":
        return ct.Pairs(positions[:, 0], positions[:, 1]), labels
    missing_fraction = {"trajectories": 0, "50% missing": 0.5, "80% missing": 0.8}[kind]
    positions[rng.random(positions.shape[:2]) < missing_fraction] = np.nan
    return ct.Trajectories(positions), labels


def score_partition(partition, expected):
    """Return the adjusted Rand index over the states that `partition` assigns to a set."""
    labels = partition.present.to_numpy()
    return adjusted_rand_score(expected[labels >= 0], labels[labels >= 0])


def measure_roundings(record_count):
    """Yield a table row for each kind of input and each motion."""
    for kind, motion in itertools.product(INPUTS, MOTIONS):
        scores = []
        for eddies, seed in itertools.product(LAYOUTS.values(), range(FIRST_SEED, FIRST_SEED + record_count)):
            data, expected = make_input(kind, eddies, motion, seed)
            result = ct.decompose(data, progress=False, workers=1)
            set_count = len(eddies) + 1
            partitions = [result.partition(set_count), *(result.partition(set_count, name) for name in RIVALS)]
            scores.append([score_partition(partition, expected) for partition in partitions])
        default, sign, kmeans = np.transpose(scores)
        statistics = (default.mean(), default.min(), sign.mean(), kmeans.mean(), (sign - default).max())
        yield kind, motion, *(f"{value:.2f}" for value in statistics)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ct.ChronotopeWarning)
    header = ("input", "motion in the sets", "mean", "least", "sign", "k-means", "largest deficit to sign")
    print_table("Adjusted Rand index of planted sets", header, measure_roundings(parse_record_count(__doc__, 1)))
