"""A small report, as plain text or HTML, and how its numbers are written."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape


@dataclass(frozen=True)
class TextTable:
    """A title, cells of text under a header, and sentences below them."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def __str__(self) -> str:
        """Return the table as plain text, with each column padded to its widest cell."""
        rows = [self.header, *self.rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([self.title, *lines, *self.notes])

    def html(self) -> str:
        """Return the table as HTML, with all of its text escaped."""
        header = _html_row("th", self.header)
        body = "".join(_html_row("td", row) for row in self.rows)
        notes = "".join(f"<p><small>{escape(note)}</small></p>" for note in self.notes)
        return (
            f"<div><p><b>{escape(self.title)}</b></p>"
            f"<table><thead>{header}</thead><tbody>{body}</tbody></table>{notes}</div>"
        )


def _html_row(tag: str, cells: Sequence[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"


class PrintsAsTable:
    """A base of the results that print as a table, which is HTML in a notebook."""

    def _table(self) -> TextTable:
        """Return the main table to print."""
        raise NotImplementedError

    def _tables(self) -> list[TextTable]:
        """Return all the tables to print, in order."""
        return [self._table()]

    def __repr__(self) -> str:
        return "\n\n".join(map(str, self._tables()))

    def _repr_html_(self) -> str:
        return "".join(table.html() for table in self._tables())


def number(value: float) -> str:
    """Return a score as text: four decimals near 1, five digits or more otherwise, "-" for NaN."""
    if math.isnan(value):
        return "-"
    if 1e4 <= abs(value) < 1e12:
        return f"{value:.0f}"
    if value == 0 or 0.001 <= abs(value) < 100:
        return f"{value:.4f}"
    return f"{value:.5g}"


def duration(seconds: float) -> str:
    """Return a time as text, in the unit that suits it, such as "340 ms" or "12 min"."""
    if seconds < 0.1:
        return f"{1000 * seconds:.1f} ms"
    if seconds < 1:
        return f"{1000 * seconds:.0f} ms"
    if seconds < 2 * 60:
        return f"{seconds:.1f} s"
    if seconds < 2 * 3600:
        return f"{seconds / 60:.0f} min"
    return f"{seconds / 3600:.1f} h"
