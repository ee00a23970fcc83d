"""The benchmark data sets, and Chronotope's job in each comparison.

A data set is a dictionary of arrays, which `timing.py` passes to a job as keyword arguments.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import attrs
import numpy as np
import scipy.signal
import scipy.sparse
import xarray as xr
from timing import time_call

import chronotope as ct

NARROW_KERNEL_PARAMETERS = {"bandwidth": 0.002, "density_bandwidth": 0.002, "dimension": 2.4}
PAPER_KERNEL = {"name": "scaled-gaussian", "bandwidth": 0.8, "density_bandwidth": 0.18, "dimension": 8}

VALES_OPTIONS = {"delays": 64, "kernel": {"name": "gaussian", "bandwidth": 50 / 64}, "normalizer": "two-step"}
"""The settings of Vales and Giannakis."""


def make_vales_data(time_count):
    """Return the field of Vales and Giannakis, with `time_count` times after delay embedding."""
    parameters = {"length": 7 * np.pi, "n_sites": 64, "step": 1.0}
    source = ct.create("source", "kuramoto-sivashinsky", n_samples=time_count + 63, **parameters)
    return {"field": source.sample().to_numpy()}


def _make_kuramoto_data(time_count):
    return {"field": ct.create("source", "kuramoto-sivashinsky", n_samples=time_count, seed=1).sample().to_numpy()}


def _make_ordinary_data():
    """Return a Lorenz 96 field of about 100,000 points, and the settings that VSA selects for it."""
    field = ct.create("source", "lorenz96", n_samples=2500).sample().to_numpy()
    diagnostics = ct.decompose(field, progress=False).diagnostics
    return {"field": field} | {
        name: diagnostics[name] for name in ("delays", "bandwidth", "density_bandwidth", "dimension")
    }


def _make_clean_and_noisy_data(time_count):
    field = _make_kuramoto_data(time_count)["field"]
    noise = 0.3 * field.std() * np.random.default_rng(0).standard_normal(field.shape)
    return {"clean": field, "noisy": field + noise}


def _make_low_rank_data(time_count, *grid_shape, dtype=np.float64):
    """Return a field of random patterns whose variances decay as 1/rank, plus white noise."""
    rng = np.random.default_rng(0)
    site_count = np.prod(grid_shape)
    rank = min(300, time_count, site_count)
    series = rng.standard_normal((time_count, rank), dtype)
    patterns = rng.standard_normal((rank, site_count), dtype)
    field = series / np.sqrt(np.arange(1, rank + 1, dtype=dtype)) @ patterns
    return {"field": (field + rng.standard_normal(field.shape, dtype)).reshape(time_count, *grid_shape)}


def _make_localized_data(time_count, pattern_count=10):
    """Return a 180 × 360 field of Gaussian patterns with independent amplitudes, plus white noise."""
    rng = np.random.default_rng(0)
    y, x = np.ogrid[:180, :360]
    patterns = [
        np.exp(-((y - rng.uniform(0, 180)) ** 2 + (x - rng.uniform(0, 360)) ** 2) / 40**2) for _ in range(pattern_count)
    ]
    series = rng.standard_normal((time_count, pattern_count), np.float32)
    field = np.tensordot(series, np.array(patterns, np.float32), 1)
    return {"field": field + rng.standard_normal(field.shape, np.float32) / 2}


def _make_coupled_data(time_count, *grid_shape, dtype=np.float64):
    left = _make_low_rank_data(time_count, *grid_shape, dtype=dtype)["field"]
    noise = 3 * np.random.default_rng(1).standard_normal(left.shape, dtype)
    return {"left": left, "right": left[:, ::-1] + noise}


ANGULAR_FREQUENCIES = np.array([0.31, 0.53, 0.94, 1.47])
"""The frequencies of the waves in `_make_wave_data`, in radians per step."""


def _make_wave_data(time_count, site_count):
    """Return a field of four undamped waves, each with half the amplitude of the previous one, plus white noise."""
    rng = np.random.default_rng(0)
    series = np.exp(1j * np.outer(np.arange(time_count), ANGULAR_FREQUENCIES)) / 2 ** np.arange(4)
    field = np.hstack([series.real, series.imag]) @ rng.standard_normal((8, site_count))
    return {"field": field + 0.5 * rng.standard_normal(field.shape)}


def _make_ar1_data(time_count, series_count):
    """Return random linear combinations of `series_count` independent AR(1) series."""
    rng = np.random.default_rng(0)
    coefficients = np.linspace(0.1, 0.95, series_count)
    columns = [
        scipy.signal.lfilter([1], [1, -coefficient], rng.standard_normal(time_count)) for coefficient in coefficients
    ]
    return {"series": np.column_stack(columns) @ rng.standard_normal((series_count, series_count))}


def _make_chain_data(state_count):
    """Return the transitions of a Markov chain with four planted blocks, and ten transitions from each state."""
    rng = np.random.default_rng(0)
    sources = np.repeat(np.arange(state_count, dtype=np.int32), 10)
    stays_in_block = rng.random(len(sources)) < 0.95
    blocks = np.where(stays_in_block, sources, rng.integers(4, size=len(sources))) % 4
    targets = 4 * rng.integers(state_count // 4, size=len(sources)) + blocks
    targets[::10] = (sources[::10] + 4 + (sources[::10] >= state_count - 4)) % state_count
    return {"sources": sources, "targets": targets.astype(np.int32)}


def _make_jet_data(particle_count):
    pairs = ct.create("source", "bickley-jet", n_particles=particle_count).sample()
    return {"start": pairs.start, "end": pairs.end, "period": pairs.period[0]}


DATASETS = {
    "paper": lambda: _make_kuramoto_data(10_499),
    "ordinary": _make_ordinary_data,
    "short": lambda: _make_kuramoto_data(1014),
    "quarter": lambda: _make_kuramoto_data(2999),
    "vales": lambda: make_vales_data(500),
    "long": lambda: _make_kuramoto_data(100_499),
    "noisy": lambda: _make_clean_and_noisy_data(30_000),
    "large low-rank": lambda: _make_low_rank_data(2000, 180, 360, dtype=np.float32),
    "small low-rank": lambda: _make_low_rank_data(500, 100),
    "wide low-rank": lambda: _make_low_rank_data(800, 20_000),
    "tall low-rank": lambda: _make_low_rank_data(200_000, 200),
    "localized": lambda: _make_localized_data(2000),
    "large coupled": lambda: _make_coupled_data(2000, 180, 360, dtype=np.float32),
    "small coupled": lambda: _make_coupled_data(500, 1000),
    "medium waves": lambda: _make_wave_data(800, 20_000),
    "large waves": lambda: _make_wave_data(2000, 64_800),
    "small waves": lambda: _make_wave_data(200, 500),
    "large ar1": lambda: _make_ar1_data(800_000, 80),
    "small ar1": lambda: _make_ar1_data(10**5, 30),
    "wide ar1": lambda: _make_ar1_data(50_000, 1000),
    "large chain": lambda: _make_chain_data(10**6),
    "medium chain": lambda: _make_chain_data(5000),
    "small chain": lambda: _make_chain_data(1000),
    "small jet": lambda: _make_jet_data(2500),
    "large jet": lambda: _make_jet_data(10**6),
    "table": lambda: {"field": _make_kuramoto_data(1000)["field"][:, :10]},
}


@attrs.frozen(kw_only=True)
class Cauchy(ct.Kernel):
    """The example kernel of the manual's page on plugins."""

    bandwidth: float = 1.0

    def block(self, rows, columns):
        return 1 / (1 + ct.squared_distances(rows, columns) / self.bandwidth)


