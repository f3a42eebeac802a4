"""The record of which folds the engines solved, and why any others are refitted."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastcv.arrays import Array, BoolArray, FloatArray
from fastcv.models.contract import Status
from fastcv.routes import RouteName
from fastcv.runner.execute.solutions import FoldSolutions
from fastcv.runner.plan.groups import Group
from fastcv.runner.plan.plan import Plan

DECLINED = -1
"""In `Coverage.status`, beside the engines' own values: refit the estimator as it was given."""
REFITTED = -2
"""Likewise: it has been refitted to convergence, as that was quicker."""

_DOUBTED_STEPS = (
    "a step in front of the model meets a special case in a fold, such as an unseen category, a "
    "constant column or a tie"
)
_DOUBTED_FIT = (
    "the {} engine can't prove its tolerance on a fold, as with a tie, a row that alone decides a "
    "coefficient, or nearly collinear columns"
)


@dataclass(frozen=True)
class Coverage:
    """What the engines did with each candidate and fold."""

    status: Array
    """(candidates, folds) of `Status`, `DECLINED` or `REFITTED`."""
    seconds: FloatArray
    """(candidates,): each one's share of its engine's time."""
    engine: str
    """The names of the engines that ran, or "refit" if none did."""
    reason: str | None
    """Why folds are refitted, if that is not just to rescue a few."""
    why_rescued: str | None = None
    """Why the engines left those few, if they left any."""
    routes: tuple[RouteName, ...] = ()
    """The route that finished each group, for those that were not declined."""
    solutions: FoldSolutions | None = None
    """The engines' coefficients, if fitted estimators are wanted."""

    @property
    def rescued(self) -> BoolArray:
        """(candidates, folds): where an engine ran, but could not vouch for the fold."""
        return (self.status > int(Status.SOLVED)) & (self.engine != "refit")

    @property
    def to_convergence(self) -> BoolArray:
        """(candidates, folds): where a refit is run to convergence, and not as it was given."""
        return (self.status != DECLINED) & (self.status != int(Status.NO_OPTIMUM))


def ran_on_engines(plan: Plan, coverage: Coverage) -> bool:
    """Return whether engines solved every candidate, apart from a few rescued folds."""
    return bool(plan.groups) and coverage.reason is None


def causes_of_rescues(
    plan: Plan, group: Group, status: Array, doubted_steps: BoolArray
) -> list[str]:
    """Return sentences that tell the user why the engine left folds of this group to refits.

    `status` is (the group's candidates, folds), and `doubted_steps` marks the folds in which a step
    met a special case. Each fold is put down to the first cause that applies to it.
    """
    unexplained = status.any(axis=0)
    if not unexplained.any():
        return []
    folds = plan.request.folds
    target = group.target
    weight = group.recipe.weight
    folds_by_cause = {}
    if target.n_classes:
        has_all_classes = folds.trains_on_all(target.values, target.n_classes)
        folds_by_cause["a fold's training rows lack a class"] = ~has_all_classes
    if weight is not None:
        folds_by_cause["a fold's training rows have no weight"] = ~folds.trains_on_any(weight > 0)
    has_no_optimum = np.any(status == Status.NO_OPTIMUM, axis=0)
    folds_by_cause["a fold has no unique finite optimum"] = has_no_optimum
    folds_by_cause[_DOUBTED_STEPS] = doubted_steps

    causes = []
    for cause, applies in folds_by_cause.items():
        if (unexplained & applies).any():
            causes.append(cause)
        unexplained &= ~applies
    if unexplained.any():
        causes.append(_DOUBTED_FIT.format(group.recipe.models[0].engine))
    return causes
