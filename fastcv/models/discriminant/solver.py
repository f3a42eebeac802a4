"""LDA and QDA on every fold: in closed form, from the fold's map, or from its rows."""

from __future__ import annotations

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
from fastcv.fold_stats.scales import fold_scales
from fastcv.metrics.held_out import Link
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.discriminant.fit import Class, Fit
from fastcv.models.discriminant.leave_one_out import leave_one_out
from fastcv.models.discriminant.spec import Discriminant
from fastcv.models.each_fold import from_maps
from fastcv.models.links import probabilities
from fastcv.preprocessing.maps.fold_map import Map

# Folds in a batch, where each is fitted from its own rows: few, so that progress is prompt.
_BATCH = 16


def solve(task: Task) -> Iterator[Batch]:
    model = task.models[0]
    folds = task.folds
    n_classes = task.n_classes
    y = task.target
    _check(task, model)
    if task.maps:
        members = [1.0 * (y == k) for k in range(n_classes)]
        yield from from_maps(task, partial(_from_map, task, members))
        return
    centre = robust_centre(task.rows)
    pending = indices(len(folds))
    X = task.rows.take(slice(None)) - centre
    common = np.zeros(len(folds))
    if model.quadratic and (scales := fold_scales(task.rows, task.scaler, folds)):
        # A scaler changes the units of `tol`, and adds its log-determinant to every score.
        X = X / np.sqrt(scales.overall)
        centre = centre / np.sqrt(scales.overall)
        tol = model.tol
        for chosen in split_evenly(pending, 2**20 // X.shape[1]):
            common[chosen] = np.log(own := scales.of(chosen)).sum(axis=1) / 2
            tol = max(tol, model.tol * np.max(own / scales.overall))
        model = replace(model, tol=tol)
        common = common - np.log(scales.overall).sum() / 2

    def from_rows(fold: int) -> FloatArray:
        train = folds.train(fold)
        test = folds.tests[fold]
        classes = [Class.of(X[train[y[train] == k]]) for k in range(n_classes)]
        return Fit(model, classes, centre).values(X[test])

    def batch(chosen: IntArray, values: FloatArray, risk: FloatArray | None) -> Batch:
        values[:, -1] += folds.tests.select(chosen).spread(common[chosen])
        return _batch(task, chosen, values, risk)

    if folds.complementary and folds.tests.single_rows:
        values, risk = leave_one_out(model, X, y, n_classes, centre)
        values = values[folds.tests.rows]
        risk = risk[folds.tests.rows]
        done = np.isfinite(risk)
        if done.all():
            yield batch(pending, values, risk)
        elif done.any():
            yield batch(pending[done], values[done], risk[done])
        pending = pending[~done]
    for chosen in split_evenly(pending, _BATCH):
        yield batch(chosen, np.concatenate([from_rows(fold) for fold in chosen]), None)


def _batch(task: Task, chosen: IntArray, values: FloatArray, risk: FloatArray | None) -> Batch:
    status = np.full((1, len(chosen)), Status.SOLVED)  # a doubtful fold has NaN
    link = _link(task.models[0], task.n_classes)
    return Batch(indices(1), chosen, values[None], link, status, risk)


def _from_map(task: Task, members: list[FloatArray], fitted: Map) -> Batch:
    """`members` has a weight of 1 on the rows of each class."""
    folds = task.folds
    unshifted = fitted.unshifted()
    sums = [unshifted.scatter(folds, w) for w in members]
    tests = folds.tests.select(fitted.folds)
    held_out = np.split(unshifted.rows(tests), tests.starts[1:-1])

    def rows(i: int, k: int) -> FloatArray:
        train = folds.train(fitted.folds[i])
        return unshifted.rows_of(i, train[task.target[train] == k])

    def values(i: int, p: int) -> FloatArray:
        moments = [
            (s.weight[i], s.mean[i, :p], s.matrix[i, :p, :p], s.sizes[i, :p] ** 2) for s in sums
        ]
        classes = [Class(*own, partial(rows, i, k)) for k, own in enumerate(moments)]
        if fitted.doubtful[i] or p < task.models[0].n_components:
            return np.full((len(held_out[i]), len(sums) + 1), np.nan)
        return Fit(task.models[0], classes, fitted.shift[i, :p]).values(held_out[i][:, :p])

    found = np.concatenate([values(i, p) for i, p in enumerate(fitted.kept.sum(axis=1))])
    batch = _batch(task, fitted.folds, found, None)
    batch.status[0, tests.reduce(np.isnan(found[:, 0]), np.logical_or)] = Status.RESCUE
    return batch


def _check(task: Task, model: Discriminant) -> None:
    n_rows = task.rows.n_rows
    n_columns = task.rows.n_columns
    if task.n_classes < 2:
        raise Declined("discriminant analysis needs one column of labels with two classes or more")
    if model.priors is not None and len(model.priors) != task.n_classes:
        raise Declined("priors does not have one number for each class")
    if model.n_components > min(task.n_classes - 1, n_columns):
        raise Declined("n_components is more than min(n_features, n_classes - 1)")
    size = n_rows + (2 + task.n_classes) * n_columns * (task.maps is None)
    require_memory(32.0 * size * n_columns, "discriminant analysis")


def _link(model: Discriminant, n_classes: int) -> Link:
    def decision(values: FloatArray) -> FloatArray:
        return values[:, 1] - values[:, 0] if n_classes == 2 else values[:, :-1] + values[:, -1:]

    def proba(values: FloatArray) -> FloatArray:
        return probabilities(
            values[:, :-1] if model.quadratic or n_classes > 2 else decision(values)
        )

    def log_proba(values: FloatArray) -> FloatArray:
        if model.quadratic and QDA_HAS_EXACT_LOGARITHMS:
            return np.asarray(log_softmax(values[:, :-1], axis=1))
        found = proba(values)
        floor = 0.0 if model.quadratic else np.finfo(float).tiny
        return np.asarray(np.log(np.where(found == 0, floor, found)))

    return {
        "decision_function": decision,
        "predict": lambda values: values[:, :-1].argmax(axis=1),
        "predict_proba": proba,
        "predict_log_proba": log_proba,
    }
