"""`Modes`: a scikit-learn transformer that wraps `decompose`."""

from typing import Any, Self

import numpy as np

from chronotope.api.decompose import decompose
from chronotope.base import defaults
from chronotope.base.errors import ChronotopeError
from chronotope.data.field import Field
from chronotope.models.expansion import SeparableExpansion
from chronotope.numerics.arrays import Array
from chronotope.results.decomposition import Decomposition

try:
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils.validation import check_is_fitted, validate_data
except ImportError as error:
    raise ImportError("ct.sklearn needs scikit-learn 1.6 or later: pip install 'chronotope[sklearn]'.") from error

FIELD_OPTIONS = ("weights", "fill_values", "missing", "anomalies", "standardize", "rescale")
"""Options that are passed to `Field`. All others are passed to `decompose`."""


class Modes(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn transformer that turns samples, shaped (time, site), into the modes of a method.

    A method with delay windows treats the rows as consecutive times, so do not shuffle them. The first rows have no
    complete window. They repeat the first row that has one, so that the next step of a pipeline gets a value for each.

    Parameters
    ----------
    method
        `"pod"`, `"mssa"`, `"nlsa"`, `"vsa"`, or a plugin's that returns a `Decomposition`.
    **options
        The options of `ct.decompose`, such as `n_modes` and `delays`; and `weights`, `fill_values`, `missing`,
        `anomalies`, `standardize` and `rescale`, as in `ct.Field`. A parameter search can vary each of them.

    Attributes
    ----------
    result_
        The fitted `Decomposition`.

    Examples
    --------
    >>> samples = np.random.default_rng(0).normal(size=(50, 8))
    >>> ct.sklearn.Modes("pod", n_modes=3).fit_transform(samples).shape
    (50, 3)
    """

    def __init__(self, method: Any = defaults.LINEAR_METHOD, **options: Any) -> None:
        self.method = method
        self.__dict__.update(options)

    def _get_options(self) -> dict[str, Any]:
        """Return the attributes that are options. By scikit-learn's convention, others start or end with `_`."""
        return {name: value for name, value in vars(self).items() if name != "method" and name == name.strip("_")}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the method and its options, by name.

        Parameters
        ----------
        deep
            Ignored, since there are no nested estimators.
        """
        return {"method": self.method, **self._get_options()}

    def set_params(self, **params: Any) -> Self:
        """Change the method or its options, and return this transformer.

        Parameters
        ----------
        **params
            The new values, by name.
        """
        self.__dict__.update(params)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _validate_samples(self, X: Any, *, reset: bool) -> Array:
        min_samples = 2 if reset else 1
        samples = validate_data(
            self, X, reset=reset, dtype=np.float64, ensure_all_finite="allow-nan", ensure_min_samples=min_samples
        )
        return np.asarray(samples)

    def fit(self, X: Any, y: object = None) -> Self:
        """Decompose the samples, and return this transformer.

        Parameters
        ----------
        X
            The samples, shaped (time, site), with NaN at any gaps.
        y
            Ignored.
        """
        field_options = {name: value for name, value in self._get_options().items() if name in FIELD_OPTIONS}
        method_options = {name: value for name, value in self._get_options().items() if name not in FIELD_OPTIONS}
        method_options = {"progress": False} | method_options
        field = Field(self._validate_samples(X, reset=True), **field_options)
        result = decompose(field, self.method, **method_options)
        if not isinstance(result, Decomposition):
            raise ChronotopeError(
                f'The method {self.method!r} cannot transform new samples. Use "pod", "mssa", "nlsa" or "vsa".'
            )
        self.result_ = result
        self._n_features_out = result.modes.isel(time=0).size
        return self

    def transform(self, X: Any) -> Array:
        """Evaluate the modes on some samples.

        Parameters
        ----------
        X
            The samples, shaped (time, site).

        Returns
        -------
        numpy.ndarray
            The modes, shaped (time, mode), or for VSA (time, mode · site). A row whose window has a gap is NaN.
        """
        check_is_fitted(self)
        samples = self._validate_samples(X, reset=False)
        modes = self.result_.transform(samples).transpose("time", ...).to_numpy()
        padding = len(samples) - len(modes)
        return np.pad(modes.reshape(len(modes), -1), ((padding, 0), (0, 0)), mode="edge").astype(float)

    def inverse_transform(self, X: Any) -> Array:
        """Rebuild samples from their modes. With windows, each row uses its newest sample alone.

        Parameters
        ----------
        X
            The modes, as `transform` gives them.

        Returns
        -------
        numpy.ndarray
            The samples, shaped (time, site).
        """
        check_is_fitted(self)
        modes = np.asarray(X, float)
        expansion = self.result_._expansion
        layout = self.result_._layout
        if isinstance(expansion, SeparableExpansion):
            values = (modes @ expansion.patterns[0].T + expansion.mean[0, :, 0])[..., None]
        else:
            site_modes = modes.reshape(len(modes), len(self.result_._eigenvalues), -1)[..., layout.grids[0].sites]
            values = np.nan_to_num(site_modes).swapaxes(1, 2) @ expansion.coefficients + expansion.mean
        samples = layout.restored(values, np.zeros(len(values)), baseline=True)
        return layout.on_grids(samples, ["time"])[0].to_numpy()
