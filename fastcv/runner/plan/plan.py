"""Plans a request: which candidates share an engine's run, and why any others are refitted."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sklearn.base import BaseEstimator

from fastcv.arrays import BoolArray
from fastcv.compat.versions import is_untested
from fastcv.errors import Declined, NoFastPathError
from fastcv.models.family import Model, Recipe
from fastcv.models.filling import Solution
from fastcv.models.recipes import read_recipe
from fastcv.preprocessing.stages import Opaque, having
from fastcv.runner.plan.chunked import check_runs_on_chunks, never_gather
from fastcv.runner.plan.groups import Group, group_candidates, job_of
from fastcv.runner.plan.needs import Needs
from fastcv.runner.plan.request import Request
from fastcv.runner.plan.searches import is_selector
from fastcv.runner.plan.sharing import find_shared_work, is_watched
from fastcv.runner.plan.text import solves_lone_candidate
from fastcv.tables import is_chunked

# A grid can have a reason of its own for each candidate.
_MAX_REASONS = 5


@dataclass(frozen=True)
class Choice:
    """What to fit on one fold."""

    estimator: BaseEstimator
    params: Mapping[str, Any]
    """To set on a copy of the estimator."""
    fit_params: Mapping[str, Any]
    converged: Mapping[str, Any] | None
    """The parameters that then make its solver converge, or None to fit it as it is."""
    solution: Solution | None = None
    """An engine's coefficients, which the model takes in place of running its solver."""


@dataclass(frozen=True)
class Plan:
    """A request with its candidates grouped for the engines. Any in no group are refitted."""

    request: Request
    needs: Needs
    groups: Sequence[Group] = ()
    reason: str | None = None
    """Why some candidates or all are refitted."""
    choices: Sequence[Choice] = ()
    """If given, each fold's own estimator, in place of the request's: a nested search's winner."""
    engines: Sequence[str] = ()
    """The names of the engines that made the choices."""
    worth_refitting: Callable[[BoolArray], BoolArray] | None = None
    """Picks among the (candidates, folds) that the engines leave. By default all are refitted."""
    solution_of: Callable[[int, int], Solution | None] | None = None
    """Gives an engine's solution for a candidate and a fold, once the engines have run."""

    def choice(self, candidate: int, fold: int, to_convergence: bool) -> Choice:
        """Return what to fit for a candidate on a fold: as given, or else `to_convergence`."""
        if self.choices:
            return self.choices[fold]
        return Choice(
            estimator=self.request.estimator,
            params=self.request.candidates[candidate],
            fit_params=self.request.fit_params,
            converged=self.recipe_of(candidate).converged if to_convergence else None,
            solution=self.solution_of(candidate, fold) if self.solution_of else None,
        )

    @property
    def models(self) -> list[Model]:
        """The first model of each group."""
        return [group.recipe.models[0] for group in self.groups]

    def group_of(self, candidate: int) -> Group:
        """Return the group that holds this candidate, which must be in one."""
        return next(group for group in self.groups if candidate in group.candidates)

    def recipe_of(self, candidate: int) -> Recipe:
        """Return the recipe of the candidate's whole group."""
        return self.group_of(candidate).recipe


def make_plan(request: Request, needs: Needs, trusted: bool = False) -> Plan:
    """Return the plan of a request. Nothing is solved yet, and Numba is not loaded.

    On a scikit-learn newer than any tested, each engine must first pass a trial against refits.
    `trusted` skips that, for the trial itself.
    Raises `NoFastPathError` if anything would be refitted under `engine="fast"`.
    """
    if needs.training:
        never_gather(request.X, "training scores are not worked out on its chunks")
    if request.target and set(needs.methods) - {"predict"}:
        job_of(request, request.target).require_room(request.target.n_classes)
    if request.options.engine == "refit":
        return Plan(request, needs, reason="engine='refit' was asked for")
    groups, reasons = group_candidates(request, needs)
    for group in list(groups):
        try:
            _check_group(request, group, trusted)
        except Declined as declined:
            groups.remove(group)
            reasons.append(str(declined))
    reasons += _leave_lone_candidates_to_refits(request, needs, groups)
    distinct_reasons = list(dict.fromkeys(reasons))[:_MAX_REASONS]
    reason = "; ".join(distinct_reasons) or None
    if not all(group.builds_estimators for group in groups):
        reason = reason or needs.why_estimators
    if reason:
        check_refits_allowed(request, reason)
    return Plan(request, needs, groups, reason)


def check_refits_allowed(request: Request, reason: str) -> None:
    """Raise `NoFastPathError` with the reason to refit, if the caller has ruled refits out."""
    if request.options.engine == "fast":
        raise NoFastPathError(reason)


def _check_group(request: Request, group: Group, trusted: bool) -> None:
    """Raise `Declined` if the group is beyond one of the limits that all engines share."""
    folds = request.folds
    stages = group.recipe.stages
    for stage in having(Opaque, stages):
        if is_watched(stage.step.estimator):
            raise Declined(f"{stage.step.title} has callbacks, which watch each fold's own fit")
    every_fold_tests = folds.test_sets.single_rows or folds.test_sets.sizes.all()
    if folds.has_empty_training or not every_fold_tests:
        raise Declined("a fold has no rows to train on or none to test")
    if is_chunked(request.X):
        check_runs_on_chunks(request.X, stages, folds)
    if is_untested() and not trusted:
        from fastcv.runner.score.trust import check_trusted  # its trials make plans

        check_trusted(request.candidate(group.candidates[0]))


def _leave_lone_candidates_to_refits(
    request: Request, needs: Needs, groups: list[Group]
) -> list[str]:
    """Mark or remove the groups in which an engine has nothing to share, and return the reasons.

    Those are single candidates behind steps that scikit-learn must fit in each fold. Their result
    is still the converged one, as it would be for a path of candidates. A selector of fastcv's that
    has an engine is not such a step: it is most of the work, and is fast in each fold. Behind a
    text vectoriser, whose folds share their counts, the engine may be worth running too.
    """
    lone_groups = [
        group
        for group in groups
        if len(group.candidates) == 1
        and having(Opaque, group.recipe.stages)
        and not _selects_on_engines(request, group)
        and not solves_lone_candidate(request, needs, group)
    ]
    if not lone_groups:
        return []
    shared_work = find_shared_work(request, range(len(request.candidates)))
    reasons = []
    for group in lone_groups:
        shared = shared_work.get(group.candidates[0])
        if not group.recipe.converged:  # the model converges as it is given
            groups.remove(group)
        elif shared and shared.steps:
            continue  # an engine reuses other groups' fitted steps, which converged refits don't
        else:
            group.needs_refits = True
        reasons.append(having(Opaque, group.recipe.stages)[0].reason)
    return reasons


def _selects_on_engines(request: Request, group: Group) -> bool:
    """Return whether the group has a selector of fastcv's, and an engine takes each one's model."""
    steps = [stage.step.estimator for stage in having(Opaque, group.recipe.stages)]
    selectors = list(filter(is_selector, steps))
    try:
        for selector in selectors:
            read_recipe(selector.estimator, {}, job_of(request, group.target))
    except Declined:
        return False
    return bool(selectors) and all(selector.engine != "refit" for selector in selectors)
