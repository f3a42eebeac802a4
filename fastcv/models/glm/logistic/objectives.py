"""Builds the objective of one logistic fit: its targets, its weights and its class weights."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray, indices, unit_weights
from fastcv.compat.versions import BALANCED_COUNTS_WEIGHTS
from fastcv.errors import Declined, warn
from fastcv.fold_stats.scales import FoldScales, fold_scales
from fastcv.folds.folds import Folds
from fastcv.models.class_weights import class_factors
from fastcv.models.contract import Task
from fastcv.models.glm.logistic.losses import BinaryLoss, SoftmaxLoss
from fastcv.models.glm.logistic.spec import Logistic
from fastcv.models.glm.objective import GlmObjective

# A fold's sums are those of all rows less its own, so a class must keep this share of its weight
# to stand clear of rounding.
_MIN_CLASS_SHARE = 1e-6


def objectives(
    task: Task[Logistic],
    codes: IntArray,
    labels: Array | None,
    scales: FoldScales | None,
    fittable: BoolArray,
) -> list[GlmObjective]:
    """Return the objective of one fit, or several that each cover some folds if that is faster.

    `codes` has the fit's number for each class of y, or −1 for a class that it leaves out.
    `labels` is what a `class_weight` dict calls those numbers, unless they are y's own classes.
    """
    model = task.models[0]
    n_classes = int(codes.max()) + 1
    row_codes = task.target
    included = unit_weights(task.rows.n_rows)
    weight = included if task.weight is None else task.weight
    if not np.array_equal(codes, indices(len(codes))):
        row_codes = np.maximum(codes, 0)[task.target]
        included = (codes >= 0)[task.target].astype(np.float64)
        weight = included * weight
    if model.scaler_inside and task.scaler is not None and codes.min() < 0:
        scales = fold_scales(task.rows, replace(task.scaler, weight=included), task.folds)
    if task.weight is not None and not np.bincount(row_codes, weight, minlength=n_classes).all():
        raise Declined("a class has no weight")

    objective = GlmObjective(
        loss=SoftmaxLoss,
        target=row_codes,
        weight=weight,
        intercept_penalty=model.intercept_penalty,
        scales=scales,
        fittable=fittable,
        n_predictors=n_classes,
    )
    if n_classes == 2:
        target = row_codes.astype(np.float64)
        objective = replace(objective, loss=BinaryLoss, target=target, n_predictors=1)
    if model.class_weight == "balanced":
        counts = weight if BALANCED_COUNTS_WEIGHTS else included
        return _balanced(task, objective, row_codes, counts)
    if model.class_weight:
        factors = class_factors(model.class_weight, task.classes if labels is None else labels)
        return [replace(objective, weight=weight * factors[row_codes])]
    return [objective]


def _balanced(
    task: Task[Logistic], objective: GlmObjective, row_codes: IntArray, counts: FloatArray
) -> list[GlmObjective]:
    """Return objectives in which the classes weigh the same in each training fold.

    `counts` is what each row adds to its class's total. Under binary leave-one-out the factors may
    depend only on the held-out row's class. Each class then gets an objective with fixed weights,
    so that the closed forms of leave-one-out still apply. A fold in which a class has next to no
    weight is left to scikit-learn, with a warning.
    """
    folds = task.folds
    n_classes = max(2, objective.n_predictors)
    fold_totals = folds.train_tally(row_codes, n_classes, counts)
    totals = np.bincount(row_codes, counts)
    fittable = objective.fittable & (fold_totals > _MIN_CLASS_SHARE * totals).all(axis=1)
    n_lacking = np.count_nonzero(objective.fittable & ~fittable)
    if n_lacking:
        warn(f"In {n_lacking} training folds a class has next to no weight, and can't be balanced.")
    fold_factors = class_factors("balanced", classes=None, totals=fold_totals)

    leaves_one_out = folds.complementary and folds.test_sets.single_rows
    if n_classes == 2 and leaves_one_out and not task.wants_coefficients:
        by_class = []
        for group in _folds_with_equal_factors(folds, row_codes, counts, fittable):
            first_fold = group.argmax()
            weight = objective.weight * fold_factors[first_fold][row_codes]
            by_class.append(
                replace(objective, weight=weight, fittable=group, base_is_full_fit=False)
            )
        if by_class:
            return by_class

    factors = class_factors("balanced", classes=None, totals=totals)
    weight = objective.weight * factors[row_codes]
    return [replace(objective, weight=weight, factors=fold_factors / factors, fittable=fittable)]


def _folds_with_equal_factors(
    folds: Folds, row_codes: IntArray, counts: FloatArray, fittable: BoolArray
) -> list[BoolArray]:
    """Group the fittable folds of binary leave-one-out by their held-out row's class.

    Rows that count for nothing form a third group. Each group is a mask over the folds. The list
    is empty if the rows of a class differ in their counts, as their folds' factors then do too.
    """
    held_out_counts = counts[folds.test_sets.rows]
    held_out_codes = np.where(held_out_counts > 0, row_codes[folds.test_sets.rows], -1)
    groups = []
    for code in (-1, 0, 1):
        group = fittable & (held_out_codes == code)
        if not group.any():
            continue
        if np.ptp(held_out_counts[group]) != 0:
            return []
        groups.append(group)
    return groups
