"""Takes one group of candidates along its routes, until one of them finishes.

A route is one way to the converged result: either the engine, which is the family's solver for all
folds at once, or a converged refit of each fold by scikit-learn.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastcv.arrays import Array, indices
from fastcv.blocks.progress import Progress
from fastcv.blocks.workers import start_workers
from fastcv.errors import Declined
from fastcv.models.contract import Batch, Status
from fastcv.routes import Budget, Cost, OverBudget, Route, RouteName
from fastcv.runner.execute.coverage import DECLINED, REFITTED, causes_of_rescues
from fastcv.runner.execute.jobs import refit
from fastcv.runner.execute.prepare import Preparation
from fastcv.runner.execute.refit import Refitted, fit_in_place_of_engine
from fastcv.runner.execute.runs import Run, WrongRoute
from fastcv.runner.execute.solutions import FoldSolutions
from fastcv.runner.execute.solve import Solved, solve
from fastcv.runner.execute.step_cache import StepCache
from fastcv.runner.plan.groups import Group
from fastcv.runner.plan.plan import Plan, check_refits_allowed
from fastcv.runner.plan.routes import REFIT_ROUTES, GroupRoutes
from fastcv.runner.plan.survey import size_for_sparse_refits

Consumer = Callable[[Solved | Refitted], None]
"""Takes results as they come. A later result for a candidate and fold replaces an earlier one."""

# What slows an engine slows refits too, so they are expected to take this many times their estimate
# after an overrun. And no engine is stopped before it has done a fifth of a second's work.
_REFITS_AFTER_OVERRUN = 4
_MIN_BUDGET = Cost(0.2)
# Refits that take less than this in all would not repay the start of worker processes.
_SERIAL_SECONDS = 1.0
# 1 GB. Beyond it, estimators are refitted one at a time, and not built from all folds' slopes.
_MAX_KEPT_SLOPES = 2**27


@dataclass(frozen=True)
class GroupReport:
    """How a group was solved."""

    route: RouteName
    engine_seconds: float | None = None
    """None if refits took the engine's place."""
    why_refitted: str | None = None
    """Why the planner chose those refits, or why the estimators are refitted beside the engine."""
    causes_of_rescues: Sequence[str] = ()


