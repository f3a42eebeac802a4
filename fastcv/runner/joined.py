"""Many small cross-validations as one, where the fixed cost of each call would dominate."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastcv.arrays import IntArray, Segments, indices
from fastcv.errors import Declined
from fastcv.folds.folds import Folds
from fastcv.recipes.read import read_recipe
from fastcv.recipes.recipe import Recipe
from fastcv.runner.request import Request

# Joined folds are each solved from their own rows. Up to this many multiply-adds for the Gram
# matrices of one cross-validation, that takes less than the 3 ms that a call of its own costs.
_MOST_WORK = 2e7


def fast_recipe(request: Request) -> Recipe | None:
    """The first candidate's recipe, if an engine models all of it."""
    try:
        recipe = read_recipe(request.candidate(0), request.fit_params, request.folds.n_rows)
    except Declined:
        return None
    return recipe if request.target is not None and recipe.obstacle is None else None


def is_worth_joining(request: Request) -> bool:
    recipe, shape = fast_recipe(request), np.shape(request.X)
    if recipe is None or recipe.once or not recipe.models[0].joins_folds or len(shape) != 2:
        return False
    n_rows, n_columns = shape
    return (
        4 * n_columns < n_rows and len(request.folds) * n_rows * (n_columns + 8) ** 2 < _MOST_WORK
    )


def join(parts: Sequence[Folds], row_numbers: Sequence[IntArray], n_rows: int) -> Folds:
    """The folds of all parts, where row i of a part is row `row_numbers[part][i]` of the whole."""

    def joined(lists: Sequence[Segments]) -> Segments:
        rows = [numbers[own.rows] for own, numbers in zip(lists, row_numbers, strict=True)]
        return Segments.sized(np.concatenate(rows), np.concatenate([own.sizes for own in lists]))

    trains = joined([part.train_lists(indices(len(part))) for part in parts])
    tests = joined([part.tests for part in parts])
    return Folds(n_rows, tests, indices(len(tests) + 1), trains.__getitem__, complementary=False)
