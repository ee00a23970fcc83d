"""Tests of component discovery and listing."""

import subprocess
import sys

import attrs
import numpy as np
import pytest
from numpy.testing import assert_allclose

import chronotope as ct
from chronotope.base.registry import get_registry
from chronotope.cli.catalogue import format_catalogue
from samples import fit_small_decomposition, make_wave_field

PLUGIN_TEMPLATE = """
import attrs, chronotope as ct

@attrs.frozen(kw_only=True)
class Flat(ct.Kernel):
    '''Falls off slowly.'''
    power: float = 2.0
    def block(self, rows, columns):
        return (1 + ct.squared_distances(rows, columns)) ** -self.power

@ct.hookimpl
def chronotope_components():
    return [ct.Component(kind="kernel", name=name, target=__name__ + ":" + target) for name, target in %s]
"""


def install_distribution(directory, name, source, module=None):
    """Write a module and its dist-info metadata to `directory`, in the layout that pip installs."""
    (directory / f"{name}.py").write_text(source)
    dist_info = directory / f"{name}-1.0.dist-info"
    dist_info.mkdir()
    (dist_info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    (dist_info / "entry_points.txt").write_text(f"[chronotope]\n{name} = {module or name}\n")


@pytest.fixture
def plugin_directory(tmp_path, monkeypatch, isolated_registry):
    directory = tmp_path / "site"
    directory.mkdir()
    first_components = [("flat", "Flat"), ("gaussian", "Flat"), ("only", "Flat"), ("ghost", "Missing")]
    install_distribution(directory, "first", PLUGIN_TEMPLATE % first_components)
    install_distribution(directory, "second", PLUGIN_TEMPLATE % [("flat", "Flat")])
    install_distribution(directory, "broken", "raise RuntimeError('no licence')")
    monkeypatch.syspath_prepend(directory)
    monkeypatch.setenv("PYTHONPATH", str(directory))
    get_registry.cache_clear()
    yield directory
    for name in ("first", "second"):
        sys.modules.pop(name, None)


def test_cli_import_and_component_listing_do_not_import_numpy():
    code = "import sys, chronotope as ct, chronotope.cli; assert 'vsa' in ct.available('decomposer');"
    code += "assert 'numpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_broken_plugins_are_isolated_and_conflicting_names_are_qualified(plugin_directory, shell):
    assert {"first:flat", "second:flat", "first:gaussian", "gaussian", "only"} <= set(ct.available("kernel"))
    assert type(ct.create("kernel", "gaussian")).__name__ == "Gaussian"
    assert type(ct.create("kernel", "second:flat")).__module__ == "second"
    for name, message in [
        ("flat", "first:flat or second:flat"),
        ("ghost", "failed to import"),
        ("other", "broken failed to load.*no licence"),
    ]:
        with pytest.raises(ct.ChronotopeError, match=message):
            ct.create("kernel", name)
    listing = shell("plugins").stdout
    for text in ("only (first 1.0)", "Falls off slowly.", "power=2.0", "BROKEN", "broken: RuntimeError: no licence"):
        assert text in listing


def test_result_with_missing_plugin_reconstructs_and_transform_names_distribution(plugin_directory, shell, tmp_path):
    np.save(tmp_path / "u.npy", make_wave_field())
    process = shell("decompose", "u.npy", "--kernel", "only", "--set", "kernel.power=3", "--delays", 4, "-o", "out.nc")
    assert process.returncode == 0
    expected = fit_small_decomposition(
        make_wave_field(), "vsa", kernel={"name": "only", "power": 3}, n_modes=10
    ).reconstruct()

    (plugin_directory / "first-1.0.dist-info" / "entry_points.txt").unlink()
    get_registry.cache_clear()
    loaded = ct.load(tmp_path / "out.nc")
    assert_allclose(loaded.reconstruct(), expected)
    with pytest.raises(ct.ChronotopeError, match=r"install first 1\.0"):
        loaded.transform(make_wave_field())


def test_catalogue_lists_inherited_docstring_and_fields_of_generated_class(isolated_registry):
    @attrs.frozen(kw_only=True)
    class Parent(ct.Rounding):
        """Cuts at a level."""

        level: float = 1 / 4
        names: list = attrs.Factory(lambda: ["a"])

        def labels(self, coupling, count):
            raise NotImplementedError

    generated_class = attrs.make_class("Made", {"needed": attrs.field(kw_only=True)}, (Parent,), frozen=True)
    ct.register("rounding", "made", generated_class)
    expected = "made (ct.register )\n      Cuts at a level.\n      level=0.25, names=['a'], needed\n"
    assert expected in format_catalogue("rounding")
