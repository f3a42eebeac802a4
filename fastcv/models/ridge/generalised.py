"""`RidgeCV`'s choice of alpha: leave-one-out within each fold's training rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastcv.arrays import EPS, FloatArray, IntArray, Segments, indices, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.errors import Declined
from fastcv.metrics.catalogue import METRICS
from fastcv.metrics.held_out import HeldOut
from fastcv.models.class_weights import balancing, class_factors
from fastcv.models.contract import Task
from fastcv.models.inner_search import UNSURE
from fastcv.models.ridge.problem import Problem
from fastcv.models.ridge.spec import Ridge
from fastcv.models.ridge.wide import spectrum
from fastcv.preprocessing.maps.fitted import FoldMaps

# A score's relative error is within this many roundings, times the condition number.
_ROUNDINGS = 100
_CACHED_ENTRIES = 2**16


def choose_by_leave_one_out(
    task: Task, candidates: Sequence[Ridge], scoring: str | None
) -> IntArray:
    """For each fold, the best candidate."""
    if scoring and not METRICS[scoring].suits(0):
        raise Declined(f"scoring={scoring!r} does not suit a regressor")
    problem = Problem.of(replace(task, models=candidates))
    model = candidates[0]
    maps = task.maps or FoldMaps.identity(task.rows, len(task.folds))
    alphas = np.array([one.alpha for one in candidates])
    factors = None
    if model.class_weight == "balanced":
        factors = balancing(task.folds.train_tally(task.target, task.n_classes))
    elif model.class_weight:
        factors = np.tile(class_factors(model.class_weight, task.classes), (len(task.folds), 1))

    choices = np.full(len(task.folds), UNSURE)
    sizes = task.folds.train_tally(np.zeros(task.rows.n_rows, dtype=np.int64), 1)[:, 0]

    def work(batch: IntArray) -> None:
        """For folds that train on equally many rows."""
        fitted = maps.of(batch)
        n_rows = sizes[batch[0]]
        fitted = fitted.unshifted() if model.intercept else fitted
        for part in split_evenly(indices(len(batch)), _CACHED_ENTRIES // (n_rows * maps.width)):
            lists = task.folds.train_lists(batch[part])
            Z = fitted.select(part).rows(lists)
            rows = lists.rows.reshape(len(part), n_rows)
            weight = problem.weight[rows]
            Y = problem.targets[:, rows].swapaxes(0, 1)
            if factors is not None:
                weight = weight * factors[batch[part, None], task.target[rows]]
            usable = weight.min(axis=1) > 0
            if usable.any() and np.isfinite(weight.sum() + np.vdot(Z, Z)):
                data = Z.reshape(len(part), n_rows, -1), np.where(usable[:, None], weight, 1.0), Y
                found = _best(alphas, model.intercept, scoring, *data)
                choices[batch[part]] = np.where(usable, found, UNSURE)

    most = min(
        batch_sizes.SHARED_CACHE_ENTRIES // maps.entries,
        -(-len(sizes) // task.rows.workers.n_threads),
    )
    alike = (np.flatnonzero(sizes == size) for size in np.unique(sizes[sizes > 2]))
    list(task.rows.workers.spread(work, [b for some in alike for b in split_evenly(some, most)]))
    return choices


def _best(
    alphas: FloatArray,
    intercept: bool,
    scoring: str | None,
    Z: FloatArray,
    weight: FloatArray,
    Y: FloatArray,
) -> IntArray:
    """Z is (folds, rows, columns), and Y is (folds, targets, rows)."""
    if Z.shape[1] > Z.shape[2] + intercept:
        residuals, condition = _tall(Z, weight, Y, alphas, intercept)
    else:
        each = (_wide(*fold, alphas, intercept) for fold in zip(Z, weight, Y, strict=True))
        residuals, condition = map(np.array, zip(*each, strict=True))
    if scoring is None:
        scores = -np.einsum("fatj,fatj->fa", residuals, residuals)
    else:  # there are no weights
        truth = np.broadcast_to(Y[:, None], residuals.shape)
        truth, fit = (
            one.swapaxes(2, 3).reshape(-1, Y.shape[1]) for one in (truth, truth - residuals)
        )
        lists = Segments(indices(len(truth)), indices(condition.size + 1) * Z.shape[1])
        scores = METRICS[scoring](HeldOut(lists, truth, {"predict": fit})) - (scoring == "r2")
        scores = scores.reshape(condition.shape)
    error = _ROUNDINGS * EPS * condition * np.abs(scores)
    best = scores.argmax(axis=1)
    behind = scores + error < (scores - error)[indices(len(Z)), best, None]
    return np.where(behind.sum(axis=1) == len(alphas) - 1, best, UNSURE)


def _tall(
    Z: FloatArray, weight: FloatArray, Y: FloatArray, alphas: FloatArray, intercept: bool
) -> tuple[FloatArray, FloatArray]:
    """√w times the held-out residuals (folds, alphas, targets, rows), and how each fold and alpha
    magnifies rounding."""
    root = np.sqrt(weight)
    share = intercept * weight / weight.sum(axis=1, keepdims=True)
    Z -= share[:, None] @ Z
    Z *= root[..., None]
    Y = (Y - Y @ share[..., None]) * root[:, None]
    squares, vectors = np.linalg.eigh(Z.swapaxes(1, 2) @ Z)
    U = vectors.swapaxes(1, 2) @ Z.swapaxes(1, 2)
    gains = 1 / (squares[:, None] + alphas[:, None])
    coefs = gains[:, :, None] * (Y @ U.swapaxes(1, 2))[:, None]
    fitted = (coefs.reshape(len(Z), -1, Z.shape[2]) @ U).reshape(*coefs.shape[:3], -1)
    kept = (1 - share)[:, None] - gains @ np.square(U, out=U)
    condition = np.abs(gains[..., 0] / gains[..., -1] / kept.min(axis=2))
    return (Y[:, None] - fitted) / kept[:, :, None], condition


def _wide(
    Z: FloatArray, weight: FloatArray, Y: FloatArray, alphas: FloatArray, intercept: bool
) -> tuple[FloatArray, FloatArray]:
    """The same for one fold, from its kernel."""
    vectors, squares, _ = spectrum(Z, weight, intercept, alphas.min(), Z[:0])
    gains = 1 / (squares + alphas[:, None])
    duals = (gains[:, None] * ((Y * np.sqrt(weight)) @ vectors)) @ vectors.T
    condition = (squares.max() + alphas) * gains.max(axis=1)
    return duals / (gains @ np.square(vectors).T)[:, None], condition
