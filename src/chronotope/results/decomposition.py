"""`Decomposition`, the result of VSA, NLSA, POD and MSSA."""

import contextlib
import functools
import warnings
from collections.abc import Iterable
from typing import Any, ClassVar, Self, cast

import attrs
import xarray as xr
from numpy.typing import ArrayLike

from chronotope import storage
from chronotope.analysis.forecasting.cross_validation import ValidatedForecaster
from chronotope.analysis.forecasting.driver import ForecastDriver
from chronotope.analysis.significance import jackknife, red_noise
from chronotope.base import defaults
from chronotope.base.errors import ChronotopeError, ChronotopeWarning
from chronotope.base.logs import demote_logs
from chronotope.base.runtime import running
from chronotope.base.settings import Choice
from chronotope.data.cube import Cube
from chronotope.data.layout import Labelled
from chronotope.interfaces.decomposer import Decomposer, Stages
from chronotope.interfaces.forecast_data import Past
from chronotope.models.expansion import SeparableExpansion
from chronotope.numerics.arrays import Array
from chronotope.results.field_modes import FieldModes
from chronotope.results.forecast import attach_inputs, compute_backtest, compute_forecast, require_common_baseline
from chronotope.results.labeling import label_modes
from chronotope.results.oscillation_builders import find_oscillations
from chronotope.results.oscillations import Oscillations
from chronotope.results.pattern_errors import bootstrap_patterns
from chronotope.results.rotation import rotate_modes
from chronotope.validators import require_between, require_whole


