"""Delimited text, parsed once by pandas. Records are found again only for messages and copies."""

from __future__ import annotations

import codecs
import io
import warnings
from collections.abc import Callable, Iterable
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from fastcv.cli.table.dataset import Reading, Source
from fastcv.cli.table.grid import Grid
from fastcv.cli.table.layout import Record, find_layout, records
from fastcv.cli.table.spelling import MISSING

# The layout is judged on this many lines, on 30 once they pass this size, or on 5 huge ones.
_SAMPLE_LINES = 300
_SAMPLE_BYTES = 2**17
_HUGE_BYTES = 2**20
# From this size on, pandas' threads are felt.
_LARGE_BYTES = 2**23
_ROUNDS_CORRECTLY = tuple(map(int, pd.__version__.split(".")[:2])) >= (3, 1)
Copier = Callable[[str, Iterable[str]], Source]


def lines_of(utf8: bytes) -> Iterable[str]:
    return io.TextIOWrapper(io.BytesIO(utf8), encoding="utf-8", newline="")


def source_of(header: str, rows: Iterable[str], encoding: str, suffix: str) -> Source:
    *texts, last = rows
    last += "" if last.endswith(("\r", "\n")) else texts[0][len(texts[0].rstrip("\r\n")) :]
    encode = codecs.getincrementalencoder(encoding)().encode
    return Source(encode(header), [*map(encode, [*texts, last])], suffix)


def read_delimited(utf8: bytes, reading: Reading, copy: Copier, path: Path | None) -> Grid:
    """`path` is a file that holds just these bytes. pandas reads a file on several threads."""
    head = first_lines(lines_of(utf8), reading)
    layout = find_layout(head, reading)
    lines = cache(lambda: list(lines_of(utf8)))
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

    def body() -> Iterable[Record]:
        return records(lines(), layout.sep, layout.start)

    def refuse(ragged: Iterable[Record]) -> None:
        for row in ragged:
            raise ValueError(
                f"line {row.start + 1} has {len(row.cells)} cells where {layout.width} are "
                "expected; correct the line, or check --sep and --skip-rows"
            )

    def source() -> Source:
        return copy(above, ("".join(lines()[row.start : row.stop]) for row in body()))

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
    worded = (column for column, values in frame.items() if values.dtype.kind not in "fiu")
    if mixed := [i for i in worded if pd.api.types.infer_dtype(frame[i]) != "string"]:
        frame[mixed] = text(mixed)[mixed]

    def place(record: int) -> str:
        return f"line {next(islice(body(), record, None)).start + 1}"

    return Grid(frame, layout.names, text, place, source, layout.decimal, layout.notices)


def first_lines(lines: Iterable[str], reading: Reading) -> list[str]:
    head = []
    size = 0
    skip = reading.skip_rows or 0
    for line in islice(lines, skip + _SAMPLE_LINES):
        head.append(line)
        least = 4 if (size := size + len(line)) > _HUGE_BYTES + 4 * len(line) else 30
        if size > _SAMPLE_BYTES and len(head) > skip + least:
            break
    return head
