"""`Run`, which is one call of an engine, and the runs of a task whose folds share one matrix."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from fastcv.arrays import BoolArray, FloatArray, IntArray, Segments, indices, split_evenly
from fastcv.errors import Declined
from fastcv.models.contract import Task
from fastcv.models.family import Feature, Job, Recipe
from fastcv.models.recipes import obstacle
from fastcv.preprocessing.pipelines import steps_of
from fastcv.preprocessing.precision import compares_rounded
from fastcv.runner.plan.plan import Plan
from fastcv.tables import narrowest_float

TRAINING_ROWS = 2**24
"""Training rows that are listed at a time, for training scores."""


class WrongRoute(Exception):
    """The steps, once they are read, turn out not to suit this route. Nothing has been solved."""


@dataclass(frozen=True)
class Run:
    """One call of an engine."""

    task: Task
    candidates: IntArray
    """The request's numbers for the task's models."""
    folds: IntArray | None = None
    """The request's numbers for the task's folds, unless they are the same."""
    doubtful: BoolArray | None = None
    """For each of the request's folds: whether a step in front of the engine calls for a rescue."""
    one_by_one: bool = False
    """Whether the task's maps are applied to make each fold's matrix, which is solved alone."""
    has_own_matrix: bool = False
    """Whether the task is one fold, on the matrix that scikit-learn's fit of the steps made."""
    inverse: Callable[[FloatArray], FloatArray] | None = None
    """Where the task's target is a function of y: what turns its predictions into those of y."""

    @property
    def n_coefficients(self) -> int:
        """The number of slopes of a linear model on this task, over all of its classes."""
        return _count_columns(self.task) * max(1, self.task.n_classes - 1)

    def with_task(self, **changes: Any) -> Run:
        """Return the same run with these fields of its task changed."""
        return replace(self, task=replace(self.task, **changes))

    def only(self, is_chosen: BoolArray) -> Run:
        """Return the run of only some of its folds. `is_chosen` is (the request's folds,)."""
        numbers = indices(len(self.task.folds)) if self.folds is None else self.folds
        chosen = np.flatnonzero(is_chosen[numbers])
        if len(chosen) == len(numbers):
            return self
        return replace(self, task=self.task.only(chosen), folds=numbers[chosen])


def _count_columns(task: Task) -> int:
    """Return the number of columns that the task's model sees."""
    return task.rows.n_columns if task.maps is None else task.maps.width


def obstacle_to(recipe: Recipe, task: Task, X: Any, *features: Feature) -> str | None:
    """Return why the engine can't do a task that asks these features of it, or None if it can.

    X is the task's matrix before it was converted, or None behind fitted steps.
    """
    if (
        sparse.issparse(X)
        and Feature.SPARSE_CODES not in features
        and Feature.SPARSE not in features
    ):
        features += (Feature.SPARSE,)
    job = Job(
        features=features,
        n_rows=task.rows.n_rows,
        n_classes=task.n_classes,
        n_columns=_count_columns(task),
        n_folds=len(task.folds),
        X=X,
    )
    return obstacle(recipe, job)


def check_task(recipe: Recipe, task: Task, X: Any, if_sparse: Feature = Feature.SPARSE) -> None:
    """Raise `Declined` if the engine can't do the task, now that its matrix X is known.

    `if_sparse` is what a sparse X asks of the engine: to take sparse data, or an encoder's codes.
    """
    features = []
    if sparse.issparse(X):
        if task.scaler and task.scaler.shifts:
            raise Declined("the scaler gets sparse columns, which scikit-learn refuses to shift")
        features.append(if_sparse)
    reason = obstacle_to(recipe, task, X, *features)
    if reason:
        raise Declined(reason)


def check_threshold_precision(plan: Plan, candidate: int, X: Any) -> None:
    """Raise `Declined` if the model compares X with a threshold that X's float type rounds.

    The engine would compare in float64, and could put a value on the other side.
    """
    float_type = narrowest_float(X)
    if float_type is None:
        return
    model = steps_of(plan.request.candidate(candidate))[-1]
    if compares_rounded(model, float_type):
        raise Declined(
            f"{float_type.__name__} rounds the model's threshold, and the engine compares in "
            "float64; X in float64 is fast"
        )


def rows_to_predict(plan: Plan, fold: int) -> list[IntArray]:
    """Return the fold's held-out rows and, if training scores are needed, its training rows."""
    folds = plan.request.folds
    if plan.needs.training:
        return [folds.test_sets[fold], folds.train(fold)]
    return [folds.test_sets[fold]]


def runs_on_one_matrix(plan: Plan, recipe: Recipe, run: Run, X: Any) -> Iterator[Run]:
    """Yield the runs of a task whose folds all read one matrix. X is as in `obstacle_to`.

    That is the run itself, unless training scores are needed. Those come from the engine's
    coefficients if it has them. Otherwise it is asked to predict the training rows too, for a few
    folds at a time.
    """
    task = run.task
    check_task(recipe, task, X)
    if not plan.needs.training:
        yield run
    elif task.maps is None and not obstacle_to(recipe, task, X, Feature.COEFFICIENTS):
        yield run.with_task(wants_coefficients=True)
    else:
        folds_at_a_time = TRAINING_ROWS // task.folds.n_rows
        for chosen in split_evenly(indices(len(task.folds)), folds_at_a_time):
            yield _predicting_training_rows(plan, run, chosen)


def _predicting_training_rows(plan: Plan, run: Run, chosen: IntArray) -> Run:
    """Return the run of the chosen folds, each of which also predicts its training rows."""
    task = run.task
    numbers = chosen if run.folds is None else run.folds[chosen]
    predicted = Segments.of([np.concatenate(rows_to_predict(plan, fold)) for fold in numbers])
    task = replace(task, folds=task.folds.tested_on(chosen, predicted))
    if task.scaler is not None and task.scaler.folds is not None:
        scaler_folds = task.scaler.folds.tested_on(chosen, predicted)
        task = replace(task, scaler=replace(task.scaler, folds=scaler_folds))
    if task.maps is not None:
        task = replace(task, maps=task.maps.only(chosen))
    return replace(run, task=task, folds=numbers)


def split_by_count(recipe: Recipe, run: Run) -> Iterator[tuple[int | None, Run]]:
    """Yield each value of a step's `k` or `n_components`, with the run of its candidates.

    Where the candidates don't vary such a count, that is None with the whole run.
    """
    if not recipe.counts:
        yield None, run
        return
    for count in dict.fromkeys(recipe.counts):
        chosen = [position for position, value in enumerate(recipe.counts) if value == count]
        models = [recipe.models[position] for position in chosen]
        yield count, replace(run.with_task(models=models), candidates=run.candidates[chosen])
