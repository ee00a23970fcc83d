"""The short NumPy and SciPy scripts that an expert would write. They are stronger peers than most libraries.

Each takes plain arrays and returns values to compare. This module does not import Chronotope.
"""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import scipy.fft
import scipy.linalg
import scipy.sparse.linalg
from numpy.lib.stride_tricks import sliding_window_view
from threadpoolctl import threadpool_limits

BANDWIDTH = 0.8
DENSITY_BANDWIDTH = 0.18
DIMENSION = 8


def _compute_squared_distances(rows, columns):
    distances = rows @ (-2 * columns.T)
    distances += np.einsum("ij,ij->i", rows, rows)[:, None]
    distances += np.einsum("ij,ij->i", columns, columns)
    return distances


def embed_sites(field, delays):
    """Return a view (site, time, lag) of windows whose squared distances are d², and their speeds (site, time)."""
    series = np.ascontiguousarray(field.T - field.mean(), np.float32) / np.float32(delays**0.5)
    squared_steps = np.diff(series.astype(float), axis=1, prepend=2 * series[:, :1] - series[:, 1:2]) ** 2
    cumulative_sums = np.pad(squared_steps.cumsum(axis=1), ((0, 0), (1, 0)))
    speeds = np.sqrt(cumulative_sums[:, delays:] - cumulative_sums[:, :-delays])
    return sliding_window_view(series, delays, axis=1), speeds


def compute_markov_eigenpairs(kernel, mode_count, **options):
    """Return the leading nontrivial eigenvalues and eigenfunctions of the Markov matrix, and its right scaling."""
    right = 1 / kernel.sum(axis=1)
    left = 1 / (kernel @ right)
    scale = np.sqrt(left * right)
    operator = scipy.sparse.linalg.LinearOperator(
        kernel.shape, lambda x: scale * (kernel @ (scale * x)), dtype=kernel.dtype
    )
    eigenvalues, eigenvectors = scipy.sparse.linalg.eigsh(operator, mode_count + 1, which="LA", **options)
    eigenfunctions = eigenvectors[:, -2::-1] * np.sqrt(left / right)[:, None]
    return eigenvalues[-2::-1], eigenfunctions, right


def run_landmarks(field, delays, bandwidth, density_bandwidth, dimension, landmark_count=4000, mode_count=10):
    """Run VSA on random landmarks in float32, on windows compressed to 99.99% of their variance."""
    windows, speeds = embed_sites(field, int(delays))
    flat_indices = np.random.default_rng(0).choice(speeds.size, landmark_count, replace=False)
    landmark_indices = np.unravel_index(flat_indices, speeds.shape)
    landmarks = windows[landmark_indices]
    variances, axes = np.linalg.eigh(landmarks.T @ landmarks)
    axes = np.ascontiguousarray(axes[:, np.cumsum(variances) > 1e-4 * variances.sum()])
    landmarks = landmarks @ axes
    landmark_fraction = landmark_count / speeds.size
    density_rate = np.float32(-1 / density_bandwidth)

    block = _compute_squared_distances(landmarks, landmarks)
    density = (np.exp(block * density_rate).sum(axis=1) - 1 + landmark_fraction) / landmark_count
    scales = (density * speeds[landmark_indices]) ** (1 / dimension)
    mean_scale = scales.mean()
    scales = (scales / mean_scale).astype(np.float32)
    block *= scales
    block *= scales[:, None] / np.float32(-bandwidth)
    np.fill_diagonal(np.exp(block, out=block), landmark_fraction)
    eigenvalues, eigenfunctions, right = compute_markov_eigenpairs(block, mode_count, tol=1e-4)
    coefficients = np.column_stack([right[:, None] * eigenfunctions / eigenvalues, right]).astype(np.float32)

    modes = np.empty((*speeds.shape, mode_count), np.float32)

    def extend_to_site(site):
        for start in range(0, speeds.shape[1], 128):
            index = site, slice(start, start + 128)
            # The block of squared distances is converted in place to kernel values.
            block = _compute_squared_distances(np.ascontiguousarray(windows[index]) @ axes, landmarks)
            row_density = np.maximum(np.exp(block * density_rate).mean(axis=1), density.min())
            row_scales = (row_density * speeds[index]) ** (1 / dimension) / (-bandwidth * mean_scale)
            block *= row_scales.astype(np.float32)[:, None]
            block *= scales
            sums = np.exp(block, out=block) @ coefficients
            modes[index] = sums[:, :-1] / sums[:, -1:]

    with threadpool_limits(1), ThreadPoolExecutor(os.cpu_count()) as executor:
        list(executor.map(extend_to_site, range(len(windows))))
    return eigenvalues


def run_paper_landmarks(field):
    return run_landmarks(field, 500, BANDWIDTH, DENSITY_BANDWIDTH, DIMENSION, landmark_count=6000, mode_count=20)


