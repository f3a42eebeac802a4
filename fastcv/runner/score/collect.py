"""Runs a plan of one candidate, and keeps all that `evaluate` reports of its folds.

An *engine* is fastcv's solver for all folds at once, and a *refit* is scikit-learn's fit of one.
*Responses* are the outputs of a model's methods, such as `predict_proba`. The executor hands over
*blocks*: an engine's batch of folds, or one refit.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.exceptions import FitFailedWarning

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray, row_norms
from fastcv.errors import warn
from fastcv.models.contract import Status, Task
from fastcv.models.response_store import ResponseStore
from fastcv.runner.execute.coefficients import as_table
from fastcv.runner.execute.coverage import Coverage
from fastcv.runner.execute.execute import execute
from fastcv.runner.execute.jobs import refit
from fastcv.runner.execute.refit import Refitted, fit_fold
from fastcv.runner.execute.remaining import last_error
from fastcv.runner.execute.solve import Solved
from fastcv.runner.plan.plan import Plan
from fastcv.runner.score.responses import store_block

if TYPE_CHECKING:
    import pandas as pd

# Enough rows to tell a column's order of magnitude.
_SAMPLED_ROWS = 50


@dataclass(frozen=True)
class Collected:
    """What the folds of one estimator gave."""

    coverage: Coverage
    responses: Mapping[str, Array]
    """For each method, its output for each entry of the folds' `test_sets.rows`."""
    fitted: BoolArray
    """(folds,): False where the refit failed."""
    scores: dict[str, FloatArray]
    """(folds,) for each scorer that needs the fitted estimator."""
    best_params: list[Any] | None
    """Each fold's choice, where the estimator is a search."""
    leverage: FloatArray | None
    """(rows,): the hat matrix's diagonal in the fit on all rows."""
    risk: FloatArray
    """(folds,): larger where an engine's error is likelier."""
    full_fit: Array | None
    """(rows, ...): the first method's output under the fit on all rows, if the engine had it."""
    coefficients: pd.DataFrame | None
    estimators: Mapping[int, Any]
    """By fold, the fitted estimators that were made on the way, if they are kept."""
    column_size: float
    """The largest root mean square among the columns that reach the model, or 0 if unknown."""


def collect(plan: Plan) -> Collected:
    """Run a plan of one candidate, and return what its folds gave.

    Folds whose refit fails are left out, with a warning. If all fail, the error is raised.
    """
    collector = _Collector(plan)
    coverage = execute(plan, collector.add)
    if not (coverage.status == int(Status.SOLVED)).any():
        collector.drop_engine_results()
    failures = {fold: result.failure for fold, result in collector.refits.items() if result.failure}
    if failures:
        _report_failures(plan, coverage, failures)
    fitted = np.ones(len(plan.request.folds), dtype=bool)
    fitted[list(failures)] = False
    successes = {fold: result for fold, result in collector.refits.items() if fitted[fold]}
    return Collected(
        coverage=coverage,
        responses=collector.store.lazy_responses(candidate=0, methods=plan.needs.methods),
        fitted=fitted,
        scores=_scores_of_refits(plan, successes),
        best_params=_best_params(plan, successes, fitted),
        leverage=collector.leverage,
        risk=collector.risk,
        full_fit=collector.full_fit_response(),
        coefficients=collector.coefficient_table() if plan.needs.coefficients else None,
        estimators={fold: result.estimator for fold, result in successes.items()},
        column_size=collector.column_size,
    )


