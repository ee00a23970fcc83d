"""Conformance check for forecasters."""

import attrs
import numpy as np

import chronotope as ct
from chronotope import toolkit
from chronotope.numerics.arrays import Array
from chronotope.storage.codec import can_save
from chronotope.testing.laws import assert_law, check_component_class, is_close, register_temporarily

LEAD_COUNT = 6
"""Number of steps to forecast."""
MAX_HISTORY_LENGTH = 8
"""Value of `memory` that is passed to `Forecaster.fit`."""
HELD_OUT_TIMES = slice(100, 140)
"""Time indices that are excluded from the training data."""


def _make_forecast_data() -> toolkit.Past:
    time, x = np.ogrid[:240, :6]
    values = np.sin(0.4 * time - np.pi * x / 3) + 0.1 * np.random.default_rng(0).standard_normal((240, 6))
    return ct.decompose(values, "mssa", delays=3, n_modes=3, progress=False).past()


def _perturb_times(data: toolkit.Past, times: slice) -> toolkit.Past:
    """Return a copy of `data` with noise added to its values at `times`."""
    values = data.values.copy()
    values[times] += np.random.default_rng(1).standard_normal(values[times].shape)
    return attrs.evolve(data, values=values)


def check_forecaster(forecaster: ct.Forecaster) -> None:
    """Check that a forecaster is deterministic, can be saved, and uses neither held-out times nor the future.

    Parameters
    ----------
    forecaster
        An instance of the forecaster, which is fitted on a small noisy wave.
    """
    check_component_class(forecaster, ct.Forecaster)
    past = _make_forecast_data()
    origins = np.array([20, 150, 200])
    present = past.present.copy()
    present[HELD_OUT_TIMES] = False
    training = attrs.evolve(past, present=present)

    def refit_forecast(data: toolkit.Past) -> Array:
        return forecaster.fit(data, LEAD_COUNT, MAX_HISTORY_LENGTH).predict(past, origins, LEAD_COUNT)

    rule = forecaster.fit(training, LEAD_COUNT, MAX_HISTORY_LENGTH)
    assert_law(type(rule) is forecaster.fitted_class, forecaster, "`fit` returns its `fitted_class`")
    with register_temporarily("forecaster", forecaster):
        assert_law(
            can_save(rule), forecaster, "its rule's fields are scalars, arrays or rules, so that it can be saved"
        )
    assert_law(1 <= rule.span <= MAX_HISTORY_LENGTH, forecaster, "its `span` is from 1 to `memory`")

    forecast = np.asarray(rule.predict(past, origins, LEAD_COUNT))
    assert_law(
        forecast.shape == (LEAD_COUNT, 3, 6, 1), forecaster, "a forecast is shaped (lead, origin, site, channel)"
    )
    assert_law(np.isfinite(forecast).all(), forecaster, "a forecast is finite")
    assert_law(len(rule.choices(LEAD_COUNT)) == LEAD_COUNT, forecaster, "`choices` returns one name for each lead")
    assert_law(is_close(refit_forecast(training), forecast), forecaster, "the same training data give the same rule")
    ignores_held_out = is_close(refit_forecast(_perturb_times(training, HELD_OUT_TIMES)), forecast)
    assert_law(ignores_held_out, forecaster, "it learns nothing from times that are not present")

    single_forecast = rule.predict(past, origins[1:2], LEAD_COUNT - 1)
    is_independent = is_close(single_forecast, forecast[:-1, 1:2])
    assert_law(is_independent, forecaster, "a forecast does not depend on the other origins, or on later leads")
    after_window = slice(origins[1] + 1, None)
    before_window = slice(origins[1] + 1 - rule.span)
    for times in (after_window, before_window):
        perturbed_forecast = rule.predict(_perturb_times(past, times), origins[1:2], LEAD_COUNT - 1)
        is_unchanged = is_close(perturbed_forecast, single_forecast)
        assert_law(is_unchanged, forecaster, "a forecast reads only the `span` samples that end at its origin")
