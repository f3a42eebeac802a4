"""The fitted steps of some folds, as one affine map each: z = T (a − centre, 1)."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray, Segments, indices, unit_weights
from fastcv.blocks.rows import Rows
from fastcv.fold_stats.grams import FoldGrams
from fastcv.fold_stats.linear import responses
from fastcv.fold_stats.moments import robust_centre
from fastcv.folds.folds import Folds
from fastcv.kernels import columns
from fastcv.kernels.gram import grams

# Under this many columns, a product with all of T is quicker than picking out its entries.
_FEW_COLUMNS = 200


@dataclass
class Source:
    """The matrix A that all folds share: the columns, and then an indicator for each `Gap`."""

    rows: Rows
    gap_column: IntArray
    """For each of the columns, its indicator's, or −1."""
    placeholder: FloatArray
    """For each of the columns, what A has in its gaps."""
    _kept: dict[Any, Any] = field(default_factory=dict)

    @cached_property
    def centre(self) -> FloatArray:
        centre = robust_centre(self.rows)
        centre[len(self.gap_column) :] = 0.0
        return centre

    @cached_property
    def spread(self) -> FloatArray:
        """How far each column's farthest value is from its centre."""
        ends = [self.rows.X.min(axis=0), self.rows.X.max(axis=0)]
        return np.max([np.abs(_dense(end).ravel() - self.centre) for end in ends], axis=0)

    def columns(self, at: IntArray) -> FloatArray:
        """Some of A's columns, as a dense matrix."""
        return _dense(self.rows.X[:, at])

    def is_wide_for(self, width: int) -> bool:
        """Whether T G Tᵀ costs more than the Gram matrix of a fold's own rows of this width."""
        return 3 * (self.rows.n_columns + 1) ** 2 > self.rows.n_rows * (width + 8)

    def once(self, make: Callable[[], Any], *owners: Any) -> Any:
        """What `make` gave at the first call with these same objects."""
        if (key := tuple(map(id, owners))) not in self._kept:
            self._kept[key] = make(), owners  # while they live, no other object has their ids
        return self._kept[key][0]


@dataclass(frozen=True)
class Scatter:
    """Weighted sums over each fold's training rows. Folds come first in every array."""

    weight: FloatArray
    mean: FloatArray
    matrix: FloatArray
    """Σ w (z − mean)(z − mean)ᵀ."""
    target_mean: FloatArray
    cross: FloatArray
    """(folds, targets, columns): Σ w y (z − mean)."""
    sizes: FloatArray
    """Entry i, j of the matrix is rounded by about ε × sizes[i] × sizes[j]."""

    def about_zero(self) -> Scatter:
        """The sums for a model without an intercept."""
        total = self.weight[:, None] * self.mean
        matrix = self.matrix + total[:, :, None] * self.mean[:, None]
        cross = self.cross + self.target_mean[..., None] * total[:, None]
        sizes = self.sizes + np.sqrt(total * self.mean)
        return Scatter(self.weight, 0 * self.mean, matrix, 0 * self.target_mean, cross, sizes)


