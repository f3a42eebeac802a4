"""LDA and QDA on every fold: in closed form, from the fold's map, or from its rows.

A fold's map is its fitted preprocessing. The term that all classes share is the last column of the
values: only `decision_function` adds it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import log_softmax

from fastcv.arrays import FloatArray, IntArray, indices, split_evenly
from fastcv.blocks.memory import require_memory
from fastcv.compat.versions import QDA_HAS_EXACT_LOGARITHMS
from fastcv.errors import Declined
from fastcv.fold_stats.moments import robust_centre
from fastcv.fold_stats.scales import FoldScales, fold_scales
from fastcv.metrics.held_out import Link
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.discriminant.covariance import ClassMoments
from fastcv.models.discriminant.fit import DiscriminantFit
from fastcv.models.discriminant.leave_one_out import leave_one_out
from fastcv.models.discriminant.spec import Discriminant, LedoitWolfDiscriminant
from fastcv.models.discriminant.standardised import LedoitWolfFolds
from fastcv.models.each_fold import solve_from_maps
from fastcv.models.links import probabilities
from fastcv.preprocessing.maps.fold_map import Map

# Folds in a batch, where each is fitted from its own rows: few, so that progress is prompt.
_BATCH_FOLDS = 16
# The folds' scales that are held at once: 8 MB.
_SCALE_ENTRIES = 2**20


def solve(task: Task[Discriminant]) -> Iterator[Batch]:
    """Yield batches of each held-out row's class scores, and then a term that all classes share."""
    _check_task(task)
    if isinstance(task.models[0], LedoitWolfDiscriminant):
        yield from _solve_with_ledoit_wolf(task)
    elif task.maps:
        class_indicators = [(task.target == k).astype(float) for k in range(task.n_classes)]
        yield from solve_from_maps(task, partial(_solve_mapped_folds, task, class_indicators))
    else:
        yield from _solve_on_shared_rows(task)


def _check_task(task: Task[Discriminant]) -> None:
    """Raise `Declined` for what scikit-learn's fit refuses, or `MemoryError` if too large."""
    model = task.models[0]
    n_columns = task.rows.n_columns
    if task.n_classes < 2:
        raise Declined("discriminant analysis needs one column of labels with two classes or more")
    if model.priors is not None and len(model.priors) != task.n_classes:
        raise Declined("priors does not have one number for each class")
    if model.n_components > min(task.n_classes - 1, n_columns):
        raise Declined("n_components is more than min(n_features, n_classes - 1)")
    n_entries = task.rows.n_rows * n_columns
    if task.maps is None:
        n_entries += (2 + task.n_classes) * n_columns**2
    require_memory(32.0 * n_entries, "discriminant analysis")  # about four float64 copies of each


def _solve_with_ledoit_wolf(task: Task[Discriminant]) -> Iterator[Batch]:
    """Yield batches of folds under `shrinkage="auto"`, with or without maps."""
    solver = LedoitWolfFolds(task)
    workers = task.rows.workers
    folds_per_thread = math.ceil(len(task.folds) / workers.n_threads)
    batches = split_evenly(indices(len(task.folds)), min(solver.folds_per_batch, folds_per_thread))

    def solve_batch(chosen: IntArray) -> Batch:
        return _batch(task, chosen, solver.values(chosen), risk=None)

    return workers.map_nested(solve_batch, batches)


def _solve_on_shared_rows(task: Task[Discriminant]) -> Iterator[Batch]:
    """Yield the folds that leave-one-out's closed form solves, and then fit each of the rest."""
    model = task.models[0]
    folds = task.folds
    y = task.target
    centre = robust_centre(task.rows)
    X = task.rows.take(slice(None)) - centre
    # A scaler changes nothing for LDA. For QDA, X is scaled once, as for all rows.
    scales = fold_scales(task.rows, task.scaler, folds) if model.quadratic else None
    shared_terms = np.zeros(len(folds))
    if scales is not None:
        X = X / np.sqrt(scales.overall)
        centre = centre / np.sqrt(scales.overall)
        shared_terms, tol = _effects_of_fold_scales(scales, len(folds), model.tol)
        model = replace(model, tol=tol)

    def fit_fold(fold: int) -> FloatArray:
        train = folds.train(fold)
        classes = [ClassMoments.of(X[train[y[train] == k]]) for k in range(task.n_classes)]
        return DiscriminantFit(model, classes, centre).values(X[folds.test_sets[fold]])

    def with_shared_terms(chosen: IntArray, values: FloatArray, risk: FloatArray | None) -> Batch:
        values[:, -1] += folds.test_sets.select(chosen).spread(shared_terms[chosen])
        return _batch(task, chosen, values, risk)

    pending = indices(len(folds))
    if folds.complementary and folds.test_sets.single_rows:
        values, leverage = leave_one_out(model, X, y, task.n_classes, centre)
        values = values[folds.test_sets.rows]
        leverage = leverage[folds.test_sets.rows]
        is_solved = np.isfinite(leverage)
        if is_solved.all():
            yield with_shared_terms(pending, values, risk=leverage)
        elif is_solved.any():
            yield with_shared_terms(pending[is_solved], values[is_solved], risk=leverage[is_solved])
        pending = pending[~is_solved]
    for chosen in split_evenly(pending, _BATCH_FOLDS):
        values = np.concatenate([fit_fold(fold) for fold in chosen])
        yield with_shared_terms(chosen, values, risk=None)


