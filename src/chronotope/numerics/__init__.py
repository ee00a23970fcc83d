"""Numerical building blocks on unlabelled arrays: delay windows, distances, tiled products and operators."""
