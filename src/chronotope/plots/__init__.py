"""Figures. Each function returns a matplotlib figure, which `savefig` writes and a notebook shows.

The names are listed in `__init__.pyi`. Each is imported on first use, which defers the import of matplotlib.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
