"""Tests of pipeline composition, with bundled and third-party components."""

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose

import chronotope as ct
from chronotope import testing
from samples import fit_small_decomposition, make_wave_field


@attrs.frozen(kw_only=True)
class CauchyKernel(ct.Kernel):
    """A heavy-tailed kernel."""

    bandwidth: float = 1.0

    def block(self, rows, columns):
        return 1 / (1 + ct.squared_distances(rows, columns) / self.bandwidth)


def test_slot_accepts_name_mapping_or_instance():
    kernels = ["gaussian", {"name": "gaussian", "bandwidth": "auto"}, ct.create("kernel", "gaussian")]
    source = {"name": "lorenz63", "n_samples": 300, "step": 0.1}
    reference, *results = (
        ct.Pipeline(source=source, kernel=kernel, decomposer={"name": "nlsa", "n_modes": 2}).run(seed=3)
        for kernel in kernels
    )
    results.append(reference.pipeline.run())
    results.append(ct.Pipeline(**reference.pipeline.to_dict()).run())
    for result in results:
        assert np.array_equal(result.modes, reference.modes)
    assert reference.pipeline.to_dict()["normalizer"] == {"name": "diffusion-maps", "alpha": 1.0}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "vas"}, "Did you mean 'vsa'"),
        ({"kernel": "gausian"}, "Did you mean 'gaussian'"),
        ({"kernel": {"name": "gaussian", "bandwith": 1}}, "Did you mean 'bandwidth'"),
        ({"dealys": 3}, "Did you mean 'delays'"),
        ({"kernel": {"name": "gaussian", "bandwidth": -1}}, "positive number"),
        ({"kernel": {"name": "scaled-gaussian", "speed": "false"}}, "of type bool"),
        ({"kernel": {"bandwidth": 1}}, "mapping with a `name`"),
        ({"delays": 2.5}, "an integer"),
        ({"n_modes": 0}, "at least 1"),
        ({"workers": 0}, "at least 1"),
        ({"kernel": "covariance"}, 'negative values.*normalizer="none"'),
        ({"method": "pod", "delays": 3}, "takes no embedding"),
        ({"method": "mssa", "kernel": "gaussian"}, "takes no kernel"),
        ({"method": "coherent-sets", "discretizer": "exact"}, "takes no discretizer"),
    ],
    ids=str,
)
def test_invalid_option_raises_descriptive_error(options, message):
    with pytest.raises(ct.ChronotopeError, match=message):
        ct.decompose(make_wave_field(), **options)


@pytest.mark.parametrize("discretizer", ["exact", "landmarks", "sparse"])
@pytest.mark.parametrize("method", ["vsa", "nlsa", "coherent-sets"])
def test_third_party_kernel_transforms_after_save_and_load(isolated_registry, tmp_path, method, discretizer):
    testing.check_kernel(CauchyKernel())
    ct.register("kernel", "cauchy", CauchyKernel)
    data = make_wave_field(9000, 1) if discretizer == "landmarks" else make_wave_field()
    result = fit_small_decomposition(data, method, kernel={"name": "cauchy", "bandwidth": 0.3}, discretizer=discretizer)
    result.save(tmp_path / "result.nc")
    expected = result.present if method == "coherent-sets" else result.modes
    assert_allclose(ct.load(tmp_path / "result.nc").transform(data), expected, atol=1e-3)
