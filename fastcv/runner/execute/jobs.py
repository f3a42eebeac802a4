"""Hands refits to joblib, with the work that candidates share done once for each fold."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from joblib import effective_n_jobs

from fastcv.arrays import BoolArray, IntArray, split_evenly
from fastcv.errors import SlowPathWarning, warn
from fastcv.runner.execute.parallel import in_parallel
from fastcv.runner.execute.refit import Fit
from fastcv.runner.plan.chunked import never_gather
from fastcv.runner.plan.costs import SO_SMALL
from fastcv.runner.plan.plan import Plan
from fastcv.runner.plan.request import Options, with_params
from fastcv.runner.plan.sharing import (
    MOST_SHARED_BYTES,
    Shared,
    find_shared,
    grow_from_one,
    transform_fold,
)
from fastcv.tables import take_rows

_SLOW_SECONDS = 60.0
# What a row is taken to become, if X is no matrix: a text has about this many distinct terms.
_USUAL_WIDTH = 256


def refit(
    plan: Plan, cells: IntArray, as_oracle: BoolArray, work: Callable[[Fit], Any], reason: str
) -> Generator[Any, None, None]:
    """What `work` gives for each of `cells`, which index the flattened (candidates, folds).

    They come in order, unless candidates share work. Splits are made as workers ask for them.
    """
    request = plan.request
    folds = plan.request.folds
    done = 0
    if len(cells) == 0:
        return
    never_gather(request.X, f"this would refit {len(cells):,} of the folds: {reason}")
    options = replace(request.options, n_jobs=1) if reason == SO_SMALL else request.options
    as_given = np.setdiff1d(cells // len(folds), np.flatnonzero(as_oracle.any(axis=1)))
    shared = {} if plan.needs.why_refit else find_shared(request, as_given.tolist())

    def fit(cell: int, known: Mapping[int, Mapping[Hashable, Any]]) -> Fit:
        candidate, fold = divmod(cell, len(folds))
        choice = plan.choice(candidate, fold, as_oracle[candidate, fold])
        whole = Fit(
            candidate=candidate,
            fold=fold,
            estimator=with_params(choice.estimator, choice.params),
            choice=choice,
            n_rows=folds.n_rows,
            X=None,  # X and y travel beside it
            y=None,
            train=folds.train(fold),
            test=folds.tests[fold],
            reason=reason,
        )
        steps = shared.get(candidate, Shared()).steps
        if not steps or steps[-1] not in known[fold]:
            return whole
        whole.estimator.set_params(
            **{n: "passthrough" for n, _ in whole.estimator.steps[: len(steps)]}
        )
        return replace(whole, parts=known[fold][steps[-1]])

    def call(job: Sequence[int], known: Mapping[int, Mapping[Hashable, Any]]) -> tuple[Any, ...]:
        fits = [fit(cell, known) for cell in job]
        needs_X = any(one.parts is None for one in fits)
        return work, fits, request.X if needs_X else None, request.y

    for some, known in _after_shared_steps(plan, cells, shared):
        calls = (call(job, known) for job in _jobs(some, len(folds), shared))
        for seconds, results in _run(_timed, calls, options):
            if done == 0:
                warn_if_slow(seconds * (len(cells) / len(results) - 1), request.options, reason)
            done += len(results)
            yield from results


def _after_shared_steps(
    plan: Plan, cells: IntArray, shared: Mapping[int, Shared]
) -> Iterator[tuple[IntArray, dict[int, Any]]]:
    """The cells of as many folds as memory allows, with what `transform_fold` gives for each."""
    request = plan.request
    folds = plan.request.folds
    by_key = {one.steps[-1]: (request.candidates[c], one) for c, one in shared.items() if one.steps}
    if not by_key:
        yield cells, {}
        return

    def call(fold: int) -> tuple[Any, ...]:
        train = folds.train(fold)
        rows = (train, folds.tests[fold], train)[: 2 + plan.needs.training]
        return request.estimator, list(by_key.values()), request.X, request.y, rows

    shape = getattr(request.X, "shape", ())
    entries = getattr(
        request.X, "nnz", np.prod(shape) if shape[1:] else folds.n_rows * _USUAL_WIDTH
    )
    size = MOST_SHARED_BYTES // max(1, 16 * int(entries) * len(by_key))
    size = max(size, effective_n_jobs(request.options.n_jobs))
    for chosen in split_evenly(np.unique(cells % len(folds)), size):
        found = _run(_transform_rows, map(call, chosen.tolist()), request.options)
        yield (
            cells[np.isin(cells % len(folds), chosen)],
            dict(zip(chosen.tolist(), found, strict=True)),
        )


def _transform_rows(
    pipeline: Any, wanted: Sequence[Any], X: Any, y: Any, rows: Sequence[IntArray]
) -> dict[Hashable, Sequence[Any]]:
    """`transform_fold` on these lists of rows, of which the first is fitted on."""
    parts = [take_rows(X, some) for some in rows]
    return transform_fold(pipeline, wanted, take_rows(y, rows[0]), parts)


def _jobs(cells: IntArray, n_folds: int, shared: Mapping[int, Shared]) -> Iterator[list[int]]:
    """Each cell alone, unless it grows from one fit with others."""
    together: dict[Hashable, list[int]] = {}
    for cell in cells.tolist():
        if trees := shared.get(cell // n_folds, Shared()).trees:
            together.setdefault((trees, cell % n_folds), []).append(cell)
        else:
            yield [cell]
    yield from together.values()


def _run(
    function: Callable[..., Any], calls: Iterable[Sequence[Any]], options: Options
) -> Iterable[Any]:
    return in_parallel(
        function,
        calls,
        n_jobs=options.n_jobs,
        verbose=options.verbose,
        pre_dispatch=options.pre_dispatch or "2*n_jobs",
    )


def _timed(
    work: Callable[[Fit], Any], fits: Sequence[Fit], X: Any, y: Any
) -> tuple[float, list[Any]]:
    started = time.perf_counter()
    if len(fits) > 1:
        grow_from_one([fit.estimator for fit in fits])
    results = [work(replace(fit, X=X, y=y)) for fit in fits]
    return time.perf_counter() - started, results


def warn_if_slow(work_seconds: float, options: Options, reason: str) -> None:
    seconds = work_seconds / effective_n_jobs(options.n_jobs)
    if seconds > _SLOW_SECONDS:
        span = f"{seconds / 60:.1f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"
        message = f"Refitting will take about {span}, judged by the first fold. Reason: {reason}."
        warn(message, SlowPathWarning)
