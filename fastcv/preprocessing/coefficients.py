"""A fitted linear model's coefficients, and the names of the columns that they belong to."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from fastcv.arrays import FloatArray
from fastcv.devices import on_host
from fastcv.preprocessing.pipelines import steps_of


def require_coefficients(model: BaseEstimator) -> None:
    """Raise `ValueError` if the final step is known to have no coefficients once it is fitted.

    Before any fit, only the list of attributes in the documentation of scikit-learn's and fastcv's
    classes can tell. Any other class passes. This lets `coefficients=True` fail early.
    """
    final_step = steps_of(model)[-1]
    documentation = _documented_attributes(type(final_step))
    if documentation is None:
        return
    lists_coefficients = re.search(r"\b(coef|pls)_ :", documentation)
    if not lists_coefficients or getattr(final_step, "kernel", "linear") != "linear":
        raise _no_coefficients_error(final_step)


def _documented_attributes(estimator_class: type) -> str | None:
    """Return the docstring of the nearest scikit-learn or fastcv ancestor that lists attributes."""
    for ancestor in estimator_class.__mro__:
        is_known = ancestor.__module__.startswith(("sklearn.", "fastcv."))
        if is_known and "Attributes\n" in (ancestor.__doc__ or ""):
            return ancestor.__doc__
    return None


def _no_coefficients_error(model: BaseEstimator) -> ValueError:
    """Return the error for a final step that has no coefficients."""
    message = (
        f"coefficients=True needs a linear model as the final step, and {type(model).__name__} "
        "has no coefficients"
    )
    if hasattr(type(model), "coef_"):  # as a property, which an SVM has for one kernel only
        message += "; kernel='linear' has"
    return ValueError(message)


def column_names(X: Any) -> list[str]:
    """Return a frame's own names, or else "x0", "x1" and so on. A flat X has no columns."""
    if hasattr(X, "columns"):
        return [str(name) for name in X.columns]
    shape = getattr(X, "shape", None) or np.shape(X[:1])
    return _numbered_names(sum(shape[1:]))


def _numbered_names(count: int) -> list[str]:
    """Return the names that scikit-learn gives to this many unnamed columns."""
    return [f"x{position}" for position in range(count)]


def names_after(steps: Sequence[BaseEstimator], names: list[str], width: int) -> list[str]:
    """Return the names of the `width` columns that fitted steps make of columns with these names.

    A step that can't name its output keeps its input's names. If that leaves the wrong number of
    names, the columns are numbered instead.
    """
    for step in steps:
        with suppress(AttributeError, ValueError):
            names = [str(name) for name in step.get_feature_names_out(names or None)]
    if len(names) != width:
        return _numbered_names(width)
    return names


def coefficients_of(fitted: BaseEstimator, X: Any) -> tuple[list[str], FloatArray]:
    """Return the names of the final step's columns, and its coefficients as (outputs, columns).

    X is the input of the whole estimator. Raises `ValueError` if there are no coefficients.
    """
    *transformers, final_step = steps_of(fitted)
    linear_model = getattr(final_step, "pls_", final_step)  # `PLSClassifier` wraps its regression
    coefficients = getattr(linear_model, "coef_", None)
    if coefficients is None:
        raise _no_coefficients_error(final_step)
    if sparse.issparse(coefficients):
        coefficients = coefficients.toarray()
    coefficients = np.atleast_2d(on_host(coefficients))
    return names_after(transformers, column_names(X), coefficients.shape[1]), coefficients
