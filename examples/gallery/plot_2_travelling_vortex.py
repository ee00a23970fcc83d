"""
VSA on a travelling vortex
==========================

A structure that travels is simple to the eye, but it is hard for any method that uses fixed maps. This page simulates
one vortex that wanders over a periodic plane, and compares the modes that POD and VSA find in its first 280 snapshots.
"""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import chronotope as ct

heading = 0.5 + np.cumsum(np.random.default_rng(3).normal(0, 0.05, 400))
centre = {"x": 26 + np.cumsum(0.5 * np.cos(heading)), "y": 18 + np.cumsum(0.5 * np.sin(heading))}
grid = xr.Dataset(coords={"time": np.arange(400), "y": np.arange(32.0), "x": np.arange(32.0)})
# The displacement from the centre wraps around the periodic plane, into [-16, 16).
displacements = [(xr.DataArray(centre[axis], [grid["time"]]) - grid[axis] + 16) % 32 - 16 for axis in "yx"]
squared_radius = sum(displacement**2 for displacement in displacements) / 9
field = ((1 - squared_radius) * np.exp(-squared_radius)).rename("vorticity")
training = field[:280]
held_out = field[280:]

# %%
# POD maps the path
# -----------------
# To draw a small vortex at many places, POD needs about one map for each place. Its leading maps are rows of spots
# along the path, and none of them looks like a vortex.

plt.figure(ct.plots.patterns(ct.decompose(training, "pod"), [1, 2, 3]))
plt.show()

# %%
# VSA follows the vortex
# ----------------------
# A vortex leaves the same history at every site that it passes. Each mode measures one part of that history, which its
# waveform shows, so the modes move with the vortex.

# sphinx_gallery_thumbnail_number = 2
vsa = ct.decompose(training)
plt.figure(vsa.plot([1, 2, 3]))
plt.show()

# %%
# The same modes on a new path
# ----------------------------
# What was learned along one path serves on another. Here the record gets noise of half its standard deviation, the
# models learn from the first part, and they rebuild the rest. The error is measured against the clean field, which they
# never see. The rival is linear VSA: the principal components of the same windows.

noisy = field + 0.5 * float(field.std()) * np.random.default_rng(0).standard_normal(field.shape)
estimates = {"noisy": noisy[280:]}
for name, options in {"VSA": {}, "linear VSA": {"kernel": "covariance", "normalizer": "none"}}.items():
    estimates[name] = ct.decompose(noisy[:280], **options).reconstruct(data=noisy[280:])

figure, row = plt.subplots(1, 3, figsize=(9, 3.2), layout="compressed")
for axes, (name, values) in zip(row, estimates.items(), strict=True):
    relative_error = np.sqrt(((values - held_out) ** 2).mean()) / held_out.std()
    image = values.sel(time=350).plot.imshow(ax=axes, vmin=-0.3, vmax=0.3, cmap="RdBu_r", add_colorbar=False)
    axes.set(title=f"{name}: error {relative_error:.0%}", aspect="equal")
    axes.label_outer()
figure.colorbar(image, ax=row, label="vorticity", extend="max")
plt.show()

# %%
# What it means
# -------------
# VSA gives a description that moves with the structure, where POD gives one of its path. That comes from treating each
# site's history as a sample, and a linear filter of those histories removes about as much noise.
#
# It is not compression: a VSA mode has a value at every place and time, computed from the data there.
