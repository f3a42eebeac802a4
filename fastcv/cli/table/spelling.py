"""How a cell spells a number, a date or nothing."""

from __future__ import annotations

import re
import unicodedata

_SPREADSHEET_ERRORS = "#N/A #DIV/0! #VALUE! #REF! #NAME? #NUM! #NULL! #SPILL! #CALC! #ERROR!"
MISSING = ("", "?", "NA", "N/A", "NaN", "NULL", "<NA>", *_SPREADSHEET_ERRORS.split())
_MISSING = {marker.casefold() for marker in MISSING}
# Among words, these can be categories.
_NO_NUMBER = {"-", "--", "–", "\N{EM DASH}", ".", "none"}

_CURRENCY = re.compile(r"[$€£¥] ?| ?[$€£¥]")
_NUMBER = {
    decimal: re.compile(
        rf"[+-]?((\d+|[1-9]\d{{0,2}}([{group} '\u2019]\d{{3}})+)([{decimal}]\d*)?|[{decimal}]\d+)"
        r"([eE][+-]?\d+)?"
    )
    for decimal, group in (".,", ",.")
}
_NUMBER_LIKE = re.compile(r"[(+-]*[.,]?\d[\d.,]*( \d{3}[\d.,]*)*([eE][+-]?\d+)?( ?%|\)|-)?")
_MEASURED = re.compile(r"[+\-−]?[\d.,]*\d ?((?:[^\W\d_]|°)\S{0,11})")
CODE = re.compile(r"(?=.*\d).*[^\W\d_]")  # a digit and a letter
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d\d?:\d\d(:\d\d([.,]\d+)?)?( ?[ap]m)?( ?(z|utc|[+-]\d\d:?\d\d))?"
_DATE = re.compile(
    r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3(\d\d|\d{4})|(19|20)\d\d-[01]\d"
    rf"|(\d\d?\.?[- ])?{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})(,?[ t]{_TIME})?|{_TIME}",
    re.IGNORECASE,
)


def tidy(cell: str) -> str:
    """The cell without stray spaces or single quotes around it."""
    cell = " ".join(unicodedata.normalize("NFC", cell).replace("\u200b", "").split())
    return cell[1:-1].strip() if len(cell) > 1 and cell[0] == cell[-1] == "'" else cell


def key(cell: str) -> str:
    """What is left when letter case, letter width, spaces and a closing mark don't count."""
    plain = unicodedata.normalize("NFKC", tidy(cell)).casefold().replace(" ", "")
    return plain.rstrip(".,;") or plain


def is_missing(cell: str) -> bool:
    return cell.casefold() in _MISSING


def is_no_number(cell: str) -> bool:
    """Whether the cell is missing, if it stands among numbers."""
    return is_missing(cell) or cell.casefold() in _NO_NUMBER


def is_date(cell: str) -> bool:
    return bool(_DATE.fullmatch(cell))


def unit(cell: str) -> str:
    """The unit of a cell such as "5.1 cm", or nothing."""
    return found[1] if (found := _MEASURED.fullmatch(cell)) else ""


def _bare(cell: str) -> str:
    return _CURRENCY.sub("", cell.replace("−", "-").removeprefix("'"))


def looks_numeric(cell: str) -> bool:
    """Whether a person would call the cell a number, in whatever convention."""
    return bool(_NUMBER_LIKE.fullmatch(_bare(cell))) and not is_date(cell)


def number(cell: str, decimal: str) -> float:
    """The cell's value, or NaN if it isn't a number with this decimal mark."""
    cell = _bare(cell)
    if not _NUMBER[decimal].fullmatch(cell):
        return float("nan")
    return float(re.sub(rf"[^\deE+\-{decimal}]", "", cell).replace(",", "."))
