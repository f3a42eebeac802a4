"""Reads a column as text or categories, and merges the spellings of one value.

Throughout, `spellings` is the value of --spellings: "keep", "merge" or None.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fastcv.arrays import Array, BoolArray, IntArray
from fastcv.cli.table import spelling
from fastcv.cli.table.raw_table import RawTable, comma_list, holds_numbers

FEW_VALUES = 20
"""Text with more values than this, and fewer than two rows for each, is no set of categories."""
TYPO_SHARE = 0.02
"""Slips of the hand make up less than this share of a column's cells."""
# A column's kind is judged on about this many rows.
_JUDGED_ROWS = 2000


@dataclass(frozen=True)
class TextColumn:
    """A column of text, as its distinct values and each row's position among them."""

    codes: IntArray
    """Each row's position in `values`, or -1 for a missing cell, (rows,)."""
    values: Array
    """The distinct values, sorted."""
    merged: list[Counter[str]]
    """For each value that was spelled in several ways, the count of each spelling."""
    is_declared: bool = False
    """Whether the file or --categorical says that these are categories, whatever they look like."""

    @property
    def holds_dates(self) -> bool:
        """Whether most of the values are dates."""
        if self.is_declared:
            return False
        sample = even_sample(self.values)
        return sum(map(spelling.is_date, sample)) > len(sample) / 2

    @property
    def holds_ids(self) -> bool:
        """Whether the values never repeat, or are many and hardly repeat."""
        if self.is_declared:
            return False
        n_values = len(self.values)
        n_present = int((self.codes >= 0).sum())
        return n_values == len(self.codes) or mostly_distinct(n_values, n_present)

    @property
    def unit(self) -> str:
        """The unit that most values carry. It is "" if they are few enough to be categories."""
        if len(self.values) <= FEW_VALUES and not self.holds_ids:
            return ""
        sample = even_sample(self.values)
        [(unit, count)] = Counter(map(spelling.unit_of, sample)).most_common(1)
        return unit if count > len(sample) / 2 else ""

    def strings(self, is_kept: BoolArray) -> Array:
        """Return the text of the kept rows, none of which may be missing, (kept rows,)."""
        return self.values.astype(str)[self.codes[is_kept]]


def mostly_distinct(n_values: int, n_rows: int) -> bool:
    """Return whether there are too many values for categories, with under two rows for each."""
    return n_values > FEW_VALUES and n_values > n_rows / 2


def even_sample(values: Array) -> Array:
    """Return evenly spaced values, enough to judge a column's kind by."""
    step = len(values) // _JUDGED_ROWS + 1
    return values[::step]


def read_text(cells: pd.Series, spellings: str | None) -> TextColumn:
    """Return the cells as text. Categories that the file declares are never merged."""
    if cells.dtype == "category":
        codes, categories = pd.factorize(cells)
        column = merge_spellings(codes, [str(value) for value in categories], spellings="keep")
        return replace(column, is_declared=True)
    codes, texts = factorize_cells(cells)
    return merge_spellings(codes, texts, spellings)


def read_categories(table: RawTable, index: int, spellings: str | None) -> TextColumn:
    """Return a column as categories, whatever it holds. Equal numbers are one category."""
    cells = table.frame[index]
    if cells.dtype == "category":
        return read_text(cells, spellings)
    codes, texts = factorize_cells(cells)
    decimal = "." if holds_numbers(cells) else table.decimal
    texts = [shortest_spelling(text, decimal) for text in texts]
    return replace(merge_spellings(codes, texts, spellings), is_declared=True)


def shortest_spelling(cell: str, decimal: str) -> str:
    """Return a number's shortest spelling, such as "1" for "+1.0", and any other cell as it is."""
    value = spelling.parse_number(cell, decimal)
    if abs(value) < spelling.LARGEST_EXACT_INTEGER:  # false for NaN too
        return repr(value).removesuffix(".0")
    return cell


def factorize_cells(cells: pd.Series) -> tuple[IntArray, list[str]]:
    """Return each row's code, (rows,), and the tidied text of each code. A missing cell has -1."""
    codes, distinct = pd.factorize(cells.astype(str).where(cells.notna()))
    texts = [spelling.tidy(cell) for cell in distinct.tolist()]
    is_missing = np.array([*map(spelling.is_missing, texts), True])  # the last is for the code -1
    return np.where(is_missing[codes], -1, codes), texts


def merge_spellings(codes: IntArray, texts: list[str], spellings: str | None) -> TextColumn:
    """Return the column whose rows are `texts[codes]`, with a code of -1 for a missing cell.

    Texts that share a `comparison_key` become the commonest of them, unless `spellings` is "keep".
    """
    # Texts with equal keys are one value, and the values are sorted by their keys.
    if spellings == "keep":
        keys = [(spelling.comparison_key(text), text) for text in texts]
    else:
        keys = [(spelling.comparison_key(text), "") for text in texts]
    row_counts = np.bincount(codes[codes >= 0], minlength=len(texts))
    counts_by_key: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for code in np.flatnonzero(row_counts):
        counts_by_key[keys[code]][texts[code]] += row_counts[code]

    code_of_key = {key: code for code, key in enumerate(sorted(counts_by_key))}
    new_codes = np.array([*(code_of_key.get(key, -1) for key in keys), -1])  # -1 stays -1
    values = [max(counts_by_key[key], key=counts_by_key[key].__getitem__) for key in code_of_key]
    return TextColumn(
        codes=new_codes[codes],
        values=np.array(values, dtype=object),
        merged=[counts for counts in counts_by_key.values() if len(counts) > 1],
    )


def report_merges(column: TextColumn, name: str, spellings: str | None) -> list[str]:
    """Return a notice of the spellings that were taken as one, if there are any.

    Only a rare spelling is merged unasked: without --spellings, two common ones are a ValueError.
    """
    if not column.merged:
        return []
    if spellings is None:
        for counts in column.merged:
            _refuse_common_spellings(counts, name)
    equations = comma_list([" = ".join(map(repr, counts)) for counts in column.merged])
    return [f"In {name}, these spellings are taken as one: {equations}."]


def _refuse_common_spellings(counts: Counter[str], name: str) -> None:
    """Raise a ValueError if several of one value's spellings are too common to be typos."""
    max_typos = max(1, TYPO_SHARE * counts.total())
    n_common = sum(count > max_typos for count in counts.values())
    if n_common > 1:
        listed = comma_list([f"{text!r} ({count:,})" for text, count in counts.items()])
        raise ValueError(
            f"{name} has {listed}, which differ only in case, spaces or a closing mark; give "
            "--spellings keep or --spellings merge"
        )
