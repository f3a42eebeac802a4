"""Tells the file formats apart, and reads each through its own library."""

from __future__ import annotations

import codecs
import gzip
import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from fastcv.blocks.memory import require_memory
from fastcv.cli.files import csv_lines, escape_formulas
from fastcv.cli.table.dataset import FileText, Reading
from fastcv.cli.table.delimited import read_delimited
from fastcv.cli.table.layout import find_layout, sample_lines
from fastcv.cli.table.limits import check_line_lengths, check_width
from fastcv.cli.table.raw_table import RawTable
from fastcv.cli.table.records import TextEncoder, encode_text, lines_of
from fastcv.cli.table.spelling import MISSING
from fastcv.compat import arff

# The bytes with which each binary format starts.
_GZIP_START = b"\x1f\x8b"
_XLSX_START = b"PK\x03\x04"
_PARQUET_START = b"PAR1"
_XLS_START = b"\xd0\xcf\x11\xe0"
# Any comments, and then @relation.
_ARFF_START = re.compile(rb"(\s*%[^\r\n]*[\r\n])*\s*@relation\b", re.IGNORECASE)
# Any comments and rows with only a label, and then a label with index:value pairs.
_LIBSVM_START = re.compile(
    rb"(\s*#[^\r\n]*[\r\n]|\s*[-+.\d]+[ \t]*[\r\n])*\s*[-+.\deE]+"
    rb"([ \t]+(qid|\d+):[-+.\deE]+)+[ \t]*(#|\r|\n|$)"
)
_ARFF_STRING_OR_COMMENT = re.compile(rf"({arff.QUOTED})|(?<!\S)%.*")
# The ARFF decoder makes a Python float of each cell, and lists point to it.
_ARFF_BYTES_PER_CELL = 40


def read_cells(path: Path, content: bytes, reading: Reading) -> RawTable:
    """Return the cells of a file, whose format is told from its `content` and not its name."""
    content_on_disk = content if path.is_file() else None  # a pipe can't be read again
    if content.startswith(_GZIP_START):
        with _explaining_errors("gzip"):
            content = gzip.decompress(content)
        if path.suffix.lower() == ".gz":
            path = path.with_suffix("")
    if content.startswith(_XLSX_START):
        return _read_xlsx(content, reading)
    if content.startswith(_PARQUET_START) and b"\0" in content:
        return _read_parquet(content)
    if content.startswith(_XLS_START):
        raise ValueError("this is an old or encrypted Excel file; save it as xlsx or CSV")

    encoding = reading.encoding or "utf-8"
    utf8 = _to_utf8(content, encoding)
    check_line_lengths(utf8)
    encode = partial(encode_text, encoding=_copy_encoding(content, encoding), suffix=path.suffix)
    if _ARFF_START.match(utf8):
        return _read_arff(utf8, encode)
    if reading.sep is None and _LIBSVM_START.match(utf8):
        return _read_libsvm(utf8, reading, encode)
    return read_delimited(utf8, reading, encode, path=path if utf8 is content_on_disk else None)


def _to_utf8(content: bytes, encoding: str) -> bytes:
    """Return text of this encoding as UTF-8, without a byte order mark."""
    advice = "save the file as UTF-8, or give its encoding, such as --encoding cp1252 or utf-16"
    try:
        if encoding == "utf-8" and content.isascii():  # spares two copies of a large file
            utf8 = content
        else:
            utf8 = content.decode(encoding).removeprefix("\ufeff").encode()
    except LookupError:
        raise ValueError(f"{encoding!r} is not a known encoding; try cp1252 or utf-16") from None
    except UnicodeError as error:
        line = content.count(b"\n", 0, getattr(error, "start", 0)) + 1
        raise ValueError(f"line {line} is not {encoding} text; {advice}") from None
    if b"\0" in utf8:
        raise ValueError(f"the file is not {encoding} text, for it has NUL bytes; {advice}")
    return utf8


