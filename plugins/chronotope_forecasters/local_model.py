"""Multi-stage polynomial regression on patches: one map for all sites, in which each stage corrects the previous."""

from typing import final

import attrs
import numpy as np

import chronotope as ct
from chronotope import toolkit
from chronotope_forecasters.polynomials import Polynomial, evaluate_polynomial, fit_polynomial

BOUNDS_MARGIN = 0.2
"""The fraction of a variable's range in training by which a forecast may exceed that range."""
BATCH_SIZE = 2048
"""The number of patches that a stage evaluates at once."""
MIN_TRAINING_TIMES = 8
OVERSAMPLING = 8
"""The number of patches at the sampled times for each patch that is used in the fit. Neighbouring patches are
correlated, so it is better to sample more times."""


@attrs.frozen(kw_only=True)
class Hyperparameters:
    """The hyperparameters of a `LocalRule`."""

    radius: float | None
    """The radius of a patch, in cells. None makes the entire field one patch."""
    allow_periodic: bool = True
    """Whether an axis may be periodic. For a rough field, the smoothness test passes even if the axis is not."""
    lags: int = 1
    degree_weight: float = 0.01
    """The factor on the priority of a monomial for each degree. Near 0 it ranks the quadratic terms first, near 1 it
    ranks high degrees first, and 0 gives a linear model."""
    monomial_count: int = 300
    """The maximum number of nonlinear terms in each stage."""
    stage_count: int = 2
    jitter: float = 0.0
    """The standard deviation of the noise on the training inputs, which makes the rule damp perturbations off the
    attractor."""

    @property
    def sample_count(self) -> int:
        """The number of training patches."""
        return max(12 * self.monomial_count, 3000)


