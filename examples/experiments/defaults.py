"""Runs VSA with default settings on many fields: `python defaults.py [OUTPUT [DATA]] [--quick]`.

One table says what VSA chose. The other says how much added noise its reconstruction removes, beside linear rivals.
"""

import sys
import warnings
from pathlib import Path

import attrs
import fields
import numpy as np
import pandas as pd
import xarray as xr
from report import write_table
from scipy.ndimage import gaussian_filter

import chronotope as ct

DEFAULT_DATA_DIRECTORY = Path(__file__).resolve().parents[3] / "shared" / "data"
NOISE_LEVEL = 0.5
"""The standard deviation of the added noise, relative to that of the clean field."""
BLUR_WIDTHS = (0, 0.4, 0.5, 0.7, 1, 1.4, 2, 2.8, 4, 5.6)
"""The widths, in samples and in cells, among which the Gaussian blur takes the best."""
DENOISING_FIELDS = {
    "Kuramoto–Sivashinsky": fields.simulate_kuramoto_sivashinsky,
    "pulses": fields.simulate_pulses,
    "vortex": fields.simulate_vortex,
    "spiral turbulence": fields.simulate_spiral_turbulence,
    "shocks": fields.simulate_shocks,
    "white noise": lambda: np.random.default_rng(0).standard_normal((1000, 32)),
}


def compute_static_fraction(modes):
    """Return the largest fraction of variance in the time mean, over the three leading `modes` (mode, time, *space)."""
    leading_modes = modes[:3]
    static_variance = leading_modes.mean(modes.dims[1]).var(modes.dims[2:])
    return float((static_variance / leading_modes.var(modes.dims[1:])).max())


def to_labelled_field(data):
    """Convert `data` to a field that holds a DataArray with time as its first dimension."""
    field = data if isinstance(data, ct.Field) else ct.Field(data)
    values = field.data
    if not isinstance(values, xr.DataArray):
        space_dims = "yx"[3 - values.ndim :]
        values = xr.DataArray(values, dims=["time", *space_dims])
    time_dim = "t" if "t" in values.dims else "time"
    return attrs.evolve(field, data=values.transpose(time_dim, ...))


def describe_defaults(field):
    """Return what default VSA chose for `field`, and the statistics of its modes."""
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.simplefilter("always", ct.ChronotopeWarning)
        result = ct.decompose(field)
    diagnostics = result.diagnostics
    preprocessing_steps = [
        diagnostics["anomalies"],
        "standardized" if diagnostics["standardized"] else None,
        diagnostics["rescale"],
    ]
    return {
        "chose": ", ".join(filter(None, preprocessing_steps)),
        "static": round(compute_static_fraction(result.modes), 2),
        "participation": round(float(diagnostics["participation"].min()), 2),
        "linear": round(float(diagnostics["linear_fraction"][:3].median()), 2),
        "warnings": sum(issubclass(warning.category, ct.ChronotopeWarning) for warning in caught_warnings),
    }


def compute_denoising_errors(clean):
    """Add noise to `clean` (time, *space), and return each method's error relative to the deviation of `clean`."""
    clean = np.asarray(clean, float)
    noisy = clean + NOISE_LEVEL * clean.std() * np.random.default_rng(1).standard_normal(clean.shape)

    def compute_error(estimate):
        return round(float(np.sqrt(np.mean((np.asarray(estimate) - clean) ** 2)) / clean.std()), 3)

    vsa = ct.decompose(noisy)
    # A linear filter has at most as many modes as its window has samples.
    linear_mode_count = min(len(vsa.eigenvalues), vsa.diagnostics["delays"])
    linear_vsa = ct.decompose(noisy, kernel="covariance", normalizer="none", n_modes=linear_mode_count)
    blurs = (
        gaussian_filter(noisy, [time_width] + [space_width] * (clean.ndim - 1))
        for time_width in BLUR_WIDTHS
        for space_width in BLUR_WIDTHS
    )
    return {
        "VSA": compute_error(vsa.reconstruct()),
        "linear VSA": compute_error(linear_vsa.reconstruct()),
        "POD": compute_error(ct.decompose(noisy, "pod").reconstruct()),
        "best blur": min(map(compute_error, blurs)),
    }


def tabulate_fields(sources, evaluate):
    """Return a table with a row of `evaluate(data)` for each of the `sources`, which load the data by name."""
    rows = []
    for name, load_data in sources.items():
        rows.append({"field": name, **evaluate(load_data())})
        print(rows[-1], file=sys.stderr, flush=True)
    return pd.DataFrame(rows)


def main():
    arguments = [argument for argument in sys.argv[1:] if argument != "--quick"]
    output_directory = Path(arguments[0] if arguments else "out/defaults")
    data_directory = Path(arguments[1]) if len(arguments) > 1 else DEFAULT_DATA_DIRECTORY
    sources = fields.make_public_readers(data_directory) | fields.TUNING_FIELDS | fields.HELD_OUT_FIELDS
    denoising_sources = dict(DENOISING_FIELDS)
    if (olr_path := data_directory / "olr_equatorial_hovmoller.nc").exists():
        denoising_sources["equatorial OLR"] = lambda: ct.read(olr_path)
    if "--quick" in sys.argv:
        sources = denoising_sources = {"wake": lambda: fields.simulate_wake()[:120, ::3, ::3]}
    write_table(output_directory / "denoising", tabulate_fields(denoising_sources, compute_denoising_errors))
    choices = tabulate_fields(sources, lambda data: describe_defaults(to_labelled_field(data)))
    write_table(output_directory / "defaults", choices)


if __name__ == "__main__":
    main()
