"""The executor: hands a consumer each fold's results, from engines and from refits alike."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray, indices
from fastcv.blocks.progress import Progress, show_progress
from fastcv.blocks.workers import start_workers
from fastcv.errors import BadData, Declined, NeedsOracle, warn
from fastcv.models.contract import Status
from fastcv.runner.execute.jobs import refit
from fastcv.runner.execute.prepare import Run, prepare
from fastcv.runner.execute.refit import Refitted, fit_fold, fit_in_place_of_engine
from fastcv.runner.execute.solve import Solved, solve
from fastcv.runner.plan import costs
from fastcv.runner.plan.plan import Group, Plan, allowed

DECLINED = -1
"""In `Coverage.status`, beside the engines' own values: refit the estimator as it was given."""
REFITTED = -2
"""Likewise: it has been refitted to convergence, as that was quicker."""

# When this many fits in a row fail, and as many more that are spread over the folds, the rest are
# not tried. With up to four times as many folds, trying them all costs little more.
_HOPELESS_FITS = 50

# Rows with at most this share of entries that aren't zero are taken for sparse, as counts of words
# are. On tf-idf, conjugate gradients overtake a factored Hessian at a tenth of the usual width.
_SPARSE_SHARE = 0.1
_SPARSE_SIZE_FACTOR = 10

_DOUBTED_STEPS = (
    "a step in front of the model meets a special case in a fold, such as an unseen category, a "
    "constant column or a tie"
)
_DOUBTED_FIT = (
    "the {} engine can't prove its tolerance on a fold, as with a tie, a row that alone decides a "
    "coefficient, or nearly collinear columns"
)

Consumer = Callable[[Solved | Refitted], None]
"""A refitted fold takes the place of what an engine gave for it."""


@dataclass(frozen=True)
class Coverage:
    """What the engines did with each candidate and fold."""

    status: Array
    """(candidates, folds)."""
    seconds: FloatArray
    """(candidates,): each one's share of its engine's time."""
    engine: str
    reason: str | None
    """Why folds are refitted, if that is not just to rescue a few."""
    why_rescued: str | None = None
    """Why the engines left those few, if they left any."""

    @property
    def rescued(self) -> BoolArray:
        """(candidates, folds): where an engine ran, but could not vouch for the fold."""
        return (self.status > int(Status.SOLVED)) & (self.engine != "refit")

    @property
    def as_oracle(self) -> BoolArray:
        """(candidates, folds): where a refit is run to convergence."""
        return (self.status != DECLINED) & (self.status != int(Status.NO_OPTIMUM))


def ran_on_engines(plan: Plan, coverage: Coverage) -> bool:
    """Whether engines solved every candidate, apart from a few rescued folds."""
    return bool(plan.groups) and coverage.reason is None


def execute(plan: Plan, consume: Consumer) -> Coverage:
    with show_progress(int(np.prod(plan.request.shape)), plan.request.options.progress) as progress:
        coverage = _run_engines(plan, consume, progress)
        progress.reach(coverage.status.size - int(np.count_nonzero(coverage.status)))
        for result in _run_refits(plan, coverage) if coverage.status.any() else ():
            progress.advance(1)
            consume(result)
    return coverage


def _run_engines(plan: Plan, consume: Consumer, progress: Progress) -> Coverage:
    status = np.full(plan.request.shape, DECLINED, np.int8)
    seconds = np.zeros(len(status))
    engines = list(plan.engines)
    reason = plan.reason
    causes: list[str] = []
    for group in plan.groups:
        started = time.perf_counter()
        if (quicker := costs.why_refits_are_quicker(plan, group)) and _refit_instead(
            plan, group, consume, quicker
        ):
            status[group.candidates] = REFITTED
            reason = reason or quicker
            continue
        try:
            causes += _run_group(plan, group, consume, status, progress)
        except Declined as declined:
            everyone = plan.request.folds.complementary and len(group.candidates) == len(status)
            if isinstance(declined, BadData) and everyone:
                raise ValueError(str(declined)) from None
            converges = isinstance(declined, NeedsOracle)
            status[group.candidates] = Status.RESCUE if converges else DECLINED
            reason = reason or allowed(plan.request, str(declined))
        else:
            if group.refitted:
                continue
            engines.append(group.recipe.models[0].engine)
            seconds[group.candidates] = (time.perf_counter() - started) / len(group.candidates)
    if plan.needs.why_refit:
        engines.clear()
    if count := np.count_nonzero(status == int(Status.NO_OPTIMUM)):
        warn(
            f"With no penalty, {count} of {status.size} training folds have no unique finite "
            "optimum, as their classes are separable or their columns collinear. They are "
            "refitted with the estimator as given, so their results depend on where its solver "
            "stops. A penalty cures this."
        )
    engine = ", ".join(dict.fromkeys(engines)) or "refit"
    why_rescued = "; ".join(dict.fromkeys(causes)) or None
    if plan.groups and status.all():  # SOLVED is 0
        reason = reason or f"the {engine} engine could not vouch for any fold: {why_rescued}"
    return Coverage(status, seconds, engine, reason, why_rescued)


def _refit_instead(plan: Plan, group: Group, consume: Consumer, reason: str) -> bool:
    """False if any refit fails or doubts its own optimum, which leaves the group to its engine."""
    n_folds = len(plan.request.folds)
    results = None
    cells = (np.array(group.candidates)[:, None] * n_folds + indices(n_folds)).ravel()
    work = partial(fit_in_place_of_engine, plan.needs)
    with suppress(Exception):
        results = list(refit(plan, cells, np.ones(plan.request.shape, dtype=bool), work, reason))
    for result in results or ():
        consume(result)
    return results is not None


