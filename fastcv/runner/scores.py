"""Scores for every candidate and fold, as scikit-learn's own functions would give them."""

from __future__ import annotations

import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.utils import _safe_indexing
from sklearn.utils.metadata_routing import process_routing

from fastcv.arrays import BoolArray, FloatArray, IntArray, as_run, chunks, indices
from fastcv.blocks.progress import Progress, show_progress
from fastcv.engines.contract import Batch, Status
from fastcv.errors import Declined, warn
from fastcv.metrics.catalogue import METRICS, Metric
from fastcv.metrics.held_out import HeldOut, Responses
from fastcv.recipes import sklearn_private
from fastcv.recipes.recipe import sklearn_is_at_least
from fastcv.recipes.steps import routing_enabled
from fastcv.runner.chunked import never_gather
from fastcv.runner.fast import Coverage, run_engines
from fastcv.runner.refit import Job, refit_the_rest
from fastcv.runner.request import Request, Target
from fastcv.runner.scorers import Replay, default_positive, named_metrics, response_methods

SINGLE = "score"
"""The name of a metric that was not given one."""

# Training rows that are listed at a time, for training scores.
_TRAINING_ROWS = 2**24


@dataclass
class Scores:
    """Arrays are (candidates, folds)."""

    test: dict[str, FloatArray]
    train: dict[str, FloatArray]
    fit_time: FloatArray
    score_time: FloatArray
    estimators: list[Any]
    coverage: Coverage

    def of_folds(self, run: slice) -> Scores:
        test, train = ({k: v[:, run] for k, v in side.items()} for side in (self.test, self.train))
        return Scores(
            test, train, self.fit_time[:, run], self.score_time[:, run], [], self.coverage
        )


@dataclass(frozen=True)
class _Scoring:
    """One metric: scikit-learn's scorer, and the vectorised twin that gives the same, if any."""

    scorer: Any
    params: Mapping[str, Any]
    name: str | None
    twin: Metric | None

    def __call__(self, request: Request, held: HeldOut, solved: BoolArray) -> FloatArray:
        if self.twin is None:
            values = np.full(len(held.folds), np.nan)
            values[solved] = [
                self._ask_scorer(request, held, fold) for fold in np.flatnonzero(solved).tolist()
            ]
            return values
        if (weight := self.params.get("sample_weight")) is not None:
            held = replace(held, weight=np.asarray(weight, dtype=np.float64)[held.folds.rows])
        values = self.twin(held)
        if self.twin.methods != ("predict",):
            # scikit-learn refuses some of these on a fold that lacks a class.
            strict = self.name != "neg_brier_score" or held.n_classes > 2
            values[strict & (held.actual == 0).any(axis=1)] = np.nan
        self._fill_undefined(request, held, values, np.flatnonzero(solved & np.isnan(values)))
        return values

    def _fill_undefined(
        self, request: Request, held: HeldOut, values: FloatArray, undefined: IntArray
    ) -> None:
        """scikit-learn answers 0, NaN or an error by what a fold lacks, so ask once per kind."""
        if len(undefined) == 0:
            return
        traits = [held.folds.sizes[:, None] > 1, held.total_weight[:, None] > 0]
        traits += [held.actual > 0, held.predicted > 0] if held.n_classes else []
        if held.n_classes and held.weight is not None:
            traits.append(replace(held, weight=None).actual > 0)
        kinds = np.packbits(np.hstack(traits)[undefined], axis=1)
        while len(undefined):
            alike = (kinds == kinds[0]).all(axis=1)
            answer = self._ask_scorer(request, held, undefined[0])
            if not (np.isnan(answer) or answer in (0.0, request.error_score)):
                alike[1:] = False
            values[undefined[alike]] = answer
            undefined, kinds = undefined[~alike], kinds[~alike]

    def _ask_scorer(self, request: Request, held: HeldOut, fold: int) -> float:
        assert request.target is not None
        rows, first = held.folds[fold], held.folds.starts[fold]
        return sklearn_private.score(
            Replay(request.target, held.responses),
            first + indices(len(rows)),
            _safe_indexing(request.y, rows),
            self.scorer,
            sklearn_private.cut_params(request.X, self.params, rows),
            request.error_score,
        )


