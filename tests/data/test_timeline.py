"""Tests of the distinction between even and uneven time steps."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import chronotope as ct

RNG = np.random.default_rng(0)
MONTHS = pd.date_range("1990", periods=300, freq="MS")
DAYS = pd.date_range("1990", periods=3000)
EVEN_TIMES = {
    "months": MONTHS,
    "summer months": MONTHS[MONTHS.month.isin([6, 7, 8])],
    "half months": DAYS[DAYS.day.isin([1, 15])],
    "dekads": DAYS[DAYS.day.isin([1, 11, 21])],
    "eight-day composites": DAYS[DAYS.day_of_year % 8 == 1],
    "business days": pd.bdate_range("1990", periods=300),
    "rounded decimal years": np.round(1990 + (np.arange(300) + 0.5) / 12, 2),
    "float32": np.arange(3000, dtype=np.float32) * np.float32(0.1),
    "missing rows": np.flatnonzero(RNG.random(400) < 0.7),
    "restarts": np.arange(300) + 7.5 * (np.arange(300) // 40),
}
UNEVEN_TIMES = {
    "step change of 5%": np.cumsum(np.repeat([1, 1.05], 150)),
    "step change of 50%": np.cumsum(np.repeat([1, 1.5], [200, 100])),
    "growing step": np.cumsum(np.linspace(1, 1.3, 300)),
    "jitter": np.arange(300) + RNG.uniform(-0.3, 0.3, 300),
    "Poisson": np.cumsum(RNG.exponential(size=300)),
}


def make_field(times):
    values = np.random.default_rng(1).standard_normal((len(times), 3))
    return xr.DataArray(values, {"time": times}, ("time", "x"))


@pytest.mark.parametrize("name", [*EVEN_TIMES, *UNEVEN_TIMES])
def test_has_even_steps_allows_calendars_and_missing_rows(name):
    _, layout = ct.Field(make_field((EVEN_TIMES | UNEVEN_TIMES)[name])).strip()
    assert layout.timeline.has_even_steps == (name in EVEN_TIMES)


@pytest.mark.parametrize("name", UNEVEN_TIMES)
@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("spod", {}),
        ("mssa", {"delays": 5}),
        ("mssa", {}),
        ("vsa", {}),
        ("dmd", {"algorithm": "exact"}),
        ("dmd", {"algorithm": "subspace"}),
    ],
)
def test_method_that_needs_even_steps_rejects_uneven_times(name, method, options):
    with pytest.raises(ct.ChronotopeError, match=r"needs even time steps.*Interpolate"):
        ct.decompose(make_field(UNEVEN_TIMES[name]), method, **options)


@pytest.mark.parametrize(("step_days", "yearly_count"), [(7, 53), (8, 46), (10, 37), (16, 23)])
def test_last_composite_of_year_is_one_step(step_days, yearly_count):
    times = DAYS[(DAYS.day_of_year % step_days == 1) & (DAYS.year < 1998)]
    timeline = ct.Field(make_field(times.delete(100))).strip()[1].timeline
    assert np.flatnonzero(~timeline.is_consecutive).tolist() == [0, 100]
    assert timeline.cadence.step == pytest.approx(365.25 / yearly_count, rel=0.003)
