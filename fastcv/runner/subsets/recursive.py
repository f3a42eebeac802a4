"""Recursive elimination on all folds, the choice of how many columns to keep, and which those are.

Each fold drops its own columns, so a *path* is one fold's chain of steps, and the paths run side by
side. A step has the same number of columns in every fold, and the folds' scores at it are summed.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray, indices
from fastcv.blocks.progress import Progress, show_progress
from fastcv.errors import Declined, warn
from fastcv.models.subset_contract import SubsetSolver, SubsetValues
from fastcv.preprocessing.pipelines import steps_of
from fastcv.routes import Cost, Route, RouteName
from fastcv.runner.execute.parallel import in_parallel
from fastcv.runner.execute.spreading import Calls, spread
from fastcv.runner.plan.cores import count_cores
from fastcv.runner.plan.draws import forecast_draws
from fastcv.runner.plan.needs import Needs
from fastcv.runner.plan.plan import Plan, check_refits_allowed, make_plan
from fastcv.runner.plan.request import Request, take_columns
from fastcv.runner.plan.scorers import SINGLE
from fastcv.runner.score.final import fit_final, on_all_rows
from fastcv.runner.score.responses import RunResponses, response_of
from fastcv.runner.subsets.apart import fits_by_fold
from fastcv.runner.subsets.doubts import find_doubts
from fastcv.runner.subsets.elimination import Elimination, FoldPath, FoldRefits
from fastcv.runner.subsets.lines import responses_of, runs_of, score_lines, scorer_for
from fastcv.runner.subsets.near_ties import NO_SCORES, NearTies, TieBreak, contenders, first_highest
from fastcv.runner.subsets.shared import SharedRoute, join_values

# Cloning, checking and scoring an estimator, beside the arithmetic of its fit.
_REFIT_CALLS = Cost(0.003)
# The calls from Python around one step of a solver.
_STEP_CALLS = Cost(0.0001)
# The costs of so many steps stand for all.
_ESTIMATED_STEPS = 16


@dataclass(frozen=True)
class Eliminated:
    """The result of recursive elimination with cross-validation."""

    scores: FloatArray
    """(folds, steps)."""
    paths: Sequence[FoldPath]
    ranking: IntArray
    """(columns,): 1 for those selected on all rows, and more the sooner one was dropped."""
    estimator: BaseEstimator
    """Fitted on those."""
    engine: str
    reason: str | None


def eliminate(
    request: Request,
    sizes: IntArray,
    importance_getter: str | Callable[[BaseEstimator], Any],
    verbose: int,
) -> Eliminated:
    """Score each step's number of columns in `sizes`, and select the best number on all rows."""
    plan = make_plan(request, Needs(measures=request.measures))
    has_optimum = all(model.has_optimum for model in plan.models)
    elimination = Elimination(sizes, importance_getter, plan.needs, verbose, has_optimum)
    n_fits = (len(request.folds) + 1) * len(sizes)
    with show_progress(n_fits, request.options.progress) as progress, ExitStack() as exits:
        run = _Paths(plan, elimination, exits, progress)
        scores = run.scores()
        best_step = run.best_step(scores)
        final_plan = replace(plan, request=on_all_rows(request, indices(1)), needs=Needs())
        final_steps = replace(elimination, sizes=sizes[: best_step + 1], needs=Needs())
        (final_path,) = _Paths(final_plan, final_steps, exits, progress, like=run).paths
        selected = replace(request, X=take_columns(request.X, final_path.columns_at(best_step)))
        # Inside this block a solver keeps BLAS on one thread, which is quicker for one small fit.
        estimator = fit_final(replace(plan, request=selected), 0, was_converged=bool(plan.groups))
    if not has_optimum and run.has_refits_as_given:
        warn(
            "With no penalty, some subsets have no optimum that fastcv can vouch for, as when "
            "classes are separable or columns collinear. They are refitted with the estimator as "
            "given, so their results depend on where its solver stops. A penalty cures this."
        )
    return Eliminated(
        scores=np.ascontiguousarray(scores.T),
        paths=run.paths,
        ranking=final_path.rankings_at(np.array([best_step]))[0],
        estimator=estimator,
        engine="refit" if run.solver is None else plan.models[0].engine,
        reason=run.reason,
    )


