"""Chronotope finds patterns in data that vary in space and time.

The public names are listed in `__init__.pyi`. Each is imported on first use, so that naming the
components, or asking the command line for help, loads no NumPy.
"""

import lazy_loader

__version__ = "0.3.0.dev0"

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
