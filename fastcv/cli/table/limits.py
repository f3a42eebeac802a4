"""The largest tables that are read."""

# Above the 60,000 transcripts of an expression study, at 100 bytes for each.
MOST_COLUMNS = 100_000
LONGEST_LINE = 10**7
# Above the 250 countries. More is usually an id, and each value takes 8 bytes in every row.
MOST_CATEGORIES = 1000


def check_width(width: int, where: str) -> None:
    if width > MOST_COLUMNS:
        raise ValueError(f"{where} has {width:,} columns, and the limit is {MOST_COLUMNS:,}")


def check_lines(text: bytes) -> None:
    at = 0
    while len(text) - at > LONGEST_LINE:
        end = max(text.rfind(mark, at, at + LONGEST_LINE + 1) for mark in b"\r\n")
        if end < 0:
            line = max(text.count(mark, 0, at) for mark in b"\r\n") + 1
            raise ValueError(f"line {line} is longer than the limit of {LONGEST_LINE / 1e6:g} MB")
        at = end + 1
