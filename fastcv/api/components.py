"""`select_components`: chooses the number of PLS or PCR components by cross-validation.

PRESS is the sum of the squared held-out errors, and RMSEP the root of their mean.
"""

from __future__ import annotations

from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone, is_regressor
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.utils import check_array

from fastcv.api.inputs import read_inputs
from fastcv.arrays import Array, BoolArray, FloatArray
from fastcv.errors import warn
from fastcv.estimators.pls_classifier import PLSClassifier, indicators
from fastcv.folds.folds import Folds
from fastcv.preprocessing.in_place import safe_for
from fastcv.results.components import ComponentSelection, RmsepCurve
from fastcv.runner.plan.chunked import never_gather
from fastcv.runner.plan.needs import Needs
from fastcv.runner.plan.plan import Plan, make_plan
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
_MAX_REFITS = 50
# The size that a constant column is given, so that nothing is divided by 0.
_TINY = 1e-300


def select_components(
    model: BaseEstimator,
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
    X : array-like of shape (n_rows, n_columns)
        Whatever the model's `fit` takes.
    y : array-like of shape (n_rows,) or (n_rows, n_targets)
        The numbers to predict, or a classifier's labels.
    max_components : int, default 20
        The largest count to try. It is lowered to what the rank of X and the smallest training
        fold allow.
    cv : str, int, splitter or iterable of (train, test), default "loo"
        As in `evaluate`.
    groups : array-like of shape (n_rows,), optional
        A group for each row, which keeps replicate spectra on one side of each split.
    rule : {"min", "plateau", "one-se"}, default "min"
        The smallest PRESS; the fewest components whose PRESS no larger count lowers by over 5%;
        or the fewest within one standard error of the smallest.
    random_state : int, RandomState or None, default 0
        Seeds the folds of a `cv` string or number.
    n_jobs : int, optional
        Threads for a fast engine, or joblib workers for refits. By default, all cores where safe.

    Returns
    -------
    ComponentSelection
        PRESS and RMSEP for each count from 0, the chosen count, and that model fitted on all rows.

    Raises
    ------
    ValueError
        If an argument is invalid, if the model has no single `n_components`, if a training fold
        has under 2 rows, or if every fit fails.
    NoFastPathError
        If X is a Dask array.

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
        model,
        X,
        y,
        cv=cv,
        groups=groups,
        sample_weight=None,
        seed=random_state,
        n_jobs=n_jobs,
        error_score=np.nan,
    )
    classifies = _is_pls_classifier(model)
    parameter = _parameter_for_components(model)
    target = request.target
    if target is None:
        raise ValueError("y must hold labels" if classifies else "y must hold numbers")
    if classifies:
        truth = indicators(target.values, target.n_classes)
        method = "decision_function"
    else:
        truth = target.values
        method = "predict"

    plan, scores, n_counts = _cross_validate_counts(request, parameter, method, max_components)
    folds = request.folds
    # (counts from 0, folds, responses)
    errors_by_response = np.array(
        [_errors_of_the_mean(folds, truth)]
        + [_errors_of_candidate(scores, k, method, folds, truth) for k in range(n_counts)]
    )
    fold_errors = errors_by_response.mean(axis=2)
    if classifies and np.isnan(fold_errors).any() and not scores.failures:
        warn("A training fold lacks a class, so PRESS is NaN; drop or merge the rare ones.")
    n_held_out = len(folds.test_sets.rows)
    mse = fold_errors @ (folds.test_sets.sizes / n_held_out)

    n_components = _choose_count(rule, mse, fold_errors, folds)
    if n_components > 0:
        was_converged = bool(scores.coverage.to_convergence[n_components - 1].all())
        final_model = fit_final(plan, n_components - 1, was_converged=was_converged)
    else:
        dummy = DummyClassifier() if classifies else DummyRegressor()
        final_model = dummy.fit(request.X, request.y)
    return ComponentSelection(
        press=mse * truth.shape[1] * n_held_out / folds.n_passes,
        rmsep=np.sqrt(mse),
        n_components=n_components,
        model=final_model,
        rule=rule,
        engine=scores.coverage.engine,
        reason=scores.coverage.reason,
        n_rescued=int(scores.coverage.rescued[:n_counts].any(axis=0).sum()),
        _curves=_curves(errors_by_response, folds, _response_names(target, y)),
    )


