"""Tests of the figures of results and forecasts."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.text import Text
from numpy.testing import assert_allclose

import chronotope as ct
from samples import fit_small_decomposition, make_sst_field, make_wave_field


def test_user_text_is_escaped_in_figures_and_html():
    markup = r"$\bad{$ <script>"
    data = xr.DataArray(make_wave_field(40, 2), {"site": [markup, "b"]}, ("time", "site"), markup, {"units": markup})
    for method in ("vsa", "pod"):
        figure = fit_small_decomposition(data, method, n_modes=2).plot()
        figure.draw_without_rendering()
        assert any(r"\$\bad{\$" in text.get_text() for text in figure.findobj(Text))

    data = data.assign_coords(time=("time", np.arange(40), {"units": markup}))
    html = fit_small_decomposition(data, "mssa").koopman()._repr_html_()
    assert "&lt;script&gt;" in html
    assert "<script>" not in html


def test_maps_are_centred_on_zero_and_labelled_with_units_and_dates(tmp_path):
    result = fit_small_decomposition(ct.Field(make_sst_field(), anomalies="mean"), "vsa")
    figure = result.plot()
    images = [image for axes in figure.axes for image in axes.images]
    assert len(images) == 4
    assert all(image.norm.vmin == -image.norm.vmax for image in images)

    figure.draw_without_rendering()
    labels = {text.get_text() for text in figure.findobj(Text)}
    assert {"sst (K)", "30°N", "20°E"} <= labels
    assert any(label.startswith("anomalies, 200") for label in labels)

    ct.plots.animate(result, frames=3).save(tmp_path / "mode.gif", writer="pillow")
    assert (tmp_path / "mode.gif").read_bytes().startswith(b"GIF")

    bandwidth_lines = ct.plots.bandwidth_curve(result).axes[0].lines
    assert result.diagnostics["bandwidth"] in [line.get_xdata()[0] for line in bandwidth_lines]
    spectrum_line = ct.plots.spectrum(result).axes[0].lines[0]
    assert_allclose(spectrum_line.get_xydata()[:, 1], result.eigenvalues)


@pytest.mark.filterwarnings("error:constrained_layout")
@pytest.mark.parametrize(
    "data",
    [
        make_wave_field(30, 24).reshape(30, 2, 3, 4),
        make_wave_field(30, 1),
        pd.DataFrame(make_wave_field(30, 3), [f"run {n}" for n in range(30)]),
    ],
    ids=type,
)
def test_plots_accept_volume_single_site_and_table_fields(method, data):
    result = fit_small_decomposition(data, method, n_modes=1)
    for figure in (result.plot(), result.koopman().plot(), ct.plots.forecast(result.forecast(None, 2))):
        figure.draw_without_rendering()
        assert any(axes.images or axes.lines for axes in figure.axes)


def test_map_of_ensemble_forecast_shows_the_anomaly():
    ensemble = fit_small_decomposition(make_sst_field(), "pod").forecast(None, 2, "persistence", members=3)
    assert ct.plots.forecast(ensemble).axes[0].get_title() == "forecast anomaly at lead 2"


def test_vsa_overview_draws_modes_in_line_with_the_field_and_each_waveform():
    time, x = np.ogrid[:120, :16]
    field = np.exp(-(((x - 0.53 * time) % 16 - 8) ** 2) / 4)
    result = ct.decompose(field, delays=15, n_modes=2)
    by_title = {axes.get_title().split(":")[0]: axes for axes in result.plot().axes}
    drawn_field, *drawn_modes = (
        by_title[title].images[0].get_array().ravel() for title in ("field", "mode 1", "mode 2")
    )
    # The even mode is the pulse at the window's centre. Labelled by its newest sample, it would trail by a pulse width.
    assert max(abs(np.corrcoef(drawn_field, mode)[0, 1]) for mode in drawn_modes) > 0.9
    for number in (1, 2):
        curve = by_title[f"waveform {number}"].lines[-1]
        np.testing.assert_array_equal(curve.get_xdata(), np.arange(-7, 8))
        np.testing.assert_array_equal(curve.get_ydata(), result.waveforms.sel(mode=number)[::-1])
