"""Runs one group's engine, and checks the batches that come back."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, Segments, indices, split_evenly
from fastcv.folds.folds import Folds
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.dispatch import run_engine
from fastcv.models.each_fold import each_fold
from fastcv.preprocessing.thresholds import Threshold
from fastcv.runner.execute.coefficients import scales_of, slopes_of
from fastcv.runner.execute.prepare import TRAINING_ROWS, Run
from fastcv.runner.plan.plan import Group, Plan
from fastcv.runner.plan.target import Target

_TIE = 1e-12


@dataclass(frozen=True)
class Solved:
    """An engine's batch, with the request's own numbers for its candidates and folds."""

    batch: Batch
    rows: Segments
    """The rows that its values are of."""
    target: Target
    task: Task
    training: bool = False
    """Whether those are the folds' training rows, and not their held-out ones."""


def solve(plan: Plan, group: Group, run: Run) -> Iterator[Solved]:
    from fastcv.models.ties import Ties  # it loads Numba

    task = run.task
    folds = plan.request.folds
    weightless = _weightless(run.task)
    about = group.target, task
    scales = scales_of(task) if plan.needs.coefficients else None
    ties = Ties(task)
    everyone = indices(len(task.folds) if run.one_by_one else 0)
    for batch in each_fold(task, everyone) if run.one_by_one else run_engine(task):
        plan.needs.check_offered(batch.link.__contains__)
        rows = task.folds.tests.select(batch.folds)
        chosen = batch.folds if run.folds is None else run.folds[batch.folds]
        if weightless is not None:
            _rescue(batch, weightless[batch.folds])
        if run.doubtful is not None:
            batch.status[:, run.doubtful[chosen]] = Status.RESCUE
        _rescue_unless_finite(batch, rows)
        batch = ties.settled(batch, rows)
        if threshold := group.recipe.threshold:
            batch = _with_threshold(batch, rows, threshold, threshold.positive(task.classes))
        if plan.needs.coefficients:
            batch = _with_slopes(batch, slopes_of(task, scales, batch, len(plan.needs.features)))
        batch = replace(batch, candidates=run.candidates[batch.candidates], folds=chosen)
        tests = rows if run.folds is None else folds.tests.select(chosen)
        if not plan.needs.training or task.wants_coefficients:
            yield Solved(batch, tests, *about)
            yield from _training_rows(batch, folds, *about) if plan.needs.training else ()
            continue
        held_out = indices(len(rows.rows)) < rows.spread(rows.starts[:-1] + tests.sizes)
        yield Solved(replace(batch, values=batch.values[:, held_out]), tests, *about)
        trained = replace(batch, values=batch.values[:, ~held_out])
        yield Solved(trained, folds.train_lists(chosen), *about, training=True)


def _with_threshold(batch: Batch, rows: Segments, threshold: Threshold, positive: int) -> Batch:
    """A share of neighbours can equal the level, and rounding then decides."""
    excess = np.array([threshold.excess(batch.link, positive, own) for own in batch.values])
    _rescue(batch, rows.reduce(np.abs(excess).T < _TIE, np.logical_or).T)
    return replace(batch, link=threshold.link(batch.link, positive))


def _with_slopes(batch: Batch, slopes: FloatArray) -> Batch:
    from fastcv.fold_stats.linear import Coefficients  # it loads Numba

    _rescue(batch, ~np.isfinite(np.einsum("fok->f", slopes))[None])
    return replace(batch, coefficients=Coefficients.of_slopes(slopes))


def _training_rows(batch: Batch, folds: Folds, target: Target, task: Task) -> Iterator[Solved]:
    """The responses that a batch's coefficients give on its solved folds, if it has any."""
    if batch.coefficients is None:
        return
    n_candidates, _, *outputs = batch.values.shape
    size = TRAINING_ROWS // (folds.n_rows * n_candidates * int(np.prod(outputs)))
    for part in split_evenly(np.flatnonzero((batch.status == Status.SOLVED).any(axis=0)), size):
        lists = folds.train_lists(batch.folds[part])
        values = batch.coefficients.responses(task.rows, lists, part)
        values = values.reshape(n_candidates, -1, *outputs)
        own = Batch(batch.candidates, batch.folds[part], values, batch.link, batch.status[:, part])
        _rescue_unless_finite(own, lists)
        yield Solved(own, lists, target, task, training=True)


def _weightless(task: Task) -> BoolArray | None:
    """(folds,): where scikit-learn has no weight to fit."""
    if task.weight is None or task.weight.all():
        return None
    return ~task.folds.trains_on_any(task.weight > 0)


def _rescue_unless_finite(batch: Batch, rows: Segments) -> None:
    """No engine's word is taken for a value that is NaN or infinite."""
    if not np.isfinite(batch.values.sum()):
        finite: Any = np.isfinite(batch.values).reshape(*batch.values.shape[:2], -1).all(axis=2)
        _rescue(batch, ~rows.reduce(finite.T, np.logical_and).T)


def _rescue(batch: Batch, doubtful: BoolArray) -> None:
    batch.status[doubtful & (batch.status == Status.SOLVED)] = Status.RESCUE
