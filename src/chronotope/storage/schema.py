"""The classes that a saved result contains. Their tags and fields define the file format."""

from typing import Any

import attrs

from chronotope.analysis.dynamics.koopman_eigenpairs import KoopmanEigenpairs
from chronotope.analysis.dynamics.state_estimator import Control, StateEstimator
from chronotope.analysis.forecasting.cross_validation import ValidatedForecaster
from chronotope.analysis.trajectories.paths import Paths
from chronotope.analysis.transfer.lagged_pairs import Particles, Series
from chronotope.data.cube import Cube
from chronotope.data.geometry.grid import Grid
from chronotope.data.inputs import Inputs
from chronotope.data.layout import Layout
from chronotope.data.omitted_values import OmittedValues
from chronotope.data.restoration.cell_array import CellArray
from chronotope.data.restoration.climatology import Climatology
from chronotope.data.restoration.gap_filler import Estimators, GapFiller
from chronotope.data.restoration.patch_mixture import PatchMixture
from chronotope.data.restoration.stacking import Stack
from chronotope.data.time.sampling_interval import Cadence
from chronotope.data.timeline import Timeline
from chronotope.data.transforms.baseline import Baseline
from chronotope.data.transforms.imputation import Filling
from chronotope.data.transforms.rescaling import Rescaling
from chronotope.interfaces.coupling import Coupling
from chronotope.interfaces.provenance import Provenance
from chronotope.interfaces.view import View
from chronotope.models.basis import Basis
from chronotope.models.expansion import PointwiseExpansion, SeparableExpansion
from chronotope.models.kernel_map import KernelMap
from chronotope.models.out_of_sample import KernelModel, LinearModel
from chronotope.models.regime_model import RegimeModel
from chronotope.numerics.nystrom import Extension, RowScale
from chronotope.numerics.patch_clusters import PatchClusters
from chronotope.numerics.points import Points
from chronotope.numerics.truncated_kernel import Truncation
from chronotope.numerics.windows import Tracks, Windows

SAVED_CLASSES: dict[str, type] = {
    "baseline": Baseline,
    "basis": Basis,
    "cadence": Cadence,
    "cell-array": CellArray,
    "climatology": Climatology,
    "control": Control,
    "coupling": Coupling,
    "cube": Cube,
    "extension": Extension,
    "fill-estimators": Estimators,
    "filling": Filling,
    "gap-filler": GapFiller,
    "grid": Grid,
    "inputs": Inputs,
    "kernel-map": KernelMap,
    "kernel-model": KernelModel,
    "layout": Layout,
    "linear-model": LinearModel,
    "omitted-values": OmittedValues,
    "particles": Particles,
    "patch-clusters": PatchClusters,
    "patch-mixture": PatchMixture,
    "paths": Paths,
    "points": Points,
    "pointwise": PointwiseExpansion,
    "record": Provenance,
    "regime-model": RegimeModel,
    "rescaling": Rescaling,
    "row-scale": RowScale,
    "separable": SeparableExpansion,
    "series": Series,
    "shift": KoopmanEigenpairs,
    "stack": Stack,
    "state-estimator": StateEstimator,
    "timeline": Timeline,
    "tracks": Tracks,
    "truncation": Truncation,
    "validated": ValidatedForecaster,
    "view": View,
    "windows": Windows,
}
"""The saved classes, keyed by their tags. Changing a tag or a saved field requires a step in `upgrades.py`."""

CLASS_TAGS = {cls: tag for tag, cls in SAVED_CLASSES.items()}


def get_saved_fields(cls: type) -> "list[attrs.Attribute[Any]]":
    """Return the fields of the attrs class `cls` that are saved: its init fields, unless marked `saved=False`."""
    return [field for field in attrs.fields(cls) if field.init and field.metadata.get("saved", True)]
