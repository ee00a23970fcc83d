"""Time the kinetics of Markov chains beside deeptime and pyGPCCA, and report how much their values differ.

Usage: python kinetics.py [quick | million]. The default runs both, and the peers' dense coarse-graining at 10,000
states. Times are CPU seconds, each from a new chain. A peer that is not installed is skipped.
"""

import functools
import importlib.util
import multiprocessing
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
from timing import get_peak_megabytes

import chronotope as ct

sys.path.append(str(Path(__file__).resolve().parents[1] / "experiments"))
from report import write_table

warnings.simplefilter("ignore")

OUTPUT_DIRECTORY = Path("out/benchmarks")
SET_COUNT = 4
STEPS_PER_STATE = 100


def make_lattice_chain(side, dimension, drift):
    """Return a Metropolis walk on a lattice with four wells. A `drift` around the centre makes it irreversible."""
    indices = np.arange(side**dimension).reshape((side,) * dimension)
    x, y = (np.indices(indices.shape)[:2].reshape(2, -1) + 0.5) / side - 0.5
    energies = 2 * np.cos(4 * np.pi * x) + 1.7 * np.cos(4 * np.pi * y) + x + 0.6 * y
    lower = np.concatenate([np.delete(indices, -1, axis).ravel() for axis in range(dimension)])
    upper = np.concatenate([np.delete(indices, 0, axis).ravel() for axis in range(dimension)])
    sources = np.concatenate([lower, upper])
    targets = np.concatenate([upper, lower])
    work = drift * (x[sources] * y[targets] - y[sources] * x[targets])
    rates = np.exp(np.minimum(energies[sources] - energies[targets] + work, 0)) / (2 * dimension + 1)
    moves = scipy.sparse.csr_array((rates, (sources, targets)))
    return scipy.sparse.csr_array(moves + scipy.sparse.diags_array(1 - moves.sum(axis=1)))


