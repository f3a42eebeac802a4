"""The fitted steps of some folds, as one affine map each: z = T (a − centre, 1).

Here a is a row of the source matrix A, which all folds share, z is the row that the fold's model
sees, and T is the fold's matrix. Most rows of T have at most three entries, so T is formed only
where that pays.

A's *value columns* hold a placeholder for each missing value, and its *indicator* columns mark
those rows. A *mixed* output is a linear combination of A's columns, such as a principal component.
"""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray, Segments, indices, unit_weights
from fastcv.blocks.rows import DenseOrSparse
from fastcv.fold_stats.grams import FoldGrams
from fastcv.fold_stats.linear import responses
from fastcv.folds.folds import Folds
from fastcv.kernels import columns
from fastcv.kernels.gram import grams
from fastcv.preprocessing.maps.scatter import Scatter
from fastcv.preprocessing.maps.source import Source

# Under this many columns, a product with all of T is quicker than picking out its entries.
_FEW_COLUMNS = 200


class _SparseEntries(NamedTuple):
    """The two entries of T for each output that reads one value column. All are (folds, columns).

    An entry that an output lacks has a factor of 0, in column 0.
    """

    value_column: IntArray
    value_factor: FloatArray
    indicator_column: IntArray
    indicator_factor: FloatArray


