"""Makes values equal where only rounding, or a solver's tolerance, tells them apart.

A ranking metric reads the last bit of a value, and in many engines the rounding of a held-out row's
value follows that row's own label. A fold has no slope, or is flat, if its true model gives every
row the same value. A fold's map is its fitted preprocessing.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, Segments, indices
from fastcv.blocks.progress import Progress
from fastcv.errors import Declined
from fastcv.kernels.equal_rows import first_equal_rows
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.each_fold import map_batches, on_folds
from fastcv.models.equal_rows import EqualRows

# Decision values that span no more than this part of max(1, |value|) may differ by rounding alone.
# Ridge with no slope on 24,000 rows spans half of this, and logistic regression at C=1e-12 on 120
# rows 90 times as much.
_ROUNDING = 1e-12
# Dropping these bits leaves 10 digits. Rounding seldom reaches them, and two of 10,000 rows seldom
# share them.
_TRAILING_BITS = 20


class Ties:
    """Restores the ties that an exact fit would have, in the batches of one task."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._equal_rows = EqualRows(task)

    def settled(self, batch: Batch, test_sets: Segments) -> Batch:
        """Return the batch with one value for a fold's equal rows, and for a fold with no slope.

        `test_sets` has the held-out rows of the batch's folds. The batch's values and status may be
        changed in place. Every batch passes through here before it is scored. Flat folds are looked
        for only in decision values, and an iterative linear model first solves nearly flat ones
        again.
        """
        if test_sets.single_rows:
            return batch
        batch = self._with_equal_rows_tied(batch, test_sets)
        if "decision_function" not in batch.link or self._task.wants_only_labels:
            return batch
        model = self._task.models[0]
        if model.is_linear and not model.is_direct:
            is_unresolved = self._span_under_tolerance(batch, test_sets)
            if is_unresolved.any():
                batch = self._solved_to_rounding(batch, test_sets, is_unresolved)
                batch = self._with_equal_rows_tied(batch, test_sets)
        return self._with_flat_folds_tied(batch, test_sets)

    def _with_equal_rows_tied(self, batch: Batch, test_sets: Segments) -> Batch:
        """Return the batch with each row given the values of the first equal row in its fold."""
        first_equal = self._equal_rows.first_equal_positions(batch.folds, test_sets)
        if first_equal is not None:
            batch = replace(batch, values=batch.values.take(first_equal, axis=1))
        if self._task.maps is None:
            return batch
        return self._with_mapped_rows_tied(batch, test_sets)

    def _with_mapped_rows_tied(self, batch: Batch, test_sets: Segments) -> Batch:
        """Return the batch with one value for rows that a fold's preprocessing makes equal.

        A selection or an imputer can. Finding them takes the fold's map again, so it is done only
        in folds where two values nearly agree.
        """
        maps = self._task.maps
        assert maps is not None
        is_solved = (batch.status == Status.SOLVED).any(axis=0)
        is_suspect = _has_near_ties(batch.values, test_sets) & is_solved
        if not is_suspect.any():
            return batch
        first_equal = indices(len(test_sets.rows))
        for folds in map_batches(self._task, batch.folds[is_suspect]):
            held_out = self._task.folds.test_sets.select(folds)
            mapped_rows = maps.fit_folds(folds).rows(held_out)
            positions = test_sets.positions(np.searchsorted(batch.folds, folds))
            first_equal[positions] = positions[first_equal_rows(mapped_rows, held_out)]
        return replace(batch, values=batch.values.take(first_equal, axis=1))

    def _span_under_tolerance(self, batch: Batch, test_sets: Segments) -> BoolArray:
        """Return where a solved fold's values differ by more than rounding, but within tolerance.

        The result is (candidates, folds). Such differences may be the solver's error around no
        slope at all, or the true and well-determined effect of a strong penalty.
        """
        spans = _narrow_spans(batch.values, test_sets, widest=2 * self._task.rtol)
        is_narrow = ((spans > _ROUNDING) & np.isfinite(spans)).any(axis=2)
        return is_narrow & (batch.status == Status.SOLVED)

    def _solved_to_rounding(
        self, batch: Batch, test_sets: Segments, is_unresolved: BoolArray
    ) -> Batch:
        """Return the batch with the marked (candidates, folds) solved again, to rounding error.

        Any that the engine can't take so far is marked for a refit.
        """
        candidates = np.flatnonzero(is_unresolved.any(axis=1))
        is_pending = is_unresolved.copy()
        values = batch.values.copy()
        second_run = on_folds(
            self._task,
            batch.folds[is_unresolved.any(axis=0)],
            models=[self._task.models[number] for number in batch.candidates[candidates]],
            rtol=_ROUNDING,
            progress=Progress(0),
            wants_leverage=False,
        )
        with suppress(Declined):
            for part in second_run:
                part_tests = self._task.folds.test_sets.select(part.folds)
                fold_positions = np.searchsorted(batch.folds, part.folds)
                for i, candidate in enumerate(candidates[part.candidates]):
                    is_replaced = is_pending[candidate, fold_positions]
                    is_replaced &= part.status[i] == Status.SOLVED
                    is_replaced &= _are_finite(part.values[i], part_tests)
                    replaced = fold_positions[is_replaced]
                    new_values = part.values[i][part_tests.spread(is_replaced)]
                    values[candidate, test_sets.positions(replaced)] = new_values
                    is_pending[candidate, replaced] = False
        batch.status[is_pending] = Status.RESCUE
        return replace(batch, values=values)

    def _with_flat_folds_tied(self, batch: Batch, test_sets: Segments) -> Batch:
        """Return the batch with one value for all of a fold's rows in each output with no slope.

        Where a slope is real but too small for the engine to order the rows, the fold is refitted.
        """
        spans = _narrow_spans(batch.values, test_sets, widest=_ROUNDING)
        is_solved = batch.status == Status.SOLVED
        # (candidates, folds, outputs). Values that are already equal need nothing.
        is_flat = (spans > 0) & np.isfinite(spans) & is_solved[..., None]
        n_class_outputs = is_flat.shape[2] - self._task.models[0].n_shared_outputs
        is_flat[..., n_class_outputs:] = False
        if not is_flat.any():
            return batch
        for i in np.flatnonzero(is_flat.any(axis=(0, 2))):
            if _every_class_has_a_slope(self._task, batch.folds[i]):
                batch.status[is_flat[:, i].any(axis=1), i] = Status.RESCUE
        values = _with_output_axis(batch.values)
        first_of_fold = values[:, test_sets.spread(test_sets.starts[:-1])]
        tied = np.where(is_flat[:, test_sets.list_numbers], first_of_fold, values)
        return replace(batch, values=tied.reshape(batch.values.shape))


