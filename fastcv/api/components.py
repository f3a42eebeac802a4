"""`select_components`."""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone, is_regressor
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.utils import check_array

from fastcv.api.inputs import read_inputs
from fastcv.arrays import BoolArray, FloatArray
from fastcv.errors import warn
from fastcv.estimators.pls_classifier import PLSClassifier, indicators
from fastcv.folds.folds import Folds
from fastcv.preprocessing.in_place import safe_for
from fastcv.results.components import ComponentSelection, Curve
from fastcv.runner.plan.chunked import never_gather
from fastcv.runner.plan.plan import Needs, make_plan
from fastcv.runner.plan.request import Request
from fastcv.runner.plan.target import Target
from fastcv.runner.score.final import fit_final
from fastcv.runner.score.scores import Scores, score_folds

_RULES = ("min", "plateau", "one-se")
# PRESS has stopped falling once no further count takes it below this part of itself.
_PLATEAU = 0.95
# Up to this many components, which is twice what spectra need, every count gets its refits.
_ALWAYS_REFITTED = 50
# The refits that all larger counts may take: a second or two, as each starts from one component.
_MOST_REFITS = 50


def select_components(
    model: Any,
    X: Any,
    y: Any,
    max_components: int = 20,
    cv: Any = "loo",
    groups: Any = None,
    rule: str = "min",
    *,
    random_state: Any = 0,
    n_jobs: int | None = None,
) -> ComponentSelection:
    """Choose the number of PLS or PCR components by PRESS.

    Parameters
    ----------
    model : estimator
        `PLSRegression`, `PLSClassifier`, or a pipeline of `PCA` and a regressor. Other steps may
        come first. A classifier's PRESS is that of its class indicators.
    X, y : array-like
    max_components : int, default 20
        It is lowered to what the rank of X and the smallest training fold allow.
    cv, groups, random_state, n_jobs
        As for `evaluate`. `groups` keeps replicate spectra together.
    rule : {"min", "plateau", "one-se"}, default "min"
        The smallest PRESS; the fewest components whose PRESS no larger count lowers by over 5%;
        or the fewest within one standard error of the smallest.

    Returns
    -------
    ComponentSelection

    Examples
    --------
    >>> import fastcv
    >>> from sklearn.cross_decomposition import PLSRegression
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> fastcv.select_components(PLSRegression(), X, y, rule="plateau").n_components
    2
    """
    if rule not in _RULES:
        raise ValueError(f"rule must be one of {_RULES}, got {rule!r}")
    if not isinstance(max_components, Integral) or max_components < 1:
        raise ValueError(f"max_components must be a whole number from 1, got {max_components!r}")
    never_gather(X, "PLS and PCR do not run on its chunks")
    request = read_inputs(
        model, X, y, cv, groups, None, random_state, n_jobs=n_jobs, error_score=np.nan
    )
    classifies = isinstance(model.steps[-1][1] if hasattr(model, "steps") else model, PLSClassifier)
    names = [name for name in model.get_params() if name.split("__")[-1] == "n_components"]
    if len(names) != 1 or not (classifies or is_regressor(model)):
        raise ValueError(
            "model must be PLSRegression(), PLSClassifier(), or a pipeline with one step that has "
            "components, such as make_pipeline(PCA(), LinearRegression())"
        )
    if request.target is None:
        raise ValueError("y must hold labels" if classifies else "y must hold numbers")
    folds = request.folds
    targets = request.target.values
    method = "predict"
    if classifies:
        targets = indicators(targets, request.target.n_classes)
        method = "decision_function"
    inputs = _inputs_of(request, names[0])
    most = min(max_components, inputs.shape[1], _fewest_training_rows(folds) - 1)
    candidates = [{names[0]: count} for count in range(1, most + 1)]
    plan = make_plan(replace(request, candidates=candidates), Needs([method]))

    def worth_refitting(left: BoolArray) -> BoolArray:
        nonlocal most
        if plan.reason is None and not sparse.issparse(
            inputs
        ):  # beyond the rank, scikit-learn's PLS gives nonsense
            most = min(most, _rank(np.asarray(inputs, dtype=np.float64)))
        most = _affordable(left[:most])
        return left & (np.arange(len(left)) < most)[:, None]

    scores = score_folds(replace(plan, worth_refitting=worth_refitting))
    scores.report_failures(np.nan)
    each = (_errors(scores, count, method, folds, targets) for count in range(most))
    by_response = np.array([_errors_of_the_mean(folds, targets), *each])
    errors = by_response.mean(axis=2)
    shares = folds.tests.sizes / len(folds.tests.rows)
    if classifies and np.isnan(errors).any() and not scores.failures:
        warn("A training fold lacks a class, so PRESS is NaN; drop or merge the rare ones.")
    chosen = _choose(rule, mse := errors @ shares, errors, folds)
    if chosen:
        best = fit_final(plan, scores.coverage, chosen - 1)
    else:
        best = (DummyClassifier if classifies else DummyRegressor)().fit(request.X, request.y)
    return ComponentSelection(
        press=mse * targets.shape[1] * len(folds.tests.rows) / len(folds.repeats),
        rmsep=np.sqrt(mse),
        n_components=chosen,
        model=best,
        rule=rule,
        engine=scores.coverage.engine,
        reason=scores.coverage.reason,
        n_rescued=int(scores.coverage.rescued[:most].any(axis=0).sum()),
        _curves=_curves(by_response, folds, _response_names(request.target, y)),
    )


