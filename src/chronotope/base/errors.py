"""User-facing errors and warnings."""

import difflib
import warnings
from collections.abc import Iterable

MAX_LISTED_CHOICES = 30
"""The maximum number of valid names that an error message lists."""


class ChronotopeError(ValueError):
    """An error that you can correct. The message states the value given, what is required, and a remedy."""


class GapsError(ChronotopeError):
    """Gaps and jumps in time exclude most of the windows. `prepare_with_auto_fill` responds by filling the gaps."""


class ConvergenceError(ChronotopeError):
    """An iteration or a discretization did not reach the requested accuracy."""


class ChronotopeWarning(UserWarning):
    """A result was returned with a caveat, which its diagnostics also record."""


def warn(message: str) -> None:
    """Issue a `ChronotopeWarning`."""
    warnings.warn(message, ChronotopeWarning, stacklevel=2)


def unknown(what: str, name: object, choices: Iterable[object]) -> ChronotopeError:
    """Create the error for a name that is not among the valid choices.

    Parameters
    ----------
    what
        The category of the name, such as `"sheet"`.
    name
        The invalid name.
    choices
        The valid names.

    Returns
    -------
    ChronotopeError
        An error that suggests the closest matches and lists the choices. The caller raises it.
    """
    valid_names = sorted(map(str, choices))
    close_matches = difflib.get_close_matches(str(name).lower(), valid_names)
    hint = f" Did you mean {' or '.join(map(repr, close_matches))}?" if close_matches else ""
    listing = ", ".join(valid_names[:MAX_LISTED_CHOICES])
    if len(valid_names) > MAX_LISTED_CHOICES:
        listing += ", …"
    return ChronotopeError(f"Unknown {what} {name!r}.{hint} Available: {listing or 'none'}.")
