"""The reader of NumPy files."""

from pathlib import Path
from typing import final

import attrs
import numpy as np
import scipy.sparse

import chronotope as ct
from chronotope import toolkit


@final
@attrs.frozen(kw_only=True)
class Numpy(ct.Reader):
    """Reads NumPy's files: one array, several by name, or a SciPy sparse matrix. A pickle is refused.

    Time is the first axis, unless a vector called `t` or `time` matches another.
    """

    suffixes = (".npy", ".npz")

    def read(self, path: Path, options: ct.ReadOptions) -> "toolkit.NamedArrays":
        toolkit.require_memory(
            path.stat().st_size, f"Reading {path}", "Save it as netCDF or zarr, and open it in chunks."
        )
        content = np.load(path, allow_pickle=False)
        if isinstance(content, np.ndarray):
            return toolkit.NamedArrays({path.stem: content})
        with content as archive:
            is_sparse_matrix = {"format", "shape", "data"} <= set(archive)
            if is_sparse_matrix:
                return toolkit.NamedArrays({path.stem: scipy.sparse.load_npz(path)})
            arrays = {name: array for name, array in archive.items() if array.dtype.kind in "biufcM" and array.size > 1}
        return toolkit.NamedArrays(arrays)
