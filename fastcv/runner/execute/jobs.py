"""Hands refits to joblib, with the work that candidates share done once for each fold."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
from joblib import effective_n_jobs

from fastcv.arrays import BoolArray, IntArray, split_evenly
from fastcv.errors import SlowPathWarning, warn
from fastcv.runner.execute.parallel import in_parallel
from fastcv.runner.execute.refit import Fit
from fastcv.runner.execute.shared_fits import LeadingSteps, share_trees, transform_fold
from fastcv.runner.execute.spreading import Calls, spread
from fastcv.runner.execute.step_cache import MAX_CACHED_BYTES, StepCache
from fastcv.runner.plan.chunked import never_gather
from fastcv.runner.plan.cores import chooses_cores, count_cores, count_entries
from fastcv.runner.plan.draws import forecast_draws
from fastcv.runner.plan.plan import Plan
from fastcv.runner.plan.sharing import SharedWork, find_shared_work

Result = TypeVar("Result")

_SLOW_SECONDS = 60.0
# Transformed rows are float64, and training scores need a second copy of them.
_BYTES_PER_ENTRY = 16


def refit(
    plan: Plan,
    cells: IntArray,
    to_convergence: BoolArray,
    work: Callable[[Fit], Result],
    reason: str,
) -> Generator[Result, None, None]:
    """Call `work` on the `Fit` of each cell, on the request's workers, and yield what it returns.

    A cell is candidate × the number of folds + fold. `to_convergence`, (candidates, folds), marks
    those that are not fitted as given. `reason` tells the user why, should the refits be slow.
    Results come in order, unless candidates share work. Splits are made as workers ask for them.
    """
    if len(cells) == 0:
        return
    request = plan.request
    n_folds = len(request.folds)
    never_gather(request.X, f"this would refit {len(cells):,} of the folds: {reason}")
    shared_work = {}
    if not plan.needs.why_estimators:  # an estimator that the user will see must be fitted whole
        converging = np.flatnonzero(to_convergence.any(axis=1))
        fitted_as_given = np.setdiff1d(cells // n_folds, converging)
        shared_work = find_shared_work(request, fitted_as_given.tolist())

    def arguments_of(job: Sequence[int], cache: StepCache) -> tuple[Any, ...]:
        fits = []
        for cell in job:
            candidate, fold = divmod(cell, n_folds)
            fit = fit_of(plan, candidate, fold, to_convergence[candidate, fold], reason)
            fits.append(_without_cached_steps(fit, shared_work.get(candidate), cache))
        needs_X = any(fit.parts is None for fit in fits)
        return work, fits, request.X if needs_X else None, request.y

    def draws_of(arguments: Sequence[Any]) -> int:
        _, fits, _, _ = arguments  # several in one job share the fit of the largest
        return max(forecast_draws(fit.estimator, request) for fit in fits)

    is_first_job = True
    for ready_cells, cache in _fit_shared_steps(plan, cells, shared_work):
        jobs = list(_jobs(ready_cells, n_folds, shared_work))
        calls = Calls(
            function=_timed,
            items=jobs,
            count=len(jobs),
            arguments_of=partial(arguments_of, cache=cache),
            draws_of=draws_of,
        )
        for seconds, results in _run(calls, plan):
            if is_first_job:
                n_jobs_left = len(cells) / len(results) - 1
                warn_if_slow(seconds * n_jobs_left, plan, reason)
                is_first_job = False
            yield from results


def fit_of(plan: Plan, candidate: int, fold: int, to_convergence: bool, reason: str) -> Fit:
    """Return the `Fit` of one candidate on one fold, without X and y, which travel beside it."""
    folds = plan.request.folds
    choice = plan.choice(candidate, fold, to_convergence)
    return Fit(
        candidate=candidate,
        fold=fold,
        estimator=plan.request.fresh_estimator(choice.estimator, choice.params),
        choice=choice,
        n_rows=folds.n_rows,
        X=None,
        y=None,
        train=folds.train(fold),
        test=folds.test_sets[fold],
        reason=reason,
        columns=plan.request.columns_of(candidate),
    )


def _without_cached_steps(fit: Fit, shared: SharedWork | None, cache: StepCache) -> Fit:
    """Return a fit that skips its shared steps and starts from their output, if that is cached."""
    if shared is None or not shared.steps:
        return fit
    parts = cache.get(shared.steps[-1], fit.fold)
    if parts is None:
        return fit
    skipped = [name for name, _ in fit.estimator.steps[: len(shared.steps)]]
    fit.estimator.set_params(**dict.fromkeys(skipped, "passthrough"))
    return replace(fit, parts=parts)


def _fit_shared_steps(
    plan: Plan, cells: IntArray, shared_work: Mapping[int, SharedWork]
) -> Iterator[tuple[IntArray, StepCache]]:
    """Fit the shared steps for as many folds at a time as memory allows.

    Yields those folds' cells, and the cache of the steps' output.
    """
    request = plan.request
    folds = request.folds
    distinct = {}
    for candidate, shared in shared_work.items():
        if shared.steps:
            params = request.candidates[candidate]
            columns = request.columns_of(candidate)
            distinct[shared.steps[-1]] = LeadingSteps(params, columns, shared.steps)
    if not distinct:
        yield cells, StepCache()
        return

    def arguments_of(fold: int) -> tuple[Any, ...]:
        train = folds.train(fold)
        rows = [train, folds.test_sets[fold]]
        if plan.needs.training:
            rows.append(train)  # `transform` of these may differ from `fit_transform`
        return request.estimator, list(distinct.values()), request.X, request.y, rows

    bytes_per_fold = _BYTES_PER_ENTRY * count_entries(request) * len(distinct)
    n_workers = effective_n_jobs(request.options.n_jobs)
    folds_at_a_time = max(MAX_CACHED_BYTES // max(1, bytes_per_fold), n_workers)
    fold_of_cell = cells % len(folds)
    for chosen in split_evenly(np.unique(fold_of_cell), folds_at_a_time):
        cache = StepCache()
        calls = Calls(
            function=transform_fold,
            items=chosen.tolist(),
            count=len(chosen),
            arguments_of=arguments_of,
            draws_of=lambda _: 0,
            fits_each=0,
        )
        for fold, tables_by_key in zip(chosen.tolist(), _run(calls, plan), strict=True):
            for key, tables in tables_by_key.items():
                cache.put(key, fold, tables)
        yield cells[np.isin(fold_of_cell, chosen)], cache


def _jobs(
    cells: IntArray, n_folds: int, shared_work: Mapping[int, SharedWork]
) -> Iterator[list[int]]:
    """Yield the cells of each job for a worker: one alone, or all that share a fold's trees."""
    sharing_trees: dict[Hashable, list[int]] = {}
    for cell in cells.tolist():
        candidate, fold = divmod(cell, n_folds)
        shared = shared_work.get(candidate)
        if shared and shared.trees:
            sharing_trees.setdefault((shared.trees, fold), []).append(cell)
        else:
            yield [cell]
    yield from sharing_trees.values()


