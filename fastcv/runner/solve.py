"""Runs one group's engine: takes X through its stages, and checks the batches that come back."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from fastcv.arrays import BoolArray, IntArray, Segments, indices, split_evenly
from fastcv.blocks.progress import Progress
from fastcv.blocks.rows import Rows
from fastcv.blocks.workers import Workers
from fastcv.errors import Declined
from fastcv.folds.folds import Folds
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.family import Feature, Job
from fastcv.models.recipes import obstacle
from fastcv.runner.plan import Group, Plan
from fastcv.runner.target import Target
from fastcv.steps.encoding import encode, read_rows
from fastcv.steps.samplers import resampled
from fastcv.steps.stages import Opaque, Sampler, Scaler, having
from fastcv.steps.transform import apply_rowwise, fit_opaque

# Training rows that are listed at a time, for training scores.
_TRAINING_ROWS = 2**24


@dataclass(frozen=True)
class Solved:
    """An engine's batch, with the request's own numbers for its candidates and folds."""

    batch: Batch
    rows: Segments
    """The rows that its values are of."""
    target: Target
    training: bool = False
    """Whether those are the folds' training rows, and not their held-out ones."""


@dataclass(frozen=True)
class Run:
    """One call of an engine."""

    task: Task
    folds: IntArray | None = None
    """The request's numbers for the task's folds, unless they are the same."""
    categories: Sequence[tuple[IntArray, int]] = ()
    """Codes, and their count, all of which a fold must train on."""