def _errors(scores: Scores, count: int, method: str, folds: Folds, targets: FloatArray) -> Any:
    """(folds, responses) of mean squared errors. NaN where the fit failed."""
    tests = folds.tests
    found = scores.gathering.responses(count, [method]).get(
        method, np.full(len(tests.rows), np.nan)
    )
    if found.ndim == 1:  # the scores of two classes
        found = (found[:, None] + 1) / 2
    errors = tests.reduce(np.square(targets[tests.rows] - found)) / tests.sizes[:, None]
    errors[[fold for candidate, fold in scores.failures if candidate == count]] = np.nan
    return errors


def _curves(errors: FloatArray, folds: Folds, names: list[str]) -> list[Curve]:
    """A root's standard error is that of the mean square, over twice the root. One fold has NaN."""
    rmsep = np.sqrt(folds.tests.sizes @ errors / len(folds.tests.rows))
    with np.errstate(invalid="ignore", divide="ignore"):
        spread = folds.standard_error(errors.swapaxes(0, 1)) / (2 * rmsep)
    return list(map(Curve, names, rmsep.T, spread.T))


def _response_names(target: Target, y: Any) -> list[str]:
    if target.classes is not None:
        return [*map(str, target.classes[int(target.n_classes == 2) :])]
    return [*map(str, getattr(y, "columns", (f"y{k}" for k in range(target.values.shape[1]))))]


def _affordable(left: BoolArray) -> int:
    """How many counts to keep, where `left` is the (counts, folds) that would be refitted."""
    refits = np.cumsum(left[_ALWAYS_REFITTED:].sum(axis=1))
    if not (refits > _MOST_REFITS).any():
        return len(left)
    most = _ALWAYS_REFITTED + int(np.count_nonzero(refits <= _MOST_REFITS))
    warn(
        f"The table stops at {most} components: beyond {_ALWAYS_REFITTED}, the limit is "
        f"{_MOST_REFITS} refits, and {refits[-1]:,} would be needed."
    )
    return most


def _inputs_of(request: Request, name: str) -> Any:
    """X as it reaches the step that has the components."""
    model = request.estimator
    X = request.X
    if hasattr(model, "steps"):
        position = [step for step, _ in model.steps].index(name.split("__")[0])
        if position:
            front = clone(model[:position])
            X = front.fit_transform(safe_for(front, X), safe_for(front, request.y))
    return check_array(X, accept_sparse=True, dtype=None, ensure_all_finite=False)


def _fewest_training_rows(folds: Folds) -> int:
    if folds.complementary:
        fewest = folds.n_rows - int(folds.tests.sizes.max())
    else:
        fewest = min(len(folds.train(fold)) for fold in range(len(folds)))
    if fewest < 2:
        raise ValueError("a training fold has under 2 rows, which is too few for a component")
    return fewest


def _rank(X: FloatArray) -> int:
    centred = X - X[0]
    return int(np.linalg.matrix_rank(centred / np.maximum(np.abs(centred).max(axis=0), 1e-300)))


def _errors_of_the_mean(folds: Folds, targets: FloatArray) -> FloatArray:
    """Each fold's mean squared error with no component: the training mean is the prediction."""
    tests = folds.tests
    targets = targets - targets.mean(axis=0)
    if folds.complementary:
        sums = targets.sum(axis=0) - tests.reduce(targets[tests.rows])
        means = sums / (folds.n_rows - tests.sizes[:, None])
    else:
        means = np.array([targets[folds.train(fold)].mean(axis=0) for fold in range(len(folds))])
    squares = (targets[tests.rows] - tests.spread(means)) ** 2
    return tests.reduce(squares) / tests.sizes[:, None]


def _choose(rule: str, mse: FloatArray, errors: FloatArray, folds: Folds) -> int:
    best = int(np.nanargmin(mse))
    if rule == "min":
        return best
    if rule == "plateau":
        return int(np.argmax(_PLATEAU * mse <= mse[best]))
    if errors.shape[1] < 2:
        raise ValueError("rule='one-se' needs at least 2 folds")
    return int(np.argmax(mse <= mse[best] + folds.standard_error(errors[best])))
