"""Newton's method where each fold has a matrix of its own. A batch's matrices are stacked."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, IntArray, Segments, row_norms, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.blocks.rows import Rows
from fastcv.models.contract import Status, Task
from fastcv.models.glm.collinear import pinning
from fastcv.models.glm.newton import Iterates, minimise
from fastcv.models.glm.objective import GlmObjective, Strength
from fastcv.models.glm.outcome import GlmOutcome
from fastcv.models.glm.solution import SAFETY, distance_bound

RowsOf = Callable[[IntArray, Segments], FloatArray]
"""From a batch of folds and a list of rows for each, those rows of each one's matrix."""


def unsolved(task: Task, objective: GlmObjective) -> GlmOutcome:
    folds = task.folds
    n_predictors = objective.n_predictors
    predictors = np.zeros((len(folds.tests.rows), *[n_predictors] * (n_predictors > 1)))
    return GlmOutcome(predictors, np.full(len(folds), Status.RESCUE, np.int8), np.zeros(len(folds)))


def settle_on_own_rows(
    task: Task,
    objective: GlmObjective,
    path: Sequence[tuple[Strength, GlmOutcome]],
    pending: IntArray,
    rows_of: RowsOf,
    width: int,
) -> None:
    """Fills in each strength's outcome for the `pending` folds, of about `width` columns."""
    folds = task.folds
    workers = task.rows.workers

    def work(batch: IntArray) -> None:
        trains = folds.train_lists(batch)
        tests = folds.tests.select(batch)
        lists = Segments.of([np.concatenate(pair) for pair in zip(trains, tests, strict=True)])
        held_out = np.arange(len(lists.rows)) >= lists.spread(lists.starts[:-1] + trains.sizes)
        train = Segments(np.flatnonzero(~held_out), trains.starts)
        test = Segments(np.flatnonzero(held_out), tests.starts)
        stacked = rows_of(batch, lists)
        weight = objective.weight[lists.rows]
        own = replace(objective, target=objective.target[lists.rows], weight=weight, scales=None)
        coefs = None
        for strength, outcome in path:
            problem = own.problem(Rows(stacked, workers), strength)
            lengths = np.sqrt(2 + 2 * row_norms(stacked - problem.centre) ** 2)
            longest = lists.reduce(np.where((weight > 0) | held_out, lengths, 0.0), np.maximum)

            def is_settled(active: IntArray, now: Iterates, longest: Any = longest) -> BoolArray:
                reach = longest[active] * row_norms(now.whitener.reshape(len(active), -1))
                distance = distance_bound(now.decrement, 1 - now.noise, own.loss.steepness * reach)
                return reach * distance <= SAFETY * task.rtol

            start = np.zeros((len(batch), problem.size)) if coefs is None else coefs
            penalties = problem.penalty.of_folds(batch)
            factors = problem.factors_of(batch)
            if not np.any(strength):
                own_rows = Segments(np.arange(len(stacked)), lists.starts)
                pins = [pinning(problem.design(rows)) for rows in own_rows]
                penalties = np.tile(pins, problem.penalty.n_vectors)
            fits, settled = minimise(problem, train, penalties, factors, start, is_settled)
            coefs = fits.coefs
            outcome.predictors[folds.tests.positions(batch)] = problem.predictors(test, coefs)
            if outcome.coefficients:
                slopes = problem.by_predictor(coefs)[..., : stacked.shape[1]]
                outcome.coefficients.slopes[batch, :, : stacked.shape[1]] = slopes
            failed = Status.RESCUE if np.any(strength) else Status.NO_OPTIMUM
            outcome.status[batch] = np.where(settled, Status.SOLVED, failed)
            task.progress.advance(len(batch))

    if len(pending) == 0 or not objective.weight.any():
        return
    size = width * max(1, objective.n_predictors - 1)
    entries = len(folds.train(pending[0])) * width + 3 * size**2
    most = min(
        batch_sizes.SHARED_CACHE_ENTRIES * 2 // entries, -(-len(pending) // workers.n_threads)
    )
    for _ in workers.spread(work, split_evenly(pending, most)):
        pass
