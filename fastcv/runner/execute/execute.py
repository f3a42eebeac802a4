"""The executor: hands a consumer each fold's results, from engines and from refits alike."""

from __future__ import annotations

import math

import numpy as np

from fastcv.arrays import Array, indices
from fastcv.blocks.progress import Progress, show_progress
from fastcv.errors import BadData, Declined, NeedsConvergedRefit, warn
from fastcv.models.contract import Status
from fastcv.runner.execute.coverage import DECLINED, Coverage
from fastcv.runner.execute.fold_estimators import FoldEstimators
from fastcv.runner.execute.group_run import Consumer, GroupRun
from fastcv.runner.execute.remaining import refit_remaining
from fastcv.runner.execute.shared_counts import sharing_counts
from fastcv.runner.execute.solutions import FoldSolutions
from fastcv.runner.execute.step_cache import StepCache
from fastcv.runner.plan.groups import Group
from fastcv.runner.plan.plan import Plan, check_refits_allowed


def execute(plan: Plan, consume: Consumer) -> Coverage:
    """Solve each group, refit all that is left, and pass every result to `consume`.

    Returns the record of which folds were solved how.
    """
    plan = sharing_counts(plan)
    request = plan.request
    with show_progress(math.prod(request.shape), request.options.progress) as progress:
        coverage = _run_groups(plan, consume, progress)
        n_unsolved = int(np.count_nonzero(coverage.status))  # SOLVED is 0
        progress.set_done(coverage.status.size - n_unsolved)
        if plan.needs.why_estimators and n_unsolved < coverage.status.size:
            progress.set_done(0)
            estimators = FoldEstimators(plan, coverage)
            for result in estimators.results(indices(coverage.status.size), plan.needs):
                progress.advance(1)
                consume(result)
        elif n_unsolved:
            for result in refit_remaining(plan, coverage):
                progress.advance(1)
                consume(result)
    return coverage


def _run_groups(plan: Plan, consume: Consumer, progress: Progress) -> Coverage:
    """Take each group along its routes, and return what became of every candidate and fold."""
    status = np.full(plan.request.shape, DECLINED, np.int8)
    seconds = np.zeros(len(status))
    step_cache = StepCache()
    reason = plan.reason
    engines = list(plan.engines)
    routes = []
    causes: list[str] = []
    solutions = FoldSolutions(plan.request.shape) if plan.needs.wants_estimators else None
    for group in plan.groups:
        try:
            report = GroupRun(plan, group, consume, progress, status, step_cache, solutions).run()
        except Declined as declined:
            _leave_to_refits(plan, group, declined, status)
            reason = reason or str(declined)
            continue
        routes.append(report.route)
        reason = reason or report.why_refitted
        causes += report.causes_of_rescues
        if report.engine_seconds is not None:
            engines.append(group.recipe.models[0].engine)
            seconds[group.candidates] = report.engine_seconds / len(group.candidates)

    _warn_of_folds_with_no_optimum(status)
    engine = ", ".join(dict.fromkeys(engines)) or "refit"
    why_rescued = "; ".join(dict.fromkeys(causes)) or None
    if plan.groups and not reason and status.all():  # SOLVED is 0
        reason = f"the {engine} engine could not vouch for any fold: {why_rescued}"
    return Coverage(
        status=status,
        seconds=seconds,
        engine=engine,
        reason=reason,
        why_rescued=why_rescued,
        routes=tuple(routes),
        solutions=solutions,
    )


def _leave_to_refits(plan: Plan, group: Group, declined: Declined, status: Array) -> None:
    """Mark all folds of a declined group in `status`, to be refitted.

    Raises `ValueError` if the data would make every refit of the call fail, and `NoFastPathError`
    if the caller has ruled refits out.
    """
    request = plan.request
    has_all_candidates = len(group.candidates) == len(request.candidates)
    if isinstance(declined, BadData) and has_all_candidates and request.folds.complementary:
        raise ValueError(str(declined)) from None
    check_refits_allowed(request, str(declined))
    if isinstance(declined, NeedsConvergedRefit):
        status[group.candidates] = Status.RESCUE
    else:
        status[group.candidates] = DECLINED


def _warn_of_folds_with_no_optimum(status: Array) -> None:
    count = np.count_nonzero(status == int(Status.NO_OPTIMUM))
    if count:
        warn(
            f"With no penalty, {count} of {status.size} training folds have no unique finite "
            "optimum, as their classes are separable or their columns collinear. They are "
            "refitted with the estimator as given, so their results depend on where its solver "
            "stops. A penalty cures this."
        )
