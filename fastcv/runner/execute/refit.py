"""Fits and scores scikit-learn's estimator on one fold, through public functions alone."""

from __future__ import annotations

import functools
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.linalg import LinAlgWarning
from sklearn.base import is_classifier, is_regressor
from sklearn.exceptions import ConvergenceWarning, UndefinedMetricWarning
from sklearn.utils import _safe_indexing, get_tags

from fastcv.arrays import IntArray
from fastcv.devices import beside, is_dispatched, on_host
from fastcv.errors import Declined, warn
from fastcv.preprocessing.in_place import copy_of, may_work_in_place, safe_params_for
from fastcv.preprocessing.linear import coefficients_of, steps_of
from fastcv.preprocessing.precision import remove_widening, widen_for_oracle
from fastcv.runner.plan.plan import Choice, Needs
from fastcv.runner.plan.request import with_params
from fastcv.runner.plan.scorers import Measure, Replay, run_scorer
from fastcv.tables import cut_params, in_double_precision, name_the_gaps, take_rows
from fastcv.warning_filters import ignoring, raising

# Of max(1, |decision value|): the engines' usual tolerance for two rows, and libsvm's for a fold.
_CLOSE = 1e-6
_FLAT = 1e-4
_ABOUT_ONE_ROW = (
    "(?s)y_pred contains classes not in|A single label was found|No positive class found"
    "|Scoring failed.*(only one label|Only one class|[Nn]umber of classes)"
)


@dataclass(frozen=True)
class Fit:
    """One fold of one candidate, as a worker gets it."""

    candidate: int
    fold: int
    estimator: Any
    """A fresh one."""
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


@dataclass
class Refitted:
    """What `Needs` asks for, from one fold's own fit."""

    candidate: int
    fold: int
    outputs: dict[str, Any] = field(default_factory=dict)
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

    def to_json(self) -> list[Any]:
        outputs = {method: np.asarray(output).tolist() for method, output in self.outputs.items()}
        return [outputs, None if self.classes is None else self.classes.tolist(), self.scores]

    @classmethod
    def from_json(cls, fold: int, stored: list[Any]) -> Refitted:
        outputs = {method: np.array(output) for method, output in stored[0].items()}
        return cls(0, fold, outputs, None if stored[1] is None else np.array(stored[1]), stored[2])


class _FoldRows:
    """A fold's X and y. An estimator that may work in place never gets the same ones twice."""

    def __init__(self, fit: Fit) -> None:
        self._fit = fit
        given = fit.X if fit.parts is None else fit.parts[0]
        self._widens = fit.choice.converged is not None and widen_for_oracle(fit.estimator, given)
        self._keeps = not may_work_in_place(fit.estimator)
        self._kept: dict[int, tuple[Any, Any]] = {}

    def to_fit(self) -> tuple[Any, Any]:
        return self._take(self._fit.train, part=0)

    def to_test(self) -> tuple[Any, Any]:
        return self._take(self._fit.test, part=1)

    def to_score_training(self) -> tuple[Any, Any]:
        return self._take(self._fit.train, part=0 if self._fit.parts is None else -1)

    def _take(self, rows: IntArray, part: int) -> tuple[Any, Any]:
        if part in self._kept:
            return self._kept[part]
        fit = self._fit
        if fit.parts is not None:
            X = copy_of(fit.parts[part])  # other candidates share them
        elif isinstance(fit.X, list | tuple) and not self._keeps:
            X = copy_of(_rows_of_X(fit, rows))  # the new list holds the caller's own rows
        else:
            X = _rows_of_X(fit, rows)
        if self._widens:
            X = in_double_precision(X)
        taken = X, take_rows(fit.y, rows)
        if self._keeps:
            self._kept[part] = taken
        return taken


