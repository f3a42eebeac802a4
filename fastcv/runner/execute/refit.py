"""Fits and scores scikit-learn's estimator on one fold, through public functions alone."""

from __future__ import annotations

import time
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.linalg import LinAlgWarning
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning, UndefinedMetricWarning
from sklearn.utils import _safe_indexing, get_tags

from fastcv.arrays import IntArray
from fastcv.devices import is_dispatched, on_device_of, on_host
from fastcv.errors import Declined, warn
from fastcv.models.filling import filled_in
from fastcv.preprocessing.coefficients import coefficients_of
from fastcv.preprocessing.in_place import copy_of, may_work_in_place, safe_params_for
from fastcv.preprocessing.pipelines import steps_of
from fastcv.preprocessing.precision import remove_widening, widen_for_converged_refit
from fastcv.runner.execute.run_scorer import score_estimator
from fastcv.runner.plan.needs import Needs
from fastcv.runner.plan.plan import Choice
from fastcv.runner.plan.request import take_columns, with_params
from fastcv.tables import (
    add_missing_column_name,
    cut_params,
    in_double_precision,
    one_entry_per_cell,
    take_rows,
)
from fastcv.warning_filters import ignoring, raising

# Relative to max(1, |decision value|): the engines' usual tolerance, for the gap between two rows,
# and libsvm's, for the span of all rows of a fold.
_MIN_GAP = 1e-6
_MIN_SPAN = 1e-4
_ABOUT_ONE_ROW = (
    "(?s)y_pred contains classes not in|A single label was found|No positive class found"
    "|Scoring failed.*(only one label|Only one class|[Nn]umber of classes)"
)


@dataclass(frozen=True)
class Fit:
    """One fold of one candidate, as a worker gets it."""

    candidate: int
    fold: int
    estimator: BaseEstimator
    """An unfitted copy, with the candidate's parameters set."""
    choice: Choice
    n_rows: int
    X: Any
    """As the user gave it."""
    y: Any
    train: IntArray
    test: IntArray
    reason: str
    """Why it is refitted."""
    parts: Sequence[Any] | None = None
    """In place of X, after the shared steps: the rows to fit, to test, and to score in training."""
    columns: Sequence[int] | None = None
    """The columns of X that the candidate sees, unless it sees all."""


@dataclass
class Refitted:
    """What `Needs` asks for, from one fold's own fit."""

    candidate: int
    fold: int
    outputs: dict[str, Any] = field(default_factory=dict)
    """The responses on the held-out rows, by method."""
    classes: Any = None
    scores: dict[str, Any] = field(default_factory=dict)
    training_scores: dict[str, Any] = field(default_factory=dict)
    estimator: Any = None
    best_params: Any = None
    coefficients: Any = None
    fit_time: float = 0.0
    score_time: float = 0.0
    failure: str | None = None
    """The traceback, as text: the error itself would keep the fold's rows alive."""
    is_beside_engine: bool = False
    """Whether an engine has solved the fold, so that this has only what needs the estimator."""

    def to_json(self) -> list[Any]:
        """Return the responses, classes and scores as lists and dicts, for the journal."""
        outputs = {method: np.asarray(output).tolist() for method, output in self.outputs.items()}
        classes = None if self.classes is None else self.classes.tolist()
        return [outputs, classes, self.scores]

    @classmethod
    def from_json(cls, fold: int, stored: list[Any]) -> Refitted:
        """Return the result of the only candidate on this fold, from what `to_json` gave."""
        outputs, classes, scores = stored
        return cls(
            candidate=0,
            fold=fold,
            outputs={method: np.array(output) for method, output in outputs.items()},
            classes=None if classes is None else np.array(classes),
            scores=scores,
        )