@final
@attrs.frozen(kw_only=True, eq=False)
class LocalRule(toolkit.Rule):
    """Advances every patch by one step at a time.

    The first polynomial predicts a site's next value from the recent values of its patch. Each further polynomial also
    reads the current prediction over the patch, and corrects it, like a stage of a Runge–Kutta scheme.
    """

    order: ct.Array
    """The site indices in grid order, so that random sampling does not depend on the order of the sites in a file."""
    neighbours: ct.Array
    """(site, neighbour), in that order. A field that is one patch has one site, with every column as a channel."""
    edges: ct.Array
    """(site, flag): 1 for each neighbour that is beyond an edge or masked, and so is replaced by the site itself."""
    lags: int
    stages: list[Polynomial]
    centre: ct.Array
    scale: ct.Array
    bounds: ct.Array
    """(2, channel): the lower and upper bounds of a state, standardized by `centre` and `scale`."""

    @property
    def span(self) -> int:
        return self.lags

    @property
    def uses_clock(self) -> bool:
        return False

    def extract_states(self, past: toolkit.Past, time_indices: ct.Array) -> ct.Array:
        """Return the standardized states (time, site, channel) at `time_indices`."""
        values = _restore_units(past, time_indices)[:, self.order].reshape(len(time_indices), len(self.neighbours), -1)
        return np.asarray((values - self.centre) / self.scale)

    def extract_history(self, past: toolkit.Past, origins: ct.Array) -> ct.Array:
        """Return the states (origin, site, lag · channel) up to `origins`, newest first."""
        return np.concatenate([self.extract_states(past, origins - lag) for lag in range(self.lags)], axis=2)

    def _gather_patches(self, features: ct.Array) -> ct.Array:
        """Return the polynomial inputs (origin · site, input) from `features` (origin, site, feature)."""
        patches = features.take(self.neighbours, axis=1).reshape(len(features) * len(self.neighbours), -1)
        if not self.edges.size:
            return patches
        return np.hstack([patches, np.tile(self.edges, (len(features), 1))])

    def compute_correction(self, stage: Polynomial, features: ct.Array) -> ct.Array:
        """Return the increment (origin, site, channel) of one `stage`, from `features` (origin, site, feature)."""
        batches = toolkit.spans(len(features), max(BATCH_SIZE // len(self.neighbours), 1))
        increments = [evaluate_polynomial(stage, self._gather_patches(features[batch])) for batch in batches]
        return np.concatenate(increments).reshape(*features.shape[:2], -1)

    def _predict_next_state(self, history: ct.Array) -> ct.Array:
        prediction = history[..., : len(self.scale)]
        features = history
        for stage in self.stages:
            prediction = np.clip(prediction + self.compute_correction(stage, features), *self.bounds)
            features = np.concatenate([history, prediction], axis=2)
        return prediction

    def predict(self, past: toolkit.Past, origins: ct.Array, steps: int) -> ct.Array:
        channel_count = len(self.scale)
        states = np.empty((steps, len(origins), len(self.neighbours), channel_count))

        def forecast_batch(batch: slice) -> None:
            history = self.extract_history(past, origins[batch])
            for lead in range(steps):
                state = self._predict_next_state(history)
                states[lead, batch] = state
                history = np.concatenate([state, history[..., :-channel_count]], axis=2)

        origins_per_batch = max(BATCH_SIZE // 8 // len(self.neighbours), 1)
        toolkit.each(forecast_batch, toolkit.spans(len(origins), origins_per_batch))
        values = (states * self.scale + self.centre).reshape(*states.shape[:2], *past.means.shape)
        return np.asarray(values[:, :, np.argsort(self.order)] / past.sizes - past.means)


def _restore_units(past: toolkit.Past, times: ct.Array) -> ct.Array:
    """Return the values at `times` with the site means and scales restored, since all sites share one map."""
    return np.asarray((past.values[times] + past.means) * past.sizes)


def build_untrained_rule(past: toolkit.Past, hyperparameters: Hyperparameters) -> LocalRule:
    """Return a rule that has its patches and its standardization, but no stages."""
    values = _restore_units(past, past.seen)
    lattice = past.lattice
    order = np.arange(len(past.weights)) if lattice is None else lattice.cells[lattice.cells >= 0]
    if hyperparameters.radius is None or lattice is None:
        neighbours = np.zeros((1, 1), int)
        values = values[:, order].reshape(len(values), 1, -1)
    else:
        periods = tuple(period if hyperparameters.allow_periodic else 0 for period in lattice.periods(values))
        neighbours = lattice.neighbours(lattice.offsets(hyperparameters.radius), periods)[order]
        neighbours = np.where(neighbours < 0, neighbours, np.argsort(order)[neighbours])

    centre = values.mean(axis=(0, 1))
    scale = values.std(axis=(0, 1))
    scale = np.where(scale > 0, scale, 1)
    extremes = (np.array([values.min(axis=(0, 1)), values.max(axis=(0, 1))]) - centre) / scale
    is_absent = neighbours < 0
    return LocalRule(
        order=order,
        neighbours=np.where(is_absent, np.arange(len(neighbours))[:, None], neighbours),
        edges=is_absent[:, is_absent.any(axis=0)].astype(float),
        lags=1,
        stages=[],
        centre=centre,
        scale=scale,
        bounds=extremes + BOUNDS_MARGIN * np.array([[-1], [1]]) * (extremes[1] - extremes[0]),
    )


def train_rule(
    untrained_rule: LocalRule, past: toolkit.Past, origins: ct.Array, hyperparameters: Hyperparameters, lead: int = 1
) -> LocalRule:
    """Return a copy of `untrained_rule` whose stages predict the state `lead` steps after a sample of `origins`."""
    rule = attrs.evolve(untrained_rule, lags=hyperparameters.lags, stages=[])
    rng = np.random.default_rng(0)
    site_count = len(rule.neighbours)
    oversampling = 1 if site_count == 1 else OVERSAMPLING
    time_count = max(hyperparameters.sample_count // site_count * oversampling, MIN_TRAINING_TIMES)
    sampled_origins = rng.permutation(origins)[:time_count]
    history = rule.extract_history(past, sampled_origins)
    history += hyperparameters.jitter * rng.standard_normal(history.shape)
    targets = rule.extract_states(past, sampled_origins + lead)
    patch_indices = _shuffle_patches(rule, past, sampled_origins, lead, rng)[: hyperparameters.sample_count]
    time_indices, site_indices = np.divmod(patch_indices, site_count)

    prediction = history[..., : len(rule.scale)]
    features = history
    for stage_index in range(hyperparameters.stage_count):
        patches = features[time_indices[:, None], rule.neighbours[site_indices]].reshape(len(time_indices), -1)
        inputs = np.hstack([patches, rule.edges[site_indices]])
        residuals = (targets - prediction)[time_indices, site_indices]
        stage = fit_polynomial(inputs, residuals, hyperparameters.degree_weight, hyperparameters.monomial_count)
        rule.stages.append(stage)
        if stage_index + 1 < hyperparameters.stage_count:
            prediction = np.clip(prediction + rule.compute_correction(stage, features), *rule.bounds)
            features = np.concatenate([history, prediction], axis=2)
    return rule


def _shuffle_patches(
    rule: LocalRule, past: toolkit.Past, origins: ct.Array, lead: int, rng: np.random.Generator
) -> ct.Array:
    """Return, in random order, the flat indices into (origin, site) of the patches that have no gaps.

    If at most a tenth of the patches have no gaps, all patches are returned.
    """
    is_present = np.all([past.present[origins - lag][:, rule.order] for lag in (-lead, *range(rule.lags))], axis=0)
    is_complete = np.all(is_present.reshape(len(origins), len(rule.neighbours), -1), axis=2)
    complete_patches = np.flatnonzero(np.all(is_complete[:, rule.neighbours], axis=2))
    if len(complete_patches) > is_complete.size // 10:
        return rng.permutation(complete_patches)
    return rng.permutation(is_complete.size)