def run_pivoted(field, mode_count, rank=2048, block_size=128):
    """Run the method of Vales and Giannakis in float32.

    It factors K ≈ FᵀF by randomly pivoted Cholesky, and applies their bistochastic normalisation.
    """
    vectors = embed_sites(field, 64)[0].reshape(-1, 64) * np.float32((64 / 50) ** 0.5)
    rng = np.random.default_rng(0)
    factor = np.empty((rank, len(vectors)), np.float32)
    residual = np.ones(len(vectors))
    current_rank = 0
    while current_rank < rank:
        sample_size = min(block_size, rank - current_rank)
        pivots = np.unique(rng.choice(len(vectors), sample_size, p=residual / residual.sum()))
        residual_rows = (
            np.exp(-_compute_squared_distances(vectors[pivots], vectors))
            - factor[:current_rank, pivots].T @ factor[:current_rank]
        )
        new_rows = factor[current_rank : current_rank + len(pivots)]
        inverse_cholesky = np.linalg.inv(np.linalg.cholesky(residual_rows[:, pivots].astype(float)))
        np.matmul(inverse_cholesky.astype(np.float32), residual_rows, out=new_rows)
        residual = np.maximum(residual - np.einsum("ij,ij->j", new_rows, new_rows), 0)
        current_rank += len(pivots)
    row_sums = factor.sum(axis=1) @ factor
    inner_factor = factor / np.sqrt(factor @ (1 / row_sums) @ factor)
    factor /= row_sums
    lower = np.linalg.cholesky((inner_factor @ inner_factor.T).astype(float))
    eigenvalues, eigenvectors = np.linalg.eigh(lower.T @ (factor @ factor.T) @ lower)
    eigenvalues = eigenvalues[-2 : -mode_count - 2 : -1]
    eigenvectors = eigenvectors[:, -2 : -mode_count - 2 : -1]
    _ = (lower @ eigenvectors / np.sqrt(eigenvalues)).T.astype(np.float32) @ factor
    return eigenvalues


def run_pivoted_200_modes(field):
    return {"values": run_pivoted(field, 200), "relative": True}


def run_pivoted_1000_modes(field):
    return {"values": run_pivoted(field, 1000), "relative": True}


def run_nlsa(field, delays=500):
    """Run NLSA on the snapshots' Gram matrix in float32, summed along its diagonals."""
    snapshots = ((field - field.mean(axis=0)) / np.sqrt(delays * field.shape[1])).astype(np.float32)
    sums = snapshots @ snapshots.T
    for time in range(1, len(sums)):
        sums[time, 1:] += sums[time - 1, :-1]
    # The sums over windows are converted in place to squared distances, and then to kernel values.
    block = sums[delays - 1 :, delays - 1 :].copy()
    block[1:, 1:] -= sums[:-delays, :-delays]
    del sums
    squared_norms = block.diagonal().copy()
    speeds = np.linalg.norm(embed_sites(field, delays)[1], axis=0)
    density = np.empty(len(block))
    tiles = [slice(start, start + 64) for start in range(0, len(block), 64)]
    for rows in tiles:
        block[rows] = squared_norms[rows, None] + squared_norms - 2 * block[rows]
        density[rows] = np.exp(block[rows] / np.float32(-0.55)).mean(axis=1)
    scales = (density * speeds) ** (1 / 7)
    scales = (scales / scales.mean()).astype(np.float32)
    for rows in tiles:
        np.exp(block[rows] * scales * (scales[rows, None] / np.float32(-0.55)), out=block[rows])
    eigenvalues, eigenfunctions, _ = compute_markov_eigenpairs(block, 20, tol=1e-5)
    _ = [eigenfunctions.T @ snapshots[lag : lag + len(block)] for lag in range(delays)]
    return eigenvalues


def run_mssa(field, delays=500):
    """Run MSSA by Lanczos iteration over time, with Hankel products by FFT."""
    anomalies = np.ascontiguousarray((field - field.mean(axis=0)).T)
    window_count = len(field) - delays + 1
    size = scipy.fft.next_fast_len(len(field), real=True)
    spectra = scipy.fft.rfft(anomalies, size)

    def project_series(series):
        return scipy.fft.irfft(spectra * scipy.fft.rfft(series, size).conj(), size, workers=-1)[:, :delays]

    def multiply_covariance(series):
        pattern_spectra = scipy.fft.rfft(project_series(series), size, workers=-1)
        return scipy.fft.irfft(np.vecdot(pattern_spectra, spectra, axis=0), size)[:window_count]

    operator = scipy.sparse.linalg.LinearOperator((window_count, window_count), multiply_covariance, dtype=float)
    eigenvalues, eigenvectors = scipy.sparse.linalg.eigsh(operator, 20, tol=1e-7)
    _ = [project_series(series) for series in eigenvectors.T]
    return eigenvalues[::-1] / np.convolve(np.square(anomalies).sum(axis=0), np.ones(delays), "valid").sum()


def _compute_leading_eigenpairs(gram_matrix, count):
    return scipy.linalg.eigh(gram_matrix, subset_by_index=(len(gram_matrix) - count, len(gram_matrix) - 1))


def run_pod(field):
    """Run POD by the method of snapshots."""
    anomalies = field.reshape(len(field), -1)
    anomalies = anomalies - anomalies.mean(axis=0)
    gram_matrix = anomalies @ anomalies.T
    eigenvalues, eigenvectors = _compute_leading_eigenpairs(gram_matrix, 10)
    _ = eigenvectors.T @ anomalies
    return eigenvalues[::-1] / gram_matrix.trace()


def run_dmd(field):
    """Run exact DMD of rank 8 on the snapshots' Gram matrix. Return the angular frequencies and the growth rates."""
    gram_matrix = field @ field.T
    energies, series = _compute_leading_eigenpairs(gram_matrix[:-1, :-1], 8)
    series /= np.sqrt(energies)
    eigenvalues, eigenvectors = np.linalg.eig(series.T @ gram_matrix[:-1, 1:] @ series)
    _ = eigenvectors.T @ (series.T @ field[1:])
    exponents = np.log(eigenvalues[eigenvalues.imag > 0])
    exponents = exponents[np.argsort(exponents.imag)]
    return np.append(exponents.imag, exponents.real)
