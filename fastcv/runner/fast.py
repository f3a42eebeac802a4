"""Hands a request to a fast engine, and records which folds are left to refit."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from fastcv.arrays import Array, FloatArray
from fastcv.blocks.progress import Progress
from fastcv.blocks.workers import start_workers
from fastcv.engines.contract import Batch, Status
from fastcv.errors import Declined, NoFastPathError, warn
from fastcv.recipes.recipe import Recipe
from fastcv.runner import front_steps
from fastcv.runner.passes import Pass, plan_passes
from fastcv.runner.request import Request

DECLINED = -1
"""In `Coverage.status`, beside the engines' own values: refit the estimator as it was given."""


@dataclass
class Coverage:
    """What the engines did with each candidate and fold."""

    status: Array
    """(candidates, folds)."""
    seconds: FloatArray
    """(candidates,): each one's share of its engine's time."""
    influence: FloatArray
    engine: str = "refit"
    reason: str | None = None
    """Why folds are refitted, if that is not just to rescue a few."""
    recipes: dict[int, Recipe] = field(default_factory=dict)
    """Of each candidate that an engine took."""
    leverage: FloatArray | None = None
    choices: list[tuple[Mapping[str, Any], Mapping[str, Any]]] = field(default_factory=list)
    """Where the estimator is a search: each fold's best parameters, and those of their oracle."""

    def refit_all(self, reason: str) -> None:
        """Rescue every solved fold, for a caller that needs more than an engine gives."""
        self.status[self.status == Status.SOLVED] = Status.RESCUE
        self.engine, self.reason = "refit", self.reason or reason


def run_engines(request: Request, consume: Callable[[Batch], None], progress: Progress) -> Coverage:
    """Pass each batch to `consume`, which may itself raise `Declined`."""
    n_candidates, n_folds = request.shape
    status = np.full(request.shape, DECLINED, dtype=np.int8)
    coverage = Coverage(status, np.zeros(n_candidates), np.zeros(n_folds))
    if request.engine == "refit":
        coverage.reason = "engine='refit' was asked for"
        return coverage
    passes, declined = plan_passes(request)
    for one in passes:
        try:
            _run(request, one, coverage, consume, progress)
        except Declined as reason:
            status[one.candidates] = DECLINED
            declined.append(reason)
    progress.reach(status.size - int(np.count_nonzero(status)))
    if declined:
        coverage.reason = str(declined[0])
        if request.engine == "fast":
            raise NoFastPathError(coverage.reason)
    if count := np.count_nonzero(status == int(Status.NO_OPTIMUM)):
        warn(
            f"With no penalty, {count} of {status.size} training folds have no unique finite "
            "optimum, as their classes are separable or their columns collinear. They are "
            "refitted with the estimator as given, so their results depend on where its solver "
            "stops. A finite C cures this."
        )
    return coverage


def _run(
    request: Request,
    one: Pass,
    coverage: Coverage,
    consume: Callable[[Batch], None],
    progress: Progress,
) -> None:
    started, done = time.perf_counter(), progress.done
    candidates, recipe = np.array(one.candidates), one.recipe
    with start_workers(request.n_jobs) as workers:
        for batch in front_steps.solve(request, recipe, workers, progress):
            batch = replace(batch, candidates=candidates[batch.candidates])
            whole = len(batch.folds) == len(request.folds)
            cells = batch.candidates if whole else np.ix_(batch.candidates, batch.folds)
            coverage.status[cells] = batch.status
            if batch.influence is not None:
                coverage.influence[batch.folds] = batch.influence
            if batch.leverage is not None:
                coverage.leverage = batch.leverage
            consume(batch)
            progress.reach(done := done + batch.status.size)
    coverage.engine = recipe.models[0].engine
    coverage.recipes |= dict.fromkeys(one.candidates, recipe)
    coverage.seconds[candidates] = (time.perf_counter() - started) / len(candidates)
