"""The fallback: fits scikit-learn's estimator on each training fold, through joblib."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed

from fastcv.arrays import IntArray
from fastcv.blocks.progress import Progress
from fastcv.engines.contract import Status
from fastcv.errors import SlowPathWarning, warn
from fastcv.runner.chunked import never_gather
from fastcv.runner.fast import DECLINED, Coverage
from fastcv.runner.request import Request, in_double_precision

_SLOW_SECONDS = 60.0


@dataclass(frozen=True)
class Job:
    """One fold of one candidate, as a worker gets it."""

    estimator: Any
    X: Any
    y: Any
    train: IntArray
    test: IntArray
    fit_params: Mapping[str, Any]
    as_given: Mapping[str, Any]
    """The caller's values of the parameters that were changed to make the oracle."""


def refit_the_rest(
    request: Request, coverage: Coverage, work: Callable[[Job], Any], progress: Progress
) -> Iterator[tuple[int, int, Any]]:
    """(candidate, fold, what `work` gave) for all that no engine solved, in order."""
    candidates, folds = np.divmod(np.flatnonzero(coverage.status), request.shape[1])  # SOLVED is 0
    reason = coverage.reason or "the fast engine can't vouch for these folds"
    results = refit(request, coverage, candidates, folds, work, reason)
    for candidate, fold, result in zip(candidates, folds, results, strict=True):
        progress.advance(1)
        yield int(candidate), int(fold), result


def refit(
    request: Request,
    coverage: Coverage,
    candidates: IntArray,
    folds: IntArray,
    work: Callable[[Job], Any],
    reason: str,
) -> Iterator[Any]:
    """Run `work` on each pair of candidate and fold. Splits are made as workers ask for them."""
    if len(folds) == 0:
        return
    never_gather(request.X, f"this would refit {len(folds):,} of the folds: {reason}")
    wide_X = in_double_precision(request.X) if coverage.recipes or coverage.choices else None
    params = {**request.fit_params, **({} if coverage.choices else request.search_groups)}

    def job(candidate: int, fold: int) -> Job:
        estimator, X, as_given = request.candidate(candidate), request.X, {}
        if coverage.choices:
            best, converged = coverage.choices[fold]
            estimator = estimator.estimator.set_params(**clone(best, safe=False)).set_params(
                **converged
            )
            X = X if coverage.status[0, fold] == DECLINED else wide_X
        elif coverage.status[candidate, fold] in (Status.SOLVED, Status.RESCUE):
            converged, given = coverage.recipes[candidate].converged, estimator.get_params()
            X, as_given = wide_X, {name: given[name] for name in converged}
            estimator.set_params(**converged)
        train, test = request.folds.train(fold), request.folds.tests[fold]
        return Job(estimator, X, request.y, train, test, params, as_given)

    jobs = (delayed(_timed)(work, job(c, f)) for c, f in zip(candidates, folds, strict=True))
    for done, (seconds, result) in enumerate(_parallel(request)(jobs)):
        if done == 0:
            warn_if_slow(seconds * (len(folds) - 1), request, reason)
        yield result


def _parallel(request: Request) -> Parallel:
    options: dict[str, Any] = {"n_jobs": request.n_jobs, "verbose": request.verbose}
    options["pre_dispatch"] = request.pre_dispatch or "2*n_jobs"
    try:
        return Parallel(return_as="generator", **options)
    except ValueError:  # joblib's "multiprocessing" backend gives its results only at the end
        return Parallel(**options)


def _timed(work: Callable[[Job], Any], job: Job) -> tuple[float, Any]:
    started = time.perf_counter()
    result = work(job)
    return time.perf_counter() - started, result


def warn_if_slow(work_seconds: float, request: Request, reason: str) -> None:
    seconds = work_seconds / effective_n_jobs(request.n_jobs)
    if seconds > _SLOW_SECONDS:
        span = f"{seconds / 60:.1f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"
        message = f"Refitting will take about {span}, judged by the first fold. Reason: {reason}."
        warn(message, SlowPathWarning)