def fit_fold(needs: Needs, error_score: Any, fit: Fit) -> Refitted:
    result = Refitted(fit.candidate, fit.fold)
    started = time.perf_counter()
    estimator = fit.estimator
    converged = fit.choice.converged or {}
    if converged:
        estimator.set_params(**converged)
    rows = _FoldRows(fit)
    X, y = rows.to_fit()
    if not needs.measures and isinstance(y, np.ndarray) and y.dtype.kind == "i":
        y = beside(X, y)  # cross_val_predict numbers the classes in NumPy
    params = safe_params_for(estimator, cut_params(fit.choice.fit_params, fit.n_rows, fit.train))
    fitted = False
    try:
        estimator.fit(*([X] if y is None else [X, y]), **params)
        if converged and ran_out(estimator):
            warn("libsvm did not reach the optimum of a fold, which is fitted with its own tol.")
            estimator.set_params(**_as_given(fit)).fit(*rows.to_fit(), **params)
        if needs.why_refit and fit.choice.converged is not None:  # the user will see the estimator
            remove_widening(estimator)
        result.fit_time = time.perf_counter() - started
        fitted = True
        pooled = [name for name in needs.pooled_methods if hasattr(estimator, name)]
        for name in dict.fromkeys([*needs.methods, *pooled]):
            result.outputs[name] = on_host(getattr(estimator, name)(rows.to_test()[0]))
        result.classes = on_host(getattr(estimator, "classes_", None)) if result.outputs else None
        result.coefficients = coefficients_of(estimator, X) if needs.coefficients else None
        with quietly(len(fit.test) == 1 and error_score is not None):
            result.scores = _score(needs.by_fold, error_score, fit, fit.test, rows.to_test)
        result.score_time = time.perf_counter() - started - result.fit_time
        if needs.training:
            result.training_scores = _score(
                needs.measures, error_score, fit, fit.train, rows.to_score_training
            )
    except Exception as error:
        name_the_gaps(error, fit.reason)
        if error_score == "raise" or (fitted and error_score is not None):
            raise
        result.failure = traceback.format_exc()
        result.fit_time = time.perf_counter() - started
    result.best_params = getattr(estimator, "best_params_", None)
    if needs.estimators:
        result.estimator = estimator.set_params(**_as_given(fit)) if converged else estimator
    return result


def fit_converged(needs: Needs, fit: Fit) -> Refitted:
    """Raises the solver's warning if it has not reached the optimum."""
    with raising(ConvergenceWarning, LinAlgWarning):
        return fit_fold(needs, "raise", fit)


def fit_in_place_of_engine(needs: Needs, fit: Fit) -> Refitted:
    """`fit_converged`, which also raises `Declined` if the solver's error could rank two rows.

    An engine ties such rows, and a score must not depend on which of the two has run.
    """
    result = fit_converged(needs, fit)
    if needs.only_labels or needs.why_refit or not hasattr(fit.estimator, "decision_function"):
        return result
    values = on_host(fit.estimator.decision_function(_FoldRows(fit).to_test()[0]))
    ordered = np.sort(values, axis=0)
    gaps = np.diff(ordered, axis=0) / np.maximum(1, np.abs(ordered[1:]))
    is_close = (gaps < _CLOSE) | (gaps.sum(axis=0) < _FLAT)
    if (is_close & (gaps > 0)).any():
        raise Declined("two held-out rows have nearly equal decision values")
    return result


def _as_given(fit: Fit) -> dict[str, Any]:
    """The user's values of the parameters that make the oracle."""
    given = with_params(fit.choice.estimator, fit.choice.params).get_params()
    return {name: given[name] for name in fit.choice.converged or {}}


def ran_out(estimator: Any) -> bool:
    """Whether libsvm stopped at the oracle's limit of iterations, where it can be anywhere."""
    return bool(getattr(steps_of(estimator)[-1], "fit_status_", 0))


def _rows_of_X(fit: Fit, rows: IntArray) -> Any:
    """A precomputed kernel has a column for each training row."""
    X = fit.X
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


def _score(
    measures: Mapping[str, Measure],
    error_score: Any,
    fit: Fit,
    rows: IntArray,
    data: Callable[[], tuple[Any, Any]],
) -> dict[str, Any]:
    """Each scorer runs alone. scikit-learn's own sharing mixes up their positive classes."""
    estimator = fit.estimator
    stand_ins = _stand_ins(estimator, data, measures) if len(measures) > 1 else {}
    scores: dict[str, Any] = {}
    for key, measure in measures.items():
        params = cut_params(measure.params, fit.n_rows, rows)
        X, y = data()
        score = run_scorer(measure, stand_ins.get(key, estimator), X, y, params, error_score)
        scores |= score if isinstance(score, dict) else {key: score}
    return scores


def _stand_ins(
    estimator: Any, data: Callable[[], tuple[Any, Any]], measures: Mapping[str, Measure]
) -> dict[str, Replay]:
    """For the measures that read responses, so that each response is computed once."""
    known = functools.cache(lambda method: getattr(estimator, method)(data()[0]))
    stand_ins = {}
    classes = getattr(estimator, "classes_", None) if is_classifier(estimator) else None
    for key, measure in measures.items():
        if measure.spec is None or measure.methods is None:
            continue
        if not (methods := [method for method in measure.methods if hasattr(estimator, method)]):
            raise AttributeError(
                f"{type(estimator).__name__} has none of the following attributes: "
                f"{', '.join(measure.methods)}."
            )
        if classes is not None or is_regressor(estimator):
            stand_ins[key] = Replay(methods, lambda method, _: known(method), classes)
    return stand_ins


@contextmanager
def quietly(one_row: bool) -> Iterator[None]:
    """Hold back what scorers say about each fold of one row. It is said once, at the end."""
    if not one_row:
        yield
        return
    with ignoring(UndefinedMetricWarning), ignoring(UserWarning, message=_ABOUT_ONE_ROW):
        yield
