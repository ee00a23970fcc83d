"""The variable-bandwidth Gaussian kernel, scaled by density and speed: equations 19 and 41–43 of the VSA paper."""

from typing import ClassVar, Literal, final

import attrs
import numpy as np
from scipy.special import logsumexp

import chronotope as ct
from chronotope import toolkit
from chronotope_kernels.density import (
    SmoothDensity,
    compute_exact_density,
    compute_sampled_density,
    compute_training_density,
    evaluate_smooth_density,
    find_resolvable_bandwidth,
    fit_smooth_density,
    sample_density_terms,
)
from chronotope_kernels.gaussian import Bandwidth, RadialKernel, UnfittedKernel, check_bandwidth
from chronotope_kernels.knn_density import compute_knn_density, compute_neighbour_slope_curve, compute_training_radii
from chronotope_kernels.max_slope_bandwidth import (
    TUNING_SAMPLE_SIZE,
    compute_slope_curve,
    draw_tuning_sample,
    find_max_slope,
    find_point_masses,
)

logger = toolkit.get_logger("chronotope.kernel")

MIN_RELATIVE_SPEED = 0.1
"""The floor on speed / mean speed. A stationary point, such as sea ice, would have s = 0 and resemble every other."""
MIN_DIMENSION_WITH_POINT_MASS = 4.0
"""The minimum m if the data contain a point mass. Its density is thousands of times that of the other points, so at
m = 1 the kernel cannot distinguish those: an isolated vortex is reconstructed with four times the error."""
MIN_BANDWIDTH_WITH_POINT_MASS = 0.05
"""The minimum ε₀ / mean d² if the data contain a point mass."""
MIN_REGULAR_POINTS = 32
"""Point masses are excluded from the max-slope rule only if at least this many other points remain."""


@final
@attrs.frozen(kw_only=True, eq=False)
class FittedScaledGaussian(RadialKernel):
    """The kernel exp(−s s′ d²/ε) with numeric parameters. `calibrate` estimates the density and the mean of s."""

    density_bandwidth: float
    dimension: float
    mean_speed: float | None
    """The mean speed of the training points, or None if s does not include the speed."""
    density: Literal["gaussian", "knn"] = "gaussian"
    """The estimator of the density."""
    terms: ct.Points | None = None
    """The points over which the density is summed."""
    least_density: float = 0.0
    """The minimum density in calibration, which is the floor for the exact density at new points."""
    smooth: SmoothDensity | None = None
    """A regression fit that replaces the sum when `terms` is None."""
    log_mean_scale: float = 0.0

    def block(self, rows: ct.Points, columns: ct.Points) -> ct.Array:
        return ct.gaussian(rows, columns, rows.values["scale"] / self.bandwidth, columns.values["scale"])

    def calibrate(self, points: ct.Points, budget: int, rng: np.random.Generator) -> "FittedScaledGaussian":
        if self.density == "knn":
            terms = points.with_values(radius=compute_training_radii(points))
            density = compute_knn_density(terms, self.density_bandwidth, self.dimension, terms)
            log_mean = self._compute_log_mean_scale(points, density)
            terms = terms.with_values(density=density)
            smooth = None
        elif budget >= len(points) or points.tabulated:
            density = compute_training_density(points, self.density_bandwidth)
            log_mean = self._compute_log_mean_scale(points, density)
            terms = points.with_values(density=density)
            smooth = None
        else:
            terms = sample_density_terms(points, self.density_bandwidth, budget, rng)
            probes = points.spread(TUNING_SAMPLE_SIZE, rng)
            large_sample = points.spread(4 * budget, rng)
            density = compute_sampled_density(terms, self.density_bandwidth, probes)
            smooth = fit_smooth_density(probes, density, self.density_bandwidth, rng)
            # The fit is cheap to average over a large sample, and the probes correct its bias.
            log_mean = self._compute_log_mean_scale(large_sample, evaluate_smooth_density(smooth, large_sample))
            probe_log_mean = self._compute_log_mean_scale(probes, density)
            fitted_probe_log_mean = self._compute_log_mean_scale(probes, evaluate_smooth_density(smooth, probes))
            log_mean += probe_log_mean - fitted_probe_log_mean
        return attrs.evolve(
            self, terms=terms, least_density=float(density.min()), smooth=smooth, log_mean_scale=log_mean
        )

    def rough(self) -> "FittedScaledGaussian":
        return self if self.smooth is None else attrs.evolve(self, terms=None)

    def prepare(self, points: ct.Points) -> ct.Points:
        if self.terms is None:
            assert self.smooth is not None, "`calibrate` must be called before `prepare`."
            density = evaluate_smooth_density(self.smooth, points)
        elif self.smooth is not None:
            density = compute_sampled_density(self.terms, self.density_bandwidth, points)
        elif "density" in self.terms.values and points.windows.tracks is self.terms.windows.tracks:
            density = self.terms.values["density"][self.terms.positions_of(points)]
        elif self.density == "knn":
            density = compute_knn_density(self.terms, self.density_bandwidth, self.dimension, points)
            density = np.maximum(density, self.least_density)
        else:
            density = np.maximum(compute_exact_density(self.terms, self.density_bandwidth, points), self.least_density)
        return points.with_values(scale=np.exp(self._compute_log_scales(points, density) - self.log_mean_scale))

    def _compute_log_scales(self, points: ct.Points, density: ct.Array) -> ct.Array:
        """Return log s at `points`, before division by the mean of s."""
        relative_speeds: ct.Array | float = 1.0
        if self.mean_speed:
            relative_speeds = np.maximum(points.speeds.astype(float) / self.mean_speed, MIN_RELATIVE_SPEED)
        return np.asarray(np.log(density * relative_speeds) / self.dimension)

    def _compute_log_mean_scale(self, points: ct.Points, density: ct.Array) -> float:
        return float(logsumexp(self._compute_log_scales(points, density), b=points.weights))

    def diagnostics(self) -> toolkit.Facts:
        return super().diagnostics() | {"density_bandwidth": self.density_bandwidth, "dimension": self.dimension}


