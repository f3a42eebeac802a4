"""Many small cross-validations as one, where the fixed cost of each call would dominate."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastcv.arrays import IntArray, Segments, indices
from fastcv.folds.folds import Folds
from fastcv.models.family import Feature
from fastcv.runner.plan import Plan
from fastcv.steps.stages import Opaque, Rowwise

# Joined folds are each solved from their own rows. Up to this many multiply-adds for the Gram
# matrices of one cross-validation, that takes less than the 3 ms that a call of its own costs.
_MOST_WORK = 2e7


def is_worth_joining(plan: Plan) -> bool:
    """Only a matrix is measured: NumPy would copy a list of texts at the length of the longest."""
    request = plan.request
    shape: Any = getattr(request.X, "shape", ())
    if plan.reason or len(shape) != 2:
        return False
    for group in plan.groups:
        transforms = any(isinstance(stage, Rowwise | Opaque) for stage in group.recipe.stages)
        if transforms or not group.recipe.models[0].takes(Feature.SMALL_FOLDS):
            return False
    n_rows, n_columns = shape
    work = len(request.folds) * n_rows * (n_columns + 8) ** 2
    return bool(plan.groups) and 4 * n_columns < n_rows and work < _MOST_WORK


def join(parts: Sequence[Folds], row_numbers: Sequence[IntArray], n_rows: int) -> Folds:
    """The folds of all parts, where row i of a part is row `row_numbers[part][i]` of the whole."""

    def joined(lists: Sequence[Segments]) -> Segments:
        rows = [numbers[own.rows] for own, numbers in zip(lists, row_numbers, strict=True)]
        return Segments.sized(np.concatenate(rows), np.concatenate([own.sizes for own in lists]))

    trains = joined([part.train_lists(indices(len(part))) for part in parts])
    tests = joined([part.tests for part in parts])
    empty = not trains.sizes.all()
    return Folds(n_rows, tests, indices(len(tests) + 1), trains.__getitem__, False, None, empty)
