"""Recognises how one cell spells a number, a date or a missing value."""

from __future__ import annotations

import re
import unicodedata

LARGEST_EXACT_INTEGER = 2**53
"""Above this, float64 no longer holds every whole number."""

_SPREADSHEET_ERRORS = "#N/A #DIV/0! #VALUE! #REF! #NAME? #NUM! #NULL! #SPILL! #CALC! #ERROR!"
MISSING = ("", "?", "NA", "N/A", "NaN", "NULL", "<NA>", *_SPREADSHEET_ERRORS.split())
"""The cells that are missing in any column."""
_MISSING_CASEFOLDED = {marker.casefold() for marker in MISSING}
# Among words, these can be categories.
_MISSING_AMONG_NUMBERS = {"-", "--", "–", "\N{EM DASH}", ".", "none"}


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    """Return the pattern of a number. A space or an apostrophe may also mark its thousands."""
    grouped_digits = rf"[1-9]\d{{0,2}}([{thousands} '\u2019]\d{{3}})+"
    unsigned = rf"(\d+|{grouped_digits})([{decimal}]\d*)?|[{decimal}]\d+"
    return re.compile(rf"[+-]?({unsigned})([eE][+-]?\d+)?")


_NUMBER_BY_DECIMAL_MARK = {
    ".": _number_pattern(decimal=".", thousands=","),
    ",": _number_pattern(decimal=",", thousands="."),
}
_CURRENCY = re.compile(r"[$€£¥] ?| ?[$€£¥]")
# Any mix of marks, a percentage, and an accountant's negative numbers: (12.5) or 12.5-.
_NUMBER_LIKE = re.compile(r"[(+-]*[.,]?\d[\d.,]*( \d{3}[\d.,]*)*([eE][+-]?\d+)?( ?%|\)|-)?")
# A unit starts with a letter or a degree sign, and has up to 12 characters.
_NUMBER_WITH_UNIT = re.compile(r"[+\-−]?[\d.,]*\d ?(?P<unit>(?:[^\W\d_]|°)\S{0,11})")
_DIGIT_AND_LETTER = re.compile(r"(?=.*\d).*[^\W\d_]")

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?( ?(z|utc|[+-]\d\d:?\d\d))?"
_DATE_FORMS = (
    r"\d{4}(?P<iso_mark>[-/.])\d\d?(?P=iso_mark)\d\d?",  # 2024-01-31
    r"\d\d?(?P<mark>[-/.])\d\d?(?P=mark)(\d\d|\d{4})",  # 31.1.24
    r"(19|20)\d\d-[01]\d",  # 2024-01
    rf"(\d\d?\.?[- ])?{_MONTH}[- ]\d{{2,4}}",  # 31 Jan 2024
    rf"{_MONTH} \d\d?,? \d{{4}}",  # January 31, 2024
)
_DATE_OR_TIME = re.compile(rf"({'|'.join(_DATE_FORMS)})(,?[ t]{_TIME})?|{_TIME}", re.IGNORECASE)


def tidy(cell: str) -> str:
    """Return the cell without stray spaces, and without single quotes around it."""
    cell = unicodedata.normalize("NFC", cell).replace("\N{ZERO WIDTH SPACE}", "")
    cell = " ".join(cell.split())
    if len(cell) > 1 and cell[0] == cell[-1] == "'":
        return cell[1:-1].strip()
    return cell


def comparison_key(cell: str) -> str:
    """Return a form of the cell that ignores letter case and width, spaces and a closing mark."""
    folded = unicodedata.normalize("NFKC", tidy(cell)).casefold().replace(" ", "")
    return folded.rstrip(".,;") or folded


def is_missing(cell: str) -> bool:
    """Return whether the cell is missing, whatever its column holds."""
    return cell.casefold() in _MISSING_CASEFOLDED


def is_missing_number(cell: str) -> bool:
    """Return whether the cell is missing, given that it stands among numbers."""
    return is_missing(cell) or cell.casefold() in _MISSING_AMONG_NUMBERS


def is_date(cell: str) -> bool:
    """Return whether the cell is a date, a time of day, or both."""
    return bool(_DATE_OR_TIME.fullmatch(cell))


def is_code(cell: str) -> bool:
    """Return whether the cell has both a digit and a letter, as "A/5 21171" does."""
    return bool(_DIGIT_AND_LETTER.match(cell))


def unit_of(cell: str) -> str:
    """Return the unit of a cell such as "5.1 cm", or "" for any other cell."""
    match = _NUMBER_WITH_UNIT.fullmatch(cell)
    return match["unit"] if match else ""


def looks_numeric(cell: str) -> bool:
    """Return whether a person would call the cell a number, in whatever convention."""
    return bool(_NUMBER_LIKE.fullmatch(_undecorated(cell))) and not is_date(cell)


def parse_number(cell: str, decimal: str) -> float:
    """Return the cell's value, or NaN if it isn't a number with this decimal mark."""
    cell = _undecorated(cell)
    if not _NUMBER_BY_DECIMAL_MARK[decimal].fullmatch(cell):
        return float("nan")
    without_thousands = re.sub(rf"[^\deE+\-{decimal}]", "", cell)
    return float(without_thousands.replace(",", "."))


def _undecorated(cell: str) -> str:
    """Return the cell with an ASCII minus, and with no currency sign or leading apostrophe."""
    return _CURRENCY.sub("", cell.replace("−", "-").removeprefix("'"))
