"""Hands a request to a fast engine, and records which folds are left to refit."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from fastcv.arrays import Array, FloatArray
from fastcv.blocks.progress import Progress
from fastcv.blocks.rows import Rows
from fastcv.blocks.workers import start_workers
from fastcv.engines import contract
from fastcv.engines.contract import Batch, Status, Task
from fastcv.errors import Declined, NoFastPathError, warn
from fastcv.recipes.read import read_recipe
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
    converged: dict[int, Mapping[str, Any]] = field(default_factory=dict)
    """For each candidate that an engine took, the parameters that make it the oracle."""

    def refit_all(self, reason: str) -> None:
        """Rescue every solved fold, for a caller that needs more than an engine gives."""
        self.status[self.status == Status.SOLVED] = Status.RESCUE
        self.engine, self.reason = "refit", self.reason or reason


def run_engines(request: Request, consume: Callable[[Batch], None], progress: Progress) -> Coverage:
    """Pass each batch to `consume`, which may itself raise `Declined`."""
    n_candidates, n_folds = request.shape
    status = np.full(request.shape, DECLINED, dtype=np.int8)
    coverage = Coverage(status, np.zeros(n_candidates), np.zeros(n_folds))
    try:
        if request.engine == "refit":
            raise Declined("engine='refit' was asked for")
        _run(request, coverage, consume, progress)
    except Declined as declined:
        if request.engine == "fast":
            raise NoFastPathError(str(declined)) from None
        status[:], coverage.reason = DECLINED, str(declined)
    if count := np.count_nonzero(status == Status.NO_OPTIMUM):
        warn(
            f"With no penalty, {count} of {status.size} training folds have no unique finite "
            "optimum, as their classes are separable or their columns collinear. They are "
            "refitted with the estimator as given, so their results depend on where its solver "
            "stops. A finite C cures this."
        )
    return coverage


def _run(
    request: Request, coverage: Coverage, consume: Callable[[Batch], None], progress: Progress
) -> None:
    started = time.perf_counter()
    folds, target = request.folds, request.target
    recipe = read_recipe(request.estimator, request.fit_params, folds.n_rows)
    if target is None:
        raise Declined("fast engines need y to be one column of labels, or finite numbers")
    if (
        folds.tests.sizes.min() == 0
        or folds.tests.sizes.max() == folds.n_rows * folds.complementary
    ):
        raise Declined("a fold has no rows to train on or none to test")
    X = _matrix(request)
    with start_workers(request.n_jobs) as workers:
        rows = Rows(X, workers)
        task = Task(recipe, rows, target.values, target.n_classes, folds, request.rtol, progress)
        for batch in contract.solve(task):
            coverage.status[np.ix_(batch.candidates, batch.folds)] = batch.status
            if batch.influence is not None:
                coverage.influence[batch.folds] = batch.influence
            consume(batch)
    coverage.engine = recipe.models[0].engine
    coverage.converged[0] = recipe.converged
    coverage.seconds[0] = time.perf_counter() - started


def _matrix(request: Request) -> Any:
    if sparse.issparse(request.X):
        raise Declined("X is sparse, and the fast engines take dense data")
    try:
        return check_array(request.X, dtype=np.float64, order="C", input_name="X")
    except (TypeError, ValueError) as error:
        if request.folds.complementary:
            raise
        # These folds may never touch the bad rows.
        raise Declined(str(error)) from error
