"""A reader for an instrument's binary format, and a decomposer with a custom result class."""

from pathlib import Path

import attrs
import numpy as np
import xarray as xr

import chronotope as ct


@attrs.frozen(kw_only=True)
class Probe(ct.Reader):
    """A reader for eight interleaved channels of little-endian float32."""

    suffixes = (".probe",)

    def read(self, path: Path, options: ct.ReadOptions) -> xr.DataArray:
        return xr.DataArray(np.fromfile(path, "<f4").reshape(-1, 8), dims=("time", "channel"))


@attrs.frozen(kw_only=True)
class Spectrum(ct.Result):
    """The variance at each frequency, in cycles per step."""

    power: xr.DataArray

    def to_dataset(self) -> xr.Dataset:
        return xr.Dataset({"power": self.power}, attrs={"peak_frequency": float(self.power.idxmax())})


@attrs.frozen(kw_only=True)
class Periodogram(ct.Decomposer):
    """The power spectrum of a field, averaged over its sites."""

    result_class = Spectrum

    def decompose(self, data: ct.Field, stages: ct.Stages) -> Spectrum:
        field = data.prepared()
        if not isinstance(field, xr.DataArray) or field.count(field.dims[0]).max() < len(field):
            raise ct.ChronotopeError("The periodogram takes one variable, with no missing times.")
        weights = data.site_weights().broadcast_like(field[0]).fillna(0).to_numpy().ravel()
        values = (field - field.mean(field.dims[0])).fillna(0).to_numpy().reshape(len(field), -1)
        site_power = 2 * np.abs(np.fft.rfft(values, axis=0) / len(values)) ** 2
        power = site_power @ (weights / weights.sum())
        return Spectrum(power=xr.DataArray(power, {"frequency": np.fft.rfftfreq(len(values))}))
