"""The `--verbose` option: records of the `chronotope` logger on standard error."""

import contextlib
import logging
import sys
from collections.abc import Iterator


class _ProgressSafeHandler(logging.Handler):
    """A handler that writes each record to standard error as one line, and redraws any progress bar below it."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        try:
            tqdm.write(" ".join(record.getMessage().splitlines()), file=sys.stderr)
        except Exception:
            # By the convention of `logging`, a failure to log does not stop the program.
            self.handleError(record)


@contextlib.contextmanager
def log_to_stderr() -> Iterator[None]:
    """Write the records of the `chronotope` logger, from level INFO, to standard error within a `with` block."""
    logger = logging.getLogger("chronotope")
    handler = _ProgressSafeHandler(logging.INFO)
    previous_level = logger.level
    previous_propagate = logger.propagate
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    # A root handler that a plugin or a library installs would write each record a second time.
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
        logger.propagate = previous_propagate