def prepare(plan: Plan, group: Group, workers: Workers, progress: Progress) -> Iterator[Run]:
    """The runs that cover every fold. Raises `Declined` if the data is beyond the engine."""
    request, needs, recipe, target = plan.request, plan.needs, group.recipe, group.target
    scaler, folds = next(iter(having(Scaler, recipe.stages)), None), request.folds
    for sampler in having(Sampler, recipe.stages):
        if target.classes is None:
            raise Declined("a sampler needs a classifier for the fast path")
        folds = resampled(sampler, folds, target.as_given(target.values))
        if scaler and recipe.stages[-1] is sampler:
            scaler = replace(scaler, folds=request.folds)
    leverage = needs.leverage and folds is request.folds

    def task_on(X: Any, rows: Rows, scaler: Scaler | None, shared: bool) -> Task:
        if sparse.issparse(X) and scaler and scaler.shifts:
            raise Declined("X is sparse, and scikit-learn refuses to shift sparse columns")
        features = [Feature.SPARSE] * sparse.issparse(X)
        job = Job(features, (), rows.n_rows, target.n_classes, n_columns=rows.n_columns, X=X)
        if reason := obstacle(recipe, job):
            raise Declined(reason)
        wants = leverage, needs.influence
        with_coefficients = replace(job, features=[*features, Feature.COEFFICIENTS])
        coefficients = needs.training and shared and not obstacle(recipe, with_coefficients)
        data = rows, target.values, target.classes, folds, recipe.weight, scaler
        return Task(recipe.models, *data, request.options.rtol, progress, *wants, coefficients)

    X = apply_rowwise(recipe.stages, request.X)
    if having(Opaque, recipe.stages):
        for fold in range(len(folds)):
            train, asked = folds.train(fold), _asked(plan, fold)
            matrix = fit_opaque(recipe.stages, X, request.y, train, asked)
            task = task_on(matrix, Rows(matrix, workers), scaler, False)
            yield Run(_alone(task, train, np.concatenate(asked)), np.array([fold]))
        return
    rows, scaler, categories = _shared_rows(plan, group, X, scaler, workers)
    task = task_on(X, rows, scaler, True)
    if not needs.training or task.wants_coefficients:
        yield Run(task, None, categories)
        return
    for chosen in split_evenly(indices(len(folds)), _TRAINING_ROWS // folds.n_rows):
        lists = Segments.of([np.concatenate(_asked(plan, fold)) for fold in chosen])
        own = scaler and replace(scaler, folds=scaler.folds and scaler.folds.testing(chosen, lists))
        yield Run(replace(task, folds=folds.testing(chosen, lists), scaler=own), chosen, categories)


def _asked(plan: Plan, fold: int) -> list[IntArray]:
    """An engine predicts any rows that it is asked for, so training rows can follow the tests."""
    folds = plan.request.folds
    return [folds.tests[fold], folds.train(fold)] if plan.needs.training else [folds.tests[fold]]


def _shared_rows(
    plan: Plan, group: Group, X: Any, scaler: Scaler | None, workers: Workers
) -> tuple[Rows, Scaler | None, Sequence[tuple[IntArray, int]]]:
    models = group.recipe.models
    if scaler and scaler.encodes:
        matrix, scaler, categories = encode(X, scaler, all(model.penalised for model in models))
        return Rows(matrix, workers), scaler, categories
    try:
        return read_rows(X, models[0].takes(Feature.CHUNKS), workers), scaler, ()
    except (TypeError, ValueError) as error:
        if plan.request.folds.complementary and len(models) == len(plan.request.candidates):
            raise
        # These folds may never touch the bad rows, or another candidate may take them.
        raise Declined(str(error)) from error


def _alone(task: Task, train: IntArray, asked: IntArray) -> Task:
    """The task of one fold, whose own matrix has its training rows and then the asked ones."""
    rows, scaler = np.concatenate([train, asked]), task.scaler
    if scaler and scaler.weight is not None:
        scaler = replace(scaler, weight=scaler.weight[rows])
    weight = None if task.weight is None else task.weight[rows]
    folds = Folds.from_pairs([(indices(len(train)), len(train) + indices(len(asked)))], len(rows))
    task = replace(task, target=task.target[rows], weight=weight, scaler=scaler)
    return replace(task, folds=folds, wants_leverage=False)


def solve(plan: Plan, group: Group, run: Run) -> Iterator[Solved]:
    task, folds, doubtful = run.task, plan.request.folds, _doubtful(run)
    for batch in task.models[0].solve(task):
        plan.needs.check_offered(batch.link.__contains__)
        rows = task.folds.tests.select(batch.folds)
        if doubtful is not None:
            _rescue(batch, doubtful[batch.folds])
        _rescue_unless_finite(batch, rows)
        chosen = batch.folds if run.folds is None else run.folds[batch.folds]
        batch = replace(
            batch, candidates=np.array(group.candidates)[batch.candidates], folds=chosen
        )
        tests = rows if run.folds is None else folds.tests.select(chosen)
        if not plan.needs.training or task.wants_coefficients:
            yield Solved(batch, tests, group.target)
            yield from _training_rows(batch, folds, task.rows, group.target)
            continue
        held_out = indices(len(rows.rows)) < rows.spread(rows.starts[:-1] + tests.sizes)
        yield Solved(replace(batch, values=batch.values[:, held_out]), tests, group.target)
        trained = replace(batch, values=batch.values[:, ~held_out])
        yield Solved(trained, folds.train_lists(chosen), group.target, training=True)


def _training_rows(batch: Batch, folds: Folds, rows: Rows, target: Target) -> Iterator[Solved]:
    """The responses that a batch's coefficients give on its solved folds, if it has any."""
    if batch.coefficients is None:
        return
    n_candidates, _, *outputs = batch.values.shape
    size = _TRAINING_ROWS // (folds.n_rows * n_candidates * int(np.prod(outputs)))
    for part in split_evenly(np.flatnonzero((batch.status == Status.SOLVED).any(axis=0)), size):
        lists = folds.train_lists(batch.folds[part])
        values = batch.coefficients.responses(rows, lists, part).reshape(n_candidates, -1, *outputs)
        own = Batch(batch.candidates, batch.folds[part], values, batch.link, batch.status[:, part])
        _rescue_unless_finite(own, lists)
        yield Solved(own, lists, target, training=True)


def _doubtful(run: Run) -> BoolArray | None:
    """(folds,): where a fold's own encoder would differ, or scikit-learn has no weight to fit."""
    task = run.task
    encoded_on = (task.scaler and task.scaler.folds) or task.folds
    flags = [~encoded_on.trains_on_all(codes, count) for codes, count in run.categories]
    if task.weight is not None and not task.weight.all():
        flags.append(task.folds.train_tally((task.weight > 0).astype(np.int64), 2)[:, 1] == 0)
    return np.any(flags, axis=0) if flags else None


def _rescue_unless_finite(batch: Batch, rows: Segments) -> None:
    """No engine's word is taken for a value that is NaN or infinite."""
    if not np.isfinite(batch.values.sum()):
        finite: Any = np.isfinite(batch.values).reshape(*batch.values.shape[:2], -1).all(axis=2)
        _rescue(batch, ~rows.reduce(finite.T, np.logical_and).T)


def _rescue(batch: Batch, doubtful: BoolArray) -> None:
    batch.status[doubtful & (batch.status == Status.SOLVED)] = Status.RESCUE
