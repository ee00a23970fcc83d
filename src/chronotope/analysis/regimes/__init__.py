"""Regimes: the coherent sets of the patches of a field, and their description."""
