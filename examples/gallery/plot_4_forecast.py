"""
A forecast and its skill
========================

How far ahead can El Niño be foreseen? This page trains a forecast on ten monthly indices of the oceans from 1979 to
2004, and tests it on the twenty years that follow.

The indices are those of Zhao and others (2024), from the ORAS5 reanalysis, under the licence CC BY 4.0.
"""

import matplotlib.pyplot as plt
import xarray as xr
from public_files import fetch_file

import chronotope as ct

indices = xr.load_dataset(fetch_file("XRO_indices_oras5.nc")).drop_vars("month")
indices = indices.to_dataarray("index", name="anomaly").transpose("time", "index")
# The indices have different units, so each is divided by its standard deviation.
result = ct.decompose(ct.Field(indices.sel(time=slice("1979", "2004")), standardize=True), "pod")

# %%
# Forecast from a few dates
# -------------------------
# Any decomposition can forecast its field. It tries several forecasters on held-out parts of the training record, and
# keeps what did best. Each forecast below sees the indices up to its starting month and nothing later. The band holds
# 90% of an ensemble, whose spread comes from the errors on the training record.

observed = indices.sel(index="Nino34", time=slice("2008", None))
figure, axes = plt.subplots(figsize=(9, 3.4), layout="constrained")
axes.plot(observed["time"], observed, color="0.2", label="observed")
for year in range(2009, 2024, 2):
    history = indices.sel(time=slice(None, f"{year}-06"))
    members = result.forecast(history, steps=12, members=200).sel(index="Nino34")
    lower, median, upper = members.quantile([0.05, 0.5, 0.95], "member")
    band = axes.fill_between(members["time"], lower, upper, color="C3", alpha=0.2, linewidth=0)
    (line,) = axes.plot(members["time"], median, color="C3")
axes.legend([axes.lines[0], (band, line)], ["observed", "forecast from June, with its 90% band"], ncols=2)
axes.set(ylabel="Niño 3.4 (°C)", ylim=(-3, 4))
plt.show()

# %%
# Score every forecast
# --------------------
# A few cases prove little. ``backtest`` forecasts from every month of the test years that has enough history, and
# scores three simple rivals too. Persistence repeats the last month, climatology gives the training mean, and the
# linear inverse model iterates a regression of each month on the one before.

held_out = indices.sel(time=slice("2005", None))
scores = result.backtest(held_out, steps=12, index=indices["index"] == "Nino34")
table = scores[["forecast", "linear_inverse", "persistence", "climatology", "forecast_correlation"]]
print("Root mean square errors in °C, and the forecast's correlation, by lead in months:")
print(table.sel(lead=[1, 3, 6, 9, 12]).reset_coords(drop=True).to_pandas().round(2).to_string())
plt.figure(ct.plots.backtest(scores))
plt.show()

# %%
# What it means
# -------------
# A forecast has skill where it beats the better of persistence and climatology. Persistence is good for a month or two,
# and is worse than climatology by six months. The forecast beats all three rivals at every lead, though after a year
# its error is not far under that of climatology.
#
# The test years hold only a handful of events, so small differences between the curves may be chance. The priors of the
# linear forecaster were also chosen with this record in view, which may flatter it a little.
