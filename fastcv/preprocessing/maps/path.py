"""What the candidates on a path of `k` or `n_components` share."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fastcv.arrays import Array
from fastcv.preprocessing.maps.columns import Columns
from fastcv.preprocessing.pipelines import Step

# Numbers that are kept for the next candidate (64 MB). With more, each works them out again.
_MOST_ENTRIES = 2**23


class Shared:
    """A function of a batch of folds that does not depend on the count, such as their scores."""

    def __init__(
        self, find: Callable[[Columns], tuple[Array, ...]], step: Step, n_folds: int, entries: int
    ) -> None:
        """`find` gives `entries` numbers for each fold, in arrays that have the folds first."""
        self._find = find
        self._keeps = len(step.counts) > 1 and n_folds * entries <= _MOST_ENTRIES
        self._known: dict[int, tuple[Array, ...]] = {}

    def __call__(self, columns: Columns) -> tuple[Array, ...]:
        if not self._keeps:
            return self._find(columns)
        chosen = columns.chosen.tolist()
        if not self._known.keys() >= set(chosen):
            found = self._find(columns)
            self._known |= zip(
                chosen, zip(columns.doubtful.copy(), *found, strict=True), strict=True
            )
        doubtful, *parts = map(np.array, zip(*map(self._known.__getitem__, chosen), strict=True))
        columns.doubtful |= doubtful
        return tuple(parts)
