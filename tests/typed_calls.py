"""Assertions on the inferred return types of the public API. mypy checks this file, and it is never executed."""

from typing import assert_type

import xarray as xr

import chronotope as ct


def check_result_type_for_each_method(field: xr.DataArray, fields: xr.Dataset) -> None:
    assert_type(ct.decompose(field), ct.Decomposition)
    assert_type(ct.decompose(fields), ct.Decomposition)
    assert_type(ct.decompose(field, "pod", n_modes=2), ct.Decomposition)
    assert_type(ct.decompose(field, "dmd"), ct.Oscillations)
    assert_type(ct.decompose(field, "spod"), ct.SpectralModes)
    assert_type(ct.decompose(field, "coherent-sets"), ct.CoherentSets)
    assert_type(ct.decompose({"left": field, "right": field}), ct.CoupledModes)


def check_result_type_for_each_file_kind(path: str) -> None:
    assert_type(ct.decompose(ct.read(path, kind="edges")), ct.CoherentSets)
    assert_type(ct.decompose(ct.read(path, kind="pairs")), ct.CoherentSets)
    assert_type(ct.decompose(ct.read(path, kind="trajectories")), ct.MovingSets)
    assert_type(ct.load(path).to_dataset(), xr.Dataset)


def check_interface_type_for_each_component_kind(name: str) -> None:
    assert_type(ct.create("source", name), ct.DynamicalSource)
    assert_type(ct.create("kernel", name), ct.Kernel)