class _FoldRows:
    """A fold's X and y. An estimator that may work in place never gets the same ones twice."""

    def __init__(self, fit: Fit) -> None:
        self._fit = fit
        self._converts_to_float64 = False
        if fit.choice.converged is not None:
            X = take_columns(fit.X, fit.columns) if fit.parts is None else fit.parts[0]
            self._converts_to_float64 = widen_for_converged_refit(fit.estimator, X)
        self._may_reuse = not may_work_in_place(fit.estimator)
        self._taken: dict[int, tuple[Any, Any]] = {}

    def to_fit(self) -> tuple[Any, Any]:
        """Return X and y of the training rows."""
        return self._take(self._fit.train, part=0)

    def to_test(self) -> tuple[Any, Any]:
        """Return X and y of the held-out rows."""
        return self._take(self._fit.test, part=1)

    def to_score_training(self) -> tuple[Any, Any]:
        """Return the training rows as `predict` would see them after any shared steps."""
        if self._fit.parts is None:
            return self.to_fit()
        return self._take(self._fit.train, part=-1)

    def _take(self, rows: IntArray, part: int) -> tuple[Any, Any]:
        """Return X and y of these rows. `part` is their position in `Fit.parts`."""
        if part in self._taken:
            return self._taken[part]
        fit = self._fit
        if fit.parts is not None:
            X = copy_of(fit.parts[part])  # other candidates share them
        elif isinstance(fit.X, list | tuple) and not self._may_reuse:
            X = copy_of(_rows_of_X(fit, rows))  # the new list holds the caller's own rows
        else:
            X = _rows_of_X(fit, rows)
        if fit.choice.converged is not None:
            X = one_entry_per_cell(X)
        if self._converts_to_float64:
            X = in_double_precision(X)
        y = take_rows(fit.y, rows)
        if self._may_reuse:
            self._taken[part] = (X, y)
        return X, y


def fit_fold(needs: Needs, error_score: Any, fit: Fit) -> Refitted:
    """Fit the estimator on the fold's training rows, and return what `needs` asks of it.

    An error in fitting is recorded as the result's `failure`, unless `error_score` is "raise". An
    error after that is raised, unless `error_score` is None.
    """
    result = Refitted(fit.candidate, fit.fold)
    started = time.perf_counter()
    estimator = fit.estimator
    if fit.choice.converged:
        estimator.set_params(**fit.choice.converged)
    rows = _FoldRows(fit)
    X, y = rows.to_fit()
    if not needs.measures and isinstance(y, np.ndarray) and y.dtype.kind == "i":
        y = on_device_of(X, y)  # cross_val_predict numbers the classes in NumPy
    params = safe_params_for(estimator, cut_params(fit.choice.fit_params, fit.n_rows, fit.train))
    is_fitted = False
    try:
        if y is None:
            estimator.fit(X, **params)
        elif fit.choice.solution is not None:
            with filled_in(steps_of(estimator)[-1], fit.choice.solution):
                estimator.fit(X, y, **params)
        else:
            estimator.fit(X, y, **params)
        if fit.choice.converged and ran_out(estimator):
            warn("libsvm did not reach the optimum of a fold, which is fitted with its own tol.")
            estimator.set_params(**_users_settings(fit)).fit(*rows.to_fit(), **params)
        if needs.wants_estimators and fit.choice.converged is not None:
            remove_widening(estimator)
        result.fit_time = time.perf_counter() - started
        is_fitted = True

        _predict_held_out(needs, estimator, rows, result)
        if needs.coefficients:
            result.coefficients = coefficients_of(estimator, X)
        with quietly(one_row=len(fit.test) == 1 and error_score is not None):
            result.scores = score_estimator(
                needs.by_fold, error_score, estimator, fit.n_rows, fit.test, rows.to_test
            )
        result.score_time = time.perf_counter() - started - result.fit_time
        if needs.training:
            result.training_scores = score_estimator(
                needs.measures,
                error_score,
                estimator,
                fit.n_rows,
                fit.train,
                rows.to_score_training,
            )
    except Exception as error:
        add_missing_column_name(error, fit.reason)
        if error_score == "raise" or (is_fitted and error_score is not None):
            raise
        result.failure = traceback.format_exc()
        result.fit_time = time.perf_counter() - started

    result.best_params = getattr(estimator, "best_params_", None)
    if needs.keeps_estimators:
        if fit.choice.converged:
            estimator.set_params(**_users_settings(fit))
        result.estimator = estimator
    return result


