"""Consumers of the held-out responses of one estimator: for `evaluate` and `cross_val_predict`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import FitFailedWarning

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray, row_norms
from fastcv.errors import warn
from fastcv.metrics.held_out import Link, Responses
from fastcv.models.contract import Status, Task
from fastcv.runner.execute.coefficients import as_table
from fastcv.runner.execute.execute import Coverage, execute, last_error
from fastcv.runner.execute.jobs import refit
from fastcv.runner.execute.refit import Refitted, fit_fold
from fastcv.runner.execute.solve import Solved
from fastcv.runner.plan.plan import Plan
from fastcv.runner.plan.target import Target

_SAMPLED_ROWS = 50


class _Gathered:
    """An engine's batches as one array, with an entry for each of `tests.rows`, and the refits."""

    def __init__(self, plan: Plan) -> None:
        self.tests = plan.request.folds.tests
        self.values: Array = np.empty(0)
        self.link: Link = {}
        self.leverage: FloatArray | None = None
        self.whole: FloatArray | None = None
        self.slopes: FloatArray | None = None
        self.column_size = 0.0
        self.risk = np.zeros(len(self.tests))
        self._needs = plan.needs
        self.refits: dict[int, Refitted] = {}
        self.coverage = execute(plan, self._take)
        if not (self.coverage.status == int(Status.SOLVED)).any():
            self.link = {}
            self.whole = None
            self.slopes = None

    def _take(self, block: Solved | Refitted) -> None:
        if isinstance(block, Refitted):
            self.refits[block.fold] = block
            return
        batch = block.batch
        if len(batch.folds) == len(self.tests):
            self.values = batch.values[0]
        else:
            if not self.link:
                self.values = np.zeros((len(self.tests.rows), *batch.values.shape[2:]))
            self.values[self.tests.positions(batch.folds)] = batch.values[0]
        if batch.risk is not None:
            self.risk[batch.folds] = batch.risk
        self.leverage = self.leverage if batch.leverage is None else batch.leverage
        self.whole = self.whole if batch.fitted is None else batch.fitted
        if self._needs.coefficients and batch.coefficients:
            self._take_slopes(batch.folds, batch.coefficients.slopes)
        if self._needs.leverage and not self.link:
            self.column_size = _column_size(block.task)
        self.link = batch.link

    def _take_slopes(self, folds: IntArray, slopes: FloatArray) -> None:
        if len(folds) == len(self.tests):
            self.slopes = slopes
            return
        if self.slopes is None:
            self.slopes = np.zeros((len(self.tests), *slopes.shape[1:]))
        self.slopes[folds] = slopes