def make_community_chain(state_count):
    """Return the walk on a random directed graph with four weakly linked communities."""
    rng = np.random.default_rng(0)
    community_size = state_count // SET_COUNT
    sources = np.arange(state_count).repeat(8)
    is_link = rng.random(len(sources)) < 0.01
    communities = np.where(is_link, rng.integers(SET_COUNT, size=len(sources)), sources // community_size)
    targets = communities * community_size + rng.integers(community_size, size=len(sources))
    targets[::8] = np.roll(np.arange(state_count), 1)
    return ct.MarkovChain.from_edges(sources, targets).transitions


def simulate_labels(side):
    """Return one long walk on a periodic square lattice, with steps of up to two cells."""
    steps = np.random.default_rng(0).integers(-2, 3, (STEPS_PER_STATE * side**2, 2))
    return steps.cumsum(axis=0) % side @ [side, 1]


CHAINS = {
    "lattice": lambda state_count: make_lattice_chain(round(state_count**0.5), 2, 0),
    "driven lattice": lambda state_count: make_lattice_chain(round(state_count**0.5), 2, 4),
    "driven cube": lambda state_count: make_lattice_chain(round(state_count ** (1 / 3)), 3, 4),
    "communities": make_community_chain,
}


def select_ends(matrix):
    states = np.arange(matrix.shape[0])
    return np.array_split(states, 10)[0], np.array_split(states, 10)[-1]


def run_chronotope(job, data):
    if job == "reversible estimate":
        return ct.MarkovChain.from_labels(data, reversible=True).stationary
    chain = ct.MarkovChain(data)
    if job == "coarse model":
        result = ct.decompose(chain, n_modes=SET_COUNT - 1, workers=1, progress=False)
        return np.sort(result.coarse_grain(SET_COUNT).populations.to_numpy())
    if job == "flux":
        flux = chain.compute_reactive_flux(*select_ends(data))
        return np.append(flux.net_flux.sum(axis=1), flux.total_flux)
    compute = chain.compute_committor if job == "committor" else chain.compute_mfpt
    return np.asarray(compute(*select_ends(data)))


def run_deeptime(job, data):
    from deeptime.markov import TransitionCountEstimator, pcca
    from deeptime.markov.msm import MarkovStateModel, MaximumLikelihoodMSM
    from deeptime.markov.tools import analysis

    if job == "reversible estimate":
        counts = TransitionCountEstimator(1, "sliding", sparse=True).fit_fetch(data).submodel_largest()
        return MaximumLikelihoodMSM(sparse=True).fit_fetch(counts).stationary_distribution
    matrix = scipy.sparse.csr_matrix(data)
    if job == "coarse model":
        return np.sort(pcca(matrix.toarray(), SET_COUNT).coarse_grained_stationary_probability)
    source, target = select_ends(data)
    if job == "flux":
        flux = MarkovStateModel(matrix).reactive_flux(source, target)
        return np.append(np.asarray(flux.net_flux.sum(axis=1)), flux.total_flux)
    return analysis.committor(matrix, source, target) if job == "committor" else analysis.mfpt(matrix, target, source)


def run_pygpcca(_, data):
    import pygpcca

    return np.sort(pygpcca.GPCCA(data.toarray()).optimize(SET_COUNT).coarse_grained_stationary_probability)


def measure_cpu_time(function):
    """Return the least CPU time of `function` in up to five runs or one second, and its value."""
    times = []
    while len(times) < 5 and sum(times) < 1:
        start = time.process_time()
        value = function()
        times.append(time.process_time() - start)
    return min(times), value


def compare_with_peer(job, chain_name, state_count):
    """Return a table row. The difference is absolute for populations, and otherwise relative to the largest value."""
    data = simulate_labels(round(state_count**0.5)) if chain_name == "labels" else CHAINS[chain_name](state_count)
    peer = "pygpcca" if job == "coarse model" and chain_name != "lattice" else "deeptime"
    seconds, values = measure_cpu_time(functools.partial(run_chronotope, job, data))
    row = {"job": job, "chain": chain_name, "states": state_count, "seconds": seconds}
    if importlib.util.find_spec(peer):
        importlib.import_module(peer)
        run_peer = run_pygpcca if peer == "pygpcca" else run_deeptime
        peer_seconds, expected = measure_cpu_time(functools.partial(run_peer, job, data))
        difference = np.abs(values - expected).max() / (1 if job == "coarse model" else np.max(expected))
        row |= {"peer": peer, "its seconds": peer_seconds, "ratio": peer_seconds / seconds}
        row["difference"] = f"{difference:.0e}"
    print(row, flush=True)
    return row


def measure_million_states(chain_name):
    """Return a table row with the time of each job, and the peak memory of them all."""
    matrix = CHAINS[chain_name](10**6)
    row = {"chain": chain_name}
    for job in ("committor", "passage time", "flux", "coarse model"):
        row[job], _ = measure_cpu_time(functools.partial(run_chronotope, job, matrix))
        print(row, round(get_peak_megabytes()), "MB", flush=True)
    return row | {"MB": round(get_peak_megabytes())}


def main(selection):
    run_chronotope("coarse model", CHAINS["lattice"](2500))  # This loads the libraries that are imported on first use.
    if selection != "million":
        is_quick = selection == "quick"
        chain_names = ["lattice"] if is_quick else list(CHAINS)
        cases = [(job, name, 10_000) for name in chain_names for job in ("committor", "passage time", "flux")]
        cases.append(("reversible estimate", "labels", 10_000))
        cases += [("coarse model", name, 2025 if is_quick else 10_000) for name in ("lattice", "driven lattice")]
        write_table(OUTPUT_DIRECTORY / "kinetics", pd.DataFrame([compare_with_peer(*case) for case in cases]))
    if selection != "quick":
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as executor:
            rows = list(executor.map(measure_million_states, ["lattice", "driven lattice", "communities"]))
        write_table(OUTPUT_DIRECTORY / "kinetics_million", pd.DataFrame(rows))


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "all")