def _is_pls_classifier(model: BaseEstimator) -> bool:
    """Return whether the model, or a pipeline's final step, is a `PLSClassifier`."""
    final_step = model.steps[-1][1] if hasattr(model, "steps") else model
    return isinstance(final_step, PLSClassifier)


def _parameter_for_components(model: BaseEstimator) -> str:
    """Return the full name of the model's one `n_components`. Raise for any other kind of model."""
    names = [name for name in model.get_params() if name.split("__")[-1] == "n_components"]
    if len(names) != 1 or not (_is_pls_classifier(model) or is_regressor(model)):
        raise ValueError(
            "model must be PLSRegression(), PLSClassifier(), or a pipeline with one step that has "
            "components, such as make_pipeline(PCA(), LinearRegression())"
        )
    return names[0]


def _cross_validate_counts(
    request: Request, parameter: str, method: str, max_components: int
) -> tuple[Plan, Scores, int]:
    """Run the model with 1, 2, ... components, and keep the held-out output of `method`.

    Returns the plan, whose candidate k has k + 1 components; its results; and the number of counts
    that have results. That stops at what the data allows, and at what takes few refits.
    """
    inputs = _inputs_of_components(request, parameter)
    n_counts = min(max_components, inputs.shape[1], _fewest_training_rows(request.folds) - 1)
    candidates = [{parameter: count} for count in range(1, n_counts + 1)]
    plan = make_plan(replace(request, candidates=candidates), Needs(methods=[method]))

    def worth_refitting(unsolved: BoolArray) -> BoolArray:
        """Lower `n_counts`, and return the (counts, folds) that are unsolved and within it."""
        nonlocal n_counts
        if plan.reason is None and not sparse.issparse(inputs):
            # Beyond the rank, scikit-learn's PLS gives nonsense.
            n_counts = min(n_counts, _centred_rank(np.asarray(inputs, dtype=np.float64)))
        n_counts = _affordable_counts(unsolved[:n_counts])
        is_kept = np.arange(len(unsolved)) < n_counts
        return unsolved & is_kept[:, None]

    scores = score_folds(replace(plan, worth_refitting=worth_refitting))
    scores.report_failures(error_score=np.nan)
    return plan, scores, n_counts


def _inputs_of_components(request: Request, parameter: str) -> Array | sparse.sparray:
    """Return all of X as it reaches the step whose `n_components` is named `parameter`."""
    model = request.estimator
    X = request.X
    if hasattr(model, "steps"):
        step_names = [name for name, _ in model.steps]
        position = step_names.index(parameter.split("__")[0])
        if position > 0:
            earlier = clone(model[:position])
            X = earlier.fit_transform(safe_for(earlier, X), safe_for(earlier, request.y))
    return check_array(X, accept_sparse=True, dtype=None, ensure_all_finite=False)


def _fewest_training_rows(folds: Folds) -> int:
    """Return the size of the smallest training fold. Raise if it is too small for a component."""
    if folds.complementary:
        fewest = folds.n_rows - int(folds.test_sets.sizes.max())
    else:
        fewest = min(len(folds.train(fold)) for fold in range(len(folds)))
    if fewest < 2:
        raise ValueError("a training fold has under 2 rows, which is too few for a component")
    return fewest


def _centred_rank(X: FloatArray) -> int:
    """Return the rank of X once it is centred, whatever the scales of its columns."""
    differences = X - X[0]  # of the same rank as X less its mean, and exactly 0 where X is constant
    column_sizes = np.maximum(np.abs(differences).max(axis=0), _TINY)
    return int(np.linalg.matrix_rank(differences / column_sizes))


