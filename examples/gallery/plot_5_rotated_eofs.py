"""
Rotated EOFs and a regression map
=================================

Winters over the North Atlantic differ from one another in a few recurring ways. This page finds them as empirical
orthogonal functions (EOFs, which Chronotope calls POD), rotates them into simpler patterns, and asks by regression
whether the first lasts from one winter to the next.

The data are the mean heights of the 500 hPa surface in 65 winters, from 1948 to 2012. They are an example file of
Andrew Dawson's eofs package.
"""

import matplotlib.pyplot as plt
from public_files import fetch_file

import chronotope as ct

heights = ct.read(fetch_file("hgt_djf.nc")).squeeze("pressure", drop=True).assign_attrs(long_name="height", units="m")

# %%
# The EOFs
# --------
# The mean is removed and each cell is weighted by its area, without your asking. A pattern is in metres, for one
# standard deviation of its series, and its sign is a convention. The first is the North Atlantic Oscillation, a seesaw
# between Greenland and the middle latitudes.

eofs = ct.decompose(heights, "pod")
print("Distinct from their neighbours:", eofs.significance()["distinct"][:4].to_series().to_dict())
plt.figure(ct.plots.patterns(eofs))
plt.show()

# %%
# Rotate them
# -----------
# Each EOF must be orthogonal to those before it, so the later ones tend to have many centres. Here the third and the
# fourth also have variances too close for 65 winters to tell apart, so any mixture of the two would serve as well.
# Varimax rotation picks the mixture of the first four in which each pattern is strong at few places.

rotated = eofs.rotate(4)
print(f"Four EOFs hold {eofs.explained_variance[:4].sum():.1%} of the variance.")
print(f"Four rotated patterns hold {rotated.explained_variance.sum():.1%}.")
plt.figure(ct.plots.patterns(rotated))
plt.show()

# %%
# Map a regression
# ----------------
# ``regress`` gives the slope of any field on each mode's series, with a test at every cell. Dots mark the cells that
# pass with a false discovery rate of 5%. Here the field is the heights, in the same winter and in the next.

regression = rotated.regress(heights, lags=[0, 1])
for lag in (0, 1):
    print(f"At lag {lag}, {regression['significant'].sel(mode=1, lag=lag).mean():.0%} of the cells are significant.")
plt.figure(ct.plots.regression(regression, mode=1))
plt.show()

# %%
# What it means
# -------------
# Rotation loses no variance, and only shares it out anew. The third pattern now has one main centre near Iceland, and
# the fourth has one over northern Europe. Both depend on how many EOFs were rotated, so try a few numbers before you
# name a pattern.
#
# The map at lag 0 only describes the mode, since a field is bound to resemble a mode that was found in it. The map at
# lag 1 is a real test. It has a faint echo of the same seesaw, but no cell is significant, so this record does not show
# that one winter foretells the next.
