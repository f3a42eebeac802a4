"""`RidgeCV`'s choice of alpha: leave-one-out within each fold's training rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fastcv.arrays import EPS, FloatArray, IntArray, Segments, indices, split_evenly
from fastcv.errors import Declined
from fastcv.maps.fitted import FoldMaps
from fastcv.metrics.catalogue import METRICS
from fastcv.metrics.held_out import HeldOut
from fastcv.models.class_weights import balancing, class_factors
from fastcv.models.contract import Task
from fastcv.models.inner_search import UNSURE
from fastcv.models.ridge import kernels
from fastcv.models.ridge.problem import Problem
from fastcv.models.ridge.spec import Ridge
from fastcv.models.ridge.wide import spectrum

# A score's relative error is within this many roundings, times the condition number.
_ROUNDINGS = 100
# Entries in the training rows of a batch of folds, so that they stay in cache.
_BATCH_ENTRIES = 2**17


def choose(task: Task, candidates: Sequence[Ridge], scoring: str | None) -> IntArray:
    """For each fold, the best candidate."""
    if scoring and not METRICS[scoring].suits(0):
        raise Declined(f"scoring={scoring!r} does not suit a regressor")
    problem, model = Problem.of(replace(task, models=candidates)), candidates[0]
    maps = task.maps or FoldMaps.identity(task.rows, len(task.folds))
    alphas, factors = np.array([one.alpha for one in candidates]), None
    if model.class_weight == "balanced":
        factors = balancing(task.folds.train_tally(task.target, task.n_classes))
    elif model.class_weight:
        factors = np.tile(class_factors(model.class_weight, task.classes), (len(task.folds), 1))

    def work(batch: IntArray) -> list[int]:
        fitted, lists = maps.of(batch), task.folds.train_lists(batch)
        Z = (fitted.unshifted() if model.intercept else fitted).rows(lists)
        weight, Y = problem.weight[lists.rows], problem.targets[:, lists.rows]
        if factors is not None:
            weight = weight * factors[lists.spread(batch), task.target[lists.rows]]
        best = partial(_best, alphas, model.intercept, scoring)
        spans = (slice(*lists.starts[i : i + 2]) for i in range(len(batch)))
        return [best(Z[own], weight[own], np.ascontiguousarray(Y[:, own])) for own in spans]

    size = _BATCH_ENTRIES // max(task.rows.n_rows * maps.width, maps.entries)
    batches = split_evenly(indices(len(task.folds)), size)
    return np.concatenate(list(task.rows.workers.spread(work, batches)))


def _best(
    alphas: FloatArray,
    intercept: bool,
    scoring: str | None,
    Z: FloatArray,
    weight: FloatArray,
    Y: FloatArray,
) -> int:
    if len(Z) < 3 or not (weight.min() > 0 and np.isfinite(weight.sum() + np.vdot(Z, Z))):
        return UNSURE
    method = _tall if len(Z) > Z.shape[1] + intercept else _wide
    residuals, condition = method(Z, weight, Y, alphas, intercept)
    if scoring is None:
        scores = -(np.square(residuals) @ weight).sum(axis=1)
    else:
        lists = Segments.sized(np.tile(indices(len(Z)), len(alphas)), np.full(len(alphas), len(Z)))
        predicted = {"predict": (Y - residuals).transpose(0, 2, 1).reshape(-1, len(Y))}
        scores = METRICS[scoring](HeldOut(lists, Y.T[lists.rows], predicted)) - (scoring == "r2")
    error, best = _ROUNDINGS * EPS * condition * np.abs(scores), int(scores.argmax())
    behind = scores + error < scores[best] - error[best]
    return best if np.count_nonzero(behind) == len(alphas) - 1 else UNSURE


def _tall(
    Z: FloatArray, weight: FloatArray, Y: FloatArray, alphas: FloatArray, intercept: bool
) -> tuple[FloatArray, FloatArray]:
    """The held-out residuals (alphas, targets, rows), and how each alpha magnifies rounding."""
    total, p = weight.sum(), Z.shape[1]
    centre = weight @ Z / total * intercept
    rooted = (Z - centre) * (root := np.sqrt(weight))[:, None]
    squares, vectors = np.linalg.eigh(rooted.T @ rooted)
    basis, gains = np.eye(p + intercept), np.full((len(alphas), p + intercept), 1 / total)
    basis[:p, :p], gains[:, :p] = vectors.T, 1 / (squares + alphas[:, None])
    cross = np.column_stack([(Y * root) @ rooted @ vectors, Y @ weight])[:, : len(basis)]
    coefs = (gains[:, None] * cross).reshape(-1, len(basis))
    values, reach, _ = kernels.held_out(
        Z, weight, Y, centre, basis, gains, coefs, 0.0, Y[:, 0].copy()
    )
    kept = 1 - (reach * weight).max(axis=1)
    return Y - values, np.abs((squares[-1] + alphas) * gains[:, 0] / kept)


def _wide(
    Z: FloatArray, weight: FloatArray, Y: FloatArray, alphas: FloatArray, intercept: bool
) -> tuple[FloatArray, FloatArray]:
    """The same, from the kernel."""
    vectors, squares, _ = spectrum(Z, weight, intercept, alphas.min(), Z[:0])
    root, gains = np.sqrt(weight), 1 / (squares + alphas[:, None])
    duals = (gains[:, None] * ((Y * root) @ vectors)) @ vectors.T
    condition = (squares.max() + alphas) * gains.max(axis=1)
    return duals / (gains @ np.square(vectors).T * root)[:, None], condition
