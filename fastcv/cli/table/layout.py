"""The separator, title, header and decimal mark, from a text file's first lines."""

from __future__ import annotations

import csv
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from fastcv.cli.table.dataset import Reading
from fastcv.cli.table.limits import check_width
from fastcv.cli.table.spelling import is_date, is_missing, key, looks_numeric, number, tidy

# In the order that settles ties. A space stands for any run of spaces and tabs.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_NAMED = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
# Titles and notes make a few lines differ, so separators this close in evenness are rivals.
_NEARLY = 0.75
# The cells of this many last rows are looked at to rank separators.
_JUDGED_ROWS = 20


class Record(NamedTuple):
    start: int
    stop: int
    """It covers lines[start:stop]."""
    cells: list[str]

    @property
    def reach(self) -> int:
        """The number of cells up to the last that holds something."""
        return max((i + 1 for i, cell in enumerate(self.cells) if cell), default=0)


@dataclass(frozen=True)
class Layout:
    sep: str
    decimal: str
    start: int
    """The number of lines above the first data row."""
    width: int
    names: list[str] | None
    notices: list[str]


def records(lines: Sequence[str], sep: str, start: int = 0) -> Iterator[Record]:
    rest = (line.replace("\t", " ").strip() if sep == " " else line for line in lines[start:])
    reader = csv.reader(rest, delimiter=sep, skipinitialspace=True)
    at = start
    csv.field_size_limit(2**31 - 1)
    for cells in reader:
        check_width(len(cells), f"line {at + 1}")
        yield Record(at, at := start + reader.line_num, [cell.strip() for cell in cells])


def find_layout(lines: Sequence[str], reading: Reading) -> Layout:
    skip = reading.skip_rows or 0
    sep = _separator(lines, skip) if reading.sep is None else _given_separator(reading.sep)
    rows = _rows(lines, sep, skip)
    if not rows:
        raise ValueError("the file has no rows" + " below --skip-rows" * bool(skip))
    width = _usual([len(row.cells) for row in rows])
    if width < 2:
        raise ValueError(
            "the file reads as one column; give the separator with --sep, or the number of lines "
            "above the table with --skip-rows"
        )
    reach = max(row.reach for row in rows if len(row.cells) == width)
    filled = _usual([sum(map(bool, row.cells)) for row in rows])
    top = next((i for i, row in enumerate(rows) if not _is_title(row, reach, filled, sep)), 0)
    first = rows[0].start + 1
    last = rows[top - 1].stop
    where = f"line {first}" if first == last else f"lines {first}-{last}"
    notices = [f"Skipped {where} above the table."] if top else []
    head, *body = rows[top:]
    if not body:
        raise ValueError("the file has only one row; cross-validation needs more")
    if not (_is_header(head, body) if reading.header is None else reading.header):
        return Layout(sep, _decimal(rows[top:], sep, reading), head.start, width, None, notices)
    names = head.cells[1:] if sep == " " and head.cells[0] == "#" else head.cells
    if len(names) == reach - 1 and len({row.cells[0] for row in body}) == len(body):
        names = ["", *names]  # R's write.table has no name above the row names.
    if len(names) < reach or (sep == " " and len(names) > width):
        raise ValueError(
            f"line {head.start + 1} has {len(names)} names for {reach} columns; correct it, "
            f"check --sep, or leave it out with --skip-rows {head.stop}"
        )
    width = max(width, len(names))
    names = [re.sub(r"^Unnamed: \d+$", "", name) for name in names] + [""] * (width - len(names))
    return Layout(sep, _decimal(body, sep, reading), body[0].start, width, names, notices)


def _rows(lines: Sequence[str], sep: str, skip: int) -> list[Record]:
    rows = (row for row in records(lines, sep, skip) if any(row.cells))
    return [row._replace(cells=[tidy(cell) for cell in row.cells]) for row in rows]


def _usual(counts: list[int]) -> int:
    """The commonest count, with ties going to the later rows."""
    return Counter(reversed(counts)).most_common(1)[0][0]


def _given_separator(typed: str) -> str:
    sep = _NAMED.get(typed.lower(), typed)
    if len(sep) != 1 or not sep.isascii() or sep in '"\r\n':
        raise ValueError(f"--sep takes one ASCII character, tab or space, not {typed!r}")
    return sep


