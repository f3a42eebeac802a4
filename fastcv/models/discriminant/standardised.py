"""The moments of each fold's standardised classes, from shared sums or from the fold's rows.

A fold's map is its fitted preprocessing, which may change nothing. The source is the matrix that
the maps read. A column that is constant in a class gets a scale of 1 in place of 0, so the result
jumps there, and a fold in which rounding could decide that is left to scikit-learn.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from fastcv.arrays import EPS, BoolArray, FloatArray, IntArray, Segments, indices
from fastcv.blocks import batch_sizes
from fastcv.blocks.rows import Rows
from fastcv.fold_stats.moments import robust_centre
from fastcv.models.contract import Task
from fastcv.models.discriminant.covariance import CANCELLED, MIN_VARIANCE
from fastcv.models.discriminant.ledoit_wolf import PooledClasses, StandardisedClass
from fastcv.models.discriminant.spec import Discriminant, folds_share_sums
from fastcv.preprocessing.maps.fitted import FoldMaps
from fastcv.preprocessing.maps.fold_map import Map
from fastcv.preprocessing.maps.rounding import difference_errors

# A deviation within this factor of scikit-learn's bound for a constant could fall on either side.
_NEARLY_CONSTANT_MARGIN = 16
# Rows are centred for all classes at once. A class whose deviation is less than this part of its
# distance from that centre keeps under 10 digits.
_MIN_RELATIVE_DEVIATION = 1e-6


class LedoitWolfFolds:
    """Solves any batch of a task's folds under `shrinkage="auto"`."""

    def __init__(self, task: Task[Discriminant]) -> None:
        self._task = task
        self._model = task.models[0]
        self._maps = task.maps or FoldMaps.identity(task.rows, len(task.folds))
        self._source = self._maps.layout.source
        self._class_sums: list[_ClassSums] = []
        n_columns = self._source.rows.n_columns
        if folds_share_sums(task.folds, n_columns, task.n_classes) and self._only_rescales():
            self._class_sums = [
                _ClassSums(self._source.rows, self._maps.typical.origin[0], task.target == k)
                for k in range(task.n_classes)
            ]

    def _only_rescales(self) -> bool:
        """Return whether the typical map only scales and shifts each of the source's columns."""
        typical = self._maps.typical
        keeps_every_column = self._maps.width == self._source.rows.n_columns
        imputes = (self._source.indicator_column >= 0).any()
        return keeps_every_column and typical.mixed is None and not imputes

    @property
    def folds_per_batch(self) -> int:
        """How many folds keep their maps, matrices and held-out rows in the cache."""
        width = self._maps.width
        n_listed_rows = self._task.folds.test_sets.largest + self._task.n_classes
        entries_per_fold = self._maps.entries_per_fold + 4 * width * (width + n_listed_rows)
        return batch_sizes.SHARED_CACHE_ENTRIES // entries_per_fold

    def values(self, chosen: IntArray) -> FloatArray:
        """Return the values of these folds' held-out rows. NaN asks for a refit."""
        fold_maps = self._maps.fit_folds(chosen)
        test_sets = self._task.folds.test_sets.select(chosen)
        held_out = fold_maps.unshifted().rows(test_sets)
        values = np.full((len(held_out), self._task.n_classes + 1), np.nan)
        widths = fold_maps.kept.sum(axis=1)
        is_pending = ~fold_maps.doubtful & (widths >= max(1, self._model.n_components))

        has_typical_columns = np.all(fold_maps.kept) and np.array_equiv(
            fold_maps.origin, self._maps.typical.origin
        )
        if self._class_sums and has_typical_columns:
            pooled = self._pool_sums(fold_maps, test_sets)
            values = pooled.values(held_out, test_sets.starts, fold_maps.shift)
            values[test_sets.spread(~is_pending)] = np.nan
            is_pending &= ~pooled.is_sound
        for i in np.flatnonzero(is_pending).tolist():
            rows = slice(test_sets.starts[i], test_sets.starts[i + 1])
            one_map = fold_maps.select(np.array([i]))
            values[rows] = self._values_from_rows(one_map, held_out[rows, : widths[i]])
        return values

    def _pool_sums(self, fold_maps: Map, test_sets: Segments) -> PooledClasses:
        """Return the folds' classes, as all rows less the held-out ones."""
        counts = np.column_stack([sums.counts_without(test_sets) for sums in self._class_sums])
        classes = (sums.without(test_sets, fold_maps) for sums in self._class_sums)
        return PooledClasses.of(self._model, classes, counts)

    def _values_from_rows(self, one_map: Map, held_out: FloatArray) -> FloatArray:
        """Return the values of one fold's mapped held-out rows, by mapping its training rows."""
        task = self._task
        train = task.folds.train(one_map.fold_numbers[0])
        by_class = Segments.by_code(task.target[train], task.n_classes)
        if not by_class.sizes.all():
            return np.full((len(held_out), task.n_classes + 1), np.nan)
        classes = self._classes_from_rows(one_map, Segments(train[by_class.rows], by_class.starts))
        pooled = PooledClasses.of(self._model, classes, counts=by_class.sizes[None].astype(float))
        shift = one_map.shift[:, : held_out.shape[1]]
        return pooled.values(held_out, np.array([0, len(held_out)]), shift)

    def _classes_from_rows(self, one_map: Map, by_class: Segments) -> Iterator[StandardisedClass]:
        """Yield the moments of each class in one fold, given the training rows of each."""
        unshifted = one_map.unshifted()
        for rows in by_class:
            Z = unshifted.rows_of(0, rows)
            first_row = Z[0].copy()
            Z -= first_row  # so that a constant column is exactly 0
            mean = np.ones(len(Z)) @ Z / len(Z)
            Z -= mean
            mean += first_row
            variance = np.einsum("ij,ij->j", Z, Z) / len(Z)
            Z *= _inverse_deviations(variance)
            squared_norms = np.einsum("ij,ij->i", Z, Z)

            count = np.array([float(len(Z))])
            is_clear = _spreads_are_clear(one_map, count, mean[None], variance[None])
            constants = np.flatnonzero(variance == 0)
            if len(constants):
                is_clear &= self._are_exactly_constant(one_map.origin[0, constants], rows)
            yield StandardisedClass(
                count=count,
                mean=mean[None],
                variance=variance[None],
                correlation=(Z.T @ Z / len(Z))[None],
                fourth_moment=squared_norms @ squared_norms / count,
                cancellation=np.where(is_clear, 1.0, np.nan),
            )

    def _are_exactly_constant(self, origins: IntArray, rows: IntArray) -> bool:
        """Return whether scikit-learn's steps are sure to give these rows equal values too.

        `origins` has the source column of each output in which the map gives equal values.
        """
        source = self._source
        if origins.max() >= source.n_value_columns:  # a combination of columns is rounded
            return len(rows) == 1
        # An imputed value may differ from the others by its rounding, unless it is a 0 or a 1.
        indicators = source.indicator_column[origins[~self._is_binary[origins]]]
        raw = source.rows.take(rows)[:, np.concatenate([origins, indicators[indicators >= 0]])]
        return bool((raw == raw[0]).all())

    @cached_property
    def _is_binary(self) -> BoolArray:
        """Which of the source's columns hold only 0 and 1, as an encoder's do."""
        X = self._source.rows.take(slice(None))
        return np.asarray(((X == 0) | (X == 1)).all(axis=0))


