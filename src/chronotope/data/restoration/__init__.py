"""Denoising and gap filling, by mixtures of Gaussians over patches in space and time."""