def _separator(lines: Sequence[str], skip: int) -> str:
    """Of those that cut most lines into equally many cells, the one that finds most numbers."""
    even = {}
    numbers = {}
    for sep in _SEPARATORS:
        try:
            rows = [row.cells for row in records(lines, sep, skip) if any(row.cells)]
        except ValueError:
            continue
        if rows and (width := _usual([len(row) for row in rows])) > 1:
            even[sep] = sum(len(row) == width for row in rows)
            numbers[sep] = sum(looks_numeric(cell) for row in rows[-_JUDGED_ROWS:] for cell in row)
    if "\t" in even and " " in even:
        del even["\t" if _spaces_separate(lines, skip) else " "]
    commonest = max(_SEPARATORS, key="".join(lines[-2:]).count)  # Its lines may be too wide.
    rivals = [sep for sep in even if even[sep] >= _NEARLY * max(even.values())]
    return max(rivals, key=numbers.__getitem__, default=commonest)


def _spaces_separate(lines: Sequence[str], skip: int) -> bool:
    """Whether spaces part cells as tabs do: they leave fewer words, or else more even rows."""
    by_tab = _rows(lines, "\t", skip)
    by_space = _rows(lines, " ", skip)
    if not by_tab or not by_space:
        return False
    # The first full line can be a header, which shows that a cell such as "120 80" is one cell.
    width = _usual([len(row.cells) for row in by_tab])
    top = next(row.start for row in by_tab if len(row.cells) == width)
    first = next((row.cells for row in by_space if row.start == top), [])
    if len(first) - (first[:1] == ["#"]) != _usual([row.reach for row in by_space]):
        return False
    return _disorder(by_space) < _disorder(by_tab)


def _disorder(rows: list[Record]) -> tuple[int, int]:
    """Return a row's usual number of cells that aren't numeric, and the number of uneven rows."""
    words = [sum(map(_unread, row.cells)) for row in rows[-_JUDGED_ROWS:]]
    # A row's last cells can be missing, and stray tabs can follow them.
    lengths = [len(row.cells) for row in rows]
    reaches = [row.reach for row in rows]
    even = max(sizes.count(_usual(sizes)) for sizes in (lengths, reaches))
    return _usual(words), len(rows) - even


def _unread(cell: str) -> int:
    """Return 0 for a number or date. Text counts once, or once for each number that it hides."""
    if looks_numeric(cell) or is_date(cell) or is_missing(cell):
        return 0
    return max(1, sum(map(looks_numeric, cell.split())))


def _is_title(row: Record, reach: int, usually_filled: int, sep: str) -> bool:
    filled = [cell for cell in row.cells if cell]
    if 2 * sum(map(looks_numeric, filled)) > len(filled):
        return False
    if sep == " " and len(filled) - (filled[:1] == ["#"]) > reach:
        return True
    return len(row.cells) < reach - 1 or 2 * len(filled) <= usually_filled


def _is_header(head: Record, body: list[Record]) -> bool:
    words = 0
    numbers = []
    recurs = False
    novel = False
    for column, cell in enumerate(head.cells):
        below = [x for row in body for x in row.cells[column : column + 1] if not is_missing(x)]
        if is_missing(cell) or not below:
            continue
        if 2 * sum(looks_numeric(value) or is_date(value) for value in below) <= len(below):
            seen = set(map(key, below))
            recurs |= key(cell) in seen
            novel |= key(cell) not in seen and 2 * len(seen) <= len(below)
        elif looks_numeric(cell) or is_date(cell):
            numbers.append(number(cell, "."))
        else:
            words += 1
    if not numbers:
        return bool(words) or not recurs
    # Names can be numbers: years, wavelengths, or pandas' 0, 1, 2.
    steps = {round(b - a, 6) for a, b in pairwise(numbers)}
    series = len(numbers) > 2 and len(steps) == 1 and steps != {0}
    if recurs or not (words or series or (novel and numbers == sorted(set(numbers)))):
        return False
    if words > len(numbers) or (series and (words or novel)):
        return True
    raise ValueError(
        f"line {head.start + 1} could be column names or data; say which with --header or "
        "--no-header"
    )


def _decimal(rows: list[Record], sep: str, reading: Reading) -> str:
    votes: Counter[str] = Counter()
    doubt = None
    for row in rows:
        for cell in (cell.rstrip("% ") for cell in row.cells if "," in cell or "." in cell):
            marks = [mark for mark in ".," if not math.isnan(number(cell, mark))]
            if len(marks) == 1:
                votes[marks[0]] += 1
            elif marks and "," in cell:
                doubt = doubt or f"{cell!r} on line {row.start + 1}"
    if votes:
        return votes.most_common(1)[0][0]
    if doubt and sep != "," and reading.sep is None:
        raise ValueError(
            f"the comma in {doubt} could mark decimals or thousands; give --sep to read it as "
            "decimals, or save the file without thousands separators"
        )
    return "," if doubt and sep != "," else "."
