"""Reads delimited text with pandas. Its records are found again only for messages and copies."""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from fastcv.cli.table.dataset import FileText, Reading
from fastcv.cli.table.layout import TableLayout, find_layout, sample_lines
from fastcv.cli.table.raw_table import RawTable, holds_numbers
from fastcv.cli.table.records import Record, TextEncoder, lines_of, read_records
from fastcv.cli.table.spelling import MISSING

# From this size on, pandas' threads are felt.
_LARGE_BYTES = 2**23
_PANDAS_VERSION = tuple(int(part) for part in pd.__version__.split(".")[:2])
_PANDAS_ROUNDS_CORRECTLY = _PANDAS_VERSION >= (3, 1)


def read_delimited(
    utf8: bytes, reading: Reading, encode: TextEncoder, path: Path | None
) -> RawTable:
    """Return the cells of delimited text.

    `path` is a file that holds just these bytes, if there is one. pandas reads a file that it
    opens itself on several threads.
    """
    sample = sample_lines(lines_of(utf8), reading)
    layout = find_layout(sample, reading)
    if not (_is_regular(sample, layout) and len(utf8) > _LARGE_BYTES):
        path = None
    preamble = "".join(sample[: layout.start])
    text = _DelimitedText(utf8=utf8, layout=layout, preamble=preamble, encode=encode, path=path)
    return RawTable(
        frame=text.read_frame(),
        names=layout.names,
        text=text.read_as_strings,
        locate_record=text.locate_record,
        source=text.source,
        decimal=layout.decimal,
        notices=layout.notices,
    )


def _is_regular(sample: list[str], layout: TableLayout) -> bool:
    """Return whether the first data row has the full width, and no sampled cell spans lines."""
    first_row = next(read_records(sample, layout.sep, layout.start))
    has_open_quote = any(line.count('"') % 2 for line in sample)
    return len(first_row.cells) == layout.width and not has_open_quote


@dataclass(frozen=True)
class _DelimitedText:
    """Delimited text whose layout is known."""

    utf8: bytes
    layout: TableLayout
    preamble: str
    """The text above the first data row."""
    encode: TextEncoder
    path: Path | None
    """A file of the same bytes for pandas to open itself, or None to read them from memory."""

    def read_frame(self) -> pd.DataFrame:
        """Return all the cells. Each column holds only numbers or only strings, and NaN."""
        frame = self._parse_values()
        if self.layout.sep == " " and frame.iloc[:, -1].isna().any():
            # Spaces don't show which cell a short line lacks.
            for record in self._records():
                if 0 < record.filled_width < self.layout.width:
                    raise self._wrong_width(record)
        # pandas makes booleans of True and False, and infers the types of each chunk by itself.
        mixed = [
            column
            for column, cells in frame.items()
            if not holds_numbers(cells) and pd.api.types.infer_dtype(cells) != "string"
        ]
        if mixed:
            frame[mixed] = self.read_as_strings(mixed)[mixed]
        return frame

    def read_as_strings(self, columns: list[int]) -> pd.DataFrame:
        """Parse the text again, and return these columns as it spells them."""
        return self._read_csv(usecols=columns, dtype=str).fillna("")

    def locate_record(self, position: int) -> str:
        """Return the line on which a record starts, such as "line 7"."""
        record = next(islice(self._records(), position, None))
        return f"line {record.start + 1}"

    def source(self) -> FileText:
        """Return the text, cut into records, in the file's encoding."""
        texts = ("".join(self._lines[record.start : record.stop]) for record in self._records())
        return self.encode(self.preamble, texts)

    def _parse_values(self) -> pd.DataFrame:
        """Return the cells with the types that pandas infers, or raise an error naming the line."""
        options = {"na_values": MISSING, "decimal": self.layout.decimal}
        if not _PANDAS_ROUNDS_CORRECTLY and len(self.utf8) <= _LARGE_BYTES:
            options["float_precision"] = "round_trip"  # three times as slow
        try:
            return self._read_csv(**options)
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            for record in self._records():
                if record.filled_width > self.layout.width:
                    raise self._wrong_width(record) from None
            if "EOF inside string" in str(error):
                line = max(record.start for record in self._records()) + 1
                raise ValueError(f"line {line} opens a quote that isn't closed; close it") from None
            # Some rows have extra cells, and those are all empty.
            return self._read_csv(usecols=range(self.layout.width), **options)

    def _read_csv(self, **options: Any) -> pd.DataFrame:
        """Run `pandas.read_csv` on the data rows. An empty line stays, as a row of NaN."""
        layout = self.layout
        stream: Path | io.BytesIO
        if self.path is not None:
            stream = self.path
            options |= {"header": None, "skiprows": layout.start, "compression": None}
        else:
            # A first row of the full width stops pandas from taking the width from a ragged one.
            dummy_header = layout.sep.join(["0"] * layout.width).encode() + b"\n"
            data_rows = memoryview(self.utf8)[len(self.preamble.encode()) :]
            stream = io.BytesIO(dummy_header + data_rows)
            options["header"] = 0
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            warnings.simplefilter("error", pd.errors.ParserWarning)
            return pd.read_csv(
                stream,
                sep=r"\s+" if layout.sep == " " else layout.sep,
                names=range(layout.width),
                index_col=False,
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                **options,
            )

    @cached_property
    def _lines(self) -> list[str]:
        return list(lines_of(self.utf8))

    def _records(self) -> Iterator[Record]:
        """Return the data rows' records, one for each row of the frame."""
        return read_records(self._lines, self.layout.sep, self.layout.start)

    def _wrong_width(self, record: Record) -> ValueError:
        """Return the error for a record with too many or too few cells."""
        return ValueError(
            f"line {record.start + 1} has {len(record.cells)} cells where {self.layout.width} are "
            "expected; correct the line, or check --sep and --skip-rows"
        )
