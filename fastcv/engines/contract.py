"""What an engine takes and gives.

An engine is a module with one function, `solve(task) -> Iterator[Batch]`. It may raise
`Declined` at any point, and the whole task is then refitted.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from importlib import import_module

from fastcv.arrays import Array, FloatArray, IntArray
from fastcv.blocks.progress import Progress
from fastcv.blocks.rows import Rows
from fastcv.folds.folds import Folds
from fastcv.metrics.held_out import Link
from fastcv.recipes.recipe import Recipe


@dataclass(frozen=True)
class Task:
    recipe: Recipe
    rows: Rows
    target: Array
    """Class numbers (rows,), or floats (rows, targets)."""
    classes: Array | None
    """The sorted labels, or None for a numeric target."""
    folds: Folds
    rtol: float
    progress: Progress
    """The runner counts each batch. An engine whose batches are long can count folds sooner."""
    wants_leverage: bool
    wants_influence: bool

    @property
    def n_classes(self) -> int:
        return 0 if self.classes is None else len(self.classes)


class Status(IntEnum):
    SOLVED = 0
    RESCUE = 1
    """The engine can't vouch for the fold: refit it with the oracle's settings."""
    NO_OPTIMUM = 2
    """There is nothing to converge to: warn, and refit the estimator as it was given."""


@dataclass(frozen=True)
class Batch:
    """Held-out results of some candidates on some folds."""

    candidates: IntArray
    """Positions in `recipe.models`."""
    folds: IntArray
    """Increasing fold numbers."""
    values: FloatArray
    """(candidates, held-out rows of those folds, ...). Unsolved folds may hold anything."""
    link: Link
    """Turns one candidate's values into responses. `verify` compares the first method."""
    status: Array
    """(candidates, folds) of `Status`."""
    influence: FloatArray | None = None
    """(folds,): how far leaving the fold out moves its responses, or another measure of risk."""
    leverage: FloatArray | None = None
    """(rows,): the hat matrix's diagonal for the fit on all rows. One batch gives it, if wanted."""


NUMBERS: Link = {"predict": lambda values: values}
"""The link of a regressor, whose values are (held-out rows, targets) of predictions."""


def solve(task: Task) -> Iterator[Batch]:
    """Run the recipe's engine. It is imported here, so that a refit never loads Numba."""
    return import_module(f"fastcv.engines.{task.recipe.models[0].engine}").solve(task)
