"""The `Reader` and `DynamicalSource` interfaces, which supply input data."""

from abc import abstractmethod
from pathlib import Path
from typing import ClassVar, TypeAlias

import xarray as xr

from chronotope.base.interface import Interface
from chronotope.data.field import Field
from chronotope.data.read_options import ReadOptions
from chronotope.interfaces.decomposer import Transitions

AnyField: TypeAlias = xr.DataArray | xr.Dataset | list[xr.DataArray | xr.Dataset] | Field
"""One variable or several, a list of runs, or any of these with options."""
AnyData: TypeAlias = AnyField | Transitions
"""Any data that a reader or a source may return."""


class Reader(Interface, kind="reader"):
    """Opens files of one format. Laws: it modifies no file, executes no code from one, and is deterministic."""

    suffixes: ClassVar[tuple[str, ...]] = ()
    """The file name extensions of the format, in lower case, such as `".nc"`."""
    signatures: ClassVar[tuple[bytes, ...]] = ()
    """The magic numbers of the format, of up to 16 bytes, for a format whose files often have no extension."""
    extra: ClassVar[str | None] = None
    """For a bundled reader, the extra of Chronotope that installs its library."""
    follows_cf: ClassVar[bool] = True
    """Whether a Dataset from `read` is decoded by the CF conventions. If not, all its variables are read by default."""

    @classmethod
    def matches_header(cls, header: bytes) -> bool:
        """Return whether `header`, the first 4,096 bytes of a file, identifies the format. This tests `signatures`."""
        return header.startswith(cls.signatures)

    @abstractmethod
    def read(self, path: Path, options: ReadOptions) -> object:
        """Return the contents of the file at `path`. `options` are the options that were passed to `ct.read`.

        A DataArray, a `MarkovChain`, `Pairs` or `Trajectories` is used unchanged. From a Dataset, a DataFrame or
        `ct.toolkit.NamedArrays`, the core selects the variables, finds the time axis, and applies the other options.
        """


class DynamicalSource(Interface, kind="source"):
    """Produces data. Law: the same settings give the same data."""

    @abstractmethod
    def sample(self) -> AnyData:
        """Return the data: a labelled field, a `MarkovChain`, `Pairs` or `Trajectories`."""
