"""L1 logistic regression and the squared hinge, as objectives for `from_rows`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastcv.arrays import indices
from fastcv.compat.versions import BALANCED_COUNTS_WEIGHTS
from fastcv.errors import Declined, NeedsOracle
from fastcv.fold_stats.linear import Coefficients
from fastcv.models.class_weights import FoldWeights
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.lasso.from_rows import Objective, from_rows
from fastcv.models.lasso.kernels.newton import HINGE, LOGISTIC
from fastcv.models.links import LOGITS, SCORES


def solve_logistic(task: Task) -> Iterator[Batch]:
    batch = _solve(task, LOGISTIC, task.models[0].free_intercept)
    yield replace(batch, values=batch.values[..., 0], link=LOGITS)


def solve_hinge(task: Task) -> Iterator[Batch]:
    yield _solve(task, HINGE, False)


def _solve(task: Task, loss: int, free_intercept: bool) -> Batch:
    """Its values have a column for each class, or one for two classes."""
    if task.n_classes < 2:
        raise Declined("y has only one class")
    model = task.models[0]
    folds = task.folds
    columns = []
    slopes = []
    penalties = np.array(
        [[one.l1_ratio / one.C, (1 - one.l1_ratio) / one.C] for one in task.models]
    )
    for k in range(task.n_classes) if task.n_classes > 2 else [1]:
        # Against the rest, liblinear applies only the class's own weight.
        weighed = k if task.n_classes > 2 else None
        weights = FoldWeights(task, model.class_weight, BALANCED_COUNTS_WEIGHTS, weighed)
        if not weights.fittable.any():
            raise NeedsOracle("in every fold, the training rows lack a class or give it no weight")
        target = np.where(task.target == k, 1.0, -1.0)
        values = np.empty((len(penalties), len(folds.tests.rows)))
        objective = Objective(
            loss, target, weights, penalties, model.height, free_intercept, task.rtol
        )
        values[:] = np.nan
        slopes.append(from_rows(task, objective, indices(len(folds)), values))
        columns.append(values)
    cells = indices(len(penalties)), indices(len(folds))
    status = np.full((len(penalties), len(folds)), Status.SOLVED)
    wanted = Coefficients.of_slopes(np.stack(slopes, 1)) if task.wants_coefficients else None
    return Batch(*cells, np.stack(columns, axis=2), SCORES, status, coefficients=wanted)
