"""What a column holds: numbers, categories, dates or ids."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fastcv.arrays import Array, FloatArray, IntArray
from fastcv.cli.table import spelling
from fastcv.cli.table.grid import Grid, listed

# Text with more values than this, and fewer than two rows for each, is no set of categories.
_FEW_VALUES = 20
# A column's kind is judged on about this many rows.
_JUDGED_ROWS = 2000


@dataclass(frozen=True)
class Words:
    codes: IntArray
    """-1 for a missing cell."""
    values: Array
    """Sorted."""
    merged: list[str]
    """Says which spellings were taken as one."""

    @property
    def are_dates(self) -> bool:
        some = _sample(self.values)
        return 2 * sum(map(spelling.is_date, some)) > len(some)

    @property
    def unit(self) -> str:
        """The unit that most values carry, unless they are few enough to be categories."""
        if len(self.values) <= _FEW_VALUES and not self.are_ids:
            return ""
        some = _sample(self.values)
        unit, count = Counter(map(spelling.unit, some)).most_common(1)[0]
        return unit if 2 * count > len(some) else ""

    @property
    def are_ids(self) -> bool:
        distinct, rows = len(self.values), int((self.codes >= 0).sum())
        return distinct == len(self.codes) or (distinct > _FEW_VALUES and 2 * distinct > rows)


Column = FloatArray | Words


def gaps(column: Column) -> Array:
    return column.codes < 0 if isinstance(column, Words) else np.isnan(column)


def read_column(grid: Grid, column: int) -> Column:
    cells = grid.frame[column]
    if cells.dtype.kind in "fiu":
        values = cells.to_numpy(dtype=np.float64, na_value=np.nan)
    else:
        codes, spelled = _distinct(cells)
        some = _sample(codes[codes >= 0])
        judged = [spelled[i] for i in some if spelled[i].casefold() not in spelling.NO_NUMBER]
        numeric = 2 * sum(map(spelling.looks_numeric, judged)) > len(judged)
        declared = isinstance(cells.dtype, pd.CategoricalDtype)
        if not numeric or declared:
            words = _words(codes, spelled, grid.name(column))
            if not declared and words.unit and not words.are_dates:
                raise ValueError(
                    f"the numbers in {grid.name(column)} carry the unit {words.unit!r}; move it "
                    f"to the header, or --ignore {column + 1}"
                )
            return words
        values = _numbers(grid, column, codes, spelled)
    if (infinite := np.isinf(values)).any():
        where = grid.cell(cells.index[infinite.argmax()], column)
        raise ValueError(f"{where} is infinite; correct it, or --ignore {column + 1}")
    return values


def read_words(cells: pd.Series, name: str) -> Words:
    return _words(*_distinct(cells), name)


def _sample(values: Array) -> Array:
    return values[:: len(values) // _JUDGED_ROWS + 1]


def _distinct(cells: pd.Series) -> tuple[IntArray, list[str]]:
    codes, distinct = pd.factorize(cells.astype(str).where(cells.notna()))
    spelled = [spelling.tidy(cell) for cell in distinct.tolist()]
    missing = np.array([*map(spelling.is_missing, spelled), True])
    return np.where(missing[codes], -1, codes), spelled


def _numbers(grid: Grid, column: int, codes: IntArray, spelled: list[str]) -> FloatArray:
    absent = [spelling.is_missing(x) or x.casefold() in spelling.NO_NUMBER for x in spelled]
    percent = all(gone or x.endswith("%") for x, gone in zip(spelled, absent, strict=True))
    bare = [x.rstrip("% ") for x in spelled] if percent else spelled
    values = np.array([*(spelling.number(x, grid.decimal) for x in bare), np.nan])
    stray = (np.isnan(values) & ~np.array([*absent, True]))[codes]
    if stray.any():
        row = stray.argmax()
        word = spelled[codes[row]]
        form = f" of the form 1234{grid.decimal}5" * spelling.looks_numeric(word)
        raise ValueError(
            f"{grid.cell(grid.frame.index[row], column)} has {word[:40]!r} where a number{form} "
            f"is expected; correct it, write NA for a missing value, or --ignore {column + 1}"
        )
    return values[codes] / (100 if percent else 1)


def _words(codes: IntArray, spelled: list[str], name: str) -> Words:
    """Spellings that differ only in letter case or spaces all become the commonest of them."""
    counts = np.bincount(codes[codes >= 0], minlength=len(spelled))
    keys = [cell.casefold().replace(" ", "") for cell in spelled]
    forms: dict[str, dict[str, int]] = {}
    for key, cell, count in zip(keys, spelled, counts.tolist(), strict=True):
        if count:
            seen = forms.setdefault(key, {})
            seen[cell] = seen.get(cell, 0) + count
    chosen = {key: max(seen, key=seen.__getitem__) for key, seen in forms.items()}
    order = {key: code for code, key in enumerate(sorted(chosen))}
    merged = [" = ".join(map(repr, seen)) for seen in forms.values() if len(seen) > 1]
    repeats = Counter(cell for cell, count in zip(spelled, counts, strict=True) if count)
    merged += [f"{cell!r} with and without spaces" for cell, n in repeats.items() if n > 1]
    notice = f"In {name}, spellings that differ only in case or spaces are one: {listed(merged)}."
    return Words(
        np.array([*(order.get(key, -1) for key in keys), -1])[codes],
        np.array([chosen[key] for key in order], dtype=object),
        [notice] * bool(merged),
    )
