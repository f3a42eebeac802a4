"""Nearest neighbours on subsets of the columns.

The p-th power of a distance is a sum over the columns, so the subsets of a step share their base's.
"""

from __future__ import annotations

import numpy as np

from fastcv.arrays import EPS, BoolArray, FloatArray, IntArray, indices
from fastcv.blocks import batch_sizes
from fastcv.models.contract import Task
from fastcv.models.links import IDENTITY, SHARES
from fastcv.models.neighbours import votes
from fastcv.models.neighbours.kernels import nearest_in_subsets
from fastcv.models.neighbours.spec import MAX_TREE_COLUMNS, Neighbours
from fastcv.models.subset_contract import Subsets, SubsetSolver, SubsetValues
from fastcv.models.subsets.columns import SharedColumns

# Neighbours listed beyond the k-th, so that most ties are seen to end. A resample has more.
_SPARE_RANKS = 2
_SPARE_RANKS_IF_RESAMPLED = 8
# The relative difference between a scale of ours and scikit-learn's, with room to spare.
_SCALE_ROUNDING = 1e-14


class NeighbourSubsets(SubsetSolver):
    """Gives each held-out row's mean target or shares of the votes, and marks those with ties."""

    shares_base = True

    def __init__(self, task: Task[Neighbours]) -> None:
        self._task = task
        self._model = task.models[0]
        folds = task.folds
        self._columns = SharedColumns(task, centred=True)
        data = self._columns.data
        self._n_train = folds.train_tally(np.zeros(folds.n_rows, dtype=np.int64), 1)[:, 0]
        self.fittable = self._columns.sound_folds & (self._n_train >= self._model.k)
        self._n_spare_ranks = _SPARE_RANKS if folds.complementary else _SPARE_RANKS_IF_RESAMPLED
        # The targets, (rows, outputs), are averaged. Rows with equal targets share a label.
        if task.n_classes:
            self._targets = task.target[:, None] == indices(task.n_classes)
            self._labels = task.target
            self.fittable &= folds.trains_on_all(task.target, task.n_classes)
            self.link = SHARES
        else:
            self._targets = task.target
            self._labels = np.unique(task.target, axis=0, return_inverse=True)[1].ravel()
            self.link = IDENTITY
        self.n_outputs = self._targets.shape[1]

        # For each column, in any fold: its largest value about its centre, about the origin that
        # the model sees, and about the origin that the steps see.
        deviations = np.fmax(np.nanmax(np.abs(data.values), axis=1), np.abs(data.fill))
        self._extents = (np.abs(data.scale) * deviations).max(axis=0)
        self._sizes = self._extents + np.abs(self._columns.shift).max(axis=0)
        self._raw_sizes = self._sizes
        if task.maps:
            centre = task.maps.layout.source.centre[: len(self._sizes)]
            self._raw_sizes = self._sizes + np.abs(data.scale * centre).max(axis=0)

    def solve(self, subsets: Subsets, folds: IntArray) -> SubsetValues:
        model = self._model
        lists = subsets.listed()
        n_pairs = self._task.folds.test_sets.largest * self._task.folds.n_rows
        # Dropping a column subtracts its term, which is rounded as a Euclidean brute force is.
        can_sum = model.power == 2 if subsets.drops else model.power < np.inf
        if not can_sum or n_pairs > batch_sizes.MEMORY_ENTRIES:
            subsets = Subsets.of(lists)
        distances, neighbours = nearest_in_subsets(
            self._columns.data,
            folds,
            subsets.base,
            subsets.changes.rows,
            subsets.changes.starts,
            -1.0 if subsets.drops else 1.0,
            model.power,
            model.k + self._n_spare_ranks,
        )
        n_subsets, n_entries, n_ranks = distances.shape
        errors = self._distance_errors(subsets, folds, distances).reshape(-1, n_ranks)
        values, unsure = self._predict(
            distances.reshape(-1, n_ranks), errors, neighbours.reshape(-1, n_ranks)
        )
        return SubsetValues(
            values=values.reshape(n_subsets, n_entries, -1),
            errors=np.zeros((n_subsets, len(folds))),
            unsure=unsure.reshape(n_subsets, n_entries),
        )

    def _distance_errors(
        self, subsets: Subsets, folds: IntArray, distances: FloatArray
    ) -> FloatArray:
        """Bound how far each of (subsets, rows, ranks) of distances may be from scikit-learn's."""
        model = self._model

        def sum_over_columns(per_column: FloatArray) -> FloatArray:
            # A dropped column is counted too, as its term has been rounded into the sum.
            sums = subsets.changes.reduce(per_column[subsets.changes.rows])
            return (per_column[subsets.base].sum() + sums)[:, None, None]

        n_columns = len(subsets.base) + subsets.changes.sizes[:, None, None]
        rounding = (n_columns + 4) * EPS
        of_scales = _SCALE_ROUNDING if self._task.maps else 0.0
        errors = 2 * (rounding + of_scales) * sum_over_columns(self._extents)
        errors = errors + 4 * EPS * sum_over_columns(self._raw_sizes)
        if not self._columns.has_missing:
            errors = errors * (distances > 0)  # equal rows stay equal
        if model.power == 2:
            few_rows = model.algorithm == "auto" and model.k >= self._n_train[folds].min() // 2
            by_products = (n_columns > MAX_TREE_COLUMNS) | few_rows | subsets.drops
            by_products |= model.algorithm == "brute"
            # An error e in a square moves its root d by at most e / d, and at most √e.
            square_errors = by_products * 4 * rounding * sum_over_columns(self._sizes**2)
            root_errors = square_errors / np.maximum(distances, np.sqrt(square_errors))
            errors = errors + np.where(square_errors > 0, root_errors, 0.0)
        return np.where(np.isfinite(distances), errors, 0.0)

    def _predict(
        self, distances: FloatArray, errors: FloatArray, neighbours: IntArray
    ) -> tuple[FloatArray, BoolArray]:
        """Return the values of sorted lists, (rows, outputs), and which of them are unsure."""
        k = self._model.k
        last_rank = np.array([k - 1])
        labels = self._labels[neighbours]
        targets = self._targets[neighbours]
        # Both our order and scikit-learn's may be off by the errors.
        is_ambiguous, is_too_short = votes.ties_at_cutoffs(distances, 2 * errors, labels, last_rank)
        unsure = is_ambiguous[:, 0] | is_too_short | ~np.isfinite(distances[:, k - 1])
        if self._model.by_distance:
            is_vote = self._task.n_classes > 1
            values, is_inexact = votes.weighted_means(
                targets, distances, errors, last_rank, is_vote
            )
            unsure |= (is_inexact & ~votes.are_unanimous(labels, last_rank))[:, 0]
            return values[:, 0], unsure
        if self._task.wants_only_labels:
            tied = np.flatnonzero(unsure)
            unsure[tied] = ~votes.win_whatever_ties(targets[tied], distances[tied], errors[tied], k)
        return targets[:, :k].sum(axis=1) / k, unsure
