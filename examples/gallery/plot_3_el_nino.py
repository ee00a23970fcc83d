"""
El Niño's life cycle
====================

El Niño returns every few years, but not on schedule, so an average over a fixed period would blur it away. This page
finds the oscillation in two indices, gives every month a phase, and averages maps of the sea's temperature by phase.

The indices are those of Zhao and others (2024), from the ORAS5 reanalysis, under the licence CC BY 4.0. The maps are
NOAA's ERSST, version 5 (Huang and others, 2017).
"""

import matplotlib.pyplot as plt
import numpy as np
from public_files import fetch_file

import chronotope as ct

indices = ct.read(fetch_file("XRO_indices_oras5.nc"), ["Nino34", "WWV"])
sst = ct.read(fetch_file("ersst_sst.mnmean.nc")).sel(lat=slice(30, -30), lon=slice(120, 290))

# %%
# Find the oscillation
# --------------------
# ``Nino34`` is the anomaly of the surface temperature in the central Pacific. ``WWV`` stands for the volume of warm
# water along the equator, and is measured by the depth of the 20 °C isotherm. Dynamic mode decomposition (DMD) fits
# linear dynamics to the two, and reports each oscillation with its errors.

dmd = ct.decompose(indices, "dmd")
frequency = dmd.frequencies[0]
frequency_error = dmd.frequency_errors[0]
growth_rate = dmd.growth_rates[0]
print(f"The period is {1 / frequency / 365.25:.1f} ± {frequency_error / frequency**2 / 365.25:.1f} years.")
print(f"Left alone, the oscillation would fade by a factor of e in {-1 / growth_rate / 365.25:.1f} years.")
print(f"Against red noise, p = {dmd.significance()[0]:.3f}.")

oscillation = dmd.reconstruct(1)
phase_means = dmd.composite(indices, 1)
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.4), width_ratios=[2.3, 1], layout="constrained")
left.plot(indices["time"], indices["Nino34"], color="0.7", linewidth=2.5, label="observed")
left.plot(oscillation["time"], oscillation["Nino34"], color="C3", linewidth=1, label="the oscillation")
left.set(ylabel="Niño 3.4 (°C)", title="One mode follows the events")
left.legend(ncols=2, loc="lower right")
closed_loop = phase_means.isel(phase=np.arange(9) % 8)
right.plot(closed_loop["Nino34"], closed_loop["WWV"], "o-", color="C3")
for phase in phase_means["phase"].to_numpy():
    point = phase_means["Nino34"].sel(phase=phase), phase_means["WWV"].sel(phase=phase)
    label_offset = 18 * np.cos(np.radians(45 - phase)), 14 * np.sin(np.radians(45 - phase))
    right.annotate(f"{phase:.0f}°", point, label_offset, textcoords="offset points", ha="center", va="center")
right.set(xlabel="Niño 3.4 (°C)", ylabel="warm water (m)", title="The mean of each phase")
right.margins(0.3, 0.2)
plt.show()

# %%
# Map each phase
# --------------
# ``composite`` averages any field over the months that it shares with the result. These maps had no part in the fit.
# They cover only 2010 to 2020, so each panel rests on few events, and its details belong to those events.

maps = dmd.composite(ct.Field(sst, anomalies="seasonal"), 1)
plt.figure(ct.plots.cycle(maps))
plt.show()

# %%
# What it means
# -------------
# The two indices go round a loop. Warm water gathers along the equator first (315°), the surface then warms into
# El Niño (45°), and that drains the warm water (135°). La Niña follows (225°), and the water gathers again. So the
# warm water leads the surface by about a quarter of a cycle, which is why it helps a forecast.
#
# The oscillation fades in less than one period, so it must be kept going by irregular forcing, and its period is only
# a typical one. Its spectral peak is correspondingly broad, but the small p-value says that red noise
# seldom gives such a band in 46 years.
