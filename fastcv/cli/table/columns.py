"""What a column holds: numbers, categories, dates or ids."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fastcv.arrays import Array, FloatArray, IntArray
from fastcv.cli.table import spelling
from fastcv.cli.table.grid import Grid, listed

# Text with more values than this, and fewer than two rows for each, is no set of categories.
_FEW_VALUES = 20
# A column's kind is judged on about this many rows.
_JUDGED_ROWS = 2000
# Slips of the hand make up less than this share of a column's cells.
_RARE = 0.02


@dataclass(frozen=True)
class Words:
    codes: IntArray
    """-1 for a missing cell."""
    values: Array
    """Sorted."""
    merged: list[Counter[str]]
    """The counts of spellings that were taken as one."""
    declared: bool = False
    """Whether these are categories whatever they look like."""

    @property
    def are_dates(self) -> bool:
        some = _sample(self.values)
        return not self.declared and 2 * sum(map(spelling.is_date, some)) > len(some)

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
        distinct = len(self.values)
        many = mostly_distinct(distinct, int((self.codes >= 0).sum()))
        return not self.declared and (many or distinct == len(self.codes))


Column = FloatArray | Words


def mostly_distinct(n_values: int, n_rows: int) -> bool:
    return n_values > _FEW_VALUES and 2 * n_values > n_rows


def read_column(
    grid: Grid, column: int, spellings: str | None, otherwise: str, notices: list[str]
) -> Column:
    """`otherwise` is what the user can do about a bad cell, short of correcting it."""
    cells = grid.frame[column]
    if cells.dtype == "category":
        return read_words(cells, spellings)
    if cells.dtype.kind in "fiu":
        values = cells.to_numpy(dtype=np.float64, na_value=np.nan)
    else:
        codes, spelled = _distinct(cells)
        some = _sample(codes[codes >= 0])
        judged = [spelled[i] for i in some if not spelling.is_no_number(spelled[i])]
        if 2 * sum(map(spelling.looks_numeric, judged)) <= len(judged):
            words = _words(codes, spelled, spellings)
            if words.unit and not words.are_dates:
                raise ValueError(
                    f"the numbers in {grid.name(column)} carry the unit {words.unit!r}; move it "
                    f"to the header, or {otherwise}"
                )
            return words
        if _has_codes(set(judged)) and (words := _words(codes, spelled, spellings)).are_ids:
            return words
        if strays := _repeated_words(grid, column, codes, spelled):
            notices.append(
                f"Read as categories: {grid.name(column)}, which has {listed(strays)} among a few "
                "numbers. If a word marks a missing cell, give it to --missing-value."
            )
            return read_categories(grid, column, spellings)
        values = _numbers(grid, column, codes, spelled, otherwise)
    if (infinite := np.isinf(values)).any():
        where = grid.cell(cells.index[infinite.argmax()], column)
        raise ValueError(f"{where} is infinite; correct it, or {otherwise}")
    return values


def read_words(cells: pd.Series, spellings: str | None) -> Words:
    if cells.dtype != "category":
        return _words(*_distinct(cells), spellings)
    codes, declared = pd.factorize(cells)
    return replace(_words(codes, list(map(str, declared)), "keep"), declared=True)


def read_categories(grid: Grid, column: int, spellings: str | None) -> Words:
    """Return the column as categories, whatever it holds. Equal numbers are one category."""
    cells = grid.frame[column]
    if cells.dtype == "category":
        return read_words(cells, spellings)
    codes, spelled = _distinct(cells)
    decimal = "." if cells.dtype.kind in "fiu" else grid.decimal
    plain = [_plain_number(cell, decimal) for cell in spelled]
    return replace(_words(codes, plain, spellings), declared=True)


def _plain_number(cell: str, decimal: str) -> str:
    """Return a number's shortest spelling, and any other cell as it is."""
    value = spelling.number(cell, decimal)
    return repr(value).removesuffix(".0") if abs(value) < 2**53 else cell