def _column_size(task: Task) -> float:
    """The largest root mean square among the columns that reach the model, from a few rows."""
    rows = task.rows
    scaler = task.scaler
    if rows.is_remote:
        return 0.0
    some = np.arange(0, rows.n_rows, 1 + rows.n_rows // _SAMPLED_ROWS)
    Z = task.maps.typical.rows_of(0, some) if task.maps else rows.take(some)
    sizes = row_norms(np.ascontiguousarray(Z.T)) / np.sqrt(len(some))
    for part in scaler.parts if scaler and scaler.scales else ():
        sizes[part.columns] = 1.0
    return float(sizes.max())


@dataclass(frozen=True)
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
    leverage: FloatArray | None
    risk: FloatArray
    whole: Array | None
    """For each row of X, the first response under the fit on all rows, if the engine had that."""
    coefficients: Any
    column_size: float


def collect(plan: Plan) -> Collected:
    """A fold whose refit fails is reported and left out."""
    found = _Gathered(plan)
    target = plan.request.target
    tests = found.tests
    refits = found.refits
    fitted = np.ones(len(tests), dtype=bool)
    fitted[[fold for fold, result in refits.items() if result.failure]] = False
    _report_failures(plan, found, np.flatnonzero(~fitted))
    refits = {fold: result for fold, result in refits.items() if fitted[fold]}
    scores = {name: np.full(len(tests), np.nan) for name in plan.needs.measures}
    for name, values in scores.items():
        values[list(refits)] = [result.scores[name] for result in refits.values()]
    link = {}
    for method in plan.needs.methods:
        assert target is not None
        patches = [(tests.starts[f], aligned(target, method, one)) for f, one in refits.items()]
        link[method] = partial(_patched, found.link.get(method), patches, len(tests.rows))
    chosen = {fold: one.best_params for fold, one in refits.items()}
    chosen |= {
        f: dict(one.params) for f, one in enumerate(plan.choices) if one.params and fitted[f]
    }
    best_params = [chosen.get(fold) for fold in range(len(tests))] if any(chosen.values()) else None
    responses = Responses(found.values, link)
    whole = None if found.whole is None else found.link[plan.needs.methods[0]](found.whole)
    table = None
    if plan.needs.coefficients:
        own = {f: one.coefficients if fitted[f] else None for f, one in found.refits.items()}
        table = as_table(plan.needs.features, found.slopes, own, len(tests), target)
    rest = scores, best_params, found.leverage, found.risk, whole, table, found.column_size
    return Collected(found.coverage, responses, fitted, *rest)


def _patched(respond: Any, patches: list[tuple[int, Array]], size: int, values: Array) -> Array:
    """A link's function, with the refitted folds' own outputs written over its result."""
    if respond is None:
        widest = max((patch for _, patch in patches), key=lambda patch: patch[0].size)
        output = np.zeros((size, *widest.shape[1:]), dtype=widest.dtype)
    else:
        with np.errstate(invalid="ignore"):  # a rescued fold's values may be anything
            output = respond(values)
    for first, patch in patches:
        output = values.copy() if output is values else output
        whole = patch.shape[1:] == output.shape[1:]  # an SVM's scores for fewer classes are not
        output[first : first + len(patch)] = patch if whole else np.nan
    return output


def _report_failures(plan: Plan, found: _Gathered, failed: IntArray) -> None:
    if len(failed) == 0:
        return
    error = last_error(str(found.refits[failed[0]].failure))
    message = f"{len(failed)} of {len(found.tests)} folds failed"
    if len(failed) == len(found.tests):  # one more fit raises the error itself
        work = partial(fit_fold, plan.needs, "raise")
        list(
            refit(plan, failed[:1], found.coverage.as_oracle, work, found.coverage.reason or error)
        )
        raise ValueError(f"{message}. The first error: {error}")
    warn(f"{message} and are left out of the result. The first error: {error}", FitFailedWarning)


def aligned(target: Target, method: str, result: Refitted) -> Array:
    """A refit's output in the form that metrics take, even if its training rows lack a class."""
    output = np.asarray(result.outputs[method])
    if target.classes is None:
        return output.reshape(len(output), -1).astype(np.float64)
    if method == "predict":
        return np.searchsorted(target.classes, output.ravel())
    if result.classes is None or len(result.classes) == target.n_classes:
        return output.astype(np.float64)
    if method == "decision_function":
        shape = (len(output), target.n_classes)
        return np.full(shape if target.n_classes > 2 else shape[:1], np.nan)
    full = np.zeros((len(output), target.n_classes))
    full[:, np.searchsorted(target.classes, result.classes)] = output[:, : len(result.classes)]
    return full


def predict_rows(plan: Plan) -> Any:
    """`cross_val_predict`: the output of the one method for every row, in the rows' order."""
    found = _Gathered(plan)
    request = plan.request
    (method,) = plan.needs.methods
    rows = [found.tests[fold] for fold in found.refits]
    outputs = [_for_all_classes(one, method, request.y) for one in found.refits.values()]
    if found.link:
        assert request.target is not None
        solved = found.tests.positions(np.flatnonzero(found.coverage.status[0] == Status.SOLVED))
        with np.errstate(all="ignore"):
            output = found.link[method](found.values)[solved]
        output = request.target.as_given(output) if method == "predict" else output
        if output.shape[1:] == (1,) and plan.recipe_of(0).models[0].flattens_one_target:
            output = output[:, 0]
        outputs = [output, *(part.reshape(-1, *output.shape[1:]) for part in outputs)]
        rows.insert(0, found.tests.rows[solved])
    order = np.empty(len(found.tests.rows), dtype=np.int64)
    order[np.concatenate(rows)] = np.arange(len(order))
    if sparse.issparse(outputs[0]):
        return sparse.vstack(outputs, format=outputs[0].format)[order]
    if isinstance(outputs[0], list) and method != "predict":
        return [np.concatenate(parts)[order] for parts in zip(*outputs, strict=True)]
    return np.concatenate(outputs)[order]


def _for_all_classes(result: Refitted, method: str, y: Any) -> Any:
    """A column for each of y's class numbers, with scikit-learn's stand-ins and its messages."""
    output = result.outputs[method]
    if method == "predict" or y is None:
        return output
    if isinstance(output, list):
        parts = zip(output, result.classes, y.T, strict=True)
        alone = [
            (replace(result, outputs={method: o}, classes=c), column) for o, c, column in parts
        ]
        return [_for_all_classes(one, method, column) for one, column in alone]
    n_classes = y.max() + 1 if y.ndim == 1 else y.shape[1]
    n_seen = len(result.classes)
    if n_seen == n_classes:
        return output
    advice = "To fix this, use a cross-validation technique resulting in properly stratified folds"
    warn(
        f"Number of classes in training fold ({n_seen}) does not match total number of classes "
        f"({n_classes}). Results may not be appropriate for your use case. {advice}",
        RuntimeWarning,
    )
    if method == "decision_function" and output.ndim == 2 and output.shape[1] != n_seen:
        raise ValueError(
            f"Output shape {output.shape} of {method} does not match number of classes ({n_seen}) "
            "in fold. Irregular decision_function outputs are not currently supported by "
            "cross_val_predict"
        )
    if method == "decision_function" and n_seen <= 2:
        raise ValueError(
            f"Only {n_seen} class/es in training fold, but {n_classes} in overall dataset. This "
            f"is not supported for decision_function with imbalanced folds. {advice}"
        )
    fill = 0 if method == "predict_proba" else np.finfo(output.dtype).min
    full = np.full((len(output), n_classes), fill, dtype=output.dtype)
    full[:, result.classes] = output
    return full
