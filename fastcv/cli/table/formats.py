"""Tells the file formats apart, and reads each through its own library."""

from __future__ import annotations

import codecs
import gzip
import importlib.util
import io
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from fastcv.cli.table.dataset import Reading, Source
from fastcv.cli.table.delimited import lines_of, read_delimited, source_of
from fastcv.cli.table.grid import Grid

_ARFF = re.compile(rb"(\s*%[^\r\n]*[\r\n])*\s*@relation\b", re.IGNORECASE)
_LIBSVM = re.compile(
    rb"(\s*#[^\r\n]*[\r\n]|\s*[-+.\d]+[ \t]*[\r\n])*\s*[-+.\deE]+"
    rb"([ \t]+(qid|\d+):[-+.\deE]+)+[ \t]*(#|\r|\n|$)"
)


@dataclass(frozen=True)
class Sparse:
    """A libsvm file: a grid that holds only the label, and the features."""

    grid: Grid
    X: Any


def read_cells(path: Path, data: bytes, reading: Reading) -> Grid | Sparse:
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
    if _ARFF.match(utf8):
        return _arff(utf8, encoding, path.suffix)
    if reading.sep is None and _LIBSVM.match(utf8):
        return _libsvm(utf8, encoding, path.suffix)
    return read_delimited(utf8, reading, encoding, path.suffix, path if utf8 is on_disk else None)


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
    except Exception as error:
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise ValueError(
            f"the file can't be read as {kind} ({cause}); correct it, or save it as CSV"
        ) from None


def _require(package: str, extra: str) -> None:
    if importlib.util.find_spec(package) is None:
        raise ValueError(f"reading this file needs the `{extra}` extra: pip install {package}")


def _xlsx(data: bytes, reading: Reading) -> Grid:
    _require("openpyxl", "xlsx")
    with _reading_as("xlsx"), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # About styles that openpyxl leaves out.
        sheets = pd.read_excel(
            io.BytesIO(data), None, header=None, dtype=object, na_filter=False, engine="openpyxl"
        )
    filled = [name for name in sheets if sheets[name].size]
    if not filled:
        raise ValueError("the workbook has no rows")
    name = max(filled, key=lambda name: sheets[name].size)
    csv = sheets[name].to_csv(header=False, index=False, lineterminator="\n").encode()
    grid = read_delimited(csv, replace(reading, sep=","), "utf-8", ".csv")
    if len(filled) > 1:
        grid.notices.insert(0, f"Read the sheet {name!r}, the largest of {len(filled)}.")
    return grid


def _typed(frame: pd.DataFrame, place: Callable[[int], str], source: Callable[[], Source]) -> Grid:
    names = [str(name) for name in frame.columns]
    frame = frame.set_axis(range(len(names)), axis=1).reset_index(drop=True)

    def text(columns: list[int]) -> pd.DataFrame:
        return frame[columns].astype(str).where(frame[columns].notna(), "")

    return Grid(frame, names, text, place, source)


def _parquet(data: bytes) -> Grid:
    _require("pyarrow", "parquet")
    with _reading_as("Parquet"):
        frame = pd.read_parquet(io.BytesIO(data))
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)

    def source() -> Source:
        csv = frame.to_csv(index=False, lineterminator="\n").encode()
        return read_delimited(csv, Reading(sep=",", header=True), "utf-8", ".csv").source()

    return _typed(frame, lambda record: f"row {record + 1}", source)


def _arff(utf8: bytes, encoding: str, suffix: str) -> Grid:
    from scipy.io import arff

    lines = list(lines_of(utf8))
    start = next((i + 1 for i, x in enumerate(lines) if x.strip().lower() == "@data"), None)
    if start is None:
        raise ValueError("the ARFF file has no @data line; add it above the rows")
    used = [i for i in range(start, len(lines)) if lines[i].strip()[:1] not in ("", "%")]
    with _reading_as("ARFF"):
        kept = [*lines[:start], *(lines[i] for i in used)]
        rows, meta = arff.loadarff(io.StringIO("".join(line.strip() + "\n" for line in kept)))
        frame = pd.DataFrame(rows)
    for name, kind in zip(meta.names(), meta.types(), strict=True):
        if kind == "nominal":
            frame[name] = pd.Categorical(rows[name].astype(str))
    return _typed(
        frame,
        lambda record: f"line {used[record] + 1}",
        lambda: source_of("".join(lines[:start]), (lines[i] for i in used), encoding, suffix),
    )


def _libsvm(utf8: bytes, encoding: str, suffix: str) -> Sparse:
    from sklearn.datasets import load_svmlight_file

    with _reading_as("libsvm"):
        X, y = load_svmlight_file(io.BytesIO(utf8))

    @cache
    def used() -> list[tuple[int, str]]:
        return [(i, x) for i, x in enumerate(lines_of(utf8), 1) if x.partition("#")[0].strip()]

    grid = _typed(
        pd.DataFrame({"label": y}),
        lambda record: f"line {used()[record][0]}",
        lambda: source_of("", (line for _, line in used()), encoding, suffix),
    )
    return Sparse(grid, X)