def _repeated_words(grid: Grid, column: int, codes: IntArray, spelled: list[str]) -> list[str]:
    """Return the words among the numbers, if the column has a few values that all repeat."""
    counts: Counter[str] = Counter()
    for code, count in zip(*np.unique(codes[codes >= 0], return_counts=True), strict=True):
        counts[spelling.key(_plain_number(spelled[code], grid.decimal))] += count
        if len(counts) > _FEW_VALUES:
            return []
    # The column's own name is no category, but a header that comes again.
    if min(counts.values()) < 2 or spelling.key(grid.name(column)) in counts:
        return []
    others = (cell for cell in spelled if not spelling.looks_numeric(cell))
    return [repr(cell) for cell in others if not spelling.is_no_number(cell)]


def _has_codes(cells: set[str]) -> bool:
    """Whether whole numbers stand among codes, as tickets do: 113803, A/5 21171."""
    codes = {spelling.unit(cell) or cell for cell in cells if spelling.CODE.match(cell)}
    whole = all(cell.isdecimal() for cell in cells if spelling.looks_numeric(cell))
    return whole and len(codes) > max(1, _RARE * len(cells))


def _sample(values: Array) -> Array:
    return values[:: len(values) // _JUDGED_ROWS + 1]


def _distinct(cells: pd.Series) -> tuple[IntArray, list[str]]:
    codes, distinct = pd.factorize(cells.astype(str).where(cells.notna()))
    spelled = [spelling.tidy(cell) for cell in distinct.tolist()]
    missing = np.array([*map(spelling.is_missing, spelled), True])
    return np.where(missing[codes], -1, codes), spelled


def _numbers(grid: Grid, column: int, codes: IntArray, spelled: list[str], otherwise: str) -> Array:
    absent = [spelling.is_no_number(x) for x in spelled]
    percent = all(gone or x.endswith("%") for x, gone in zip(spelled, absent, strict=True))
    bare = [x.rstrip("% ") for x in spelled] if percent else spelled
    values = np.array([*(spelling.number(x, grid.decimal) for x in bare), np.nan])
    stray = (np.isnan(values) & ~np.array([*absent, True]))[codes]
    if stray.any():
        word = spelled[codes[row := stray.argmax()]]
        if row < 2 and not any(spelling.looks_numeric(str(x)) for x in grid.frame.iloc[row]):
            raise ValueError(
                f"{grid.place(grid.frame.index[row])} has {word[:40]!r} and no number, like a "
                "second header row; delete the rows between the names and the data"
            )
        form = f" of the form 1234{grid.decimal}5" * spelling.looks_numeric(word)
        raise ValueError(
            f"{grid.cell(grid.frame.index[row], column)} has {word[:40]!r} where a number{form} "
            "is expected; correct it, give it to --missing-value, read the column as categories "
            f"with --categorical {column + 1}, or {otherwise}"
        )
    return values[codes] / (100 if percent else 1)


def _words(codes: IntArray, spelled: list[str], spellings: str | None) -> Words:
    """Spellings that share a `spelling.key` become the commonest, unless they are kept."""
    counts = np.bincount(codes[codes >= 0], minlength=len(spelled))
    keys = [(spelling.key(cell), cell if spellings == "keep" else "") for cell in spelled]
    forms: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    for i in np.flatnonzero(counts):
        forms[keys[i]][spelled[i]] += counts[i]
    order = {key: code for code, key in enumerate(sorted(forms))}
    return Words(
        np.array([*(order.get(key, -1) for key in keys), -1])[codes],
        np.array([max(forms[key], key=forms[key].__getitem__) for key in order], dtype=object),
        [seen for seen in forms.values() if len(seen) > 1],
    )


def report_merges(words: Words, name: str, spellings: str | None) -> list[str]:
    """A notice of the spellings that were taken as one. Only a rare one is merged unasked."""
    for seen in words.merged if spellings is None else ():
        if sum(n > max(1, _RARE * seen.total()) for n in seen.values()) > 1:
            raise ValueError(
                f"{name} has {listed([f'{x!r} ({n:,})' for x, n in seen.items()])}, which differ "
                "only in case, spaces or a closing mark; give --spellings keep or --spellings merge"
            )
    same = listed([" = ".join(map(repr, seen)) for seen in words.merged])
    notice = f"In {name}, these spellings are taken as one: {same}."
    return [notice] if same else []