@dataclass(frozen=True)
class Map:
    """The maps of a batch of folds. Arrays are (folds, output columns), unless they say otherwise.

    An output is scale × (raw − centre) + shift. Its raw value is a value column of A with the
    fold's fill value where it is missing, or else a linear combination of A's columns, whose centre
    is 0. Folds that have fewer outputs than others end in columns of zeros.
    """

    source: Source
    fold_numbers: IntArray
    """(folds,): which folds these are the maps of."""
    kept: BoolArray
    """False for those columns of zeros."""
    doubtful: BoolArray
    """(folds,): where the map is finite, but not to be trusted. The runner refits those."""
    origin: IntArray
    """The value column that each output reads. Positions past those count rows of `mixed`."""
    scale: FloatArray
    offset: FloatArray
    """The fold's fill value, less the placeholder that A has where the column is missing."""
    shift: FloatArray
    mixed: FloatArray | None
    """(folds, mixed columns, A's columns + 1): each mixed column's factors on (a − centre, 1)."""
    is_scaled: BoolArray
    """False where scikit-learn passes the raw values on as they are."""
    zero: FloatArray
    """The raw value that scikit-learn is sure to turn into exactly 0, or NaN."""
    has_arbitrary_sign: BoolArray
    """Where rounding picks the sign: a principal component whose largest loadings tie."""

    def select(self, chosen: IntArray | BoolArray) -> Map:
        """Return the maps of some of the folds, chosen by their positions in this batch."""
        selected: dict[str, Any] = {}
        for attribute in fields(self):
            value = getattr(self, attribute.name)
            if isinstance(value, np.ndarray):
                selected[attribute.name] = value[chosen]
        return replace(self, **selected)

    def unshifted(self) -> Map:
        """Return the maps with shifts of 0, for uses that centre the rows or fit an intercept."""
        return replace(self, shift=np.zeros_like(self.shift))

    @cached_property
    def _sparse_entries(self) -> _SparseEntries:
        """The entries of T outside its last column, for the outputs that are not mixed."""
        is_unmixed = self.origin < self.source.n_value_columns
        value_column = np.where(is_unmixed, self.origin, 0)
        value_factor = self.scale * is_unmixed
        indicator_column = self.source.indicator_column[value_column]
        return _SparseEntries(
            value_column=value_column,
            value_factor=value_factor,
            indicator_column=np.maximum(indicator_column, 0),
            indicator_factor=np.where(indicator_column < 0, 0.0, value_factor * self.offset),
        )

    @cached_property
    def matrices(self) -> FloatArray:
        """Each fold's T, as (folds, output columns, A's columns + 1)."""
        n_folds, width = self.origin.shape
        fold = indices(n_folds)[:, None]
        output = indices(width)
        if self.mixed is None:
            T = np.zeros((n_folds, width, self.source.rows.n_columns + 1))
        else:
            row_of_mixed = self.origin - self.source.n_value_columns  # negative if it is unmixed
            T = self.mixed[fold, np.maximum(row_of_mixed, 0)]
            T *= np.where(row_of_mixed < 0, 0.0, self.scale)[..., None]
        entries = self._sparse_entries
        T[fold, output, entries.value_column] += entries.value_factor
        T[fold, output, entries.indicator_column] += entries.indicator_factor
        T[..., -1] += self.shift
        return T

    def combined(self, weights: FloatArray) -> FloatArray:
        """Return `weights` @ T for each fold, without forming a large T that is nearly empty.

        `weights` is (folds, combinations, output columns), and the result is (folds, combinations,
        A's columns + 1).
        """
        n_columns = self.source.rows.n_columns
        if self.mixed is not None or n_columns < _FEW_COLUMNS:
            return weights @ self.matrices
        n_folds, n_combinations = weights.shape[:2]
        fold = indices(n_folds)[:, None, None]
        combination = indices(n_combinations)[:, None]
        entries = self._sparse_entries
        product = np.zeros((n_folds, n_combinations, n_columns + 1))
        for column, factor in (
            (entries.value_column, entries.value_factor),
            (entries.indicator_column, entries.indicator_factor),
        ):
            np.add.at(product, (fold, combination, column[:, None]), weights * factor[:, None])
        product[..., -1] = (weights @ self.shift[..., None])[..., 0]
        return product

    @cached_property
    def _kernel_arguments(self) -> tuple[Array, FloatArray]:
        """The sparse entries as `mapped_rows` takes them: A's columns, and then the factors."""
        entries = self._sparse_entries
        source_columns = np.hstack([entries.value_column, entries.indicator_column])
        factors = np.stack([entries.value_factor, entries.indicator_factor, self.shift], axis=1)
        return np.ascontiguousarray(source_columns, dtype=np.int32), np.ascontiguousarray(factors)

    def rows(self, lists: Segments, chosen: slice = slice(None)) -> FloatArray:
        """Return each `chosen` fold's list of rows under its own map, as (listed rows, columns)."""
        source = self.source
        if self.mixed is not None:
            return responses(source.rows, lists, source.centre, self.matrices[chosen])
        source_columns, factors = self._kernel_arguments
        return source.rows.list_values(
            columns.mapped_rows,
            lists,
            source.centre,
            source_columns[chosen],
            factors[chosen],
            cost=8 * self.kept.shape[1],
        )

    def all_rows(self) -> FloatArray:
        """Return every row under each fold's map, as (folds, rows, columns)."""
        n_folds = len(self.fold_numbers)
        n_rows = self.source.rows.n_rows
        lists = Segments(np.tile(indices(n_rows), n_folds), indices(n_folds + 1) * n_rows)
        return self.rows(lists).reshape(n_folds, n_rows, -1)

    def rows_of(self, i: int, rows: IntArray) -> FloatArray:
        """Return some rows under the map of the batch's i-th fold, with only its own columns."""
        one_list = Segments(rows, np.array([0, len(rows)]))
        mapped = self.rows(one_list, slice(i, i + 1))
        n_kept = max(1, np.count_nonzero(self.kept[i]))
        return np.ascontiguousarray(mapped[:, :n_kept])

    def matrix_of(self, i: int, rows: IntArray) -> DenseOrSparse:
        """Return what `rows_of` does, but as a sparse matrix if A is one and no output is mixed."""
        if self.mixed is not None or not sparse.issparse(self.source.rows.X):
            return self.rows_of(i, rows)
        design = self.source.sparse_design
        n_kept = max(1, np.count_nonzero(self.kept[i]))
        entries = self._sparse_entries
        last_column = np.full_like(entries.value_column[i], design.shape[1] - 1)
        inputs = np.array([entries.value_column[i], entries.indicator_column[i], last_column])
        factors = np.array([entries.value_factor[i], entries.indicator_factor[i], self.shift[i]])
        term, output = np.nonzero(factors[:, :n_kept])
        T_transposed = sparse.csr_array(
            (factors[term, output], (inputs[term, output], output)), shape=(design.shape[1], n_kept)
        )
        return (design[rows] @ T_transposed).sorted_indices()

    def scatter(
        self, folds: Folds, weight: FloatArray | None = None, targets: FloatArray | None = None
    ) -> Scatter:
        """Return the means and centred cross-products of each fold's mapped training rows.

        `weight` is (rows,), and `targets` is (targets, rows) and centred. Pass the very same arrays
        for every batch, because A's Gram matrix G is kept for them. The scatter matrix is T G Tᵀ,
        whose cost does not grow with the number of rows. If A is wide, the rows are mapped instead.
        """
        source = self.source
        row_weights = unit_weights(folds.n_rows) if weight is None else weight
        y = np.empty((0, folds.n_rows)) if targets is None else targets
        if source.is_wide_for(self.origin.shape[1]):
            return self._scatter_from_rows(folds.train_lists(self.fold_numbers), row_weights, y)

        def grams_of_source() -> FoldGrams:
            return FoldGrams(source.rows, row_weights, y, source.centre)

        source_grams = source.cached(grams_of_source, key=(FoldGrams, weight, targets))
        return self._scatter_from_grams(source_grams, folds)

    def _scatter_from_grams(self, source_grams: FoldGrams, folds: Folds) -> Scatter:
        """Return the sums of mapped rows, by applying T to each fold's sums of A's rows."""
        unmapped = Scatter.from_gram(*source_grams.of_folds(folds, self.fold_numbers))
        column_norms = unmapped.uncancelled_norms
        if folds.complementary:  # the sums were subtracted from those of all rows
            overall_gram, _ = source_grams.overall  # a stack of one matrix
            overall_norms = np.sqrt(overall_gram[0].diagonal()[:-1])
            column_norms = np.broadcast_to(overall_norms, column_norms.shape)
        mean = self._times(unmapped.mean[..., None])[..., 0]
        if self.mixed is None:
            mean += self.shift
        else:
            mean += self.matrices[..., -1]
        return Scatter(
            weight=unmapped.weight,
            mean=mean,
            matrix=self._times(self._times(unmapped.matrix).swapaxes(1, 2)),
            target_mean=unmapped.target_mean,
            Xty=self._times(unmapped.Xty.swapaxes(1, 2)).swapaxes(1, 2),
            uncancelled_norms=self._in_absolute_values()._times(column_norms[..., None])[..., 0],
        )

    def _times(self, columns: FloatArray) -> FloatArray:
        """Return T, without its last column, times each fold's (A's columns, vectors)."""
        if self.mixed is not None or self.source.rows.n_columns < _FEW_COLUMNS:
            return self.matrices[..., :-1] @ columns
        entries = self._sparse_entries
        product = columns[indices(len(columns))[:, None], entries.value_column]
        product *= entries.value_factor[..., None]
        fold, output = np.nonzero(entries.indicator_factor)
        of_indicators = columns[fold, entries.indicator_column[fold, output]]
        product[fold, output] += entries.indicator_factor[fold, output, None] * of_indicators
        return product

    def _in_absolute_values(self) -> Map:
        """Return maps whose T has the sizes of the entries of this one's, but for the shifts."""
        mixed = None if self.mixed is None else np.abs(self.mixed)
        return replace(self, scale=np.abs(self.scale), offset=np.abs(self.offset), mixed=mixed)

    def _scatter_from_rows(self, train: Segments, weight: FloatArray, y: FloatArray) -> Scatter:
        """Return the sums of mapped rows, by mapping each fold's list of training rows."""
        mapped = self.unshifted().rows(train)
        listed_y = np.ascontiguousarray(y[:, train.rows])
        listed_weight = weight[train.rows]
        mapped[listed_weight == 0] = 0.0  # a huge value times a weight of 0 could give NaN
        n_listed, width = mapped.shape
        centre = np.zeros(width)
        gram, Xty = grams(
            mapped, listed_weight, listed_y, indices(n_listed), train.starts, centre, width + 1
        )
        unshifted = Scatter.from_gram(gram, Xty)
        return replace(unshifted, mean=unshifted.mean + self.shift)
