"""Tells the file formats apart, and reads each through its own library."""

from __future__ import annotations

import codecs
import gzip
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fastcv.blocks.memory import require_memory
from fastcv.cli.files import as_text, csv_lines
from fastcv.cli.table.dataset import Reading, Source
from fastcv.cli.table.delimited import Copier, first_lines, lines_of, read_delimited, source_of
from fastcv.cli.table.grid import Grid
from fastcv.cli.table.layout import find_layout
from fastcv.cli.table.limits import check_lines, check_width
from fastcv.cli.table.spelling import MISSING
from fastcv.compat import arff

_ARFF = re.compile(rb"(\s*%[^\r\n]*[\r\n])*\s*@relation\b", re.IGNORECASE)
_COMMENT = re.compile(rf"({arff.QUOTED})|(?<!\S)%.*")
_LIBSVM = re.compile(
    rb"(\s*#[^\r\n]*[\r\n]|\s*[-+.\d]+[ \t]*[\r\n])*\s*[-+.\deE]+"
    rb"([ \t]+(qid|\d+):[-+.\deE]+)+[ \t]*(#|\r|\n|$)"
)


def read_cells(path: Path, data: bytes, reading: Reading) -> Grid:
    on_disk = data if path.is_file() else None
    if data.startswith(b"\x1f\x8b"):
        with _reading_as("gzip"):
            data = gzip.decompress(data)
        path = path.with_suffix("") if path.suffix.lower() == ".gz" else path
    if data.startswith(b"PK\x03\x04"):
        return _xlsx(data, reading)
    if data.startswith(b"PAR1") and b"\0" in data:
        return _parquet(data)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError("this is an old or encrypted Excel file; save it as xlsx or CSV")
    encoding = reading.encoding or "utf-8"
    utf8 = _as_utf8(data, encoding)
    if codecs.lookup(encoding).name.startswith("utf-8"):
        encoding = "utf-8-sig" if data.startswith(codecs.BOM_UTF8) else "utf-8"
    check_lines(utf8)
    copy = partial(source_of, encoding=encoding, suffix=path.suffix)
    if _ARFF.match(utf8):
        return _arff(utf8, copy)
    if reading.sep is None and _LIBSVM.match(utf8):
        return _libsvm(utf8, reading, copy)
    return read_delimited(utf8, reading, copy, path if utf8 is on_disk else None)


def _as_utf8(data: bytes, encoding: str) -> bytes:
    advice = "save the file as UTF-8, or give its encoding, such as --encoding cp1252 or utf-16"
    try:
        plain = encoding == "utf-8" and data.isascii()  # spares two copies of a large file
        utf8 = data if plain else data.decode(encoding).removeprefix("\ufeff").encode()
    except LookupError:
        raise ValueError(f"{encoding!r} is not a known encoding; try cp1252 or utf-16") from None
    except UnicodeError as error:
        line = data.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise ValueError(f"line {line} is not {encoding} text; {advice}") from None
    if b"\0" in utf8:
        raise ValueError(f"the file is not {encoding} text, for it has NUL bytes; {advice}")
    return utf8


@contextmanager
def _reading_as(kind: str) -> Iterator[None]:
    """These libraries have no common error for a damaged file."""
    try:
        yield
    except MemoryError:
        raise
    except ImportError:
        raise ValueError(f"reading this file needs fastcv's `{kind.lower()}` extra") from None
    except Exception as error:
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise ValueError(f"the file can't be read as {kind} ({cause}); correct it") from None


