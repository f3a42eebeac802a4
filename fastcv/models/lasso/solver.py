"""Solves the lasso and the elastic net, one target at a time."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from fastcv.arrays import FloatArray, indices
from fastcv.blocks.rows import Rows
from fastcv.fold_stats.linear import Coefficients
from fastcv.fold_stats.moments import robust_centre
from fastcv.fold_stats.scales import FoldScales, fold_scales
from fastcv.models.class_weights import FoldWeights
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.lasso.kernels.newton import SQUARED
from fastcv.models.lasso.methods import solve_folds
from fastcv.models.lasso.objective import ElasticNetObjective
from fastcv.models.lasso.spec import ElasticNet
from fastcv.models.links import IDENTITY

# What a last step of Newton's method may move a prediction, relative to std(y).
_TOLERANCE = 1e-9


def solve(task: Task[ElasticNet]) -> Iterator[Batch]:
    """Yield one batch with all held-out predictions, (candidates, held-out rows, targets)."""
    folds = task.folds
    n_targets = task.target.shape[1]
    weights = FoldWeights(task)
    scales = fold_scales(task.rows, task.scaler, folds)
    # Each fit starts from the one before, so the sparsest goes first.
    order = np.argsort([-model.alpha for model in task.models], kind="stable")
    penalties = np.array([task.models[candidate].penalties for candidate in order])
    offsets = np.zeros(n_targets)
    if task.models[0].intercept:
        offsets = robust_centre(Rows(task.target, task.rows.workers), task.weight)

    values = np.full((n_targets, len(order), len(folds.test_sets.rows)), np.nan)
    coefficients_by_target = []
    for target, y in enumerate((task.target - offsets).T):
        target_coefficients = _solve_target(task, y, weights, scales, penalties, values[target])
        if target_coefficients is not None:
            target_coefficients.values[..., -1] += offsets[target]
            coefficients_by_target.append(target_coefficients)

    coefficients = None
    if coefficients_by_target:
        centre = coefficients_by_target[0].centre
        coefficients = Coefficients.side_by_side(coefficients_by_target, centre)
    yield Batch(
        candidates=order,
        folds=indices(len(folds)),
        values=values.transpose(1, 2, 0) + offsets,
        link=IDENTITY,
        status=np.full((len(order), len(folds)), Status.SOLVED, dtype=np.int8),  # but for NaNs
        coefficients=coefficients,
    )


def _solve_target(
    task: Task[ElasticNet],
    y: FloatArray,
    weights: FoldWeights,
    scales: FoldScales | None,
    penalties: FloatArray,
    values: FloatArray,
) -> Coefficients | None:
    """Write one target's predictions into `values`, (candidates, held-out rows), which is all NaN.

    Return its coefficients, if the task wants them. y is solved in units of its mean size, so that
    the tolerance is relative to that.
    """
    intercept = task.models[0].intercept
    y = np.where(weights.overall > 0, y, 0.0)  # a row of no weight may have any y
    unit = np.abs(y).mean() or 1.0
    objective = ElasticNetObjective(
        loss=SQUARED,
        target=y / unit,
        weights=weights,
        penalties=penalties / [unit, 1],  # l2 grows with y just as the loss does
        intercept_scaling=float(intercept),
        free_intercept=intercept,
        rtol=_TOLERANCE,
        by_mean=True,
        scales=scales,
    )
    coefficients = solve_folds(task, objective, values)
    values *= unit
    if coefficients is not None:
        np.multiply(coefficients.values, unit, out=coefficients.values)
    return coefficients
