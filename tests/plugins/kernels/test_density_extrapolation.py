"""Tests for the scaled Gaussian kernel on windows that are quieter than any in its training data."""

import numpy as np
import pytest

import chronotope as ct


@pytest.mark.long
def test_model_of_noisy_data_rebuilds_cleaner_data_with_less_error():
    heading = 0.5 + np.cumsum(np.random.default_rng(3).normal(0, 0.05, 360))
    path = np.cumsum(0.5 * np.exp(1j * heading))[:, None, None]
    y, x = np.ogrid[:32, :32]
    squared_radius = (((x - path.real + 16) % 32 - 16) ** 2 + ((y - path.imag + 16) % 32 - 16) ** 2) / 9
    clean = (1 - squared_radius) * np.exp(-squared_radius)
    noise = clean.std() * np.random.default_rng(0).standard_normal(clean.shape)
    result = ct.decompose((clean + 0.5 * noise)[:280])
    errors = [
        float(np.sqrt(np.mean((result.reconstruct(data=(clean + level * noise)[280:]) - clean[280:]) ** 2)))
        for level in (0, 0.25, 0.5)
    ]
    assert errors[0] < errors[1] < errors[2] < 0.35 * clean.std()