def _copy_encoding(content: bytes, encoding: str) -> str:
    """Return the encoding for copies of a file. In UTF-8 they have a BOM only if the file does."""
    if not codecs.lookup(encoding).name.startswith("utf-8"):
        return encoding
    if content.startswith(codecs.BOM_UTF8):
        return "utf-8-sig"
    return "utf-8"


@contextmanager
def _explaining_errors(format_name: str) -> Iterator[None]:
    """Turn whatever a format's library raises for a damaged file into a ValueError with advice."""
    try:
        yield
    except MemoryError:
        raise
    except ImportError:
        extra = format_name.lower()
        raise ValueError(f"reading this file needs fastcv's `{extra}` extra") from None
    except Exception as error:
        cause = " ".join(str(error).split()).rstrip(".") or type(error).__name__
        raise ValueError(f"the file can't be read as {format_name} ({cause}); correct it") from None


def _read_xlsx(content: bytes, reading: Reading) -> RawTable:
    """Return the cells of a workbook's largest sheet, whose layout is judged as if it were CSV."""
    with _explaining_errors("xlsx"), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # About styles that openpyxl leaves out.
        sheets = pd.read_excel(
            io.BytesIO(content),
            sheet_name=None,
            header=None,
            dtype=object,
            na_filter=False,
            engine="openpyxl",
        )
    sheet_name = max(sheets, key=lambda name: sheets[name].size)
    sheet = sheets[sheet_name]
    layout = find_layout(sample_lines(csv_lines(sheet), reading), replace(reading, sep=","))
    notices = layout.notices
    n_filled_sheets = sum(other.size > 0 for other in sheets.values())
    if n_filled_sheets > 1:
        notices = [f"Read the sheet {sheet_name!r}, the largest of {n_filled_sheets}.", *notices]

    table = _table_of_frame(sheet[layout.start :], layout.names, rows_above=sheet[: layout.start])
    frame = table.frame.map(lambda cell: np.nan if cell in MISSING else cell)
    # Among text, a typed number is spelled with the text's decimal mark, and so reads back.
    mixed = frame.loc[:, frame.dtypes == "object"]
    spell = partial(_spell_float, decimal=layout.decimal)
    frame[mixed.columns] = mixed.map(spell, na_action="ignore")
    return replace(table, frame=frame, decimal=layout.decimal, notices=notices)


def _spell_float(cell: object, decimal: str) -> object:
    """Return a float as text with this decimal mark, and any other cell as it is."""
    if isinstance(cell, float):
        return str(cell).replace(".", decimal)
    return cell


def _read_parquet(content: bytes) -> RawTable:
    """Return the cells of a Parquet file. An index that has a name becomes a column."""
    with _explaining_errors("Parquet"):
        frame = pd.read_parquet(io.BytesIO(content))
    if any(frame.index.names):
        frame = frame.reset_index(allow_duplicates=True)
    names = [str(name) for name in frame.columns]
    table = _table_of_frame(frame, names, rows_above=[names])
    # Only its copies have a header row, so that row is not counted.
    return replace(table, locate_record=lambda record: f"row {record + 1}")


def _read_arff(utf8: bytes, encode: TextEncoder) -> RawTable:
    """Return the cells of an ARFF file. Its nominal attributes are categorical columns."""
    lines = [_without_arff_comment(line) for line in lines_of(utf8)]
    data_line = next((index for index, line in enumerate(lines) if line.lower() == "@data"), None)
    if data_line is None:
        raise ValueError("the ARFF file has no @data line; add it above the rows")
    start = data_line + 1
    # ARFF allows tabs in both parts, and the decoder does not.
    header = [line.replace("\t", " ") for line in lines[:start]]
    width = sum(line.lower().startswith("@attribute") for line in header)
    check_width(width, "the header")
    require_memory(_ARFF_BYTES_PER_CELL * width * (len(lines) - start), "the table")
    rows = [line if "," in line else line.replace("\t", ",") for line in lines[start:]]
    with _explaining_errors("ARFF"):
        attributes, cells = arff.decode([*header, *rows])

    names, kinds = zip(*attributes, strict=True)
    nominal = [column for column, kind in enumerate(kinds) if kind == "nominal"]
    dates = [column for column, kind in enumerate(kinds) if kind == "date"]
    frame = pd.DataFrame(cells, columns=range(width)).astype(dict.fromkeys(nominal, "category"))
    table = replace(_table_of_frame(frame, names), date_columns=dates)
    return _with_source_lines(table, utf8, encode, start=start, comment_mark="%")


