"""Feature selection by variance or F-score. A fold that rounding could sway is in doubt."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.feature_selection import f_classif

from fastcv.arrays import EPS, BoolArray, FloatArray, IntArray, as_run, indices
from fastcv.blocks.rows import Rows
from fastcv.errors import Declined, warn
from fastcv.fold_stats.moments import FoldMoments, Moments
from fastcv.folds.folds import Folds
from fastcv.preprocessing.maps.columns import Columns
from fastcv.preprocessing.maps.path import Shared
from fastcv.preprocessing.maps.table import Notes, Table
from fastcv.preprocessing.pipelines import Step

# The relative rounding error of a long sum, with room to spare.
_ROUNDING = 1e3 * EPS
# With more values than this, y is no label, and a pass for each would cost more than refits.
_MOST_CLASSES = 200

Explained = Callable[[Columns, Any], tuple[Moments, FloatArray, Any]]
"""The columns' moments, the part of their variance that y explains, and how many times more than a
long sum that is rounded."""


def select_by_variance(step: Step, table: Table, notes: Notes) -> Table:
    folds = notes.folds
    threshold = step.estimator.threshold
    ids = table.outputs

    def operation(columns: Columns) -> None:
        at = as_run(columns.layout.of(ids))
        raw = columns.moments(at, folds)
        variance = columns.scale[:, at] ** 2 * raw.variance
        # Only a column of equal values has no variance at all, but a filled-in mean is rounded.
        exact = (raw.variance == 0) & (columns.offset[:, at] == 0)
        unsure = raw.is_constant() | ~(np.abs(variance - threshold) > 1e-9 * threshold)
        columns.doubt(at, unsure & ~(exact | (raw.is_constant() & (threshold > 1e-9))))
        columns.kept[:, at] &= variance > threshold
        columns.doubtful |= ~columns.kept[:, at].any(axis=1)

    notes.operations.append(operation)
    return replace(table.moved(step, notes, allow_nan=True), selected_by=step.name)


def select_by_score(step: Step, table: Table, notes: Notes) -> Table:
    table = table.moved(step, notes, allow_nan=False)
    y = np.asarray(notes.y)
    selector = step.estimator
    if y.ndim != 1:
        raise Declined(f"{step.title} takes a y of one dimension")
    if selector.score_func is f_classif:
        classes, codes = np.unique(y, return_inverse=True)
        if not 1 < len(classes) <= min(_MOST_CLASSES, len(y) // 2):
            raise Declined(f"{step.title} scores by f_classif, and y is no label; use f_regression")
        members = [1.0 * (codes == k) for k in range(len(classes))]
        explained: Explained = partial(_between_classes, notes.folds, members)
    else:
        y = y.astype(np.float64)
        of_y = FoldMoments(Rows(y[:, None], notes.workers), None)
        explained = partial(_along_target, notes.folds, y - y.min(), of_y)
    most = len(table.outputs)
    for k in dict.fromkeys(step.counts or [getattr(selector, "k", 0)]):
        if k != "all" and int(k) > most:
            warn(f"k={k} is greater than n_features={most}. All the features will be returned.")
    scores = Shared(partial(_scores, explained, table.outputs), step, len(notes.folds), 2 * most)
    notes.operations.append(_KeepBest(step, table.outputs, scores))
    return replace(table, selected_by=step.name)


def _between_classes(
    folds: Folds, members: list[FloatArray], columns: Columns, at: Any
) -> tuple[Moments, FloatArray, Any]:
    parts = [columns.moments(at, folds, weight) for weight in members]
    count = sum(part.weight for part in parts)
    mean, between, within = np.zeros((3, *parts[0].mean.shape))
    shares = [(part.weight / count)[:, None] for part in parts]
    for share, part in zip(shares[1:], parts[1:], strict=True):
        mean += share * (part.mean - parts[0].mean)  # exactly 0 in a constant column
    mean += parts[0].mean
    for share, part in zip(shares, parts, strict=True):
        between += share * np.square(part.mean - mean)
        within += share * part.variance
    columns.doubtful |= count <= len(parts)
    return Moments(np.asarray(count), mean, between + within), between, 1.0


def _along_target(
    folds: Folds, weight: FloatArray, of_y: FoldMoments, columns: Columns, at: Any
) -> tuple[Moments, FloatArray, Any]:
    """With y less its least value as the weight w, cov(x, y) is mean(w) × (x's move in mean)."""
    plain = columns.moments(at, folds)
    weighted = columns.moments(at, folds, weight)
    ratio = (weighted.weight / plain.weight)[:, None] ** 2
    ratio /= of_y.of_folds(folds, columns.chosen).variance
    columns.doubtful |= plain.weight <= 2
    return plain, ratio * np.square(weighted.mean - plain.mean), 1 + np.sqrt(ratio)


def _scores(explained: Explained, ids: IntArray, columns: Columns) -> tuple[FloatArray, ...]:
    """Bounds from below and above on the share of variance explained, with which F grows."""
    at = as_run(columns.layout.of(ids))
    raw, between, loss = explained(columns, at)
    seen = columns.as_seen(at, raw.mean)
    share = between / raw.variance
    # scikit-learn subtracts sums of squares about zero.
    offsets = np.square(seen / columns.scale[:, at]) / raw.variance
    error = _ROUNDING * loss * (1 + offsets + np.abs(raw.mean) / np.sqrt(raw.variance))
    low = share - error
    high = share + error
    if (unsure := ~(high < 1)).any():
        # A constant column comes last if its sums are exact, and anywhere otherwise.
        exact = (raw.variance == 0) & (raw.mean % 1 == 0) & (seen % 1 == 0) & (np.abs(seen) < 1e3)
        low[unsure] = -2.0
        high[unsure] = np.where(exact[unsure], -1.0, np.inf)
    return low, high


@dataclass(frozen=True)
class _KeepBest:
    step: Step
    ids: IntArray
    scores: Shared

    def __call__(self, columns: Columns) -> None:
        at = as_run(columns.layout.of(self.ids))
        (low, high) = self.scores(columns)
        present = columns.kept[:, at]
        counts = self._counts(columns, present.sum(axis=1))
        low = low if present.all() else np.where(present, low, -np.inf)
        last = np.clip(low.shape[1] - counts, 0, low.shape[1] - 1)
        least = np.partition(low, np.unique(last), axis=1)[indices(len(low)), last, None]
        best: BoolArray = low >= least
        rivals = ((high >= least) & present).sum(axis=1)
        columns.doubtful |= (rivals != counts) | (counts == 0)
        columns.kept[:, at] &= best & ~columns.doubtful[:, None]

    def _counts(self, columns: Columns, n_columns: IntArray) -> IntArray:
        selector = self.step.estimator
        if hasattr(selector, "k"):
            k = columns.count if self.step.counts else selector.k
            return n_columns if k == "all" else np.minimum(n_columns, k or 0)
        if selector.percentile == 100:
            return n_columns
        # It keeps the scores above their percentile, which may be rounded up to the next score.
        place = (n_columns - 1) * ((100 - selector.percentile) / 100)
        columns.doubtful |= place % 1 > 1 - 1e-9
        return n_columns - 1 - place.astype(np.int64)
