"""Sums a term over each fold's held-out rows, and reads a row once for two repeats.

A *cell* is the rows that one fold of the first repeat and one of the second both hold out. A fold's
sum is that of its cells.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import product

import numpy as np

from fastcv.arrays import IntArray, Segments, indices
from fastcv.blocks.rows import Sums
from fastcv.blocks.workers import Workers
from fastcv.folds.folds import Folds

# With fewer rows in a cell, adding up the cells costs more than the pairing saves.
_MIN_CELL_ROWS = 200
# The most numbers in the sums of all cells (8 MB).
_MAX_CELL_ENTRIES = 2**20


def held_out_sums(
    of_lists: Callable[[Segments], Sums],
    folds: Folds,
    chosen: IntArray,
    *,
    workers: Workers,
    n_ranges: int,
    entries_per_list: int,
) -> Sums:
    """Return `of_lists` for the chosen folds' held-out rows, as arrays of (chosen, ...).

    `of_lists` sums over each of some lists of increasing rows, which may be empty. Its results have
    about `entries_per_list` numbers for each. It is called on one of `n_ranges` of rows at a time.
    """
    holder_table, table_lines = folds.fold_of_row_table(chosen)
    members = Segments.by_code(table_lines, len(holder_table))
    n_cells = members.largest**2
    has_large_cells = folds.n_rows >= _MIN_CELL_ROWS * n_cells * n_ranges
    n_together = 2 if has_large_cells and n_cells * entries_per_list <= _MAX_CELL_ENTRIES else 1
    lines = range(len(members))
    groups = [lines[first : first + n_together] for first in lines[::n_together]]

    def of_range(item: tuple[range, int]) -> list[Sums]:
        """Return the sums over one range of rows, for the folds of each repeat in a group."""
        group, number = item
        start = folds.n_rows * number // n_ranges
        stop = folds.n_rows * (number + 1) // n_ranges
        # Each repeat has a spare place, for the rows that none of its chosen folds holds out.
        shape = [len(members[line]) + 1 for line in group]
        cell_of_row = np.zeros(stop - start, dtype=np.int64)
        for line, n_places in zip(group, shape, strict=True):
            place_of_fold = np.full(len(folds) + 1, n_places - 1)
            place_of_fold[chosen[members[line]]] = indices(n_places - 1)
            cell_of_row = cell_of_row * n_places + place_of_fold[holder_table[line, start:stop]]
        cells = Segments.by_code(cell_of_row, int(np.prod(shape)))
        n_held_out = cells.starts[-2]  # no fold holds out the last cell, so it is emptied
        sums = of_lists(Segments(start + cells.rows[:n_held_out], cells.starts.clip(0, n_held_out)))
        if len(group) == 1:
            return [tuple(part[:-1] for part in sums)]
        by_cell = [part.reshape(*shape, *part.shape[1:]) for part in sums]
        of_first = tuple(part[:-1].sum(axis=1) for part in by_cell)
        return [of_first, tuple(part[:, :-1].sum(axis=0) for part in by_cell)]

    items = list(product(groups, range(n_ranges)))
    totals: Sums = ()
    for (group, _), by_repeat in zip(items, workers.map(of_range, items), strict=True):
        totals = totals or tuple(np.zeros((len(chosen), *part.shape[1:])) for part in by_repeat[0])
        for line, sums in zip(group, by_repeat, strict=True):
            for total, part in zip(totals, sums, strict=True):
                total[members[line]] += part
    return totals
