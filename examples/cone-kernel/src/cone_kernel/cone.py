"""The cone kernel (Giannakis, 2015), which gives more weight to neighbours in the direction of the flow."""

import attrs
import numpy as np

import chronotope as ct


@attrs.frozen(kw_only=True)
class Cone(ct.Kernel):
    """The kernel exp(−d² √((1 − ζ cos²θ)(1 − ζ cos²θ′))/(ε ξ ξ′)).

    ξ is the speed of a point, and θ is the angle between its velocity and the displacement to the other point.

    Parameters
    ----------
    zeta
        The anisotropy ζ, in [0, 1). At 0, the kernel does not depend on direction.
    bandwidth
        The bandwidth ε. With None, it starts at half the median of d²/(ξ ξ′), and increases until the leading modes
        are not localised.
    least_speed
        The lower bound on ξ. With None, it is a tenth of the mean speed.
    automatic
        Whether `bandwidth` is an initial value that tuning may increase. `fit` sets it.
    """

    zeta: float = attrs.field(default=0.9, validator=[attrs.validators.ge(0), attrs.validators.lt(1)])
    bandwidth: float | None = attrs.field(default=None, validator=ct.validators.positive(None))
    least_speed: float | None = attrs.field(default=None, validator=ct.validators.positive(None))
    automatic: bool = False

    def fit(self, points: ct.Points) -> "Cone":
        least_speed = self.least_speed or float(points.weights @ points.speeds) / 10
        if not least_speed:
            raise ct.ChronotopeError("The cone kernel needs points that move in time, but their mean speed is 0.")
        sample = points.random(500, np.random.default_rng(0))
        speeds = np.maximum(sample.speeds, least_speed)
        median_exponent = float(np.median(ct.squared_distances(sample, sample) / np.outer(speeds, speeds)))
        tuning_fields = {"bandwidth": median_exponent / 2, "automatic": True} if self.bandwidth is None else {}
        return attrs.evolve(self, least_speed=least_speed, **tuning_fields)

    @property
    def tunable(self) -> bool:
        return self.automatic

    def wider(self, factor: float) -> "Cone":
        return attrs.evolve(self, bandwidth=self.bandwidth * factor)

    def fixed(self) -> "Cone":
        return attrs.evolve(self, automatic=False)

    def diagnostics(self) -> dict[str, float]:
        return {"bandwidth": self.bandwidth}

    def block(self, rows: ct.Points, columns: ct.Points) -> ct.Array:
        assert self.bandwidth and self.least_speed, "fit must be called before block"
        row_speeds, column_speeds = (np.maximum(points.speeds, self.least_speed) for points in (rows, columns))
        distances = ct.squared_distances(rows, columns)
        # The projection d cos θ is v·(y − x)/ξ, so the numerator is √((d² − ζ (d cos θ)²)(d² − ζ (d cos θ′)²)).
        row_projections = _make_projectors(rows, row_speeds) @ _make_homogeneous_coordinates(columns).T
        column_projections = _make_homogeneous_coordinates(rows) @ _make_projectors(columns, column_speeds).T
        _apply_angular_factor(distances, row_projections, column_projections, distances.dtype.type(self.zeta))
        return ct.decay(distances, 1 / (self.bandwidth * row_speeds), 1 / column_speeds)


def _make_projectors(points: ct.Points, speeds: ct.Array) -> ct.Array:
    """Return the row (u, −u·x) for each point x with unit velocity u. Its product with (y, 1) is u·(y − x)."""
    directions = points.velocities / speeds[:, None]
    return np.column_stack([directions, -np.vecdot(directions, points.vectors)])


def _make_homogeneous_coordinates(points: ct.Points) -> ct.Array:
    return np.column_stack([points.vectors, np.ones(len(points), points.dtype)])


@ct.jit
def _apply_angular_factor(
    distances: ct.Array, row_projections: ct.Array, column_projections: ct.Array, zeta: float
) -> None:
    """Multiply the squared `distances` in place by √((1 − ζ cos²θ)(1 − ζ cos²θ′))."""
    zero = distances.dtype.type(0)
    for i in range(distances.shape[0]):
        for j in range(distances.shape[1]):
            row_term = max(distances[i, j] - zeta * row_projections[i, j] * row_projections[i, j], zero)
            column_term = max(distances[i, j] - zeta * column_projections[i, j] * column_projections[i, j], zero)
            distances[i, j] = np.sqrt(row_term) * np.sqrt(column_term)