def _run(calls: Calls, plan: Plan) -> Iterable[Any]:
    """Return each call's result, from the workers that the caller or else the planner chooses."""
    options = plan.request.options
    if chooses_cores(options):
        return spread(calls, plan)
    return in_parallel(
        calls.function,
        map(calls.arguments_of, calls.items),
        n_jobs=options.n_jobs,
        verbose=options.verbose,
        pre_dispatch=options.pre_dispatch or "2*n_jobs",
    )


def _timed(
    work: Callable[[Fit], Result], fits: Sequence[Fit], X: Any, y: Any
) -> tuple[float, list[Result]]:
    """Do one job in a worker, and return its seconds and what `work` gives for each fit."""
    started = time.perf_counter()
    if len(fits) > 1:
        share_trees([fit.estimator for fit in fits])
    results = [work(replace(fit, X=X, y=y)) for fit in fits]
    return time.perf_counter() - started, results


def warn_if_slow(work_seconds: float, plan: Plan, reason: str) -> None:
    """Issue a `SlowPathWarning` if so much work would take the workers over a minute."""
    if work_seconds <= _SLOW_SECONDS:
        return
    n_workers = max(effective_n_jobs(plan.request.options.n_jobs), count_cores(plan))
    seconds = work_seconds / n_workers
    if seconds <= _SLOW_SECONDS:
        return
    if seconds < 2 * 3600:
        duration = f"{seconds / 60:.1f} minutes"
    else:
        duration = f"{seconds / 3600:.1f} hours"
    message = f"Refitting will take about {duration}, judged by the first fold. Reason: {reason}."
    warn(message, SlowPathWarning)
