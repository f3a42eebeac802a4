"""The routes on which fastcv works out each fold's steps itself, as a penalty or as maps."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from scipy import sparse

from fastcv.errors import Declined, NeedsConvergedRefit
from fastcv.models.contract import Task
from fastcv.models.family import Feature, Job, Recipe
from fastcv.models.recipes import obstacle
from fastcv.preprocessing.lowering import LoweredSteps, lower_mapped_stages
from fastcv.preprocessing.precision import needs_own_types
from fastcv.preprocessing.stages import Mapped, Sampler, Stage, having
from fastcv.routes import RouteName
from fastcv.runner.execute.runs import (
    Run,
    WrongRoute,
    obstacle_to,
    runs_on_one_matrix,
    split_by_count,
)
from fastcv.runner.plan.plan import Plan


class MappedRuns:
    """Reads a group's mapped steps once, and makes the runs of any route that uses them."""

    def __init__(self, plan: Plan, recipe: Recipe, task: Task, X: Any) -> None:
        """X is the output of the leading row-wise steps, and `task` has no rows yet."""
        self._plan = plan
        self._recipe = recipe
        self._task = task
        self._X = X
        self._samplers = having(Sampler, recipe.stages)

    def runs(
        self, route: RouteName, run: Run, behind_refitted_steps: Callable[[Run], Iterator[Run]]
    ) -> Iterator[Run]:
        """Return the route's runs. Raises `WrongRoute` if the steps don't suit it.

        Steps that have no maps on this data go `behind_refitted_steps`, or to refits.
        """
        transformers = [stage.step.estimator for stage in having(Mapped, self._recipe.stages)]
        if needs_own_types(transformers, self._X):
            raise WrongRoute
        try:
            lowered = self._lowered
        except Declined as declined:
            if len(self._recipe.models) > max(1, len(set(self._recipe.counts))):
                return behind_refitted_steps(run)  # a path of the model is still shared
            raise self._refusal_for_lone_model(declined, behind_refitted_steps(run)) from None
        features = []
        if lowered.is_sparse:
            features.append(Feature.SPARSE if sparse.issparse(self._X) else Feature.SPARSE_CODES)
        reason = obstacle(replace(self._recipe, stages=self._samplers), Job(features))
        if reason:
            raise Declined(reason)
        run = run.with_task(rows=lowered.rows)
        if route is RouteName.SHARED_ROWS:
            return self._with_penalty(run)
        return self._with_maps(run, one_by_one=route is RouteName.MAPPED_MATRICES)

    def _with_penalty(self, run: Run) -> Iterator[Run]:
        """Return the runs in which the steps are only a diagonal penalty, if they come to one."""
        if self._lowered.penalty is None:
            raise WrongRoute
        scaler, doubtful = self._lowered.penalty
        stages: list[Stage]
        if scaler is None:
            stages = [*self._samplers]
        elif scaler.folds is run.task.folds:  # it is fitted on the rows that the model is
            scaler = replace(scaler, folds=None)
            stages = [*self._samplers, scaler]
        else:
            stages = [scaler, *self._samplers]
        recipe = replace(self._recipe, stages=stages)
        if obstacle_to(recipe, run.task, X=None):
            raise WrongRoute
        run = replace(run.with_task(scaler=scaler), doubtful=doubtful)
        return runs_on_one_matrix(self._plan, recipe, run, X=None)

    def _with_maps(self, run: Run, one_by_one: bool) -> Iterator[Run]:
        """Yield runs that carry each fold's map, for each count of columns that is on the path.

        Folds are also solved `one_by_one` where the engine can't read maps of that width.
        """
        recipe = replace(self._recipe, stages=self._samplers)
        for count, run_of_count in split_by_count(self._recipe, run):
            maps = self._lowered.maps(count)
            task = replace(run_of_count.task, maps=maps, wants_leverage=False)
            reads_maps = obstacle_to(recipe, task, None, Feature.MAPS) is None
            mapped_run = replace(
                run_of_count,
                task=task,
                doubtful=maps.doubtful,
                one_by_one=one_by_one or not reads_maps,
            )
            yield from runs_on_one_matrix(self._plan, recipe, mapped_run, X=None)

    def _refusal_for_lone_model(self, declined: Declined, runs: Iterator[Run]) -> Declined:
        """Return the error that sends a single model, behind steps with no maps, to refits.

        Those converge if the engine would take the first of the `runs`, so that the model gets the
        numbers that it would get as one of a path. Otherwise it is refitted as given.
        """
        recipe = self._recipe
        if not (recipe.converged and recipe.models[0].has_optimum):
            return declined
        try:
            next(runs)
        except Declined:
            return declined
        return NeedsConvergedRefit(str(declined))

    @cached_property
    def _lowered(self) -> LoweredSteps:
        request = self._plan.request
        return lower_mapped_stages(
            self._recipe.stages,
            self._X,
            request.y,
            request.folds,
            self._task.rows.workers,
            sampled_folds=self._task.folds,
            counts=self._recipe.counts,
            is_penalised=all(model.penalised for model in self._recipe.models),
        )
