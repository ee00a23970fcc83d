"""Real trajectories, velocity fields and molecular dynamics. A test is skipped if its data file is absent."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from deeptime.markov import TransitionCountEstimator
from deeptime.markov.msm import MaximumLikelihoodMSM
from numpy.testing import assert_allclose

import chronotope as ct
from samples import get_data_file


def test_two_agulhas_rings_and_one_cyclone_stay_compact_for_90_days():
    velocity = ct.read(get_data_file("agulhas_velocity.mat"), ["UT", "VT"])
    initial_positions = np.mgrid[-4:6:0.15, -34:-28:0.15].reshape(2, -1).T
    trajectories = ct.advect(velocity, initial_positions, np.arange(0, 91, 5), units="degrees/day")
    eddies = ct.decompose(trajectories).partition()
    assert eddies.radii.shape[0] == 3
    assert np.all(eddies.radii < 1.2 * eddies.radii[:, 0])

    # The root-mean-square radius of a disc is √(area / 2π).
    cell_areas = (0.15 * 111.2) ** 2 * np.cos(np.radians(initial_positions[:, 1]))
    eddy_areas = np.bincount(eddies.present + 1, cell_areas)[1:, None]
    assert np.all(eddies.radii < 1.3 * np.sqrt(eddy_areas / (2 * np.pi)))

    # Each eddy rotates faster than 90% of the domain: the rings anticlockwise, and the cyclone clockwise.
    initial_velocity = velocity.isel(time=0)
    vorticity = initial_velocity["VT"].differentiate("lon") - initial_velocity["UT"].differentiate("lat")
    vorticity = vorticity.sel(lon=slice(-4, 6), lat=slice(-34, -28))
    centres = (initial_positions[eddies.present == label].mean(axis=0) for label in range(3))
    cyclone_vorticity, *ring_vorticities = sorted(vorticity.interp(lon=lon, lat=lat) for lon, lat in centres)
    assert cyclone_vorticity < vorticity.quantile(0.1)
    assert min(ring_vorticities) > vorticity.quantile(0.9)


@pytest.mark.long
def test_cli_decomposes_parcels_output_with_default_options(shell):
    process = shell("decompose", get_data_file("parcels.zarr"))
    assert "100 particles, on a sphere" in process.stdout
    assert "61 times from 2022-10-12 18:00:00" in process.stdout


def test_read_preserves_parcels_positions_and_times():
    trajectories = ct.read(get_data_file("parcels.zarr"))
    expected = xr.open_zarr(get_data_file("parcels.zarr"))
    assert trajectories.sphere
    assert_allclose(trajectories.positions, np.dstack([expected["lon"], expected["lat"]]))
    assert np.array_equal(trajectories.times, expected["time"][0])


@pytest.mark.parametrize("lag", [2, 10])
def test_alanine_dipeptide_slow_timescales_match_deeptime(lag):
    angles = pd.read_csv(get_data_file("alanine_dipeptide_phi_psi.csv"))[["phi", "psi"]].to_numpy()
    bin_indices = ((angles / (2 * np.pi) + 0.5) * 12).astype(int) % 12
    states = bin_indices @ [12, 1]
    counts = TransitionCountEstimator(lag, "sliding").fit_fetch(states).submodel_largest()
    for reversible in (False, True):
        eigenvalues = MaximumLikelihoodMSM(reversible=reversible).fit_fetch(counts).eigenvalues(3)[1:]
        actual = ct.timescales(states, [lag], n_modes=2, reversible=reversible).timescales[0]
        assert_allclose(actual, -lag / np.log(np.abs(eigenvalues)), rtol=0.05)

    timescales = ct.decompose(angles, "coherent-sets", lag=lag, period=2 * np.pi).timescales[:2]
    expected = -lag / np.log(np.abs(eigenvalues))
    # The states from k-means are not these boxes, which matters most for the slowest set: it is entered once.
    assert np.all(np.abs(timescales / expected - 1) < [0.3, 0.1])
