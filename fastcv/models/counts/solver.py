"""A fold's sums by class are those of all rows, less the held-out ones."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from fastcv.arrays import BoolArray, FloatArray, IntArray, indices, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.errors import BadData, Declined
from fastcv.models.class_weights import FoldWeights
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.counts import kernels
from fastcv.models.counts.spec import CountingBayes
from fastcv.models.links import JOINT
from fastcv.preprocessing.maps.fold_map import Map
from fastcv.preprocessing.maps.rounding import exceeds

# Within this part of a column's largest, a mapped value is zero but for rounding.
_ZERO = 1e-13
# Scores are differences of logarithms times a row's sum. Beyond this sum that could cost the
# tolerance, unless the best class leads by so much that its probability rounds to 1.
_LONG_ROW = 1e4
_DECIDED = 40


def solve(task: Task) -> Iterator[Batch]:
    """A row's values are the logarithms of its joint likelihood with each class."""
    folds = task.folds
    tests = task.folds.tests
    maps = task.maps
    weights = FoldWeights(task)
    if task.n_classes < 2:
        raise Declined("y has only one class")
    if task.models[0].kind == "ComplementNB" and (maps.width if maps else task.rows.n_columns) == 1:
        raise Declined("on one column, ComplementNB scores every class alike")
    values = np.full((len(task.models), len(tests.rows), task.n_classes), np.nan)
    fittable = weights.fittable
    X = None
    if maps is None:
        X = _counted(task.models[0], task.rows.X)
        if _has_refused_values(task.models[0], X):
            fittable = fittable & _trains_on_no_negative(task, X)
        elif folds.complementary and tests.single_rows:
            _leave_one_out(task, X, weights.overall, values)

    def work(batch: IntArray) -> None:
        fitted = maps and maps.of(batch)
        for i, (fold, weight) in enumerate(zip(batch, weights.of(batch), strict=True)):
            own = _mapped_counts(task, fitted.select(np.array([i])), weight) if fitted else X
            if own is None:
                continue
            counts, totals = _sums(task, own, weight)
            for c, model in enumerate(task.models):
                slopes, levels = _linear_form(model, counts, totals)
                values[c, slice(*tests.starts[fold : fold + 2])] = (
                    own[tests[fold]] @ slopes + levels
                )

    left = tests.reduce(np.isnan(values).any(axis=(0, 2)), np.logical_or) & fittable
    size = min(
        batch_sizes.SHARED_CACHE_ENTRIES // max(folds.n_rows, maps.entries if maps else 1),
        1 + len(folds) // 8,
    )
    list(task.rows.workers.map(work, split_evenly(np.flatnonzero(left), size)))
    for own in values:
        _doubt_close_races(own, np.abs(own[:, 0]) > 10 * _LONG_ROW)
    status = np.tile(np.where(fittable, Status.SOLVED, Status.RESCUE), (len(values), 1))
    yield Batch(indices(len(values)), indices(len(folds)), values, JOINT, status)


def _doubt_close_races(values: FloatArray, long: BoolArray) -> None:
    """Among these rows, those whose probabilities hang on the last digits get NaN."""
    second, first = np.sort(values[long], axis=1)[:, -2:].T
    values[np.flatnonzero(long)[first - second < _DECIDED + 1e-12 * np.abs(first)]] = np.nan


def _has_refused_values(model: CountingBayes, X: Any) -> bool:
    """`fit` refuses negative counts, though `predict` takes them."""
    return model.kind != "BernoulliNB" and X.data.min(initial=0) < 0


def _trains_on_no_negative(task: Task, X: Any) -> BoolArray:
    """Return which folds can be fitted. Raise `BadData` if most can't."""
    rows, columns = (X < 0).nonzero()
    refused = task.folds.trains_on_any(np.bincount(rows, minlength=X.shape[0]) > 0)
    # A task of one fold may be one of many that each have their own matrix.
    if refused.mean() > 0.5 and len(refused) > 1:
        kind = task.models[0].kind
        raise BadData(f"Negative values in data passed to {kind}, in column {columns[0]}")
    return ~refused


def _mapped_counts(task: Task, fitted: Map, weight: FloatArray) -> Any:
    """Return all rows under one fold's map, or None if the fold must be refitted."""
    model = task.models[0]
    fold = fitted.folds[0]
    if fitted.unsigned.any():
        return None
    if model.threshold is not None:
        above, unsure = exceeds(fitted, model.threshold, trained=weight > 0)
        if unsure[weight > 0].any() or unsure[task.folds.tests[fold]].any():
            return None
        return sparse.csr_array(above, dtype=np.float64)
    Z = fitted.rows_of(0, indices(task.folds.n_rows))
    Z[np.abs(Z) < _ZERO * np.abs(Z[weight > 0]).max(axis=0)] = 0.0
    X = sparse.csr_array(Z)
    if _has_refused_values(model, X[task.folds.train(fold)]):
        raise Declined("the steps give negative values, which the model refuses")
    return X


