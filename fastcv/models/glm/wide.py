"""More columns than rows: the optimum lies in the span of the rows, so n coordinates are enough."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from fastcv.arrays import BoolArray, FloatArray, IntArray, Segments, chunks, indices, row_norms
from fastcv.blocks.rows import Rows
from fastcv.errors import Declined
from fastcv.fold_stats.moments import robust_centre
from fastcv.models.contract import Status, Task
from fastcv.models.glm.newton import Iterates, minimise
from fastcv.models.glm.path import Labels, Outcome
from fastcv.models.glm.solution import SAFETY, distance_bound
from fastcv.models.glm.spec import Logistic

# Added to a kernel's diagonal, relative to it, so that repeated rows don't stop Cholesky.
_JITTER = 1e-13
# Entries in a batch of folds' coordinates or Hessians.
_BATCH_ENTRIES = 2**18


def row_space(X: Any, weight: FloatArray | None, looseness: float) -> FloatArray:
    """F, (rows, rows), with FFᵀ = XXᵀ.

    The jitter moves a logit by at most its size times C times a row's weight. `looseness` is
    that product over the tolerance.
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
        raise Declined(
            "sparse data with more columns than rows needs a smaller C, or smaller values"
        )
    return np.ascontiguousarray(np.transpose(np.linalg.qr(X.T, mode="r")))


def centred(rows: Rows, weight: FloatArray | None, model: Logistic) -> Any:
    if sparse.issparse(rows.X):
        return rows.X
    return rows.take(slice(None)) - (robust_centre(rows, weight) if model.absorbs_shifts else 0.0)


def solve_path(task: Task, labels: Labels, models: Sequence[Logistic]) -> Iterator[Outcome]:
    """With an in-fold scaler each fold has its own span, and gets Newton's method there."""
    if np.isinf(models[-1].C):
        raise Declined("with more columns than rows and no penalty there is no unique optimum")
    folds, workers, n_rows = task.folds, task.rows.workers, task.rows.n_rows
    X, tests, scales = centred(task.rows, labels.weight, models[0]), folds.tests, labels.scales
    assert scales is not None
    shape = (len(tests.rows), labels.n_classes) if labels.n_classes > 2 else (len(tests.rows),)
    status = np.full((len(models), len(folds)), Status.RESCUE, dtype=np.int8)
    logits = np.zeros((len(models), *shape))
    heaviest = labels.weight.max() * (
        1 if labels.class_scales is None else labels.class_scales.max()
    )

    def span(squared_scales: FloatArray) -> FloatArray:
        factors = squared_scales**-0.5
        scaled = X @ sparse.diags_array(factors) if sparse.issparse(X) else X * factors
        return row_space(scaled, labels.weight, models[-1].C * heaviest / task.rtol)

    def work(batch: IntArray) -> None:
        # The folds' copies of the rows are stacked, and each fold lists only its own.
        stacked = np.vstack([span(squared_scales) for squared_scales in scales.of(batch)])
        copies: Any = {
            name: np.tile(getattr(labels, name), len(batch)) for name in ("codes", "weight")
        }
        own = replace(labels, scales=None, **copies)
        train, test = (
            _shifted(lists, n_rows) for lists in (folds.train_lists(batch), tests.select(batch))
        )
        matters = own.weight > 0
        matters[test.rows] = True
        coefs = None
        for candidate, model in enumerate(models):
            problem = own.problem(Rows(stacked, workers), model)
            lengths = np.sqrt(2 + 2 * row_norms(stacked - problem.centre) ** 2)
            longest = np.where(matters, lengths, 0.0).reshape(len(batch), -1).max(axis=1)

            def is_settled(active: IntArray, now: Iterates, longest: Any = longest) -> BoolArray:
                reach = longest[active] * row_norms(now.whitener.reshape(len(active), -1))
                distance = distance_bound(now.decrement, 1 - now.noise, reach)
                return reach * distance <= SAFETY * task.rtol

            start = np.zeros((len(batch), problem.size)) if coefs is None else coefs
            penalties, class_scales = problem.penalty.of_folds(batch), problem.scales_of(batch)
            fits, settled = minimise(problem, train, penalties, class_scales, start, is_settled)
            coefs = fits.coefs
            logits[candidate, tests.positions(batch)] = problem.logits(test, coefs)
            status[candidate, batch[settled]] = Status.SOLVED
            task.progress.advance(len(batch))

    pending = np.flatnonzero(labels.fittable)
    size = min(
        _BATCH_ENTRIES // (n_rows * labels.n_classes) ** 2, -(-len(pending) // workers.n_threads)
    )
    for _ in workers.spread(work, chunks(pending, size)):
        pass
    for values, codes in zip(logits, status, strict=True):
        yield Outcome(values, codes, np.zeros(len(folds)))


def _shifted(lists: Segments, n_rows: int) -> Segments:
    return Segments(lists.rows + lists.spread(n_rows * indices(len(lists))), lists.starts)
