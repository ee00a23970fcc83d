"""The jobs of the peer libraries. Each takes plain arrays and returns values to compare.

This module does not import Chronotope.
"""

import contextlib
import io
import tempfile

import numpy as np
import scipy.sparse
from expert_scripts import BANDWIDTH, DENSITY_BANDWIDTH, DIMENSION, compute_markov_eigenpairs, embed_sites
from numpy.lib.stride_tricks import sliding_window_view
from timing import time_call


def run_pynndescent_arpack(field):
    """Run VSA on a graph of 64 approximate nearest neighbours."""
    from pynndescent import NNDescent

    windows, speeds = embed_sites(field, 500)
    columns, distances = NNDescent(windows.reshape(-1, 500), n_neighbors=64, n_jobs=-1).neighbor_graph
    scales = (np.exp(-(distances**2) / DENSITY_BANDWIDTH).sum(axis=1) * speeds.ravel()) ** (1 / DIMENSION)
    scales /= scales.mean()
    entries = np.exp(-scales[:, None] * scales[columns] * distances**2 / BANDWIDTH)
    kernel = scipy.sparse.csr_array((entries.ravel(), columns.ravel(), 64 * np.arange(len(columns) + 1)))
    return compute_markov_eigenpairs(kernel.maximum(kernel.T), 20, tol=1e-4)[0]


def run_pydiffmap(field):
    from pydiffmap.diffusion_map import DiffusionMap

    # pydiffmap's kernel is exp(−d²/4ε), and its eigenvalues are those of (P − I)/ε.
    model = DiffusionMap.from_sklearn(alpha=1, epsilon=0.04 / 4, n_evecs=10)
    vectors = embed_sites(field, 15)[0].reshape(-1, 15).astype(float)
    return 1 + 0.01 * model.fit(vectors).evals


def _make_delay_vectors(field, delays):
    vectors = sliding_window_view(field - field.mean(axis=0), delays, axis=0).reshape(len(field) - delays + 1, -1)
    return vectors / np.sqrt(vectors.shape[1])


def run_datafold(field):
    """Run diffusion maps on delay vectors. datafold has no scaled kernel, so its eigenvalues are not compared."""
    from datafold.dynfold import DiffusionMaps
    from datafold.pcfold import GaussianKernel

    DiffusionMaps(GaussianKernel(epsilon=0.55 / 2), n_eigenpairs=21, alpha=1).fit(_make_delay_vectors(field, 500))


def run_sklearn_pca(field, solver="randomized"):
    from sklearn.decomposition import PCA

    model = PCA(10, svd_solver=solver, random_state=0)
    model.fit_transform(field.reshape(len(field), -1))
    return model.explained_variance_ratio_


def run_sklearn_auto_pca(field):
    """Run PCA with the "auto" solver, which is faster on a tall matrix because it diagonalises the covariance."""
    return run_sklearn_pca(field, "auto")


def _to_data_array(field):
    import xarray as xr

    dims = ("time", "y", "x")[: field.ndim]
    coords = {dim: np.arange(size) for dim, size in zip(dims, field.shape, strict=True)}
    return xr.DataArray(field, coords, dims)


def run_xeofs_pod(field):
    from xeofs.single import EOF

    return EOF(n_modes=10, random_state=0).fit(_to_data_array(field), "time").explained_variance_ratio().to_numpy()


def run_xeofs_varimax(field):
    from xeofs.single import EOF, EOFRotator

    model = EOF(n_modes=10, random_state=0).fit(_to_data_array(field), "time")
    seconds, values = time_call(lambda: EOFRotator(n_modes=10).fit(model).explained_variance_ratio().to_numpy())
    return {"seconds": seconds, "values": values}


def run_xeofs_pod_and_varimax(field):
    return run_xeofs_varimax(field)["values"]


def run_xeofs_mca(left, right):
    from xeofs.cross import MCA

    model = MCA(n_modes=10, random_state=0).fit(_to_data_array(left), _to_data_array(right), "time")
    singular_values = model.data["singular_values"]
    return singular_values.to_numpy() / float(singular_values[0])


def run_xeofs_extended_eof(field):
    from xeofs.single import ExtendedEOF

    model = ExtendedEOF(n_modes=20, tau=1, embedding=500, random_state=0)
    return model.fit(_to_data_array(field), "time").explained_variance_ratio().to_numpy()


def run_pydmd(field):
    """Return the angular frequencies and the growth rates of the four waves with the largest amplitudes."""
    from pydmd import DMD

    model = DMD().fit(field.T)
    _ = model.modes, model.dynamics
    amplitude_order = np.argsort(-np.abs(model.amplitudes))
    exponents = np.log(model.eigs[amplitude_order].astype(complex))
    exponents = exponents[exponents.imag > 0][:4]
    exponents = exponents[np.argsort(exponents.imag)]
    return np.append(exponents.imag, exponents.real)


def run_pyspod(field):
    """Run PySPOD. It outputs its patterns only as files, so the time includes writing them."""
    from pyspod.spod.standard import Standard

    settings = {"n_dft": 64, "time_step": 1, "n_space_dims": 1, "n_variables": 1, "overlap": 50, "n_modes_save": 3}
    with tempfile.TemporaryDirectory() as directory, contextlib.redirect_stdout(io.StringIO()):
        eigenvalues = Standard(settings | {"savedir": directory}).fit([field[..., None]]).eigs.real
    return eigenvalues[:, 0] / eigenvalues.sum()


def run_deeptime_vamp(series):
    from deeptime.decomposition import VAMP

    model = VAMP(lagtime=1, dim=10).fit(series).fetch_model()
    model.transform(series)
    return model.singular_values[:10]


def run_deeptime_msm(sources, targets):
    """Compute the stationary distribution and four leading eigenvectors of a Markov state model.

    The eigenvectors are not singular vectors, so they are not compared.
    """
    from deeptime.markov.msm import MarkovStateModel

    counts = scipy.sparse.csr_matrix((np.ones(len(sources)), (sources, targets)))
    model = MarkovStateModel(
        scipy.sparse.diags(1 / np.ravel(counts.sum(axis=1))) @ counts, reversible=False, n_eigenvalues=4
    )
    model.eigenvectors_right(4)
    _ = model.stationary_distribution


def run_deeptime_kernel_cca(start, end, period):
    from deeptime.decomposition import KernelCCA
    from deeptime.kernels import GaussianKernel
    from sklearn.cluster import KMeans

    radius = period / (2 * np.pi)
    cylinder_positions = [
        np.column_stack([radius * np.cos(points[:, 0] / radius), radius * np.sin(points[:, 0] / radius), points[:, 1]])
        for points in (start, end)
    ]
    model = KernelCCA(GaussianKernel(0.7), n_eigs=9, epsilon=5).fit(tuple(cylinder_positions)).fetch_model()
    return KMeans(9, n_init=10, random_state=0).fit_predict(model.eigenvectors.real[:, :8])
