"""Chronotope's methods for scikit-learn, which is imported only once one of them is used."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
