"""A file's cells, before any column has a role."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from fastcv.cli.table.dataset import Source


@dataclass(frozen=True)
class Grid:
    frame: pd.DataFrame
    """Columns are numbered from 0. The index numbers the file's records, empty ones too."""
    names: Sequence[str] | None
    """None if the file has no header."""
    text: Callable[[list[int]], pd.DataFrame]
    """These columns as the file spells them."""
    place: Callable[[int], str]
    """Where a record is, such as "line 7"."""
    source: Callable[[], Source]
    """With every record."""
    decimal: str = "."
    notices: list[str] = field(default_factory=list)
    dates: Sequence[int] = ()
    """Columns that the file declares as dates."""
    sparse: Any = None
    """The features of a libsvm file, whose frame holds only the label."""

    def name(self, column: int) -> str:
        return (self.names[column] if self.names else "") or f"column {column + 1}"

    def cell(self, record: int, column: int) -> str:
        name = f" ({self.names[column]})" if self.names and self.names[column] else ""
        return f"{self.place(record)}, column {column + 1}{name}"

    def listed(self, columns: Sequence[int]) -> str:
        return listed([self.name(column) for column in columns])


def listed(items: Sequence[str], most: int = 12) -> str:
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + rest


def counted(n: int, noun: str) -> str:
    return f"{n:,} {noun}{'' if n == 1 else 's'}"
