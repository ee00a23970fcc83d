"""The Gaussian kernel: equation 18 of the VSA paper."""

from typing import ClassVar, Literal, Self, final

import attrs
import numpy as np

import chronotope as ct
from chronotope import toolkit
from chronotope_kernels.max_slope_bandwidth import compute_slope_curve, draw_tuning_sample, find_max_slope

Bandwidth = float | Literal["auto", "max-slope"]
check_bandwidth = ct.validators.positive("auto", "max-slope")


class UnfittedKernel(ct.Kernel):
    """Base class of kernel settings, from which `fit` makes a kernel with numeric parameters."""

    def block(self, rows: ct.Points, columns: ct.Points) -> ct.Array:
        kernel = self.fit(columns).calibrate(columns, len(columns), np.random.default_rng(0))
        return kernel.block(kernel.prepare(rows), kernel.prepare(columns))


@attrs.frozen(kw_only=True, eq=False)
class RadialKernel(ct.Kernel):
    """Base class of fitted kernels that have a bandwidth."""

    bandwidth: float
    automatic: bool = False
    """Whether the solver may still tune `bandwidth`."""
    curve: ct.Array | None = None
    """The result of `compute_slope_curve`, if the max-slope rule gave the initial bandwidth."""

    def wider(self, factor: float) -> Self:
        return attrs.evolve(self, bandwidth=self.bandwidth * factor)

    @property
    def tunable(self) -> bool:
        return self.automatic

    def fixed(self) -> Self:
        return attrs.evolve(self, automatic=False)

    def diagnostics(self) -> toolkit.Facts:
        if self.curve is None:
            return {"bandwidth": self.bandwidth}
        return {"bandwidth": self.bandwidth, "slope_curve": self.curve}


@final
@attrs.frozen(kw_only=True, eq=False)
class FittedGaussian(RadialKernel):
    """The kernel exp(−d²/ε) with a numeric bandwidth ε."""

    def block(self, rows: ct.Points, columns: ct.Points) -> ct.Array:
        return ct.gaussian(rows, columns, 1 / self.bandwidth)

    def diagnostics(self) -> toolkit.Facts:
        if self.curve is None:
            return super().diagnostics()
        _, dimension = find_max_slope(self.curve)
        return super().diagnostics() | {"dimension": dimension}


@final
@attrs.frozen(kw_only=True)
class Gaussian(UnfittedKernel):
    """The Gaussian kernel exp(−d²/ε), where d² is the mean squared difference between two windows.

    It is equation 18 of the VSA paper.

    Parameters
    ----------
    bandwidth
        The bandwidth ε, in the squared units of the field as it is decomposed. `"max-slope"` takes the one at which the
        kernel's sum rises most steeply, on logarithmic axes. `"auto"` widens that until the leading modes are spread
        out and repeat on another sample.
    """

    fitted_class: ClassVar[type[ct.Kernel] | None] = FittedGaussian

    bandwidth: Bandwidth = attrs.field(default="auto", validator=check_bandwidth)

    def fit(self, points: ct.Points) -> FittedGaussian:
        if not isinstance(self.bandwidth, str):
            return FittedGaussian(bandwidth=self.bandwidth)
        curve = compute_slope_curve(draw_tuning_sample(points))
        bandwidth, _ = find_max_slope(curve)
        return FittedGaussian(bandwidth=bandwidth, automatic=self.bandwidth == "auto", curve=curve)