@attrs.frozen(kw_only=True, eq=False, repr=False)
class Decomposition(FieldModes):
    """The modes of a field, as `decompose` returns them for VSA, NLSA, POD and MSSA.

    Modes count from 1, so the first is `result.modes.sel(mode=1)`. Each has a weighted mean square of 1. In the shapes
    below, `*space` stands for the field's own dimensions of space.
    """

    _format_tag: ClassVar[str] = "decomposition"

    _forecasters: dict[str, ValidatedForecaster] = attrs.field(factory=dict, metadata={"holds_data": True})
    """The cache of fitted forecasters, keyed by their settings."""

    def rotate(self, n_modes: int | None = None, power: float = 1) -> Self:
        """Rotate the first modes of POD or MSSA, so that each pattern is strong at few sites.

        Together the rotated modes rebuild the same field. It is the patterns in the field's units that are rotated,
        with Kaiser's normalisation.

        Parameters
        ----------
        n_modes
            How many to rotate together. None takes all.
        power
            1 gives varimax, whose series stay uncorrelated. More than 1, usually 2 to 4, gives promax, whose series do
            not.

        Returns
        -------
        Decomposition
            The rotated modes, from the one of most variance down. Its `eigenvalues` are their variances.

        References
        ----------
        Kaiser (1958), The varimax criterion for analytic rotation in factor analysis. Psychometrika 23, 187–200.

        Hendrickson and White (1964), Promax: a quick method for rotation to oblique simple structure. British Journal
        of Statistical Psychology 17, 65–70.

        Examples
        --------
        Two independent series each move two sites, and each rotated pattern holds one pair.

        >>> field = np.random.default_rng(0).normal(size=(500, 2)) @ [[1.2, 1.2, 0, 0], [0, 0, 1, 1]]
        >>> patterns = ct.decompose(field, "pod").rotate(2).spatial_patterns
        >>> abs(patterns).round().values
        array([[1., 1., 0., 0.],
               [0., 0., 1., 1.]])
        """
        require_whole("n_modes", n_modes, 2, None)
        require_between("power", power, 1, 20)
        with running():
            result = rotate_modes(self, n_modes or len(self._eigenvalues), power)
        return attrs.evolve(result, forecasters={})

    def flip_signs(self, modes: int | Iterable[int]) -> Self:
        return attrs.evolve(FieldModes.flip_signs(self, modes), forecasters={})

    def bootstrap_patterns(
        self, n_resamples: int = 100, *, level: float = 0.9, block_length: int | None = None, seed: int = 0
    ) -> xr.Dataset:
        """Estimate the sampling error of the patterns of POD or MSSA, rotated or not, by resampling blocks of time.

        The modes of each resample are matched to these in order and sign. Modes of nearly equal variance mix, so their
        errors are as large as their patterns. The baseline and any filled gaps are taken as known.

        Parameters
        ----------
        n_resamples
            How many records to draw.
        level
            The probability that an interval covers the true value at its own cell.
        block_length
            The number of consecutive samples in a block. None selects it from the autocorrelation of the modes.
        seed
            The seed that draws the blocks.

        Returns
        -------
        xarray.Dataset
            `spatial_patterns`, their standard `error`, and the bounds `lower` and `upper`, in the input's units.
            Variables on different grids lead the names.

        Examples
        --------
        >>> rng = np.random.default_rng(0)
        >>> field = np.outer(rng.normal(size=400), [3, 0, -1]) + 0.5 * rng.normal(size=(400, 3))
        >>> bounds = ct.decompose(field, "pod", n_modes=1).bootstrap_patterns(level=0.99)
        >>> ((bounds["lower"] > 0) | (bounds["upper"] < 0)).values
        array([[ True, False,  True]])
        """
        require_whole("n_resamples", n_resamples, 2)
        require_between("level", level, 0.5, 0.9999)
        require_whole("block_length", block_length, 1, None)
        with running(progress=None):
            return bootstrap_patterns(self, n_resamples, level, block_length, seed)

    def koopman(self) -> Oscillations:
        """Find the oscillations among the modes, with their frequencies, growth rates, patterns and phases.

        For POD this is DMD of the modes. For a method with windows, it diagonalises the shift in time within the span
        of the modes.

        Returns
        -------
        Oscillations
            The same kind of result as DMD gives.

        Examples
        --------
        >>> time, x = np.ogrid[:200, :5]
        >>> ct.decompose(np.cos(2 * np.pi * time / 20 - x), "pod").koopman().periods.round(6).values
        array([20.])
        """
        self._cube.require_values()
        with running():
            return find_oscillations(self)

    @functools.cached_property
    def _forecast_driver(self) -> ForecastDriver:
        if self._layout.is_complex:
            raise ChronotopeError(
                "To forecast a complex field, pass its real and imaginary parts as a Dataset's variables."
            )
        self._cube.require_values()
        require_common_baseline(self._layout)
        return ForecastDriver(self._cube, self._layout, self._basis, self._model, self._forecasters)

    def past(self) -> Past:
        """Return the training data in the form that a forecaster receives, for testing a forecaster of your own."""
        return self._forecast_driver.build_training_record()

    def forecast(
        self,
        history: object,
        steps: int,
        forecaster: Choice = defaults.FORECASTER,
        members: int = 0,
        *,
        seed: int = 0,
        inputs: object = None,
    ) -> Labelled:
        """Forecast the field, with the error to expect at each lead and site.

        Parameters
        ----------
        history
            The data up to now, on the same grid. They get the training baseline. None continues the training data.
        steps
            How many time steps to forecast.
        forecaster
            `"auto"`, `"linear"`, `"local"`, `"analog"` or another, as a name, a mapping with `name`, or an instance. It
            is fitted to the training data at the first call, and kept with this result.
        members
            The size of an ensemble, each member of which is the forecast plus an error that was made on held-out times.
            With 0, there is only the best forecast.
        seed
            The seed that draws the ensemble.
        inputs
            Known series that drive the field, at the times of the training data, the history and the forecast. The
            linear forecaster is then fitted with them at each call. Without times, their first row is the first sample.

        Returns
        -------
        xarray.DataArray or xarray.Dataset
            The field in the input's units, shaped `(lead, *space)`, or `(lead, member, *space)` for an ensemble. The
            coordinate `error` is the root mean square error on held-out times, `anomaly` is the best forecast minus the
            baseline, and `forecaster` says what made each lead. A Dataset has a `NAME_error` for each variable.

        Examples
        --------
        >>> time, x = np.ogrid[:205, :4]
        >>> wave = np.cos(0.3 * time - x)
        >>> ahead = ct.decompose(wave[:200], "pod").forecast(None, steps=5, forecaster="linear")
        >>> ahead.dims, np.allclose(ahead, wave[200:], atol=0.05)
        (('lead', 'space'), True)
        """
        require_whole("members", members, 0)
        with running(progress=None):
            driver = self._forecast_driver
            if inputs is not None:
                driver, forecaster = attach_inputs(driver, inputs, forecaster)
            return compute_forecast(driver, history, steps, forecaster, members, seed)

    def backtest(
        self, data: object, steps: int, index: xr.DataArray | None = None, forecaster: Choice = defaults.FORECASTER
    ) -> xr.Dataset:
        """Score forecasts on data that the result has not seen, beside three naive forecasts.

        A forecast starts from every time of `data` that has enough history.

        Parameters
        ----------
        data
            Other data on the same grid, such as later years.
        steps
            The longest lead, in time steps.
        index
            Weights or a mask on the grid, such as the Niño 3.4 box. The mean of that region is then scored, in place of
            the whole field.
        forecaster
            The forecaster to score, as in `forecast`.

        Returns
        -------
        xarray.Dataset
            The root mean square errors `forecast`, `persistence`, `climatology` and `linear_inverse`, in the field's
            units and shaped (lead). Each has its anomaly correlation, as in `forecast_correlation`.

        Examples
        --------
        >>> time, x = np.ogrid[:300, :4]
        >>> wave = np.cos(0.3 * time - x)
        >>> scores = ct.decompose(wave[:200], "pod").backtest(wave[200:], steps=3, forecaster="linear")
        >>> (scores["forecast"] < scores["persistence"]).values
        array([ True,  True,  True])
        """
        with running(progress=None):
            return compute_backtest(self._forecast_driver, data, steps, index, forecaster)

    def significance(
        self,
        n_surrogates: int = red_noise.DEFAULT_SURROGATE_COUNT,
        *,
        null: str = "ar1+white",
        prefilter: ArrayLike | None = None,
        seed: int = 0,
        workers: int | None = None,
        progress: bool | None = None,
    ) -> xr.DataArray:
        """Test each mode for a spectral line or band, against red noise.

        The test allows for having looked at every mode and frequency. A pattern that is real but has no period is not
        significant in this sense.

        Parameters
        ----------
        n_surrogates
            How many records of noise to draw. The least possible p-value is 1/(n_surrogates + 1).
        null
            The noise in each component of the field: `"ar1+white"`, `"ar1"`, `"white"` or `"arma"`. The last gets a
            second real pole where that fits better. A record that is plainly smoother than the null is refused.
        prefilter
            The weights of a filter that you applied along time, such as `[1, 1, 1]` for a running mean of 3 samples.
            The surrogates pass through it too. A filter that the data evidently lack is refused.
        seed
            The seed that draws them.
        workers
            The number of threads. The default is every usable core.
        progress
            Whether to show progress bars. By default they show in a terminal or a notebook.

        Returns
        -------
        xarray.DataArray
            The p-values, shaped (mode). The coordinate `period` is the middle of each mode's band, in the unit of the
            times, which is days for dates. `sampling_error` is each eigenvalue's standard error from the finite record,
            and `distinct` says whether it can be told from its neighbours at the 5% level.

        References
        ----------
        Allen and Smith (1996), Monte Carlo SSA: detecting irregular oscillations in the presence of colored noise.
        Journal of Climate 9, 3373–3404.

        Westfall and Young (1993), Resampling-Based Multiple Testing. Wiley.

        Examples
        --------
        >>> time, x = np.ogrid[:300, :6]
        >>> field = np.cos(0.3 * time - x) + np.random.default_rng(0).normal(size=(300, 6))
        >>> (ct.decompose(field, "pod", n_modes=2).significance(n_surrogates=39) < 0.05).values
        array([ True,  True])
        """
        self._layout.timeline.require_even_steps("The significance test")
        self._cube.require_values()
        with running(workers, progress):
            in_memory = self.compute()
            test_result = red_noise.compute_red_noise_p_values(
                in_memory._cube,
                in_memory._basis.values,
                window=in_memory._basis.span,
                null=null,
                prefilter=prefilter,
                surrogate_count=n_surrogates,
                seed=seed,
            )
            replicates = in_memory._compute_jackknife_eigenvalues(seed)
            sampling_errors, is_distinct = jackknife.compute_errors_and_separation(replicates, in_memory._basis)
        timeline = self._layout.timeline
        return label_modes(test_result.p_values, "p_value").assign_coords(
            period=("mode", timeline.cadence.step / test_result.frequencies, {"units": timeline.unit}),
            eigenvalue=("mode", self._eigenvalues),
            sampling_error=("mode", sampling_errors),
            distinct=("mode", is_distinct),
        )

    def _compute_jackknife_eigenvalues(self, seed: int) -> list[Array]:
        """Compute the delete-one-block jackknife replicates of the eigenvalues.

        Each replicate has one extra eigenvalue where the method and the data allow it, so that the gap after the last
        mode can be tested.
        """
        decomposer: Any = self.pipeline.components["decomposer"]
        mode_count = len(self._eigenvalues)
        is_rotated = "rotation" in self._metadata
        full_fit: FieldModes = self
        if hasattr(decomposer, "n_modes") and not is_rotated:
            with contextlib.suppress(ChronotopeError):
                extended_decomposer = attrs.evolve(decomposer, n_modes=mode_count + 1)
                full_fit = self._refit_modes(extended_decomposer, self._cube, seed)
                decomposer = extended_decomposer
        if (
            not is_rotated
            and self._kernel is None
            and isinstance(full_fit._expansion, SeparableExpansion)
            and jackknife.are_principal_patterns(full_fit._expansion.patterns, self._cube, full_fit._eigenvalues)
        ):
            return jackknife.compute_projected_replicates(full_fit._basis, full_fit._eigenvalues)

        def refit_eigenvalues(cube: Cube) -> Array:
            replicate = self._refit_modes(decomposer, cube, seed)
            if is_rotated:
                replicate = rotate_modes(replicate, mode_count, self._metadata["power"] or 1)
            return replicate._eigenvalues

        return jackknife.compute_refitted_replicates(self._cube, self._basis, refit_eigenvalues)

    def _refit_modes(self, decomposer: Decomposer, cube: Cube, seed: int) -> FieldModes:
        """Run `decomposer` on `cube`, with the delays and the bandwidth of this result."""
        components = self.pipeline.components | {"decomposer": decomposer}
        if "embedding" in components:
            components["embedding"] = self._model.view.embedding
        if self._kernel is not None:
            components["kernel"] = self._kernel
        stages = Stages(components, seed, rough=True)
        # Every replicate must treat gaps as this result did, although it has fewer windows.
        layout = attrs.evolve(self._layout, missing="skip")
        with warnings.catch_warnings(), demote_logs():
            warnings.simplefilter("ignore", ChronotopeWarning)
            return cast(FieldModes, decomposer.decompose_cube(cube, layout, stages))

    def without_dataset(self) -> Self:
        # A forecaster that no plugin provides cannot be loaded, so it is left out and refitted on its next use.
        savable = {key: entry for key, entry in self._forecasters.items() if storage.can_save(entry.rule)}
        return attrs.evolve(FieldModes.without_dataset(self), forecasters=savable)
