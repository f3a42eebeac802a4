"""Logistic regression on subsets of the columns."""

from __future__ import annotations

import numpy as np

from fastcv.arrays import indices
from fastcv.compat.versions import BALANCED_COUNTS_WEIGHTS
from fastcv.errors import Declined
from fastcv.models.class_weights import FoldWeights
from fastcv.models.contract import Task
from fastcv.models.glm.logistic.spec import Logistic
from fastcv.models.links import LOGITS
from fastcv.models.subsets.columns import SharedColumns
from fastcv.models.subsets.kernels.newton import LOGISTIC, SOFTMAX
from fastcv.models.subsets.newton import NewtonPart, NewtonSubsets, newton_objective


def logistic_subsets(task: Task[Logistic]) -> NewtonSubsets:
    """Return the solver of one logit for two classes, or of a softmax for more."""
    if task.n_classes < 2:
        raise Declined("y has only one class")
    model = task.models[0]
    columns = SharedColumns(task, centred=model.intercept and not model.liblinear)
    weights = FoldWeights(task, model.class_weight, by_weight=BALANCED_COUNTS_WEIGHTS)
    indicators = task.target == indices(task.n_classes)[:, None]
    is_binary = task.n_classes == 2
    objective = newton_objective(
        task,
        loss=LOGISTIC if is_binary else SOFTMAX,
        targets=indicators[1:] if is_binary else indicators,
        penalties=np.array([1 / model.C]),
        constant=model.intercept,
        intercept_share=model.liblinear_penalty,
    )
    parts = [NewtonPart(columns.weighted(weights), objective)]
    return NewtonSubsets(task, parts, LOGITS, weights.fittable & columns.sound_folds)