class _ClassSums:
    """Sums over all rows of one class, from which a fold subtracts its held-out rows.

    Let d be a row's deviation from the class's centre, in units of the largest. They are the Gram
    matrix of (1, d, d²). A fold's |z|² is a linear function of that vector, so Σ |z|⁴ is a
    quadratic form in the Gram matrix.
    """

    def __init__(self, source_rows: Rows, columns: IntArray, is_member: BoolArray) -> None:
        """Sum these `columns` of the source, over the rows that are members of the class."""
        self._is_member = is_member
        self._position_in_class = np.cumsum(is_member) - 1
        self._columns = columns
        X = source_rows.take(np.flatnonzero(is_member))[:, columns]
        # The centre is one of the values, so that a constant column gives exactly 0.
        self._centre = robust_centre(Rows(X, source_rows.workers))
        deviations = X - self._centre
        largest = np.abs(deviations).max(axis=0)
        self._varies = largest > 0
        self._unit = np.where(self._varies, largest, 1.0)
        deviations /= self._unit
        self._powers = np.column_stack([np.ones(len(X)), deviations, deviations**2])
        self._gram = self._powers.T @ self._powers

    def counts_without(self, test_sets: Segments) -> FloatArray:
        """Return how many of the class's rows each fold trains on, (folds,)."""
        n_held_out = test_sets.where(self._is_member).sizes
        return (len(self._powers) - n_held_out).astype(np.float64)

    def without(self, test_sets: Segments, fold_maps: Map) -> StandardisedClass:
        """Return the class's moments in folds that hold out these rows, and have these maps."""
        held_out = self._padded_powers(test_sets.where(self._is_member))
        n_linear = 1 + len(self._columns)
        linear = held_out[..., :n_linear]
        gram = self._gram[:n_linear, :n_linear] - linear.swapaxes(1, 2) @ linear
        count = gram[:, 0, 0]
        mean = gram[:, 0, 1:] / count[:, None]
        covariance = gram[:, 1:, 1:] / count[:, None, None]
        covariance -= mean[:, :, None] * mean[:, None]
        variance = np.einsum("fcc->fc", covariance).copy()
        inverse_deviations = _inverse_deviations(variance)
        correlation = covariance * inverse_deviations[:, :, None]
        correlation *= inverse_deviations[:, None]

        # |z|² = Σ (d − mean)² / variance, over the columns.
        precision = inverse_deviations**2
        constant_term = (precision * mean**2).sum(axis=1)
        factors = np.column_stack([constant_term, -2 * precision * mean, precision])
        of_held_out = ((held_out @ factors[..., None]) ** 2).sum(axis=(1, 2))
        fourth_powers = np.einsum("fa,fa->f", factors @ self._gram, factors) - of_held_out

        # Cauchy and Schwarz bound the sizes of that form's terms.
        norms = np.sqrt(self._gram.diagonal())
        uncancelled_fourth_powers = (np.abs(factors) @ norms) ** 2
        kept_of_fourth = np.where(self._varies.any(), fourth_powers / uncancelled_fourth_powers, 1)
        kept_of_squares = count[:, None] * variance / norms[1:n_linear] ** 2
        kept = np.minimum(kept_of_fourth, kept_of_squares.min(1, initial=1, where=self._varies))

        origin = fold_maps.source.centre[self._columns]
        mapped_mean = fold_maps.scale * (self._centre - origin + self._unit * mean)
        mapped_variance = (fold_maps.scale * self._unit) ** 2 * variance
        is_clear = _spreads_are_clear(fold_maps, count, mapped_mean, mapped_variance)
        is_clear &= ((mapped_variance > 0) == self._varies).all(axis=1)
        is_clear &= (fold_maps.scale > 0).all(axis=1) & (kept > CANCELLED)
        return StandardisedClass(
            count=count,
            mean=mapped_mean,
            variance=mapped_variance,
            correlation=correlation,
            fourth_moment=fourth_powers / count,
            cancellation=np.where(is_clear, 1 / kept, np.nan),
        )

    def _padded_powers(self, lists: Segments) -> FloatArray:
        """Return (1, d, d²) for each list's rows, as (lists, longest list, powers), with zeros."""
        padded = np.zeros((len(lists), lists.sizes.max(), self._powers.shape[1]))
        position_in_list = indices(len(lists.rows)) - lists.starts[lists.list_numbers]
        members = self._position_in_class[lists.rows]
        padded[lists.list_numbers, position_in_list] = self._powers[members]
        return padded


def _inverse_deviations(variance: FloatArray) -> FloatArray:
    """Return 1 / the standard deviations, or 0 for a constant column."""
    return np.where(variance > 0, 1 / np.sqrt(variance), 0.0)


def _spreads_are_clear(
    fold_maps: Map, count: FloatArray, mean: FloatArray, variance: FloatArray
) -> BoolArray:
    """Return where each of a class's variances is 0, or else is far above rounding, (folds,).

    `mean` and `variance` are (folds, columns), under the maps without their shifts.
    """
    value_errors = difference_errors(fold_maps)[:, : mean.shape[1]] + EPS * np.abs(mean)
    min_deviation = np.maximum(
        _NEARLY_CONSTANT_MARGIN * count[:, None] * value_errors,
        _MIN_RELATIVE_DEVIATION * np.abs(mean),
    )
    is_spread = (variance > min_deviation**2 + MIN_VARIANCE) & np.isfinite(variance)
    return np.asarray((is_spread | (variance == 0)).all(axis=1))
