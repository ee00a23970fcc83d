"""
Patterns in turbulence
======================

The Kuramoto–Sivashinsky equation is a small model of turbulence, whose cells drift, merge and split on a ring. It is
the main example of the paper that introduced vector-valued spectral analysis, or VSA (Giannakis, Ourmazd, Slawinska
and Zhao). This page repeats that experiment on a shorter simulation.

The flow is chaotic, so your orbit will differ from the one below, and your numbers will differ somewhat too.
"""

import matplotlib.pyplot as plt

import chronotope as ct

field = ct.create("source", "kuramoto-sivashinsky", n_samples=3500).sample()


def plot_diagrams(panels):
    """Draw fields one above another, with time running to the right."""
    _, all_axes = plt.subplots(len(panels), figsize=(9, 1.7 * len(panels)), sharex=True, layout="constrained")
    for axes, (title, values) in zip(all_axes, panels.items(), strict=True):
        values.rename("u").plot.imshow(x="time", ax=axes, center=0, robust=True, cbar_kwargs={"pad": 0.01, "aspect": 8})
        axes.set_title(title, fontsize="medium")
        axes.label_outer()
    plt.show()


def reconstruct_dominant_modes(result, method, mode_count):
    """Reconstruct the field from each of the `mode_count` modes with the most variance, keyed by a title."""
    variance_fractions = result.explained_variance.to_series().nlargest(mode_count)
    return {
        f"{method}, mode {mode}: {fraction:.0%} of the variance": result.reconstruct(mode, mean=False)
        for mode, fraction in variance_fractions.items()
    }


# %%
# POD gives standing waves
# ------------------------
# Proper orthogonal decomposition (POD) writes the field as a sum of fixed shapes, each multiplied by a series in time.
# No place on the ring is special, so the shapes are waves that span all of it. Their crests stay where they are,
# wherever the cells of the flow go.

pod = ct.decompose(field, "pod")
plot_diagrams({"the field": field} | reconstruct_dominant_modes(pod, "POD", 2))

# %%
# VSA follows the cells
# ---------------------
# VSA compares the recent history of each place with that of every other place and time. A mode is then a function of
# both time and place, and is free to move. The number of ``delays`` is the length of that history. With 15 delays it
# is short beside the life of a cell, and the first mode is nearly the field itself.

short_vsa = ct.decompose(field[:1000], "vsa", delays=15)
print(f"With 15 delays, mode 1 holds {short_vsa.explained_variance.sel(mode=1):.0%} of the variance.")

# %%
# With the paper's 500 delays, a history spans several lives of a cell, and the modes separate time scales. These are
# the three with the most variance among the first ten.

# sphinx_gallery_thumbnail_number = 2
vsa = ct.decompose(field, "vsa", delays=500)
plot_diagrams({"the field": field} | reconstruct_dominant_modes(vsa, "VSA", 3))

# %%
# What each mode stands for
# -------------------------
# A mode's waveform is the local history that it measures. The linear fraction says how much of the mode a linear
# filter of that history would give.

_, axes = plt.subplots(figsize=(9, 3), layout="constrained")
for mode in vsa.explained_variance.to_series().nlargest(3).index:
    linear_fraction = vsa.diagnostics["linear_fraction"].sel(mode=mode)
    axes.plot(-vsa.waveforms["lag"], vsa.waveforms.sel(mode=mode), label=f"mode {mode}, {linear_fraction:.0%} linear")
axes.set(xlabel="steps from the newest sample", ylabel="u")
axes.legend()
plt.show()

# %%
# What it means
# -------------
# The crests of a VSA mode drift around the ring, which no product of one shape and one series can do. A waveform of one
# sign is a slow change in where the cells lie, and one that oscillates is a faster change.
#
# These leading modes are nearly linear filters in time, applied at every site. They sort the flow by time scale, and
# not by direction: one site's history is the same whichever way a wave passes.
