"""Nearest neighbours: one sorted list for each held-out row answers every k."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from fastcv.arrays import (
    EPS,
    Array,
    BoolArray,
    FloatArray,
    IntArray,
    Segments,
    indices,
    row_norms,
    split_evenly,
)
from fastcv.blocks.rows import stacked
from fastcv.errors import Declined
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.each_fold import each_fold, mended
from fastcv.models.links import NUMBERS, SHARES
from fastcv.models.neighbours.stretch import MOST_STRETCH, only_stretches, own_distances, step_error

# Above this many columns scikit-learn gives up trees for brute force, and so do we.
_TREE_COLUMNS = 15
# Folds of up to this many rows share one index. Each of their rows lengthens every query by one.
_SHARED_FOLD_ROWS = 32
# Neighbours listed beyond the largest k, so that most ties are seen to end without a second query.
_SPARE = 2
# Entries in a block's largest array (8 MB), and its most rows, so that threads share the work.
_BLOCK_ENTRIES = 2**20
_BLOCK_ROWS = 512
# The relative difference between a scale of ours and scikit-learn's, with room to spare.
_SCALE_ROUNDING = 1e-14
# The contract's tolerance, as a share of the targets' range.
_TOLERANCE = 1e-9


def solve(task: Task) -> Iterator[Batch]:
    folds = task.folds
    workers = task.rows.workers
    if task.maps:
        error = step_error(task.maps, task.models[0].power)
        task = replace(task, models=[replace(one, input_error=error) for one in task.models])
    shares = folds.complementary and folds.tests.largest <= _SHARED_FOLD_ROWS
    if task.maps and not (shares and only_stretches(task.maps)):
        yield from each_fold(task, indices(len(folds)))
        return
    space = _Space(task)
    complete = np.ones(len(folds), dtype=bool)
    if task.n_classes:
        complete = folds.trains_on_all(task.target, task.n_classes)

    def batch(index: _Index, chosen: IntArray, holder: Array | None) -> Batch:
        tests = folds.tests.select(chosen)
        values, doubtful, radius = _answer(space, index, holder, tests.rows, space.depth + _SPARE)
        rescued = tests.reduce(doubtful, np.logical_or).T | ~complete[chosen]
        status = np.where(rescued, Status.RESCUE, Status.SOLVED)
        link = SHARES if task.n_classes else NUMBERS
        risk = tests.reduce(radius, np.maximum)
        values = np.ascontiguousarray(values.swapaxes(0, 1))
        return Batch(indices(len(values)), chosen, values, link, status, risk)

    def alone(fold: int) -> Batch:
        return batch(_Index(space, folds.train(fold)), np.array([fold]), None)

    if not shares:
        yield from workers.spread(alone, range(len(folds)))
        return
    shared = _Index(space, indices(folds.n_rows))
    for chosen in folds.by_repeat():
        found = batch(shared, chosen, folds.holders(chosen)[0][0])
        yield mended(task, found) if task.maps else found


class _Space:
    """The data and the metric, with bounds on how distances are rounded."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.model = task.models[0]
        if task.maps:
            self.X = task.maps.typical.rows(Segments.of([indices(task.rows.n_rows)]))
        else:
            self.X = task.rows.take(slice(None))
        self.ks = np.array([model.k for model in task.models])
        self.depth = int(self.ks.max())
        self.norms = row_norms(self.X)
        power = self.model.power
        extent = np.linalg.norm(np.ptp(self.X, axis=0), power)
        if not np.isfinite(extent + 16 * self.norms.max() ** 2):
            raise Declined("distances overflow; scale X down")
        self.unit = (self.X.shape[1] + 4) * EPS
        if task.maps:  # a fold's rows can be longer than these, and its scales are rounded
            self.unit = MOST_STRETCH**2 * (self.unit + _SCALE_ROUNDING)
        self.centred = task.scaler is not None and task.scaler.shifts
        self.shift_error = 2 * EPS * extent * self.centred
        self.step_error = self.model.input_error * extent
        # Trees prune by bounds that are rounded at the scale of the data, and powers underflow.
        underflow = np.finfo(float).tiny ** (1 / power) if power < np.inf else 0.0
        self.least_gap = self.unit * extent + underflow
        self.y = task.target[:, None] == indices(task.n_classes) if task.n_classes else task.target
        self.labels = task.target
        if not task.n_classes:
            self.labels = np.unique(task.target, axis=0, return_inverse=True)[1].ravel()

    def error(self, rows: IntArray, distance: FloatArray, n_train: int) -> FloatArray:
        """How far scikit-learn's distances, or those that chose our lists, may be from these."""
        error = self.unit * distance + self.shift_error + self.step_error * (distance > 0)
        brute = self.model.algorithm == "brute" or self.X.shape[1] > _TREE_COLUMNS
        brute |= self.model.algorithm == "auto" and self.depth >= n_train // 2
        if brute and self.model.power == 2:
            # |x|² − 2 x·z + |z|² is rounded at the scale of (|x| + |z|)², and |z| ≤ |x| + distance.
            norm = self.norms[rows, None] + self.centred * self.norms.max()
            squared = self.unit / 2 * (2 * norm + distance) ** 2
            error += np.where(squared > 0, squared / np.maximum(distance, np.sqrt(squared)), 0)
        return np.where(np.isfinite(distance), error, 0)


