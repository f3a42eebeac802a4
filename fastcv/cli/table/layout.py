"""Finds a table's title, header and decimal mark, from the first lines of its text."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise

from fastcv.cli.table.dataset import Reading
from fastcv.cli.table.records import Record, commonest, tidy_records
from fastcv.cli.table.separator import count_names, detect_separator, parse_separator
from fastcv.cli.table.spelling import (
    comparison_key,
    is_date,
    is_missing,
    looks_numeric,
    parse_number,
)

# The layout is judged on this many lines.
_SAMPLE_LINES = 300
# Long lines take long to judge, so once the sample has this many characters, fewer will do.
_LONG_SAMPLE_SIZE = 2**17
_FEWEST_LONG_LINES = 31
_HUGE_SAMPLE_SIZE = 2**20
_FEWEST_HUGE_LINES = 5
# What pandas calls a column that had no name in the file that it read.
_PANDAS_UNNAMED = re.compile(r"^Unnamed: \d+$")


@dataclass(frozen=True)
class TableLayout:
    """Where the table lies in a text file, and how it is written."""

    sep: str
    """The separator. A space stands for any run of spaces and tabs."""
    decimal: str
    start: int
    """The number of lines above the first data row."""
    width: int
    """The number of columns."""
    names: list[str] | None
    """A name for each column, which may be empty. None if there is no header."""
    notices: list[str]


def sample_lines(lines: Iterable[str], reading: Reading) -> list[str]:
    """Return the lines that --skip-rows skips, and enough further ones to judge the layout by."""
    n_skipped = reading.skip_rows or 0
    sample = []
    size = 0
    for line in islice(lines, n_skipped + _SAMPLE_LINES):
        sample.append(line)
        size += len(line)
        # A huge sample goes on for about four more lines than it took to become huge.
        is_huge = size > _HUGE_SAMPLE_SIZE + (_FEWEST_HUGE_LINES - 1) * len(line)
        fewest_lines = _FEWEST_HUGE_LINES if is_huge else _FEWEST_LONG_LINES
        if size > _LONG_SAMPLE_SIZE and len(sample) >= n_skipped + fewest_lines:
            break
    return sample


def find_layout(lines: Sequence[str], reading: Reading) -> TableLayout:
    """Return the layout of a file that starts with these lines. A flag overrides what they show."""
    n_skipped = reading.skip_rows or 0
    if reading.sep is None:
        sep = detect_separator(lines, n_skipped)
    else:
        sep = parse_separator(reading.sep)
    records = tidy_records(lines, sep, n_skipped)
    if not records and n_skipped:
        raise ValueError("the file has no rows below --skip-rows")
    if not records:
        raise ValueError("the file has no rows")

    width = commonest([len(record.cells) for record in records])
    if width < 2:
        raise ValueError(
            "the file reads as one column; give the separator with --sep, or the number of lines "
            "above the table with --skip-rows"
        )
    filled_width = max(record.filled_width for record in records if len(record.cells) == width)
    n_titles = _count_titles(records, filled_width, sep)
    notices = _report_titles(records[:n_titles])
    rows = records[n_titles:]
    if len(rows) < 2:
        raise ValueError("the file has only one row; cross-validation needs more")

    has_header = reading.header
    if has_header is None:
        has_header = _is_header(rows[0], rows[1:])
    names = None
    if has_header:
        header, *rows = rows
        names = _column_names(header, rows, sep, width=width, filled_width=filled_width)
        width = len(names)
    return TableLayout(
        sep=sep,
        decimal=_decimal_mark(rows, sep, is_sep_typed=reading.sep is not None),
        start=rows[0].start,
        width=width,
        names=names,
        notices=notices,
    )


def _count_titles(records: list[Record], filled_width: int, sep: str) -> int:
    """Return how many of the first records are titles or notes. It is 0 if all look like that.

    `filled_width` is the table's number of columns, up to the last that holds something.
    """
    usual_n_filled = commonest([sum(map(bool, record.cells)) for record in records])
    for position, record in enumerate(records):
        if not _is_title(record, filled_width, usual_n_filled, sep):
            return position
    return 0


def _is_title(record: Record, filled_width: int, usual_n_filled: int, sep: str) -> bool:
    """Return whether a record is mostly words, and has too few or too many cells for the table."""
    filled = [cell for cell in record.cells if cell]
    if sum(map(looks_numeric, filled)) > len(filled) / 2:
        return False
    if sep == " " and count_names(filled) > filled_width:  # a sentence, cut into its words
        return True
    # A header may be one cell short, if the first column holds row names.
    is_short = len(record.cells) < filled_width - 1
    is_half_empty = len(filled) <= usual_n_filled / 2
    return is_short or is_half_empty


def _report_titles(titles: list[Record]) -> list[str]:
    """Return a notice of the lines that were skipped as titles, if there are any."""
    if not titles:
        return []
    first_line = titles[0].start + 1
    last_line = titles[-1].stop
    if first_line == last_line:
        return [f"Skipped line {first_line} above the table."]
    return [f"Skipped lines {first_line}-{last_line} above the table."]


def _column_names(
    header: Record, body: list[Record], sep: str, *, width: int, filled_width: int
) -> list[str]:
    """Return the header's names, padded with empty ones to at least `width`."""
    names = header.cells
    if sep == " " and names[0] == "#":
        names = names[1:]
    if len(names) == filled_width - 1:
        first_cells = {record.cells[0] for record in body}
        if len(first_cells) == len(body):
            names = ["", *names]  # R's write.table has no name above the row names.
    if len(names) < filled_width or (sep == " " and len(names) > width):
        raise ValueError(
            f"line {header.start + 1} has {len(names)} names for {filled_width} columns; correct "
            f"it, check --sep, or leave it out with --skip-rows {header.stop}"
        )
    names = [_PANDAS_UNNAMED.sub("", name) for name in names]
    return names + [""] * (width - len(names))


