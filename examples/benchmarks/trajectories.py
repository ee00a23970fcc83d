"""Time coherent sets of trajectories, and advection, against their peers: `python trajectories.py [WORD ...]`.

GEOCS_PYTHON and PARCELS_PYTHON name the interpreters that have GeoCS and Parcels installed. The arguments select the
cases whose names contain any of them.
"""

import functools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import chronotope as ct

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
sys.path.append(str(BENCHMARK_DIRECTORY.parent / "experiments"))
from report import write_table  # noqa: E402

TIMEOUT = 50
"""A job is stopped after this many seconds, and its fastest completed run is reported."""
REFERENCE_PARTICLE_COUNT = 100_000
INTERPRETER_VARIABLES = {"run_geocs": "GEOCS_PYTHON", "run_parcels": "PARCELS_PYTHON"}


def sample_double_gyre(particle_count, time_count):
    """Sample the rotating double gyre. For a fixed seed, the first particles do not depend on `particle_count`."""
    return ct.create("source", "double-gyre", n_particles=particle_count, n_times=time_count).sample()


def make_advection_data(particle_count):
    """Return a month of westward-travelling waves on a quarter-degree grid, in m/s, and initial particle positions."""
    lon = np.arange(-30, 30.1, 0.25)
    lat = np.arange(-50, -9.9, 0.25)
    days = np.arange(31)
    x = (lon + 0.05 * days[:, None, None]) * np.pi / 4
    y = lat[:, None] * np.pi / 4
    u = 0.4 * np.sin(x) * np.cos(y)
    v = -0.4 * np.cos(x) * np.sin(y)
    start = np.random.default_rng(0).uniform([-15, -40], [15, -20], (particle_count, 2))
    return {"u": u, "v": v, "lon": lon, "lat": lat, "days": days, "start": start, "step_hours": 6}


def find_sets(positions, bandwidth=None):
    """Return the labels of three coherent sets, with default options. Only the peers use `bandwidth`."""
    return ct.decompose(ct.Trajectories(positions), progress=False).partition(3).present.to_numpy()


@functools.cache
def compute_reference_labels():
    return find_sets(sample_double_gyre(REFERENCE_PARTICLE_COUNT, 21).positions)


def advect_particles(u, v, lon, lat, days, start, step_hours):
    coords = {"time": np.datetime64("2000-01-01") + days * np.timedelta64(1, "D"), "lat": lat, "lon": lon}
    velocity = [xr.DataArray(values, coords, list(coords)) for values in (u, v)]
    trajectories = ct.advect(velocity, start, days[[0, -1]], units="m/s", step=step_hours / 24, progress=False)
    return trajectories.positions[:, -1]


def time_job(job, arrays, directory):
    """Run the function named `job` in a subprocess on `arrays`, and return its last measurement or its failure."""
    module = "trajectories" if job in ("find_sets", "advect_particles") else "trajectory_peers"
    data_path = Path(directory, "data.npz")
    np.savez(data_path, **arrays)
    python = os.environ.get(INTERPRETER_VARIABLES.get(job, ""), sys.executable)
    command = [python, BENCHMARK_DIRECTORY / "timing.py", module, job, data_path]
    try:
        process = subprocess.run(command, capture_output=True, timeout=TIMEOUT, check=False)
        output = process.stdout
        failure = (process.stderr.decode().strip() or "killed").splitlines()[-1]
    except subprocess.TimeoutExpired as error:
        output = error.stdout or b""
        failure = f"over {TIMEOUT} seconds"
    json_lines = [line for line in output.splitlines() if line.startswith(b"{") and line.endswith(b"}")]
    return json.loads(json_lines[-1]) if json_lines else {"failure": failure}


def prepare_sets_case(particle_count, time_count):
    """Return the input arrays, and a function that formats the agreement of a job's labels with the reference."""
    from sklearn.metrics import adjusted_rand_score

    trajectories = sample_double_gyre(particle_count, time_count)
    expected = compute_reference_labels()[:particle_count]
    arrays = {"positions": trajectories.positions, "bandwidth": ct.decompose(trajectories).diagnostics["bandwidth"]}
    return arrays, lambda labels: f"Rand index {adjusted_rand_score(expected, labels):.2f}"


def prepare_advection_case(particle_count):
    """Return the input arrays, and a function that formats the median error of a job's final positions."""
    arrays = make_advection_data(particle_count)
    expected = advect_particles(**arrays | {"step_hours": 1.5})
    return arrays, lambda positions: f"{111.2 * np.median(np.abs(positions - expected).max(axis=1)):.1g} km off"


# Each value holds the function that prepares the case, and the names of its jobs, with Chronotope's first.
CASES = {
    "Sets, 4,000 particles at 21 times": (
        lambda: prepare_sets_case(4000, 21),
        ["find_sets", "run_geocs", "run_kd_trees"],
    ),
    "Sets, 20,000 particles at 21 times": (lambda: prepare_sets_case(20_000, 21), ["find_sets", "run_kd_trees"]),
    "Sets, 10,000 particles at 50 times": (lambda: prepare_sets_case(10_000, 50), ["find_sets"]),
    "Sets, 100,000 particles at 50 times": (lambda: prepare_sets_case(100_000, 50), ["find_sets"]),
    "Advection, 1,000 particles for 120 steps": (
        lambda: prepare_advection_case(1000),
        ["advect_particles", "run_parcels"],
    ),
    "Advection, 10,000 particles for 120 steps": (
        lambda: prepare_advection_case(10_000),
        ["advect_particles", "run_parcels"],
    ),
}


def main(keywords):
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        for case, (prepare_case, jobs) in CASES.items():
            if keywords and not any(keyword.lower() in case.lower() for keyword in keywords):
                continue
            arrays, format_agreement = prepare_case()
            measurements = {job: time_job(job, arrays, directory) for job in jobs}
            baseline_seconds = measurements[jobs[0]].get("seconds", np.nan)
            for job, measurement in measurements.items():
                row = {"work": case, "run": job}
                if "failure" in measurement:
                    row |= measurement
                else:
                    row |= {
                        "seconds": measurement["seconds"],
                        "ratio": measurement["seconds"] / baseline_seconds,
                        "peak MB": f"{measurement['megabytes']:,.0f}",
                        "agreement": format_agreement(np.array(measurement["values"])),
                    }
                rows.append(row)
                print(row, file=sys.stderr, flush=True)
    if rows:
        write_table(Path("out/benchmarks/trajectories"), pd.DataFrame(rows))


if __name__ == "__main__":
    main(sys.argv[1:])
