"""Coherent sets of trajectories, and particle advection."""
