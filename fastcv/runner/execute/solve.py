"""Calls an engine for one run, and checks the batches that come back."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, Segments, indices, split_evenly
from fastcv.folds.folds import Folds
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.dispatch import run_engine
from fastcv.models.each_fold import each_fold
from fastcv.preprocessing.target_transform import inverted
from fastcv.preprocessing.thresholds import Threshold
from fastcv.runner.execute.coefficients import scales_of, slopes_of
from fastcv.runner.execute.runs import TRAINING_ROWS, Run
from fastcv.runner.execute.solutions import LinearFits, SharedMatrix
from fastcv.runner.plan.groups import Group
from fastcv.runner.plan.plan import Plan
from fastcv.runner.plan.target import Target

# A response this near to a decision threshold could fall on either side of it in a refit.
_TIE = 1e-12


@dataclass(frozen=True)
class Solved:
    """An engine's batch, with the request's own numbers for its candidates and folds."""

    batch: Batch
    rows: Segments
    """For each of its folds, the rows that its values are of."""
    target: Target
    task: Task
    training: bool = False
    """Whether those are the folds' training rows, and not their held-out ones."""
    slopes: FloatArray | None = None
    """(folds, outputs, features), if coefficients are needed: the final step's own `coef_`."""
    fits: LinearFits | None = None
    """The folds' linear models, if estimators are to be built from them."""


def solve(plan: Plan, group: Group, run: Run) -> Iterator[Solved]:
    """Yield the run's results. Folds that any check doubts are marked to be rescued."""
    from fastcv.models.ties import Ties  # it loads Numba

    task = run.task
    needs = plan.needs
    scales = scales_of(task) if needs.coefficients else None
    weightless = _weightless(task)
    ties = Ties(task)
    matrix = SharedMatrix(task) if group.builds_estimators and not run.has_own_matrix else None
    if run.one_by_one:
        batches = each_fold(task, indices(len(task.folds)))
    else:
        batches = run_engine(task)
    for batch in batches:
        needs.check_offered(batch.link.__contains__)
        rows = task.folds.test_sets.select(batch.folds)
        fold_numbers = batch.folds if run.folds is None else run.folds[batch.folds]
        if weightless is not None:
            _rescue(batch, weightless[batch.folds])
        if run.doubtful is not None:
            batch.status[:, run.doubtful[fold_numbers]] = Status.RESCUE
        _rescue_unless_finite(batch, rows)
        batch = ties.settled(batch, rows)
        if run.inverse is not None:
            batch = replace(batch, link=inverted(batch.link, run.inverse))
            predictions = np.array([batch.link["predict"](values) for values in batch.values])
            _rescue_unless_finite(replace(batch, values=predictions), rows)
        fits = None
        if matrix is not None:
            # `slopes_of` writes into the coefficients.
            fits = LinearFits.of(task, matrix, _own_copy(batch) if needs.coefficients else batch)
        slopes = None
        if needs.coefficients:
            slopes = slopes_of(task, scales, batch, len(needs.features))
            has_all_slopes = np.isfinite(np.einsum("fok->f", slopes))
            _rescue(batch, ~has_all_slopes)

        batch = replace(batch, candidates=run.candidates[batch.candidates], folds=fold_numbers)
        test_sets = rows if run.folds is None else plan.request.folds.test_sets.select(fold_numbers)
        for labelled in _at_each_threshold(group, batch, rows, task):
            solved = Solved(labelled, test_sets, group.target, task, slopes=slopes, fits=fits)
            has_training_rows = len(rows.rows) > len(test_sets.rows)
            if not needs.training:
                yield solved
            elif not has_training_rows:
                yield solved
                yield from _training_from_coefficients(solved, plan.request.folds)
            else:
                yield from _held_out_and_training(solved, rows, plan.request.folds)


def _own_copy(batch: Batch) -> Batch:
    """Return the batch with a copy of its coefficients."""
    return replace(batch, coefficients=copy.deepcopy(batch.coefficients))