def _run_decomposition(field, method="vsa", delays=500, n_modes=20, **options):
    result = ct.decompose(field, method, delays=delays, n_modes=n_modes, progress=False, **options)
    _ = result.modes
    return _summarize_result(result, result.eigenvalues)


def _summarize_result(result, values):
    """Return the `values` to compare with a reference, and the largest eigenvalue error that `result` reports."""
    return {"values": values.to_numpy(), "reported": float(result.diagnostics["eigenvalue_error"].max())}


def _drop_values(summary):
    """Remove the values from the `summary` of a job whose operator differs from that of the reference."""
    return summary | {"values": None}


def run_varimax(field):
    result = ct.decompose(field, "pod", progress=False)
    seconds, values = time_call(lambda: result.rotate(10).explained_variance.to_numpy())
    return {"seconds": seconds, "values": values}


def run_pod_and_varimax(field):
    return run_varimax(field)["values"]


def run_varimax_reference(field):
    return run_pod_and_varimax(field.astype(float))


def run_mca(left, right):
    """Return the singular values of MCA, divided by the first."""
    result = ct.decompose({"left": left, "right": right}, "mca", progress=False)
    _ = result.left.spatial_patterns, result.right.spatial_patterns
    return result.singular_values.to_numpy() / float(result.singular_values[0])


