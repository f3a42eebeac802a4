"""Sets the size of the largest tables that are read."""

# Above the 60,000 transcripts of an expression study, at 100 bytes for each.
MAX_COLUMNS = 100_000
LONGEST_LINE = 10**7
# Above the 250 countries. More is usually an id, and each value takes 8 bytes in every row.
MAX_CATEGORIES = 1000

_LINE_ENDS = (b"\r", b"\n")


def check_width(n_columns: int, where: str) -> None:
    """Raise a ValueError if there are too many columns. `where` is such as "line 7"."""
    if n_columns > MAX_COLUMNS:
        raise ValueError(f"{where} has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}")


def check_line_lengths(text: bytes) -> None:
    """Raise a ValueError if a line is too long.

    Each step jumps to the last line end within the limit, so most of the text is never looked at.
    """
    line_start = 0
    while len(text) - line_start > LONGEST_LINE:
        window_stop = line_start + LONGEST_LINE + 1
        last_line_end = max(text.rfind(mark, line_start, window_stop) for mark in _LINE_ENDS)
        if last_line_end < 0:
            line = max(text.count(mark, 0, line_start) for mark in _LINE_ENDS) + 1
            raise ValueError(f"line {line} is longer than the limit of {LONGEST_LINE / 1e6:g} MB")
        line_start = last_line_end + 1
