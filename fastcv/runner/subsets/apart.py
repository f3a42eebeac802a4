"""The route on which each subset is a cross-validation of its own, by an engine or by refits."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from joblib import effective_n_jobs
from scipy import sparse

from fastcv.arrays import FloatArray, IntArray, Segments, indices, split_evenly
from fastcv.routes import Cost, Route, RouteName
from fastcv.runner.execute.jobs import fit_of, warn_if_slow
from fastcv.runner.execute.refit import Fit, fit_converged
from fastcv.runner.plan.cores import count_cores
from fastcv.runner.plan.needs import Needs
from fastcv.runner.plan.plan import Plan, make_plan
from fastcv.runner.plan.request import OnColumns, Request, take_columns
from fastcv.runner.plan.routes import GroupRoutes
from fastcv.runner.plan.scorers import SINGLE, Measure
from fastcv.runner.plan.survey import size_for_sparse_refits
from fastcv.runner.score.scores import Scores, report_failures, score_folds

LEAST_COST = Cost(0.002)
"""Planning and scoring one subset, beside whatever solves it."""
# So many subsets for each worker are planned at a time. The workers wait at the end of each batch.
_SUBSETS_PER_WORKER = 16
# Without `n_jobs`, subsets are run together only if their refits are long enough to be spread.
_SECONDS_WORTH_BATCHES = 0.2


class ApartScores(NamedTuple):
    """The scores of some subsets."""

    numbers: IntArray
    scores: FloatArray
    """(those subsets, folds)."""
    by_engine: bool
    """False if they are scikit-learn's own scores of its own fits."""


