"""The output of `chronotope plugins`: the summary and the parameters of each registered component."""

import inspect
import textwrap

import attrs

from chronotope.base.errors import ChronotopeError
from chronotope.base.registry import INTERFACES, get_registry


def _format_parameter(field: "attrs.Attribute[object]") -> str:
    default = field.default
    if isinstance(default, attrs.Factory):  # type: ignore[arg-type]
        if default.takes_self:  # type: ignore[attr-defined]
            return f"{field.alias}=…"
        return f"{field.alias}={default.factory()!r}"  # type: ignore[attr-defined]
    return str(field.alias) if default is attrs.NOTHING else f"{field.alias}={default!r}"


def _describe_class(cls: type) -> tuple[str, str]:
    """Return the summary line of `cls`, or of its nearest documented attrs base, and its parameters with defaults."""
    docstrings = (base.__doc__ for base in cls.__mro__ if attrs.has(base) and base.__doc__)
    summary = inspect.cleandoc(next(docstrings, "")).partition("\n")[0]
    parameters = ", ".join(_format_parameter(field) for field in attrs.fields(cls) if field.init)
    return summary, parameters


def format_catalogue(only_kind: str | None) -> str:
    """Format the list of the components of `only_kind`, or of every kind if it is None, and of any broken plugins."""
    lines = []
    kinds = [only_kind] if only_kind else INTERFACES
    indent = " " * 6
    for kind in kinds:
        lines.append(f"{kind}s")
        for name, entry in sorted(get_registry().get_entries(kind).items()):
            try:
                paragraphs = _describe_class(entry.load_class())
            except ChronotopeError as error:
                paragraphs = f"BROKEN: {error}", ""
            lines.append(f"  {name} ({entry.provider} {entry.version})")
            for paragraph in paragraphs:
                lines += textwrap.wrap(paragraph, 100, initial_indent=indent, subsequent_indent=indent)
    if get_registry().plugin_errors:
        lines.append("broken plugins")
        lines += [f"  {name}: {error}" for name, error in get_registry().plugin_errors.items()]
    return "\n".join(lines)
