"""Solves one objective's folds by ever dearer methods, until one of them has solved each.

A method leaves NaN where it can't be sure of a prediction. A fold that still has a NaN after the
last is refitted by scikit-learn.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastcv.arrays import FloatArray, IntArray, indices
from fastcv.fold_stats.linear import Coefficients
from fastcv.models.contract import Task, Workload
from fastcv.models.lasso.costs import Method, choose_methods, depends_on_support
from fastcv.models.lasso.from_columns import solve_from_columns
from fastcv.models.lasso.from_expansion import solve_from_expansion
from fastcv.models.lasso.from_grams import solve_from_grams
from fastcv.models.lasso.from_rows import solve_from_rows
from fastcv.models.lasso.leave_one_out import solve_in_closed_form
from fastcv.models.lasso.objective import ElasticNetObjective

Solver = Callable[[Task, ElasticNetObjective, IntArray, FloatArray], Coefficients | None]
"""Writes the predictions of the pending folds into an array, with NaN where it is not sure."""

SOLVERS: dict[Method, Solver] = {
    Method.CLOSED_FORM: solve_in_closed_form,
    Method.EXPANSION: solve_from_expansion,
    Method.GRAMS: solve_from_grams,
    Method.ROWS: solve_from_rows,
    Method.COLUMNS: solve_from_columns,
}
# Rows from which the support is guessed. Their noise only makes the guess larger.
_SAMPLED_ROWS = 2000


def solve_folds(
    task: Task, objective: ElasticNetObjective, values: FloatArray
) -> Coefficients | None:
    """Write the linear predictors into `values`, (candidates, held-out rows), which is all NaN.

    Return the coefficients, if the task wants them.
    """
    workload = replace(Workload.of(task), has_scaler=task.scaler is not None)
    n_active = None
    if task.maps is None and depends_on_support(workload):
        n_active = _guess_support(task, objective)
    coefficients = None
    for method in choose_methods(workload, n_active):
        row_is_pending = np.asarray(np.isnan(values).any(axis=0))
        is_pending = task.folds.test_sets.reduce(row_is_pending, np.logical_or)
        is_pending &= objective.weights.fittable
        if task.maps:
            is_pending &= ~task.maps.doubtful_in_task
        if is_pending.any():
            coefficients = SOLVERS[method](task, objective, np.flatnonzero(is_pending), values)
    return coefficients


def _guess_support(task: Task, objective: ElasticNetObjective) -> int:
    """Return how many columns of a regression have a gradient at zero beyond the least penalty."""
    sample = slice(None, None, 1 + task.rows.n_rows // _SAMPLED_ROWS)
    y = objective.target[sample]
    if objective.free_intercept:
        y = y - y.mean()
    gradient = y @ task.rows.take(sample) / len(y)
    (scales,) = objective.scales_of(indices(1), task.rows.n_columns)
    return int(np.count_nonzero(np.abs(gradient) >= objective.penalties[:, 0].min() * scales))