class ApartRoute:
    """Cross-validates subsets one by one, and spreads their refits over the workers.

    Attributes
    ----------
    engines : dict
        Its keys are the names of the engines that have run.
    reason : str or None
        The first reason for refits.
    failures : Counter
        The tracebacks of the fits that failed.
    """

    def __init__(self, plan: Plan, skips_failures: bool) -> None:
        """A subset on which every fit fails is an error, or scores NaN with `skips_failures`."""
        self._plan = plan
        self._skips_failures = skips_failures
        self._request = plan.request.with_options(progress=False)
        self._fits_for_size = cache(partial(fits_by_fold, plan))
        self._has_timed_refits = False
        self._n_free_cores = 1
        self.engines: dict[str, None] = {}
        self.reason: str | None = None
        self.failures: Counter[str] = Counter()

    def route(self, columns: IntArray, n_subsets: int) -> Route:
        """Return the route for one subset like this, of `n_subsets` that share the start-up."""
        request = replace(self._request, candidates=[OnColumns(columns)])
        plan = replace(self._plan, request=request.with_options(n_runs=n_subsets))
        routes = GroupRoutes(plan, plan.groups[0]).in_order()
        return Route(RouteName.APART, LEAST_COST + (routes[0].cost if routes else Cost(math.inf)))

    def scores(self, lists: Segments, measure: Measure, n_subsets: int) -> Iterator[ApartScores]:
        """Yield the scores of the listed subsets, which are the first of about `n_subsets`."""
        request = self._request.with_options(n_runs=n_subsets)
        for numbers in self._batches(lists, measure):
            scores = self._run(request, lists.select(numbers), measure)
            coverage = scores.coverage
            self.reason = self.reason or coverage.reason
            if coverage.engine != "refit":
                self.engines[coverage.engine] = None
            elif not self._has_timed_refits:
                self._has_timed_refits = True
                work_left = scores.fit_time.sum() * (n_subsets / len(numbers) - 1)
                warn_if_slow(work_left, self._plan, str(coverage.reason))
                if not self._plan.groups and work_left > _SECONDS_WORTH_BATCHES:
                    self._n_free_cores = count_cores(self._plan)
            yield ApartScores(numbers, scores.test[SINGLE], coverage.engine != "refit")

    def _batches(self, lists: Segments, measure: Measure) -> Iterator[IntArray]:
        """Yield the numbers of the subsets to run as one request: one, or some for each worker."""
        n_workers = effective_n_jobs(self._request.options.n_jobs)
        first = 0
        if n_workers == 1:
            # Second runs and shared steps would reorder the fits, and so an unseeded model's draws.
            has_repeats = len({columns.tobytes() for columns in lists}) < len(lists)
            keeps_order = not (measure.pooled or has_repeats)
            while first < len(lists) and not (keeps_order and self._n_free_cores > 1):
                yield np.array([first])
                first += 1
            n_workers = self._n_free_cores
        if first < len(lists):
            yield from split_evenly(indices(len(lists))[first:], _SUBSETS_PER_WORKER * n_workers)

    def rescue(self, columns: IntArray, measure: Measure, folds: IntArray) -> ApartScores:
        """Return one subset's scores on only these folds."""
        request = replace(self._request, folds=self._request.folds.only(folds))
        if len(folds) == len(self._request.folds):
            request = self._request
        scores = self._run(request, Segments.of([columns]), measure)
        return ApartScores(indices(1), scores.test[SINGLE], scores.coverage.engine != "refit")

    def refitted(self, lists: Segments, measure: Measure) -> FloatArray:
        """Return the scores of scikit-learn's converged fits, wherever those are well defined."""
        failures_so_far = self.failures.copy()
        scores = [self._refitted(columns, measure) for columns in lists]
        self.failures = failures_so_far  # these subsets have been scored before
        return np.vstack(scores)

    def _refitted(self, columns: IntArray, measure: Measure) -> FloatArray:
        """Return one subset's scores by converged fits, or else as `scores` would give them."""
        request = self._request
        if all(model.has_optimum for model in self._plan.models):
            needs = Needs(measures={SINGLE: measure})
            X = self._columns(columns)
            scores = np.empty(len(request.folds))
            with suppress(Exception):  # the run below reports what went wrong
                fit_of_fold = self._fits_for_size(len(columns))
                for fold in range(len(scores)):
                    fit = replace(fit_of_fold(fold), X=X, y=request.y)
                    scores[fold] = fit_converged(needs, fit).scores[SINGLE]
                return scores
        return self._run(request, Segments.of([columns]), measure).test[SINGLE]

    def _columns(self, columns: IntArray) -> Any:
        """Return these columns of X."""
        if not sparse.issparse(self._request.X):
            return take_columns(self._request.X, columns)
        return self._sparse_by_column[:, columns].tocsr()

    @cached_property
    def _sparse_by_column(self) -> Any:
        return self._request.X.tocsc()

    def _run(self, request: Request, lists: Segments, measure: Measure) -> Scores:
        """Score the subsets as the candidates of one request."""
        measures = {SINGLE: measure}
        request = replace(request, measures=measures)
        if len(lists) == 1:  # its columns are taken once for all folds
            request = replace(request, X=self._columns(lists[0]))
        else:
            request = replace(request, candidates=[OnColumns(columns) for columns in lists])
        try:
            scores = score_folds(make_plan(request, Needs(measures=measures)))
        except ValueError as error:
            if len(lists) == 1:
                error.add_note(_which_subset(lists[0]))
            raise
        n_folds = len(self._request.folds)
        by_subset: dict[int, Counter[str]] = {}
        for (candidate, _), traceback in scores.failures.items():
            by_subset.setdefault(candidate, Counter())[traceback] += 1
        for candidate, failures in by_subset.items():
            if failures.total() == n_folds and not self._skips_failures:
                try:
                    report_failures(failures, n_folds, request.options.error_score)
                except ValueError as error:
                    error.add_note(_which_subset(lists[candidate]))
                    raise
            self.failures += failures
        return scores


def fits_by_fold(plan: Plan, n_columns: int, reason: str = "") -> Callable[[int], Fit]:
    """Return a function that gives each fold's `Fit`, which converges if the model has an engine.

    Its solver is chosen for `n_columns`. That choice reads all of X, so keep the function.
    """
    if not plan.groups:
        return partial(fit_of, plan, 0, to_convergence=False, reason=reason)
    group = plan.groups[0]
    n_coefficients = n_columns * max(1, group.target.n_classes - 1)
    recipe = group.recipe.of_size(size_for_sparse_refits(plan.request.X, n_coefficients))

    def converged_fit(fold: int) -> Fit:
        fit = fit_of(plan, 0, fold, to_convergence=True, reason=reason)
        return replace(fit, choice=replace(fit.choice, converged=recipe.converged))

    return converged_fit


def _which_subset(columns: IntArray) -> str:
    listed = np.array2string(columns, separator=", ", threshold=20)
    return f"This was on the subset of X with the columns {listed}, counting from 0."