class GroupRun:
    """Solves one group. It passes results to `consume`, and fills in the group's `status`."""

    def __init__(
        self,
        plan: Plan,
        group: Group,
        consume: Consumer,
        progress: Progress,
        status: Array,
        step_cache: StepCache,
        solutions: FoldSolutions | None,
    ) -> None:
        """`status` is (candidates, folds) for the whole request.

        The engine's coefficients go into `solutions`, if fitted estimators are wanted.
        """
        self._plan = plan
        self._group = group
        self._consume = consume
        self._progress = progress
        self._status = status
        self._step_cache = step_cache
        self._solutions = solutions
        self._refits_all = group.needs_refits
        self._routes = GroupRoutes(plan, group)
        self._n_done_before = progress.done

    def run(self) -> GroupReport:
        """Solve the group by the engine or by refits, whichever the planner puts first.

        An engine that overruns its budget hands over to the refits. If a refit then fails, or its
        solver warns, the engine runs with no budget. Raises `Declined` if it can't take the group.
        """
        routes = self._routes.in_order()
        engine_routes = [route for route in routes if route.name not in REFIT_ROUTES]
        refit_route = next((route for route in routes if route.name in REFIT_ROUTES), None)
        if refit_route is None:
            return self._run_engine(engine_routes, fallback=None)
        if refit_route is not routes[0]:
            try:
                return self._run_engine(engine_routes, fallback=refit_route)
            except OverBudget:
                self._status[self._group.candidates] = DECLINED
                self._progress.set_done(self._n_done_before)
        else:
            self._routes.count_refits(refit_route, engine_routes)
        report = self._run_refits(refit_route, after_overrun=refit_route is not routes[0])
        if report is None:
            return self._run_engine(engine_routes, fallback=None)
        return report

    def _run_refits(self, route: Route, after_overrun: bool) -> GroupReport | None:
        """Refit every fold to convergence, in the engine's place.

        Returns None if any refit fails or doubts its optimum, which leaves the group to the engine.
        """
        plan = self._plan
        reason = self._routes.why_refits(route, after_overrun)
        if route.name is RouteName.SPARSE_REFITS:
            # The engine may not fit in memory, so these refits stand whatever they report.
            self._group.recipe = self._routes.recipe_for_sparse_refits()
            self._status[self._group.candidates] = Status.RESCUE
            return GroupReport(route.name, why_refitted=reason)
        if route.cost.seconds < _SERIAL_SECONDS and not after_overrun:
            plan = replace(plan, request=plan.request.with_options(n_jobs=1))
        n_folds = len(plan.request.folds)
        cells = np.array(self._group.candidates)[:, None] * n_folds + indices(n_folds)
        everywhere = np.ones(plan.request.shape, dtype=bool)
        work = partial(fit_in_place_of_engine, plan.needs)
        try:
            results = list(refit(plan, cells.ravel(), everywhere, work, reason))
        except Exception:
            return None
        for result in results:
            self._consume(result)
        self._status[self._group.candidates] = REFITTED
        return GroupReport(route.name, why_refitted=reason)

    def _run_engine(self, routes: Sequence[Route], fallback: Route | None) -> GroupReport:
        """Run the engine by the first of `routes` that turns out to suit the steps and the data.

        Raises `OverBudget` if it does so much work that the `fallback` of refits should take over.
        """
        started = time.perf_counter()
        declined: Declined | None = None
        with start_workers(self._plan.request.options.n_jobs) as workers:
            preparation = Preparation(
                plan=self._plan,
                group=self._group,
                X=self._routes.X,
                workers=workers,
                progress=self._progress,
                step_cache=self._step_cache,
            )
            for route in routes:
                try:
                    causes = self._solve(
                        preparation.runs(route.name, self._budget(route, fallback))
                    )
                except WrongRoute:
                    continue
                except Declined as error:
                    # A step that fails in one fold stops this route, but costs maps only that fold.
                    if route.name is not RouteName.REFITTED_STEPS or type(error) is not Declined:
                        raise
                    declined = error
                    self._status[self._group.candidates] = DECLINED
                    continue
                why_refitted = self._why_estimators_are_refitted()
                if self._refits_all:
                    return GroupReport(RouteName.REFITS, why_refitted=why_refitted)
                return GroupReport(
                    route.name,
                    engine_seconds=time.perf_counter() - started,
                    why_refitted=why_refitted,
                    causes_of_rescues=causes,
                )
        assert declined is not None  # refitted steps are never the wrong route
        raise declined

    def _why_estimators_are_refitted(self) -> str | None:
        """Return what needs the fitted estimators, if the engine has no coefficients for them."""
        reason = self._plan.needs.why_estimators
        if reason is None or self._has_solutions:
            return None
        check_refits_allowed(self._plan.request, reason)
        return reason

    @property
    def _has_solutions(self) -> bool:
        """Whether the engine has given coefficients for any of the group's folds."""
        if self._solutions is None:
            return False
        return bool((self._solutions.batch_of[self._group.candidates] >= 0).any())

    def _budget(self, route: Route, fallback: Route | None) -> Budget:
        """Return the work that the engine may do on this route before the `fallback` takes over."""
        if fallback is not None:
            cost = fallback.cost.repeated(_REFITS_AFTER_OVERRUN) + _MIN_BUDGET
            fallback = replace(fallback, cost=cost)
        return self._plan.request.options.planner.budget(route, fallback, within=None)

    def _solve(self, runs: Iterable[Run]) -> list[str]:
        """Solve the runs, and return why any folds are left to be rescued.

        Where every fold must be refitted anyway, the engine only says which have an optimum.
        """
        group = self._group
        needs = self._plan.needs
        status = self._status
        doubted_steps = np.zeros(status.shape[1], dtype=bool)
        n_done = self._n_done_before
        for run in runs:
            group.recipe = group.recipe.of_size(self._size_for_refits(run))
            if self._gives_estimators(run):
                run = run.with_task(wants_coefficients=True, wants_only_labels=False)
            elif needs.why_estimators and not needs.methods and not self._has_solutions:
                self._refits_all = True  # scores cost next to nothing beside the refits
            if self._refits_all and all(model.has_optimum for model in group.recipe.models):
                status[group.candidates] = Status.RESCUE
                return []
            for block in solve(self._plan, group, run):
                self._record(block.batch)
                if not self._refits_all:
                    self._consume(block)
                if self._solutions is not None and not (self._refits_all or block.training):
                    self._solutions.add(block.batch, block.fits)
                if not block.training:
                    n_done += block.batch.status.size
                self._progress.set_done(n_done)
            if run.doubtful is not None:
                doubted_steps |= run.doubtful
        self._routes.start_up.finish()
        if self._refits_all:
            status[group.candidates] = np.maximum(status[group.candidates], Status.RESCUE)
            return []
        for candidate in group.candidates:
            in_no_batch = status[candidate] == DECLINED
            status[candidate, in_no_batch] = Status.RESCUE
        return causes_of_rescues(self._plan, group, status[group.candidates], doubted_steps)

    def _gives_estimators(self, run: Run) -> bool:
        """Return whether the run is to give coefficients, from which estimators are built."""
        if not self._group.builds_estimators or run.has_own_matrix or run.one_by_one:
            return False
        n_fits = len(self._group.candidates) * len(self._plan.request.folds)
        return n_fits * run.task.rows.n_columns * max(1, run.task.n_classes - 1) <= _MAX_KEPT_SLOPES

    def _record(self, batch: Batch) -> None:
        """Enter a batch's status. A fold that comes twice, for training scores, keeps the worse."""
        has_all_folds = len(batch.folds) == self._status.shape[1]
        cells = batch.candidates if has_all_folds else np.ix_(batch.candidates, batch.folds)
        self._status[cells] = np.maximum(self._status[cells], batch.status)

    def _size_for_refits(self, run: Run) -> int:
        """Return the number of coefficients by which the converged refits choose their solver.

        It is raised where every fold is refitted on sparse rows, so that they factor no Hessian.
        """
        if not self._group.needs_refits:
            return run.n_coefficients
        return size_for_sparse_refits(run.task.rows.X, run.n_coefficients)
