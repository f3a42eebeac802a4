"""Scores for every candidate and fold, as scikit-learn's functions would give them.

An *engine* is fastcv's solver for all folds at once, and a *refit* is scikit-learn's fit of one. A
*block* is an engine's batch of folds, or one refit. *Responses* are the outputs of a model's
methods, such as `predict_proba`. A *measure* is one metric of `scoring`. A *pool* is the folds
whose held-out rows are scored together, usually one repeat. A pooled AUC may need a *second run*,
on other folds, if these hold no pairs of different classes.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import FitFailedWarning, UndefinedMetricWarning

from fastcv.arrays import BoolArray, FloatArray, indices, slice_if_consecutive
from fastcv.errors import warn
from fastcv.metrics.catalogue import METRICS
from fastcv.metrics.held_out import Responses
from fastcv.models.contract import Status
from fastcv.models.response_store import ResponseStore
from fastcv.runner.execute.coverage import Coverage, ran_on_engines
from fastcv.runner.execute.execute import execute
from fastcv.runner.execute.refit import Refitted, quietly
from fastcv.runner.execute.solve import Solved
from fastcv.runner.plan.needs import Needs
from fastcv.runner.plan.plan import Plan, make_plan
from fastcv.runner.plan.request import Request
from fastcv.runner.plan.scorers import SINGLE, Measure
from fastcv.runner.score.ranking import before_second_run, rank
from fastcv.runner.score.responses import RunResponses, store_block
from fastcv.runner.score.scorer import drop_in_scorer, metric_name
from fastcv.runner.score.second_run import PlanMaker

Cell = tuple[int, int]
"""A candidate's number and a fold's."""

# scikit-learn's layout: the width of a line, and from which `verbose` a fold's line has what.
_LINE_WIDTH = 80
_VERBOSE_LINES = 2
_VERBOSE_SCORES = 3
_VERBOSE_CANDIDATES = 10


@dataclass
class Scores:
    """The results of a request. Arrays are (candidates, folds), and dicts are by metric."""

    test: dict[str, FloatArray]
    train: dict[str, FloatArray]
    fit_time: FloatArray
    score_time: FloatArray
    coverage: Coverage
    store: ResponseStore
    """The held-out responses. It is empty unless the plan needs them, or has a pooled measure."""
    estimators: list[BaseEstimator] = field(default_factory=list)
    failures: dict[Cell, str] = field(default_factory=dict)
    """The traceback of each fit that failed."""

    def of_folds(self, first: int, stop: int) -> Scores:
        """Return the scores, times and failures of the folds from `first` up to `stop`.

        The coverage, the store and the folds' numbers in `failures` stay those of all folds.
        """
        return Scores(
            test={name: table[:, first:stop] for name, table in self.test.items()},
            train={name: table[:, first:stop] for name, table in self.train.items()},
            fit_time=self.fit_time[:, first:stop],
            score_time=self.score_time[:, first:stop],
            coverage=self.coverage,
            store=self.store,
            failures={
                (candidate, fold): traceback
                for (candidate, fold), traceback in self.failures.items()
                if first <= fold < stop
            },
        )

    def report_failures(self, error_score: float | str) -> None:
        """Warn of failed fits in scikit-learn's words, or raise `ValueError` if all failed."""
        report_failures(Counter(self.failures.values()), self.fit_time.size, error_score)


def report_failures(tracebacks: Counter[str], n_fits: int, error_score: float | str) -> None:
    """Warn of the fits that failed with these tracebacks, or raise `ValueError` if all did."""
    n_failed = tracebacks.total()
    if n_failed == 0:
        return
    errors = "\n".join(
        f"{'-' * _LINE_WIDTH}\n{count} fits failed with the following error:\n{traceback}"
        for traceback, count in tracebacks.items()
    )
    details = (
        f"by setting error_score='raise'.\n\nBelow are more details about the failures:\n{errors}"
    )
    if n_failed == n_fits:
        raise ValueError(
            f"\nAll the {n_failed} fits failed.\nIt is very likely that your model "
            f"is misconfigured.\nYou can try to debug the error {details}"
        )
    warn(
        f"\n{n_failed} fits failed out of a total of {n_fits}.\nThe "
        "score on these train-test partitions for these parameters will be set to "
        f"{error_score}.\nIf these failures are not expected, you can try to debug them "
        f"{details}",
        FitFailedWarning,
    )


