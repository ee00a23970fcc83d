"""The file format of saved results, and its upgrades. Names are imported lazily, which defers importing netCDF4."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
