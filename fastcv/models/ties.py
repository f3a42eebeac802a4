"""Makes values equal where only rounding, or a solver's tolerance, tells them apart.

A ranking metric reads the last bit of a value, and in many engines the rounding of a held-out
row's value follows that row's own label.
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

# Of max(1, |value|): decision values that span no more may differ by rounding alone. Ridge with no
# slope on 24,000 rows spans half of this, and logistic regression at C=1e-12 on 120 rows 90 times.
_ROUNDING = 1e-12
# This leaves 10 digits. Rounding seldom reaches them, and two of 10,000 rows seldom share them.
_TRAILING_BITS = 20


class Ties:
    """Settles the ties in the batches of one task."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._equal_rows = EqualRows(task)

    def settled(self, batch: Batch, tests: Segments) -> Batch:
        """Return the batch with one value for a fold's equal rows, and for a fold with no slope.

        `tests` has the rows of the batch's folds. Its values and status may be changed in place.
        """
        if tests.single_rows:
            return batch
        batch = self._with_equal_rows_alike(batch, tests)
        if "decision_function" not in batch.link or self._task.wants_only_labels:
            return batch
        model = self._task.models[0]
        if model.is_linear and not model.is_direct:
            spans = _narrow_spans(batch.values, tests, 2 * self._task.rtol)
            unsure = ((spans > _ROUNDING) & np.isfinite(spans)).any(axis=2)
            unsure &= batch.status == Status.SOLVED
            if unsure.any():
                batch = self._with_equal_rows_alike(self._sharpened(batch, tests, unsure), tests)
        return self._with_flat_folds_tied(batch, tests)

    def _with_equal_rows_alike(self, batch: Batch, tests: Segments) -> Batch:
        firsts = self._equal_rows.firsts(batch.folds, tests)
        if firsts is not None:
            batch = replace(batch, values=batch.values.take(firsts, axis=1))
        return batch if self._task.maps is None else self._with_mapped_rows_alike(batch, tests)

    def _with_mapped_rows_alike(self, batch: Batch, tests: Segments) -> Batch:
        """The same for rows that a fold's steps make equal, as a selection or an imputer can.

        That takes the fold's map again, so it is done only where two values nearly agree.
        """
        maps = self._task.maps
        assert maps is not None
        suspects = _has_near_ties(batch.values, tests) & (batch.status == Status.SOLVED).any(axis=0)
        if not suspects.any():
            return batch
        firsts = indices(len(tests.rows))
        for folds in map_batches(self._task, batch.folds[suspects]):
            own = self._task.folds.tests.select(folds)
            positions = tests.positions(np.searchsorted(batch.folds, folds))
            firsts[positions] = positions[first_equal_rows(maps.of(folds).rows(own), own)]
        return replace(batch, values=batch.values.take(firsts, axis=1))

    def _with_flat_folds_tied(self, batch: Batch, tests: Segments) -> Batch:
        """Give a fold's rows one value in each output that has no slope.

        Where a slope is real but too small for the engine to order the rows, the fold is rescued.
        """
        spans = _narrow_spans(batch.values, tests, _ROUNDING)
        flat = (spans > 0) & np.isfinite(spans) & (batch.status == Status.SOLVED)[..., None]
        flat[..., flat.shape[2] - self._task.models[0].n_shared_outputs :] = False
        if not flat.any():
            return batch
        for i in np.flatnonzero(flat.any(axis=(0, 2))):
            if _classes_differ(self._task, batch.folds[i]):
                batch.status[flat[:, i].any(axis=1), i] = Status.RESCUE
        values = batch.values.reshape(*batch.values.shape[:2], -1)
        firsts = values[:, tests.spread(tests.starts[:-1])]
        tied = np.where(flat[:, tests.owners], firsts, values)
        return replace(batch, values=tied.reshape(batch.values.shape))

    def _sharpened(self, batch: Batch, tests: Segments, unsure: BoolArray) -> Batch:
        """Solve the `unsure` (candidates, folds) again, to rounding, and rescue any that won't.

        Their values span less than the tolerance, so they may be the solver's error around no
        slope at all, or the true and well-determined effect of a strong penalty.
        """
        candidates = np.flatnonzero(unsure.any(axis=1))
        folds = batch.folds[unsure.any(axis=0)]
        models = [self._task.models[c] for c in batch.candidates[candidates]]
        values = batch.values.copy()
        parts = on_folds(
            self._task,
            folds,
            models=models,
            rtol=_ROUNDING,
            progress=Progress(0),
            wants_leverage=False,
        )
        with suppress(Declined):
            for part in parts:
                own = self._task.folds.tests.select(part.folds)
                at = np.searchsorted(batch.folds, part.folds)
                for c, found, status in zip(
                    candidates[part.candidates], part.values, part.status, strict=True
                ):
                    finite = np.isfinite(found).reshape(len(found), -1).all(axis=1)
                    better = unsure[c, at] & (status == Status.SOLVED)
                    better &= own.reduce(finite, np.logical_and)
                    values[c, tests.positions(at[better])] = found[own.spread(better)]
                    unsure[c, at[better]] = False
        batch.status[unsure] = Status.RESCUE
        return replace(batch, values=values)


def _has_near_ties(values: FloatArray, tests: Segments) -> BoolArray:
    """Return (folds,): whether two rows differ, but not in the leading bits of the first output."""
    values = values.reshape(*values.shape[:2], -1)
    leading = values[..., 0].sum(axis=0).view(np.int64) >> _TRAILING_BITS
    firsts = first_equal_rows(leading.astype(np.float64)[:, None], tests)
    later = np.flatnonzero(firsts != indices(len(firsts)))
    differing = later[(values[:, later] != values[:, firsts[later]]).any(axis=(0, 2))]
    return np.diff(np.searchsorted(differing, tests.starts)) > 0


def _classes_differ(task: Task, fold: int) -> bool:
    """Return whether no class has the mean of all the fold's training rows, to rounding.

    A class that has it gets no slope from a linear model, under any penalty and in any units.
    """
    (weight,) = task.folds.train_counts(np.array([fold]))
    if task.weight is not None:
        weight = weight * task.weight
    labels = task.target.reshape(len(weight), -1).T
    members = np.concatenate([labels == k for k in range(task.n_classes)]) * weight
    contrasts = members / members.sum(axis=1, keepdims=True) - weight / weight.sum()
    cost = 2 * len(contrasts) * task.rows.n_columns
    differences, sizes = task.rows.sum(_products_and_sizes, [contrasts], cost=cost)
    return not (np.abs(differences) <= _ROUNDING * sizes).all(axis=1).any()


def _products_and_sizes(X: FloatArray, contrasts: FloatArray) -> tuple[FloatArray, FloatArray]:
    return contrasts @ X, np.abs(contrasts) @ np.abs(X)


def _narrow_spans(values: FloatArray, tests: Segments, most: float) -> FloatArray:
    """Return (candidates, folds, outputs): the range of the values, over max(1, |value|).

    `values` is (candidates, rows of `tests`, ...). A range above `most` is given as infinity.
    """
    values = values.reshape(*values.shape[:2], -1)
    firsts = values[:, tests.starts[:-1]]
    units = np.maximum(1.0, np.abs(firsts))
    # A fold's first and last row nearly always settle it, with no pass over the others.
    spans = np.abs(values[:, tests.starts[1:] - 1] - firsts) / units
    for c in np.flatnonzero((spans <= most).any(axis=(1, 2))):
        highest = tests.reduce(values[c], np.maximum)
        spans[c] = (highest - tests.reduce(values[c], np.minimum)) / units[c]
    return np.where(spans <= most, spans, np.inf)
