"""Nearest neighbours: one sorted list for each held-out row answers every k.

A rank is a position in a list. A prediction is doubtful if a tie or rounding could make
scikit-learn's differ, and its whole fold is then refitted for that k. A fold's map is its fitted
preprocessing.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray, indices, split_evenly
from fastcv.blocks.rows import stacked
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.each_fold import each_fold, retry_unsolved_folds
from fastcv.models.links import IDENTITY, SHARES
from fastcv.models.neighbours import cosine, votes
from fastcv.models.neighbours.search import MetricSpace, MinkowskiSpace, NeighbourIndex
from fastcv.models.neighbours.spec import Neighbours, folds_share_an_index
from fastcv.models.neighbours.stretch import Stretches, only_stretches, preprocessing_error

# Neighbours listed beyond the largest k, so that most ties are seen to end without a second query.
_SPARE_RANKS = 2
# A list that proves too short is made this many times as long, so that few need a third query.
_LIST_GROWTH = 4
# A fold's own map reorders a list, so this many times as many rows are taken from the index.
_MAPPED_SURPLUS = 2
# Entries in a block's largest array (8 MB), and its most rows, so that threads share the work.
_BLOCK_ENTRIES = 2**20
_BLOCK_ROWS = 512


def solve(task: Task[Neighbours]) -> Iterator[Batch]:
    """Yield batches of each held-out row's mean target, or its shares of the votes, for every k.

    Small folds that train on all other rows share one index, unless their preprocessing does more
    than scale and impute. Otherwise each fold has its own.
    """
    folds = task.folds
    shares_index = folds_share_an_index(folds, are_mapped=task.maps is not None)
    if task.rows.came_sparse:  # scikit-learn then has no tree
        task = replace(task, models=[replace(model, algorithm="brute") for model in task.models])
    if task.maps:
        shares_index = shares_index and only_stretches(task.maps)
        if task.models[0].is_cosine:
            error = cosine.row_error(task.maps)
            shares_index = shares_index and (error == 0 or cosine.has_clear_directions(task.maps))
        else:
            error = preprocessing_error(task.maps, task.models[0].power)
        task = replace(task, models=[replace(model, input_error=error) for model in task.models])
        if not shares_index:
            yield from each_fold(task, indices(len(folds)))
            return

    predictor = _NeighbourPredictor(task)
    if not shares_index:
        yield from task.rows.workers.map_nested(predictor.solve_fold_alone, range(len(folds)))
        return
    index = NeighbourIndex(predictor.space, indices(folds.n_rows))
    for chosen in folds.by_repeat():
        fold_of_row_by_repeat, _ = folds.fold_of_row_table(chosen)
        batch = predictor.solve_folds(chosen, _TrainingRows(index, fold_of_row_by_repeat[0]))
        yield retry_unsolved_folds(task, batch) if task.maps else batch


@dataclass(frozen=True)
class _TrainingRows:
    """Where some held-out rows look for their neighbours."""

    index: NeighbourIndex
    fold_of_row: Array | None = None
    """(rows,). If given, the index has all rows, and a row skips those of its own fold."""


class _NeighbourPredictor:
    """Predicts held-out rows for all of a task's values of k."""

    def __init__(self, task: Task[Neighbours]) -> None:
        space_type = cosine.CosineSpace if task.models[0].is_cosine else MinkowskiSpace
        self.space: MetricSpace = space_type(task)
        self._task = task
        self._ks = np.array([model.k for model in task.models])
        # The targets, (rows, outputs), are averaged. Rows with equal targets share a label.
        if task.n_classes:
            self._targets = task.target[:, None] == indices(task.n_classes)
            self._labels = task.target
            self._has_every_class = task.folds.trains_on_all(task.target, task.n_classes)
        else:
            self._targets = task.target
            self._labels = np.unique(task.target, axis=0, return_inverse=True)[1].ravel()
            self._has_every_class = np.ones(len(task.folds), dtype=bool)

    def solve_fold_alone(self, fold: int) -> Batch:
        """Return one fold's batch, from an index of its own training rows."""
        index = NeighbourIndex(self.space, self._task.folds.train(fold))
        return self.solve_folds(np.array([fold]), _TrainingRows(index))

    def solve_folds(self, chosen: IntArray, training: _TrainingRows) -> Batch:
        """Return the chosen folds' batch. Mark for a refit each k at which a row is doubtful."""
        test_sets = self._task.folds.test_sets.select(chosen)
        n_ranks = int(self._ks.max()) + _SPARE_RANKS
        values, is_doubtful, nearest_distance = self._predict(training, n_ranks, test_sets.rows)
        needs_refit = (
            test_sets.reduce(is_doubtful, np.logical_or).T | ~self._has_every_class[chosen]
        )
        return Batch(
            candidates=indices(len(self._ks)),
            folds=chosen,
            values=np.ascontiguousarray(values.swapaxes(0, 1)),
            link=SHARES if self._task.n_classes else IDENTITY,
            status=np.where(needs_refit, Status.RESCUE, Status.SOLVED),
            risk=test_sets.reduce(nearest_distance, np.maximum),
        )

    def _predict(self, training: _TrainingRows, n_ranks: int, rows: IntArray) -> tuple[Array, ...]:
        """Return the rows' predictions, which are doubtful, and each row's nearest distance.

        The threads run `_predict_block`, which gives the shapes, on blocks of the rows.
        """
        n_indexed = len(training.index.rows)
        n_ranks = min(n_ranks, n_indexed + 1)  # an empty last rank shows that no row is missed
        n_columns = self.space.X.shape[1]
        entries_per_neighbour = self._targets.shape[1]
        if self._task.maps:  # every neighbour is mapped again
            entries_per_neighbour = max(entries_per_neighbour, n_columns)
        entries_per_row = (n_ranks + self._max_skipped(training)) * entries_per_neighbour
        if training.index.tree is None:  # brute force holds the row, and its distance to every row
            entries_per_row = max(entries_per_row, n_columns, n_indexed)
        blocks = split_evenly(rows, min(_BLOCK_ROWS, _BLOCK_ENTRIES // entries_per_row))
        predict_block = partial(self._predict_block, training, n_ranks)
        return stacked(self._task.rows.workers.map(predict_block, blocks))

    def _predict_block(
        self, training: _TrainingRows, n_ranks: int, rows: IntArray
    ) -> tuple[FloatArray, BoolArray, FloatArray]:
        """Predict some held-out rows from lists of `n_ranks` neighbours, or longer ones if needed.

        Return the values, (rows, ks, outputs), which of them scikit-learn might not give,
        (rows, ks), and each row's distance from its nearest neighbour.
        """
        resolution = self.space.resolution
        distances, neighbours, nearest_unlisted = self._sorted_lists(training, n_ranks, rows)
        n_train = len(training.index.rows) - self._max_skipped(training)
        errors = self.space.distance_errors(rows, distances, n_train)
        last_ranks = np.minimum(self._ks, n_ranks) - 1
        labels = self._labels[neighbours]
        targets = self._targets[neighbours]
        # Both our order and scikit-learn's may be off by the errors.
        is_doubtful, is_too_short = votes.ties_at_cutoffs(
            distances, 2 * errors + resolution, labels, last_ranks
        )

        if self._task.models[0].by_distance:
            is_vote = self._task.n_classes > 1
            tolerance = votes.LABEL_TOLERANCE if self._task.wants_only_labels else votes.TOLERANCE
            values, is_inexact = votes.weighted_means(
                targets, distances, errors, last_ranks, is_vote, tolerance
            )
            # A neighbour at distance zero takes the weight from all farther ones, tied or not.
            has_no_duplicate = distances[:, :1] + errors[:, :1] > 0
            is_doubtful &= has_no_duplicate | (distances[:, last_ranks] <= resolution)
            is_doubtful |= is_inexact & ~votes.are_unanimous(labels, last_ranks)
        else:
            values = votes.uniform_means(targets, last_ranks)

        has_too_few_rows = np.isinf(distances[:, last_ranks])
        is_beyond_index = np.isnan(nearest_unlisted) | self.space.has_no_order(rows)
        is_doubtful |= has_too_few_rows | is_beyond_index[:, None]
        may_miss_a_row = distances[:, -1] > nearest_unlisted
        retried = (is_too_short | may_miss_a_row) & ~is_beyond_index
        if retried.any():
            values[retried], is_doubtful[retried], _ = self._predict(
                training, _LIST_GROWTH * n_ranks, rows[retried]
            )
        return values, is_doubtful, distances[:, 0]

    def _sorted_lists(
        self, training: _TrainingRows, n_ranks: int, rows: IntArray
    ) -> tuple[FloatArray, IntArray, FloatArray]:
        """Return the distances and numbers of each row's nearest training rows, (rows, ranks).

        With maps, the index has a typical fold's distances, so a list may miss a nearer row. The
        third result, (rows,), bounds how near such a row can be in the fold's own metric, or is NaN
        if the fold needs an index of its own. Without maps it is infinite.
        """
        maps = self._task.maps
        fold_of_row = training.fold_of_row
        n_wanted = _MAPPED_SURPLUS * n_ranks if maps else n_ranks
        distances, neighbours = training.index.nearest(
            self.space.X[rows], n_wanted + self._max_skipped(training)
        )
        nearest_unlisted = np.full(len(rows), np.inf)
        if fold_of_row is not None:
            if maps:
                stretches = Stretches.of(
                    maps, fold_of_row[rows], np.column_stack([rows, neighbours])
                )
                if stretches is None:
                    nearest_unlisted[:] = np.nan
                else:
                    farthest = distances.max(axis=1)
                    remeasured, nearest_unlisted = self.space.in_folds(stretches, farthest)
                    distances = np.where(np.isfinite(distances), remeasured, np.inf)
            distances[fold_of_row[neighbours] == fold_of_row[rows, None]] = np.inf
        order = np.argsort(distances, axis=1, kind="stable")[:, :n_ranks]
        distances = np.take_along_axis(distances, order, axis=1)
        neighbours = np.take_along_axis(neighbours, order, axis=1)
        return self.space.from_index(distances), neighbours, self.space.from_index(nearest_unlisted)

    def _max_skipped(self, training: _TrainingRows) -> int:
        """Return how many of the index's rows a held-out row may skip, for being in its fold."""
        if training.fold_of_row is None:
            return 0
        return self._task.folds.test_sets.largest