class _Collector:
    """Takes the executor's blocks: the responses go to a store, and the rest is kept here."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._n_folds = len(plan.request.folds)
        self.store = ResponseStore(plan.request.folds.test_sets)
        self.refits: dict[int, Refitted] = {}
        self.leverage: FloatArray | None = None
        self.risk = np.zeros(self._n_folds)
        self.column_size = 0.0
        self._full_fit_values: FloatArray | None = None
        self._slopes: FloatArray | None = None

    def add(self, block: Solved | Refitted) -> None:
        """Keep an engine's batch, or one fold's refit."""
        if isinstance(block, Refitted):
            self.refits[block.fold] = block
        else:
            self._add_by_products(block)
        store_block(self.store, block, self._plan.request.target)

    def _add_by_products(self, block: Solved) -> None:
        """Keep what an engine's batch has beside its responses."""
        batch = block.batch
        needs = self._plan.needs
        if batch.risk is not None:
            self.risk[batch.folds] = batch.risk
        if batch.leverage is not None:
            self.leverage = batch.leverage
        if batch.fitted is not None:
            self._full_fit_values = batch.fitted
        if block.slopes is not None:
            self._add_slopes(batch.folds, block.slopes)
        is_first_batch = self.store.engine_output(candidate=0) is None
        if needs.leverage and is_first_batch:
            self.column_size = _largest_column_size(block.task)

    def _add_slopes(self, folds: IntArray, slopes: FloatArray) -> None:
        """Keep these folds' slopes, (folds, outputs, columns)."""
        if len(folds) == self._n_folds:
            self._slopes = slopes
            return
        if self._slopes is None:
            self._slopes = np.zeros((self._n_folds, *slopes.shape[1:]))
        self._slopes[folds] = slopes

    def drop_engine_results(self) -> None:
        """Forget the responses and coefficients of an engine that solved no fold.

        The refits then supply all of them.
        """
        self.store.drop_engine_output(candidate=0)
        self._full_fit_values = None
        self._slopes = None

    def full_fit_response(self) -> Array | None:
        """Return the first method's output under the fit on all rows, if the engine gave that.

        Influence is measured from it.
        """
        engine_output = self.store.engine_output(candidate=0)
        if engine_output is None or self._full_fit_values is None:
            return None
        first_method = self._plan.needs.methods[0]
        return engine_output.link[first_method](self._full_fit_values)

    def coefficient_table(self) -> pd.DataFrame:
        """Return a line of coefficients for each fold, from the engine or from its refit."""
        plan = self._plan
        refitted = {
            fold: None if result.failure else result.coefficients
            for fold, result in self.refits.items()
            if result.failure or not result.is_beside_engine
        }
        target = plan.request.target
        return as_table(plan.needs.features, self._slopes, refitted, self._n_folds, target)


def _largest_column_size(task: Task) -> float:
    """Estimate the largest root mean square among the model's columns, from a few rows.

    A column that a scaler rescales counts as 1. A remote X is not read, and gives 0. `evaluate`
    warns by it that some solvers stall on large columns.
    """
    rows = task.rows
    if rows.is_remote:
        return 0.0
    sample = np.arange(0, rows.n_rows, 1 + rows.n_rows // _SAMPLED_ROWS)
    model_input = task.maps.typical.rows_of(0, sample) if task.maps else rows.take(sample)
    sizes = row_norms(np.ascontiguousarray(model_input.T)) / np.sqrt(len(sample))
    if task.scaler is not None and task.scaler.scales:
        for part in task.scaler.parts:
            sizes[part.columns] = 1.0
    return float(sizes.max())


def _scores_of_refits(plan: Plan, refits: Mapping[int, Refitted]) -> dict[str, FloatArray]:
    """Return the scores that refits computed, (folds,) for each metric, and NaN for other folds."""
    scores = {}
    for name in plan.needs.measures:
        scores[name] = np.full(len(plan.request.folds), np.nan)
        scores[name][list(refits)] = [result.scores[name] for result in refits.values()]
    return scores


def _best_params(
    plan: Plan, refits: Mapping[int, Refitted], succeeded: BoolArray
) -> list[Any] | None:
    """Return the parameters that a search chose in each fold, or None if there is no search.

    Where fastcv ran a fold's search, the fold fitted only the winner, which `plan.choices` has.
    Where the fold fitted the whole search, its result has that search's `best_params_`.
    """
    chosen = {fold: result.best_params for fold, result in refits.items()}
    for fold, choice in enumerate(plan.choices):
        if choice.params and succeeded[fold]:
            chosen[fold] = dict(choice.params)
    if not any(chosen.values()):
        return None
    return [chosen.get(fold) for fold in range(len(succeeded))]


def _report_failures(plan: Plan, coverage: Coverage, failures: Mapping[int, str]) -> None:
    """Warn of the folds whose refits failed with these tracebacks. Raise the error if all did."""
    n_folds = len(plan.request.folds)
    first_fold = min(failures)
    error = last_error(failures[first_fold])
    message = f"{len(failures)} of {n_folds} folds failed"
    if len(failures) < n_folds:
        warn(
            f"{message} and are left out of the result. The first error: {error}", FitFailedWarning
        )
        return
    # Only the text of the error was kept. One more fit raises the error itself.
    fit_or_raise = partial(fit_fold, plan.needs, "raise")
    reason = coverage.reason or error
    list(refit(plan, np.array([first_fold]), coverage.to_convergence, fit_or_raise, reason))
    raise ValueError(f"{message}. The first error: {error}")
