"""Loggers for automatic choices, which report a repeated or trial fit at a lower level."""

import contextlib
import logging
from collections.abc import Iterator
from contextvars import ContextVar

_is_demoted: ContextVar[bool] = ContextVar("is_demoted", default=False)


def _demote_record(record: logging.LogRecord) -> bool:
    if not _is_demoted.get() or record.levelno != logging.INFO:
        return True
    record.levelno = logging.DEBUG
    record.levelname = logging.getLevelName(logging.DEBUG)
    return logging.getLogger(record.name).isEnabledFor(logging.DEBUG)


def get_logger(name: str) -> logging.Logger:
    """Get a logger on which to report automatic choices at `INFO`.

    While Chronotope repeats a fit, as for a jackknife, the logger lowers those records to `DEBUG`.

    Parameters
    ----------
    name
        The logger's name. `--verbose` shows those under `chronotope`, such as `"chronotope.kernel"`.

    Returns
    -------
    logging.Logger
        The standard library's logger of that name.
    """
    logger = logging.getLogger(name)
    logger.addFilter(_demote_record)
    return logger


@contextlib.contextmanager
def demote_logs() -> Iterator[None]:
    """Lower the `INFO` records of the current thread to `DEBUG` within a `with` block."""
    token = _is_demoted.set(True)
    try:
        yield
    finally:
        _is_demoted.reset(token)
