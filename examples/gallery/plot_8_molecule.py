"""
A molecule's metastable sets
============================

A flexible molecule rattles in one shape for a long time, and then jumps to another. This page finds those shapes, and
the rates at which they exchange, from a series of two torsion angles.

The data are a simulation of a toy model, in the manner of pentane, and are not those of a real molecule. Each of two
bonds has three wells: *trans* at 180°, and *gauche* at 60° and 300°. A coupling discourages opposite *gauche* angles.
The angles follow overdamped Langevin dynamics, with energies in units of kT, and time is counted in saved frames.
"""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

import chronotope as ct


def compute_torque(angles):
    """Return the negative gradient of Σ (2.5 cos 3θ + 0.3 cos θ) − 0.5 sin φ sin ψ, where θ is each of φ and ψ."""
    return 7.5 * np.sin(3 * angles) + 0.3 * np.sin(angles) + 0.5 * np.cos(angles) * np.sin(angles[::-1])


time_step = 0.01
state = np.array([np.pi, np.pi])
frames = []
# Integrate by the Euler–Maruyama method, and save one frame every 50 steps.
for frame_noise in np.random.default_rng(0).normal(0, np.sqrt(2 * time_step), (4000, 50, 2)):
    for step_noise in frame_noise:
        state = state + time_step * compute_torque(state) + step_noise
    frames.append(np.degrees(state) % 360)
angles = xr.DataArray(frames, {"time": np.arange(len(frames)), "angle": ["φ", "ψ"]})

figure, axes = plt.subplots(figsize=(9, 2.5), layout="constrained")
axes.plot(angles["time"][:600], angles.sel(angle="φ")[:600], ".", markersize=2)
axes.set(xlabel="frame", ylabel="φ (degrees)", yticks=[60, 180, 300], title="The first bond jumps between its wells")
plt.show()

# %%
# Find the sets
# -------------
# A metastable set is one that the molecule is unlikely to leave within a lag, here of one frame. ``period=360`` says
# that the columns are angles, and the kernel lets the sets take any shape. The method is told nothing of the wells, nor
# of how many there are.

result = ct.decompose(angles, "coherent-sets", lag=1, period=360, kernel="gaussian")
sets = result.partition("auto")
print(f"The data suggest {result.suggested_sets} sets.")

# sphinx_gallery_thumbnail_number = 2
figure, (left, right) = plt.subplots(1, 2, figsize=(9, 4.2), layout="constrained")
left.scatter(*angles.T, s=6, c=sets.present, cmap="tab10", vmin=0, vmax=10)
for label in range(result.suggested_sets):
    members = angles[sets.present.to_numpy() == label]
    fraction = len(members) / len(angles)
    left.text(*members.median("time"), f"{label}: {fraction:.0%}", ha="center", va="center", bbox={"fc": "white"})
left.set(xlabel="φ (degrees)", ylabel="ψ (degrees)", xticks=[60, 180, 300], yticks=[60, 180, 300])
left.set(title="The sets, and their shares of the frames", aspect="equal")
right.plot(result.singular_values["mode"], result.singular_values, "o")
right.set(xlabel="mode", ylabel="singular value", ylim=(0, 1.05), title="Eight slow processes, and then a gap")
plt.show()

# %%
# Choose a lag
# ------------
# An implied time scale can be trusted once it no longer depends on the lag, and lies above the grey region, where it
# would be shorter than the lag itself. Those of a Markov chain on the sets change little from the first lag on.

plt.figure(ct.timescales(sets.present.to_numpy(), lags=[1, 2, 4, 8], reversible=True).plot())
plt.show()

# %%
# Validate the model, and read its rates
# --------------------------------------
# The Chapman–Kolmogorov test asks whether the model for a lag of one frame predicts the record at longer lags.

test = result.run_ck_test()
model = result.coarse_grain()
print(f"The model passed: {test.passed}. Its populations are {model.populations.to_numpy().round(2)}.")
plt.figure(test.plot())
plt.figure(model.plot())
plt.show()

# %%
# What it means
# -------------
# Eight singular values near 1 mean nine sets, and these are the nine pairs of wells. The two with opposite *gauche*
# angles are the rarest, as the coupling demands. The predictions match the record, so a Markov chain on these nine sets
# is a fair model of the molecule's slow motion. Its strong arrows join the sets that differ in one bond.