def run_mca_reference(left, right):
    return run_mca(left.astype(float), right.astype(float))


def get_planted_exponents(field):
    """Return the true angular frequencies of the waves, followed by their growth rates, which are zero."""
    return np.append(ANGULAR_FREQUENCIES, 0 * ANGULAR_FREQUENCIES)


def run_dmd(field):
    result = ct.decompose(field, "dmd", progress=False)
    _ = result.spatial_patterns, result.amplitudes
    order = np.argsort(result.frequencies[:4].to_numpy())
    return np.append(2 * np.pi * result.frequencies[order], result.growth_rates[order])


def run_spod(field):
    result = ct.decompose(field, "spod", block=64, n_modes=3, progress=False)
    _ = result.spatial_patterns
    return result.explained_variance[:, 0].to_numpy()


def run_vsa(field):
    return _run_decomposition(field, kernel=PAPER_KERNEL)


def run_tuned_vsa(field):
    return _drop_values(_run_decomposition(field))


def run_default_vsa(field, **_settings):
    return _run_decomposition(field, delays="auto", n_modes=10)


def run_default_vsa_reference(field, delays, **settings):
    kernel = {"name": "scaled-gaussian"} | {name: float(value) for name, value in settings.items()}
    discretizer = {"name": "landmarks", "tolerance": 0.002}
    return _run_decomposition(field, delays=int(delays), n_modes=10, kernel=kernel, discretizer=discretizer, seed=1000)


def run_chunked_vsa(field):
    """Run VSA from one zarr store to another. The time includes writing both stores."""
    with tempfile.TemporaryDirectory() as directory:
        dataset = xr.Dataset({"u": (("time", "x"), field)}).chunk(time=5000)
        dataset.to_zarr(Path(directory, "u.zarr"), consolidated=False)
        chunked_field = ct.read(Path(directory, "u.zarr"), chunks={})
        result = ct.decompose(chunked_field, delays=500, n_modes=20, kernel=PAPER_KERNEL)
        result.modes.to_dataset().chunk(time=5000).to_zarr(Path(directory, "modes.zarr"), consolidated=False)
    return _summarize_result(result, result.eigenvalues)


def run_vsa_reference(field):
    discretizer = {"name": "landmarks", "tolerance": 0.002}
    return _run_decomposition(field, kernel=PAPER_KERNEL, discretizer=discretizer, seed=1000)


def _run_vales(field, mode_count, **options):
    return _run_decomposition(field, n_modes=mode_count, **VALES_OPTIONS, **options) | {"relative": True}


def run_vales_200_modes(field):
    return _run_vales(field, 200)


def run_vales_1000_modes(field):
    return _run_vales(field, 1000)


def run_vales_matched_error(field):
    """Compute 1,000 modes at the rank whose error matches that of `expert_scripts.run_pivoted_1000_modes`."""
    return _run_vales(field, 1000, discretizer={"name": "pivoted", "rank": 1300})


def run_vales_reference(field):
    return _run_vales(field, 1000, discretizer={"name": "pivoted", "rank": 3072})


def run_vsa_500_modes(field):
    return _run_decomposition(field, n_modes=500, kernel=PAPER_KERNEL)


def run_cauchy_vsa(field):
    return _drop_values(_run_decomposition(field, kernel=Cauchy()))


def run_cone_vsa(field):
    return _drop_values(_run_decomposition(field, kernel="cone"))


def run_gaussian_vsa(field, **options):
    kernel = {"name": "gaussian", "bandwidth": 0.04}
    return _run_decomposition(field, delays=15, n_modes=10, kernel=kernel, **options)


def run_gaussian_vsa_reference(field):
    return run_gaussian_vsa(field, discretizer="exact")


def _run_sparse_vsa(field, eigensolver):
    kernel = {"name": "scaled-gaussian"} | NARROW_KERNEL_PARAMETERS
    return _run_decomposition(
        field, delays=15, n_modes=10, kernel=kernel, discretizer="sparse", eigensolver=eigensolver
    )


def run_lobpcg_vsa(field):
    return _run_sparse_vsa(field, "lobpcg")


def run_arpack_vsa(field):
    return _run_sparse_vsa(field, "arpack")


_EIGENPROBLEM_CACHE = []


