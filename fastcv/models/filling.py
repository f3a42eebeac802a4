"""Fills in a linear estimator from an engine's coefficients, in place of fitting it.

A *solution* is what an engine found for one fold. A linear model's *values* are its linear
predictor, before any link. The *blank* attributes are those that scikit-learn's own fit would leave
on the estimator, with their shapes and types, for this version of scikit-learn.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, sparse
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import validate_data

from fastcv.arrays import EPS, Array, BoolArray, FloatArray
from fastcv.compat.versions import LEAST_SQUARES_HEEDS_TOL
from fastcv.preprocessing.matrix import as_matrix
from fastcv.warning_filters import ignoring

# The steps as scikit-learn fits them and as the engine has them agree to about 12 digits. Values
# that differ by more than this part of their range come from other columns.
_MAX_GAP = 1e-9
# What the values' own size may add to that, in units of its last digit.
_ROUNDINGS = 16
# Eigenvalues of a Gram matrix that are at least this part of the largest keep ten digits.
_MIN_EIGENVALUE = 1e-6


@dataclass(frozen=True)
class Solution:
    """One fold's linear model, and what shows that it belongs to a matrix of training rows."""

    slopes: FloatArray
    """(outputs, columns), in the units that the model gets."""
    is_used: BoolArray
    """(columns,): False for a column of zeros, which an encoder leaves out of this fold."""
    values: FloatArray
    """(training rows, outputs), in any order of the rows."""
    blank_attributes: Mapping[str, Any]


def blank_attributes(model: BaseEstimator, y_like: Array) -> dict[str, Any]:
    """Return the attributes that the model learns, from a fit of a few rows of one column.

    `y_like` has each class once or, for a regressor, one row of positive targets in y's shape. The
    attributes that describe the solver's run are set to zero, as no solver of scikit-learn's runs.
    """
    trial = clone(model)
    quiet_and_seeded = {"random_state", "verbose"} & trial.get_params().keys()
    trial.set_params(**dict.fromkeys(quiet_and_seeded, 0))
    parameters = set(vars(trial))
    column = np.repeat([-1.0, 1.0], len(y_like))[:, None]
    with ignoring():
        trial.fit(column, np.concatenate([y_like, y_like]))
    attributes = {name: value for name, value in vars(trial).items() if name not in parameters}
    for name in ("n_iter_", "dual_gap_"):
        value = attributes.get(name)
        if isinstance(value, list):
            attributes[name] = [0] * len(value)
        elif value is not None:
            attributes[name] = 0 * value
    return attributes


def set_coefficients(model: Any, slopes: FloatArray, intercepts: FloatArray) -> None:
    """Replace a fitted model's `coef_` and `intercept_`, and keep the shapes that they have.

    `slopes` is (outputs, columns), and `intercepts` is (outputs,).
    """
    model.coef_ = slopes.reshape(*model.coef_.shape[:-1], -1).copy()
    if not model.fit_intercept:
        return
    if np.ndim(model.intercept_) == 0:
        model.intercept_ = intercepts[0]
    else:
        model.intercept_ = intercepts.copy()


@contextmanager
def filled_in(model: Any, solution: Solution) -> Iterator[None]:
    """Within the block, make the model's `fit` take the solution, if that fits its training rows.

    A pipeline around the model is then fitted as usual, with all of its steps and routing. Clones
    of the model do the same, since a wrapper fits a clone.
    """

    def with_fit_replaced(instance: Any) -> Any:
        own_fit = instance.fit

        @functools.wraps(own_fit)
        def fit(X: Any, y: Any, **params: Any) -> Any:
            del instance.fit
            if _fill_in(instance, solution, X, params.get("sample_weight")):
                return instance
            return own_fit(X, y, **params)

        instance.fit = fit
        return instance

    def clone_with_fit_replaced() -> Any:
        return with_fit_replaced(type(model).__sklearn_clone__(model))

    with_fit_replaced(model)
    model.__sklearn_clone__ = clone_with_fit_replaced
    try:
        yield
    finally:
        del model.__sklearn_clone__
        vars(model).pop("fit", None)


def _fill_in(model: Any, solution: Solution, X: Any, weight: Any) -> bool:
    """Give the model all of its fitted attributes. Returns False, and sets none, if it can't.

    X is the training rows after the fitted steps. On them the slopes must give the engine's values
    but for a constant, which is the intercept. That fails where a step has decided otherwise than
    the engine took it to, as it may on the sign of a principal component.
    """
    matrix = as_matrix(X)
    slopes = solution.slopes
    if matrix.shape[1] != slopes.shape[1]:
        slopes = slopes[:, solution.is_used]
    if matrix.shape != (len(solution.values), slopes.shape[1]):
        return False
    # A sampler may have put the rows in another order.
    gaps = np.sort(solution.values, axis=0) - np.sort(matrix @ slopes.T, axis=0)
    intercepts = np.median(gaps, axis=0) if model.fit_intercept else np.zeros(len(slopes))
    rounding = _ROUNDINGS * EPS * np.abs(solution.values).max(axis=0)
    tolerance = _MAX_GAP * np.ptp(solution.values, axis=0) + rounding
    if not (np.abs(gaps - intercepts) <= tolerance).all():
        return False

    vars(model).update(copy.deepcopy(solution.blank_attributes))
    validate_data(model, X, skip_check_array=True)  # it notes the columns' number and names
    set_coefficients(model, slopes, intercepts)
    if hasattr(model, "singular_"):
        _set_singular_values(model, matrix, weight)
    return True


def _set_singular_values(model: Any, matrix: Any, weight: Any) -> None:
    """Set the `singular_` and `rank_` of a `LinearRegression`, from its centred, weighted rows."""
    if sparse.issparse(matrix):  # scikit-learn has neither then
        del model.singular_, model.rank_
        return
    if model.fit_intercept:
        matrix = matrix - np.average(matrix, axis=0, weights=weight)
    if weight is not None:
        matrix = matrix * np.sqrt(np.asarray(weight, dtype=np.float64))[:, None]
    cutoff = model.tol if LEAST_SQUARES_HEEDS_TOL else EPS * max(matrix.shape)
    model.singular_ = _singular_values(matrix)
    rank = np.count_nonzero(model.singular_ > cutoff * model.singular_[0])
    model.rank_ = type(model.rank_)(rank)


def _singular_values(matrix: FloatArray) -> FloatArray:
    """Return the singular values, largest first. The Gram matrix is the quick way to them."""
    if matrix.shape[0] > matrix.shape[1]:
        eigenvalues = np.linalg.eigvalsh(matrix.T @ matrix)[::-1]
        if eigenvalues[-1] > _MIN_EIGENVALUE * eigenvalues[0]:
            return np.sqrt(eigenvalues)
    return linalg.svdvals(matrix, check_finite=False)