class _Index:
    """Finds the nearest of some rows, among which a row may be repeated."""

    def __init__(self, space: _Space, rows: IntArray) -> None:
        self.rows = rows
        self.points = space.X[rows]
        self.power = space.model.power
        self.squares = space.norms[rows] ** 2
        self.tree = KDTree(self.points) if space.X.shape[1] <= _TREE_COLUMNS else None

    def nearest(self, X: FloatArray, count: int) -> tuple[FloatArray, IntArray]:
        """Distances and row numbers, unsorted. Places beyond the last row are infinitely far."""
        distance = np.full((len(X), count), np.inf)
        rows = np.zeros((len(X), count), np.int64)
        if count := min(count, len(self.rows)):
            distance[:, :count], found = self._query(X, count)
            rows[:, :count] = self.rows[found]
        return distance, rows

    def _query(self, X: FloatArray, count: int) -> tuple[FloatArray, IntArray]:
        if self.tree is not None:
            distance, found = self.tree.query(X, count, p=self.power)
            return distance.reshape(-1, count), found.reshape(-1, count)
        if self.power == 2:
            ranks = self.squares - (2 * X) @ self.points.T
        else:
            ranks = cdist(X, self.points, "minkowski", p=self.power)
        found = np.argpartition(ranks, count - 1, axis=1)[:, :count]
        return np.linalg.norm(self.points[found] - X[:, None], self.power, axis=2), found


