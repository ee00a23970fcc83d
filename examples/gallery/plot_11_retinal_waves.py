"""
The waves of a retina, as events
================================

Before a mouse can see, waves of spikes sweep across its retina. This page finds them in an hour's recording from an
array of electrodes (Maccione and others, 2014), with no threshold on the firing rate.

The record holds spike counts in bins of 2 s, on a grid of 16 × 16 cells. ``public_files.py`` says how to make it.
"""

import matplotlib.pyplot as plt
import numpy as np
from public_files import find_prepared_file

import chronotope as ct

spikes = ct.read(find_prepared_file("retinal_waves_binned.nc"))
regimes = ct.decompose(spikes, "regimes")
print(regimes)

# %%
# Two regimes
# -----------
# The method chooses two regimes. The one with more spikes is the waves.

rates = [float(spikes.where(regimes.labels == regime).mean()) for regime in range(regimes.n_regimes)]
wave = int(np.argmax(rates))
print(f"A bin has {max(rates):.2f} spikes in a wave, and {min(rates):.2f} outside one.")
plt.figure(regimes.plot())
plt.show()

# %%
# Each wave is an event
# ---------------------
# An event is a connected region of one regime in time and space. Its drift is the velocity of its centre.

events = regimes.list_events().query("regime == @wave")
events["speed"] = np.hypot(events["drift_x"], events["drift_y"])
print(f"{len(events)} waves last {events['duration'].median():.0f} s and drift {events['speed'].median():.0f} µm/s.")
print(events.nlargest(5, "size").round(1).to_string())

# %%
# Here are the four waves that travel furthest. The colour is the mean time of each cell's spikes within the wave, and
# the arrow is the drift of the centre over half of the wave's duration.

# sphinx_gallery_thumbnail_number = 2
events["distance"] = events["speed"] * events["duration"]
_, all_axes = plt.subplots(1, 4, figsize=(12, 2.8), sharey=True, layout="constrained")
for axes, event in zip(all_axes, events.nlargest(4, "distance").itertuples(), strict=True):
    times = {"time": slice(event.start, event.start + event.duration - 1)}
    counts = spikes.sel(times).where(regimes.labels.sel(times) == wave, 0)
    delays = (counts["time"] - event.start).weighted(counts).mean("time")
    delays.rename("s").plot.imshow(ax=axes, cmap="plasma", cbar_kwargs={"shrink": 0.75})
    path = event.duration / 2 * np.array([event.drift_x, event.drift_y])
    centre = np.array([event.centre_x, event.centre_y])
    axes.annotate("", centre + path / 2, centre - path / 2, arrowprops={"width": 1.5}, annotation_clip=False)
    axes.set(title=f"at {event.start:.0f} s: {event.speed:.0f} µm/s", aspect="equal", xlabel="x (µm)", ylabel="")
all_axes[0].set_ylabel("y (µm)")
plt.show()

# %%
# What it means
# -------------
# The labels are smoothed over two cells and two bins, so a burst on a few electrodes is no event, and waves that touch
# are one. A wave that spreads in all directions has a centre that hardly moves: its drift is slower than its front.
