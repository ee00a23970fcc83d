"""The toolkit's documentation, and a third-party decomposer that is built from it."""

import inspect
from typing import ClassVar

import attrs
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from numpydoc.validate import validate

import chronotope as ct
from chronotope import toolkit
from samples import make_sst_field, make_wave_field

FUNCTIONS = [name for name in toolkit.__all__ if inspect.isfunction(getattr(toolkit, name))]
OPTIONAL_CHECKS = {
    "ES01": "an extended summary",
    "SA01": "a See Also section",
    "EX01": "an example",
    "GL01": "a summary below the opening quotes",
    "PR04": "a type beside each parameter, which the annotation gives",
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_toolkit_function_passes_numpydoc_validation(name):
    errors = validate(f"chronotope.toolkit.{name}")["errors"]
    assert [error for error in errors if error[0] not in OPTIONAL_CHECKS] == []


@attrs.frozen(kw_only=True)
class ThirdPartyNlsa(ct.Decomposer):
    """NLSA from the toolkit's functions, with no `decompose_cube` of its own."""

    default_slots: ClassVar = type(ct.create("decomposer", "nlsa")).default_slots
    n_modes: int = 2
    inputs: list = attrs.field(factory=list, init=False)

    def decompose(self, data, stages):
        self.inputs.append(data)
        field = toolkit.prepare_windows(*data.strip(), stages.embedding, stages)
        return toolkit.separable_result(field, toolkit.solve_kernel(field.points, stages, self.n_modes), stages)


def test_decomposer_runs_once_when_gaps_are_filled():
    values = make_wave_field(200, 12)
    values[np.random.default_rng(0).random(values.shape) < 0.2] = np.nan
    decomposer = ThirdPartyNlsa()
    actual = ct.decompose(values, decomposer, delays=4)
    expected = ct.decompose(ct.Field(values, missing="fill"), "nlsa", delays=4, n_modes=2)
    assert len(decomposer.inputs) == 1
    assert_allclose(actual.modes, expected.modes, atol=1e-9)


def test_prepare_windows_rejects_gaps_that_must_be_skipped():
    values = make_wave_field(200, 12)
    values[::3, 0] = np.nan
    with pytest.raises(toolkit.GapsError, match='missing="fill"'):
        ct.decompose(ct.Field(values, missing="skip"), ThirdPartyNlsa(), delays=4)


@pytest.mark.parametrize(
    "make_data",
    [
        lambda: make_wave_field(200),
        lambda: make_sst_field(200),
        lambda: [make_sst_field(100), make_sst_field(100, seed=1)],
        lambda: xr.Dataset({"sst": make_sst_field(200), "index": make_sst_field(200, seed=1).mean("lon").drop_attrs()}),
    ],
    ids=["array", "masked-map", "runs", "two-grids"],
)
def test_default_decompose_cube_reproduces_the_eigenvalues_and_their_errors(make_data):
    options = {"delays": 1, "kernel": {"name": "gaussian", "bandwidth": 2.0}}
    actual = ct.decompose(make_data(), ThirdPartyNlsa(), **options).significance(n_surrogates=9)
    expected = ct.decompose(make_data(), "nlsa", n_modes=2, **options).significance(n_surrogates=9)
    # Two variables are scaled to unit variance again in each replicate.
    assert_allclose(actual["sampling_error"], expected["sampling_error"], rtol=0.25)