def _run_group(
    plan: Plan, group: Group, consume: Consumer, status: Array, progress: Progress
) -> list[str]:
    """Fills in the group's `status`, and returns why any folds are left to be rescued.

    Where all are to be refitted, an engine runs only to say which folds can converge.
    """
    done = progress.done
    refits_all = group.refitted or bool(plan.needs.why_refit)
    doubted_steps = np.zeros(status.shape[1], dtype=bool)
    with start_workers(plan.request.options.n_jobs) as workers:
        for run in prepare(plan, group, workers, progress):
            group.recipe = group.recipe.of_size(_size_for_oracle(group, run))
            if refits_all and all(model.has_optimum for model in group.recipe.models):
                status[group.candidates] = Status.RESCUE
                return []
            for block in solve(plan, group, run):
                batch = block.batch
                whole = len(batch.folds) == status.shape[1]
                cells = batch.candidates if whole else np.ix_(batch.candidates, batch.folds)
                status[cells] = np.maximum(status[cells], batch.status)
                if not refits_all:
                    consume(block)
                progress.reach(done := done + batch.status.size * (not block.training))
            if run.doubtful is not None:
                doubted_steps |= run.doubtful
    if refits_all:
        status[group.candidates] = np.maximum(status[group.candidates], Status.RESCUE)
        return []
    for candidate in group.candidates:
        status[candidate, status[candidate] == DECLINED] = Status.RESCUE
    return _causes_of_rescues(plan, group, status[group.candidates], doubted_steps)


def _size_for_oracle(group: Group, run: Run) -> int:
    """The number of coefficients, raised where every fold would factor a Hessian of sparse rows."""
    if not group.refitted:
        return run.n_coefficients
    X: Any = run.task.rows.X
    filled = X.nnz if sparse.issparse(X) else np.count_nonzero(X)
    if filled > _SPARSE_SHARE * X.shape[0] * X.shape[1]:
        return run.n_coefficients
    return _SPARSE_SIZE_FACTOR * run.n_coefficients


def _causes_of_rescues(
    plan: Plan, group: Group, status: Array, doubted_steps: BoolArray
) -> list[str]:
    """Each cause that is the first to explain some fold. `status` has the group's lines."""
    if not status.any():
        return []
    folds = plan.request.folds
    target = group.target
    weight = group.recipe.weight
    suspects = {}
    if target.n_classes:
        complete = folds.trains_on_all(target.values, target.n_classes)
        suspects["a fold's training rows lack a class"] = ~complete
    if weight is not None:
        suspects["a fold's training rows have no weight"] = ~folds.trains_on_any(weight > 0)
    suspects["a fold has no unique finite optimum"] = (status == Status.NO_OPTIMUM).any(axis=0)
    suspects[_DOUBTED_STEPS] = doubted_steps
    left = status.any(axis=0)
    causes = []
    for cause, marked in suspects.items():
        if (left & marked).any():
            causes.append(cause)
        left &= ~marked
    if left.any():
        causes.append(_DOUBTED_FIT.format(group.recipe.models[0].engine))
    return causes


def _run_refits(plan: Plan, coverage: Coverage) -> Iterator[Refitted]:
    """Of all that no engine solved. What is in the journal is taken from there."""
    options = plan.request.options
    left = coverage.status != int(Status.SOLVED)
    left &= coverage.status != REFITTED
    left = plan.worth_refitting(left) if plan.worth_refitting else left
    for fold in np.flatnonzero(left[0]).tolist() if options.journal else ():
        stored = options.journal and options.journal.get(f"fold {fold}")
        if stored and stored[0].keys() >= {*plan.needs.methods}:
            left[0, fold] = False
            yield Refitted.from_json(fold, stored)
    work = partial(fit_fold, plan.needs, options.error_score)
    reason = coverage.reason or coverage.why_rescued or "each outer fold fits its best candidate"
    run = partial(refit, as_oracle=coverage.as_oracle, work=work, reason=reason)
    hopeless = bool(left.all()) and left.shape[1] > 4 * _HOPELESS_FITS
    with closing(run(plan, np.flatnonzero(left))) as results:
        for done, result in enumerate(results, 1):
            hopeless = hopeless and result.failure is not None
            if hopeless and done == _HOPELESS_FITS:
                _refuse_if_all_fail(plan, run)
            if options.journal and result.failure is None:
                options.journal.put(f"fold {result.fold}", result.to_json())
            yield result


def _refuse_if_all_fail(plan: Plan, run: Callable[[Plan, IntArray], Iterator[Refitted]]) -> None:
    n_candidates, n_folds = plan.request.shape
    spread = np.linspace(n_folds - 1, _HOPELESS_FITS, _HOPELESS_FITS).astype(np.int64)
    cells = (spread[:, None] + n_folds * indices(n_candidates)).ravel()
    for cell in cells:
        (result,) = run(replace(plan, request=plan.request.with_options(n_jobs=1)), cell[None])
        if result.failure is None:
            return
    raise ValueError(
        f"All the {_HOPELESS_FITS + len(cells):,} fits failed that were tried, from the first of "
        f"{n_folds:,} folds to the last. That is the limit, so the rest were not. The error: "
        f"{last_error(str(result.failure))}"
    )


def last_error(failure: str) -> str:
    """The type and message that a traceback ends with."""
    lines = failure.rpartition("Traceback (most recent call last):\n")[2].splitlines()
    return " ".join(line for line in lines if line and not line.startswith(" "))