def _xlsx(data: bytes, reading: Reading) -> Grid:
    with _reading_as("xlsx"), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # About styles that openpyxl leaves out.
        sheets = pd.read_excel(
            io.BytesIO(data), None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    name = max(sheets, key=lambda name: sheets[name].size)
    layout = find_layout(first_lines(csv_lines(sheets[name]), reading), replace(reading, sep=","))
    if (filled := sum(bool(sheet.size) for sheet in sheets.values())) > 1:
        layout.notices.insert(0, f"Read the sheet {name!r}, the largest of {filled}.")
    grid = _typed(sheets[name][layout.start :], layout.names, sheets[name][: layout.start])
    frame = grid.frame.map(lambda x: np.nan if x in MISSING else x)
    mark = layout.decimal
    # Among text, a typed number is spelled with the text's decimal mark, and so reads back.
    mixed = frame.loc[:, frame.dtypes == "object"]
    mixed = mixed.map(lambda x: str(x).replace(".", mark) if isinstance(x, float) else x, "ignore")
    frame[mixed.columns] = mixed
    return replace(grid, frame=frame, decimal=mark, notices=layout.notices)


def _typed(frame: pd.DataFrame, names: Any, above: Any = ()) -> Grid:
    """Cells that keep their types. They are copied as CSV, below the rows `above`."""
    check_width(frame.shape[1], "the table")
    frame = frame.set_axis(range(frame.shape[1]), axis=1).reset_index(drop=True)

    def text(columns: list[int]) -> pd.DataFrame:
        return frame[columns].astype(str).where(frame[columns].notna(), "")

    def source() -> Source:
        header, rows = (csv_lines(as_text(x)) for x in (pd.DataFrame(above), text(list(frame))))
        return source_of("".join(header), rows, "utf-8", ".csv")

    return Grid(frame, names, text, lambda record: f"row {len(above) + record + 1}", source)


def _parquet(data: bytes) -> Grid:
    with _reading_as("Parquet"):
        frame = pd.read_parquet(io.BytesIO(data))
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    names = [str(name) for name in frame.columns]
    return replace(_typed(frame, names, [names]), place=lambda record: f"row {record + 1}")


def _arff(utf8: bytes, copy: Copier) -> Grid:
    lines = [(_COMMENT.sub(r"\1", x) if "%" in x else x).strip() for x in lines_of(utf8)]
    if not (start := next((i + 1 for i, x in enumerate(lines) if x.lower() == "@data"), 0)):
        raise ValueError("the ARFF file has no @data line; add it above the rows")
    head = [x.replace("\t", " ") for x in lines[:start]]
    check_width(width := sum(x.lower().startswith("@attribute") for x in head), "the header")
    require_memory(40 * width * (len(lines) - start), "the table")  # a Python float in each cell
    rows = [x if "," in x else x.replace("\t", ",") for x in lines[start:]]
    with _reading_as("ARFF"):
        attributes, cells = arff.decode([*head, *rows])
    names, kinds = zip(*attributes, strict=True)
    frame = pd.DataFrame(cells, columns=range(width))
    frame = frame.astype({i: "category" for i, kind in enumerate(kinds) if kind == "nominal"})
    grid = _on_lines(_typed(frame, names), utf8, start, "%", copy)
    return replace(grid, dates=[i for i, kind in enumerate(kinds) if kind == "date"])


def _libsvm(utf8: bytes, reading: Reading, copy: Copier) -> Grid:
    from sklearn.datasets import load_svmlight_file

    columns = reading.ignore, reading.group, reading.keep, reading.categorical
    if any(columns) or reading.missing_values or reading.label not in (None, "1", "label"):
        raise ValueError(
            "libsvm has its label first, and then only numbers; leave out --label, --ignore, "
            "--group, --keep, --categorical and --missing-value"
        )
    with _reading_as("libsvm"):
        X, y = load_svmlight_file(io.BytesIO(utf8))
    grid = _on_lines(_typed(pd.DataFrame(y), ["label"]), utf8, 0, "#", copy)
    if (bad := ~np.isfinite(X.data)).any():
        record = int(np.searchsorted(X.indptr, bad.argmax(), side="right")) - 1
        raise ValueError(f"{grid.place(record)} has a value that isn't finite; correct it")
    return replace(grid, sparse=X)


def _on_lines(grid: Grid, utf8: bytes, start: int, comment: str, copy: Copier) -> Grid:
    """The grid, with a record on each line after `start` that isn't empty or a comment."""

    def used() -> dict[int, str]:
        lines = enumerate(lines_of(utf8), 1)
        return {i: x for i, x in lines if i > start and x.partition(comment)[0].strip()}

    def source() -> Source:
        return copy("".join(islice(lines_of(utf8), start)), used().values())

    return replace(grid, place=lambda record: f"line {list(used())[record]}", source=source)
