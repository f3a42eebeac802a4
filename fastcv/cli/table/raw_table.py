"""Holds a file's cells before any column has a role, and names them in messages."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import pandas as pd
from scipy.sparse import csr_matrix

from fastcv.cli.table.dataset import FileText

# A message lists this many items, and only counts the rest.
_MAX_LISTED = 12


@dataclass(frozen=True)
class RawTable:
    """The cells of a file of any format. What is seldom needed is a function, to be called then."""

    frame: pd.DataFrame
    """The cells. Columns count from 0. The index numbers the file's records, empty ones too."""
    names: Sequence[str] | None
    """The columns' names, or None if the file has no header."""
    text: Callable[[list[int]], pd.DataFrame]
    """Returns these columns as the file spells them, for every record."""
    locate_record: Callable[[int], str]
    """Returns where a record is, such as "line 7"."""
    source: Callable[[], FileText]
    """Returns the file's text, with every record."""
    decimal: str = "."
    """The decimal mark of the cells that are still text."""
    notices: list[str] = field(default_factory=list)
    """What was assumed or skipped so far, a sentence each."""
    date_columns: Sequence[int] = ()
    """The columns that the file declares as dates."""
    sparse_features: csr_matrix | None = None
    """The features of a libsvm file, whose frame holds only the label."""
    first_sparse_index: int = 1
    """The index that a libsvm file gives the first of those features: 0 or 1."""

    def name(self, column: int) -> str:
        """Return the column's name, or "column 3" for a third column that has none."""
        if self.names and self.names[column]:
            return self.names[column]
        return f"column {column + 1}"

    def distinct_names(self, columns: Sequence[int]) -> list[str]:
        """Return the columns' names. One that repeats among them gets its column's number."""
        name_counts = Counter(self.name(column) for column in columns)
        names = []
        for column in columns:
            name = self.name(column)
            if name_counts[name] > 1:
                name += f" ({column + 1})"
            names.append(name)
        return names

    def list_names(self, columns: Sequence[int]) -> str:
        """Return the columns' names as a list for a message."""
        return comma_list([self.name(column) for column in columns])

    def locate_cell(self, record: int, column: int) -> str:
        """Return where a cell is, such as "line 7, column 2 (age)"."""
        location = f"{self.locate_record(record)}, column {column + 1}"
        if self.names and self.names[column]:
            return f"{location} ({self.names[column]})"
        return location


def holds_numbers(cells: pd.Series) -> bool:
    """Return whether a column of a frame has a type of floats or integers."""
    return cells.dtype.kind in "fiu"


def comma_list(items: Sequence[str]) -> str:
    """Return the items with commas between them. A long list ends as in "and 5 more"."""
    text = ", ".join(items[:_MAX_LISTED])
    if len(items) > _MAX_LISTED:
        text += f" and {len(items) - _MAX_LISTED:,} more"
    return text


def count_of(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 row" or "1,200 rows"."""
    if count == 1:
        return f"1 {noun}"
    return f"{count:,} {noun}s"
