"""A consumer: scores for every candidate and fold, as scikit-learn's functions would give them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import FitFailedWarning, UndefinedMetricWarning

from fastcv.arrays import BoolArray, FloatArray, as_run, indices
from fastcv.errors import warn
from fastcv.metrics.catalogue import METRICS
from fastcv.metrics.held_out import Responses
from fastcv.models.contract import Status
from fastcv.runner.execute.execute import Coverage, execute, ran_on_engines
from fastcv.runner.execute.refit import Refitted, quietly
from fastcv.runner.execute.solve import Solved
from fastcv.runner.plan.plan import Needs, Plan
from fastcv.runner.plan.request import Request
from fastcv.runner.plan.scorers import SINGLE, Measure
from fastcv.runner.score.gathering import Gathering
from fastcv.runner.score.ranking import Scored, before_second_run, rank
from fastcv.runner.score.twins import Twinned, name_of


@dataclass
class Scores:
    """Arrays are (candidates, folds)."""

    test: dict[str, FloatArray]
    train: dict[str, FloatArray]
    fit_time: FloatArray
    score_time: FloatArray
    coverage: Coverage
    gathering: Gathering
    """The responses that are needed as they are, or for a pooled measure."""
    estimators: list[Any] = field(default_factory=list)
    failures: dict[tuple[int, int], str] = field(default_factory=dict)

    def of_folds(self, first: int, stop: int) -> Scores:
        test, train = ({k: v[:, first:stop] for k, v in t.items()} for t in (self.test, self.train))
        times = self.fit_time[:, first:stop], self.score_time[:, first:stop]
        failures = {cell: text for cell, text in self.failures.items() if first <= cell[1] < stop}
        return Scores(test, train, *times, self.coverage, self.gathering, [], failures)

    def report_failures(self, error_score: Any) -> None:
        """In scikit-learn's words: a warning, or an error if every fit failed."""
        details = "\n".join(
            f"{'-' * 80}\n{count} fits failed with the following error:\n{text}"
            for text, count in Counter(self.failures.values()).items()
        )
        details = f"Below are more details about the failures:\n{details}"
        details = f"by setting error_score='raise'.\n\n{details}"
        if len(self.failures) == self.fit_time.size:
            raise ValueError(
                f"\nAll the {len(self.failures)} fits failed.\nIt is very likely that your model "
                f"is misconfigured.\nYou can try to debug the error {details}"
            )
        if self.failures:
            warn(
                f"\n{len(self.failures)} fits failed out of a total of {self.fit_time.size}.\nThe "
                "score on these train-test partitions for these parameters will be set to "
                f"{error_score}.\nIf these failures are not expected, you can try to debug them "
                f"{details}",
                FitFailedWarning,
            )


def score_folds(plan: Plan, verbose: int = 0) -> Scores:
    """With `verbose` from 2, each fold gets a line, as it does in scikit-learn."""
    if any(measure.pooled and measure.ranks for measure in plan.needs.measures.values()):
        plan = before_second_run(plan)
    request = plan.request
    tables = _Tables(plan, verbose)
    coverage = execute(plan, tables)
    tables.score_pooled(coverage)
    shared = coverage.seconds[:, None] / request.shape[1]
    times = [np.broadcast_to(seconds, request.shape) for seconds in (shared, 0.0)]
    times = [seconds.copy() for seconds in times] if tables.times else times
    for cell, own in tables.times.items():
        times[0][cell], times[1][cell] = own
    test, train = tables.complete()
    if request.folds.tests.single_rows and len(tables.failures) < times[0].size:
        _point_to_pooled(request, test)
    kept = tables.gathering, tables.estimators, tables.failures
    return Scores(test, train, times[0], times[1], coverage, *kept)