@final
@attrs.frozen(kw_only=True)
class ScaledGaussian(UnfittedKernel):
    """A Gaussian kernel that narrows where the points are crowded or move fast, and the default of VSA and NLSA.

    It is exp(−s s′ d²/ε), where d² is the mean squared difference between two windows, and each point's scale s is
    (density · speed)^(1/m) over its mean. These are equations 19 and 41 to 43 of the VSA paper.

    Parameters
    ----------
    bandwidth
        The bandwidth ε, in the squared units of the field as it is decomposed. `"max-slope"` takes the one at which the
        kernel's sum rises most steeply, on logarithmic axes. `"auto"` widens that until the leading modes are spread
        out and repeat on another sample.
    density_bandwidth
        The bandwidth ε₀ of the estimate of the density, in the same units. `"auto"` is `"max-slope"`, widened on large
        data until a sample can measure the density.
    dimension
        The dimension m of the set that the points lie on. `"auto"` is twice the greatest slope, and at least 1.
    speed
        Whether s includes the speed, which is the root mean square change of a window in one step.
    density
        The estimator of the density. `"gaussian"` is equation 41. `"knn"` is that of the authors' code,
        Σ exp(−d²/(ε₀ r r′))/rᵐ, where r is the root mean square distance to a point's 7 nearest neighbours. Its ε₀ has
        no units and is never widened. It visits every pair of points, with any discretizer.
    neighbors
        With `density="knn"`, the max-slope rule sums only over pairs in which one point is among this many nearest to
        the other. Give the `sparse` discretizer the same `neighbors`, so that it keeps those pairs.

    Examples
    --------
    The kernel of the authors' script for the Kuramoto–Sivashinsky flow, for use with
    `discretizer={"name": "sparse", "neighbors": 1000}`:

    >>> kernel = ScaledGaussian(density="knn", neighbors=1000, bandwidth="max-slope", dimension=1, speed=False)
    """

    fitted_class: ClassVar[type[ct.Kernel] | None] = FittedScaledGaussian

    bandwidth: Bandwidth = attrs.field(default="auto", validator=check_bandwidth)
    density_bandwidth: Bandwidth = attrs.field(default="auto", validator=check_bandwidth)
    dimension: float | Literal["auto"] = attrs.field(default="auto", validator=ct.validators.positive("auto"))
    speed: bool = True
    density: Literal["gaussian", "knn"] = attrs.field(
        default="gaussian", validator=ct.validators.one_of("gaussian", "knn")
    )
    neighbors: int | None = attrs.field(default=None, validator=ct.validators.whole(2, None))

    def __attrs_post_init__(self) -> None:
        if self.neighbors is not None and self.density != "knn":
            raise ct.ChronotopeError(
                f'The kernel takes neighbors={self.neighbors} only with density="knn", but got '
                f'density="{self.density}". To truncate the kernel, give `neighbors` to the "sparse" discretizer.'
            )

    def fit(self, points: ct.Points) -> FittedScaledGaussian:
        if self.density == "knn":
            density_bandwidth, dimension = self._select_knn_parameters(points)
        else:
            density_bandwidth, dimension = self._select_density_parameters(points)
        kernel = FittedScaledGaussian(
            bandwidth=1.0 if isinstance(self.bandwidth, str) else self.bandwidth,
            density_bandwidth=density_bandwidth,
            dimension=dimension,
            mean_speed=float(points.weights @ points.speeds) if self.speed else None,
            density=self.density,
        )
        if not isinstance(self.bandwidth, str):
            return kernel
        rng = np.random.default_rng(0)
        if self.neighbors is None:
            calibrated = kernel.calibrate(toolkit.compressed(points), 2 * TUNING_SAMPLE_SIZE, rng)
            sample = calibrated.prepare(draw_tuning_sample(points))
            curve = compute_slope_curve(sample, sample.values["scale"].astype(sample.dtype))
        else:
            scales = kernel.calibrate(points, len(points), rng).prepare(points).values["scale"]
            curve = compute_neighbour_slope_curve(points, scales, self.neighbors)
        bandwidth, _ = find_max_slope(curve)
        return attrs.evolve(kernel, bandwidth=bandwidth, automatic=self.bandwidth == "auto", curve=curve)

    def _select_knn_parameters(self, points: ct.Points) -> tuple[float, float]:
        """Return ε₀ and m for `density="knn"`. The max-slope rule on d²/(r r′) gives whichever is not a number."""
        bandwidth = self.density_bandwidth
        dimension = self.dimension
        if not isinstance(bandwidth, str) and not isinstance(dimension, str):
            return bandwidth, dimension

        scales = 1 / compute_training_radii(points)
        if self.neighbors is None:
            sample = draw_tuning_sample(points)
            curve = compute_slope_curve(sample, scales[points.positions_of(sample)].astype(sample.dtype))
        else:
            curve = compute_neighbour_slope_curve(points, scales, self.neighbors)
        slope_bandwidth, slope_dimension = find_max_slope(curve)
        if isinstance(bandwidth, str):
            bandwidth = slope_bandwidth
            logger.info(
                "Selected density_bandwidth=%.3g: the slope of the kernel sum over %s neighbours peaks there at %.3g.",
                bandwidth,
                self.neighbors or "all",
                slope_dimension / 2,
            )
        if isinstance(dimension, str):
            dimension = max(slope_dimension, 1.0)
            logger.info(
                "Selected dimension=%.3g: twice the maximum slope of the kernel sum is %.3g, and the minimum is 1.",
                dimension,
                slope_dimension,
            )
        return bandwidth, dimension

    def _select_density_parameters(self, points: ct.Points) -> tuple[float, float]:
        """Return ε₀ and m. The max-slope rule gives whichever of the two is not set to a number."""
        bandwidth = self.density_bandwidth
        dimension = self.dimension
        if not isinstance(bandwidth, str) and not isinstance(dimension, str):
            return bandwidth, dimension

        sample = draw_tuning_sample(points)
        is_in_point_mass, mean_squared_distance = find_point_masses(sample)
        # A point mass would flatten the whole slope curve, so it is excluded.
        if np.sum(~is_in_point_mass) >= MIN_REGULAR_POINTS:
            sample = sample[~is_in_point_mass]
        sample = attrs.evolve(sample, weights=sample.weights / sample.weights.sum())
        slope_bandwidth, slope_dimension = find_max_slope(compute_slope_curve(sample))
        has_point_mass = is_in_point_mass.any()

        if isinstance(bandwidth, str):
            bandwidth = slope_bandwidth
            reason = f"the max-slope rule gives {slope_bandwidth:.3g}"
            min_bandwidth = mean_squared_distance * MIN_BANDWIDTH_WITH_POINT_MASS
            if has_point_mass and min_bandwidth > bandwidth:
                bandwidth = min_bandwidth
                reason += f", and the minimum for data with a point mass is {min_bandwidth:.3g}"
            if self.density_bandwidth == "auto":
                resolvable_bandwidth = find_resolvable_bandwidth(points, bandwidth)
                if resolvable_bandwidth > bandwidth:
                    bandwidth = resolvable_bandwidth
                    reason += f", increased until a sample of the {len(points)} points resolves the density"
            logger.info("Selected density_bandwidth=%.3g: %s.", bandwidth, reason)
        if isinstance(dimension, str):
            min_dimension = MIN_DIMENSION_WITH_POINT_MASS if has_point_mass else 1.0
            dimension = max(slope_dimension, min_dimension)
            logger.info(
                "Selected dimension=%.3g: twice the maximum slope of the kernel sum is %.3g, and the minimum%s is %g.",
                dimension,
                slope_dimension,
                " for data with a point mass" if has_point_mass else "",
                min_dimension,
            )
        return bandwidth, dimension
