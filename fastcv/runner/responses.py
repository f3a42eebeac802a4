"""The held-out responses of one estimator on every fold."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import FitFailedWarning

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray
from fastcv.blocks.progress import Progress, show_progress
from fastcv.engines.contract import Batch, Status
from fastcv.errors import Declined, NoFastPathError, warn
from fastcv.metrics.held_out import Link, Responses
from fastcv.recipes import sklearn_private
from fastcv.runner.fast import Coverage, run_engines
from fastcv.runner.nested import choose_in_each_fold, is_nested
from fastcv.runner.refit import Job, refit_the_rest
from fastcv.runner.request import Request, Target


@dataclass
class Collected:
    coverage: Coverage
    responses: Mapping[str, Array]
    """One entry for each entry of the folds' `tests.rows`, in the form that metrics take."""
    fitted: BoolArray
    """(folds,): False where the refit failed."""
    scores: dict[str, FloatArray]
    """Per fold, from the scorers that need the fitted estimator."""
    best_params: list[Any] | None
    """Per fold, where the estimator is a search."""


@dataclass
class _EngineValues:
    """Gathers an engine's batches into one array."""

    request: Request
    methods: Sequence[str]
    values: Array = field(default_factory=lambda: np.empty(0))
    link: Link = field(default_factory=dict)

    def __call__(self, batch: Batch) -> None:
        for method in self.methods:
            if method not in batch.link:
                raise Declined(f"the fast engine gives no {method}")
        tests, values = self.request.folds.tests, batch.values[0]
        if len(batch.folds) == len(tests):
            self.values = values
        else:
            if not self.link:
                self.values = np.zeros((len(tests.rows), *values.shape[1:]))
            self.values[tests.positions(batch.folds)] = values
        self.link = batch.link


def _solve(request: Request, engine: _EngineValues, progress: Progress) -> Coverage:
    if is_nested(request):
        return choose_in_each_fold(request, progress)
    return run_engines(request, engine, progress)


def collect(request: Request, methods: Sequence[str], scorers: Mapping[str, Any]) -> Collected:
    """Responses for `evaluate`. A fold whose refit fails is reported and left out."""
    tests = request.folds.tests
    engine = _EngineValues(request, methods)
    fitted, errors = np.ones(len(tests), dtype=bool), []
    scores = {name: np.full(len(tests), np.nan) for name in scorers}
    chosen: dict[int, Any] = {}
    patches: dict[str, list[tuple[int, Array]]] = {}
    with show_progress(len(tests), request.progress) as progress:
        # A scorer that takes the fitted estimator must get a search whole.
        coverage = (run_engines if scorers else _solve)(request, engine, progress)
        link = engine.link if coverage.recipes else {}
        if scorers:
            reason = f"the scorer {next(iter(scorers))!r} needs each fold's fitted estimator"
            if request.engine == "fast":
                raise NoFastPathError(reason)
            coverage.refit_all(reason)
        methods = list(dict.fromkeys([*list(link)[:1], *methods]))
        work = partial(_respond_or_fail, methods, scorers)
        for _, fold, result in _refit_or_recall(request, coverage, work, progress):
            if isinstance(result, Exception):
                fitted[fold] = False
                errors.append(result)
                continue
            chosen[fold] = (
                dict(coverage.choices[fold][0]) if coverage.choices else result.best_params
            )
            for name, value in result.scores.items():
                scores[name][fold] = value
            for method in methods:
                assert request.target is not None
                output = aligned(request.target, method, result)
                patches.setdefault(method, []).append((tests.starts[fold], output))
    _report(errors, len(tests))
    patched = {m: _patcher(link.get(m), patches.get(m, []), len(tests.rows)) for m in methods}
    return Collected(
        coverage,
        Responses(engine.values, patched),
        fitted,
        scores,
        [chosen.get(fold) for fold in range(len(tests))] if any(chosen.values()) else None,
    )


def _refit_or_recall(
    request: Request, coverage: Coverage, work: Callable[[Job], Any], progress: Progress
) -> Iterator[tuple[int, int, Refitted | Exception]]:
    """`refit_the_rest`, but a fold that is in the journal is taken from there."""
    journal, status = request.journal, coverage.status.copy()
    for fold in np.flatnonzero(status[0]).tolist() if journal else ():
        if journal and (stored := journal.get(f"fold {fold}")):
            status[0, fold] = Status.SOLVED
            progress.advance(1)
            yield 0, fold, Refitted.from_json(stored)
    for _, fold, result in refit_the_rest(
        request, replace(coverage, status=status), work, progress
    ):
        if journal and isinstance(result, Refitted):
            journal.put(f"fold {fold}", result.to_json())
        yield 0, fold, result


