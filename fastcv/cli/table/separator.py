"""Finds the character that separates a text file's cells."""

from __future__ import annotations

from collections.abc import Sequence

from fastcv.cli.table.records import Record, commonest, read_records, tidy_records
from fastcv.cli.table.spelling import is_date, is_missing, looks_numeric

# In the order that settles ties. A space stands for any run of spaces and tabs.
_SEPARATORS = ("\t", ";", "|", ",", " ")
_SEPARATOR_BY_NAME = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
# Titles and notes make a few lines differ, so a separator stays a candidate if it gives this share
# of the best one's number of equally wide rows.
_CANDIDATE_SHARE = 0.75
# The cells of this many last rows are looked at to rank separators.
_JUDGED_ROWS = 20


def parse_separator(typed: str) -> str:
    """Return the character that the text of --sep stands for."""
    sep = _SEPARATOR_BY_NAME.get(typed.lower(), typed)
    if len(sep) != 1 or not sep.isascii() or sep in '"\r\n':
        raise ValueError(f"--sep takes one ASCII character, tab or space, not {typed!r}")
    return sep


def detect_separator(lines: Sequence[str], start: int) -> str:
    """Return the separator of lines[start:].

    Of those that cut most lines into equally many cells, it is the one that finds most numbers.
    """
    n_even_rows = {}
    n_numbers = {}
    for sep in _SEPARATORS:
        try:
            rows = [record.cells for record in read_records(lines, sep, start) if any(record.cells)]
        except ValueError:  # it gives too many columns
            continue
        if not rows:
            continue
        widths = [len(row) for row in rows]
        usual_width = commonest(widths)
        if usual_width > 1:
            n_even_rows[sep] = widths.count(usual_width)
            n_numbers[sep] = sum(
                looks_numeric(cell) for row in rows[-_JUDGED_ROWS:] for cell in row
            )

    if not n_even_rows:
        # The lines may be too wide. The commonest separator then leads to the error that says so.
        last_lines = "".join(lines[-2:])
        return max(_SEPARATORS, key=last_lines.count)
    if "\t" in n_even_rows and " " in n_even_rows:
        if _spaces_separate(lines, start):
            del n_even_rows["\t"]
        else:
            del n_even_rows[" "]
    enough_rows = _CANDIDATE_SHARE * max(n_even_rows.values())
    candidates = [sep for sep, count in n_even_rows.items() if count >= enough_rows]
    return max(candidates, key=lambda sep: n_numbers[sep])


def count_names(cells: list[str]) -> int:
    """Return the number of cells in a line that is cut at spaces, without a leading "#"."""
    if cells and cells[0] == "#":
        return len(cells) - 1
    return len(cells)


def _spaces_separate(lines: Sequence[str], start: int) -> bool:
    """Return whether spaces part cells as tabs do: they leave fewer words, or more even rows."""
    by_tab = tidy_records(lines, "\t", start)
    by_space = tidy_records(lines, " ", start)
    if not by_tab or not by_space:
        return False
    # The first full line can be a header, which shows that a cell such as "120 80" is one cell.
    tab_width = commonest([len(record.cells) for record in by_tab])
    header_line = next(record.start for record in by_tab if len(record.cells) == tab_width)
    header_cells = next((record.cells for record in by_space if record.start == header_line), [])
    if count_names(header_cells) != commonest([record.filled_width for record in by_space]):
        return False
    return _disorder(by_space) < _disorder(by_tab)


def _disorder(records: list[Record]) -> tuple[int, int]:
    """Return a row's usual number of cells that aren't numeric, and the number of uneven rows."""
    text_counts = [sum(map(_text_count, record.cells)) for record in records[-_JUDGED_ROWS:]]
    # A row's last cells can be missing, and stray tabs can follow them, so either width will do.
    widths = [len(record.cells) for record in records]
    filled_widths = [record.filled_width for record in records]
    n_even_rows = max(
        widths.count(commonest(widths)), filled_widths.count(commonest(filled_widths))
    )
    return commonest(text_counts), len(records) - n_even_rows


def _text_count(cell: str) -> int:
    """Return 0 for a number, a date or a gap. Text counts once, or once per number inside it."""
    if looks_numeric(cell) or is_date(cell) or is_missing(cell):
        return 0
    return max(1, sum(map(looks_numeric, cell.split())))
