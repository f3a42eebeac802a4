"""The route on which scikit-learn fits the steps of each fold, and the engine solves its matrix."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone

from fastcv.arrays import FloatArray, IntArray, Segments
from fastcv.blocks.rows import Rows
from fastcv.errors import Declined
from fastcv.models.each_fold import task_of_one_fold
from fastcv.models.family import Feature, Recipe
from fastcv.preprocessing.precision import count_needing_own_types
from fastcv.preprocessing.stages import Mapped, Opaque, Sampler, Stage, having
from fastcv.preprocessing.text.substitution import stages_with_shared_counts
from fastcv.preprocessing.transform import fit_opaque, stack_rows
from fastcv.preprocessing.transformers.registry import spec_of
from fastcv.runner.execute.runs import (
    Run,
    check_task,
    check_threshold_precision,
    rows_to_predict,
    split_by_count,
)
from fastcv.runner.execute.step_cache import StepCache
from fastcv.runner.plan.plan import Plan
from fastcv.runner.plan.sharing import candidate_key
from fastcv.runner.plan.text import may_share_counts, runs_on_counts
from fastcv.tables import row_digests, take_rows


def runs_behind_refitted_steps(
    plan: Plan, recipe: Recipe, run: Run, X: Any, cache: StepCache
) -> Iterator[Run]:
    """Yield a run for each fold, and for each count of a step's columns that is on the path."""
    if_sparse = Feature.SPARSE
    if having(Mapped, recipe.stages) and not sparse.issparse(X):
        if_sparse = Feature.SPARSE_CODES  # only an encoder makes a dense X sparse
    for count, run_of_count in split_by_count(recipe, run):
        stages = [_as_opaque(stage, count) for stage in recipe.stages]
        opaque_recipe = replace(recipe, stages=stages)
        for fold, matrix in _fold_matrices(plan, opaque_recipe, run_of_count, X, cache):
            task = run_of_count.task
            rows = Rows(matrix, task.rows.workers)
            predicted = np.concatenate(rows_to_predict(plan, fold))
            task = task_of_one_fold(task, rows, task.folds.train(fold), predicted)
            check_task(opaque_recipe, task, matrix, if_sparse)
            yield replace(run_of_count, task=task, folds=np.array([fold]), has_own_matrix=True)


def _fold_matrices(
    plan: Plan, recipe: Recipe, run: Run, X: Any, cache: StepCache
) -> Iterator[tuple[int, Any]]:
    """Yield each fold's number and matrix: its transformed training rows, then those to predict."""
    candidate = run.candidates[0]
    key = _steps_key(plan, recipe, candidate)
    # Each group draws its sampler's rows anew.
    may_be_reused = len(plan.groups) > 1 and not having(Sampler, recipe.stages)
    transformers = [stage.step.estimator for stage in having(Opaque, recipe.stages)]
    n_as_given = count_needing_own_types(transformers, X)
    stages = recipe.stages
    if may_share_counts(plan.request, plan.needs):
        stages = stages_with_shared_counts(stages, plan.request.text_counts)
    n_failed = 0
    for fold in range(len(run.task.folds)):
        if cached := cache.get(key, fold):
            yield fold, cached[0]
            continue
        train = run.task.folds.train(fold)
        predicted = rows_to_predict(plan, fold)
        try:
            parts = fit_opaque(stages, X, plan.request.y, train, predicted, n_as_given)
        except Declined:
            n_failed += 1
            is_on_counts = runs_on_counts(plan.request, plan.needs, plan.group_of(candidate))
            if is_on_counts and n_failed < len(run.task.folds):
                continue  # its rescue reports the error, and the other folds stand
            raise
        check_threshold_precision(plan, candidate, parts[0])
        matrix = stack_rows(parts)
        if not sparse.issparse(matrix):
            _tie_equal_rows(matrix[len(train) :], X, np.concatenate(predicted))
        if may_be_reused:
            cache.put_if_room(key, fold, [matrix])
        yield fold, matrix


def _tie_equal_rows(transformed: FloatArray, X: Any, rows: IntArray) -> None:
    """Give one result, in place, to the rows that are equal in X and that the steps round apart.

    `transformed` is the steps' output for these `rows` of X. A dense product, such as that of
    `PCA`, rounds a row by its position, and AUC would read that last digit. A step may also mean
    to tell equal rows apart, so only those that still agree in single precision are tied.
    """
    from fastcv.kernels.equal_rows import first_equal_rows  # it loads Numba

    is_dense_table = len(getattr(X, "shape", ())) == 2 and not sparse.issparse(X)
    if len(rows) < 2 or not is_dense_table:
        return
    one_list = Segments.of([rows])
    with np.errstate(over="ignore"):
        rounded = transformed.astype(np.float32).astype(np.float64)
    if np.array_equal(transformed, transformed[first_equal_rows(rounded, one_list)]):
        return
    digests = row_digests(take_rows(X, rows))
    if digests is None:
        return
    _, digest_numbers = np.unique(digests, return_inverse=True)
    first_equal = first_equal_rows(np.column_stack([digest_numbers, rounded]), one_list)
    transformed[:] = transformed[first_equal]


def _steps_key(plan: Plan, recipe: Recipe, candidate: int) -> Hashable:
    """Return a key that is equal for the groups whose steps give the same matrix in each fold."""
    stages = tuple((type(stage).__name__, stage.step.prefix) for stage in recipe.stages)

    def changes_a_step(parameter: str) -> bool:
        # It is a parameter of the step, or it replaces the step or a pipeline that holds it.
        holder = parameter.removesuffix("steps")
        return any(
            parameter.startswith(prefix) or prefix.startswith(holder) for _, prefix in stages
        )

    return stages, candidate_key(plan.request, candidate, changes_a_step)


def _as_opaque(stage: Stage, count: int | None) -> Stage:
    """Return a mapped stage as one that scikit-learn fits exactly, and any other stage as it is.

    If the step's `k` or `n_components` is on the path, it is set to `count`.
    """
    if not isinstance(stage, Mapped):
        return stage
    step = stage.step
    spec = spec_of(step)
    params = spec.converged(dense=False)
    if step.counts and spec.path is not None:
        params[spec.path] = count
    estimator = clone(step.estimator).set_params(**params)
    return Opaque(replace(step, estimator=estimator), reason="")
