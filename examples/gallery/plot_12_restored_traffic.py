"""
A traffic record, restored
==========================

These are the speeds of cars on 600 m of a freeway, every 5 s, from the US NGSIM survey as packaged by Xinyu Chen. Jams
travel backwards through the traffic. This page damages the record in two ways, and restores it without seeing the
original.
"""

import matplotlib.pyplot as plt
import numpy as np
import scipy.ndimage
import xarray as xr
from public_files import fetch_file

import chronotope as ct

coordinates = {
    "position": ("position", 3.0 * np.arange(200), {"units": "m"}),
    "time": ("time", 5.0 * np.arange(500), {"units": "s"}),
}
speed = xr.DataArray(np.load(fetch_file("NGSIM_full.npy")), coordinates, ("position", "time"), "speed")
rng = np.random.default_rng(0)


def plot_fields(fields):
    """Draw each of `fields` under its title, on one colour scale."""
    figure, column = plt.subplots(len(fields), figsize=(9, 6.5), sharex=True, layout="constrained")
    for axes, (title, values) in zip(column, fields.items(), strict=True):
        image = values.plot.imshow(ax=axes, vmin=0, vmax=20, cmap="RdYlBu", add_colorbar=False)
        axes.set(title=title, facecolor="0.3")
        axes.label_outer()
    figure.colorbar(image, ax=column, label="speed [m/s]", extend="max", shrink=0.6)
    plt.show()


def format_error(estimate):
    return f"error {np.sqrt(((estimate - speed) ** 2).mean()):.2f} m/s"


# %%
# Half of it hidden
# -----------------
# Elsewhere in the record, other jams show how one runs through a gap.

blobs = scipy.ndimage.gaussian_filter(rng.standard_normal(speed.shape), 3) > 0
filled = ct.fill_gaps(speed.where(~blobs))
plot_fields({"original": speed, "half hidden": speed.where(~blobs), "filled": filled})

is_scored = blobs & speed.notnull()
interpolated = speed.where(~blobs).interpolate_na("time")
coverage = (abs(filled - speed) < 1.645 * filled["error"]).where(is_scored).mean()
print("fill_gaps:", format_error(filled.where(is_scored)))
print("interpolation in time:", format_error(interpolated.where(is_scored)))
print(f"The 90% intervals cover {coverage:.0%} of the hidden values.")

# %%
# Buried in noise
# ---------------
# The noise is as large as the variations of the speed itself, and ``denoise`` is not told its size.

noisy = speed + rng.normal(0, float(speed.std()), speed.shape)
denoised = ct.denoise(noisy)
plot_fields(
    {"original": speed, f"noisy: {format_error(noisy)}": noisy, f"denoised: {format_error(denoised)}": denoised}
)

# %%
# What it means
# -------------
# The jams return with their slopes, which are their speeds. The finest stripes, left by single cars, do not: nothing
# else in the record predicts them. A restored field suits maps and patterns, and understates the variance of small
# scales.
