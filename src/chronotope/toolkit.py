"""What the authors of plugins need, beyond the names in `ct`."""

from chronotope.analysis.dynamics.controlled_system import identify_controlled_system, select_driven_components
from chronotope.analysis.dynamics.rank_selection import dynamic_components
from chronotope.analysis.dynamics.system_identification import System, identified
from chronotope.analysis.forecasting.cross_validation import trial_of
from chronotope.analysis.forecasting.seasonal_baseline import drift_terms
from chronotope.analysis.regimes.fit import RegimeFit, fit_regimes
from chronotope.analysis.timeseries.varx import select_varx_order
from chronotope.analysis.trajectories.dynamic_laplacian import PathSolution, solve_paths
from chronotope.analysis.trajectories.paths import Paths
from chronotope.analysis.transfer.lagged_pairs import Particles, Series
from chronotope.analysis.transfer.spectral_gap import are_lucky
from chronotope.api.components import component
from chronotope.base.errors import GapsError, unknown
from chronotope.base.integers import ceil_div
from chronotope.base.interface import Interface
from chronotope.base.logs import get_logger
from chronotope.base.netcdf_files import NetcdfFile
from chronotope.base.netcdf_lock import NETCDF_LOCK
from chronotope.base.runtime import each, free_memory, interruptible, parallel, require_memory, running, spans, tracked
from chronotope.base.settings import Choice
from chronotope.data.annotations import counted, noted
from chronotope.data.conversion.variables import data_names, varying
from chronotope.data.geometry.cell_measures import with_cells
from chronotope.data.geometry.lattice import Lattice
from chronotope.data.inputs import Inputs, split_inputs
from chronotope.data.layout import Layout
from chronotope.data.selection import select_region
from chronotope.data.tables.cell_parsing import MISSING_CELLS, decimal_mark
from chronotope.data.tables.column_names import is_identifier_name
from chronotope.interfaces.coupling import Coupling
from chronotope.interfaces.decomposer import Data, Transitions
from chronotope.interfaces.discretizer import Side
from chronotope.interfaces.forecast_data import Modes, Past, guessed_at_gaps
from chronotope.interfaces.forecaster import Fold, Rule, Trial
from chronotope.interfaces.rounding import Labels
from chronotope.io.named_arrays import NamedArrays
from chronotope.models.prepared_field import Prepared, prepare_windows, prepare_with_auto_fill, shared_samples
from chronotope.numerics.arrays import Facts, chunked_gram, computed, is_lazy, pooled_over_modes
from chronotope.numerics.autocorrelation import estimate_autocorrelation, sum_lagged_products
from chronotope.numerics.compression import compressed
from chronotope.numerics.hankel import Trajectory
from chronotope.numerics.kmeans import compute_centre_scores, initialise_centres, run_lloyd, update_centres
from chronotope.numerics.low_rank_factor import Factor, inverse_of_upper
from chronotope.numerics.nystrom import Extension
from chronotope.numerics.pca import fit_pca, fit_pca_by_svd
from chronotope.numerics.seasonal_fit import build_harmonic_terms, fit_terms, invert_normal_matrix
from chronotope.numerics.sparse import row_strips, sparse_product, sparse_scaled
from chronotope.numerics.stratified_sampling import pooled, stratified
from chronotope.numerics.symmetric_product import symmetric_product
from chronotope.numerics.tiles import (
    column_blocks,
    gram,
    kernel_matrix,
    product,
    self_similarities,
    similarities,
)
from chronotope.numerics.truncated_kernel import Truncation
from chronotope.numerics.welch import Welch, block_starts
from chronotope.numerics.whitening import compute_whitening_matrix
from chronotope.results.coherent_set_builders import chain_result, filter_result, paths_result, transfer_result
from chronotope.results.coupled_modes import coupled_result
from chronotope.results.decomposition_builders import linear_result, pointwise_result, separable_result, system_result
from chronotope.results.regimes import build_regimes
from chronotope.results.spectral_modes import spectral_result
from chronotope.solver.driver import Solution, solve_kernel, solve_transfer, too_many_modes
from chronotope.solver.whitened_svd import whitened_svd

__all__ = [
    "MISSING_CELLS",
    "NETCDF_LOCK",
    "Choice",
    "Coupling",
    "Data",
    "Extension",
    "Factor",
    "Facts",
    "Fold",
    "GapsError",
    "Inputs",
    "Interface",
    "Labels",
    "Lattice",
    "Layout",
    "Modes",
    "NamedArrays",
    "NetcdfFile",
    "Particles",
    "Past",
    "PathSolution",
    "Paths",
    "Prepared",
    "RegimeFit",
    "Rule",
    "Series",
    "Side",
    "Solution",
    "System",
    "Trajectory",
    "Transitions",
    "Trial",
    "Truncation",
    "Welch",
    "are_lucky",
    "block_starts",
    "build_harmonic_terms",
    "build_regimes",
    "ceil_div",
    "chain_result",
    "chunked_gram",
    "column_blocks",
    "component",
    "compressed",
    "compute_centre_scores",
    "compute_whitening_matrix",
    "computed",
    "counted",
    "coupled_result",
    "data_names",
    "decimal_mark",
    "drift_terms",
    "dynamic_components",
    "each",
    "estimate_autocorrelation",
    "filter_result",
    "fit_pca",
    "fit_pca_by_svd",
    "fit_regimes",
    "fit_terms",
    "free_memory",
    "get_logger",
    "gram",
    "guessed_at_gaps",
    "identified",
    "identify_controlled_system",
    "initialise_centres",
    "interruptible",
    "inverse_of_upper",
    "invert_normal_matrix",
    "is_identifier_name",
    "is_lazy",
    "kernel_matrix",
    "linear_result",
    "noted",
    "parallel",
    "paths_result",
    "pointwise_result",
    "pooled",
    "pooled_over_modes",
    "prepare_windows",
    "prepare_with_auto_fill",
    "product",
    "require_memory",
    "row_strips",
    "run_lloyd",
    "running",
    "select_driven_components",
    "select_region",
    "select_varx_order",
    "self_similarities",
    "separable_result",
    "shared_samples",
    "similarities",
    "solve_kernel",
    "solve_paths",
    "solve_transfer",
    "spans",
    "sparse_product",
    "sparse_scaled",
    "spectral_result",
    "split_inputs",
    "stratified",
    "sum_lagged_products",
    "symmetric_product",
    "system_result",
    "too_many_modes",
    "tracked",
    "transfer_result",
    "trial_of",
    "unknown",
    "update_centres",
    "varying",
    "whitened_svd",
    "with_cells",
]
