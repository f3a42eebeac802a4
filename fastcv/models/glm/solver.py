"""Runs the cascade for each of the logistic regressions that a multiclass strategy fits."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
from scipy import sparse
from sklearn.utils.class_weight import compute_class_weight

from fastcv.arrays import BoolArray, IntArray, indices, unit_weights
from fastcv.blocks.progress import Progress
from fastcv.blocks.rows import Rows
from fastcv.compat.versions import BALANCED_COUNTS_WEIGHTS
from fastcv.errors import Declined
from fastcv.fold_stats.linear import Coefficients
from fastcv.fold_stats.moments import robust_centre
from fastcv.fold_stats.scales import FoldScales, fold_scales
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.glm import path, wide
from fastcv.models.glm.path import Labels, Outcome
from fastcv.models.glm.spec import Logistic
from fastcv.models.glm.strategies import Strategy, strategy_of


def solve(task: Task) -> Iterator[Batch]:
    order = np.argsort([model.C for model in task.models])
    models, rows, folds = [task.models[i] for i in order], task.rows, task.folds
    if task.n_classes < 2:
        raise Declined("y has only one class")
    strategy = strategy_of(models[0], task.n_classes)
    scales, solver = fold_scales(rows, task.scaler, folds), path.solve_path
    if rows.n_columns > rows.n_rows and scales is not None:
        solver = wide.solve_path
    elif rows.n_columns > rows.n_rows:
        task = _in_row_space(task, models[-1])
    progress, n_fits = task.progress, len(strategy.codes)
    task = task if n_fits == 1 else replace(task, progress=Progress(0))
    fittable = folds.trains_on_all(task.target, task.n_classes)

    def fit(codes: IntArray) -> Generator[Outcome, None, None]:
        if codes.min() == codes.max():  # an output code that is the same for every class
            yield from [_constant(task, 2.0 * codes[0] - 1.0, fittable)] * len(models)
            return
        groups = _labels(task, strategy, codes, scales, fittable)
        paths = zip(*(solver(task, labels, models) for labels in groups), strict=True)
        yield from (_merged(task, groups, outcomes) for outcomes in paths)

    fits = [fit(codes) for codes in strategy.codes]
    for candidate in order:
        outcomes = []
        for one in fits:
            outcomes.append(next(one))
            if candidate == order[-1]:
                one.close()  # frees what it holds for each row
            progress.advance(len(folds) // n_fits if n_fits > 1 else 0)
        logits, status, influence, coefs = _joined(task, outcomes) if n_fits > 1 else outcomes[0]
        cells = np.array([candidate]), indices(len(folds))
        yield Batch(*cells, logits[None], strategy.link, status[None], influence, None, coefs)


def _constant(task: Task, logit: float, fittable: BoolArray) -> Outcome:
    folds, p = task.folds, task.rows.n_columns
    coefs = np.broadcast_to(np.append(np.zeros(p), logit), (1, len(folds), 1, p + 1))
    wanted = Coefficients(np.zeros(p), coefs) if task.wants_coefficients else None
    logits = np.full(len(folds.tests.rows), logit)
    return Outcome(logits, Status.RESCUE * ~fittable, np.zeros(len(folds)), wanted)


def _joined(task: Task, outcomes: Sequence[Outcome]) -> Outcome:
    """A strategy's fits, side by side."""
    logits, status, influence, parts = zip(*outcomes, strict=True)
    coefs = parts[0] and Coefficients.side_by_side(parts, robust_centre(task.rows, task.weight))
    return Outcome(np.column_stack(logits), np.max(status, 0), reduce(np.maximum, influence), coefs)


def _in_row_space(task: Task, loosest: Logistic) -> Task:
    """With one penalty for all columns, one rotation serves every fold."""
    rows, weight = task.rows, task.weight
    looseness = np.inf  # for dense data, one exact QR costs nothing to speak of
    if sparse.issparse(rows.X):
        heaviest = rows.n_rows if loosest.class_weight else 1.0
        looseness = loosest.C * heaviest * (1.0 if weight is None else weight.max()) / task.rtol
    rotated = wide.row_space(wide.centred(rows, weight, loosest), weight, looseness)
    return replace(task, rows=Rows(rotated, rows.workers))


def _labels(
    task: Task, strategy: Strategy, codes: IntArray, scales: FoldScales | None, fittable: BoolArray
) -> list[Labels]:
    """One fit's labels and weights: several, each for some of the folds, if that is faster."""
    model, scaler, n_classes = task.models[0], task.scaler, int(codes.max()) + 1
    included, own_codes, given = unit_weights(task.rows.n_rows), task.target, task.weight
    weight = included if given is None else given
    if not np.array_equal(codes, indices(len(codes))):
        included = (codes >= 0)[task.target].astype(np.float64)
        own_codes, weight = np.maximum(codes, 0)[task.target], included * weight
    if model.scaler_inside and scaler is not None and codes.min() < 0:
        scales = fold_scales(task.rows, replace(scaler, weight=included), task.folds)
    if given is not None and not np.bincount(own_codes, weight, n_classes).all():
        raise Declined("a class has no weight")
    labels = Labels(own_codes, n_classes, weight, None, scales, fittable)
    if model.class_weight == "balanced":
        return path.balanced(task, labels, weight if BALANCED_COUNTS_WEIGHTS else included)
    if model.class_weight:
        names = task.classes if strategy.labels is None else strategy.labels
        try:
            factors = compute_class_weight(model.class_weight, classes=names, y=names)
        except (TypeError, ValueError) as error:
            raise Declined(str(error)) from error
        if not (factors > 0).all():
            raise Declined("a class has no weight")
        return [replace(labels, weight=weight * factors[own_codes])]
    return [labels]


def _merged(task: Task, groups: Sequence[Labels], outcomes: Sequence[Outcome]) -> Outcome:
    merged = outcomes[0]
    for labels, outcome in zip(groups[1:], outcomes[1:], strict=True):
        own, own_rows = labels.fittable, task.folds.tests.spread(labels.fittable)
        merged.logits[own_rows], merged.status[own] = outcome.logits[own_rows], outcome.status[own]
        merged.influence[own] = outcome.influence[own]
    return merged
