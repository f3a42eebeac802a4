"""The cosine distance, as half the squared chord between two rows' directions.

A direction is a row divided by its length, and a chord is the Euclidean distance between two. So a
Euclidean search of the directions finds the neighbours. A fold's map is its fitted preprocessing.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from fastcv.arrays import EPS, BoolArray, FloatArray, IntArray, indices, row_norms
from fastcv.blocks.rows import DenseOrSparse
from fastcv.errors import Declined
from fastcv.models.contract import Task
from fastcv.models.neighbours.search import SCALE_ROUNDING, MetricSpace, lengths, points_of
from fastcv.models.neighbours.spec import Neighbours
from fastcv.models.neighbours.stretch import MAX_STRETCH, Stretches
from fastcv.preprocessing.maps.fitted import FoldMaps
from fastcv.preprocessing.maps.rounding import difference_errors

# scikit-learn leaves a dense row as it is if it is shorter than 10 roundings of 1.
_MIN_LENGTH = 20 * EPS
# Behind a map, a row this much shorter than the longest has too few digits in its direction.
_MIN_RELATIVE_LENGTH = 1e-6
# A fold whose shifts move a row by this part of its length gets an index of its own.
_MAX_RELATIVE_MOVE = 0.5
# Roundings of a mapped value, beyond those in the mean that it is centred by, with room to spare.
_VALUE_ROUNDINGS = 16


class CosineSpace(MetricSpace):
    """The rows' directions, with bounds on how cosine distances are rounded.

    A row of zeros is at a distance of 1 from every row. Here it points along an axis of its own,
    which is right unless it is the held-out row.
    """

    def __init__(self, task: Task[Neighbours]) -> None:
        """Read the rows, as a typical fold preprocesses them.

        Raise `Declined` on overflow, or if rounding decides the direction of a row.
        """
        model = task.models[0]
        rows = points_of(task)
        row_lengths = lengths(rows, 2.0)
        if not np.isfinite(row_lengths).all():
            raise Declined("the lengths of rows overflow; scale X down")
        self._is_zero = row_lengths < _MIN_LENGTH
        if self._is_zero.any() and (model.input_error or abs(rows[self._is_zero]).max()):
            raise Declined("a row is so near to zero that rounding decides its cosine distances")
        self._min_length = row_lengths.min()

        self.power = 2.0
        self.X = _directions(rows, row_lengths, self._is_zero)
        self.norms = np.ones(len(row_lengths))
        self.wants_tree = model.wants_tree(*rows.shape)
        # 1 − u·v is rounded once for each column, in the product and again in the two lengths.
        self._product_error = (rows.shape[1] + 4) * EPS
        self._direction_error = SCALE_ROUNDING
        if model.input_error:
            self._direction_error += model.input_error * row_lengths.max() / self._min_length
        if task.maps:  # a fold's rows can be shorter than these
            self._direction_error *= MAX_STRETCH**2
        self.resolution = 2 * self._product_error

    def from_index(self, distances: FloatArray) -> FloatArray:
        """Return the cosine distances for these chords, or for lower bounds on chords."""
        return np.maximum(distances, 0.0) ** 2 / 2

    def has_no_order(self, rows: IntArray) -> BoolArray:
        """Return which of the rows are zero, and so equally far from all others."""
        return np.asarray(self._is_zero[rows])

    def distance_errors(self, rows: IntArray, distances: FloatArray, n_train: int) -> FloatArray:
        """Bound how far cosine `distances`, (rows, neighbours), may be from scikit-learn's."""
        chord_error = 2 * self._direction_error
        errors = self._product_error + chord_error * (np.sqrt(2 * distances) + chord_error)
        return np.where(np.isfinite(distances), errors, 0)

    def in_folds(self, stretches: Stretches, farthest: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the chords of some lists under their folds' maps, and a bound on unlisted ones.

        Stretches whose largest is κ times the smallest shorten a chord by at most a factor of κ,
        by Wielandt's inequality. A move by m then turns a row of length l by at most asin(m / l).
        """
        mapped = stretches.mapped_lists(shifted=True)
        mapped_lengths = row_norms(mapped)
        mapped /= mapped_lengths[..., None]
        chords = row_norms(mapped[:, 1:] - mapped[:, :1])
        chords[np.isnan(chords)] = np.sqrt(2)  # one of the two rows is zero

        move = row_norms(stretches.origin_moves) + row_norms(stretches.imputation_changes)
        relative_move = np.where(move > 0, move / (stretches.smallest * self._min_length), 0.0)
        relative_move[~(relative_move < _MAX_RELATIVE_MOVE)] = np.nan
        stretched = farthest * stretches.smallest / stretches.largest
        return chords, stretched - 2 * np.arcsin(relative_move)


def _directions(rows: DenseOrSparse, row_lengths: FloatArray, is_zero: BoolArray) -> DenseOrSparse:
    """Return the rows at a length of 1, with a further column for any that are zero."""
    divisors = np.where(is_zero, 1.0, row_lengths)
    if isinstance(rows, np.ndarray):
        directions = rows / divisors[:, None]
        return np.column_stack([directions, is_zero]) if is_zero.any() else directions
    entries = rows.data / divisors.repeat(np.diff(rows.indptr))
    directions = sparse.csr_array((entries, rows.indices, rows.indptr), shape=rows.shape)
    return sparse.hstack([directions, sparse.csr_array(is_zero[:, None] * 1.0)], format="csr")


def row_error(maps: FoldMaps) -> float:
    """Return the error of a row in scikit-learn's preprocessing, relative to the longest row.

    It is 0 where the steps only multiply columns, so that a row of zeros stays exactly that.
    """
    typical = maps.typical
    source = typical.source
    imputes = (source.indicator_column >= 0).any()
    if (typical.zero == 0).all() and not (typical.shift.any() or imputes):
        return 0.0
    longest = _typical_lengths(maps).max()
    if longest == 0:
        return 1.0
    # Unlike a difference of two rows, a direction keeps the error of the mean that centred it. That
    # is rounded at the size of the offsets and of the rows, more often the more rows it sums.
    one_rounding = row_norms(difference_errors(typical))[0] / longest + EPS
    return float(one_rounding * (_VALUE_ROUNDINGS + np.sqrt(source.rows.n_rows)))


def has_clear_directions(maps: FoldMaps) -> bool:
    """Return whether the typical map leaves every row far enough from zero to be indexed."""
    row_lengths = _typical_lengths(maps)
    return bool(row_lengths.min() > _MIN_RELATIVE_LENGTH * row_lengths.max())


def _typical_lengths(maps: FoldMaps) -> FloatArray:
    """Return each row's length under the typical map, (rows,)."""
    return lengths(maps.typical.matrix_of(0, indices(maps.typical.source.rows.n_rows)), 2.0)