def _without_arff_comment(line: str) -> str:
    """Return the line, stripped, without a comment. A % inside quotes starts none."""
    if "%" in line:
        line = _ARFF_STRING_OR_COMMENT.sub(r"\1", line)
    return line.strip()


def _read_libsvm(utf8: bytes, reading: Reading, encode: TextEncoder) -> RawTable:
    """Return a libsvm file as a table of its label alone, with the features as a sparse matrix."""
    from sklearn.datasets import load_svmlight_file

    column_flags = (
        reading.ignore,
        reading.group,
        reading.keep,
        reading.categorical,
        reading.missing_values,
    )
    if any(column_flags) or reading.label not in (None, "1", "label"):
        raise ValueError(
            "libsvm has its label first, and then only numbers; leave out --label, --ignore, "
            "--group, --keep, --categorical and --missing-value"
        )
    with _explaining_errors("libsvm"):
        X, y = load_svmlight_file(io.BytesIO(utf8), zero_based=True)
    # The loader would make this shift itself, but would not tell whether it had.
    first_index = 1 if X.nnz and X.indices.min() > 0 else 0
    X.indices -= first_index
    X.resize(X.shape[0], X.shape[1] - first_index)
    table = _table_of_frame(pd.DataFrame(y), names=["label"])
    table = _with_source_lines(table, utf8, encode, start=0, comment_mark="#")
    is_not_finite = ~np.isfinite(X.data)
    if is_not_finite.any():
        record = int(np.searchsorted(X.indptr, is_not_finite.argmax(), side="right")) - 1
        raise ValueError(f"{table.locate_record(record)} has a value that isn't finite; correct it")
    return replace(table, sparse_features=X, first_sparse_index=first_index)


def _table_of_frame(
    frame: pd.DataFrame,
    names: Sequence[str] | None,
    rows_above: pd.DataFrame | Sequence[Sequence[str]] = (),
) -> RawTable:
    """Return a table of cells that keep their types. Its copies are CSV, below `rows_above`."""
    check_width(frame.shape[1], "the table")
    frame = frame.set_axis(range(frame.shape[1]), axis=1).reset_index(drop=True)

    def text(columns: list[int]) -> pd.DataFrame:
        return frame[columns].astype(str).where(frame[columns].notna(), "")

    def locate_record(record: int) -> str:
        return f"row {len(rows_above) + record + 1}"

    def source() -> FileText:
        header = "".join(csv_lines(escape_formulas(pd.DataFrame(rows_above))))
        records = csv_lines(escape_formulas(text(list(frame.columns))))
        return encode_text(header, records, encoding="utf-8", suffix=".csv")

    return RawTable(frame=frame, names=names, text=text, locate_record=locate_record, source=source)


def _with_source_lines(
    table: RawTable, utf8: bytes, encode: TextEncoder, *, start: int, comment_mark: str
) -> RawTable:
    """Return the table with its messages and copies based on the lines of its text file.

    Below the first `start` lines, each one that isn't empty or a comment is a record.
    """

    def records_by_line_number() -> dict[int, str]:
        return {
            line_number: line
            for line_number, line in enumerate(lines_of(utf8), start=1)
            if line_number > start and line.partition(comment_mark)[0].strip()
        }

    def locate_record(record: int) -> str:
        line_numbers = list(records_by_line_number())
        return f"line {line_numbers[record]}"

    def source() -> FileText:
        header = "".join(islice(lines_of(utf8), start))
        return encode(header, records_by_line_number().values())

    return replace(table, locate_record=locate_record, source=source)
