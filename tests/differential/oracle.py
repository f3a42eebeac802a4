"""One fold's refit, with the tolerance of docs/engines.md on each of its outputs."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression, TweedieRegressor
from sklearn.metrics import average_precision_score, get_scorer, roc_auc_score
from sklearn.multiclass import OneVsOneClassifier, OutputCodeClassifier
from sklearn.svm import SVC, LinearSVC

from tests import naive

RANKING_METRICS = {"roc_auc": roc_auc_score, "average_precision": average_precision_score}


@dataclass
class Refit:
    values: dict
    allowed: dict
    """How far each value may be off. It is infinite at a tie."""
    warned: bool
    raw_score: float = np.nan
    """scikit-learn's own score, in which rounding may have ranked equal rows."""


def refit(case, estimator, X, split):
    """A `Refit`, or the error that scikit-learn raised."""
    y = case.data.y
    raw_score = np.nan
    if case.entry == "cross_val_predict" and case.method != "predict":
        y = np.searchsorted(case.classes, y)  # as scikit-learn does, which class weights then see
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            [(fit, test)] = naive.refits(estimator, X, y, [split], case.params)
            held_out = naive.take(X, test)
            values, allowed = outputs(case, fit, held_out, np.unique(y))
            if case.entry in ("cross_val_score", "GridSearchCV"):
                raw_score = get_scorer(case.scoring)(fit, held_out, y[test])
                values["score"] = raw_score
                allowed["score"] = _score_tolerance(case, y[test], values, allowed)
            if case.scoring in RANKING_METRICS and not np.isnan(raw_score):
                values["score"], allowed["score"] = _ranked(case, fit, test, values, allowed)
        except Exception as error:
            return error
    # With no coefficient, saga stops at once, whatever its intercept.
    gave_up = getattr(_last(fit), "solver", "") == "saga" and not _last(fit).coef_.any()
    warned = gave_up or any(not _is_harmless(one) for one in caught)
    return Refit(values, allowed, warned, raw_score)


def outputs(case, fit, X, classes):
    """A fitted model's outputs by name, and how far each may be off."""
    return (_numbers if case.classes is None else _classes)(case, fit, X, classes)


def _score_tolerance(case, y, values, allowed):
    """How far the score moves if each response is off by its tolerance."""
    tolerance = np.max(allowed[case.method])
    if case.scoring not in ("r2", "neg_mean_squared_error"):
        return tolerance
    y = y.reshape(len(y), -1)
    residuals = np.abs(values["predict"] - y)
    by_target = np.mean(allowed["predict"] * (2 * residuals + allowed["predict"]), axis=0)
    if case.scoring == "r2":
        by_target /= np.where(y.var(axis=0) > 0, y.var(axis=0), 1)
    return by_target.mean()


def _ranked(case, fit, test, values, allowed):
    """A ranking score in which equal rows tie, and how far rows that are close can move it."""
    y = case.data.y[test]
    _, first, ids = np.unique(case.data.row_ids[test], return_index=True, return_inverse=True)
    response = values[case.method].reshape(len(y), -1)[first[ids], -1]
    tolerance = case.rtol * max(1, np.abs(response).max())
    score = RANKING_METRICS[case.scoring]
    if isinstance(_last(fit), SVC) and np.ptp(response) < tolerance / 100:
        return score(y, np.zeros(len(y))), 1e-12  # the optimum has no slope
    close = (np.abs(response[:, None] - response) <= 2 * tolerance) & (ids[:, None] != ids)
    if case.scoring == "roc_auc":
        return score(y, response), 1e-12 + close[np.ix_(y == 0, y == 1)].mean()
    return score(y, response), np.inf if close.any() else 1e-12


def perturbed(dice, case, X, perturb, keeps_columns):
    """X in its own container and types, with `perturb` applied to what no step compares."""
    if case.data.types is None:
        return perturb(dice, X, keeps_columns).astype(X.dtype)
    values = np.asarray(X, dtype=float)
    moved = np.where(case.data.compared, values, perturb(dice, values, True))
    if isinstance(X, pd.DataFrame):
        return pd.DataFrame(moved, columns=X.columns).astype(X.dtypes)
    return moved.astype(X.dtype)


def in_single_precision(dice, X, has_categories):
    """Each entry that is no whole number, moved by about float32's rounding."""
    if sparse.issparse(X):
        return X
    factors = 1 + 1e-7 * dice.uniform(-8, 8, X.shape)
    factors[:, -1] = 1 if has_categories else factors[:, -1]
    return X * np.where(X % 1 == 0, 1, factors)


def nudged(dice, X, has_categories):
    """The columns, shuffled and each times 1 ± a few ε. This keeps zeros and equal entries."""
    factors = 1 + np.finfo(float).eps * dice.integers(-8, 9, X.shape[1])
    if has_categories:
        return X * np.append(factors[:-1], 1)
    X = X[:, dice.permutation(X.shape[1])]
    return X @ sparse.diags(factors) if sparse.issparse(X) else X * factors


def without_liblinear(estimator):
    """A copy that minimises liblinear's objective by Newton's method, or None if it has none.

    Whatever its `tol`, liblinear stops without a warning once its objective barely falls.
    """
    estimator = clone(estimator)
    for part in (estimator, *estimator.get_params().values()):
        if (
            type(part) is LogisticRegression
            and part.solver == "liblinear"
            and not naive.has_l1(part)
        ):
            part.__class__ = _PenalisedIntercept
            return estimator
    return None


