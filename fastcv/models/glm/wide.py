"""More columns than rows: the optimum lies in the span of the rows, so n coordinates are enough."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from fastcv.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    Segments,
    indices,
    row_norms,
    split_evenly,
)
from fastcv.blocks.rows import Rows
from fastcv.errors import Declined
from fastcv.fold_stats.moments import robust_centre
from fastcv.models.contract import Status, Task
from fastcv.models.glm.newton import Iterates, minimise
from fastcv.models.glm.path import Objective, Outcome, Strength
from fastcv.models.glm.solution import SAFETY, distance_bound

# Added to a kernel's diagonal, relative to it, so that repeated rows don't stop Cholesky.
_JITTER = 1e-13
# Entries in a batch of folds' coordinates or Hessians.
_BATCH_ENTRIES = 2**18


def row_space(X: Any, weight: FloatArray | None, looseness: float) -> FloatArray:
    """F, (rows, rows), with FFᵀ = XXᵀ.

    The jitter moves a predictor by at most its size times a row's weight over the strength.
    `looseness` is that ratio over the tolerance.
    """
    if weight is not None and not weight.all():
        # A row of F is linear in its row of X, so those of no weight can be shrunk meanwhile.
        sizes = abs(X).max(axis=1)
        sizes = sizes.toarray().ravel() if sparse.issparse(sizes) else sizes
        excess = np.maximum(1.0, sizes / (sizes[weight > 0].max(initial=0.0) or 1.0))
        excess[weight > 0] = 1.0
        return row_space(sparse.diags_array(1 / excess) @ X, None, looseness) * excess[:, None]
    kernel = X @ X.T
    kernel = kernel.toarray() if sparse.issparse(kernel) else kernel
    jitter = _JITTER * np.diag(kernel) + 1e-300
    if jitter.max() * looseness < 0.1:
        try:
            return np.linalg.cholesky(kernel + np.diag(jitter))
        except np.linalg.LinAlgError:
            pass
    if sparse.issparse(X):
        raise Declined("wide sparse data needs a stronger penalty, or smaller values")
    return np.ascontiguousarray(np.transpose(np.linalg.qr(X.T, mode="r")))


def centred(rows: Rows, weight: FloatArray | None, on_intercept: float | None) -> Any:
    if sparse.issparse(rows.X):
        return rows.X
    return rows.take(slice(None)) - (robust_centre(rows, weight) if on_intercept == 0 else 0.0)


def solve_path(task: Task, objective: Objective, path: Sequence[Strength]) -> Iterator[Outcome]:
    """With an in-fold scaler each fold has its own span, and gets Newton's method there."""
    if (weakest := np.min(path[-1])) == 0:
        raise Declined("with more columns than rows and no penalty there is no unique optimum")
    folds, workers, n_rows = task.folds, task.rows.workers, task.rows.n_rows
    weight, scales, n_predictors = objective.weight, objective.scales, objective.n_predictors
    X, tests = centred(task.rows, weight, objective.on_intercept), folds.tests
    assert scales is not None
    status = np.full((len(path), len(folds)), Status.RESCUE, dtype=np.int8)
    predictors = np.zeros((len(path), len(tests.rows), *[n_predictors] * (n_predictors > 1)))
    heaviest = weight.max() * (1 if objective.factors is None else objective.factors.max())

    def span(squared_scales: FloatArray) -> FloatArray:
        inverse = squared_scales**-0.5
        scaled = X @ sparse.diags_array(inverse) if sparse.issparse(X) else X * inverse
        return row_space(scaled, weight, heaviest / (weakest * task.rtol))

    def work(batch: IntArray) -> None:
        # The folds' copies of the rows are stacked, and each fold lists only its own.
        stacked = np.vstack([span(squared_scales) for squared_scales in scales.of(batch)])
        target, weights = np.tile(objective.target, len(batch)), np.tile(weight, len(batch))
        own = replace(objective, target=target, weight=weights, scales=None)
        train = _shifted(folds.train_lists(batch), n_rows)
        test = _shifted(tests.select(batch), n_rows)
        matters = own.weight > 0
        matters[test.rows] = True
        coefs = None
        for candidate, strength in enumerate(path):
            problem = own.problem(Rows(stacked, workers), strength)
            lengths = np.sqrt(2 + 2 * row_norms(stacked - problem.centre) ** 2)
            longest = np.where(matters, lengths, 0.0).reshape(len(batch), -1).max(axis=1)

            def is_settled(active: IntArray, now: Iterates, longest: Any = longest) -> BoolArray:
                reach = longest[active] * row_norms(now.whitener.reshape(len(active), -1))
                distance = distance_bound(now.decrement, 1 - now.noise, own.loss.steepness * reach)
                return reach * distance <= SAFETY * task.rtol

            start = np.zeros((len(batch), problem.size)) if coefs is None else coefs
            penalties, factors = problem.penalty.of_folds(batch), problem.factors_of(batch)
            fits, settled = minimise(problem, train, penalties, factors, start, is_settled)
            coefs = fits.coefs
            predictors[candidate, tests.positions(batch)] = problem.predictors(test, coefs)
            status[candidate, batch[settled]] = Status.SOLVED
            task.progress.advance(len(batch))

    pending, most = np.flatnonzero(objective.fittable), n_rows * max(2, n_predictors)
    size = min(_BATCH_ENTRIES // most**2, -(-len(pending) // workers.n_threads))
    for _ in workers.spread(work, split_evenly(pending, size)):
        pass
    yield from (Outcome(predictors[c], status[c], np.zeros(len(folds))) for c in range(len(path)))


def _shifted(lists: Segments, n_rows: int) -> Segments:
    return Segments(lists.rows + lists.spread(n_rows * indices(len(lists))), lists.starts)
