"""Measure the true error of landmarks on the paper's experiment, over ten seeds: `python accuracy.py [--exact]`.

The reference is a much larger independent sample or, with `--exact`, the operator on all 650,000 points,
which takes about 15 minutes.
"""

import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from chronotope_jobs import DATASETS, PAPER_KERNEL
from timing import get_peak_megabytes

import chronotope as ct

sys.path.append(str(Path(__file__).resolve().parents[1] / "experiments"))
from report import write_table


def compute_orthonormal_basis(modes):
    """Return a matrix (point, mode) whose orthonormal columns span `modes`."""
    columns = modes.to_numpy().reshape(len(modes), -1).T.astype(float)
    return np.linalg.qr(columns)[0]


field = DATASETS["paper"]()["field"]
start = time.perf_counter()
discretizer = "exact" if "--exact" in sys.argv else {"name": "landmarks", "tolerance": 0.002}
reference = ct.decompose(field, delays=500, kernel=PAPER_KERNEL, discretizer=discretizer, seed=1000)
print(f"{reference}\n\nThe reference took {time.perf_counter() - start:.0f} s and {get_peak_megabytes():,.0f} MB.\n")

rows = []
for seed in range(10):
    result = ct.decompose(field, delays=500, n_modes=20, kernel=PAPER_KERNEL, seed=seed)
    true_errors = abs(result.eigenvalues - reference.eigenvalues)
    reported_errors = result.diagnostics["eigenvalue_error"][:10]
    overlap = compute_orthonormal_basis(reference.modes[:8]).T @ compute_orthonormal_basis(result.modes[:12])
    principal_cosines = np.linalg.svd(overlap)[1]
    rows.append(
        {
            "seed": seed,
            "landmarks": result.diagnostics["landmarks"],
            "largest error": float(true_errors.max()),
            "largest reported": float(reported_errors.max()),
            "all ten covered": bool((true_errors <= reported_errors).all()),
            "cosine, 8 in 12": f"{principal_cosines.min():.4f}",
        }
    )
write_table(Path("out/benchmarks/accuracy"), pd.DataFrame(rows))
