"""The peer jobs of `trajectories.py`. Each imports its library when it is called, in an environment that has it."""

import datetime
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

KILOMETRES_PER_DEGREE = 6371 * np.pi / 180


def run_kd_trees(positions, bandwidth):
    """Return the labels of three coherent sets, computed with SciPy.

    The Gaussian kernel of each time is truncated at 2√ε and normalised. ARPACK and k-means are applied to the average.
    """
    import scipy.cluster.vq
    import scipy.sparse
    import scipy.sparse.linalg
    import scipy.spatial

    particle_count = len(positions)
    shape = (particle_count, particle_count)
    upper_triangle = scipy.sparse.csr_array(shape)
    for snapshot in positions.swapaxes(0, 1):
        rows, columns = scipy.spatial.KDTree(snapshot).query_pairs(2 * bandwidth**0.5, output_type="ndarray").T
        values = np.exp(-np.square(snapshot[rows] - snapshot[columns]).sum(axis=1) / bandwidth)
        degrees = np.bincount(rows, values, particle_count) + np.bincount(columns, values, particle_count)
        scales = (degrees + 0.1) ** -0.5
        upper_triangle += scipy.sparse.csr_array((values * scales[rows] * scales[columns], (rows, columns)), shape)
    kernel = upper_triangle + upper_triangle.T
    scaling = scipy.sparse.diags_array(kernel.sum(axis=1) ** -0.5)
    eigenvectors = scipy.sparse.linalg.eigsh(scaling @ kernel @ scaling, 11, which="LA", tol=1e-4)[1]
    features = scipy.cluster.vq.whiten(scaling @ eigenvectors[:, -3:-1])
    centroids = scipy.cluster.vq.kmeans(features, 3, iter=8, rng=0)[0]
    return scipy.cluster.vq.vq(features, centroids)[0]


def run_geocs(positions, bandwidth):
    """Find three coherent sets with GeoCS.

    GeoCS takes air parcels, so the unit square is mapped to one degree at the equator, at one pressure level.
    Version 1.0.3 multiplies each kernel by a diagonal matrix elementwise, which makes its sets random.
    """
    from GeoCS import Bound, DiffMap, Dist, Traj

    start_date = datetime.datetime(2000, 1, 1)
    parcels = np.zeros(positions.shape[:2], [("time", "M8[s]"), ("lon", float), ("lat", float), ("p", float)])
    parcels["time"] = np.datetime64(start_date) + np.arange(positions.shape[1]) * np.timedelta64(1, "h")
    parcels["lon"], parcels["lat"] = np.moveaxis(positions, -1, 0)
    # GeoCS computes convex hulls, which need a nonzero vertical extent.
    parcels["p"] = 500 + 1e-3 * (positions[..., 0] ** 2 + positions[..., 1] ** 2 < 0.01)
    bandwidth_km2 = bandwidth * KILOMETRES_PER_DEGREE**2
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        path = str(Path(directory, "parcels.npy"))
        np.save(path, parcels)
        start_time = time.perf_counter()
        trajectories = Traj(path, start_date)
        trajectories.load()
        distances = Dist(f"{directory}/distances/", r=2 * bandwidth_km2**0.5, k=1, traj_data=trajectories)
        bounds = Bound(f"{directory}/bounds/", k=1, convex=True, traj_data=trajectories)
        diffusion_map = DiffMap(f"{directory}/maps/", eps=bandwidth_km2, N_v=11, bound_data=bounds, dist_data=distances)
        diffusion_map.calc_diff_map(bandwidth_km2)
        return {"values": diffusion_map.cluster_cs(3), "seconds": time.perf_counter() - start_time}


def run_parcels(u, v, lon, lat, days, start, step_hours):
    """Compute the final positions with the Runge–Kutta kernel of Parcels, without intermediate output."""
    import parcels
    import xarray as xr

    dates = np.datetime64("2000-01-01", "ns") + days * np.timedelta64(1, "D")
    axes = {"time": (dates, "T"), "latitude": (lat, "Y"), "longitude": (lon, "X")}
    coords = {name: (name, values, {"axis": axis}) for name, (values, axis) in axes.items()}
    fields = {name: xr.DataArray(values, coords, list(axes)) for name, values in {"U": u, "V": v}.items()}
    start_time = time.perf_counter()
    grid = parcels.convert.copernicusmarine_to_sgrid(fields=fields)
    field_set = parcels.FieldSet.from_sgrid_conventions(grid, mesh="spherical")
    particles = parcels.ParticleSet(field_set, x=start[:, 0], y=start[:, 1])
    step = np.timedelta64(int(step_hours), "h")
    particles.execute(parcels.kernels.AdvectionRK4, dt=step, runtime=dates[-1] - dates[0], verbose_progress=False)
    return {"values": np.column_stack([particles.x, particles.y]), "seconds": time.perf_counter() - start_time}
