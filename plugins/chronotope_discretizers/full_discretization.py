"""The discretization whose nodes are all the points."""

import numpy as np

import chronotope as ct


def discretize_all_points(kernel: ct.Kernel, points: ct.Points, name: str, *, stored: bool) -> ct.Discretization:
    """Discretize `kernel` on all pairs of `points`. Unless `stored`, the matrix is recomputed in each pass."""
    calibrated = kernel.calibrate(points, len(points), np.random.default_rng(0))
    nodes = calibrated.prepare(points)
    if nodes.dtype == np.float64 and len(nodes) <= 4096:
        accuracy = 1e-7
    elif stored:
        accuracy = 1e-4
    else:
        accuracy = 1e-3
    return ct.Discretization(
        name=name,
        kernel=calibrated,
        nodes=nodes,
        matrix=ct.kernel_operator(calibrated, nodes, stored=stored, label="Passing over all pairs"),
        accuracy=accuracy,
        on=lambda view: discretize_all_points(kernel, view, name, stored=stored),
    )