def score_folds(plan: Plan, verbose: int = 0, replan: PlanMaker = make_plan) -> Scores:
    """Run the plan, and return the scores of every candidate on every fold.

    With `verbose` from 2, a line is printed for each fold, as in scikit-learn. `replan` is the
    function that made the plan. It makes those of the second run that a pooled AUC may need.
    """
    if any(measure.pooled and measure.ranks for measure in plan.needs.measures.values()):
        plan = before_second_run(plan)
    request = plan.request
    tables = _ScoreTables(plan, verbose)
    coverage = execute(plan, tables.add)
    for name, measure in plan.needs.measures.items():
        if measure.pooled:
            tables.score_pooled(name, measure, coverage, replan)
    scores = tables.finish(coverage)
    any_fitted = len(scores.failures) < scores.fit_time.size
    if request.folds.test_sets.single_rows and any_fitted:
        warn_of_single_rows(request, scores.test)
    return scores


class _ScoreTables:
    """Fills in tables of (candidates, folds) as the executor hands over each block.

    A block is scored as it arrives. Its responses are kept only if the plan needs them later.
    """

    def __init__(self, plan: Plan, verbose: int = 0) -> None:
        self._plan = plan
        self._request = plan.request
        self._needs = plan.needs
        self._verbose = verbose
        self._test: dict[str, FloatArray] = {}
        self._train: dict[str, FloatArray] = {}
        self._refit_times: dict[Cell, tuple[float, float]] = {}
        self._failures: dict[Cell, str] = {}
        self._distinct_tracebacks: dict[str, str] = {}
        self._estimators: dict[Cell, BaseEstimator] = {}
        self._store = ResponseStore(plan.request.folds.test_sets)
        self._keeps_responses = bool(plan.needs.methods or plan.needs.pooled_methods)

    def add(self, block: Solved | Refitted) -> None:
        """Enter an engine's batch, or one fold's refit, over whatever its cells held before."""
        if self._keeps_responses:
            store_block(self._store, block, self._request.target)
        if isinstance(block, Refitted):
            self._add_refit(block)
            return
        with quietly(block.rows.single_rows):
            self._add_solved(block)
        # A fold's training rows come after its held-out ones, and its line waits for both,
        # and for its estimator.
        has_all_scores = block.training == self._needs.training and not self._needs.why_estimators
        if self._verbose >= _VERBOSE_LINES and has_all_scores:
            batch = block.batch
            for row, column in np.argwhere(batch.status == Status.SOLVED):
                self._print_line(batch.candidates[row], batch.folds[column], seconds=0.0)

    def _table(self, tables: dict[str, FloatArray], name: str) -> FloatArray:
        """Return a metric's table among these. A new one starts full of `error_score`."""
        if name not in tables:
            error_score = self._request.options.error_score
            initial = np.nan if error_score == "raise" else float(error_score)
            tables[name] = np.full(self._request.shape, initial)
        return tables[name]

    def _add_solved(self, block: Solved) -> None:
        """Score an engine's batch. Pooled measures wait for all folds, except on training rows."""
        batch = block.batch
        if block.training:
            tables = self._train
            measures = self._needs.measures
        else:
            tables = self._test
            measures = self._needs.by_fold
        scorers = {}
        for name, measure in measures.items():
            if measure.methods is None:
                continue
            model_score = block.task.models[0].own_score if measure.spec is None else None
            scorers[name] = drop_in_scorer(self._request, measure, block.target, model_score)
        held_out = block.target.held_out(block.rows, {})
        columns = slice_if_consecutive(batch.folds)
        for candidate, values, status in zip(
            batch.candidates, batch.values, batch.status, strict=True
        ):
            held_out = replace(held_out, responses=Responses(values, batch.link))
            is_solved = status == int(Status.SOLVED)
            for name, scorer in scorers.items():
                scores = scorer.score(held_out, wanted=is_solved)
                self._table(tables, name)[candidate, columns] = scores

    def _add_refit(self, refit: Refitted) -> None:
        """Enter the scores that a refit worked out itself, or `error_score` if it failed."""
        cell = (refit.candidate, refit.fold)
        self._refit_times[cell] = (refit.fit_time, refit.score_time)
        if self._needs.estimators:
            self._estimators[cell] = refit.estimator
        if refit.failure is not None:
            # Thousands of folds may fail alike, so they share one copy of the text.
            traceback = self._distinct_tracebacks.setdefault(refit.failure, refit.failure)
            self._failures[cell] = traceback
            for table in (*self._test.values(), *self._train.values()):
                table[cell] = self._request.options.error_score
        for name, score in refit.scores.items():
            self._table(self._test, name)[cell] = score
        for name, score in refit.training_scores.items():
            self._table(self._train, name)[cell] = score
        if self._verbose >= _VERBOSE_LINES:
            self._print_line(refit.candidate, refit.fold, refit.fit_time + refit.score_time)

    def _fitted(self) -> BoolArray:
        """Return (candidates, folds), with False where the fit failed."""
        fitted = np.ones(self._request.shape, dtype=bool)
        for cell in self._failures:
            fitted[cell] = False
        return fitted

    def runs(self, methods: Sequence[str]) -> list[RunResponses]:
        """Return each candidate's output for the first of the methods that all of its folds have.

        A candidate that has none of them counts as having failed on every fold.
        """
        runs = []
        for candidate, fitted in enumerate(self._fitted()):
            method = self._store.first_method(candidate, methods)
            if method is None:
                runs.append(RunResponses({}, np.zeros_like(fitted)))
            else:
                runs.append(RunResponses({method: self._store.response(candidate, method)}, fitted))
        return runs

    def score_pooled(
        self, name: str, measure: Measure, coverage: Coverage, replan: PlanMaker
    ) -> None:
        """Give each fold the score of all the held-out rows of its pool, usually its repeat.

        A pool in which a fit failed keeps `error_score`.
        """
        request = self._request
        folds = request.folds
        if request.target is None or not measure.methods:
            return
        scorer = drop_in_scorer(request, measure, request.target)
        runs = self.runs(measure.methods)
        # Both are (candidates, pools).
        is_complete = np.logical_and.reduceat(self._fitted(), folds.pool_starts[:-1], axis=1)
        pool_scores = np.full(is_complete.shape, np.nan)
        if measure.ranks:
            rerun = partial(_rerun, measure, replan)
            by_engine = ran_on_engines(self._plan, coverage)
            for candidate, ranked in enumerate(rank(self._plan, runs, rerun, by_engine)):
                pool_scores[candidate] = scorer.score_ranked(ranked)
        else:
            pools = request.target.held_out(folds.pools, {})
            for candidate, run in enumerate(runs):
                if run.responses:
                    pools = replace(pools, responses=run.responses)
                    pool_scores[candidate] = scorer.score_pools(pools, is_complete[candidate])
        pool_of_fold = folds.pool_of(indices(len(folds)))
        table = self._table(self._test, name)
        np.copyto(table, pool_scores[:, pool_of_fold], where=is_complete[:, pool_of_fold])

    def finish(self, coverage: Coverage) -> Scores:
        """Return the results, with a table for each metric even if every fit failed."""
        names = self._metric_names()
        train = {}
        if self._needs.training:
            train = {name: self._table(self._train, name) for name in names}
        fit_time, score_time = self._times(coverage)
        return Scores(
            test={name: self._table(self._test, name) for name in names},
            train=train,
            fit_time=fit_time,
            score_time=score_time,
            coverage=coverage,
            store=self._store,
            estimators=[self._estimators[cell] for cell in sorted(self._estimators)],
            failures=self._failures,
        )

    def _metric_names(self) -> list[str]:
        """Return the measures' keys, or those of the dict that a lone scorer has returned."""
        measures = self._needs.measures
        if not self._test or not any(measure.may_expand for measure in measures.values()):
            return list(measures)
        if len(self._test) == 1:
            return list(self._test)
        # Where a scorer that returns dicts failed, its `error_score` was entered under `SINGLE`.
        return [name for name in self._test if name != SINGLE]

    def _times(self, coverage: Coverage) -> tuple[FloatArray, FloatArray]:
        """Return the seconds of each fit and of each scoring. An engine's are shared evenly.

        They are read-only broadcasts if nothing was refitted.
        """
        shape = self._request.shape
        n_folds = len(self._request.folds)
        fit_time = np.broadcast_to(coverage.seconds[:, None] / n_folds, shape)
        score_time = np.broadcast_to(0.0, shape)
        if self._refit_times:
            fit_time = fit_time.copy()
            score_time = score_time.copy()
        for cell, (fit_seconds, score_seconds) in self._refit_times.items():
            engine_seconds = fit_time[cell] if coverage.status[cell] == Status.SOLVED else 0.0
            fit_time[cell] = engine_seconds + fit_seconds
            score_time[cell] = score_seconds
        return fit_time, score_time

    def _print_line(self, candidate: int, fold: int, seconds: float) -> None:
        """Print scikit-learn's "[CV] END ..." line for one candidate and fold."""
        n_candidates, n_folds = self._request.shape
        params = self._request.candidates[candidate]
        position = ""
        text = ", ".join(f"{name}={params[name]}" for name in sorted(params))
        if params:
            text += ";"
        if self._verbose >= _VERBOSE_SCORES:
            position += f" {fold + 1}/{n_folds}"
            for name in sorted(self._test):
                text += self._describe_score(name, (candidate, fold))
        if self._verbose >= _VERBOSE_CANDIDATES:
            position += f"; {candidate + 1}/{n_candidates}"
        start = f"[CV{position}] END "
        print(start + f"{text} total time={seconds:6.1f}s".rjust(_LINE_WIDTH - len(start), "."))

    def _describe_score(self, name: str, cell: Cell) -> str:
        """Return one metric's part of a printed line."""
        test = f"{self._test[name][cell]:.3f}"
        train = f"train={self._train[name][cell]:.3f}, " if name in self._train else ""
        if name != SINGLE:
            return f" {name}: ({train}test={test})"
        if train:
            return f", score=({train}test={test})"
        return f", score={test}"