def score_folds(
    request: Request,
    scoring: Any,
    scorer: Any,
    *,
    train: bool = False,
    estimators: bool = False,
    settled: Coverage | None = None,
) -> Scores:
    """`scorer` is the one that `scoring` stands for. With `estimators`, each fold is refitted.

    `settled` takes the place of the engines, where a nested search has run already.
    """
    if train:
        never_gather(request.X, "training scores are not worked out on its chunks")
    metrics = _pair_with_twins(request, scoring, scorer)
    failed = np.nan if request.error_score == "raise" else request.error_score
    test_scores: dict[str, FloatArray] = defaultdict(lambda: np.full(request.shape, float(failed)))
    train_scores: dict[str, FloatArray] = defaultdict(test_scores.default_factory)  # type: ignore[attr-defined]
    by_proxy = not estimators and all(
        m.twin or response_methods(m.scorer) for m in metrics.values()
    )
    quiet = request.folds.tests.single_rows

    with show_progress(int(np.prod(request.shape)), request.progress) as progress:
        with _quietly() if quiet else nullcontext():
            consume = partial(_score_batch, request, metrics, test_scores, None)
            coverage = settled or run_engines(
                request, consume if by_proxy else lambda _: None, progress
            )
        if not by_proxy:
            coverage.refit_all("the fitted estimators themselves are needed")
        elif train:
            _score_training_rows(request, metrics, train_scores, coverage)
        times = [
            np.broadcast_to(t, request.shape)
            for t in (coverage.seconds[:, None] / request.shape[1], 0.0)
        ]
        if coverage.status.any():
            times = [t.copy() for t in times]
        scores = Scores(test_scores, train_scores, times[0], times[1], [], coverage)
        options = {
            "scorer": scorer,
            "score_params": request.score_params,
            "verbose": request.verbose,
        }
        options |= {"error_score": request.error_score, "return_train_score": train}
        work = partial(_fit_and_score, {**options, "return_estimator": estimators}, quiet)
        _record_refits(request, scores, refit_the_rest(request, coverage, work, progress))
    if quiet:
        _point_to_evaluate(metrics, scores)
    return replace(scores, test=dict(test_scores), train=dict(train_scores))


def _pair_with_twins(request: Request, scoring: Any, scorer: Any) -> dict[str, _Scoring]:
    target, specs = request.target, named_metrics(scoring)
    if specs is None:
        return {SINGLE: _pair(target, scoring, scorer, request.score_params)}
    routed = process_routing(scorer, "score", **request.score_params) if routing_enabled() else None

    def params_for(name: str) -> Mapping[str, Any]:
        if routed is not None:
            return routed[name].score
        weighs = request.score_params and scorer._scorers[name]._accept_sample_weight()
        return request.score_params if weighs else {}

    return {
        name: _pair(target, specs[name], one, params_for(name))
        for name, one in scorer._scorers.items()
    }


def twin_of(target: Target | None, scoring: Any) -> Metric | None:
    """The vectorised metric that gives what scikit-learn's scorer of that name gives."""
    return _pair(target, scoring, None, {}).twin


def _pair(target: Target | None, spec: Any, scorer: Any, params: Mapping[str, Any]) -> _Scoring:
    if spec is None and target is not None:
        spec = "accuracy" if target.n_classes else "r2"
    name = spec if isinstance(spec, str) else None
    twin = METRICS.get(name or "")
    if twin is None or target is None or not twin.suits(target.n_classes):
        return _Scoring(scorer, params, name, None)
    # With labels other than these, scikit-learn's choice of the positive class is its own affair.
    plain = target.position_of(1) == 1 or name in ("sensitivity", "specificity")
    usable = plain or not twin.uses_positive
    if name == "neg_brier_score":
        usable = plain if target.n_classes == 2 else sklearn_is_at_least(1, 7)
    usable = usable and set(params) <= {"sample_weight"}
    return _Scoring(scorer, params, name, twin if usable else None)


def _score_batch(
    request: Request,
    metrics: Mapping[str, _Scoring],
    scores: dict[str, FloatArray],
    fold_numbers: IntArray | None,
    batch: Batch,
) -> None:
    target = request.target
    assert target is not None
    for metric in metrics.values():
        methods = metric.twin.methods if metric.twin else response_methods(metric.scorer) or ()
        if not any(method in batch.link for method in methods):
            raise Declined(f"the scorer needs {methods[0]}, which the model lacks")
    held = target.held_out(
        request.folds.tests.select(batch.folds), {}, None, default_positive(target)
    )
    columns = as_run(batch.folds if fold_numbers is None else fold_numbers[batch.folds])
    for candidate, values, status in zip(batch.candidates, batch.values, batch.status, strict=True):
        held = replace(held, responses=Responses(values, batch.link))
        for name, metric in metrics.items():
            # The refits overwrite the folds that are not solved.
            scores[name][candidate, columns] = metric(request, held, status == int(Status.SOLVED))


