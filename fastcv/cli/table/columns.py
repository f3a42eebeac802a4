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
        distinct, rows = len(self.values), int((self.codes >= 0).sum())
        many = distinct > _FEW_VALUES and 2 * distinct > rows
        return not self.declared and (many or distinct == len(self.codes))


Column = FloatArray | Words


def read_column(grid: Grid, column: int, spellings: str | None, otherwise: str) -> Column:
    """`otherwise` is what the user can do about a bad cell, short of correcting it."""
    cells = grid.frame[column]
    if cells.dtype == "category":
        return read_words(cells, spellings)
    if cells.dtype.kind in "fiu":
        values = cells.to_numpy(dtype=np.float64, na_value=np.nan)
    else:
        codes, spelled = _distinct(cells)
        some = _sample(codes[codes >= 0])
        judged = [spelled[i] for i in some if spelled[i].casefold() not in spelling.NO_NUMBER]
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
    absent = [spelling.is_missing(x) or x.casefold() in spelling.NO_NUMBER for x in spelled]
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
            f"is expected; correct it, write NA for a missing value, or {otherwise}"
        )
    return values[codes] / (100 if percent else 1)


def _words(codes: IntArray, spelled: list[str], spellings: str | None) -> Words:
    """Spellings that differ only in letter case or spaces become the commonest, unless kept."""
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
                "only in case or spaces; give --spellings keep or --spellings merge"
            )
    same = listed([" = ".join(map(repr, seen)) for seen in words.merged])
    notice = f"In {name}, spellings that differ only in case or spaces are one: {same}."
    return [notice] if same else []
