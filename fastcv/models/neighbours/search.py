"""Finds nearest rows, and bounds how far scikit-learn's distances may be from those found here."""

from __future__ import annotations

from abc import ABC, abstractmethod
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from fastcv.arrays import EPS, BoolArray, FloatArray, IntArray, indices, row_norms
from fastcv.blocks.rows import DenseOrSparse
from fastcv.errors import Declined
from fastcv.fold_stats.sparsity import is_worth_skipping_zeros
from fastcv.models.contract import Task
from fastcv.models.neighbours.kernels import smallest_keys, sparse_products
from fastcv.models.neighbours.spec import MAX_TREE_COLUMNS, Neighbours
from fastcv.models.neighbours.stretch import MAX_STRETCH, Stretches, typical_rows

SCALE_ROUNDING = 1e-14
"""The relative difference between a scale of ours and scikit-learn's, with room to spare."""
# The terms of a squared distance add up to at most 4 times the largest squared norm, and their
# error bound to this many times.
_LARGEST_TERMS = 16
# A longer list is quicker to partition than to keep sorted.
_MAX_SORTED = 100
# A product of stored entries takes 25 times as long as one in BLAS, and their number goes as the
# square of the share of a column that is stored.
_FULL_COLUMN_SHARE = 0.2


class MetricSpace(ABC):
    """The points that an index searches by a Minkowski distance, and what its distances mean."""

    X: DenseOrSparse
    """A point for each row, as a typical fold preprocesses it."""
    norms: FloatArray
    """(rows,): the points' Euclidean lengths."""
    power: float
    wants_tree: bool
    resolution: float
    """Distances that differ by less may be found in either order: trees prune by bounds that are
    rounded at the scale of the data, and powers underflow."""

    def from_index(self, distances: FloatArray) -> FloatArray:
        """Return the model's distances for these of the index. Their order is the same."""
        return distances

    def has_no_order(self, rows: IntArray) -> BoolArray:
        """Return for which of these held-out rows the index can't tell the neighbours."""
        return np.zeros(len(rows), dtype=bool)

    @abstractmethod
    def distance_errors(self, rows: IntArray, distances: FloatArray, n_train: int) -> FloatArray:
        """Bound how far the model's `distances` from held-out `rows` may be from scikit-learn's.

        The bound also covers those that our own search ranked by. Neighbours within it count as
        tied. `distances` and the result are (rows, neighbours), and infinite padding gets 0.
        """

    @abstractmethod
    def in_folds(self, stretches: Stretches, farthest: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Measure from held-out rows to their listed neighbours again, under their folds' maps.

        The neighbours are all that lie within `farthest` of the row in the index. Return the
        distances, (rows, neighbours), and how near a row that is not listed can be, (rows,), both
        in the index's metric. That bound is NaN if the fold's map is too unlike the typical one.
        """


class MinkowskiSpace(MetricSpace):
    """The rows and their Minkowski metric, with bounds on how distances are rounded."""

    def __init__(self, task: Task[Neighbours]) -> None:
        """Read the rows, as a typical fold preprocesses them. Raise `Declined` on overflow."""
        self._model = task.models[0]
        self._largest_k = max(model.k for model in task.models)
        self.power = self._model.power
        self.X = points_of(task)
        self.norms = lengths(self.X, 2.0)
        self.wants_tree = self._model.wants_tree(*self.X.shape)
        ranges = self.X.max(axis=0) - self.X.min(axis=0)
        extent = lengths(ranges.reshape(1, -1), self.power)[0]  # no distance is longer
        if not np.isfinite(extent + _LARGEST_TERMS * self.norms.max() ** 2):
            raise Declined("distances overflow; scale X down")

        # A distance is rounded once for each column, and a few times more for its powers and root.
        self._relative_error = (self.X.shape[1] + 4) * EPS
        if task.maps:  # a fold's rows can be longer than these, and its scales are rounded
            self._relative_error = MAX_STRETCH**2 * (self._relative_error + SCALE_ROUNDING)
        self._is_centred = task.scaler is not None and task.scaler.shifts
        self._centring_error = 2 * EPS * extent if self._is_centred else 0.0
        self._preprocessing_error = self._model.input_error * extent

        underflow = 0.0
        if self.power < np.inf:
            underflow = np.finfo(float).tiny ** (1 / self.power)
        self.resolution = self._relative_error * extent + underflow

    def in_folds(self, stretches: Stretches, farthest: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the distances of some lists under their folds' maps, and a bound on others."""
        mapped = stretches.mapped_lists(shifted=False)
        distances = np.linalg.norm(mapped[:, 1:] - mapped[:, :1], self.power, axis=2)
        imputation_shift = np.linalg.norm(stretches.imputation_changes, self.power, axis=1)
        return distances, stretches.smallest * farthest - imputation_shift

    def distance_errors(self, rows: IntArray, distances: FloatArray, n_train: int) -> FloatArray:
        """Bound how far `distances` from the held-out `rows` may be from scikit-learn's.

        The cancellation term applies only to Euclidean distances by brute force, which the number
        of training rows, `n_train`, helps to decide.
        """
        errors = self._relative_error * distances + self._centring_error
        errors += self._preprocessing_error * (distances > 0)  # equal rows stay equal
        if self.power == 2 and self._uses_brute_force(n_train):
            # |x|² − 2 x·z + |z|² is rounded at the scale of (|x| + |z|)², and |z| ≤ |x| + distance.
            norms = self.norms[rows, None]
            if self._is_centred:  # a fold's scaler subtracts a mean, no longer than the longest row
                norms = norms + self.norms.max()
            square_errors = self._relative_error / 2 * (2 * norms + distances) ** 2
            # An error e in a square moves its root d by at most e / d, and at most √e.
            root_errors = square_errors / np.maximum(distances, np.sqrt(square_errors))
            errors += np.where(square_errors > 0, root_errors, 0)
        return np.where(np.isfinite(distances), errors, 0)

    def _uses_brute_force(self, n_train: int) -> bool:
        """Return whether scikit-learn or the engine searches so many rows without a tree."""
        if self._model.algorithm == "brute" or self.X.shape[1] > MAX_TREE_COLUMNS:
            return True
        return self._model.algorithm == "auto" and self._largest_k >= n_train // 2


def points_of(task: Task[Neighbours]) -> DenseOrSparse:
    """Return all rows in float64. They are sparse if that makes a Euclidean search quicker."""
    if task.maps:
        return typical_rows(task.maps)
    rows = task.rows
    is_brute_force = task.models[0].power == 2 and rows.n_columns > MAX_TREE_COLUMNS
    if is_brute_force and is_worth_skipping_zeros(rows.X):
        return sparse.csr_array(rows.X, dtype=np.float64)
    return rows.take(slice(None))


def lengths(vectors: DenseOrSparse, power: float) -> FloatArray:
    """Return each row's Minkowski length. Sparse rows are measured only with a power of 2."""
    if not isinstance(vectors, np.ndarray):
        return np.sqrt(vectors.multiply(vectors).sum(axis=1))
    if power == 2:
        return row_norms(vectors)
    return np.linalg.norm(vectors, power, axis=1)


def _compressed(matrix: sparse.sparray) -> tuple[IntArray, IntArray, FloatArray]:
    """Return the three arrays of a CSR or CSC matrix, in the types that kernels take."""
    return matrix.indptr.astype(np.int64), matrix.indices.astype(np.int64), matrix.data


class _SparsePoints:
    """Sparse points, whose fullest columns are kept dense: common words take most of the work."""

    def __init__(self, points: sparse.csr_array) -> None:
        self._n_points = points.shape[0]
        by_column = sparse.csc_array(points)
        n_stored = np.diff(by_column.indptr)
        is_full = n_stored > _FULL_COLUMN_SHARE * self._n_points
        self._full_columns = np.flatnonzero(is_full)
        self._full = by_column[:, self._full_columns].toarray()
        by_column.data[is_full.repeat(n_stored)] = 0.0
        by_column.eliminate_zeros()
        self._rest = _compressed(by_column)

    def products(self, X: sparse.csr_array) -> FloatArray:
        """Return each row's product with each point, (rows, points)."""
        products = sparse_products(*_compressed(X), *self._rest, self._n_points)
        if len(self._full_columns):
            products += X[:, self._full_columns].toarray() @ self._full.T
        return products


class NeighbourIndex:
    """Finds the nearest of some rows, among which a row may be repeated."""

    def __init__(self, space: MetricSpace, rows: IntArray) -> None:
        self.rows = rows
        self._points = space.X[rows]
        self._power = space.power
        self._squared_norms = space.norms[rows] ** 2
        self.tree = KDTree(self._points) if space.wants_tree else None

    def nearest(self, X: DenseOrSparse, count: int) -> tuple[FloatArray, IntArray]:
        """Return the distances and row numbers of the nearest rows, each (rows of X, count).

        They are not sorted. If the index has too few rows, the rest are padding at infinity.
        """
        distances = np.full((X.shape[0], count), np.inf)
        neighbours = np.zeros((X.shape[0], count), np.int64)
        n_listed = min(count, len(self.rows))
        if n_listed:
            distances[:, :n_listed], positions = self._query(X, n_listed)
            neighbours[:, :n_listed] = self.rows[positions]
        return distances, neighbours

    def _query(self, X: DenseOrSparse, count: int) -> tuple[FloatArray, IntArray]:
        """Return the distances of the nearest rows, and their positions in the index."""
        if self.tree is not None:
            distances, positions = self.tree.query(X, count, p=self._power)
            return distances.reshape(-1, count), positions.reshape(-1, count)
        positions = self._nearest_by_brute_force(X, count)
        if isinstance(X, np.ndarray):
            by_rank = [lengths(self._points[rank] - X, self._power) for rank in positions.T]
            return np.column_stack(by_rank), positions
        differences = self._points[positions.ravel()] - X[indices(X.shape[0]).repeat(count)]
        return lengths(differences, self._power).reshape(-1, count), positions

    @cached_property
    def _sparse_points(self) -> _SparsePoints:
        return _SparsePoints(self._points)

    def _nearest_by_brute_force(self, X: DenseOrSparse, count: int) -> IntArray:
        """Return the positions of the nearest rows, by a sort key of `terms + offsets`."""
        if self._power != 2:
            terms = cdist(X, self._points, "minkowski", p=self._power)
            offsets = np.zeros(len(self.rows))
        else:  # the squared distance, less a term that doesn't change the order
            offsets = self._squared_norms
            if isinstance(X, np.ndarray):
                terms = (-2 * X) @ self._points.T
            else:
                terms = self._sparse_points.products(-2 * X)
        if count <= _MAX_SORTED:
            return smallest_keys(np.ascontiguousarray(terms), offsets, count)
        return np.argpartition(terms + offsets, count - 1, axis=1)[:, :count]