def _effects_of_fold_scales(
    scales: FoldScales, n_folds: int, tol: float
) -> tuple[FloatArray, float]:
    """Return how QDA differs when each fold has its own scales, and not those of all rows.

    The ratio's log-determinant is added to every score: that is the first result, (folds,). The
    units of `tol` change too: the second is the largest that it becomes in any fold and column.
    """
    log_dets = np.zeros(n_folds)
    largest_tol = tol
    for chosen in split_evenly(indices(n_folds), _SCALE_ENTRIES // len(scales.overall)):
        squared_scales = scales.of(chosen)
        log_dets[chosen] = np.log(squared_scales).sum(axis=1) / 2
        largest_tol = max(largest_tol, tol * np.max(squared_scales / scales.overall))
    return log_dets - np.log(scales.overall).sum() / 2, largest_tol


def _solve_mapped_folds(
    task: Task[Discriminant], class_indicators: list[FloatArray], fold_maps: Map
) -> Batch:
    """Return the batch of some folds, whose class moments follow from their maps.

    `class_indicators[k]`, (rows,), is 1 on the rows of class k, and 0 on the others.
    """
    model = task.models[0]
    folds = task.folds
    unshifted = fold_maps.unshifted()
    sums_by_class = [unshifted.scatter(folds, indicator) for indicator in class_indicators]
    test_sets = folds.test_sets.select(fold_maps.fold_numbers)
    held_out = np.split(unshifted.rows(test_sets), test_sets.starts[1:-1])

    def class_rows(i: int, k: int) -> FloatArray:
        """Return class k's mapped training rows in the batch's i-th fold."""
        train = folds.train(fold_maps.fold_numbers[i])
        return unshifted.rows_of(i, train[task.target[train] == k])

    def fit_fold(i: int, width: int) -> FloatArray:
        """Return the values of the batch's i-th fold, whose map has `width` columns."""
        if fold_maps.doubtful[i] or width < model.n_components:
            return np.full((len(held_out[i]), task.n_classes + 1), np.nan)
        classes = [
            ClassMoments(
                count=sums.weight[i],
                mean=sums.mean[i, :width],
                scatter=sums.matrix[i, :width, :width],
                uncancelled_diagonal=sums.uncancelled_norms[i, :width] ** 2,
                read_rows=partial(class_rows, i, k),
            )
            for k, sums in enumerate(sums_by_class)
        ]
        fit = DiscriminantFit(model, classes, centre=fold_maps.shift[i, :width])
        return fit.values(held_out[i][:, :width])

    widths = fold_maps.kept.sum(axis=1)
    values = np.concatenate([fit_fold(i, width) for i, width in enumerate(widths)])
    batch = _batch(task, fold_maps.fold_numbers, values, risk=None)
    # `solve_from_maps` tries the folds with this status again, on their own matrices.
    has_failed = test_sets.reduce(np.isnan(values[:, 0]), np.logical_or)
    batch.status[0, has_failed] = Status.RESCUE
    return batch


def _batch(
    task: Task[Discriminant], chosen: IntArray, values: FloatArray, risk: FloatArray | None
) -> Batch:
    """Return the only candidate's batch. A fold with NaN values is refitted by scikit-learn."""
    only_candidate = indices(1)
    return Batch(
        candidates=only_candidate,
        folds=chosen,
        values=values[None],
        link=_link(task.models[0], task.n_classes),
        status=np.full((1, len(chosen)), Status.SOLVED),
        risk=risk,
    )


def _link(model: Discriminant, n_classes: int) -> Link:
    """Return the functions that turn values, (rows, classes + 1), into each method's output.

    They round as scikit-learn does.
    """

    def decision_function(values: FloatArray) -> FloatArray:
        if n_classes == 2:
            return values[:, 1] - values[:, 0]
        return values[:, :-1] + values[:, -1:]

    def predict_proba(values: FloatArray) -> FloatArray:
        if model.quadratic or n_classes > 2:
            return probabilities(values[:, :-1])
        return probabilities(decision_function(values))

    def predict_log_proba(values: FloatArray) -> FloatArray:
        if model.quadratic and QDA_HAS_EXACT_LOGARITHMS:
            return np.asarray(log_softmax(values[:, :-1], axis=1))
        proba = predict_proba(values)
        if not model.quadratic:  # LDA takes no logarithm of 0
            proba = np.where(proba == 0, np.finfo(float).tiny, proba)
        return np.asarray(np.log(proba))

    return {
        "decision_function": decision_function,
        "predict": lambda values: values[:, :-1].argmax(axis=1),
        "predict_proba": predict_proba,
        "predict_log_proba": predict_log_proba,
    }