def _answer(
    space: _Space, index: _Index, holder: Array | None, rows: IntArray, width: int
) -> tuple[Array, ...]:
    """`_answer_block` for any number of rows."""
    width = min(width, len(index.rows) + 1)
    entries = (width + _SHARED_FOLD_ROWS) * max(space.X.shape[1], space.y.shape[1])
    entries = max(entries, len(index.rows) if index.tree is None else 0)
    blocks = split_evenly(rows, min(_BLOCK_ROWS, _BLOCK_ENTRIES // entries))
    parts = space.task.rows.workers.map(partial(_answer_block, space, index, holder, width), blocks)
    return stacked(parts)


def _answer_block(
    space: _Space, index: _Index, holder: Array | None, width: int, rows: IntArray
) -> tuple[Array, ...]:
    """Values (rows, ks, outputs), which are in doubt (rows, ks), and how isolated each row is.

    With `holder`, the fold of each row, the index has all rows and a row's own fold is skipped.
    """
    skipped = 0 if holder is None else space.task.folds.tests.largest
    maps = space.task.maps
    floor = np.full(len(rows), np.inf)
    distance, found = index.nearest(space.X[rows], width * (2 if maps else 1) + skipped)
    if holder is not None and maps:
        lists = np.column_stack([rows, found])
        farthest = distance.max(axis=1)
        own, floor = own_distances(maps, holder[rows], lists, farthest, space.model.power)
        distance = np.where(np.isfinite(distance), own, np.inf)
    if holder is not None:
        distance[holder[found] == holder[rows, None]] = np.inf
    order = np.argsort(distance, axis=1, kind="stable")[:, :width]
    distance = np.take_along_axis(distance, order, 1)
    found = np.take_along_axis(found, order, 1)
    error = space.error(rows, distance, len(index.rows) - skipped)
    last = np.minimum(space.ks, width) - 1
    labels = space.labels[found]
    split, unfinished = _ties(distance, 2 * error + space.least_gap, labels, last)
    if space.model.by_distance:
        values, doubtful = _weighted_means(space, distance, error, found, last)
        # Rows at distance zero silence all others, tied or not.
        split &= (distance[:, :1] + error[:, :1] > 0) | (distance[:, last] <= space.least_gap)
        split |= doubtful
    else:
        values = space.y[found].cumsum(axis=1)[:, last] / (last + 1)[:, None]
    doubtful = split | np.isinf(distance[:, last]) | np.isnan(floor)[:, None]
    unfinished = (unfinished | (distance[:, -1] > floor)) & ~np.isnan(floor)
    if unfinished.any():
        again = _answer(space, index, holder, rows[unfinished], 4 * width)
        values[unfinished], doubtful[unfinished] = again[:2]
    return values, doubtful, distance[:, 0]


def _ties(
    distance: FloatArray, slack: FloatArray, labels: IntArray, last: IntArray
) -> tuple[BoolArray, BoolArray]:
    """Where a cut after `last` splits a run of ties with unlike labels; which lists are too short.

    A list is too short if a cut lies in a run that has one label so far and reaches the list's end.
    """
    tied = np.zeros(distance.shape, dtype=bool)
    tied[:, :-1] = np.diff(distance) <= slack[:, :-1] + slack[:, 1:]
    run = (np.cumsum(~tied) - ~tied.ravel()).reshape(tied.shape)
    mixed = np.zeros(tied.size, dtype=bool)
    mixed[run[:, :-1][tied[:, :-1] & (np.diff(labels) != 0)]] = True
    cut = run[:, last]
    unfinished = (cut == run[:, -1:]) & ~mixed[cut] & np.isfinite(distance[:, -1:])
    return tied[:, last] & mixed[cut], unfinished.any(axis=1)


def _weighted_means(
    space: _Space, distance: FloatArray, error: FloatArray, found: IntArray, last: IntArray
) -> tuple[FloatArray, BoolArray]:
    """Means weighted by 1 / distance, and whether rounding could move them or turn the vote."""
    touching = distance[:, :1] == 0
    weight = np.where(touching, distance == 0, 1 / distance)
    sums = (weight[..., None] * space.y[found]).cumsum(axis=1)[:, last]
    total = weight.cumsum(axis=1)[:, last]
    values = sums / total[..., None]
    drift = np.where(weight * error > 0, weight * error / distance, 0).cumsum(axis=1)[:, last]
    drift /= total
    doubtful = ~(drift <= _TOLERANCE)
    if space.task.n_classes > 1:
        second, first = np.moveaxis(np.sort(values, axis=2)[..., -2:], 2, 0)
        doubtful |= ~touching & (first - second <= 4 * (drift + (last + 1) * EPS))
    labels = space.labels[found]
    unanimous = np.logical_and.accumulate(labels == labels[:, :1], axis=1)[:, last]
    return values, doubtful & ~unanimous
