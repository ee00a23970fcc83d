"""A stream of the data rows of a text table, without the comments, empty rows and footer."""

import io
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import pandas as pd

import chronotope as ct
from chronotope import toolkit
from chronotope_readers.text.layout import Layout
from chronotope_readers.text.records import ADJOINING_MINUS_REGEX, Record, split_records

BLOCK_SIZE = 2**18
"""The number of characters that are read at once, which is the size of pandas' own buffer."""
MAX_LINE_LENGTH = 2**26
"""The longest accepted line in characters, which fits three million numbers."""
MAX_FIXED_WIDTH_COLUMNS = 40
"""The largest number of columns for which adjoining numbers are separated: the days of a month, and their labels."""
BYTES_PER_CHARACTER = 2
"""The memory that each character of a table of short numbers needs during its conversion to a field."""
PADDED_INTEGER_REGEX = re.compile(r"0(?<![\w.:/+-]0)\d++(?![.:/-])")
"""An integer with a leading zero that is not part of a date or a time."""
OTHER_BYTES = bytes(set(range(256)) - set(b'"\n'))
"""Every byte except the quotation mark and the line feed."""


def read_blocks(file: IO[str], path: Path) -> Iterator[str]:
    """Yield the text of `file` in blocks of whole lines, without byte-order marks."""
    total_size = 0
    while block := file.read(BLOCK_SIZE):
        block += file.readline(MAX_LINE_LENGTH)
        if "\0" in block or len(block) > MAX_LINE_LENGTH:
            raise ct.ChronotopeError(
                f"{path} is not a table of text: it has NUL bytes, or a line of over {MAX_LINE_LENGTH:,} characters. "
                "Name its encoding with encoding= (--encoding), or its format with reader= (--reader)."
            )
        # The size of a compressed file is known only during decompression, so memory is checked periodically.
        total_size += len(block)
        if total_size % (MAX_LINE_LENGTH // 2) < len(block):
            toolkit.require_memory(BYTES_PER_CHARACTER * total_size, f"Reading {path}", "Save it as netCDF or zarr.")
        yield block.replace("\ufeff", "")


class RowStream(io.TextIOBase):
    """The rows of data in `blocks`, as a file for `pd.read_csv`. The first block starts at `line_number`.

    A block whose lines are all rows is passed on unchanged. Any other is split into records, which `layout` classifies.
    If `find_padding` is True, `has_padded_integer` reports whether an integer with a leading zero has been read.
    `unterminated_line` is the last line if it has no line break, as in a truncated file.
    """

    def __init__(
        self, blocks: Iterator[str], line_number: int, layout: Layout, separator: str, find_padding: bool
    ) -> None:
        self._layout = layout
        self._separator = separator
        self._line_numbers: list[pd.Index] = []
        self._find_padding = find_padding
        self.has_padded_integer = False
        self.unterminated_line: Record | None = None
        self._buffer = ""
        self._texts = filter(None, self._iterate_row_texts(blocks, line_number))
        blanks = f'{separator} \t\xa0"'
        header_starts = [re.escape(record.text.lstrip(blanks)[:20].rstrip()) for record in layout.header[:1]]
        starts = "|".join([r"[\n#%@]", *header_starts])
        self._excluded_line_regex = re.compile(rf"\n[{re.escape(blanks)}]*+(?:{starts})")

    def read(self, size: int | None = -1, /) -> str:
        """Return the next `size` characters. Reads of uneven sizes would make pandas reallocate its buffers."""
        size = size if size and size > 0 else sys.maxsize
        while len(self._buffer) < size and (text := next(self._texts, "")):
            self._buffer += text
        text = self._buffer[:size]
        self._buffer = self._buffer[size:]
        return text

    @property
    def line_numbers(self) -> pd.Index:
        """The line number of each row that has been read."""
        return self._line_numbers[0].append(self._line_numbers[1:])

    def _has_only_rows(self, text: str, is_last: bool) -> bool:
        """Return whether each line of `text` is certain to be one row of data."""
        if self._excluded_line_regex.search(f"\n{text}"):
            return False
        # A line with an odd number of quotation marks may continue on the next line.
        if '"' in text and b'"' in text.encode().translate(None, OTHER_BYTES).replace(b'""', b""):
            return False
        last_lines = text[:-1].rsplit("\n", 1)[-1:] if is_last else []
        return all(self._layout.columns.is_data_row(row.cells) for row in split_records(last_lines, self._separator))

    def _iterate_row_texts(self, blocks: Iterator[str], line_number: int) -> Iterator[str]:
        text = next(blocks, "") + next(blocks, "")
        while text:
            following_text = next(blocks, "")
            # The last block is joined to its predecessor, so that it contains the whole footer.
            if len(following_text) < BLOCK_SIZE:
                text += following_text
                following_text = next(blocks, "")
            if not text.endswith("\n"):
                last_line_number = line_number + text.count("\n")
                last_line = text.rpartition("\n")[2]
                self.unterminated_line = next(split_records([last_line], self._separator, last_line_number))
                text += "\n"
            if self._has_only_rows(text, is_last=not following_text):
                line_count = text.count("\n")
                self._line_numbers.append(pd.RangeIndex(line_number, line_number + line_count))
            else:
                # The last record may extend into the following text.
                source = io.StringIO(text + following_text)
                records = []
                for record in split_records(source, self._separator, line_number):
                    if record.line_count > 1 and record.text.count('"') % 2:
                        raise ct.ChronotopeError(f"Line {record.line_number} has an unmatched quotation mark.")
                    records.append(record)
                    if source.tell() >= len(text):
                        break
                following_text = source.read() or next(blocks, "")
                line_count = sum(record.line_count for record in records)
                rows = self._layout.select_rows(records, is_last=not following_text)
                self._line_numbers.append(pd.Index([row.line_number for row in rows], int))
                text = "".join(row.text for row in rows)
            if self._separator == " ":
                text = text.replace("\xa0", " ")
                if self._layout.width <= MAX_FIXED_WIDTH_COLUMNS:
                    text = ADJOINING_MINUS_REGEX.sub(" -", text)
            if self._find_padding and PADDED_INTEGER_REGEX.search(text):
                self.has_padded_integer = True
            yield text
            line_number += line_count
            text = following_text
