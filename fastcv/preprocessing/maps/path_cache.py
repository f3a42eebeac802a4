"""Keeps what the candidates on a path of `k` or `n_components` share.

The path is the values, or *counts*, that a search tries for that parameter of one step. A fold that
is marked *doubtful* is refitted by scikit-learn.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from fastcv.arrays import Array
from fastcv.blocks import batch_sizes
from fastcv.preprocessing.pipelines import Step

if TYPE_CHECKING:
    from fastcv.preprocessing.maps.columns import FoldColumns


class PathCache:
    """Remembers, for each fold, a result that is the same for every count on the step's path.

    Examples are a selector's scores and PCA's eigenvectors. Nothing is kept if the step has only
    one count, or if the results are too large: each candidate then works them out again.
    """

    def __init__(
        self,
        compute: Callable[[FoldColumns], tuple[Array, ...]],
        step: Step,
        n_folds: int,
        entries_per_fold: int,
    ) -> None:
        """Wrap `compute`, which returns arrays whose first axis is the folds of a batch."""
        self._compute = compute
        has_room = n_folds * entries_per_fold <= batch_sizes.MAX_ENTRIES
        self._is_used = len(step.counts) > 1 and has_room
        self._by_fold: dict[int, tuple[Array, ...]] = {}
        """For each fold, whether it is doubtful, and then its part of each of the arrays."""

    def get(self, columns: FoldColumns) -> tuple[Array, ...]:
        """Return what `compute` gives for this batch, and mark the folds that it finds doubtful."""
        if not self._is_used:
            return self._compute(columns)
        fold_numbers = columns.fold_numbers.tolist()
        if not self._by_fold.keys() >= set(fold_numbers):
            arrays = self._compute(columns)
            records = zip(columns.doubtful.copy(), *arrays, strict=True)
            self._by_fold.update(zip(fold_numbers, records, strict=True))
        stored = [self._by_fold[fold] for fold in fold_numbers]
        doubtful, *stacked = (np.array(parts) for parts in zip(*stored, strict=True))
        columns.doubtful |= doubtful
        return tuple(stacked)
