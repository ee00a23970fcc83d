"""Entry point of the `chronotope` command. `--help` does not import NumPy, so it responds quickly."""

import atexit
import gc
import io
import os
import signal
import sys
import threading
import warnings

from chronotope.base.errors import ChronotopeError, ChronotopeWarning
from chronotope.cli.commands import app

SIGINT_EXIT_CODE = 130


def _handle_interrupt(*_: object) -> None:
    """Raise KeyboardInterrupt, so that stack unwinding removes partial files, and force an exit after one second.

    The forced exit is needed because a callback from C, as in numba, can suppress the exception.
    """
    sys.unraisablehook = lambda _: None
    threading.Timer(1, os._exit, [SIGINT_EXIT_CODE]).start()
    raise KeyboardInterrupt


def main() -> None:
    """Run a command, and report a user error as one message without a traceback."""
    # The encoding of a Windows console or pipe may not cover a variable's name or the Greek letters of a summary.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Imports create half a million long-lived objects. Scanning them for reference cycles, during the imports and at
    # exit, takes a tenth of a job's run time.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    warnings.simplefilter("always", ChronotopeWarning)
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, _handle_interrupt)
    try:
        app(windows_expand_args=False)
    except ChronotopeError as error:
        sys.exit(f"Error: {error}")
    except MemoryError as error:
        sys.exit(f"Error: Out of memory. {error} Open the file with --chunks auto, or take a smaller region.")
    except OSError as error:
        sys.exit(f"Error: {error}")
    except SystemExit as exit_request:
        if exit_request.code == SIGINT_EXIT_CODE:
            # After Ctrl-C, do not wait for the tiles that are still running.
            if sys.stderr:
                sys.stderr.flush()
            os._exit(SIGINT_EXIT_CODE)
        raise
