"""Empty rows, and what --missing does about empty cells."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from fastcv.arrays import Array
from fastcv.cli.table.columns import Column, Words
from fastcv.cli.table.grid import Grid, counted

_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


def trim(grid: Grid) -> tuple[Grid, list[int]]:
    """The grid without its empty rows, and the columns that hold something."""
    frame = grid.frame
    empty = frame.isna().to_numpy(copy=True)
    for column, cells in frame.items():
        if cells.dtype.kind not in "fiu":
            empty[:, column] |= (cells.astype(str).str.strip() == "").to_numpy(dtype=bool)
    blank, filled = empty.all(axis=1), np.flatnonzero(~empty.all(axis=0)).tolist()
    if blank.any():
        frame = frame[~blank]
    if len(frame) < 2:
        raise ValueError(f"the file has {counted(len(frame), 'row')}; cross-validation needs more")
    first = frame[filled[0]]
    if _TOTAL.fullmatch(str(first.iloc[-1]).strip()) and (first == first.iloc[-1]).sum() == 1:
        raise ValueError(f"{grid.place(frame.index[-1])} is a row of totals; delete it")
    return replace(grid, frame=frame), filled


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
    left = [index for index in features if index in holes and holes[index][~lost].any()]
    if numeric := [index for index in left if not isinstance(features[index], Words)]:
        notices.append(f"Missing numbers are imputed inside each fold: {grid.listed(numeric)}.")
    if text := [index for index in left if index not in numeric]:
        notices.append(f"Missing text is in no category (all zeros): {grid.listed(text)}.")
    return ~lost
