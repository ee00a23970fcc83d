"""The reader of delimited text, plain or compressed."""

import codecs
import contextlib
import io
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, final

import attrs
import pandas as pd
from pandas.io.common import get_handle

import chronotope as ct
from chronotope_readers.text.parser import parse_table


@contextlib.contextmanager
def _open_decompressed(path: Path) -> Iterator[Any]:
    """Open `path` as bytes. Directories and hidden files in a zip archive, such as macOS's metadata, are ignored."""
    if path.suffix.lower() != ".zip":
        with get_handle(path, "rb", compression="infer", is_text=False) as handles:
            yield handles.handle
        return
    with zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if name.rpartition("/")[2][:1] not in ("", ".")]
        if len(names) != 1:
            raise ct.ChronotopeError(f"{path} must contain one file, but contains {names}. Extract the table.")
        with archive.open(names[0]) as member:
            yield member


@final
@attrs.frozen(kw_only=True)
class Text(ct.Reader):
    """Reads a table of text, plain or compressed. It takes any file that no other reader does."""

    suffixes = (".csv", ".tsv", ".csv.gz", ".csv.bz2", ".csv.xz", ".csv.zip")

    def read(self, path: Path, options: ct.ReadOptions) -> pd.DataFrame:
        with _open_decompressed(path) as stream, io.TextIOWrapper(stream, options.encoding) as file:
            if options.encoding == "utf-8" and stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                file.reconfigure(encoding="utf-16")
            try:
                return parse_table(file, path, options)
            except UnicodeError as error:
                raise ct.ChronotopeError(
                    f"{path} is not {file.encoding} text ({error}). Name its encoding with encoding= (--encoding) or, "
                    "if it is not text, its format with reader= (--reader)."
                ) from error
