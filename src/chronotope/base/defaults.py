"""The default components. No other module of the core refers to a component by name."""

METHOD = "vsa"
"""The default decomposer."""

LINEAR_METHOD = "pod"
"""The default decomposer of the scikit-learn transformer. It does not depend on the order of the rows."""

METHOD_FOR_TWO_FIELDS = "mca"
"""The default decomposer for a mapping of two fields."""

METHOD_FOR_TRANSITIONS = "coherent-sets"
"""The default decomposer for a Markov chain or for particles."""

ROUNDING = "refined"
"""The default rounding for a hard partition into sets."""

MEMBERSHIP_ROUNDING = "seba"
"""The default rounding for soft memberships."""

ROUNDING_OF_TRAJECTORIES = "grown"
"""The default rounding for trajectories. Many partitions of a smooth flow have nearly equal scores, so a search for the
best score is less reproducible there."""

ROUNDING_OF_CORES = "kmeans"
"""The default rounding for trajectories in an open domain, where growing a core would add water that disperses."""

FORECASTER = "auto"
"""The default forecaster."""

NAIVE_FORECASTERS = {"persistence": "persistence", "climatology": "climatology", "linear_inverse": "linear-inverse"}
"""The baselines that a backtest scores, as a mapping from the label in the backtest to the forecaster."""

FILE_SOURCE = "file"
"""The source for the command line's file argument."""

FILE_READER = "text"
"""The reader for a file whose suffix matches no reader."""

DIRECTORY_READER = "zarr"
"""The reader for a directory whose suffix matches no reader."""

TRIAL_EIGENSOLVER = {"name": "auto", "max_passes": 30}
"""The eigensolver for bandwidth trials. It is fixed, so that the bandwidth does not depend on the user's eigensolver.

A sufficiently wide kernel needs under half of `max_passes`. One whose eigenvalues cluster at 1 needs hundreds.
"""

SHORTHANDS = {"delays": ("embedding", "delay"), "stride": ("embedding", "delay")}
"""The options of `decompose` that belong to another slot, as a mapping from the option to (slot, component)."""