def _rerun(measure: Measure, replan: PlanMaker, request: Request) -> list[RunResponses]:
    """Make the second run, and return each candidate's responses for a pooled measure."""
    plan = replan(request, Needs(measures={SINGLE: measure}))
    tables = _ScoreTables(plan)
    execute(plan, tables.add)
    return tables.runs(measure.methods or ())


def warn_of_single_rows(request: Request, scores: Mapping[str, FloatArray]) -> None:
    """Warn once of the metrics that have no meaning on folds of one row, and point to `pooled`."""
    names = []
    for key, measure in request.measures.items():
        if measure.pooled:
            continue
        name = metric_name(measure, request.target)
        metric = METRICS.get(name or "")
        is_all_nan = key in scores and np.isnan(scores[key][0]).all()
        needs_many_rows = metric is not None and not metric.row_mean
        # The log loss is a mean over rows, but scikit-learn refuses it on a single class.
        if is_all_nan or needs_many_rows or name == "neg_log_loss":
            names.append(name or key)
    if names:
        warn(
            f"scikit-learn has no meaningful {', '.join(names)} for a fold of one row, and its "
            "stand-in values are returned: NaN, 0, or for RMSE the absolute error. For the score "
            f"over all held-out rows, use scoring=fastcv.pooled({names[0]!r}), or fastcv.evaluate.",
            UndefinedMetricWarning,
        )