def _patcher(
    respond: Callable[[Array], Array] | None, patches: list[tuple[int, Array]], size: int
) -> Callable[[Array], Array]:
    """A link's function, with the refitted folds' own outputs written over its result."""

    def patched(values: Array) -> Array:
        if respond is None:
            output = np.zeros((size, *patches[0][1].shape[1:]), dtype=patches[0][1].dtype)
        else:
            output = respond(values)
        for first, patch in patches:
            output = values.copy() if output is values else output
            output[first : first + len(patch)] = patch
        return output

    return patched


def _report(errors: list[Exception], n_folds: int) -> None:
    if len(errors) == n_folds:
        raise errors[0]
    if errors:
        warn(
            f"{len(errors)} of {n_folds} folds failed and are left out of the result. The first "
            f"error: {type(errors[0]).__name__}: {errors[0]}",
            FitFailedWarning,
        )


@dataclass(frozen=True)
class Refitted:
    outputs: dict[str, Array]
    classes: Array | None
    scores: dict[str, float]
    best_params: Any

    def to_json(self) -> list[Any]:
        outputs = {method: output.tolist() for method, output in self.outputs.items()}
        return [outputs, None if self.classes is None else self.classes.tolist(), self.scores]

    @classmethod
    def from_json(cls, stored: list[Any]) -> Refitted:
        outputs = {method: np.array(output) for method, output in stored[0].items()}
        return cls(outputs, None if stored[1] is None else np.array(stored[1]), stored[2], None)


def respond(methods: Sequence[str], scorers: Mapping[str, Any], job: Job) -> Refitted:
    """Fit on the training rows, then call each method and scorer on the held-out rows."""
    estimator = job.estimator
    X, y = sklearn_private.safe_split(estimator, job.X, job.y, job.train)
    params = sklearn_private.cut_params(job.X, job.fit_params, job.train)
    estimator.fit(*([X] if y is None else [X, y]), **params)
    X, y = sklearn_private.safe_split(estimator, job.X, job.y, job.test, job.train)
    outputs = {method: np.asarray(getattr(estimator, method)(X)) for method in methods}
    scores = {
        name: sklearn_private.score(estimator, X, y, scorer, None, "raise")
        for name, scorer in scorers.items()
    }
    return Refitted(
        outputs,
        getattr(estimator, "classes_", None),
        scores,
        getattr(estimator, "best_params_", None),
    )


def _respond_or_fail(
    methods: Sequence[str], scorers: Mapping[str, Any], job: Job
) -> Refitted | Exception:
    try:
        return respond(methods, scorers, job)
    except Exception as error:
        return error


def aligned(target: Target, method: str, result: Refitted) -> Array:
    """A refit's output in the form that metrics take, even if its training rows lack a class."""
    output = result.outputs[method]
    if target.classes is None:
        return output.reshape(len(output), -1).astype(np.float64)
    if method == "predict":
        return np.searchsorted(target.classes, output.ravel())
    if result.classes is None or len(result.classes) == target.n_classes:
        return output.astype(np.float64)
    if method == "decision_function":
        shape = (len(output), target.n_classes)
        return np.full(shape if target.n_classes > 2 else shape[:1], np.nan)
    full = np.full((len(output), target.n_classes), 0.0 if method == "predict_proba" else -np.inf)
    full[:, np.searchsorted(target.classes, result.classes)] = output[:, : len(result.classes)]
    return full


def predict_rows(request: Request, method: str) -> Any:
    """`cross_val_predict`: the output of `method` for every row, in the rows' order."""
    tests, engine = request.folds.tests, _EngineValues(request, [method])
    with show_progress(len(tests), request.progress) as progress:
        coverage = _solve(request, engine, progress)
        refits = list(refit_the_rest(request, coverage, partial(_predict, method), progress))
    rows: list[IntArray] = [tests[fold] for _, fold, _ in refits]
    outputs = [output for _, _, output in refits]
    if len(refits) < len(tests):
        assert request.target is not None
        solved = tests.positions(np.flatnonzero(coverage.status[0] == Status.SOLVED))
        with np.errstate(divide="ignore"):
            output = engine.link[method](engine.values)[solved]
        output = request.target.as_given(output) if method == "predict" else output
        if output.shape[1:] == (1,) and coverage.recipes[0].models[0].flattens_one_target:
            output = output[:, 0]
        outputs = [output, *(part.reshape(-1, *output.shape[1:]) for part in outputs)]
        rows.insert(0, tests.rows[solved])
    order = np.empty(len(tests.rows), dtype=np.int64)
    order[np.concatenate(rows)] = np.arange(len(order))
    if sparse.issparse(outputs[0]):
        return sparse.vstack(outputs, format=outputs[0].format)[order]
    if isinstance(outputs[0], list):
        return [np.concatenate(parts)[order] for parts in zip(*outputs, strict=True)]
    return np.concatenate(outputs)[order]


def _predict(method: str, job: Job) -> Any:
    return sklearn_private.fit_and_predict(
        job.estimator, job.X, job.y, job.train, job.test, job.fit_params, method
    )
