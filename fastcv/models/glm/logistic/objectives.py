"""One logistic fit's targets and weights, with its class weights, as the cascade takes them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from fastcv.arrays import Array, BoolArray, IntArray, indices, unit_weights
from fastcv.compat.versions import BALANCED_COUNTS_WEIGHTS
from fastcv.errors import Declined, warn
from fastcv.fold_stats.scales import FoldScales, fold_scales
from fastcv.models.class_weights import balancing, class_factors
from fastcv.models.contract import Task
from fastcv.models.glm.logistic.losses import Binary, Softmax
from fastcv.models.glm.path import Objective


def objectives(
    task: Task, codes: IntArray, names: Array | None, scales: FoldScales | None, fittable: BoolArray
) -> list[Objective]:
    """Several, each for some of the folds, if that is faster. See `Strategy` for the codes."""
    model = task.models[0]
    scaler = task.scaler
    n_classes = int(codes.max()) + 1
    included = unit_weights(task.rows.n_rows)
    own_codes = task.target
    given = task.weight
    weight = included if given is None else given
    if not np.array_equal(codes, indices(len(codes))):
        included = (codes >= 0)[task.target].astype(np.float64)
        own_codes = np.maximum(codes, 0)[task.target]
        weight = included * weight
    if model.scaler_inside and scaler is not None and codes.min() < 0:
        scales = fold_scales(task.rows, replace(scaler, weight=included), task.folds)
    if given is not None and not np.bincount(own_codes, weight, n_classes).all():
        raise Declined("a class has no weight")
    plain = Objective(Softmax, own_codes, weight, model.on_intercept, scales, fittable, n_classes)
    if n_classes == 2:
        plain = replace(plain, loss=Binary, target=own_codes.astype(np.float64), n_predictors=1)
    if model.class_weight == "balanced":
        return _balanced(task, plain, own_codes, weight if BALANCED_COUNTS_WEIGHTS else included)
    if model.class_weight:
        factors = class_factors(model.class_weight, task.classes if names is None else names)
        return [replace(plain, weight=weight * factors[own_codes])]
    return [plain]


def _balanced(task: Task, plain: Objective, codes: Array, counted: Array) -> list[Objective]:
    """Objectives whose classes weigh the same in each training fold, by their `counted` weight.

    Under binary leave-one-out the weights may depend only on the held-out row's class. Each class
    then gets a base of its own, which keeps the first two tiers.
    """
    folds = task.folds
    n_classes = max(2, plain.n_predictors)
    totals = folds.train_tally(codes, n_classes, counted)
    overall = np.bincount(codes, counted)
    # A fold starts from all rows less its own, so what is left must stand clear of rounding.
    fittable = plain.fittable & (totals > 1e-6 * overall).all(axis=1)
    by_fold = balancing(totals)
    if lacking := np.count_nonzero(plain.fittable & ~fittable):
        warn(f"In {lacking} training folds a class has next to no weight, and can't be balanced.")
    one_out = folds.complementary and folds.tests.single_rows
    if n_classes == 2 and one_out and not task.wants_coefficients:
        held_out = folds.tests.rows
        kinds = np.where(counted[held_out] > 0, codes[held_out], -1)
        groups = [group for kind in (-1, 0, 1) if (group := fittable & (kinds == kind)).any()]
        if groups and all(np.ptp(counted[held_out[group]]) == 0 for group in groups):
            weights = (plain.weight * by_fold[group.argmax()][codes] for group in groups)
            pairs = zip(weights, groups, strict=True)
            return [
                replace(plain, weight=w, fittable=own, has_whole_base=False) for w, own in pairs
            ]
    weight = plain.weight * balancing(overall)[codes]
    factors = by_fold / balancing(overall)
    return [replace(plain, weight=weight, factors=factors, fittable=fittable)]
