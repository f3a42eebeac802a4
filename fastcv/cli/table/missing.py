"""Empty rows, markers of missing cells, and what --missing does about those cells."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from fastcv.arrays import Array
from fastcv.cli.table.columns import Column, Words
from fastcv.cli.table.grid import Grid, counted, listed
from fastcv.cli.table.spelling import key, number, tidy

_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
# Numbers that loggers and surveys write for a missing value: 99, -999.9, -9999 and so on.
_SENTINELS = frozenset(
    float(sign + "9" * digits + fraction)
    for sign in "+-"
    for digits in range(2, 10)
    for fraction in ("", ".9", ".99", ".999")
)


def trim(grid: Grid) -> tuple[Grid, list[int]]:
    """The grid without its empty rows, and the columns that hold something."""
    frame = grid.frame
    empty = frame.isna().to_numpy(copy=True)
    for column, cells in frame.items():
        if cells.dtype.kind not in "fiu":
            empty[:, column] |= (cells.astype(str).str.strip() == "").to_numpy(dtype=bool)
    blank = empty.all(axis=1)
    filled = np.flatnonzero(~empty.all(axis=0)).tolist()
    if blank.any():
        frame = frame[~blank]
    if len(frame) < 2:
        raise ValueError(f"the file has {counted(len(frame), 'row')}; cross-validation needs more")
    first = frame[filled[0]]
    if _TOTAL.fullmatch(str(first.iloc[-1]).strip()) and (first == first.iloc[-1]).sum() == 1:
        raise ValueError(f"{grid.place(frame.index[-1])} is a row of totals; delete it")
    return replace(grid, frame=frame), filled


def blank_markers(frame: pd.DataFrame, markers: dict[int, list[str]], decimal: str) -> pd.DataFrame:
    """Return the frame without the cells that equal one of their column's markers."""
    if not markers:
        return frame
    columns = {i: _without(cells, markers.get(i, []), decimal) for i, cells in frame.items()}
    return pd.DataFrame(columns, index=frame.index)


def _without(cells: pd.Series, markers: list[str], decimal: str) -> pd.Series:
    numbers = {number(tidy(marker), decimal if "," in marker else ".") for marker in markers}
    if cells.dtype.kind in "fiu":
        for value in numbers:
            cells = cells.mask(cells == value)  # `isin` would miss -999.9 in float32
        return cells
    keys = set(map(key, markers))
    marked = [
        cell
        for cell in cells.dropna().unique()
        if key(str(cell)) in keys or number(tidy(str(cell)), decimal) in numbers
    ]
    return cells.mask(cells.isin(marked))


def report_sentinels(grid: Grid, columns: dict[int, Column]) -> list[str]:
    """Return a notice for each number such as -9999 that lies apart from its column's values."""
    found: dict[float, list[str]] = {}
    for index, column in columns.items():
        if isinstance(column, Words):
            continue
        for value in _sentinels(column):
            cells = counted(int((column == value).sum()), "cell")
            found.setdefault(value, []).append(f"{grid.name(index)} ({cells})")
    return [
        f"Warning: {value:.12g} is read as a number in {listed(places)}; if it marks a missing "
        f"cell, give --missing-value {value:.12g}."
        for value, places in found.items()
    ]


def _sentinels(column: Array) -> list[float]:
    if _SENTINELS.isdisjoint((np.fmin.reduce(column), np.fmax.reduce(column))):
        return []
    values = np.unique(column[~np.isnan(column)]).tolist()
    suspects = [value for value in values if value in _SENTINELS]
    others = [value for value in values if value not in _SENTINELS]
    if not others:
        return suspects
    low = others[0]
    high = others[-1]
    span = high - low
    return [
        value for value in suspects if value < 0 <= low or not low - span <= value <= high + span
    ]


def rows_to_keep(
    grid: Grid,
    features: dict[int, Column],
    needed: dict[int, Column],
    policy: str | None,
    notices: list[str],
) -> Array:
    """A mask of rows. The `needed` columns, label and group, can't be imputed."""
    used = (features | needed).items()
    gaps = ((i, x.codes < 0 if isinstance(x, Words) else np.isnan(x)) for i, x in used)
    holes = {index: mask for index, mask in gaps if mask.any()}
    fatal = [mask for index, mask in holes.items() if policy != "impute" or index in needed]
    lost = np.any([np.zeros(len(grid.frame), dtype=bool), *fatal], axis=0)
    if holes and policy is None:
        row = lost.argmax()
        first = grid.cell(grid.frame.index[row], min(i for i in holes if holes[i][row]))
        cells = counted(sum(mask.sum() for mask in holes.values()), "missing cell")
        raise ValueError(
            f"{cells} in {counted(lost.sum(), 'row')}, the first at {first}; use --missing drop "
            "or --missing impute"
        )
    if (~lost).sum() < 2:
        worst = max(holes, key=lambda index: holes[index].sum())
        raise ValueError(
            f"too few rows are complete, and {grid.name(worst)} lacks most; leave that column "
            "out, or fill features in with --missing impute"
        )
    if lost.any():
        why = "with missing cells" if policy == "drop" else "without a label or group"
        notices.append(f"Dropped {counted(lost.sum(), 'row')} {why}.")
    left = {index: int(holes[index][~lost].sum()) for index in features if index in holes}
    numeric = {i: n for i, n in left.items() if n and not isinstance(features[i], Words)}
    text = {i: n for i, n in left.items() if n and i not in numeric}
    n_rows = int((~lost).sum())
    if numeric:
        notices.append(f"Imputed inside each fold: {_amounts(grid, numeric, n_rows)}.")
    if text:
        notices.append(f"In no category (all zeros): {_amounts(grid, text, n_rows)}.")
    return ~lost


def _amounts(grid: Grid, gaps: dict[int, int], n_rows: int) -> str:
    """Return the number of missing cells, and each column's share, the largest first."""
    worst_first = sorted(gaps, key=gaps.__getitem__, reverse=True)
    shares = [f"{grid.name(i)} ({gaps[i]:,}, {100 * gaps[i] / n_rows:.3g}%)" for i in worst_first]
    return f"{counted(sum(gaps.values()), 'missing cell')}, in {listed(shares)}"