def _score_training_rows(
    request: Request,
    metrics: Mapping[str, _Scoring],
    scores: dict[str, FloatArray],
    coverage: Coverage,
) -> None:
    """An engine predicts any rows it is asked for, so run it again with the training rows."""
    solved = np.flatnonzero((coverage.status == Status.SOLVED).any(axis=0))
    seeds = {c: recipe.sampler.seed for c, recipe in coverage.recipes.items() if recipe.sampler}
    seeded = [{**params, **seeds.get(c, {})} for c, params in enumerate(request.candidates)]
    for chosen in chunks(solved, _TRAINING_ROWS // request.folds.n_rows):
        again = replace(request, folds=request.folds.on_training_rows(chosen), candidates=seeded)
        consume = partial(_score_batch, again, metrics, scores, chosen)
        second = run_engines(again, consume, Progress(0)).status
        first = coverage.status[:, chosen]
        unsolved = (first == Status.SOLVED) & (second != Status.SOLVED)
        coverage.status[:, chosen] = np.where(unsolved, Status.RESCUE, first)


def _fit_and_score(options: Mapping[str, Any], quiet: bool, job: Job) -> dict[str, Any]:
    with _quietly() if quiet else nullcontext():
        result = sklearn_private.fit_and_score(
            job.estimator,
            job.X,
            job.y,
            train=job.train,
            test=job.test,
            parameters=None,
            fit_params=job.fit_params,
            return_times=True,
            **options,
        )
    if job.as_given:
        job.estimator.set_params(**job.as_given)
    return result


def _record_refits(
    request: Request, scores: Scores, refits: Iterator[tuple[int, int, dict[str, Any]]]
) -> None:
    failures = []
    for candidate, fold, result in refits:
        scores.fit_time[candidate, fold] = result["fit_time"]
        scores.score_time[candidate, fold] = result["score_time"]
        if "estimator" in result:
            scores.estimators.append(result["estimator"])
        if result["fit_error"] is not None:
            failures.append(result)
            for table in (*scores.test.values(), *scores.train.values()):
                table[candidate, fold] = request.error_score
            continue
        for tables, key in ((scores.test, "test_scores"), (scores.train, "train_scores")):
            values = result.get(key, {})
            for name, value in (values if isinstance(values, dict) else {SINGLE: values}).items():
                tables[name][candidate, fold] = value
    if failures:
        fitted = [{"fit_error": None}] * (scores.fit_time.size - len(failures))
        sklearn_private.report_failures(failures + fitted, request.error_score)


@contextmanager
def _quietly() -> Iterator[None]:
    """Hold back what scorers say about each one-row fold. `_point_to_evaluate` says it once."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UndefinedMetricWarning)
        one_row = "y_pred contains classes not in|A single label was found|No positive class found"
        warnings.filterwarnings("ignore", one_row, UserWarning)
        one_class = r"(?s)Scoring failed.*(only one label|Only one class|[Nn]umber of classes)"
        warnings.filterwarnings("ignore", one_class, UserWarning)
        yield


def _point_to_evaluate(metrics: Mapping[str, _Scoring], scores: Scores) -> None:
    names = []
    for key, metric in metrics.items():
        known = METRICS.get(metric.name or "")
        all_nan = key in scores.test and np.isnan(scores.test[key][0]).all()
        if all_nan or metric.name == "neg_log_loss" or (known and not known.row_mean):
            names.append(metric.name or key)
    if names:
        warn(
            f"scikit-learn has no meaningful {', '.join(names)} for a fold of one row, and its "
            "stand-in values are returned. fastcv.evaluate(..., cv='loo') gives the score pooled "
            "over all held-out rows. A search needs a metric that one row has, such as "
            "scoring='neg_mean_squared_error', 'accuracy' or 'neg_brier_score'.",
            UndefinedMetricWarning,
        )
