"""Tests for plugin decomposers with custom result classes, and for plugin roundings."""

import attrs
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import chronotope as ct
from samples import SCALED_KERNEL, fit_small_decomposition, make_sst_field, make_wave_field


@attrs.frozen(kw_only=True)
class Spectrum(ct.Result):
    amplitudes: xr.DataArray
    extras: dict

    def to_dataset(self):
        return xr.Dataset({"amplitudes": self.amplitudes, "total": abs(self.amplitudes).sum()})


@attrs.frozen(kw_only=True)
class FourierDecomposer(ct.Decomposer):
    result_class = Spectrum

    def decompose(self, data, stages):
        values = data.prepared()
        extras = {
            "inner": fit_small_decomposition(data, "nlsa", kernel=SCALED_KERNEL),
            "table": xr.Dataset({"a": ("x", [1j, complex(2, np.inf)])}, attrs={"units": "m"}),
            "number": np.complex64(1 - 2j),
        }
        return Spectrum(amplitudes=xr.DataArray(np.fft.rfft(values, axis=0)), extras=extras)


@pytest.fixture
def result(isolated_registry):
    ct.register("decomposer", "fourier", FourierDecomposer)
    return ct.decompose(ct.Field(make_sst_field(), anomalies="mean"), "fourier", seed=3)


def test_plugin_result_has_provenance_summary_and_plot(result):
    assert_allclose(result.amplitudes, np.fft.rfft(make_sst_field() - make_sst_field().mean("time"), axis=0), atol=1e-9)
    assert result.pipeline.to_dict() == {"decomposer": {"name": "fourier"}, "seed": 3}
    for substring in ("fourier", "time axis: `time`", "total: ", "amplitudes  dim_0: 25, dim_1: 4, dim_2: 5"):
        assert substring in str(result)
    assert result.plot().axes[0].get_title() == "|amplitudes|, dim_0 = 0"


def test_plugin_result_round_trips_and_file_omits_module_name(result, tmp_path):
    result.save(tmp_path / "out.nc")
    loaded = ct.load(tmp_path / "out.nc")
    assert type(loaded) is Spectrum
    assert str(loaded) == str(result)
    xr.testing.assert_identical(loaded.amplitudes, result.amplitudes)
    xr.testing.assert_identical(loaded.extras["table"], result.extras["table"])
    assert loaded.extras["number"] == 1 - 2j
    assert_allclose(loaded.extras["inner"].transform(make_sst_field()), result.extras["inner"].modes, atol=1e-6)
    with xr.open_dataset(tmp_path / "out.nc") as dataset:
        assert_allclose(dataset["amplitudes_imag"], result.amplitudes.imag)
    assert Spectrum.__module__.encode() not in (tmp_path / "out.nc").read_bytes()


def test_load_without_plugin_reports_required_registration(result, isolated_registry, tmp_path):
    result.save(tmp_path / "out.nc")
    isolated_registry.entries.pop()
    with pytest.raises(ct.ChronotopeError, match=r'ct.register\("decomposer", "fourier"'):
        ct.load(tmp_path / "out.nc")


def test_decomposer_rejects_unused_components_and_unsupported_data():
    with pytest.raises(ct.ChronotopeError, match="takes no embedding"):
        ct.decompose(make_wave_field(), FourierDecomposer(), delays=3)
    with pytest.raises(ct.ChronotopeError, match="needs a field"):
        ct.decompose(ct.MarkovChain(np.eye(3)), FourierDecomposer())


@attrs.frozen(kw_only=True)
class MedianRounding(ct.Rounding):
    set_count: int = 2

    def labels(self, coupling, count):
        return tuple(
            np.where(functions[:, 0] > np.median(functions[:, 0]), self.set_count - 1, 0)
            for functions in coupling.functions
        )


def test_plugin_rounding_is_scored_and_empty_set_is_rejected(isolated_registry):
    ct.register("rounding", "median", MedianRounding)
    transition_matrix = np.kron([[0.9, 0.1], [0.1, 0.9]], np.full((2, 2), 0.5))
    coherent_sets = ct.decompose(ct.MarkovChain(transition_matrix), n_modes=1)
    assert coherent_sets.partition(2, "median").coherence == pytest.approx(1.8)
    assert coherent_sets.membership(2, rounding="median").to_numpy().tolist() == [[1, 1, 0, 0], [0, 0, 1, 1]]
    with pytest.raises(ct.ChronotopeError, match="must fill each"):
        coherent_sets.partition(2, {"name": "median", "set_count": 1})


def test_summary_of_300_modes_shows_only_first_and_last_rows():
    summary = ct.Summary.of("Many", {}, {"mode": range(1, 301)})
    expected_cells = [*map(str, range(1, 21)), "...", *map(str, range(296, 301))]
    assert str(summary).split() == ["Many", "mode", *expected_cells]
    assert summary.as_html().count("<td") == len(expected_cells)
    assert len(summary.columns["mode"]) == 300
    assert len(ct.Summary.of("Few", {}, {"mode": range(40)}).rows) == 40
