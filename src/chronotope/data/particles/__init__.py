"""Particle inputs: position pairs and trajectories."""
