"""Check the installed cone kernel against the kernel contract and its formula, and save and load a result."""

import tempfile
from pathlib import Path

import numpy as np

import chronotope as ct

cone = ct.create("kernel", "cone", zeta=0.8)
ct.testing.check_kernel(cone)

field = ct.create("source", "lorenz63", n_samples=600, step=0.02).sample()
cube, _ = ct.Field(field).strip()
points = ct.View.fit(cube, ct.create("embedding", "delay", delays=3), per_site=False).points(cube)
fitted_cone = cone.fit(points)
displacements = points.vectors[None, 300:] - points.vectors[:300, None]
distances = np.linalg.norm(displacements, axis=2)
speeds = points.speeds
row_cosines = np.einsum("ijk,ik->ij", displacements, points.velocities[:300]) / (distances * speeds[:300, None])
column_cosines = np.einsum("ijk,jk->ij", displacements, points.velocities[300:]) / (distances * speeds[300:])
angular_factor = np.sqrt((1 - 0.8 * row_cosines**2) * (1 - 0.8 * column_cosines**2))
exponent = distances**2 * angular_factor / np.outer(speeds[:300], speeds[300:])
expected = np.exp(-exponent / fitted_cone.bandwidth)
np.testing.assert_allclose(fitted_cone.block(points[:300], points[300:]), expected, atol=1e-9)

result = ct.decompose(field, "nlsa", delays=3, n_modes=4, kernel=cone)
with tempfile.TemporaryDirectory() as directory:
    result.save(Path(directory, "cone.nc"))
    np.testing.assert_allclose(ct.load(Path(directory, "cone.nc")).transform(field), result.modes, atol=1e-3)
print(result)