class _Paths:
    """Runs the elimination on each of a plan's folds.

    Attributes
    ----------
    paths : list of FoldPath
    solver : SubsetSolver or None
    reason : str or None
        Why some steps or all are refitted, if that is not just to rescue a few.
    """

    def __init__(
        self,
        plan: Plan,
        elimination: Elimination,
        exits: ExitStack,
        progress: Progress,
        like: _Paths | None = None,
    ) -> None:
        """With another run to be `like`, the same steps are given to the solver as in that."""
        self._plan = plan
        self._request = plan.request
        self._elimination = elimination
        self._exits = exits
        self._progress = progress
        self.solver: SubsetSolver | None = None
        self.reason: str | None = None
        with_slopes = replace(plan, needs=replace(plan.needs, coefficients=True))
        self._shared = SharedRoute(with_slopes, exits)
        if like is None:
            self._is_for_solver = self._plan_steps()
        else:
            self._is_for_solver = like._is_for_solver & (like.solver is not None)
        if self._is_for_solver.any():
            self._start_solver()
        if self.solver is None and like is None:
            check_refits_allowed(self._request, str(self.reason))
        self._fit_of = fits_by_fold(plan, int(elimination.sizes[0]), self.reason or "")
        self.paths = self._run_by_refits() if self.solver is None else self._run_by_solver()

    def _plan_steps(self) -> BoolArray:
        """Return which steps the solver should take, and set the `reason` if that is not all."""
        sizes = self._elimination.sizes
        none = np.zeros(len(sizes), dtype=bool)
        self.reason = self._shared.obstacle or self._obstacle()
        if self.reason:
            return none
        shared = self._shared
        options = self._request.options
        n_folds = len(self._request.folds)
        sampled = np.unique(np.geomspace(sizes[-1], sizes[0], _ESTIMATED_STEPS).round()).astype(int)
        by_solver = []
        by_refits = []
        is_quicker = []
        for size in sampled.tolist():
            workload = shared.workload(size, len(sizes), is_step=False)
            solving = shared.model.subset_cost(workload) + _STEP_CALLS.repeated(n_folds)
            refitting = (shared.model.refit_cost(workload) + _REFIT_CALLS).repeated(n_folds)
            routes = [Route(RouteName.SHARED_SUBSETS, solving), Route(RouteName.REFITS, refitting)]
            insists = options.engine == "fast" or not self._elimination.has_optimum
            is_first = insists or options.planner.choose(routes)[0] is routes[0]
            is_quicker.append(is_first and solving.seconds < math.inf)
            by_solver.append(solving.seconds if is_quicker[-1] else refitting.seconds)
            by_refits.append(refitting.seconds)
        if not any(is_quicker):
            engine = shared.model.engine
            self.reason = f"the {engine} engine has no quicker way to eliminate columns than refits"
            return none
        solver_seconds = np.interp(sizes, sampled, by_solver).sum()
        refit_seconds = np.interp(sizes, sampled, by_refits).sum()
        routes = [
            Route(RouteName.SHARED_SUBSETS, Cost(solver_seconds + shared.start_up.seconds)),
            Route(RouteName.REFITS, Cost(refit_seconds)),
        ]
        if not insists and options.planner.choose(routes)[0] is not routes[0]:
            shared.start_up.put_off(refit_seconds, solver_seconds)
            self.reason = "this job is so small that converged refits are quicker than an engine"
            return none
        if not all(is_quicker):
            self.reason = "converged refits are quicker than the engine on some numbers of columns"
        return np.array(is_quicker)[np.searchsorted(sampled, sizes)]

    def _obstacle(self) -> str | None:
        """Return why no solver can stand in for the fitted estimators, or None if one can."""
        getter = self._elimination.importance_getter
        estimator = self._request.estimator
        model = steps_of(estimator)[-1]
        reads_slopes = getter in ("auto", "coef_") and model is estimator
        if isinstance(getter, str) and getter.endswith(".coef_"):
            try:
                reads_slopes = attrgetter(getter.removesuffix(".coef_"))(estimator) is model
            except AttributeError:
                reads_slopes = False
        if not reads_slopes:
            return (
                "importance_getter needs each fitted estimator; the last step's coef_ is fast, as "
                "in 'named_steps.ridge.coef_'"
            )
        try:
            scorer_for(self._plan, self._plan.needs.measures[SINGLE])
        except Declined as reason:
            return str(reason)
        return None

    def _start_solver(self) -> None:
        solver = self._shared.start()
        if solver is None:
            self.reason = self._shared.obstacle
        elif not solver.has_slopes:
            self.reason = f"the {self._shared.model.engine} engine gives no coefficients of subsets"
        else:
            sizes = self._elimination.sizes
            solver.prepare(int(sizes.mean()), len(sizes), is_step=False)
            self.solver = solver

    def _run_by_solver(self) -> list[FoldPath]:
        """Run the paths on the solver's threads.

        Their refits take turns, because scikit-learn changes the warning filters of all threads.
        """
        request = self._request
        config = get_config()
        turn_to_refit = threading.Lock()

        def run_path(fold: int) -> FoldPath:
            with config_context(**config):  # scikit-learn keeps it for each thread
                return self._elimination.run(
                    self._fit_of(fold),
                    request.X,
                    request.y,
                    self.solver,
                    self._is_for_solver,
                    on_step=partial(self._advance, cancellable=True),
                    turn_to_refit=turn_to_refit,
                )

        return list(self._shared.workers.map(run_path, range(len(request.folds))))

    def _run_by_refits(self) -> list[FoldPath]:
        """Run the paths here, on joblib's workers, or on the cores that are free."""
        request = self._request
        fits = map(self._fit_of, range(len(request.folds)))
        run = self._elimination.run
        n_steps = len(self._elimination.sizes)
        calls = Calls(
            function=run,
            items=fits,
            count=len(request.folds),
            arguments_of=lambda fit: (fit, request.X, request.y),
            draws_of=lambda _: n_steps * forecast_draws(request.estimator, request),
        )
        if calls.count > 1 and effective_n_jobs(request.options.n_jobs) > 1:
            results = in_parallel(run, map(calls.arguments_of, fits), n_jobs=request.options.n_jobs)
        elif calls.count > 1 and self._elimination.may_move and count_cores(self._plan) > 1:
            results = spread(calls, self._plan)
        else:
            return [run(fit, request.X, request.y, on_step=self._advance) for fit in fits]
        paths = []
        for path in results:
            self._progress.advance(n_steps)
            paths.append(path)
        return paths

    def _advance(self, *, cancellable: bool = False) -> None:
        """Count one step. On a thread, give up if the call has ended, as after Ctrl-C."""
        if cancellable:
            self._shared.workers.check_cancelled()
        self._progress.advance(1)

    @property
    def has_refits_as_given(self) -> bool:
        """Whether a step was refitted that the solver had not solved."""
        return any(path.refits.keys() - path.solved.keys() for path in self.paths)

    def _refit(self, cells: BoolArray) -> None:
        """Refit the marked (steps, folds) that have been solved, and not yet refitted."""
        for fold in np.flatnonzero(cells.any(axis=0)).tolist():
            path = self.paths[fold]
            rows = FoldRefits(
                self._elimination, self._fit_of(fold), self._request.X, self._request.y
            )
            for step in np.flatnonzero(cells[:, fold]).tolist():
                if step not in path.refits:
                    path.refits[step], _ = rows.refit(path.columns_at(step), converges=True)

    def _solved_responses(self) -> Mapping[str, Array]:
        """Return the solver's responses, step after step, and refit where they are doubtful."""
        solver = self.solver
        assert solver is not None
        assert self._request.target is not None
        n_steps = len(self._elimination.sizes)
        by_fold = []
        for path, test in zip(self.paths, self._request.folds.test_sets, strict=True):
            has_unsure = any(values.unsure is not None for values in path.solved.values())
            unsolved = SubsetValues(
                values=np.zeros((1, len(test), solver.n_outputs)),
                errors=np.full((1, 1), np.inf),
                unsure=np.zeros((1, len(test)), dtype=bool) if has_unsure else None,
            )
            steps = [path.solved.get(step, unsolved) for step in range(n_steps)]
            by_fold.append(join_values(steps, axis=0))
        block = join_values(by_fold, axis=1)
        doubts = find_doubts(self._plan, solver, block, indices(len(self.paths)))
        self._refit(doubts.is_pending)
        self._errors = np.where(doubts.is_pending, 0.0, block.errors).mean(axis=1)
        return responses_of(block.values, solver, self._request.target.n_classes)

    def _pooled_responses(self) -> Mapping[str, Array]:
        """Return the response that a pooled measure reads, from the solver and the refits alike."""
        request = self._request
        assert request.target is not None
        methods = self._plan.needs.pooled_methods
        method = next(method for method in methods if hasattr(request.estimator, method))
        test_sets = request.folds.test_sets
        n_entries = len(test_sets.rows)
        response = None if self.solver is None else self._solved_responses()[method].copy()
        for fold, path in enumerate(self.paths):
            for step, refit in path.refits.items():
                refitted = response_of(refit, method, request.target)
                if response is None:
                    shape = (len(self._elimination.sizes) * n_entries, *refitted.shape[1:])
                    response = np.empty(shape, refitted.dtype)
                first = step * n_entries + test_sets.starts[fold]
                response[first : first + len(refitted)] = refitted
        assert response is not None
        return {method: response}

    def _rerun(self, request: Request) -> Sequence[RunResponses]:
        """Return each step's responses on the other folds that a pooled ranking metric asks for."""
        plan = replace(self._plan, request=replace(request, candidates=[{}]))
        second = _Paths(plan, self._elimination, self._exits, Progress(0), like=self)
        fitted = np.ones((len(self._elimination.sizes), len(request.folds)), dtype=bool)
        return runs_of(second._pooled_responses(), self._plan.needs.measures[SINGLE], fitted)

    def scores(self) -> FloatArray:
        """Return the score of each step on each fold, (steps, folds)."""
        measure = self._plan.needs.measures[SINGLE]
        n_steps = len(self._elimination.sizes)
        self._errors = np.zeros(n_steps)
        wanted = np.ones((n_steps, len(self.paths)), dtype=bool)
        if measure.pooled:
            each_step = replace(
                self._plan, request=replace(self._request, candidates=[{}] * n_steps)
            )
            scorer = scorer_for(self._plan, measure)
            return score_lines(each_step, scorer, self._pooled_responses(), wanted, self._rerun)
        scores = np.empty(wanted.shape)
        if self.solver is not None:
            responses = self._solved_responses()
            for fold, path in enumerate(self.paths):
                wanted[list(path.refits), fold] = False
            scores[:] = score_lines(self._plan, scorer_for(self._plan, measure), responses, wanted)
        self._enter_refits(scores)
        return scores

    def _enter_refits(self, scores: FloatArray) -> None:
        for fold, path in enumerate(self.paths):
            for step, refit in path.refits.items():
                scores[step, fold] = refit.scores[SINGLE]

    def best_step(self, scores: FloatArray) -> int:
        """Return the step with the highest sum of scores, and of equal ones the last.

        Where scikit-learn's own scores must decide, they replace those in `scores`.
        """
        near_ties = NearTies(self._plan)
        means = scores.mean(axis=1)
        rivals = contenders(means, near_ties.margins(means, self._errors), np.isfinite(means))
        if rivals.any():
            last = int(np.flatnonzero(rivals)[-1])
            if near_ties.goes_to_first(scores[last]):
                return last
            if near_ties.tie_break is not TieBreak.NOTHING and rivals.sum() > 1:
                self._refit(np.broadcast_to(rivals[:, None], scores.shape))
                self._enter_refits(scores)
        sums = np.ascontiguousarray(scores.T).sum(axis=0)[::-1]  # in scikit-learn's order
        if self._request.options.engine == "refit":
            return len(sums) - 1 - int(sums.argmax())
        if np.isnan(sums).all():
            raise ValueError(NO_SCORES)
        return len(sums) - 1 - first_highest(sums, skips_nan=True)
