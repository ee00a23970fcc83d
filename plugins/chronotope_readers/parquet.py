"""The reader of Parquet tables."""

from pathlib import Path
from typing import Any, final

import attrs
import pandas as pd
import xarray as xr

import chronotope as ct


@final
@attrs.frozen(kw_only=True)
class Parquet(ct.Reader):
    """Reads a Parquet file, or a directory of them, as a table. An index that pandas stored becomes a column.

    The trajectories that Parcels writes keep their CF attributes. It needs the extra `chronotope[parquet]`.
    """

    suffixes = (".parquet", ".pq")
    extra = "parquet"

    def read(self, path: Path, options: ct.ReadOptions) -> pd.DataFrame | xr.Dataset:
        import pyarrow.dataset  # type: ignore[import-untyped]

        frame = pd.read_parquet(path, engine="pyarrow")
        schema = pyarrow.dataset.dataset(path).schema
        attributes = _decode_metadata(schema)
        if attributes.get("feature_type") == "trajectory":
            variables = {field.name: ("obs", frame[field.name].to_numpy(), _decode_metadata(field)) for field in schema}
            return xr.Dataset(variables, attrs=attributes)
        has_default_index = frame.index.names == [None] and frame.index.equals(pd.RangeIndex(len(frame)))
        row_numbers = pd.RangeIndex(1, len(frame) + 1)
        # An unnamed index gets an empty name, as it does in a CSV file.
        frame = frame.rename_axis([name or "" for name in frame.index.names])
        return frame.reset_index(drop=has_default_index, allow_duplicates=True).set_axis(row_numbers)


def _decode_metadata(schema_or_field: Any) -> dict[str, str]:
    metadata = schema_or_field.metadata or {}
    return {key.decode(): value.decode(errors="replace") for key, value in metadata.items()}
