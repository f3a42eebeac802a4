"""Makes `RidgeCV`'s choice of alpha: by leave-one-out within each fold's training rows.

A fold's *map* is the linear transform that its fitted pipeline steps amount to. A fold whose choice
could change with rounding is `UNSURE`, and scikit-learn refits it. w is a row's weight.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fastcv.arrays import EPS, FloatArray, IntArray, Segments, indices, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.errors import Declined
from fastcv.metrics.catalogue import METRICS
from fastcv.metrics.held_out import HeldOut
from fastcv.models.class_weights import fold_class_factors
from fastcv.models.contract import Task
from fastcv.models.inner_search import UNSURE
from fastcv.models.ridge.problem import RidgeProblem
from fastcv.models.ridge.spec import Ridge
from fastcv.models.ridge.wide import kernel_spectrum
from fastcv.preprocessing.maps.fitted import FoldMaps
from fastcv.preprocessing.maps.fold_map import Map

# A score's relative error is within this many roundings, times the condition number.
_ROUNDINGS = 100
# With fewer training rows, leaving one out leaves no slope to fit.
_MIN_TRAINING_ROWS = 3


def choose_by_leave_one_out(
    task: Task, candidates: Sequence[Ridge], scoring: str | None
) -> IntArray:
    """Return the position of each fold's best candidate, (folds,), or `UNSURE`.

    `scoring` is applied once to all of a fold's leave-one-out predictions together. None means
    squared error.
    """
    if scoring and not METRICS[scoring].suits(0):
        raise Declined(f"scoring={scoring!r} does not suit a regressor")
    return _AlphaChooser(replace(task, models=candidates), scoring).choose()


class _AlphaChooser:
    """Chooses among a task's alphas, for stacks of folds that train on equally many rows."""

    def __init__(self, task: Task[Ridge], scoring: str | None) -> None:
        model = task.models[0]
        self._task = task
        self._scoring = scoring
        self._intercept = model.intercept
        self._alphas = np.array([candidate.alpha for candidate in task.models])
        self._problem = RidgeProblem.of(task)
        self._maps = task.maps or FoldMaps.identity(task.rows, len(task.folds))
        self._class_factors: FloatArray | None = None
        if model.class_weight:
            factors = fold_class_factors(task, model.class_weight)
            self._class_factors = np.broadcast_to(factors, (len(task.folds), task.n_classes))
        one_class = np.zeros(task.rows.n_rows, dtype=np.int64)
        self._n_train = task.folds.train_tally(one_class, 1)[:, 0]

    def choose(self) -> IntArray:
        """Return every fold's choice, (folds,)."""
        workers = self._task.rows.workers
        n_train = self._n_train
        # What is counted is a fold's map.
        fit_in_cache = batch_sizes.SHARED_CACHE_ENTRIES // self._maps.entries_per_fold
        batch_size = min(fit_in_cache, math.ceil(len(n_train) / workers.n_threads))
        batches = [
            batch
            for n_rows in np.unique(n_train[n_train >= _MIN_TRAINING_ROWS])
            for batch in split_evenly(np.flatnonzero(n_train == n_rows), batch_size)
        ]
        choices = np.full(len(n_train), UNSURE)
        results = workers.map_nested(self._choose_batch, batches)
        for batch, batch_choices in zip(batches, results, strict=True):
            choices[batch] = batch_choices
        return choices

    def _choose_batch(self, batch: IntArray) -> IntArray:
        """Return the choices of folds whose maps are fitted together, a few folds at a time."""
        fold_maps = self._maps.fit_folds(batch)
        if self._intercept:
            fold_maps = fold_maps.unshifted()
        fold_entries = self._n_train[batch[0]] * self._maps.width
        stacks = split_evenly(indices(len(batch)), batch_sizes.CORE_CACHE_ENTRIES // fold_entries)
        return np.concatenate(
            [self._choose_stack(batch[stack], fold_maps.select(stack)) for stack in stacks]
        )

    def _choose_stack(self, folds: IntArray, fold_maps: Map) -> IntArray:
        """Return the choices of folds whose training rows are held together.

        A fold with a row of no weight is `UNSURE`, and all are if any value is not finite.
        """
        train = self._task.folds.train_lists(folds)
        rows = train.rows.reshape(len(folds), -1)
        Z = fold_maps.rows(train)
        weight = self._problem.weight[rows]
        if self._class_factors is not None:
            weight = weight * self._class_factors[folds[:, None], self._task.target[rows]]
        is_usable = weight.min(axis=1) > 0
        if not (is_usable.any() and np.isfinite(weight.sum() + np.vdot(Z, Z))):
            return np.full(len(folds), UNSURE)

        Y = self._problem.targets[:, rows].swapaxes(0, 1)
        residuals, condition = _inner_residuals(
            Z.reshape(*rows.shape, -1),
            np.where(is_usable[:, None], weight, 1.0),
            Y,
            self._alphas,
            intercept=self._intercept,
        )
        choices = _clear_winners(_scores(residuals, Y, self._scoring), condition)
        return np.where(is_usable, choices, UNSURE)


def _scores(residuals: FloatArray, Y: FloatArray, scoring: str | None) -> FloatArray:
    """Return one score of all of a fold's inner residuals, (folds, alphas). A perfect one is 0.

    `residuals` is (folds, alphas, targets, rows) and Y is (folds, targets, rows). There are no
    weights where there is a `scoring`.
    """
    if scoring is None:
        return np.asarray(-np.einsum("fatj,fatj->fa", residuals, residuals))
    n_folds, n_alphas, n_targets, n_rows = residuals.shape
    truth = np.broadcast_to(Y[:, None], residuals.shape)
    predictions = (truth - residuals).swapaxes(2, 3).reshape(-1, n_targets)
    truth = truth.swapaxes(2, 3).reshape(-1, n_targets)
    # The metric sees each pair of a fold and an alpha as a fold of its own.
    pairs = Segments(indices(len(truth)), indices(n_folds * n_alphas + 1) * n_rows)
    scores = METRICS[scoring](HeldOut(pairs, truth, {"predict": predictions}))
    if scoring == "r2":
        scores = scores - 1  # its error is relative to its distance from 1
    return scores.reshape(n_folds, n_alphas)


def _clear_winners(scores: FloatArray, condition: FloatArray) -> IntArray:
    """Return each fold's best alpha, or `UNSURE` if rounding could make another the best.

    Both arguments are (folds, alphas). `condition` is how far each score magnifies rounding.
    """
    n_folds, n_alphas = scores.shape
    error = _ROUNDINGS * EPS * condition * np.abs(scores)
    best = scores.argmax(axis=1)
    min_best_score = (scores - error)[indices(n_folds), best, None]
    n_beaten = (scores + error < min_best_score).sum(axis=1)
    return np.where(n_beaten == n_alphas - 1, best, UNSURE)


def _inner_residuals(
    Z: FloatArray, weight: FloatArray, Y: FloatArray, alphas: FloatArray, *, intercept: bool
) -> tuple[FloatArray, FloatArray]:
    """Return √w times the leave-one-out residuals within each fold's training rows.

    Z is (folds, rows, columns), and may be overwritten. `weight` is (folds, rows) and Y is (folds,
    targets, rows). The residuals are (folds, alphas, targets, rows). The second result is (folds,
    alphas): by what factor they magnify rounding errors.
    """
    _, n_rows, n_columns = Z.shape
    if n_rows > n_columns + int(intercept):
        return _tall_residuals(Z, weight, Y, alphas, intercept=intercept)
    by_fold = [
        _wide_residuals(Z[fold], weight[fold], Y[fold], alphas, intercept=intercept)
        for fold in range(len(Z))
    ]
    residuals, conditions = zip(*by_fold, strict=True)
    return np.array(residuals), np.array(conditions)


def _tall_residuals(
    Z: FloatArray, weight: FloatArray, Y: FloatArray, alphas: FloatArray, *, intercept: bool
) -> tuple[FloatArray, FloatArray]:
    """Return `_inner_residuals` for more rows than coefficients, from each fold's Gram matrix.

    A row with the residual e and the leverage h has the held-out residual e / (1 − h).
    """
    n_folds, n_rows, n_columns = Z.shape
    # The intercept's part of each row's leverage is also the row's share in a weighted mean.
    intercept_leverage = np.zeros(weight.shape)
    if intercept:
        intercept_leverage = weight / weight.sum(axis=1, keepdims=True)
        Z -= intercept_leverage[:, None] @ Z
        Y = Y - Y @ intercept_leverage[..., None]
    root_weight = np.sqrt(weight)
    Z *= root_weight[..., None]
    Y = Y * root_weight[:, None]

    eigenvalues, eigenvectors = np.linalg.eigh(Z.swapaxes(1, 2) @ Z)
    coordinates = eigenvectors.swapaxes(1, 2) @ Z.swapaxes(1, 2)  # (folds, columns, rows)
    inverse_eigenvalues = 1 / (eigenvalues[:, None] + alphas[:, None])  # (folds, alphas, columns)
    coefs = inverse_eigenvalues[:, :, None] * (Y @ coordinates.swapaxes(1, 2))[:, None]
    fitted = coefs.reshape(n_folds, -1, n_columns) @ coordinates
    fitted = fitted.reshape(n_folds, len(alphas), -1, n_rows)
    slope_leverage = inverse_eigenvalues @ np.square(coordinates, out=coordinates)
    one_minus_h = (1 - intercept_leverage)[:, None] - slope_leverage
    condition = np.abs(
        inverse_eigenvalues[..., 0] / inverse_eigenvalues[..., -1] / one_minus_h.min(axis=2)
    )
    return (Y[:, None] - fitted) / one_minus_h[:, :, None], condition


def _wide_residuals(
    Z: FloatArray, weight: FloatArray, Y: FloatArray, alphas: FloatArray, *, intercept: bool
) -> tuple[FloatArray, FloatArray]:
    """Return `_inner_residuals` for one wide fold, so that no array has an axis for folds.

    With K the kernel matrix and G = (K + αI)⁻¹, row j has the held-out residual (Gy)_j / G_jj.
    """
    eigenvectors, eigenvalues, _ = kernel_spectrum(
        Z, weight, intercept=intercept, min_alpha=alphas.min()
    )
    inverse_eigenvalues = 1 / (eigenvalues + alphas[:, None])
    projected_targets = (Y * np.sqrt(weight)) @ eigenvectors
    dual_coefs = (inverse_eigenvalues[:, None] * projected_targets) @ eigenvectors.T
    inverse_diagonal = inverse_eigenvalues @ np.square(eigenvectors).T
    condition = (eigenvalues.max() + alphas) * inverse_eigenvalues.max(axis=1)
    return dual_coefs / inverse_diagonal[:, None], condition
