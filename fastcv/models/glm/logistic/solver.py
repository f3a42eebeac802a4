"""Runs the cascade for each of the logistic regressions that a multiclass strategy fits."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from fastcv.arrays import BoolArray, IntArray
from fastcv.blocks.progress import Progress
from fastcv.errors import Declined, warn
from fastcv.fold_stats.linear import Coefficients
from fastcv.fold_stats.moments import robust_centre
from fastcv.fold_stats.scales import fold_scales
from fastcv.models.contract import Batch, Status, Task
from fastcv.models.glm.base import NoBase
from fastcv.models.glm.logistic.objectives import objectives
from fastcv.models.glm.logistic.spec import Logistic
from fastcv.models.glm.logistic.strategies import strategy_of
from fastcv.models.glm.path import Objective, Outcome
from fastcv.models.glm.ways import Ways


def solve(task: Task) -> Iterator[Batch]:
    order = np.argsort([model.C for model in task.models])
    models = [task.models[i] for i in order]
    rows = task.rows
    folds = task.folds
    if task.n_classes < 2:
        raise Declined("y has only one class")
    strategy = strategy_of(models[0], task.n_classes)
    scales = fold_scales(rows, task.scaler, folds)
    loosest = models[-1]
    heaviest = rows.n_rows if loosest.class_weight else 1.0
    heaviest *= 1.0 if task.weight is None else task.weight.max()
    progress = task.progress
    n_fits = len(strategy.codes)
    if n_fits > 1:
        task = replace(task, progress=Progress(0), wants_only_labels=False, starts=None)
    ways = Ways(task, loosest.on_intercept, loosest.C * heaviest / task.rtol)
    fittable = folds.trains_on_all(task.target, task.n_classes)

    def fit(codes: IntArray) -> Generator[Outcome, None, None]:
        if codes.min() == codes.max():  # an output code that is the same for every class
            yield from [_constant(task, 2.0 * codes[0] - 1.0, fittable)] * len(models)
            return
        groups = objectives(task, codes, strategy.labels, scales, fittable)
        paths = [ways.solve_path(one, [1 / float(m.C) for m in models]) for one in groups]
        for model in models:
            try:
                yield _merged(task, groups, [next(one) for one in paths])
            except NoBase as error:
                raise _explained(model) from error

    fits = [fit(codes) for codes in strategy.codes]
    for candidate in order:
        outcomes = []
        for one in fits:
            outcomes.append(next(one))
            if candidate == order[-1]:
                one.close()  # frees what it holds for each row
            progress.advance(len(folds) // n_fits if n_fits > 1 else 0)
        outcome = _joined(task, outcomes) if n_fits > 1 else outcomes[0]
        yield outcome.batch(candidate, strategy.link)


def _explained(model: Logistic) -> Declined:
    if model.penalised:
        return Declined("the problem is too ill-conditioned to vouch for; try a smaller C")
    reason = "with no penalty there is no unique finite optimum, as the classes are separable or "
    reason += "the columns nearly collinear"
    warn(
        f"Logistic regression: {reason}. Each fold is refitted with the estimator as given, "
        "so the result depends on where its solver stops. A finite C cures this."
    )
    return Declined(reason)


def _constant(task: Task, logit: float, fittable: BoolArray) -> Outcome:
    folds = task.folds
    p = task.rows.n_columns
    coefs = np.broadcast_to(np.append(np.zeros(p), logit), (1, len(folds), 1, p + 1))
    wanted = Coefficients(np.zeros(p), coefs) if task.wants_coefficients else None
    logits = np.full(len(folds.tests.rows), logit)
    return Outcome(logits, Status.RESCUE * ~fittable, np.zeros(len(folds)), wanted)


def _joined(task: Task, outcomes: Sequence[Outcome]) -> Outcome:
    """A strategy's fits, side by side."""
    logits, status, risk, parts, *_ = zip(*outcomes, strict=True)
    coefs = parts[0] and Coefficients.side_by_side(parts, robust_centre(task.rows, task.weight))
    return Outcome(np.column_stack(logits), np.max(status, 0), reduce(np.maximum, risk), coefs)


def _merged(task: Task, groups: Sequence[Objective], outcomes: Sequence[Outcome]) -> Outcome:
    merged = outcomes[0]
    for group, outcome in zip(groups[1:], outcomes[1:], strict=True):
        own = group.fittable
        own_rows = task.folds.tests.spread(group.fittable)
        merged.predictors[own_rows] = outcome.predictors[own_rows]
        merged.status[own] = outcome.status[own]
        merged.risk[own] = outcome.risk[own]
    return merged
