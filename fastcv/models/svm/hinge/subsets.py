"""`LinearSVC` on subsets of the columns, with each class against the rest."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fastcv.compat.versions import BALANCED_COUNTS_WEIGHTS
from fastcv.errors import Declined
from fastcv.models.class_weights import FoldWeights
from fastcv.models.contract import Task
from fastcv.models.links import SCORES
from fastcv.models.subsets.columns import SharedColumns
from fastcv.models.subsets.kernels.newton import SQUARED_HINGE
from fastcv.models.subsets.newton import NewtonPart, NewtonSubsets, newton_objective
from fastcv.models.svm.linear import SquaredHinge


def hinge_subsets(task: Task[SquaredHinge]) -> NewtonSubsets:
    """Return the solver of each class's decision values. Two classes have only the second's."""
    if task.n_classes < 2:
        raise Declined("y has only one class")
    model = task.models[0]
    columns = SharedColumns(task, centred=False)  # the intercept is penalised
    fittable = columns.sound_folds
    is_multiclass = task.n_classes > 2
    positives = range(task.n_classes) if is_multiclass else [1]
    if is_multiclass:  # a label then depends on every class's value, and not on the sign of one
        task = replace(task, wants_only_labels=False)
    parts = []
    for positive in positives:
        # With more than two classes, liblinear applies only the positive class's weight.
        only = positive if is_multiclass else None
        weights = FoldWeights(task, model.class_weight, BALANCED_COUNTS_WEIGHTS, only)
        objective = newton_objective(
            task,
            loss=SQUARED_HINGE,
            targets=np.where(task.target == positive, 1.0, -1.0)[None],
            penalties=np.array([1 / model.C]),
            constant=model.intercept_scaling,
            intercept_share=1.0,
        )
        parts.append(NewtonPart(columns.weighted(weights), objective))
        fittable = fittable & weights.fittable
    return NewtonSubsets(task, parts, SCORES, fittable)