def with_more_steps(estimator):
    """A copy whose Newton's method goes on until rounding stops it, or None if it has none.

    Where a class is all but separable, a gradient of 1e-12 can leave a logit 1e-3 off.
    """
    estimator = clone(estimator)
    for part in (estimator, *estimator.get_params().values()):
        if type(part) is LogisticRegression and not naive.has_l1(part):
            part.set_params(tol=1e-18, max_iter=100)
            return estimator
    return None


def overlooks_a_class(case, estimator, train):
    """Whether rounding in the gradient, about 1e-15, moves some class's logit by the tolerance."""
    if "LogisticRegression" not in repr(estimator) or not case.params:
        return False
    weight, y = next(iter(case.params.values()))[train], case.data.y[train]
    return min(weight[y == label].sum() for label in np.unique(y)) < 1e-9 * weight.sum()


class _PenalisedIntercept(LogisticRegression):
    def fit(self, X, y, sample_weight=None):
        height = self.intercept_scaling * self.fit_intercept
        X = np.c_[X.toarray() if sparse.issparse(X) else X, np.full(X.shape[0], height)]
        kept = {name: getattr(self, name) for name in ("C", *naive.strength(1), "class_weight")}
        plain = LogisticRegression(fit_intercept=False, **kept)
        fit = naive.converged(plain).fit(X, y, sample_weight=sample_weight)
        self.coef_, self.intercept_ = fit.coef_[:, :-1], fit.coef_[:, -1] * height
        self.classes_ = fit.classes_
        return self


def _is_harmless(warning):
    """Whether the warning casts no doubt on the result."""
    is_of_a_category = str(warning.message).startswith("Found unknown categories")
    return is_of_a_category or issubclass(warning.category, FutureWarning | DeprecationWarning)


def _numbers(case, fit, X, _):
    spread, varies = case.data.y.std(axis=0), np.ptp(case.data.y, axis=0) > 0
    values = fit.predict(X).reshape(X.shape[0], -1)
    if isinstance(_last(fit), TweedieRegressor):
        return {"predict": values}, {
            "predict": case.rtol * values * np.maximum(1, abs(np.log(values)))
        }
    return {"predict": values}, {"predict": case.rtol * np.where(varies, spread, 1)}


def _classes(case, fit, X, classes):
    values, allowed, size = {}, {}, 1
    if hasattr(fit, "decision_function"):
        scores = values["decision_function"] = fit.decision_function(X)
        allowed["decision_function"] = case.rtol * np.maximum(1, np.abs(scores))
        size = np.maximum(1, np.abs(scores).reshape(len(scores), -1).max(axis=1, keepdims=True))
    # An output that nobody asked for may fail, as after a fit on one class.
    if hasattr(fit, "predict_proba") and (
        case.entry == "evaluate" or case.method == "predict_proba"
    ):
        values["predict_proba"] = np.zeros((X.shape[0], len(classes)))
        columns = np.searchsorted(classes, fit.classes_)
        values["predict_proba"][:, columns] = fit.predict_proba(X)[:, : len(columns)]
        allowed["predict_proba"] = case.rtol * size
    tied = _tied(fit, X, values, case.rtol)
    if case.entry == "evaluate" or case.method == "predict":
        values["predict"] = np.searchsorted(classes, fit.predict(X))
        allowed["predict"] = np.where(tied, np.inf, 1e-12)
    if isinstance(_last(fit), OneVsOneClassifier | SVC):
        allowed["decision_function"][tied] = np.inf  # it counts votes
    # liblinear has no score for a class of no weight.
    if len(fit.classes_) < len(classes) or (
        isinstance(_last(fit), LinearSVC) and 1 < len(_last(fit).coef_) < len(classes)
    ):
        values.pop("decision_function", None)
    return values, allowed


def _last(fit):
    return fit[-1] if hasattr(fit, "steps") else fit


def _tied(fit, X, values, rtol):
    """Whether each row is within the tolerance of another label."""
    model = _last(fit)
    if isinstance(model, SVC) and len(fit.classes_) > 2:
        model.set_params(decision_function_shape="ovo")
        near = (np.abs(fit.decision_function(X)) <= rtol).any(axis=1)
        model.set_params(decision_function_shape="ovr")
        return near
    if not isinstance(model, OneVsOneClassifier | OutputCodeClassifier):
        if "decision_function" not in values:
            return np.zeros(X.shape[0], dtype=bool)  # a tied vote has a rule
        return _close_race(values["decision_function"], rtol)
    for _, step in getattr(fit, "steps", [])[:-1]:
        X = step.transform(X) if hasattr(step, "transform") else X
    logits = np.column_stack([one.decision_function(X) for one in model.estimators_])
    if isinstance(model, OneVsOneClassifier):
        return (np.abs(logits) <= rtol).any(axis=1) | _close_race(values["decision_function"], rtol)
    return _close_race(-cdist(logits, model.code_book_), rtol)


def _close_race(scores, rtol):
    if scores.ndim == 1 or scores.shape[1] == 1:
        return np.abs(scores.ravel()) <= rtol
    second, first = np.sort(scores, axis=1)[:, -2:].T
    return first - second <= 2 * rtol * np.maximum(1, np.abs(first))
