"""
Ocean eddies from trajectories
==============================

South of Africa, the Agulhas Current sheds rings that carry Indian Ocean water into the Atlantic. Which water do they
really carry? This page releases virtual particles in currents that satellites measured, follows them for 90 days, and
finds the groups that stay together.

The velocities are from SSALTO/DUACS altimetry, distributed by AVISO, as Froyland and Junge packaged them in FEMDL.
"""

import matplotlib.pyplot as plt
import numpy as np
from public_files import fetch_file

import chronotope as ct

velocity = ct.read(fetch_file("agulhas_velocity.mat"), ["UT", "VT"])

# %%
# Release particles, and find the sets
# ------------------------------------
# The particles start a tenth of a degree apart. The file states no units, so we give those that its authors use. The
# number of sets comes from the data, and the grey particles belong to none.

initial_positions = np.mgrid[-4:6:0.1, -34:-28:0.1].reshape(2, -1).T
days = np.arange(0, 91, 3)
paths = ct.advect(velocity, initial_positions, days, units="degrees/day")
result = ct.decompose(paths)
sets = result.partition()
print(f"There are {result.suggested_sets} sets, with {(sets.present >= 0).mean():.0%} of the particles.")
plt.figure(ct.plots.moving_sets(result, sets, [0, 15, 30]))
plt.show()

# %%
# Check them on days that the method has not seen
# -----------------------------------------------
# A set is compact over the given days by construction. For evidence, we find the sets again from the first 60 days
# alone, and follow them through the last 30. The controls are patches of other water with the same area.

evidence = ct.decompose(paths.between(last=60)).validate_sets(paths).to_dataframe()
print(evidence.round(2))
axes = evidence[["stretching", "control_stretching"]].plot.bar(color=["C0", "0.7"], figsize=(7, 3.5), rot=0)
axes.set(ylabel="growth of the radius from day 60 to day 90", ylim=(0, 4))
axes.legend(["the set", "the median control"])
plt.tight_layout()
plt.show()

# %%
# What it means
# -------------
# Three patches, each well over 100 km across, drift west for three months and hardly spread. These are the cores of
# eddies, and the water in them is what the eddies carry. Of the sets from 60 days, trust those that go on to stretch
# less than their controls.
#
# A set is coherent over the times that were given, and need not stay so afterwards. Real drifters go through the same
# calls: ``ct.read`` opens their files, and gaps in their tracks are allowed.