def _counted(model: CountingBayes, X: Any) -> Any:
    """As a sparse matrix with one entry for each cell."""
    X = sparse.csr_array(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X if model.threshold is None else (model.threshold < X).astype(np.float64)


def _sums(task: Task, X: Any, weight: FloatArray) -> tuple[FloatArray, FloatArray]:
    """(columns, classes) of what the model smooths, and each class's weight."""
    members = np.eye(task.n_classes)[task.target] * weight[:, None]
    counts = X.T @ members
    if task.models[0].kind == "ComplementNB":
        counts = counts @ (1 - np.eye(task.n_classes))
    return np.ascontiguousarray(counts), members.sum(axis=0)


def _log_priors(model: CountingBayes, totals: FloatArray) -> FloatArray:
    if model.kind == "ComplementNB":
        return np.zeros(1)
    if model.priors is not None:
        return np.log(model.priors)
    totals = totals if model.fit_prior else np.ones_like(totals)
    return np.log(totals / totals.sum(axis=-1, keepdims=True))


def _linear_form(
    model: CountingBayes, counts: FloatArray, totals: FloatArray
) -> tuple[FloatArray, ...]:
    """A row's values are x · slopes + levels."""
    smoothed = counts + model.alpha
    priors = _log_priors(model, totals)
    if model.kind == "BernoulliNB":
        absent = np.log((totals - counts + model.alpha) / (totals + 2 * model.alpha))
        return np.log(smoothed / (totals + 2 * model.alpha)) - absent, priors + absent.sum(axis=0)
    logs = np.log(smoothed / smoothed.sum(axis=0))
    if model.kind == "ComplementNB":
        return logs / logs.sum(axis=0) if model.norm else -logs, priors
    return logs, priors


def _leave_one_out(task: Task, X: Any, weight: FloatArray, values: FloatArray) -> None:
    """Fills in `values`, with NaN where the subtraction cancels or there is no closed form."""
    rows = task.folds.tests.rows
    y = task.target
    kind = task.models[0].kind
    p = X.shape[1]
    (counts, totals) = _sums(task, X, weight)
    own = np.eye(task.n_classes)[y[rows]]
    if kind == "BernoulliNB" and (np.ptp(weight) > 0 or not np.isin(X.data, [0, 1]).all()):
        return
    X = X if task.folds.is_leave_one_out else X[rows]
    w = weight[rows, None]
    left = totals - own * w
    lengths = X @ np.ones((p, 1))
    listed = X.indptr.astype(np.int64), X.indices.astype(np.int64), X.data, y[rows], weight[rows]
    exact = not ((X.data % 1).any() or (weight % 1).any()) and counts.sum() < 2.0**53

    def bernoulli(model: CountingBayes) -> FloatArray:
        """For its own class, a row is missing from the count of each cell that it has or lacks."""

        def joint(gone: float) -> FloatArray:
            present, absent = (
                np.log(np.maximum(n - gone, 0) + model.alpha) for n in (counts, totals - counts)
            )
            return X @ (present - absent) + absent.sum(axis=0)

        return np.where(own, joint(weight[0]), joint(0.0)) - p * np.log(left + 2 * model.alpha)

    def multinomial(model: CountingBayes) -> FloatArray:
        logs = np.log(counts + model.alpha)
        complement = kind == "ComplementNB"
        sums, changes = kernels.without_each(*listed, counts, logs, model.alpha, complement, exact)
        whole = counts.sum(axis=0) + p * model.alpha
        mass = whole - (1 - own if complement else own) * w * lengths
        mass = np.log(np.where(mass > 1e-3 * whole, mass, np.nan))
        if model.norm:
            return (sums - lengths * mass) / (logs.sum(axis=0) + changes - p * mass)
        return (sums - lengths * mass) * (-1 if complement else 1)

    def work(c: int) -> None:
        model = task.models[c]
        found = (bernoulli if kind == "BernoulliNB" else multinomial)(model)
        values[c] = found + _log_priors(model, np.where(left > 1e-4 * totals, left, np.nan))
        _doubt_close_races(values[c], lengths[:, 0] > _LONG_ROW)

    list(task.rows.workers.map(work, range(len(values))))