class _Tables:
    """Fills in the scores as the executor hands over each block."""

    def __init__(self, plan: Plan, verbose: int) -> None:
        self.plan = plan
        self.request = plan.request
        self.needs = plan.needs
        self.verbose = verbose
        self.sides: tuple[dict[str, FloatArray], ...] = {}, {}
        """The held-out rows' tables, and the training rows'."""
        self.times: dict[tuple[int, int], tuple[float, float]] = {}
        self.failures: dict[tuple[int, int], str] = {}
        self.estimators: list[Any] = []
        self._texts: dict[str, str] = {}
        self.gathering = Gathering(plan.request)

    def __call__(self, block: Solved | Refitted) -> None:
        if (self.needs.methods or self.needs.pooled_methods) and not getattr(
            block, "training", False
        ):
            self.gathering.take(block)
        if isinstance(block, Refitted):
            self._take_refit(block)
            return
        with quietly(block.rows.single_rows):
            self._take_solved(block)
        if self.verbose > 1 and block.training == self.needs.training:
            for c, f in np.argwhere(block.batch.status == Status.SOLVED):
                self._say(block.batch.candidates[c], block.batch.folds[f], 0.0)

    def _table(self, training: bool, name: str) -> FloatArray:
        if name not in self.sides[training]:
            failed = self.request.options.error_score
            fill = np.nan if failed == "raise" else failed
            self.sides[training][name] = np.full(self.request.shape, float(fill))
        return self.sides[training][name]

    def _take_solved(self, block: Solved) -> None:
        batch = block.batch
        held = block.target.held_out(block.rows, {})
        wanted = self.needs.measures if block.training else self.needs.by_fold
        measures = {k: Twinned(self.request, m, block.target) for k, m in wanted.items()}
        for name in (name for name, one in measures.items() if one.measure.spec is None):
            measures[name] = replace(measures[name], own_score=block.task.models[0].own_score)
        columns = as_run(batch.folds)
        for candidate, values, status in zip(
            batch.candidates, batch.values, batch.status, strict=True
        ):
            held = replace(held, responses=Responses(values, batch.link))
            for name, measure in measures.items():
                scores = measure(held, status == int(Status.SOLVED))
                self._table(block.training, name)[candidate, columns] = scores

    def _take_refit(self, result: Refitted) -> None:
        cell = result.candidate, result.fold
        self.times[cell] = result.fit_time, result.score_time
        self.estimators += [result.estimator] * self.needs.estimators
        if result.failure is not None:  # folds that fail alike share one text
            self.failures[cell] = self._texts.setdefault(result.failure, result.failure)
            for table in (*self.sides[0].values(), *self.sides[1].values()):
                table[cell] = self.request.options.error_score
        for training, scores in enumerate((result.scores, result.training_scores)):
            for name, value in scores.items():
                self._table(bool(training), name)[cell] = value
        if self.verbose > 1:
            self._say(*cell, result.fit_time + result.score_time)

    def score_pooled(self, coverage: Coverage) -> None:
        """A pool with a failed fit keeps `error_score`."""
        request = self.request
        if not any(measure.pooled for measure in self.needs.measures.values()):
            return
        folds = request.folds
        fitted = _fitted(request, self.failures)
        whole = np.logical_and.reduceat(fitted, folds.pool_starts[:-1], axis=1)
        pool = folds.pool_of(indices(len(folds)))
        for name, measure in self.needs.measures.items():
            if not (measure.pooled and request.target and measure.methods):
                continue
            score = Twinned(request, measure, request.target)
            own = _scored(self.gathering, fitted, measure.methods)
            if measure.ranks:
                rerun = partial(_rerun, measure)
                ranked = rank(self.plan, own, rerun, by_engine=ran_on_engines(self.plan, coverage))
                found = [score.of_ranked(one) for one in ranked]
            else:
                held = request.target.held_out(folds.pools, {})
                found = [np.full(whole.shape[1], np.nan)] * len(own)
                for candidate in np.flatnonzero([bool(one.responses) for one in own]):
                    held = replace(held, responses=own[candidate].responses)
                    found[candidate] = score(held, whole[candidate])
            np.copyto(self._table(False, name), np.array(found)[:, pool], where=whole[:, pool])

    def complete(self) -> list[dict[str, FloatArray]]:
        """Both sides, also where every fit failed. A scorer's dict has no keys where it failed."""
        names = [name for name in self.sides[0] if name != SINGLE or len(self.sides[0]) == 1]
        names = names if any(m.may_expand for m in self.needs.measures.values()) else []
        names = names or list(self.needs.measures)
        train = {name: self._table(True, name) for name in names} if self.needs.training else {}
        return [{name: self._table(False, name) for name in names}, train]

    def _say(self, candidate: int, fold: int, seconds: float) -> None:
        (n_candidates, n_folds) = self.request.shape
        params = self.request.candidates[candidate]
        place = f" {fold + 1}/{n_folds}" * (self.verbose > 2)
        place += f"; {candidate + 1}/{n_candidates}" * (self.verbose > 9)
        words = ", ".join(f"{name}={params[name]}" for name in sorted(params)) + ";" * bool(params)
        for name in sorted(self.sides[0]) if self.verbose > 2 else ():
            words += _in_words(name, self.sides, (candidate, fold))
        start = f"[CV{place}] END "
        print(start + f"{words} total time={seconds:6.1f}s".rjust(80 - len(start), "."))


def _fitted(request: Request, failures: Iterable[tuple[int, int]]) -> BoolArray:
    """(candidates, folds): False where the fit failed."""
    fitted = np.ones(request.shape, dtype=bool)
    for cell in failures:
        fitted[cell] = False
    return fitted


def _scored(gathering: Gathering, fitted: BoolArray, methods: Sequence[str]) -> list[Scored]:
    responses = (gathering.responses(candidate, methods) for candidate in range(len(fitted)))
    return [Scored(own, ok & bool(own)) for own, ok in zip(responses, fitted, strict=True)]


def _rerun(measure: Measure, request: Request) -> list[Scored]:
    """Each candidate's responses for a pooled measure, on other folds."""
    from fastcv.runner.search.nested import (
        plan_nested_or_not,  # a nested search scores folds itself
    )

    plan = plan_nested_or_not(request, Needs(measures={SINGLE: measure}))
    tables = _Tables(plan, verbose=0)
    execute(plan, tables)
    return _scored(tables.gathering, _fitted(request, tables.failures), measure.methods or ())


def _in_words(name: str, sides: tuple[Mapping[str, FloatArray], ...], cell: tuple[int, int]) -> str:
    test = f"{sides[0][name][cell]:.3f}"
    train = f"train={sides[1][name][cell]:.3f}, " if name in sides[1] else ""
    if name != SINGLE:
        return f" {name}: ({train}test={test})"
    return f", score=({train}test={test})" if train else f", score={test}"


def _point_to_pooled(request: Request, scores: Mapping[str, FloatArray]) -> None:
    names = []
    for key, measure in request.measures.items():
        name = name_of(measure, request.target)
        known = METRICS.get(name or "")
        all_nan = key in scores and np.isnan(scores[key][0]).all()
        if not measure.pooled and (
            all_nan or name == "neg_log_loss" or (known and not known.row_mean)
        ):
            names.append(name or key)
    if names:
        warn(
            f"scikit-learn has no meaningful {', '.join(names)} for a fold of one row, and its "
            "stand-in values are returned: NaN, 0, or for RMSE the absolute error. For the score "
            f"over all held-out rows, use scoring=fastcv.pooled({names[0]!r}), or fastcv.evaluate.",
            UndefinedMetricWarning,
        )
