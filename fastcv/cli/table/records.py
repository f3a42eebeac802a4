"""Cuts text into lines and records, to judge its layout and to name and copy its rows."""

from __future__ import annotations

import codecs
import csv
import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from fastcv.cli.table.dataset import FileText
from fastcv.cli.table.limits import check_width
from fastcv.cli.table.spelling import tidy

# The most that the csv module takes on every platform. Its default is 128 kB.
_LONGEST_CELL = 2**31 - 1

TextEncoder = Callable[[str, Iterable[str]], FileText]
"""`encode_text`, with the encoding and suffix of one file filled in."""


class Record(NamedTuple):
    """One row of delimited text. It covers lines[start:stop], as a quoted cell may span lines."""

    start: int
    stop: int
    cells: list[str]

    @property
    def filled_width(self) -> int:
        """The number of cells up to the last that holds something."""
        return max((index + 1 for index, cell in enumerate(self.cells) if cell), default=0)


def lines_of(utf8: bytes) -> Iterable[str]:
    """Return the text's lines, each with its line end. They are decoded only as they are read."""
    return io.TextIOWrapper(io.BytesIO(utf8), encoding="utf-8", newline="")


def read_records(lines: Sequence[str], sep: str, start: int) -> Iterator[Record]:
    """Yield the records of lines[start:]. A `sep` of " " is any run of spaces and tabs."""
    remaining: Iterable[str] = lines[start:]
    if sep == " ":
        remaining = (line.replace("\t", " ").strip() for line in remaining)
    reader = csv.reader(remaining, delimiter=sep, skipinitialspace=True)
    csv.field_size_limit(_LONGEST_CELL)
    record_start = start
    for cells in reader:
        check_width(len(cells), f"line {record_start + 1}")
        record_stop = start + reader.line_num
        yield Record(record_start, record_stop, [cell.strip() for cell in cells])
        record_start = record_stop


def tidy_records(lines: Sequence[str], sep: str, start: int) -> list[Record]:
    """Return the records of lines[start:] that aren't empty, with their cells tidied."""
    return [
        record._replace(cells=[tidy(cell) for cell in record.cells])
        for record in read_records(lines, sep, start)
        if any(record.cells)
    ]


def commonest(counts: list[int]) -> int:
    """Return the commonest of the rows' counts. A tie goes to the later rows, below any title."""
    [(count, _)] = Counter(reversed(counts)).most_common(1)
    return count


def encode_text(header: str, records: Iterable[str], encoding: str, suffix: str) -> FileText:
    """Return the text as bytes. A last record with no line end gets that of the first record."""
    texts = list(records)
    if not texts[-1].endswith(("\r", "\n")):
        line_end_start = len(texts[0].rstrip("\r\n"))
        texts[-1] += texts[0][line_end_start:]
    # An incremental encoder writes a byte order mark only once, so it goes into the header.
    encoder = codecs.getincrementalencoder(encoding)()
    encoded_header = encoder.encode(header)
    return FileText(encoded_header, [encoder.encode(text) for text in texts], suffix)