def _at_each_threshold(group: Group, batch: Batch, rows: Segments, task: Task) -> Iterator[Batch]:
    """Yield the batch as it is or, behind a `FixedThresholdClassifier`, once for each threshold."""
    if group.recipe.threshold is None:
        yield batch
        return
    thresholds = [group.recipe.threshold, *group.other_thresholds]
    by_threshold = np.reshape(group.candidates, (len(thresholds), -1))
    positions = np.searchsorted(by_threshold[0], batch.candidates)
    for threshold, candidates in zip(thresholds, by_threshold, strict=True):
        own = replace(batch, candidates=candidates[positions], status=batch.status.copy())
        yield _with_threshold(own, rows, threshold, task)


def _with_threshold(batch: Batch, rows: Segments, threshold: Threshold, task: Task) -> Batch:
    """Return the batch with labels that come from a `FixedThresholdClassifier`'s threshold.

    A fold is rescued if a response lies on the threshold, as a share of neighbours can.
    """
    positive = threshold.positive(task.classes)
    excess = np.array([threshold.excess(batch.link, positive, values) for values in batch.values])
    is_tied = np.abs(excess) < _TIE
    _rescue(batch, rows.reduce(is_tied.T, np.logical_or).T)
    return replace(batch, link=threshold.link(batch.link, positive))


def _held_out_and_training(solved: Solved, predicted: Segments, folds: Folds) -> Iterator[Solved]:
    """Split a block in which each fold `predicted` its held-out rows and then its training rows."""
    batch = solved.batch
    first_training_position = predicted.starts[:-1] + solved.rows.sizes
    is_held_out = indices(len(predicted.rows)) < predicted.spread(first_training_position)
    yield replace(solved, batch=replace(batch, values=batch.values[:, is_held_out]))
    yield replace(
        solved,
        batch=replace(batch, values=batch.values[:, ~is_held_out]),
        rows=folds.train_lists(batch.folds),
        training=True,
    )


def _training_from_coefficients(solved: Solved, folds: Folds) -> Iterator[Solved]:
    """Yield the responses that a block's coefficients give on its solved folds' training rows."""
    batch = solved.batch
    if batch.coefficients is None:
        return
    n_candidates, _, *output_shape = batch.values.shape
    folds_at_a_time = TRAINING_ROWS // (folds.n_rows * n_candidates * math.prod(output_shape))
    solved_positions = np.flatnonzero((batch.status == Status.SOLVED).any(axis=0))
    for positions in split_evenly(solved_positions, folds_at_a_time):
        train_rows = folds.train_lists(batch.folds[positions])
        values = batch.coefficients.responses(solved.task.rows, train_rows, positions)
        training_batch = Batch(
            candidates=batch.candidates,
            folds=batch.folds[positions],
            values=values.reshape(n_candidates, -1, *output_shape),
            link=batch.link,
            status=batch.status[:, positions],
        )
        _rescue_unless_finite(training_batch, train_rows)
        yield Solved(training_batch, train_rows, solved.target, solved.task, training=True)


def _weightless(task: Task) -> BoolArray | None:
    """Return (folds,), true where no training row has weight. None if all rows have some."""
    if task.weight is None or task.weight.all():
        return None
    return ~task.folds.trains_on_any(task.weight > 0)


def _rescue_unless_finite(batch: Batch, rows: Segments) -> None:
    """Mark for rescue each candidate and fold that has a NaN or infinite value on its `rows`."""
    if np.isfinite(batch.values.sum()):
        return
    n_candidates, n_rows = batch.values.shape[:2]
    is_finite = np.all(np.isfinite(batch.values).reshape(n_candidates, n_rows, -1), axis=2)
    _rescue(batch, ~rows.reduce(is_finite.T, np.logical_and).T)


def _rescue(batch: Batch, doubtful: BoolArray) -> None:
    """Mark solved folds for rescue, in place. `doubtful` is (folds,) or (candidates, folds)."""
    batch.status[doubtful & (batch.status == Status.SOLVED)] = Status.RESCUE