@dataclass
class _HeaderEvidence:
    """How the cells of a table's first row compare with the cells below them."""

    n_words: int = 0
    """How many of them are words above a column of numbers or dates."""
    numbers: list[float] = field(default_factory=list)
    """Those that are numbers above such a column. A date is NaN."""
    repeats_below: bool = False
    """Whether one comes again in its column of text, as data would."""
    is_new_category: bool = False
    """Whether one never comes again, in a column of text whose other values do repeat."""


def _header_evidence(first_row: Record, body: list[Record]) -> _HeaderEvidence:
    """Compare each cell of the first row with the cells below it. Missing cells don't count."""
    evidence = _HeaderEvidence()
    for column, cell in enumerate(first_row.cells):
        below = [record.cells[column] for record in body if column < len(record.cells)]
        below = [value for value in below if not is_missing(value)]
        if is_missing(cell) or not below:
            continue
        n_numeric = sum(looks_numeric(value) or is_date(value) for value in below)
        if n_numeric <= len(below) / 2:
            categories = set(map(comparison_key, below))
            if comparison_key(cell) in categories:
                evidence.repeats_below = True
            elif len(categories) <= len(below) / 2:
                evidence.is_new_category = True
        elif looks_numeric(cell) or is_date(cell):
            evidence.numbers.append(parse_number(cell, decimal="."))
        else:
            evidence.n_words += 1
    return evidence


def _is_header(first_row: Record, body: list[Record]) -> bool:
    """Return whether the first row holds names, or raise a ValueError if it could be either."""
    evidence = _header_evidence(first_row, body)
    numbers = evidence.numbers
    has_words = evidence.n_words > 0
    if not numbers:
        return has_words or not evidence.repeats_below
    if evidence.repeats_below:
        return False

    # Names can be numbers: years, wavelengths, or pandas' 0, 1, 2.
    steps = {round(after - before, ndigits=6) for before, after in pairwise(numbers)}
    is_evenly_spaced = len(numbers) > 2 and len(steps) == 1 and steps != {0}
    is_increasing = numbers == sorted(set(numbers))
    if evidence.n_words > len(numbers):
        return True
    if is_evenly_spaced and (has_words or evidence.is_new_category):
        return True
    if has_words or is_evenly_spaced or (is_increasing and evidence.is_new_category):
        raise ValueError(
            f"line {first_row.start + 1} could be column names or data; say which with --header or "
            "--no-header"
        )
    return False


def _decimal_mark(rows: list[Record], sep: str, *, is_sep_typed: bool) -> str:
    """Return "." or ",", by a vote of the cells that are numbers under only one of the two.

    If there are no such cells, the comma in "1,234" marks thousands in a comma-separated file. In
    any other it is an error, until --sep is typed, and then it marks decimals.
    """
    votes: Counter[str] = Counter()
    first_ambiguous = None
    for row in rows:
        for cell in row.cells:
            if "," not in cell and "." not in cell:
                continue
            digits = cell.rstrip("% ")
            marks = [mark for mark in ".," if not math.isnan(parse_number(digits, mark))]
            if len(marks) == 1:
                votes[marks[0]] += 1
            elif marks and "," in digits and first_ambiguous is None:
                first_ambiguous = f"{digits!r} on line {row.start + 1}"
    if votes:
        [(mark, _)] = votes.most_common(1)
        return mark
    if first_ambiguous is None or sep == ",":
        return "."
    if not is_sep_typed:
        raise ValueError(
            f"the comma in {first_ambiguous} could mark decimals or thousands; give --sep to read "
            "it as decimals, or save the file without thousands separators"
        )
    return ","
