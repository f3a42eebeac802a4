"""Runs Newton's method on folds that each have a matrix of their own.

That is so behind fitted pipeline steps, and for wide data behind a scaler. The matrices of a batch
of folds are stacked into one, so that the batch iterates together.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fastcv.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    Segments,
    indices,
    row_norms,
    split_evenly,
)
from fastcv.blocks import batch_sizes
from fastcv.blocks.rows import Rows
from fastcv.folds.folds import Folds
from fastcv.models.contract import Status, Task
from fastcv.models.glm.bounds import SAFETY
from fastcv.models.glm.collinear import equalise_rows, penalty_on_redundant_columns
from fastcv.models.glm.newton import fit_folds
from fastcv.models.glm.objective import GlmObjective, Strength
from fastcv.models.glm.outcome import GlmOutcome
from fastcv.models.glm.problem import GlmProblem


@dataclass(frozen=True)
class FoldMatrices:
    """Some rows of each fold's own matrix, for a batch of folds."""

    stacked: FloatArray
    """(listed rows, columns), fold after fold."""
    omitted_shifts: FloatArray | float = 0.0
    """(folds, columns): what was left off each fold's rows, because its intercept absorbs it."""


MatricesOf = Callable[[IntArray, Segments], FoldMatrices]
"""From a batch of folds, and a list of rows for each, to those rows of each one's matrix."""


@dataclass(frozen=True)
class _StackLayout:
    """Where the rows of a batch of folds lie in their stack: training rows, then held-out ones."""

    source_rows: Segments
    """Each fold's rows, by their numbers in the task."""
    trains: Segments
    test_sets: Segments
    """These two are positions in the stack."""
    is_held_out: BoolArray

    @classmethod
    def of(cls, folds: Folds, batch: IntArray) -> _StackLayout:
        """Lay out these folds, one after another."""
        trains = folds.train_lists(batch)
        test_sets = folds.test_sets.select(batch)
        lists = Segments.of([np.concatenate(pair) for pair in zip(trains, test_sets, strict=True)])
        first_held_out = lists.starts[:-1] + trains.sizes
        is_held_out = indices(len(lists.rows)) >= lists.spread(first_held_out)
        return cls(
            source_rows=lists,
            trains=Segments(np.flatnonzero(~is_held_out), trains.starts),
            test_sets=Segments(np.flatnonzero(is_held_out), test_sets.starts),
            is_held_out=is_held_out,
        )


def solve_on_own_matrices(
    task: Task,
    objective: GlmObjective,
    *,
    strengths: Sequence[Strength],
    outcomes: Sequence[GlmOutcome],
    pending: IntArray,
    matrices_of: MatricesOf,
    width: int,
) -> None:
    """Fill in the `pending` folds in the outcome of each strength, the strongest first.

    A fold that is not proved close to its optimum is marked for scikit-learn to refit. `width` is
    about the number of columns in a fold's matrix, to size the batches by.
    """
    if len(pending) == 0 or not objective.weight.any():
        return
    folds = task.folds
    workers = task.rows.workers

    def solve_batch(batch: IntArray) -> None:
        layout = _StackLayout.of(folds, batch)
        matrices = matrices_of(batch, layout.source_rows)
        rows = layout.source_rows.rows
        stacked_objective = replace(
            objective, target=objective.target[rows], weight=objective.weight[rows], scales=None
        )
        coefs = None
        for strength, outcome in zip(strengths, outcomes, strict=True):
            problem = stacked_objective.problem(Rows(matrices.stacked, workers), strength)
            coefs, is_proved = _fit_stack(task, problem, layout, batch, start=coefs)
            held_out = problem.predictors(layout.test_sets, coefs)
            outcome.predictors[folds.test_sets.positions(batch)] = held_out
            if outcome.coefficients:
                _store_coefficients(outcome.coefficients.values[0], batch, problem, matrices, coefs)
            failure = Status.RESCUE if np.any(strength) else Status.NO_OPTIMUM
            outcome.status[batch] = np.where(is_proved, Status.SOLVED, failure)
            task.progress.advance(len(batch))

    # A fold holds its training rows and three square matrices.
    n_coefs = width * max(1, objective.n_predictors - 1)
    entries_per_fold = len(folds.train(pending[0])) * width + 3 * n_coefs**2
    in_cache = 2 * batch_sizes.SHARED_CACHE_ENTRIES // entries_per_fold
    per_thread = math.ceil(len(pending) / workers.n_threads)
    for _ in workers.map_nested(solve_batch, split_evenly(pending, min(in_cache, per_thread))):
        pass


def _fit_stack(
    task: Task, problem: GlmProblem, layout: _StackLayout, batch: IntArray, start: FloatArray | None
) -> tuple[FloatArray, BoolArray]:
    """Fit each fold on its rows of the stack, and return the coefficients and which are proved.

    `problem` is on the stacked rows. With no `start`, the folds start from zero. A fold is proved
    once no row's linear predictor can be further than the tolerance from its value at the optimum.
    With a strength of 0, redundant columns get a penalty, to make that unique.
    """
    stacked = problem.rows.X
    # A step of Euclidean length 1 moves no predictor, and no two apart, by more than √2 |z|.
    row_moves = np.sqrt(2 + 2 * row_norms(stacked - problem.centre) ** 2)
    row_moves = np.where((problem.weight > 0) | layout.is_held_out, row_moves, 0.0)
    max_moves = layout.source_rows.reduce(row_moves, np.maximum)

    def is_close(active: IntArray, _coefs: FloatArray, distance: FloatArray) -> BoolArray:
        return max_moves[active] * distance <= SAFETY * task.rtol

    if problem.penalty.strength > 0:
        penalties = problem.penalty.of_folds(batch)
    else:
        each_fold = Segments(indices(len(stacked)), layout.source_rows.starts)
        per_vector = [
            penalty_on_redundant_columns(equalise_rows(problem.design(rows))) for rows in each_fold
        ]
        penalties = np.tile(per_vector, problem.penalty.n_vectors)
    if start is None:
        start = np.zeros((len(batch), problem.n_coefs))
    return fit_folds(
        problem,
        trains=layout.trains,
        penalties=penalties,
        factors=problem.factors_of(batch),
        start=start,
        metric_root=None,
        decay_rates=problem.steepness * max_moves,
        is_close=is_close,
        budget=task.budget,
    )


def _store_coefficients(
    table: FloatArray,
    batch: IntArray,
    problem: GlmProblem,
    matrices: FoldMatrices,
    coefs: FloatArray,
) -> None:
    """Write the batch's slopes and intercepts into (folds, predictors, columns + 1), in place.

    The intercepts are for each fold's own rows as they are, with no centring and with their shifts.
    """
    n_columns = matrices.stacked.shape[1]
    by_predictor = problem.by_predictor(coefs)
    slopes = by_predictor[..., :n_columns]
    origins = np.broadcast_to(problem.centre + matrices.omitted_shifts, (len(batch), n_columns))
    intercepts = -np.einsum("fkc,fc->fk", slopes, origins)
    if problem.width > n_columns:
        intercepts += by_predictor[..., -1]
    table[batch, :, :n_columns] = slopes
    table[batch, :, -1] = intercepts
