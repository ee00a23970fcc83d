"""`decompose`, the main entry point of the library."""

from typing import Any, Literal, cast, overload

from chronotope.base.settings import Choice
from chronotope.data.markov_chain import MarkovChain
from chronotope.data.particles.pairs import Pairs
from chronotope.data.particles.trajectories import Trajectories
from chronotope.pipeline import compose_pipeline, get_default_method, pop_run_options
from chronotope.results.coherent_sets import CoherentSets
from chronotope.results.coupled_modes import CoupledModes
from chronotope.results.decomposition import Decomposition
from chronotope.results.loading import AnyResult
from chronotope.results.moving_sets import MovingSets
from chronotope.results.oscillations import Oscillations
from chronotope.results.regimes import Regimes
from chronotope.results.spectral_modes import SpectralModes


@overload
def decompose(data: Trajectories, method: Literal["coherent-sets"] | None = None, **options: object) -> MovingSets: ...  # type: ignore[overload-overlap]
@overload
def decompose(data: MarkovChain | Pairs, method: None = None, **options: object) -> CoherentSets: ...  # type: ignore[overload-overlap]
@overload
def decompose(data: dict[str, Any], method: None = None, **options: object) -> CoupledModes: ...  # type: ignore[overload-overlap]
@overload
def decompose(data: object, method: Literal["coherent-sets"], **options: object) -> CoherentSets: ...
@overload
def decompose(data: object, method: Literal["mca"], **options: object) -> CoupledModes: ...
@overload
def decompose(data: object, method: Literal["dmd"], **options: object) -> Oscillations: ...
@overload
def decompose(data: object, method: Literal["regimes"], **options: object) -> Regimes: ...
@overload
def decompose(data: object, method: Literal["spod"], **options: object) -> SpectralModes: ...
@overload
def decompose(
    data: object, method: Literal["vsa", "nlsa", "pod", "mssa"] | None = None, **options: object
) -> Decomposition: ...
@overload
def decompose(data: object, method: Choice, **options: object) -> AnyResult: ...
def decompose(data: object, method: Choice | None = None, **options: Any) -> AnyResult:
    """Find the modes of a field, or the coherent sets of a chain or of particles.

    Print the result to see how the data were read, and what was chosen for you.

    Parameters
    ----------
    data
        A field: an xarray DataArray or Dataset, an array or a DataFrame with time first, a list of these for separate
        runs, or a `Field` with options. It may also be a `MarkovChain`, `Pairs`, `Trajectories`, or two fields as
        `{"left": x, "right": y}`.
    method
        `"vsa"`, `"regimes"`, `"nlsa"`, `"pod"`, `"mssa"`, `"dmd"`, `"spod"`, `"mca"`, `"coherent-sets"`, or a plugin's
        decomposer. The default is `"vsa"` for a field, `"mca"` for two, and `"coherent-sets"` for a chain or particles.
    **options
        The method's own parameters, such as `n_modes`; the window's `delays` and `stride`; a component for any stage
        that the method has (`embedding`, `kernel`, `discretizer`, `normalizer` or `eigensolver`), as a name or a
        mapping with `name`; and `seed`, `workers` and `progress`, as in `Pipeline.run`.

    Returns
    -------
    Result
        A `Decomposition` for VSA, NLSA, POD and MSSA; `Oscillations` for DMD; `SpectralModes` for SPOD; `CoupledModes`
        for MCA; `Regimes` for regimes; and `CoherentSets` for coherent sets, or `MovingSets` for those of trajectories.

    Examples
    --------
    A travelling wave is two modes of POD, with half of the variance in each.

    >>> time, x = np.ogrid[:200, :8]
    >>> wave = np.cos(2 * np.pi * (time / 20 - x / 8))
    >>> ct.decompose(wave, "pod", n_modes=2).explained_variance.round(3).values
    array([0.5, 0.5])

    A mode of VSA varies in time and in space. The first four times end no window of five samples.

    >>> ct.decompose(wave[:50], "vsa", delays=5, n_modes=2).modes.shape
    (2, 46, 8)
    """
    run_options = pop_run_options(options)
    pipeline = compose_pipeline(method or get_default_method(data), options)
    return cast(AnyResult, pipeline.run(data, **run_options))
