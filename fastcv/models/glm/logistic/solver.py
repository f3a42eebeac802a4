"""Solves each of the logistic regressions that a multiclass strategy fits, and joins them.

Each such regression is a *part*: softmax has one, and one-vs-rest has one for each class.
"""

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
from fastcv.models.glm.objective import GlmObjective
from fastcv.models.glm.outcome import GlmOutcome
from fastcv.models.glm.ways import RouteSolver


def solve(task: Task[Logistic]) -> Iterator[Batch]:
    """Yield all folds' held-out logits for each C, the smallest first.

    A candidate is yielded only once all of its parts, which are the strategy's fits, are solved.
    """
    if task.n_classes < 2:
        raise Declined("y has only one class")
    order = np.argsort([model.C for model in task.models])
    models = [task.models[candidate] for candidate in order]
    strengths = [1 / float(model.C) for model in models]
    strategy = strategy_of(models[0], task.n_classes)
    n_parts = len(strategy.codes)
    progress = task.progress
    if n_parts > 1:  # progress is counted below, and no part's own labels are the strategy's
        task = replace(task, progress=Progress(0), wants_only_labels=False, shared_optima=None)
    solver = RouteSolver(
        task,
        intercept_penalty=models[0].intercept_penalty,
        looseness=_looseness(task, weakest=models[-1]),
        n_parts=n_parts,
    )
    scales = fold_scales(task.rows, task.scaler, task.folds)
    fittable = task.folds.trains_on_all(task.target, task.n_classes)

    def solve_part(codes: IntArray) -> Generator[GlmOutcome, None, None]:
        """Yield one part's outcome for each model. `codes` has its label for each class."""
        if codes.min() == codes.max():  # an output code that is the same for every class
            constant = _constant_outcome(task, logit=2.0 * codes[0] - 1.0, fittable=fittable)
            yield from [constant] * len(models)
            return
        groups = objectives(task, codes, strategy.labels, scales, fittable)
        paths = [solver.solve_path(objective, strengths) for objective in groups]
        for model in models:
            try:
                yield _merge_folds(task, groups, [next(path) for path in paths])
            except NoBase as error:
                raise _explain_missing_optimum(model) from error

    parts = [solve_part(codes) for codes in strategy.codes]
    for candidate in order:
        outcomes = []
        for part in parts:
            outcomes.append(next(part))
            if candidate == order[-1]:
                part.close()  # frees what it holds for each row
            if n_parts > 1:
                progress.advance(len(task.folds) // n_parts)
        yield _join_parts(task, outcomes).as_batch(candidate, strategy.link)


def _looseness(task: Task[Logistic], weakest: Logistic) -> float:
    """Return a bound on any row's weight / (the weakest penalty's strength × `rtol`).

    On wide data, `wide.row_space` judges by it whether a jitter on XXᵀ could move a logit too far.
    """
    heaviest = 1.0
    if weakest.class_weight:
        heaviest *= task.rows.n_rows
    if task.weight is not None:
        heaviest *= task.weight.max()
    return weakest.C * heaviest / task.rtol


def _explain_missing_optimum(model: Logistic) -> Declined:
    """Return the error for a fit on all rows that has no provable optimum.

    Raising it has every fold refitted. With no penalty this also warns, as the refits' results then
    depend on where their solver stops.
    """
    if model.penalised:
        return Declined("the problem is too ill-conditioned to vouch for; try a smaller C")
    reason = (
        "with no penalty there is no unique finite optimum, as the classes are separable or "
        "the columns nearly collinear"
    )
    warn(
        f"Logistic regression: {reason}. Each fold is refitted with the estimator as given, "
        "so the result depends on where its solver stops. A finite C cures this."
    )
    return Declined(reason)


def _constant_outcome(task: Task[Logistic], logit: float, fittable: BoolArray) -> GlmOutcome:
    """Return the outcome of a part that gives every row the same logit.

    That stands for scikit-learn's constant predictor, where an output code is the same for all
    classes. Folds that are not `fittable` are marked for a refit.
    """
    folds = task.folds
    coefficients = None
    if task.wants_coefficients:
        zeros = np.zeros(task.rows.n_columns)
        values = np.broadcast_to(np.append(zeros, logit), (1, len(folds), 1, len(zeros) + 1))
        coefficients = Coefficients(zeros, values)
    return GlmOutcome(
        predictors=np.full(len(folds.test_sets.rows), logit),
        status=np.where(fittable, Status.SOLVED, Status.RESCUE),
        risk=np.zeros(len(folds)),
        coefficients=coefficients,
    )


def _join_parts(task: Task[Logistic], outcomes: Sequence[GlmOutcome]) -> GlmOutcome:
    """Return the parts' logits side by side, with each fold's worst status and largest risk."""
    if len(outcomes) == 1:
        return outcomes[0]
    coefficients = None
    each_part = [outcome.coefficients for outcome in outcomes if outcome.coefficients]
    if len(each_part) == len(outcomes):
        coefficients = Coefficients.side_by_side(each_part, robust_centre(task.rows, task.weight))
    return GlmOutcome(
        predictors=np.column_stack([outcome.predictors for outcome in outcomes]),
        status=np.max([outcome.status for outcome in outcomes], axis=0),
        risk=reduce(np.maximum, [outcome.risk for outcome in outcomes]),
        coefficients=coefficients,
    )


def _merge_folds(
    task: Task[Logistic], groups: Sequence[GlmObjective], outcomes: Sequence[GlmOutcome]
) -> GlmOutcome:
    """Return the first outcome, into which those of the other groups of folds are copied.

    There are several groups only for balanced class weights under binary leave-one-out.
    """
    merged = outcomes[0]
    for group, outcome in zip(groups[1:], outcomes[1:], strict=True):
        in_group = group.fittable
        held_out_in_group = task.folds.test_sets.spread(in_group)
        merged.predictors[held_out_in_group] = outcome.predictors[held_out_in_group]
        merged.status[in_group] = outcome.status[in_group]
        merged.risk[in_group] = outcome.risk[in_group]
    return merged
