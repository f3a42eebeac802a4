"""Poisson, gamma and Tweedie regression on subsets of the columns."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fastcv.errors import Declined
from fastcv.models.contract import Task
from fastcv.models.glm.tweedie.solver import check_range
from fastcv.models.glm.tweedie.spec import Tweedie
from fastcv.models.ridge.spec import Ridge
from fastcv.models.ridge.subsets import ridge_subsets
from fastcv.models.subset_contract import SubsetSolver
from fastcv.models.subsets.columns import SharedColumns
from fastcv.models.subsets.kernels.newton import TWEEDIE
from fastcv.models.subsets.newton import NewtonPart, NewtonSubsets, newton_objective


def tweedie_subsets(task: Task[Tweedie]) -> SubsetSolver:
    """Return the solver of the log mean or, for a power of 0, that of ridge."""
    if task.target.shape[1] > 1:
        raise Declined("the model takes one target")
    model = task.models[0]
    if model.power == 0:
        least_squares: Task = task
        ridge = Ridge(alpha=model.alpha, intercept=model.intercept)
        return ridge_subsets(replace(least_squares, models=[ridge]), mean_loss=True)
    folds = task.folds
    y = task.target[:, 0]
    check_range(y, model.power, folds)
    columns = SharedColumns(task, centred=model.intercept)
    # scikit-learn takes the mean loss, so a fold's penalty is alpha times its total weight.
    fold_weights = folds.train_tally(columns.data.codes, 1, task.weight)[:, 0]
    objective = newton_objective(
        task,
        loss=TWEEDIE,
        targets=y[None],
        penalties=model.alpha * fold_weights,
        constant=model.intercept,
        power=model.power,
    )
    fittable = folds.trains_on_any(columns.data.weight * y > 0) & columns.sound_folds
    link = {"predict": np.exp}
    return NewtonSubsets(task, [NewtonPart(columns.data, objective)], link, fittable)
