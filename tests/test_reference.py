"""Tests that every public name is documented, and that every docstring example runs."""

import ast
import doctest
import functools
import inspect
import itertools
import re
import textwrap
import typing

import attrs
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import chronotope as ct
from chronotope.base.registry import INTERFACES, PROJECT, get_registry

MODULES = {
    "ct": ct,
    "ct.plots": ct.plots,
    "ct.sklearn": ct.sklearn,
    "ct.testing": ct.testing,
    "ct.toolkit": ct.toolkit,
    "ct.validators": ct.validators,
}
MAIN_ENTRY_POINTS = [
    *("decompose", "read", "load", "advect", "timescales", "create", "sklearn.Modes"),
    *("Field", "Trajectories", "Pairs", "MarkovChain", "Pipeline", "Result.regress", "Result.composite", "Result.save"),
    *(f"Decomposition.{name}" for name in ("reconstruct", "transform", "forecast", "backtest")),
    *(f"Decomposition.{name}" for name in ("koopman", "rotate", "significance")),
]


def is_defined_in_project(item):
    return getattr(item, "__module__", "").startswith(PROJECT)


def iter_public_members(cls):
    """Yield the name and object of each public method and property that the project defines for `cls`."""
    bases = filter(is_defined_in_project, reversed(getattr(cls, "__mro__", ())))
    names = {name for base in bases for name in vars(base) if not name.startswith("_")}
    for name in sorted(names):
        member = getattr(cls, name)
        if inspect.isfunction(member) or inspect.ismethod(member) or isinstance(member, property):
            yield name, member
        elif isinstance(member, functools.cached_property):
            yield name, member.func


def iter_public_objects():
    """Yield the qualified name and object of each public function, class, method and property."""
    for prefix, module in MODULES.items():
        for name in module.__all__:
            item = getattr(module, name)
            if (inspect.isclass(item) or inspect.isfunction(item)) and is_defined_in_project(item):
                yield f"{prefix}.{name}", item
                for member_name, member in iter_public_members(item):
                    yield f"{prefix}.{name}.{member_name}", member


PUBLIC_OBJECTS = dict(iter_public_objects())
COMPONENTS = {
    f"{kind} {name}": entry.load_class()
    for kind in INTERFACES
    for name, entry in get_registry().get_entries(kind).items()
    if entry.provider == PROJECT
}
DOCSTRINGS_WITH_EXAMPLES = {
    item.__qualname__: item.__doc__ for item in PUBLIC_OBJECTS.values() if ">>>" in (item.__doc__ or "")
}


def find_documented_fields(cls):
    """Return the names of the fields that have an attribute docstring in `cls` or in one of its base classes."""
    sources = [textwrap.dedent(inspect.getsource(base)) for base in filter(is_defined_in_project, cls.__mro__)]
    class_bodies = [ast.parse(source).body[0].body for source in sources]
    return {
        statement.target.id
        for body in class_bodies
        for statement, next_statement in itertools.pairwise(body)
        if isinstance(statement, ast.AnnAssign) and isinstance(next_statement, ast.Expr)
    }


def find_undocumented_parameters(item):
    """Return the parameters of `item` that have no numpydoc entry, mention in backticks or attribute docstring."""
    docstring = inspect.getdoc(item) or ""
    if isinstance(item, property) or (inspect.isclass(item) and issubclass(item, ct.Result | Exception)):
        return set()
    section_entries = re.findall(r"^([*\w, ]+)\n {4}\S", docstring, re.MULTILINE)
    code_spans = re.findall("`([^`]+)`", docstring)
    documented_names = set(re.findall(r"\w+", " ".join([*section_entries, *code_spans])))
    documented_names |= {"self", "args", "kwargs"}
    if inspect.isclass(item):
        documented_names |= find_documented_fields(item)
        if "ct.ReadOptions" in docstring:
            documented_names |= set(attrs.fields_dict(ct.ReadOptions))
    return set(inspect.signature(item).parameters) - documented_names


def test_public_objects_have_docstrings():
    docstrings = {
        name: item.__doc__ if inspect.isclass(item) else inspect.getdoc(item) for name, item in PUBLIC_OBJECTS.items()
    }
    assert [name for name, docstring in docstrings.items() if not docstring] == []
    assert [name for name, cls in COMPONENTS.items() if not cls.__doc__] == []


def test_docstrings_document_every_parameter():
    undocumented = {name: find_undocumented_parameters(item) for name, item in (PUBLIC_OBJECTS | COMPONENTS).items()}
    assert {name: parameters for name, parameters in undocumented.items() if parameters} == {}


def test_public_functions_do_not_return_any():
    functions = {name: item for name, item in PUBLIC_OBJECTS.items() if inspect.isroutine(item)}
    untyped_names = [name for name, item in functions.items() if item.__annotations__["return"] in (typing.Any, "Any")]
    # `Pipeline` is in a lower layer than the result classes, so it cannot import them for its annotation.
    assert untyped_names == ["ct.Pipeline.run"]


def test_main_entry_points_have_examples():
    assert [name for name in MAIN_ENTRY_POINTS if ">>>" not in inspect.getdoc(PUBLIC_OBJECTS[f"ct.{name}"])] == []


@pytest.mark.parametrize("name", DOCSTRINGS_WITH_EXAMPLES)
def test_docstring_example_passes_doctest(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"ct": ct, "np": np, "pd": pd, "xr": xr}
    example = doctest.DocTestParser().get_doctest(DOCSTRINGS_WITH_EXAMPLES[name], namespace, name, None, 0)
    report = []
    result = doctest.DocTestRunner(verbose=False).run(example, out=report.append)
    assert not result.failed, "".join(report)