def _with_output_axis(values: FloatArray) -> FloatArray:
    """Return a batch's values as (candidates, rows, outputs), even if they have one output."""
    n_candidates, n_rows = values.shape[:2]
    return values.reshape(n_candidates, n_rows, -1)


def _are_finite(values: FloatArray, test_sets: Segments) -> BoolArray:
    """Return which folds have only finite values, where `values` is (rows of `test_sets`, ...)."""
    row_is_finite = np.isfinite(values).reshape(len(values), -1).all(axis=1)
    return test_sets.reduce(np.asarray(row_is_finite), np.logical_and)


def _has_near_ties(values: FloatArray, test_sets: Segments) -> BoolArray:
    """Return which folds have two rows whose values differ, but agree in their leading bits.

    `values` is (candidates, rows of `test_sets`, ...). The bits are those of the first output,
    summed over the candidates. It is a cheap test for rows that preprocessing may have made equal.
    """
    values = _with_output_axis(values)
    leading_bits = values[..., 0].sum(axis=0).view(np.int64) >> _TRAILING_BITS
    first_alike = first_equal_rows(leading_bits.astype(np.float64)[:, None], test_sets)
    repeats = np.flatnonzero(first_alike != indices(len(first_alike)))
    differs = (values[:, repeats] != values[:, first_alike[repeats]]).any(axis=(0, 2))
    near_ties_per_fold = np.diff(np.searchsorted(repeats[differs], test_sets.starts))
    return near_ties_per_fold > 0


def _every_class_has_a_slope(task: Task, fold: int) -> bool:
    """Return whether every class's mean differs from that of all the fold's training rows.

    A class whose mean is the same, to rounding, gets no slope from a linear model, under any
    penalty and in any units. Without such a class, nearly equal values hide a real order, and the
    fold is refitted.
    """
    (weight,) = task.folds.train_counts(np.array([fold]))
    if task.weight is not None:
        weight = weight * task.weight
    label_sets = task.target.reshape(len(weight), -1).T
    weight_by_class = np.concatenate([label_sets == k for k in range(task.n_classes)]) * weight
    # A contrast times X is a class's mean less the overall mean.
    contrasts = weight_by_class / weight_by_class.sum(axis=1, keepdims=True) - weight / weight.sum()
    cost = 2 * len(contrasts) * task.rows.n_columns
    differences, absolute_sums = task.rows.sum(_products_and_absolute_sums, [contrasts], cost=cost)
    has_overall_mean = (np.abs(differences) <= _ROUNDING * absolute_sums).all(axis=1)
    return not has_overall_mean.any()


def _products_and_absolute_sums(
    X: FloatArray, contrasts: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return `contrasts @ X`, and the same of absolute values, which scales its rounding error."""
    return contrasts @ X, np.abs(contrasts) @ np.abs(X)


def _narrow_spans(values: FloatArray, test_sets: Segments, widest: float) -> FloatArray:
    """Return the range of each fold's values / max(1, |value|), (candidates, folds, outputs).

    `values` is (candidates, rows of `test_sets`, ...). A range above `widest` is given as infinity.
    """
    values = _with_output_axis(values)
    first_values = values[:, test_sets.starts[:-1]]
    last_values = values[:, test_sets.starts[1:] - 1]
    units = np.maximum(1.0, np.abs(first_values))
    # A fold's first and last row nearly always show it to be wide, with no pass over the others.
    spans = np.abs(last_values - first_values) / units
    for candidate in np.flatnonzero((spans <= widest).any(axis=(1, 2))):
        highest = test_sets.reduce(values[candidate], np.maximum)
        lowest = test_sets.reduce(values[candidate], np.minimum)
        spans[candidate] = (highest - lowest) / units[candidate]
    return np.where(spans <= widest, spans, np.inf)
