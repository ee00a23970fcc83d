"""The reader of Matrix Market files."""

from pathlib import Path
from typing import final

import attrs

import chronotope as ct
from chronotope import toolkit


@final
@attrs.frozen(kw_only=True)
class MatrixMarket(ct.Reader):
    """Reads a Matrix Market file: a transition matrix, a graph's adjacency matrix or a field. Rows count from 0."""

    suffixes = (".mtx", ".mtx.gz", ".mtx.bz2")

    def read(self, path: Path, options: ct.ReadOptions) -> "toolkit.NamedArrays":
        import scipy.io

        row_count, column_count, entry_count = scipy.io.mminfo(path)[:3]
        required_bytes = 48 * entry_count + 32 * max(row_count, column_count)
        toolkit.require_memory(required_bytes, f"Reading {path}", "Save a submatrix, and read that.")
        name = path.name.partition(".")[0]
        return toolkit.NamedArrays({name: scipy.io.mmread(path, spmatrix=False)})