@dataclass(frozen=True)
class Map:
    """Arrays are (folds, columns). The folds that have fewer columns end in columns of zeros."""

    source: Source
    folds: IntArray
    kept: BoolArray
    """False for those columns of zeros."""
    doubtful: BoolArray
    """(folds,): where the map is finite, but not to be trusted. The runner rescues those."""
    origin: IntArray
    """The column of A that each is, or else its line in `mixed` after A's last column."""
    scale: FloatArray
    offset: FloatArray
    """The fold's filling, less the placeholder."""
    shift: FloatArray
    mixed: FloatArray | None
    """(folds, lines, A's columns and 1)."""
    is_scaled: BoolArray
    """False where scikit-learn passes the raw values on as they are."""
    zero: FloatArray
    """The raw value that scikit-learn is sure to turn into exactly 0, or NaN."""
    unsigned: BoolArray
    """Where rounding picks the sign: a principal component whose largest loadings tie."""

    def select(self, chosen: IntArray | BoolArray) -> Map:
        own = ((one.name, getattr(self, one.name)) for one in fields(self))
        per_fold: Any = {name: v[chosen] for name, v in own if isinstance(v, np.ndarray)}
        return replace(self, **per_fold)

    def unshifted(self) -> Map:
        """For a model with a free intercept, which would only have to absorb the shift."""
        return replace(self, shift=np.zeros_like(self.shift))

    @cached_property
    def _simple(self) -> tuple[IntArray, IntArray, FloatArray, FloatArray]:
        """The value's column in A and the indicator's, and the factors on them."""
        gap_column = self.source.gap_column
        simple = self.origin < len(gap_column)
        value = np.where(simple, self.origin, 0)
        gap = gap_column[value]
        scale = self.scale * simple
        return value, np.maximum(gap, 0), scale, np.where(gap < 0, 0.0, scale * self.offset)

    @cached_property
    def matrices(self) -> FloatArray:
        """T: (folds, columns, A's columns and 1)."""
        (n_folds, width) = self.origin.shape
        (value, gap, scale, lift) = self._simple
        if self.mixed is None:
            T = np.zeros((n_folds, width, self.source.rows.n_columns + 1))
        else:
            line = self.origin - len(self.source.gap_column)
            T = self.mixed[indices(n_folds)[:, None], np.maximum(line, 0)]
            T *= np.where(line < 0, 0.0, self.scale)[..., None]
        fold = indices(n_folds)[:, None]
        column = indices(width)
        T[fold, column, value] += scale
        T[fold, column, gap] += lift
        T[..., -1] += self.shift
        return T

    def combined(self, weights: FloatArray) -> FloatArray:
        """`weights` (folds, lines, columns) times T, which is not formed if it is nearly empty."""
        if self.mixed is not None or self.source.rows.n_columns < _FEW_COLUMNS:
            return weights @ self.matrices
        value, gap, scale, lift = self._simple
        result = np.zeros((*weights.shape[:2], self.source.rows.n_columns + 1))
        lines = indices(len(result))[:, None, None], indices(result.shape[1])[:, None]
        for column, factor in ((value, scale), (gap, lift)):
            np.add.at(result, (*lines, column[:, None]), weights * factor[:, None])
        result[..., -1] = (weights @ self.shift[..., None])[..., 0]
        return result

    @cached_property
    def _per_column(self) -> tuple[Array, FloatArray]:
        """What `mapped_rows` takes."""
        value, gap, scale, lift = self._simple
        sources = np.ascontiguousarray(np.hstack([value, gap]), dtype=np.int32)
        return sources, np.ascontiguousarray(np.stack([scale, lift, self.shift], axis=1))

    def rows(self, lists: Segments, chosen: slice = slice(None)) -> FloatArray:
        """(listed rows, columns): z for each chosen fold's own list of rows."""
        source = self.source
        if self.mixed is not None:
            return responses(source.rows, lists, source.centre, self.matrices[chosen])
        arguments: Any = lists, source.centre, *(part[chosen] for part in self._per_column)
        return source.rows.list_values(columns.mapped_rows, *arguments, cost=8 * self.kept.shape[1])

    def all_rows(self) -> FloatArray:
        """(folds, rows, columns)."""
        n_folds = len(self.folds)
        n_rows = self.source.rows.n_rows
        lists = Segments(np.tile(indices(n_rows), n_folds), indices(n_folds + 1) * n_rows)
        return self.rows(lists).reshape(n_folds, n_rows, -1)

    def rows_of(self, i: int, rows: IntArray) -> FloatArray:
        """z for some rows under the i-th fold's map, with only the columns that it has."""
        Z = self.rows(Segments(rows, np.array([0, len(rows)])), slice(i, i + 1))
        return np.ascontiguousarray(Z[:, : max(1, np.count_nonzero(self.kept[i]))])

    def scatter(
        self, folds: Folds, weight: FloatArray | None = None, targets: FloatArray | None = None
    ) -> Scatter:
        """`targets` is (targets, rows), and centred. Pass the same objects for every batch.

        Unless A is wide, this is T G Tᵀ from A's Gram matrix, at a cost that is free of the rows.
        """
        source = self.source
        n_rows = folds.n_rows
        w = unit_weights(n_rows) if weight is None else weight
        y = np.empty((0, n_rows)) if targets is None else targets
        if not folds.complementary or source.is_wide_for(self.origin.shape[1]):
            return self._scatter_of_rows(folds.train_lists(self.folds), w, y)

        def make() -> FoldGrams:
            return FoldGrams(source.rows, w, y, source.centre, np.eye(len(source.centre) + 1))

        shared = source.once(make, FoldGrams, weight, targets)
        T = self.matrices[..., :-1]
        sums = _centred(*shared.of_folds(folds, self.folds))
        lengths = np.sqrt(shared.overall[0][0].diagonal()[:-1])
        mean = (T @ sums.mean[..., None])[..., 0] + self.matrices[..., -1]
        matrix = T @ sums.matrix @ T.swapaxes(1, 2)
        cross = sums.cross @ T.swapaxes(1, 2)
        return Scatter(sums.weight, mean, matrix, sums.target_mean, cross, np.abs(T) @ lengths)

    def _scatter_of_rows(self, lists: Segments, weight: FloatArray, y: FloatArray) -> Scatter:
        Z = self.unshifted().rows(lists)
        y = np.ascontiguousarray(y[:, lists.rows])
        Z[(weight := weight[lists.rows]) == 0] = 0.0
        own = indices(len(Z))
        width = Z.shape[1]
        sums = _centred(*grams(Z, weight, y, own, lists.starts, np.zeros(width), width + 1))
        return replace(sums, mean=sums.mean + self.shift)


def _dense(block: Any) -> FloatArray:
    return block.toarray() if hasattr(block, "toarray") else block


def _centred(gram: Array, cross: Array) -> Scatter:
    """From sums over rows that end in a 1."""
    weight = gram[:, -1, -1]
    sums = gram[:, -1, :-1]
    mean = sums / weight[:, None]
    sizes = np.sqrt(np.einsum("fkk->fk", gram)[:, :-1])
    matrix = gram[:, :-1, :-1] - sums[:, :, None] * mean[:, None]
    centred = cross[..., :-1] - cross[..., -1:] * mean[:, None]
    return Scatter(weight, mean, matrix, cross[..., -1] / weight[:, None], centred, sizes)
