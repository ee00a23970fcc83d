"""Adapt the docstrings, which are written as plain text, to autodoc."""

import ast
import inspect
import pkgutil
import re
import sys

from numpydoc.numpydoc import mangle_signature
from sphinx.application import Sphinx
from sphinx.pycode import ModuleAnalyzer

import chronotope as ct

CODE_OR_MARKUP_PATTERN = re.compile(r"(`+[^`]*`+)|((?<=[ (])\*(?=\w+[,)])|\|(?=\S))")
"""Group 1 is inline code. Group 2 is a character to escape: the `*` of a shape (mode, *space), or a modulus bar."""
CLASS_NAMES = "|".join(name for name in ct.__all__ if name[0].isupper())
PUBLIC_NAME_PATTERN = re.compile(rf"(?<![`:])`(?:ct\.(\w+)|({CLASS_NAMES}))`(?!`)")
"""This matches a name such as `ct.read`, or a public class with or without the prefix `ct.`."""


def format_link(match: re.Match[str]) -> str:
    return f":py:obj:`{match[0].strip('`')} <chronotope.{match[1] or match[2]}>`"


def add_markup(app: Sphinx, what: str, name: str, value: object, options: object, lines: list[str]) -> None:
    """Escape reStructuredText characters and link public names in `lines`, except in doctest input."""
    for index, line in enumerate(lines):
        if not line.lstrip().startswith((">>>", "...")):
            escaped = CODE_OR_MARKUP_PATTERN.sub(lambda match: match[1] or "\\" + match[2], line)
            lines[index] = PUBLIC_NAME_PATTERN.sub(format_link, escaped)


def describe_constant(app: Sphinx, what: str, name: str, value: object, options: object, lines: list[str]) -> None:
    """Read the docstring of a constant or a type alias from its defining module, which autodoc does not search."""
    if what not in ("data", "function"):
        return
    attribute_name = name.rpartition(".")[2]
    for module_name, module in list(sys.modules.items()):
        if module_name.startswith("chronotope.") and vars(module).get(attribute_name) is value:
            attribute_docs = ModuleAnalyzer.for_module(module_name).find_attr_docs()
            lines[:] = attribute_docs.get(("", attribute_name), lines)


def describe_slot(app: Sphinx, what: str, name: str, value: object, options: object, lines: list[str]) -> None:
    """Read the docstring of a cached property from the source, because attrs replaces the property with a slot."""
    if what != "attribute" or any(lines):
        return
    class_name, _, member_name = name.rpartition(".")
    for base in pkgutil.resolve_name(class_name).__mro__:
        if base.__module__.startswith("chronotope"):
            class_node = ast.parse(inspect.getsource(base)).body[0]
            for node in class_node.body:
                if isinstance(node, ast.FunctionDef) and node.name == member_name and not any(lines):
                    lines[:] = (ast.get_docstring(node) or "").splitlines()


def setup(app: Sphinx) -> None:
    app.setup_extension("numpydoc")
    app.connect("autodoc-process-docstring", describe_constant, priority=100)
    app.connect("autodoc-process-docstring", describe_slot, priority=100)
    app.connect("autodoc-process-docstring", add_markup, priority=600)
    # numpydoc would give a type alias the signature of its class, which autodoc rejects.
    for listener in list(app.events.listeners["autodoc-process-signature"]):
        if listener.handler is mangle_signature:
            app.disconnect(listener.id)
