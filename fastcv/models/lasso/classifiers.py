"""Solves L1 logistic regression and the squared hinge, each class against the rest."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fastcv.arrays import indices
from fastcv.compat.versions import BALANCED_COUNTS_WEIGHTS
from fastcv.errors import Declined, NeedsConvergedRefit
from fastcv.fold_stats.linear import Coefficients
from fastcv.fold_stats.scales import fold_scales
from fastcv.models.class_weights import FoldWeights
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.lasso.from_rows import solve_from_rows
from fastcv.models.lasso.kernels.newton import HINGE, LOGISTIC
from fastcv.models.lasso.methods import solve_folds
from fastcv.models.lasso.objective import ElasticNetObjective
from fastcv.models.lasso.spec import SparseLogistic
from fastcv.models.links import LOGITS, SCORES


def solve_logistic(task: Task[SparseLogistic]) -> Iterator[Batch]:
    """Yield one batch with the held-out logits of two classes, (candidates, held-out rows)."""
    batch = _solve_one_against_rest(task, LOGISTIC, free_intercept=task.models[0].free_intercept)
    yield replace(batch, values=batch.values[..., 0], link=LOGITS)


def solve_hinge(task: Task) -> Iterator[Batch]:
    """Yield one batch with the held-out scores of `LinearSVC`, whose intercept is penalised.

    Its models need a `C`, an `l1_ratio`, an `intercept_scaling` and a `class_weight`, as
    `SparseLogistic` has.
    """
    yield _solve_one_against_rest(task, HINGE, free_intercept=False)


def _solve_one_against_rest(task: Task, loss: int, *, free_intercept: bool) -> Batch:
    """Return the batch of all folds, whose values are (candidates, held-out rows, classes).

    Two classes have a single column, which is the second's. A fold that can't be solved has NaN,
    and scikit-learn refits it.
    """
    if task.n_classes < 2:
        raise Declined("y has only one class")
    candidates = indices(len(task.models))
    folds = indices(len(task.folds))
    positive_classes = range(task.n_classes) if task.n_classes > 2 else [1]
    if task.maps and task.n_classes > 2:
        task = replace(task, maps=task.maps.remembering())
    scores_by_class = []
    coefficients_by_class = []
    for positive in positive_classes:
        objective = _objective(task, positive, loss, free_intercept=free_intercept)
        scores = np.full((len(candidates), len(task.folds.test_sets.rows)), np.nan)
        if loss == LOGISTIC:
            class_coefficients = solve_folds(task, objective, scores)
        else:  # the other methods need a smooth loss
            class_coefficients = solve_from_rows(task, objective, folds, scores)
        scores_by_class.append(scores)
        if class_coefficients is not None:
            coefficients_by_class.append(class_coefficients)

    coefficients = None
    if coefficients_by_class:
        centre = coefficients_by_class[0].centre
        coefficients = Coefficients.side_by_side(coefficients_by_class, centre)
    return Batch(
        candidates=candidates,
        folds=folds,
        values=np.stack(scores_by_class, axis=2),
        link=SCORES,
        status=np.full((len(candidates), len(folds)), Status.SOLVED),  # a NaN is still refitted
        coefficients=coefficients,
    )


def _objective(
    task: Task, positive: int, loss: int, *, free_intercept: bool
) -> ElasticNetObjective:
    """Return the objective that tells the class number `positive` from all others."""
    model = task.models[0]
    # With more than two classes, liblinear applies only the positive class's weight.
    only = positive if task.n_classes > 2 else None
    weights = FoldWeights(task, model.class_weight, by_weight=BALANCED_COUNTS_WEIGHTS, only=only)
    if not weights.fittable.any():
        raise NeedsConvergedRefit(
            "in every fold, the training rows lack a class or give it no weight"
        )
    penalties = [
        (candidate.l1_ratio / candidate.C, (1 - candidate.l1_ratio) / candidate.C)
        for candidate in task.models
    ]
    return ElasticNetObjective(
        loss=loss,
        target=np.where(task.target == positive, 1.0, -1.0),
        weights=weights,
        penalties=np.array(penalties),
        intercept_scaling=model.intercept_scaling,
        free_intercept=free_intercept,
        rtol=task.rtol,
        scales=fold_scales(task.rows, task.scaler, task.folds),
    )
