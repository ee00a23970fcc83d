"""
A kernel of your own
====================

A kernel says which states count as alike, so it is the place for what you know about your problem. This page simulates
a wave whose strength varies widely while its phase drifts. We want the phase alone, so we write a kernel that ignores
strength, and use it in nonlinear Laplacian spectral analysis (NLSA).
"""

import attrs
import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import chronotope as ct

rng = np.random.default_rng(0)
time = np.arange(2000)
x = np.linspace(0, 2 * np.pi, 24, endpoint=False)
phase = np.cumsum(rng.normal(0.3, 0.05, len(time)))
amplitude = np.exp(1.2 * np.sin(time / 70))
values = amplitude[:, None] * np.cos(x - phase[:, None]) + rng.normal(0, 0.1, (len(time), len(x)))
field = xr.DataArray(values, {"time": time, "x": x}, name="wave")

figure, axes = plt.subplots(figsize=(9, 2.4), layout="constrained")
field[:900].plot.imshow(x="time", ax=axes, cbar_kwargs={"pad": 0.01})
axes.set_title("The wave swells and fades")
plt.show()

# %%
# Write the kernel
# ----------------
# A kernel needs one method, ``block``, which gives the likeness of every point in ``rows`` to every point in
# ``columns``. Ours depends only on the angle between two states, which does not change when either is scaled.
# ``check_kernel`` raises an error if a kernel breaks one of the laws that the solvers rely on, such as symmetry.


@attrs.frozen(kw_only=True)
class Angular(ct.Kernel):
    """The kernel exp((cos θ − 1) / width), where θ is the angle between two states."""

    width: float = 0.1

    def block(self, rows, columns):
        cosines = normalize_vectors(rows) @ normalize_vectors(columns).T
        return np.exp((cosines - 1) / self.width)


def normalize_vectors(points):
    return points.vectors / np.linalg.norm(points.vectors, axis=1, keepdims=True).clip(1e-30)


ct.testing.check_kernel(Angular())
ct.register("kernel", "angular", Angular)

# %%
# Use it like any other
# ---------------------
# With ``delays=1``, a state is one snapshot. Each dot below is one time, placed by the first two modes and coloured by
# the true phase.

# sphinx_gallery_thumbnail_number = 2
figure, all_axes = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
for axes, kernel in zip(all_axes, ["scaled-gaussian", "angular"], strict=True):
    mode_1, mode_2 = ct.decompose(field, "nlsa", delays=1, kernel=kernel).modes.sel(mode=[1, 2]).to_numpy()
    scatter = axes.scatter(mode_1, mode_2, s=6, c=np.degrees(phase) % 360, cmap="twilight", vmin=0, vmax=360)
    axes.set(xlabel="mode 1", ylabel="mode 2", title=f'kernel="{kernel}"')
    axes.set_aspect("equal", "datalim")
    radii = np.hypot(mode_1, mode_2)
    print(f"{kernel}: the distance from the origin varies by {radii.std() / radii.mean():.0%}.")
figure.colorbar(scatter, ax=all_axes, label="true phase (degrees)", ticks=[0, 90, 180, 270, 360])
plt.show()

# %%
# What it means
# -------------
# The default kernel goes by distance, so its modes mix the phase with the strength, and the weak stretches crowd into
# the middle. With ours, every time lies on one circle. The two modes are the cosine and the sine of the phase, up to a
# fixed shift, and weak stretches count as much as strong ones.
#
# Registering a kernel lasts for one Python process. To use it from the command line, or to share it, put it in a small
# package, as the manual's page on plugins shows.
