"""Naive Bayes on counts, on all folds: in closed form, or from sums that all alphas share.

A fold's map is its fitted preprocessing.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import sparse

from fastcv.arrays import BoolArray, FloatArray, IntArray, indices, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.blocks.rows import DenseOrSparse
from fastcv.errors import BadData, Declined
from fastcv.fold_stats.sparsity import as_sparse, is_worth_skipping_zeros
from fastcv.models.class_weights import FoldWeights
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.counts.fit import LONG_ROW, class_sums, discard_close_races, linear_scores
from fastcv.models.counts.leave_one_out import CountsWithoutEachRow, has_closed_form
from fastcv.models.counts.spec import CountingBayes
from fastcv.models.links import JOINT
from fastcv.preprocessing.maps.fold_map import Map
from fastcv.preprocessing.maps.rounding import exceeds
from fastcv.tables import one_entry_per_cell

# Within this part of a column's largest, a mapped value is zero but for rounding.
_ZERO = 1e-13
# The score of a long row, whose log-probabilities are about −10 each.
_LARGE_SCORE = 10 * LONG_ROW
# The folds make about this many batches at least, so that threads share the work.
_MIN_BATCHES = 8


def solve(task: Task[CountingBayes]) -> Iterator[Batch]:
    """Yield one batch, of each held-out row's joint log-likelihood with each class.

    Leave-one-out with no preprocessing has a closed form. Other folds, and those where it cancels,
    are summed from their own training rows. What is still NaN is refitted.
    """
    model = task.models[0]
    folds = task.folds
    weights = FoldWeights(task)
    n_columns = task.maps.width if task.maps else task.rows.n_columns
    if task.n_classes < 2:
        raise Declined("y has only one class")
    if model.kind == "ComplementNB" and n_columns == 1:
        raise Declined("on one column, ComplementNB scores every class alike")

    # NaN marks what is not solved yet. A fold that still has any at the end is refitted.
    values = np.full((len(task.models), len(folds.test_sets.rows), task.n_classes), np.nan)
    fittable = weights.fittable
    X = None
    if task.maps is None:
        X = _as_counts(model, task.rows.X)
        if _has_refused_values(model, X):
            fittable = fittable & _trains_on_no_negative(task, X)
        elif has_closed_form(task, X, weights.overall):
            closed_form = CountsWithoutEachRow(task, as_sparse(X), weights.overall)
            scores = task.rows.workers.map(closed_form.scores, task.models)
            for candidate, candidate_scores in enumerate(scores):
                values[candidate] = candidate_scores

    is_unsolved = folds.test_sets.reduce(np.isnan(values).any(axis=(0, 2)), np.logical_or)
    batches = _batches(task, np.flatnonzero(is_unsolved & fittable))
    list(task.rows.workers.map(partial(_fit_folds, task, X, weights, values), batches))
    for candidate_scores in values:
        is_large = np.abs(candidate_scores[:, 0]) > _LARGE_SCORE
        discard_close_races(candidate_scores, is_inexact=is_large)

    fold_status = np.where(fittable, Status.SOLVED, Status.RESCUE)
    yield Batch(
        candidates=indices(len(values)),
        folds=indices(len(folds)),
        values=values,
        link=JOINT,
        status=np.tile(fold_status, (len(values), 1)),
    )


def _batches(task: Task[CountingBayes], chosen: IntArray) -> list[IntArray]:
    """Split the chosen folds into batches whose row weights, or maps, stay in cache."""
    entries_per_fold = task.folds.n_rows
    if task.maps:
        entries_per_fold = max(entries_per_fold, task.maps.entries_per_fold)
    max_in_cache = batch_sizes.SHARED_CACHE_ENTRIES // entries_per_fold
    return split_evenly(chosen, min(max_in_cache, 1 + len(task.folds) // _MIN_BATCHES))


def _fit_folds(
    task: Task[CountingBayes],
    shared_X: DenseOrSparse | None,
    weights: FoldWeights,
    values: FloatArray,
    chosen: IntArray,
) -> None:
    """Fit each chosen fold on its training rows, and write its held-out scores into `values`.

    `values` is (candidates, held-out rows of all folds, classes). `shared_X` is None where each
    fold has its own map of the rows.
    """
    test_sets = task.folds.test_sets
    fold_maps = task.maps.fit_folds(chosen) if task.maps else None
    for i, (fold, weight) in enumerate(zip(chosen, weights.of(chosen), strict=True)):
        X = shared_X
        if fold_maps is not None:
            X = _mapped_counts(task, fold_maps.select(np.array([i])), weight)
        if X is None:
            continue
        counts, class_totals = class_sums(task, X, weight)
        held_out = X[test_sets[fold]]
        positions = slice(test_sets.starts[fold], test_sets.starts[fold + 1])
        for candidate, model in enumerate(task.models):
            slopes, intercepts = linear_scores(model, counts, class_totals)
            values[candidate, positions] = held_out @ slopes + intercepts


def _as_counts(model: CountingBayes, X: DenseOrSparse) -> DenseOrSparse:
    """Return X, binarised if the model asks. If it is sparse, no cell has two entries."""
    counts = one_entry_per_cell(X)
    if model.threshold is not None:
        counts = (counts > model.threshold).astype(np.float64)
    return _sparse_if_quicker(counts)


def _sparse_if_quicker(counts: DenseOrSparse) -> DenseOrSparse:
    if sparse.issparse(counts) or is_worth_skipping_zeros(counts):
        return as_sparse(counts)
    return counts


def _mapped_counts(
    task: Task[CountingBayes], fold_map: Map, weight: FloatArray
) -> DenseOrSparse | None:
    """Return all rows under one fold's map, or None if the fold must be refitted.

    `weight`, (rows,), is what each row weighs in that fold's training. A refit is needed where
    rounding could flip a principal component, or move a value across `binarize`.
    """
    model = task.models[0]
    fold = fold_map.fold_numbers[0]
    is_trained = weight > 0
    if fold_map.has_arbitrary_sign.any():  # rounding picks the sign of a principal component
        return None
    if model.threshold is not None:
        is_above, is_unsure = exceeds(fold_map, model.threshold, trained=is_trained)
        if is_unsure[is_trained].any() or is_unsure[task.folds.test_sets[fold]].any():
            return None
        return _sparse_if_quicker(is_above.astype(np.float64))
    mapped = fold_map.rows_of(0, indices(task.folds.n_rows))
    column_sizes = np.abs(mapped[is_trained]).max(axis=0)
    mapped[np.abs(mapped) < _ZERO * column_sizes] = 0.0
    counts = _sparse_if_quicker(mapped)
    if _has_refused_values(model, counts[task.folds.train(fold)]):
        raise Declined("the steps give negative values, which the model refuses")
    return counts


def _has_refused_values(model: CountingBayes, X: DenseOrSparse) -> bool:
    """Return whether X has negative counts that `fit` refuses. `predict` takes them."""
    return model.kind != "BernoulliNB" and X.min() < 0


def _trains_on_no_negative(task: Task[CountingBayes], X: DenseOrSparse) -> BoolArray:
    """Return which folds train on no negative count, (folds,). Raise `BadData` if most do."""
    rows, columns = (X < 0).nonzero()
    has_negative = np.bincount(rows, minlength=X.shape[0]) > 0
    is_refused = task.folds.trains_on_any(has_negative)
    # A task of one fold may be one of many that each have their own matrix.
    if is_refused.mean() > 0.5 and len(is_refused) > 1:
        kind = task.models[0].kind
        raise BadData(f"Negative values in data passed to {kind}, in column {columns[0]}")
    return ~is_refused
