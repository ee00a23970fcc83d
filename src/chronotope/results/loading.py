"""`load`, which reads a saved result."""

import os
from typing import TypeAlias, cast

from chronotope import storage
from chronotope.base.runtime import running
from chronotope.data.read_options import Chunks
from chronotope.results.base import Result
from chronotope.results.coarse_model import ChapmanKolmogorovTest, CoarseModel
from chronotope.results.coherent_sets import CoherentSets
from chronotope.results.coupled_modes import CoupledModes
from chronotope.results.decomposition import Decomposition
from chronotope.results.field_modes import FieldModes
from chronotope.results.moving_sets import MovingSets
from chronotope.results.oscillations import Oscillations
from chronotope.results.regimes import Regimes
from chronotope.results.spectral_modes import SpectralModes
from chronotope.results.timescales import Timescales

RESULT_CLASSES: dict[str, type] = {
    cls._format_tag: cls
    for cls in (
        ChapmanKolmogorovTest,
        CoarseModel,
        CoherentSets,
        CoupledModes,
        Decomposition,
        FieldModes,
        MovingSets,
        Oscillations,
        Regimes,
        SpectralModes,
        Timescales,
    )
}
"""The built-in result classes, keyed by their tags in a file. A plugin's result is found through its decomposer."""

AnyResult: TypeAlias = (
    Decomposition
    | Oscillations
    | Regimes
    | SpectralModes
    | CoupledModes
    | CoherentSets
    | MovingSets
    | Timescales
    | CoarseModel
    | ChapmanKolmogorovTest
    | Result
)
"""A result whose method is known only at run time. The union lists the subclasses so that editors complete them."""


def load(path: str | os.PathLike[str], data: object = None, *, chunks: Chunks = None) -> AnyResult:
    """Open a result that `save` wrote. With its training data, it can do all that the original could.

    No code from the file is run. A plugin's result needs that plugin to be installed or registered.

    Parameters
    ----------
    path
        The netCDF file.
    data
        The training data, as `decompose` got them, for a file that was saved without. They are verified by checksum.
        Forecasts, significance tests, `koopman` and `rotate` need them.
    chunks
        Dask chunks, such as `"auto"`, so that large arrays stay on disk. By default all is read into memory.

    Returns
    -------
    Result
        A result of the class that was saved.

    Examples
    --------
    >>> samples = np.random.default_rng(0).normal(size=(50, 8))
    >>> ct.decompose(samples, "pod", n_modes=3).save("pod.nc")
    >>> ct.load("pod.nc").transform(samples[:10]).shape
    (3, 10)
    """
    with storage.open_result(path, RESULT_CLASSES, chunks) as (result, dataset):
        loaded = cast(Result, result.with_dataset(dataset))
    if data is None:
        return loaded
    with running():
        return storage.restore_training_data(loaded, data)
