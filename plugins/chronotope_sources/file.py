"""The file source, which reads data from a file and optionally adds white noise."""

from typing import Any, final

import attrs
import numpy as np

import chronotope as ct
from chronotope import toolkit


def _convert_selections(value: Any) -> tuple[str, ...]:
    return tuple(map(str, value if isinstance(value, list | tuple) else [value]))


@final
@attrs.frozen(kw_only=True)
class File(ct.ReadOptions, ct.DynamicalSource):
    """Reads a file, as `ct.read` does. It also takes every option of `ct.ReadOptions`.

    Parameters
    ----------
    path
        A file, or a glob of files.
    select
        Parts of a field to keep, such as `["lat=-20:20", "time=1980:2010"]`.
    seed
        The seed that draws any noise.
    noise
        The standard deviation of white noise to add to a field, relative to that of the field.
    """

    path: str
    select: tuple[str, ...] = attrs.field(default=(), converter=_convert_selections)
    seed: int = attrs.field(default=0, validator=ct.validators.whole(0))
    noise: float = attrs.field(default=0.0, validator=ct.validators.between(0))

    def sample(self) -> Any:
        data = ct.read(self.path, **{name: getattr(self, name) for name in attrs.fields_dict(ct.ReadOptions)})
        data = toolkit.select_region(data, self.select)
        if not self.noise:
            return data
        if isinstance(data, toolkit.Transitions):
            raise ct.ChronotopeError(f"`noise` applies to fields, and {self.path} holds {type(data).__name__}.")
        return _add_noise(data, self.noise, np.random.default_rng(self.seed))


def _add_noise(data: Any, relative_std: float, rng: np.random.Generator) -> Any:
    """Add white noise to each variable of each run in `data`, scaled by the standard deviation of that variable."""
    if isinstance(data, list):
        return [_add_noise(run, relative_std, rng) for run in data]
    if isinstance(data, ct.Field):
        return attrs.evolve(data, data=_add_noise(data.data, relative_std, rng))
    if hasattr(data, "data_vars"):
        return data.map(lambda variable: _add_noise(variable, relative_std, rng), keep_attrs=True)
    return data.copy(data=data.data + relative_std * float(data.std()) * _draw_white_noise(data.data, rng))


def _draw_white_noise(template: Any, rng: np.random.Generator) -> Any:
    """Draw standard normal values with the shape and any chunks of `template`."""
    if not toolkit.is_lazy(template):
        return rng.standard_normal(template.shape)
    import dask.array as da

    return da.random.default_rng(rng.integers(2**63)).standard_normal(template.shape, chunks=template.chunks)
