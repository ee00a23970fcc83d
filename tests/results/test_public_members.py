"""A result exposes only the members that the reference documents."""

import ast
import re

import pytest

import chronotope as ct
from samples import ROOT

TEMPLATE = (ROOT / "docs" / "_templates" / "autosummary" / "class.rst").read_text()
DOCUMENTED_MEMBERS = ast.literal_eval(
    " ".join(re.search(r"set results = (\{.*?\}) -%", TEMPLATE, re.DOTALL)[1].split())
)


def list_public_members(cls):
    return {name for name in dir(cls) if not name.startswith("_")}


def list_documented_members(cls):
    """Return the members on the reference pages of `cls` and its bases. The page of `Result` lists all of its own."""
    pages = [DOCUMENTED_MEMBERS.get(base.__name__, "") for base in cls.__mro__]
    return {name for page in pages for name in page.split()} | list_public_members(ct.Result)


@pytest.mark.parametrize("name", DOCUMENTED_MEMBERS)
def test_result_class_has_exactly_its_documented_members(name):
    cls = getattr(ct, name)
    assert list_public_members(cls) == list_documented_members(cls)


def test_result_base_class_has_only_methods_and_properties_with_docstrings():
    assert [name for name in list_public_members(ct.Result) if not getattr(ct.Result, name).__doc__] == []