def _predict_held_out(
    needs: Needs, estimator: BaseEstimator, rows: _FoldRows, result: Refitted
) -> None:
    """Put the needed responses on the held-out rows into `result`, with their classes."""
    for_pooled_scores = [method for method in needs.pooled_methods if hasattr(estimator, method)]
    for method in dict.fromkeys([*needs.methods, *for_pooled_scores]):
        X_test, _ = rows.to_test()
        result.outputs[method] = on_host(getattr(estimator, method)(X_test))
    if result.outputs:
        result.classes = on_host(getattr(estimator, "classes_", None))


def fit_converged(needs: Needs, fit: Fit) -> Refitted:
    """Call `fit_fold`, but raise any error, and the solver's warning if it misses the optimum."""
    with raising(ConvergenceWarning, LinAlgWarning):
        return fit_fold(needs, "raise", fit)


def fit_in_place_of_engine(needs: Needs, fit: Fit) -> Refitted:
    """Call `fit_converged`, and raise `Declined` if the solver's error could rank two rows.

    An engine gives such rows one value, and a score must not depend on which of the two has run.
    """
    result = fit_converged(needs, fit)
    may_rank = needs.reads_responses and not needs.only_labels
    if not may_rank or not hasattr(fit.estimator, "decision_function"):
        return result
    X_test, _ = _FoldRows(fit).to_test()
    ordered = np.sort(on_host(fit.estimator.decision_function(X_test)), axis=0)
    gaps = np.diff(ordered, axis=0) / np.maximum(1, np.abs(ordered[1:]))
    is_close = (gaps < _MIN_GAP) | (gaps.sum(axis=0) < _MIN_SPAN)
    if (is_close & (gaps > 0)).any():
        raise Declined("two held-out rows have nearly equal decision values")
    return result


def _users_settings(fit: Fit) -> dict[str, Any]:
    """Return the user's own values of the parameters that were changed to make the fit converge."""
    params = with_params(fit.choice.estimator, fit.choice.params).get_params()
    return {name: params[name] for name in fit.choice.converged or {}}


def ran_out(estimator: BaseEstimator) -> bool:
    """Return whether libsvm stopped at its limit of iterations, where it can be anywhere."""
    return bool(getattr(steps_of(estimator)[-1], "fit_status_", 0))


def _rows_of_X(fit: Fit, rows: IntArray) -> Any:
    """Return these rows of X. Of a precomputed kernel, only the training rows' columns are kept."""
    X = take_columns(fit.X, fit.columns)
    estimator = fit.estimator
    if not (hasattr(estimator, "__sklearn_tags__") and get_tags(estimator).input_tags.pairwise):
        return take_rows(X, rows)
    if not hasattr(X, "shape"):
        raise ValueError(
            "Precomputed kernels or affinity matrices have to be passed as arrays or sparse "
            "matrices."
        )
    if X.shape[0] != X.shape[1]:
        raise ValueError("X should be a square kernel matrix")
    if is_dispatched(X):
        return _safe_indexing(take_rows(X, rows), fit.train, axis=1)
    return X[np.ix_(rows, fit.train)]


@contextmanager
def quietly(one_row: bool) -> Iterator[None]:
    """If the fold has `one_row`, ignore the scorers' warnings of that. One is issued at the end."""
    if not one_row:
        yield
        return
    with ignoring(UndefinedMetricWarning), ignoring(UserWarning, message=_ABOUT_ONE_ROW):
        yield
