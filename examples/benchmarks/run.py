"""Time Chronotope against its peers: `nox -s bench`, or `nox -s bench -- WORD` for the cases that contain WORD.

Every job runs in a separate process, and may use every core. A peer's timeout is five minutes, or BENCH_CAP seconds.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import chronotope_jobs
import numpy as np
import pandas as pd

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
sys.path.append(str(BENCHMARK_DIRECTORY.parent / "experiments"))
from report import write_table  # noqa: E402

PEER_TIMEOUT = float(os.environ.get("BENCH_CAP", 300))

# A job named "prefix.f" is the function `f` of the prefix's module.
JOB_MODULES = {"ours": "chronotope_jobs", "peers": "peers", "scripts": "expert_scripts"}

# Each value holds the data set, the reference job for the errors, Chronotope's baseline function, and the other jobs.
CASES = {
    "VSA, 650,000 points": (
        "paper",
        "ours.run_vsa_reference",
        "run_vsa",
        [
            "scripts.run_paper_landmarks",
            "peers.run_pynndescent_arpack",
            "ours.run_tuned_vsa",
            "ours.run_cauchy_vsa",
            "ours.run_cone_vsa",
        ],
    ),
    "VSA, 100,000 points, all automatic": (
        "ordinary",
        "ours.run_default_vsa_reference",
        "run_default_vsa",
        ["scripts.run_landmarks"],
    ),
    "VSA, 33,000 points": ("short", "ours.run_vsa_reference", "run_vsa", ["scripts.run_paper_landmarks"]),
    "Many modes, 200 on 32,000 points": (
        "vales",
        "ours.run_vales_reference",
        "run_vales_200_modes",
        ["scripts.run_pivoted_200_modes"],
    ),
    "Many modes, 1,000 on 32,000 points": (
        "vales",
        "ours.run_vales_reference",
        "run_vales_matched_error",
        ["scripts.run_pivoted_1000_modes", "ours.run_vales_1000_modes"],
    ),
    "Many modes, 500 on 650,000 points": ("paper", None, "run_vsa_500_modes", []),
    "Many modes, 500 on 163,000 points": ("quarter", None, "run_vsa_500_modes", []),
    "VSA, 65,000 points, Q=15": (
        "short",
        "ours.run_gaussian_vsa_reference",
        "run_gaussian_vsa",
        ["peers.run_pydiffmap"],
    ),
    "VSA, narrow and sparse": ("short", "ours.run_arpack_vsa", "run_lobpcg_vsa", ["ours.run_arpack_vsa"]),
    "Its eigensolver alone": ("short", "ours.run_arpack_solver", "run_lobpcg_solver", ["ours.run_arpack_solver"]),
    "VSA, 6.5 million points": ("long", None, "run_vsa", ["ours.run_chunked_vsa"]),
    "NLSA, 10,000 times": (
        "paper",
        "ours.run_nlsa_reference",
        "run_nlsa",
        ["scripts.run_nlsa", "peers.run_datafold", "ours.run_tuned_nlsa"],
    ),
    "NLSA, 515 times": ("short", "ours.run_nlsa_reference", "run_nlsa", ["scripts.run_nlsa", "peers.run_datafold"]),
    "NLSA, 30,000 times, Q=40": ("noisy", None, "run_clean_nlsa_40_delays", ["ours.run_noisy_nlsa_40_delays"]),
    "NLSA, 30,000 times, Q=500": ("noisy", None, "run_clean_nlsa_500_delays", ["ours.run_noisy_nlsa_500_delays"]),
    "NLSA, 100,000 times": ("long", None, "run_tuned_nlsa", []),
    "POD, 2,000 × 64,800": (
        "large low-rank",
        "ours.run_pod_reference",
        "run_pod",
        ["scripts.run_pod", "peers.run_sklearn_pca", "peers.run_xeofs_pod"],
    ),
    "POD, 500 × 100": (
        "small low-rank",
        "ours.run_pod_reference",
        "run_pod",
        ["scripts.run_pod", "peers.run_sklearn_pca", "peers.run_xeofs_pod"],
    ),
    "POD, 800 × 20,000": (
        "wide low-rank",
        "ours.run_pod_reference",
        "run_pod",
        ["scripts.run_pod", "peers.run_sklearn_pca", "peers.run_xeofs_pod"],
    ),
    "POD, 200,000 × 200": (
        "tall low-rank",
        "ours.run_pod_reference",
        "run_pod",
        ["peers.run_sklearn_auto_pca", "peers.run_xeofs_pod"],
    ),
    "MSSA, 515 times": (
        "short",
        "ours.run_mssa_reference",
        "run_mssa",
        ["scripts.run_mssa", "peers.run_xeofs_extended_eof"],
    ),
    "MSSA, 10,000 times": (
        "paper",
        "ours.run_mssa_reference",
        "run_mssa",
        ["scripts.run_mssa", "peers.run_xeofs_extended_eof"],
    ),
    "Varimax alone, 10 modes of 64,800 sites": (
        "localized",
        "ours.run_varimax_reference",
        "run_varimax",
        ["peers.run_xeofs_varimax"],
    ),
    "POD and varimax, 2,000 × 64,800": (
        "localized",
        "ours.run_varimax_reference",
        "run_pod_and_varimax",
        ["peers.run_xeofs_pod_and_varimax"],
    ),
    "MCA, two of 2,000 × 64,800": ("large coupled", "ours.run_mca_reference", "run_mca", ["peers.run_xeofs_mca"]),
    "MCA, two of 500 × 1,000": ("small coupled", "ours.run_mca_reference", "run_mca", ["peers.run_xeofs_mca"]),
    "DMD, 800 × 20,000": (
        "medium waves",
        "ours.get_planted_exponents",
        "run_dmd",
        ["scripts.run_dmd", "peers.run_pydmd"],
    ),
    "DMD, 2,000 × 64,800": (
        "large waves",
        "ours.get_planted_exponents",
        "run_dmd",
        ["scripts.run_dmd", "peers.run_pydmd"],
    ),
    "DMD, 200 × 500": ("small waves", "ours.get_planted_exponents", "run_dmd", ["scripts.run_dmd", "peers.run_pydmd"]),
    "SPOD, 800 × 20,000": ("medium waves", "peers.run_pyspod", "run_spod", ["peers.run_pyspod"]),
    "SPOD, 2,000 × 64,800": ("large waves", "peers.run_pyspod", "run_spod", ["peers.run_pyspod"]),
    "SPOD, 200 × 500": ("small waves", "peers.run_pyspod", "run_spod", ["peers.run_pyspod"]),
    "CCA, 800,000 × 80": ("large ar1", "peers.run_deeptime_vamp", "run_cca", ["peers.run_deeptime_vamp"]),
    "CCA, 100,000 × 30": ("small ar1", "peers.run_deeptime_vamp", "run_cca", ["peers.run_deeptime_vamp"]),
    "CCA, 50,000 × 1,000": ("wide ar1", "peers.run_deeptime_vamp", "run_cca", ["peers.run_deeptime_vamp"]),
    "Chain, 1,000,000 states": (
        "large chain",
        "ours.get_planted_labels",
        "partition_chain",
        ["peers.run_deeptime_msm", "ours.partition_chain_10_modes"],
    ),
    "Chain, 5,000 states": ("medium chain", "ours.get_planted_labels", "partition_chain", ["peers.run_deeptime_msm"]),
    "Chain, 1,000 states": ("small chain", "ours.get_planted_labels", "partition_chain", ["peers.run_deeptime_msm"]),
    "Particles, 2,500": (
        "small jet",
        "peers.run_deeptime_kernel_cca",
        "partition_particles",
        ["peers.run_deeptime_kernel_cca"],
    ),
    "Particles, 1,000,000": ("large jet", None, "partition_particles", []),
    "Command line, 1,000 × 10": ("table", None, "run_command_line", []),
}


def time_job(job, data_path):
    """Run `job` in a subprocess on the arrays in `data_path`, and return its last measurement or its failure."""
    prefix, function_name = job.split(".")
    if prefix == "ours":
        python = sys.executable
        timeout = None
    else:
        variable = "DATAFOLD_PYTHON" if function_name == "run_datafold" else "PEERS_PYTHON"
        python = os.environ.get(variable, sys.executable)
        timeout = PEER_TIMEOUT
    command = [python, BENCHMARK_DIRECTORY / "timing.py", JOB_MODULES[prefix], function_name, data_path]
    try:
        process = subprocess.run(command, capture_output=True, timeout=timeout, check=False)
    except subprocess.TimeoutExpired as error:
        if error.stdout:
            return json.loads(error.stdout.splitlines()[-1])
        return {"seconds": PEER_TIMEOUT, "timed_out": True}
    if process.stdout:
        return json.loads(process.stdout.splitlines()[-1])
    return {"failure": (process.stderr.decode().strip() or "killed").splitlines()[-1]}


def format_error(measurement, reference_values):
    """Format the maximum error of the values or, for a partition, the fraction of labels that differ.

    If there are no values or no `reference_values`, format the error that the job itself reports.
    """
    values = measurement.get("values")
    if values is None or reference_values is None:
        return f"{measurement['reported']:.1g} reported" if "reported" in measurement else ""
    if measurement.get("relative"):
        relative_errors = np.abs(np.divide(values, reference_values[: len(values)]) - 1)
        return f"{relative_errors.max():.1%} of an eigenvalue"
    if len(values) > 100:
        match_count = pd.crosstab(np.array(values), np.array(reference_values)).max().sum()
        return f"{1 - match_count / len(values):.1%} of labels"
    return f"{np.abs(np.subtract(values, reference_values)).max():.1g}"


def main(keywords):
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        for case, (dataset, reference_job, baseline_function, other_jobs) in CASES.items():
            if keywords and not any(keyword.lower() in case.lower() for keyword in keywords):
                continue
            data_path = Path(directory, f"{dataset}.npz")
            if not data_path.exists():
                np.savez(data_path, **chronotope_jobs.DATASETS[dataset]())
            jobs = [f"ours.{baseline_function}", *other_jobs]
            measurements = {job: time_job(job, data_path) for job in jobs}
            if reference_job and reference_job not in measurements:
                measurements[reference_job] = time_job(reference_job, data_path)
            baseline_seconds = measurements[jobs[0]].get("seconds", np.nan)
            reference_values = measurements.get(reference_job, {}).get("values")
            for job in jobs:
                measurement = measurements[job]
                row = {"work": case, "run": job}
                if "failure" in measurement:
                    row["failure"] = measurement["failure"]
                else:
                    qualifier = "over " if measurement.get("timed_out") else ""
                    row |= {
                        "seconds": f"{qualifier}{measurement['seconds']:.3g}",
                        "ratio": f"{qualifier}{measurement['seconds'] / baseline_seconds:.3g}",
                        "peak MB": f"{measurement['megabytes']:,.0f}" if "megabytes" in measurement else "",
                        "error": "reference" if job == reference_job else format_error(measurement, reference_values),
                    }
                rows.append(row)
                print(row, file=sys.stderr, flush=True)
    write_table(Path("out/benchmarks/peers"), pd.DataFrame(rows))


if __name__ == "__main__":
    main(sys.argv[1:])
