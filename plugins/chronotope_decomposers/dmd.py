"""Dynamic mode decomposition."""

from collections.abc import Mapping
from typing import ClassVar, final

import attrs
import numpy as np
import scipy.linalg

import chronotope as ct
from chronotope import toolkit
from chronotope_decomposers.defaults import DEFAULT_MODE_COUNT

logger = toolkit.get_logger("chronotope.decomposer")

DEFAULT_MAX_COMPONENTS = 30
"""Default limit on the fitted components. It suffices for the harmonics of a wake and for forced Ginzburg–Landau."""


@final
@attrs.frozen(kw_only=True)
class Dmd(ct.Decomposer):
    """Dynamic mode decomposition: patterns that each turn at one frequency, and grow or decay at one rate.

    By default it fits x(t + 1) = A x(t) + forcing, seen through white noise, so that neither noise nor forcing damps a
    wave. The option `delays` is the number of samples from which a state is estimated, and by default as many as help
    to predict. The field may be complex. It returns `Oscillations`.

    The data `{"state": x, "inputs": u}` give DMD with control, which adds B u(t) and is fitted by the subspace method.

    Parameters
    ----------
    n_modes
        The most oscillations to return, from the strongest down. None gives up to 10.
    rank
        The number of states of the linear system, of which a wave in a real field takes two. None leaves it to the
        data.
    algorithm
        `"exact"` is the textbook least-squares fit of Tu and others (2014), to the data with their mean. Observation
        noise damps its eigenvalues. `"subspace"` follows Takeishi, Kawahara and Yairi (2017), and allows for noise and
        random forcing. `"optimized"` is the sum of exponentials of Askham and Kutz (2018), which takes uneven times
        but no forcing. `"auto"` selects `"optimized"`, `"subspace"`, or the first for steady cycles and transients
        and the second for the remainder.

    References
    ----------
    Schmid (2010), Dynamic mode decomposition of numerical and experimental data. Journal of Fluid Mechanics 656, 5–28.

    Tu, Rowley, Luchtenburg, Brunton and Kutz (2014), On dynamic mode decomposition: theory and applications. Journal of
    Computational Dynamics 1, 391–421.

    Takeishi, Kawahara and Yairi (2017), Subspace dynamic mode decomposition for stochastic Koopman analysis. Physical
    Review E 96, 033310.

    Askham and Kutz (2018), Variable projection methods for an optimized dynamic mode decomposition. SIAM Journal on
    Applied Dynamical Systems 17, 380–416.
    """

    default_slots: ClassVar[Mapping[str, toolkit.Choice]] = {"embedding": "delay"}

    n_modes: int | None = attrs.field(default=None, validator=ct.validators.whole(1, None))
    rank: int | None = attrs.field(default=None, validator=ct.validators.whole(1, None))
    algorithm: str = attrs.field(
        default="auto", validator=ct.validators.one_of("auto", "exact", "subspace", "optimized")
    )

    def decompose(self, data: ct.Field, stages: ct.Stages) -> ct.Oscillations:
        snapshot_embedding = ct.create("embedding", "delay", delays=1)
        embedding = stages.embedding
        stride = getattr(embedding, "stride", 1)
        if type(embedding) is not type(snapshot_embedding) or stride != 1:
            raise ct.ChronotopeError(
                'DMD is linear in consecutive samples of the field, so it takes only embedding="delay" with stride=1, '
                f"not {type(embedding).__name__} with stride={stride!r}. For a longer step, subsample the data in time."
            )
        data, input_data = toolkit.split_inputs(data)
        if self.algorithm == "exact" and data.named_anomalies == "auto":
            data = attrs.evolve(data, anomalies=None)
        field = toolkit.prepare_windows(*data.strip(complex_values=True), snapshot_embedding, stages, values=False)
        if self.algorithm in ("exact", "subspace"):
            field.layout.timeline.require_even_steps(f"algorithm={self.algorithm!r}")
        mode_count = self.n_modes or DEFAULT_MODE_COUNT
        if input_data is not None:
            return self._fit_controlled_system(field, toolkit.Inputs.from_data(input_data, data), mode_count, stages)
        if self.algorithm == "exact":
            return toolkit.system_result(field, *self._fit_exact_system(field, stages), mode_count, stages)

        # Additional components perturb every mode, so they are used only if the default limit was reached.
        max_components = max(DEFAULT_MAX_COMPONENTS, self.rank or 0)
        series, system = self._fit_system(field, max_components, stages)
        oscillation_count = np.count_nonzero((system.multipliers.imag >= 0) | field.layout.is_complex)
        has_reached_limit = len(system.multipliers) >= max_components and oscillation_count < mode_count
        if has_reached_limit and self.rank is None and 2 * mode_count > max_components:
            logger.info(
                "Selected max_components=%d: %d components gave only %d of the %d requested oscillations.",
                2 * mode_count,
                max_components,
                oscillation_count,
                mode_count,
            )
            series, system = self._fit_system(field, 2 * mode_count, stages)
        return toolkit.system_result(field, series, system, mode_count, stages)

    def _fit_system(
        self, field: toolkit.Prepared, max_components: int, stages: ct.Stages
    ) -> tuple[ct.Array, toolkit.System]:
        """Return at most `max_components` predictable components of `field`, and their linear system."""
        cube = field.cube
        timeline = field.layout.timeline
        times = None
        if self.algorithm == "optimized" or not timeline.has_even_steps:
            times = timeline.elapsed_steps
            # The selection of components needs neighbouring samples, whatever the step between them.
            cube = attrs.evolve(cube, follows=times > 0)
        contiguous_counts = cube.ages(per_site=False)[0]
        series = toolkit.dynamic_components(
            cube, contiguous_counts, max_components, stages.rng(), field.layout.is_complex, least=self.rank or 1
        )
        system = toolkit.identified(
            series,
            contiguous_counts,
            _get_delays(stages),
            self.rank,
            follows=cube.follows,
            algorithm=self.algorithm,
            times=times,
        )
        return series, system

    def _fit_controlled_system(
        self, field: toolkit.Prepared, inputs: toolkit.Inputs, mode_count: int, stages: ct.Stages
    ) -> ct.Oscillations:
        if self.algorithm not in ("auto", "subspace"):
            raise ct.ChronotopeError(f'DMD with inputs takes algorithm="auto" or "subspace", not {self.algorithm!r}.')
        if field.layout.is_complex:
            raise ct.ChronotopeError("DMD with inputs needs a real state. Pass its two parts as a Dataset's variables.")
        field.layout.timeline.require_even_steps("DMD with inputs")
        contiguous_counts = field.cube.ages(per_site=False)[0]
        values = inputs.align_values(field.layout)
        max_components = max(DEFAULT_MAX_COMPONENTS, self.rank or 0)
        series = toolkit.dynamic_components(
            field.cube, contiguous_counts, max_components, stages.rng(), is_complex=False, least=max_components
        )
        series = toolkit.select_driven_components(series, values, contiguous_counts, self.rank or 1)
        system = toolkit.identify_controlled_system(series, values, contiguous_counts, _get_delays(stages), self.rank)
        return toolkit.system_result(field, series, system, mode_count, stages, inputs)

    def _fit_exact_system(self, field: toolkit.Prepared, stages: ct.Stages) -> tuple[ct.Array, toolkit.System]:
        """Return an orthonormal basis of the states of exact DMD, and their linear system."""
        cube = field.cube.loaded().in_float64()
        values = (cube.values + cube.offsets) * np.sqrt(cube.weights / cube.variance)[:, None]
        if field.layout.is_complex:
            values = values[:, ::2] + 1j * values[:, 1::2]
        contiguous_counts = cube.ages(per_site=False)[0]
        system = toolkit.identified(
            values.reshape(len(values), -1), contiguous_counts, _get_delays(stages), self.rank, algorithm="exact"
        )
        states = system.functions
        if not field.layout.is_complex:
            states = np.hstack([states.real, states.imag])
        return scipy.linalg.orth(states, rcond=1e-8) * np.sqrt(np.count_nonzero(contiguous_counts)), system


def _get_delays(stages: ct.Stages) -> int | None:
    """Return the option `delays`, or None if it is automatic."""
    delays = getattr(stages.embedding, "delays", "auto")
    return None if delays == "auto" else int(delays)
