"""
DMD and SPOD of a flow
======================

In a jet or a wake, random disturbances grow as they travel downstream, and then fade. The linearised Ginzburg–Landau
equation is the usual small model of this. This page simulates it, adds measurement noise with as much variance as the
flow, and asks two questions. What is the least damped wave? And which shapes carry the energy at each frequency?
"""

import matplotlib.pyplot as plt
import numpy as np

import chronotope as ct

source = ct.create("source", "ginzburg-landau", noise=1.0)
field = source.sample()
figure, axes = plt.subplots(figsize=(9, 2.8), layout="constrained")
field.real[:600].sel(x=slice(-20, 35)).plot.imshow(
    x="time", ax=axes, cbar_kwargs={"label": "real part of q", "pad": 0.01}
)
axes.set_title("Wave packets travel downstream, through the noise")
plt.show()

# %%
# DMD finds the least damped wave
# -------------------------------
# The textbook dynamic mode decomposition (DMD) regresses each snapshot on the one before, within a few POD modes.
# Noise in the snapshots biases that regression. Chronotope's DMD allows for both the noise and the random forcing, and
# gives standard errors. This equation's eigenvalues are known exactly, so we can check both methods.

series = ct.decompose(field, "pod").modes.transpose("time", "mode").to_numpy()
multipliers = np.linalg.eigvals(np.linalg.lstsq(series[:-1], series[1:])[0])
textbook_eigenvalue = np.log(multipliers[np.argmax(abs(multipliers))]) / source.step

dmd = ct.decompose(field, "dmd")
exact_eigenvalue = source.eigenvalues()[0]
print("              growth rate        frequency")
print(f"exact         {exact_eigenvalue.real:.4f}            {exact_eigenvalue.imag / (2 * np.pi):.4f}")
print(f"textbook DMD  {textbook_eigenvalue.real:.4f}            {textbook_eigenvalue.imag / (2 * np.pi):.4f}")
print(
    f"Chronotope    {dmd.growth_rates[0]:.4f} ± {dmd.growth_rate_errors[0]:.4f}"
    f"   {dmd.frequencies[0]:.4f} ± {dmd.frequency_errors[0]:.4f}"
)

# %%
# SPOD finds the energy at each frequency
# ---------------------------------------
# Spectral POD (SPOD) assumes no model. It cuts the record into blocks, and finds the shapes that hold the most energy
# at each frequency. The field is complex, so frequencies have a sign.

spod = ct.decompose(field, "spod", n_modes=3)
energies = spod.eigenvalues.sortby("frequency").sel(frequency=slice(-0.35, 0.2))
peak_frequency = energies.sel(mode=1).idxmax("frequency").item()
ratio = energies.sel(frequency=peak_frequency, mode=1) / energies.sel(frequency=peak_frequency, mode=2)
print(f"The peak is at a frequency of {peak_frequency:.4f}, where mode 1 has {ratio:.0f} times the energy of mode 2.")

# sphinx_gallery_thumbnail_number = 2
figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
for mode, colour in zip((1, 2, 3), ("C0", "0.4", "0.7"), strict=True):
    left.semilogy(energies["frequency"], energies.sel(mode=mode), color=colour, label=f"mode {mode}")
leading_mode = energies.sel(mode=1)
left.fill_between(leading_mode["frequency"], leading_mode["lower"], leading_mode["upper"], alpha=0.2, linewidth=0)
left.axvline(dmd.frequencies[0], color="C3", linestyle="--", linewidth=1, label="DMD")
left.set(xlabel="frequency", ylabel="energy density", title="SPOD's spectrum, with a 95% interval")
left.legend()
patterns = {
    "SPOD, at its peak": spod.spatial_patterns.sel(frequency=peak_frequency, mode=1),
    "DMD": dmd.spatial_patterns[0],
}
for (name, pattern), style in zip(patterns.items(), ("C0-", "C3--"), strict=True):
    right.plot(pattern["x"], abs(pattern) / abs(pattern).max(), style, label=name)
right.set(xlabel="x", ylabel="amplitude, over its greatest", title="The leading shape", xlim=(-20, 35))
right.legend(loc="upper left", fontsize="small")
plt.show()

# %%
# What it means
# -------------
# The exact eigenvalue lies within two standard errors of Chronotope's. The textbook method does about as well for the
# growth rate, but its frequency is off by several of those errors, and it gives no sign of that.
#
# SPOD peaks at the same frequency and with the same shape, so one weakly damped wave dominates this flow. Far from the
# peak, the three modes have nearly equal energy, which is the mark of noise and not of a structure. Use DMD for the
# frequencies and growth rates of a few waves, and SPOD where the energy is spread over a band.
