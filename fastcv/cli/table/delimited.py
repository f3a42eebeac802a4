"""Delimited text, parsed once by pandas. Records are found again only for messages and copies."""

from __future__ import annotations

import codecs
import io
import warnings
from collections.abc import Iterable
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from fastcv.cli.table.dataset import Reading, Source
from fastcv.cli.table.grid import Grid
from fastcv.cli.table.layout import Record, find_layout, records
from fastcv.cli.table.spelling import MISSING

# The layout is judged on this many lines, or on fewer (but 30) once they pass this many bytes.
_SAMPLE_LINES, _SAMPLE_BYTES = 300, 2**17
# From this size on, pandas' threads are felt.
_LARGE_BYTES = 2**23
_ROUNDS_CORRECTLY = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)


def lines_of(utf8: bytes) -> Iterable[str]:
    return io.TextIOWrapper(io.BytesIO(utf8), encoding="utf-8", newline="")


def source_of(header: str, rows: Iterable[str], encoding: str, suffix: str) -> Source:
    texts = list(rows)
    first = header or texts[0]
    end = first[len(first.rstrip("\r\n")) :][-2:]
    end = end if end == "\r\n" else end[-1:] or "\n"
    encode = codecs.getincrementalencoder(encoding)().encode
    ended = (text if text.endswith(("\r", "\n")) else text + end for text in texts)
    return Source(encode(header), [encode(text) for text in ended], suffix)


def read_delimited(
    utf8: bytes, reading: Reading, encoding: str, suffix: str, path: Path | None = None
) -> Grid:
    """`path` is a file that holds just these bytes. pandas reads a file on several threads."""
    head = _first_lines(utf8, reading.skip_rows or 0)
    layout = find_layout(head, reading)
    above = "".join(head[: layout.start])

    first = next(records(head, layout.sep, layout.start))
    regular = len(first.cells) == layout.width and not any(line.count('"') % 2 for line in head)

    def parse(**options: Any) -> pd.DataFrame:
        stream: Any = path
        if path is not None and regular and len(utf8) > _LARGE_BYTES:
            options |= {"header": None, "skiprows": layout.start, "compression": None}
        else:
            # A first row of the full width stops pandas from taking the width from a ragged one.
            ruler = layout.sep.join(["0"] * layout.width).encode() + b"\n"
            stream = io.BytesIO(ruler + memoryview(utf8)[len(above.encode()) :])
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

    def text(columns: list[int]) -> pd.DataFrame:
        return parse(usecols=columns, dtype=str).fillna("")

    @cache
    def lines() -> list[str]:
        return list(lines_of(utf8))

    def body() -> Iterable[Record]:
        return records(lines(), layout.sep, layout.start)

    def refuse(ragged: Iterable[Record]) -> None:
        for row in ragged:
            raise ValueError(
                f"line {row.start + 1} has {len(row.cells)} cells where {layout.width} are "
                "expected; correct the line, or check --sep and --skip-rows"
            )

    def source() -> Source:
        rows = ("".join(lines()[row.start : row.stop]) for row in body())
        return source_of(above, rows, encoding, suffix)

    options = {"na_values": MISSING, "decimal": layout.decimal}
    if not _ROUNDS_CORRECTLY and len(utf8) <= _LARGE_BYTES:  # three times as slow
        options["float_precision"] = "round_trip"
    try:
        frame = parse(**options)
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        refuse(row for row in body() if row.reach > layout.width)
        if "EOF inside string" in str(error):
            line = max(row.start for row in body()) + 1
            raise ValueError(f"line {line} opens a quote that isn't closed; close it") from None
        frame = parse(usecols=range(layout.width), **options)  # The extra cells are all empty.
    if layout.sep == " " and frame.iloc[:, -1].isna().any():
        # Spaces don't show which cell a short line lacks.
        refuse(row for row in body() if 0 < row.reach < layout.width)
    mixed = [
        column
        for column, values in frame.items()
        if values.dtype.kind not in "fiu" and pd.api.types.infer_dtype(values) != "string"
    ]
    if mixed:
        frame[mixed] = text(mixed)[mixed]

    def place(record: int) -> str:
        return f"line {next(islice(body(), record, None)).start + 1}"

    return Grid(frame, layout.names, text, place, source, layout.decimal, layout.notices)


def _first_lines(utf8: bytes, skip: int) -> list[str]:
    head, size = [], 0
    for line in islice(lines_of(utf8), skip + _SAMPLE_LINES):
        head.append(line)
        size += len(line)
        if size > _SAMPLE_BYTES and len(head) > skip + 30:
            break
    return head
