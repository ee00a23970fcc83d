"""Greedy hyperparameter search for the local forecaster, by holdout validation on the end of the training record."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import attrs
import numpy as np

import chronotope as ct
from chronotope import toolkit
from chronotope_forecasters.local_model import Hyperparameters, LocalRule, build_untrained_rule, train_rule

CANDIDATE_RADII = (1, 1.5, 2, 3, 5, 8, 12, 16)
CANDIDATE_LAGS = (1, 2, 3, 5, 8, 13)
HIGH_DEGREE_WEIGHT = 0.5
"""A `degree_weight` at which monomials of high degree in the leading coordinates are ranked early."""
MAX_INPUTS = 256
"""The maximum number of values in a patch, over all its lags."""
MAX_GLOBAL_COLUMNS = 64
"""The number of columns up to which the entire field is also tried as one patch."""
MIN_SITES = 8
MIN_ORIGINS = 30
LARGE_MONOMIAL_COUNT = 1000
"""The number of monomials in each stage of the largest final rule. The search uses fewer, for speed."""
SMALL_MONOMIAL_COUNT = 60
MAX_ERROR_RATIO = 0.97
"""A move is accepted if it reduces the validation error to below this fraction."""
MAX_ERROR_RATIO_FOR_LARGE_RULE = 0.85
"""The stricter limit for a move to a larger rule, which is slower."""
MAX_NONLINEAR_ERROR_RATIO = 0.95
"""The ratio of the errors with and without nonlinear terms below which the data count as nonlinear."""
ROUNDING_ERROR = 1e-14
PRECISE_ERROR = 1e-4
"""The one-step error below which the ranking and the number of the monomials are not varied."""
NOISY_ERROR = 1e-3
"""The one-step error above which the noise in the data may replace jitter."""
NOISE_DOMINATED_ERROR = 0.01
"""The one-step error above which more terms do not help, since it is mostly noise."""
MIN_RELATIVE_JITTER = 0.5
"""The smallest nonzero jitter that is tried, relative to the one-step error."""
COMPARISON_STEPS = 12
"""The length of the rollouts that compare candidates."""
STABILITY_STEPS = 300
"""The length of the rollouts over which a rule must be stable. In experiments, instability appeared by step 130."""
ROLLOUT_BUDGET = 2**17
"""The number of patch evaluations in the rollouts of one candidate."""


class RolloutError(NamedTuple):
    """The logarithm of the validation RMSE of an iterated rule: its mean over the leads, and its value at lead 1."""

    mean: float
    first_lead: float

    @property
    def growth(self) -> float:
        return self.mean - self.first_lead


@attrs.frozen(kw_only=True, eq=False)
class HyperparameterSearch:
    """The search space, with a record whose origins are split into a training set and a later validation set."""

    past: toolkit.Past
    radii: Sequence[float]
    """The candidate radii, in ascending order. Each gives a larger patch than the previous one."""
    lags: Sequence[int]
    includes_global_patch: bool
    """Whether the entire field, as one patch, is a candidate."""
    training_origins: ct.Array
    validation_origins: ct.Array
    _untrained_rules: dict[tuple[float | None, bool], LocalRule] = attrs.field(factory=dict, init=False)

    @classmethod
    def from_record(
        cls, past: toolkit.Past, max_history_length: int, radius: float | None, lags: int | None
    ) -> "HyperparameterSearch":
        """Define the search on `past`. It selects `radius` and `lags` where they are None."""
        if lags is not None and lags > max_history_length:
            raise ct.ChronotopeError(
                f"The local forecaster has lags={lags}, but the data allow a history of at most {max_history_length} "
                "samples. Lower `lags`."
            )
        radii = _list_candidate_radii(past, radius)
        max_columns = MAX_GLOBAL_COLUMNS if radii else MAX_INPUTS
        includes_global_patch = radius is None and past.values[0].size <= max_columns
        if not radii and not includes_global_patch:
            raise ct.ChronotopeError(
                f"A patch of the local forecaster holds at most {MAX_INPUTS} values. It needs one grid for all the "
                'variables, and a smaller `radius`. Otherwise use forecaster="linear".'
            )
        candidate_lags = [count for count in CANDIDATE_LAGS if count <= max_history_length] if lags is None else [lags]
        origins = past.origins(candidate_lags[-1], 1)
        if len(origins) < MIN_ORIGINS:
            raise ct.ChronotopeError(
                f"The local forecaster needs {MIN_ORIGINS} steps of training data, and has {len(origins)}. Use a "
                'longer record, or forecaster="linear".'
            )
        training_origins, validation_origins = np.split(origins, [4 * len(origins) // 5])
        return cls(
            past=past,
            radii=radii,
            lags=candidate_lags,
            includes_global_patch=includes_global_patch,
            training_origins=training_origins,
            validation_origins=validation_origins,
        )

    def has_local_structure(self) -> bool:
        """Return whether nonlinear terms reduce the error, or a linear model on patches halves that of persistence.

        The errors are compared at lead 1 and at the decorrelation time of the field.
        """
        persistence_errors = self._compute_persistence_errors()
        decorrelation_lead = 1 + int(np.count_nonzero(persistence_errors[1:] < 0.7))
        for initial in self._list_initial_candidates():
            nonlinear = attrs.evolve(initial, stage_count=1, monomial_count=100)
            linear = attrs.evolve(nonlinear, degree_weight=0)
            for lead in {1, decorrelation_lead}:
                linear_error = self._compute_direct_error(linear, lead)
                nonlinear_error = self._compute_direct_error(nonlinear, lead)
                if nonlinear_error < MAX_NONLINEAR_ERROR_RATIO * linear_error:
                    return True
                if initial.radius is not None and linear_error < persistence_errors[lead - 1] / 2:
                    return True
        return False

    def find_best(self) -> tuple[Hyperparameters, float]:
        """Select the patch and the lags, then the size of the polynomials, and then the jitter.

        Return the hyperparameters, and the one-step validation RMSE from before the jitter was selected.
        """
        candidates = [attrs.evolve(initial, lags=self.lags[0]) for initial in self._list_initial_candidates()]
        candidates += [attrs.evolve(candidate, allow_periodic=False) for candidate in candidates if candidate.radius]
        errors = self._evaluate_candidates(candidates, 1)
        best = min(errors, key=errors.__getitem__)
        error = errors[best]

        log_error_floor = np.log(10 * ROUNDING_ERROR)
        previous = None
        while best != previous and error.first_lead > log_error_floor:
            previous = best
            moves = list(self._generate_moves(best, is_precise=error.first_lead < np.log(PRECISE_ERROR)))
            best, error = self._select_move(best, error, moves, MAX_ERROR_RATIO)

        if log_error_floor < error.first_lead < np.log(NOISE_DOMINATED_ERROR):
            moves = [attrs.evolve(best, monomial_count=LARGE_MONOMIAL_COUNT, stage_count=count) for count in (2, 3)]
            moves += [move for move in self._generate_moves(moves[-1], is_precise=True) if move.lags > best.lags]
            best, error = self._select_move(best, error, moves, MAX_ERROR_RATIO_FOR_LARGE_RULE)

        one_step_error = float(np.exp(error.first_lead))
        return self._select_jitter(best, one_step_error), one_step_error

    def _list_initial_candidates(self) -> list[Hyperparameters]:
        """Return a candidate with the radius nearest to 2, and one with a global patch, where each is allowed."""
        radii: list[float | None] = []
        if self.radii:
            radii.append(min(self.radii, key=lambda radius: abs(radius - 2)))
        if self.includes_global_patch:
            radii.append(None)
        lags = self.lags[min(len(self.lags) - 1, 1)]
        return [Hyperparameters(radius=radius, lags=lags) for radius in radii]

    def _generate_moves(self, current: Hyperparameters, *, is_precise: bool) -> Iterator[Hyperparameters]:
        """Yield the neighbours of `current`: wider patches, more lags and, unless `is_precise`, other monomials."""
        larger_radii = [radius for radius in self.radii if current.radius is not None and radius > current.radius]
        larger_lags = [lags for lags in self.lags if lags > current.lags]
        # Try the next radius and the third next.
        moves = [attrs.evolve(current, radius=radius) for radius in larger_radii[:3:2]]
        moves += [attrs.evolve(current, lags=lags) for lags in larger_lags[:1]]
        if not is_precise:
            moves.append(attrs.evolve(current, degree_weight=HIGH_DEGREE_WEIGHT))
            moves.append(attrs.evolve(current, monomial_count=SMALL_MONOMIAL_COUNT))
        for move in moves:
            rule = self._get_untrained_rule(move)
            input_count = rule.neighbours.shape[1] * len(rule.scale) * move.lags
            if input_count <= MAX_INPUTS:
                yield move

    def _select_move(
        self, current: Hyperparameters, error: RolloutError, moves: Sequence[Hyperparameters], max_error_ratio: float
    ) -> tuple[Hyperparameters, RolloutError]:
        """Return the best of `moves` if its relative error is below `max_error_ratio`, and otherwise `current`.

        All are evaluated with the same jitter.
        """
        jitter = MIN_RELATIVE_JITTER * np.exp(error.first_lead)
        candidates = [attrs.evolve(candidate, jitter=jitter) for candidate in (current, *moves)]
        errors = self._evaluate_candidates(candidates, COMPARISON_STEPS)
        incumbent = candidates[0]
        best = min(errors, key=errors.__getitem__)
        selected = best if errors[best].mean < errors[incumbent].mean + np.log(max_error_ratio) else incumbent
        return attrs.evolve(selected, jitter=0.0), errors[selected]

    def _select_jitter(self, hyperparameters: Hyperparameters, one_step_error: float) -> Hyperparameters:
        """Return `hyperparameters` with the jitter that minimises the error of a long rollout.

        A rule is often unstable with a jitter below about its `one_step_error`.
        """
        geometric_grid = [MIN_RELATIVE_JITTER * one_step_error * 3**power for power in range(24)]
        jitters = [jitter for jitter in geometric_grid if jitter < 0.1]
        if one_step_error > NOISY_ERROR:
            jitters.insert(0, 0.0)
        errors: dict[Hyperparameters, RolloutError] = {}
        for batch in toolkit.spans(len(jitters), 2):
            candidates = [attrs.evolve(hyperparameters, jitter=jitter) for jitter in jitters[batch]]
            errors |= self._evaluate_candidates(candidates, STABILITY_STEPS)
            best = min(errors, key=errors.__getitem__)
            latest = list(errors)[-1]
            # If the error grows equally at two jitters, that growth is intrinsic to the flow.
            if best != latest and errors[best].growth < errors[latest].growth + 1 and errors[best].mean < np.log(0.5):
                break
        return best

    def _get_untrained_rule(self, hyperparameters: Hyperparameters) -> LocalRule:
        key = (hyperparameters.radius, hyperparameters.allow_periodic)
        if key not in self._untrained_rules:
            self._untrained_rules[key] = build_untrained_rule(self.past, hyperparameters)
        return self._untrained_rules[key]

    def _compute_persistence_errors(self) -> ct.Array:
        """Return the validation RMSE of persistence at the leads 1 to 16."""
        past = self.past
        origins = _sample_origins(self.validation_origins, max(2**16 // past.values[0].size, 8))
        target_indices, is_same_run = past.later(origins, 16)
        squared_errors = np.square(past.values[target_indices] - past.values[origins]).mean(axis=(2, 3))
        return np.asarray(np.sqrt((squared_errors * is_same_run * past.seen[target_indices]).mean(axis=1)))

    def _compute_direct_error(self, hyperparameters: Hyperparameters, lead: int) -> float:
        """Return the validation RMSE of a rule that is trained to predict `lead` steps ahead in one application."""
        past = self.past
        valid_origins = past.origins(hyperparameters.lags, lead)
        training_origins = np.intersect1d(self.training_origins - lead + 1, valid_origins)
        origins = np.intersect1d(self.validation_origins, valid_origins)
        if not len(training_origins) or not len(origins):
            return np.inf
        rule = train_rule(self._get_untrained_rule(hyperparameters), past, training_origins, hyperparameters, lead)
        origins = _sample_origins(origins, max(4096 // len(rule.neighbours), 8))
        is_observed = past.present[origins + lead, :, None]
        errors = (rule.predict(past, origins, 1)[0] - past.values[origins + lead]) * is_observed
        return max(float(np.sqrt(np.mean(np.square(errors)))), ROUNDING_ERROR)

    def _compute_rollout_error(self, hyperparameters: Hyperparameters, steps: int) -> RolloutError:
        """Train a rule, and iterate it for up to `steps` steps from a sample of the validation origins."""
        past = self.past
        rule = train_rule(self._get_untrained_rule(hyperparameters), past, self.training_origins, hyperparameters)
        # Halve the rollout until at least half of the validation origins are followed by that many samples.
        while True:
            origins = np.intersect1d(self.validation_origins, past.origins(hyperparameters.lags, steps))
            if 2 * len(origins) >= len(self.validation_origins):
                break
            steps //= 2
        origin_count = int(np.clip(ROLLOUT_BUDGET // max(steps, 32) // len(rule.neighbours), 2, 256))
        origins = _sample_origins(origins, origin_count)
        target_indices = past.later(origins, steps)[0]
        is_observed = past.present[target_indices, :, None]
        squared_errors = np.square((rule.predict(past, origins, steps) - past.values[target_indices]) * is_observed)
        log_rmse = np.log(np.sqrt(squared_errors.mean(axis=(1, 2, 3))).clip(ROUNDING_ERROR, 1))
        return RolloutError(mean=float(log_rmse.mean()), first_lead=float(log_rmse[0]))

    def _evaluate_candidates(
        self, candidates: Sequence[Hyperparameters], steps: int
    ) -> dict[Hyperparameters, RolloutError]:
        unique_candidates = list(dict.fromkeys(candidates))
        errors = toolkit.parallel(lambda candidate: self._compute_rollout_error(candidate, steps), unique_candidates)
        return dict(zip(unique_candidates, errors, strict=True))


def _list_candidate_radii(past: toolkit.Past, fixed_radius: float | None) -> list[float]:
    """Return the smallest radius for each distinct patch size within `MAX_INPUTS`."""
    _, site_count, channel_count = past.values.shape
    if past.lattice is None or (site_count < MIN_SITES and fixed_radius is None):
        return []
    radius_by_size: dict[int, float] = {}
    for radius in CANDIDATE_RADII if fixed_radius is None else [fixed_radius]:
        radius_by_size.setdefault(len(past.lattice.offsets(radius)), radius)
    return [radius for size, radius in radius_by_size.items() if size * channel_count <= MAX_INPUTS]


def _sample_origins(origins: ct.Array, count: int) -> ct.Array:
    return np.sort(np.random.default_rng(0).permutation(origins)[:count])