def _run_eigensolver(field, eigensolver):
    """Solve the sparse eigenproblem. The first run builds and caches it, so the fastest run times only the solver."""
    with ct.toolkit.running():
        if not _EIGENPROBLEM_CACHE:
            cube, _ = ct.Field(field).strip()
            embedding = ct.create("embedding", "delay", delays=15)
            points = ct.View.fit(cube, embedding, per_site=True, centred=False).points(cube)
            kernel = ct.create("kernel", "scaled-gaussian", **NARROW_KERNEL_PARAMETERS).fit(points)
            level = next(ct.create("discretizer", "sparse").levels(kernel, points, np.random.default_rng(0)))
            left, right = ct.create("normalizer", "diffusion-maps").scalings(level.matrix.__matmul__, points.weights)
            operator = level.matrix.scaled(np.sqrt(left * right))
            known_eigenvector = np.sqrt(right / left / np.sum(right / left))
            problem = ct.Eigenproblem(operator=operator, count=10, accuracy=level.accuracy, known=known_eigenvector)
            _EIGENPROBLEM_CACHE.append(problem)
        return ct.create("eigensolver", eigensolver).solve(_EIGENPROBLEM_CACHE[0], np.random.default_rng(0)).values


def run_lobpcg_solver(field):
    return _run_eigensolver(field, "lobpcg")


def run_arpack_solver(field):
    return _run_eigensolver(field, "arpack")


def run_nlsa(field, **options):
    kernel = {"name": "scaled-gaussian", "bandwidth": 0.55, "density_bandwidth": 0.55, "dimension": 7}
    return _run_decomposition(field, "nlsa", kernel=kernel, **options)


def run_nlsa_reference(field):
    return run_nlsa(field, discretizer="exact", eigensolver="arpack")


def run_tuned_nlsa(field):
    return _drop_values(_run_decomposition(field, "nlsa"))


def run_noisy_nlsa_40_delays(clean, noisy):
    return _drop_values(_run_decomposition(noisy, "nlsa", 40))


def run_clean_nlsa_40_delays(clean, noisy):
    return _drop_values(_run_decomposition(clean, "nlsa", 40))


def run_noisy_nlsa_500_delays(clean, noisy):
    return _drop_values(_run_decomposition(noisy, "nlsa"))


def run_clean_nlsa_500_delays(clean, noisy):
    return _drop_values(_run_decomposition(clean, "nlsa"))


def run_pod(field):
    return ct.decompose(field, "pod").explained_variance.to_numpy()


def run_pod_reference(field):
    matrix = field.reshape(len(field), -1).astype(float)
    matrix -= matrix.mean(axis=0)
    gram_matrix = matrix @ matrix.T if len(matrix) < matrix.shape[1] else matrix.T @ matrix
    eigenvalues = np.linalg.eigvalsh(gram_matrix)[::-1]
    return eigenvalues[:10] / eigenvalues.sum()


def run_mssa(field):
    return ct.decompose(field, "mssa", delays=500, n_modes=20).explained_variance.to_numpy()


def run_mssa_reference(field):
    # xeofs centres each lag separately, so its values differ slightly from these by definition.
    return ct.decompose(field, "mssa", delays=500, n_modes=20, eigensolver="arpack").explained_variance.to_numpy()


def run_cca(series):
    return ct.decompose(series, "coherent-sets").singular_values.to_numpy()


def partition_chain(sources, targets, n_modes=3):
    matrix = scipy.sparse.csr_array(
        (np.full(len(sources), 0.1), targets, np.arange(0, len(sources) + 1, 10, dtype=np.int32))
    )
    result = ct.decompose(ct.MarkovChain(matrix), n_modes=n_modes)
    return _summarize_result(result, result.partition(4).present)


def get_planted_labels(sources, targets):
    return np.arange(sources[-1] + 1) % 4


def partition_chain_10_modes(sources, targets):
    return partition_chain(sources, targets, 10)


def partition_particles(start, end, period):
    result = ct.decompose(ct.Pairs(start, end, (float(period), None)))
    return _summarize_result(result, result.partition(9).present)


def run_command_line(field):
    with tempfile.TemporaryDirectory() as directory:
        np.savetxt(Path(directory, "table.csv"), field, delimiter=",")
        command = [sys.executable, "-m", "chronotope", "decompose", Path(directory, "table.csv")]
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    reported_errors = [float(row.split()[2]) for row in output.splitlines()[-10:]]
    return {"values": None, "reported": max(reported_errors)}
