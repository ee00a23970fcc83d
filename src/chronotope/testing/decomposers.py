"""Conformance check for decomposers."""

import contextlib
import tempfile
from pathlib import Path

import attrs
import numpy as np
import xarray as xr

import chronotope as ct
from chronotope import toolkit
from chronotope.testing.laws import (
    ReferenceEmbedding,
    assert_law,
    check_component_class,
    is_close,
    make_small_field,
    register_temporarily,
)


@attrs.frozen
class _TanhEmbedding(ct.Embedding):
    """An embedding with the windows of `ReferenceEmbedding`, and features that are transformed by tanh."""

    def embed(self, tracks: ct.Tracks) -> ct.Points:
        return ReferenceEmbedding().embed(attrs.evolve(tracks, series=np.tanh(3 * tracks.series) / 3))


def _are_arrays_close(actual: xr.DataArray, expected: xr.DataArray) -> bool:
    if actual.dtype.kind in "fc" and actual.notnull().any():
        return is_close(actual, expected)
    return bool(actual.equals(expected))


def _are_datasets_close(actual: xr.Dataset, expected: xr.Dataset) -> bool:
    return set(actual) == set(expected) and all(_are_arrays_close(actual[name], expected[name]) for name in actual)


def check_decomposer(decomposer: ct.Decomposer, data: object = None) -> None:
    """Check that a method's result is reproducible for the same seed, and is unchanged by saving and loading.

    If the method takes an embedding, it must also use that embedding's features, or reject the embedding.

    Parameters
    ----------
    decomposer
        An instance of the method.
    data
        The data to decompose. The default is a small field of two waves.
    """
    check_component_class(decomposer, ct.Decomposer)
    data = make_small_field() if data is None else data

    def run_pipeline(**slots: toolkit.Choice) -> ct.Result:
        result = ct.Pipeline(decomposer=decomposer, seed=0, **slots).run(data, progress=False)
        assert_law(isinstance(result, ct.Result), decomposer, "it returns a ct.Result")
        is_dataset = isinstance(result.to_dataset(), xr.Dataset)
        assert_law(is_dataset, decomposer, "its result's `to_dataset` returns a Dataset")
        return result  # type: ignore[no-any-return]

    result = run_pipeline()
    is_reproducible = _are_datasets_close(result.to_dataset(), run_pipeline().to_dataset())
    assert_law(is_reproducible, decomposer, "the same data and seed give the same result")

    with tempfile.TemporaryDirectory() as directory, register_temporarily("decomposer", decomposer):
        path = Path(directory, "result.nc")
        try:
            run_pipeline().save(path)
        except ct.ChronotopeError as error:
            assert_law(False, decomposer, f"its result can be saved. {error}")
        loaded = ct.load(path)
    is_restored = _are_datasets_close(loaded.to_dataset(), result.to_dataset())
    assert_law(is_restored, decomposer, "a loaded result equals the result that was saved")

    if isinstance(result, ct.Decomposition | ct.CoherentSets) and not isinstance(data, ct.MarkovChain):
        modes = result.modes if isinstance(result, ct.Decomposition) else result.present
        assert_law(
            isinstance(loaded, ct.Decomposition | ct.CoherentSets)
            and is_close(loaded.transform(data).where(modes.notnull()), modes, 1e-3),
            decomposer,
            "a loaded result transforms its training data to its modes",
        )

    if "embedding" in result._record.settings:
        with contextlib.suppress(ct.ChronotopeError):
            reference = run_pipeline(embedding=ReferenceEmbedding()).to_dataset()
            transformed = run_pipeline(embedding=_TanhEmbedding()).to_dataset()
            uses_features = not _are_datasets_close(reference, transformed)
            assert_law(uses_features, decomposer, "it uses the features of its embedding, or rejects the embedding")
