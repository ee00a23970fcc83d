"""Allow a gallery page to exit early, which it does when it cannot download its public data."""

import sys
import textwrap
from typing import Any

from sphinx.application import Sphinx
from sphinx_gallery import gen_rst
from sphinx_gallery.py_source_parser import Block

SKIPPED_WARNING = """
.. warning::

   The rest of this example was skipped when the site was built, because its public data could not be fetched.

::

"""

execute_code_block = gen_rst.execute_code_block


def execute_or_skip_block(
    compiler: object, block: Block, example_globals: object, script_variables: dict[str, Any], *settings: object
) -> str:
    """Execute `block`, and skip the rest of its page if it calls `sys.exit(0)`.

    If `SystemExit` were not caught, it would end the whole build with a successful exit status.
    """
    captured_stdout = sys.stdout
    try:
        return execute_code_block(compiler, block, example_globals, script_variables, *settings)
    except SystemExit as system_exit:
        if system_exit.code:
            raise
        # This also excludes the page from the cache, so that the next build retries it.
        script_variables["execute_script"] = False
        return SKIPPED_WARNING + textwrap.indent(captured_stdout.output.getvalue(), "   ") + "\n"


def setup(app: Sphinx) -> None:
    gen_rst.execute_code_block = execute_or_skip_block
