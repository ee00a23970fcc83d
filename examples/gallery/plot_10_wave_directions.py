"""
Which way the waves go
======================

The cells of the Kuramoto–Sivashinsky flow drift left, drift right or stand still, and switch every few tens of
time units. No Fourier filter says where and when, and nor do the leading modes of VSA, which see one site at a
time. Regimes do, from small patches in space and time.

The flow is simulated and chaotic, so your orbit will differ from the one below, and your numbers somewhat too.
"""

import matplotlib.pyplot as plt

import chronotope as ct

field = ct.create("source", "kuramoto-sivashinsky", step=2.0, n_samples=2500).sample()

# %%
# Three regimes
# -------------
# A cell's speed varies continuously, so the flow has no distinct regimes, and the automatic count is 1. We ask for
# three. The table's ``separation``, under 0.75, says that they are cuts of a continuum.

regimes = ct.decompose(field, "regimes", n_regimes=3)
print(regimes)

# %%
# Where each one is
# -----------------
# Sorted by velocity, the regimes are the left-going, the standing and the right-going waves. Each panel shows the field
# where it has that regime, and a line with the regime's velocity.

velocities = regimes.velocities.sel(axis="x", drop=True).to_series().sort_values()
shown = field[:200]
labels = regimes.labels[:200]
_, all_axes = plt.subplots(1, 4, figsize=(10, 5), sharey=True, layout="constrained")
style = {"cmap": "RdBu_r", "vmin": -3, "vmax": 3, "add_colorbar": False}
shown.plot.imshow(ax=all_axes[0], **style)
all_axes[0].set_title("the field")
for axes, name, (regime, velocity) in zip(
    all_axes[1:], ["left-going", "standing", "right-going"], velocities.items(), strict=True
):
    shown.where(labels == regime).plot.imshow(ax=axes, **style)
    centre = (float(shown["x"].mean()), float(shown["time"].mean()))
    axes.axline(centre, (centre[0] + velocity, centre[1] + 1), color="black", linestyle="--", linewidth=1)
    axes.set(title=f"{name}: {velocity:+z.2f}", ylabel="")
plt.show()

# %%
# The overview
# ------------
# The result's own figure adds the regimes' shares of the ring, and the patch that is typical of each.

plt.figure(regimes.plot())
plt.show()

# %%
# What it means
# -------------
# The equation is unchanged by a reflection, so the two travelling regimes should have equal shares and opposite
# velocities. The method was not told that, and the table roughly bears it out. A cut of a continuum is not
# sharply defined, so the two speeds can differ by a quarter.
