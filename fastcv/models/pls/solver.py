"""One matrix product advances a block of folds by one component."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from fastcv.arrays import FloatArray, IntArray, Segments, indices, split_evenly
from fastcv.errors import Declined
from fastcv.fold_stats.linear import Coefficients
from fastcv.folds.folds import Folds
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.each_fold import from_maps
from fastcv.models.links import NUMBERS, winners
from fastcv.models.pls.components import extract
from fastcv.models.pls.problem import Block, Problem
from fastcv.models.pls.spec import indicators, scores_of

# Folds per block: enough for the matrix product to run near full speed, and few enough that
# their rotations and loadings stay in cache.
_BLOCK_FOLDS = 64
# Floats that a block may hold (64 MB).
_BLOCK_FLOATS = 2**23
# Under this many multiply-adds, a second thread costs more than it saves.
_LEAST_WORK = 2e7
# One component of a refit, in passes over X that take as long as those of a decomposition.
_REFIT_COST = 2
# The contract's tolerance, as a part of y's spread.
_TOLERANCE = 1e-9


_CLASSES = {"decision_function": scores_of, "predict": lambda values: winners(scores_of(values))}


def solve(task: Task) -> Iterator[Batch]:
    """A classifier's fold that lacks a class has a constant target, and so is rescued."""
    if not task.n_classes:
        return _regress(task)
    numeric = replace(task, target=indicators(task.target, task.n_classes), classes=None)
    return (replace(batch, link=_CLASSES) for batch in _regress(numeric))


def _regress(task: Task) -> Iterator[Batch]:
    folds = task.folds
    workers = task.rows.workers
    if folds.train_tally(np.zeros(folds.n_rows, dtype=np.int64), 1).min() < 2:
        raise Declined("PLS needs two training rows in every fold")
    wanted = np.array([model.n_components for model in task.models])
    depth = int(min(wanted.max(), task.rows.n_rows, task.rows.n_columns))
    problem = Problem(task, depth)
    if task.maps:
        yield from from_maps(
            task, lambda one: _batch(problem, problem.mapped(folds, one), one.folds, wanted, depth)
        )
        return
    leverage = _leverage(problem, min(wanted[0], depth)) if task.wants_leverage else None
    blocks = split_evenly(
        indices(len(folds)), _block_size(problem, folds, depth, workers.n_threads)
    )

    def run(problem: Problem, blocks: Sequence[IntArray]) -> Iterator[Batch]:
        return workers.map(
            lambda own: _batch(problem, problem.block(folds, own), own, wanted, depth), blocks
        )

    doubtful = []
    for batch in run(problem, blocks):
        if batch.status.any():
            doubtful.append(replace(batch, leverage=leverage))
        else:
            yield replace(batch, leverage=leverage)
    n_refits = sum(np.count_nonzero(batch.status) for batch in doubtful)
    if n_refits * depth * _REFIT_COST > min(problem.X.shape):
        again = run(Problem(task, depth, singular=True), [batch.folds for batch in doubtful])
        for batch, second in zip(doubtful, again, strict=True):
            better = second.status < batch.status
            rows = folds.tests.select(batch.folds).spread(better.T).T
            batch.values[rows] = second.values[rows]
            batch.status[better] = second.status[better]
            if batch.coefficients and second.coefficients:
                batch.coefficients.values[better] = second.coefficients.values[better]
    yield from doubtful


def _block_size(problem: Problem, folds: Folds, depth: int, n_threads: int) -> int:
    (n_rows, n_columns) = problem.X.shape
    n_targets = problem.Y.shape[1]
    floats = (2 * depth + n_targets) * n_columns + (problem.gram is None) * 2 * n_rows
    floats += folds.tests.largest * depth * (n_targets + 2)
    size = max(1, min(_BLOCK_FOLDS, _BLOCK_FLOATS // floats))
    if len(folds) * depth * problem.X.size < _LEAST_WORK:
        return size
    rounds = -(-len(folds) // (size * n_threads))
    return -(-len(folds) // (rounds * n_threads))


def _batch(problem: Problem, block: Block, chosen: IntArray, wanted: IntArray, depth: int) -> Batch:
    components = extract(block, depth)
    last = np.minimum(wanted, depth) - 1
    solved = (components.errors(block)[last] <= _TOLERANCE * problem.spread).all(axis=2)
    solved &= block.regular & (wanted[:, None] <= np.minimum(block.count - 1, depth))
    slopes = problem.unrotated(components.coefficients()) if problem.wants_coefficients else None
    return Batch(
        indices(len(wanted)),
        chosen,
        components.predictions(block)[last] + problem.y_centre,
        NUMBERS,
        np.where(solved, Status.SOLVED, Status.RESCUE),
        block.tests.reduce(components.leverage(block, last[0] + 1), np.maximum),
        coefficients=None if slopes is None else Coefficients.of_slopes(slopes),
    )


def _leverage(problem: Problem, n_components: int) -> FloatArray:
    rows = indices(len(problem.X))
    whole = Folds(len(rows), Segments.of([rows]), indices(2), lambda _: rows, complementary=False)
    block = problem.block(whole, indices(1))
    return extract(block, n_components).leverage(block, n_components)
