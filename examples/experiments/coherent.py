"""Solves the worked problems on finite chains, measures how often rounding is optimal, and plots the Bickley jet.

Usage: python coherent.py [OUTPUT_DIRECTORY]
"""

import itertools
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from report import write_file, write_table

import chronotope as ct

# Random chains have no coherent sets, so this warning is expected. They only test the rounding methods.
warnings.filterwarnings("ignore", "The last singular value")

OUTPUT_DIRECTORY = Path(sys.argv[1] if len(sys.argv) > 1 else "out/coherent")


def format_first_set(labels):
    return ", ".join(map(str, labels["state"].to_numpy()[labels == 0]))


def solve_worked_problems():
    rows = []
    for name in ("three-state", "two-pairs", "ring", "slow-ring"):
        chain = ct.create("source", "finite-chain", chain=name).sample()
        result = ct.decompose(chain)
        for rounding in ("sign", "refined"):
            partition = result.partition(2, rounding)
            rows.append(
                {
                    "chain": name,
                    "reversible": chain.is_reversible,
                    "σ": ", ".join(f"{value:.4f}" for value in result.singular_values.to_numpy()),
                    "rounding": rounding,
                    "present": format_first_set(partition.present),
                    "future": format_first_set(partition.future),
                    "score": f"{partition.score:.4f}",
                    "bound": f"{partition.bound:.4f}",
                }
            )
    write_table(OUTPUT_DIRECTORY / "chains", pd.DataFrame(rows))


def compute_optimal_score(chain, indicators):
    """Return the best score of two sets, by exhaustive search over the subsets in `indicators` (subset, state)."""
    joint = chain.joint.toarray()
    present_masses = indicators @ joint.sum(axis=1)
    future_masses = indicators @ joint.sum(axis=0)
    set_scores = indicators @ joint @ indicators.T / np.sqrt(np.outer(present_masses, future_masses))
    # Reversing the list of subsets gives their complements.
    return (set_scores + set_scores[::-1, ::-1]).max()


def compare_with_brute_force():
    """Measure how often each rounding method is optimal on random chains.

    The rows of the transition matrix are uniform on the simplex for half of the chains, and more peaked for the rest.
    """
    rng = np.random.default_rng(0)
    rows = []
    for state_count in range(3, 9):
        indicators = np.array(list(itertools.product((0.0, 1.0), repeat=state_count)))[1:-1]
        for trial in range(100):
            concentration = 1 if trial % 2 else 0.3
            chain = ct.MarkovChain(rng.dirichlet(np.full(state_count, concentration), state_count))
            optimal_score = compute_optimal_score(chain, indicators)
            result = ct.decompose(chain)
            row = {"states": state_count}
            for rounding in ("sign", "kmeans", "refined"):
                row[rounding] = result.partition(2, rounding).score > optimal_score - 1e-9
            rows.append(row)
    write_table(OUTPUT_DIRECTORY / "optimal", pd.DataFrame(rows).groupby("states", as_index=False).mean())


if __name__ == "__main__":
    solve_worked_problems()
    compare_with_brute_force()
    write_file(OUTPUT_DIRECTORY / "jet.png", ct.Pipeline(source="bickley-jet").run().plot(n_sets=9))