def _affordable_counts(unsolved: BoolArray) -> int:
    """Return how many counts to keep, given the (counts, folds) that would be refitted.

    It warns if that is not all of them.
    """
    n_refits = np.cumsum(unsolved[_ALWAYS_REFITTED:].sum(axis=1))
    if not (n_refits > _MAX_REFITS).any():
        return len(unsolved)
    n_counts = _ALWAYS_REFITTED + int(np.count_nonzero(n_refits <= _MAX_REFITS))
    warn(
        f"The table stops at {n_counts} components: beyond {_ALWAYS_REFITTED}, the limit is "
        f"{_MAX_REFITS} refits, and {n_refits[-1]:,} would be needed."
    )
    return n_counts


def _errors_of_candidate(
    scores: Scores, candidate: int, method: str, folds: Folds, truth: FloatArray
) -> FloatArray:
    """Return a candidate's mean squared errors, (folds, responses), with NaN where a fit failed.

    `truth` is (rows, responses): y, or a classifier's indicators of the classes.
    """
    test_sets = folds.test_sets
    if scores.store.first_method(candidate, [method]) is None:  # every fit failed
        return np.full((len(folds), truth.shape[1]), np.nan)
    predicted = scores.store.response(candidate, method)
    if predicted.ndim == 1:  # two classes have one score, on a scale from −1 to 1
        predicted = (predicted[:, None] + 1) / 2
    errors = (
        test_sets.reduce(np.square(truth[test_sets.rows] - predicted)) / test_sets.sizes[:, None]
    )
    failed_folds = [fold for failed, fold in scores.failures if failed == candidate]
    errors[failed_folds] = np.nan
    return errors


def _errors_of_the_mean(folds: Folds, truth: FloatArray) -> FloatArray:
    """Return the mean squared errors of predicting each training mean, (folds, responses)."""
    test_sets = folds.test_sets
    truth = truth - truth.mean(axis=0)  # so that the subtraction of sums below loses no digits
    if folds.complementary:
        train_sums = truth.sum(axis=0) - test_sets.reduce(truth[test_sets.rows])
        means = train_sums / (folds.n_rows - test_sets.sizes[:, None])
    else:
        means = np.array([truth[folds.train(fold)].mean(axis=0) for fold in range(len(folds))])
    squares = (truth[test_sets.rows] - test_sets.spread(means)) ** 2
    return test_sets.reduce(squares) / test_sets.sizes[:, None]


def _choose_count(rule: str, mse: FloatArray, fold_errors: FloatArray, folds: Folds) -> int:
    """Return the number of components that the rule picks.

    `mse` has the mean squared error of each count from 0, and `fold_errors` is (counts, folds).
    """
    best = int(np.nanargmin(mse))
    if rule == "min":
        return best
    if rule == "plateau":
        is_good_enough = _PLATEAU * mse <= mse[best]
    elif len(folds) < 2:
        raise ValueError("rule='one-se' needs at least 2 folds")
    else:
        is_good_enough = mse <= mse[best] + folds.standard_error(fold_errors[best])
    return int(np.argmax(is_good_enough))  # the first that is


def _curves(errors: FloatArray, folds: Folds, names: list[str]) -> list[RmsepCurve]:
    """Return each response's RMSEP and its standard error, for each count.

    `errors` are mean squared errors, (counts, folds, responses). The standard error of a root is
    that of the mean square, over twice the root. With a single fold it is NaN.
    """
    rmsep = np.sqrt(folds.test_sets.sizes @ errors / len(folds.test_sets.rows))
    with np.errstate(invalid="ignore", divide="ignore"):
        standard_errors = folds.standard_error(errors.swapaxes(0, 1)) / (2 * rmsep)
    return list(map(RmsepCurve, names, rmsep.T, standard_errors.T))


def _response_names(target: Target, y: Any) -> list[str]:
    """Return a name for each response: a class's label, a column's name, or "y0", "y1", ..."""
    if target.classes is not None:
        # Two classes have a single indicator, which is that of the second.
        labels = target.classes[1:] if target.n_classes == 2 else target.classes
        return [str(label) for label in labels]
    if hasattr(y, "columns"):
        return [str(name) for name in y.columns]
    return [f"y{column}" for column in range(target.values.shape[1])]
