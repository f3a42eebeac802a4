"""Takes X through a group's stages, to the runs of its engine on the route that was chosen."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from fastcv.blocks.progress import Progress
from fastcv.blocks.rows import Rows
from fastcv.blocks.workers import Workers
from fastcv.devices import is_dispatched
from fastcv.errors import Declined, declining
from fastcv.folds.folds import Folds
from fastcv.models.contract import Task
from fastcv.models.family import Feature
from fastcv.preprocessing.matrix import read_rows
from fastcv.preprocessing.precision import count_needing_own_types
from fastcv.preprocessing.samplers import resampled
from fastcv.preprocessing.stages import Mapped, Sampler, Scaler, having
from fastcv.preprocessing.transform import apply_rowwise
from fastcv.routes import Budget, RouteName
from fastcv.runner.execute.coefficients import check_same_columns
from fastcv.runner.execute.mapped_steps import MappedRuns
from fastcv.runner.execute.refitted_steps import runs_behind_refitted_steps
from fastcv.runner.execute.runs import Run, check_threshold_precision, runs_on_one_matrix
from fastcv.runner.execute.step_cache import StepCache
from fastcv.runner.plan.groups import Group
from fastcv.runner.plan.plan import Plan
from fastcv.tables import add_missing_column_name, one_entry_per_cell, where_missing


class Preparation:
    """The work on X that all routes of a group share: its samplers and its row-wise steps."""

    def __init__(
        self,
        plan: Plan,
        group: Group,
        X: Any,
        workers: Workers,
        progress: Progress,
        step_cache: StepCache,
    ) -> None:
        """Do that work. Raises `Declined` if the data is beyond the engine."""
        self._plan = plan
        self._group = group
        self._recipe = group.recipe
        self._step_cache = step_cache
        if is_dispatched(X):
            raise Declined(
                "array_api_dispatch keeps X in its own library, and the engines compute in NumPy; "
                "a NumPy X is fast"
            )
        if plan.needs.coefficients:
            check_same_columns(group.recipe)
        folds = self._folds_after_samplers()
        self._X = self._after_rowwise_steps(one_entry_per_cell(X))
        self._run = Run(
            self._task_without_rows(folds, workers, progress), np.array(group.candidates)
        )
        transform = group.recipe.target_transform
        if transform is not None and transform.scaler is None:
            target, inverse = transform.apply(plan.request.y)
            self._run = replace(self._run.with_task(target=target), inverse=inverse)

    def runs(self, route: RouteName, budget: Budget) -> Iterator[Run]:
        """Return the runs that cover every fold on this route.

        Raises `WrongRoute` if the steps don't suit the route, and `Declined` if the data is beyond
        the engine. Either may come as the runs are taken.
        """
        run = self._run.with_task(budget=budget)
        if route is RouteName.REFITTED_STEPS:
            return self._behind_refitted_steps(run)
        if having(Mapped, self._recipe.stages):
            return self._mapped_runs.runs(route, run, self._behind_refitted_steps)
        rows = self._read_rows(run.task.rows.workers)
        run = run.with_task(rows=rows, shared_optima=self._plan.request.options.shared_optima)
        return runs_on_one_matrix(self._plan, self._recipe, run, self._X)

    @cached_property
    def _mapped_runs(self) -> MappedRuns:
        return MappedRuns(self._plan, self._recipe, self._run.task, self._X)

    def _behind_refitted_steps(self, run: Run) -> Iterator[Run]:
        return runs_behind_refitted_steps(self._plan, self._recipe, run, self._X, self._step_cache)

    def _folds_after_samplers(self) -> Folds:
        """Return the request's folds, with the training rows that the samplers choose."""
        target = self._group.target
        folds = self._plan.request.folds
        for sampler in having(Sampler, self._recipe.stages):
            if target.classes is None:
                raise Declined("a sampler needs a classifier for the fast path")
            folds = resampled(sampler, folds, target.as_given(target.values))
        return folds

    def _after_rowwise_steps(self, X: Any) -> Any:
        """Return X after the leading steps that treat each row alone."""
        stages = self._recipe.stages
        candidate = self._group.candidates[0]
        check_threshold_precision(self._plan, candidate, X)
        transformers = [stage.step.estimator for stage in stages if not isinstance(stage, Sampler)]
        with declining("fastcv can't read the pipeline's steps"):
            n_as_given = count_needing_own_types(transformers, X)
        X = apply_rowwise(stages, X, n_as_given)
        check_threshold_precision(self._plan, candidate, X)
        return X

    def _task_without_rows(self, folds: Folds, workers: Workers, progress: Progress) -> Task:
        """Return the engine's task, with an empty matrix that each route replaces by its own."""
        request = self._plan.request
        needs = self._plan.needs
        recipe = self._recipe
        target = self._group.target
        labels_come_from_model = target.classes is not None and recipe.threshold is None
        return Task(
            models=recipe.models,
            rows=Rows(np.empty((0, 0)), workers),
            target=target.values,
            classes=target.classes,
            folds=folds,
            weight=recipe.weight,
            scaler=self._scaler(),
            rtol=request.options.rtol,
            progress=progress,
            planner=request.options.planner,
            wants_leverage=needs.leverage and folds is request.folds,
            wants_risk=needs.risk,
            wants_coefficients=needs.coefficients,
            wants_only_labels=needs.only_labels and labels_come_from_model,
        )

    def _scaler(self) -> Scaler | None:
        """Return the scaler that the engine takes as a penalty, if there is one."""
        stages = self._recipe.stages
        scalers = having(Scaler, stages)
        if not scalers:
            return None
        if isinstance(stages[-1], Sampler):  # the scaler sees the rows that the sampler then drops
            return replace(scalers[0], folds=self._plan.request.folds)
        return replace(scalers[0], folds=None)

    def _read_rows(self, workers: Workers) -> Rows:
        """Return X as finite numbers.

        If it isn't, and every refit would fail for that too, their error is raised at once.
        Otherwise the group is declined.
        """
        request = self._plan.request
        model = self._recipe.models[0]
        try:
            return read_rows(self._X, model.takes(Feature.CHUNKS), workers)
        except (TypeError, ValueError) as error:
            has_all_candidates = len(self._recipe.models) == len(request.candidates)
            if (
                has_all_candidates
                and request.folds.complementary
                and not model.takes_missing_values
            ):
                add_missing_column_name(error, where_missing(self._X))
                raise
            # These folds may never touch the bad rows, or another candidate may take them.
            raise Declined(f"the model fails{where_missing(self._X)}: {error}") from error
