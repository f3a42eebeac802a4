"""A linear model's coefficients, and the names of the columns that they are of."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from fastcv.arrays import FloatArray
from fastcv.devices import on_host
from fastcv.preprocessing.parameters import kind_of


def steps_of(model: Any) -> list[Any]:
    """The transformers and then the model, with pipelines, searches and thresholds opened."""
    if hasattr(model, "steps"):
        listed = (step for _, step in model.steps if step is not None and step != "passthrough")
        return [one for step in listed if not _samples(step) for one in steps_of(step)]
    if kind_of(model) == "sklearn.FixedThresholdClassifier" or hasattr(model, "best_estimator_"):
        fitted = getattr(model, "best_estimator_", getattr(model, "estimator_", None))
        return steps_of(model.estimator if fitted is None else fitted)
    return [model]


def _samples(step: Any) -> bool:
    return hasattr(step, "fit_resample")


def _has_none(model: Any) -> ValueError:
    return ValueError(
        f"coefficients=True needs a linear model as the final step, and {type(model).__name__} "
        "has no coefficients" + "; kernel='linear' has" * hasattr(type(model), "coef_")
    )


def require_coefficients(model: Any) -> None:
    """Before any fit, only the documentation of scikit-learn's and fastcv's classes can tell."""
    last = steps_of(model)[-1]
    known = (k for k in type(last).__mro__ if k.__module__.startswith(("sklearn.", "fastcv.")))
    lists = [k.__doc__ for k in known if "Attributes\n" in (k.__doc__ or "")]
    lacks = lists and not re.search(r"\b(coef|pls)_ :", str(lists[0]))
    if lacks or (lists and getattr(last, "kernel", "linear") != "linear"):
        raise _has_none(last)


def column_names(X: Any) -> list[str]:
    width = (getattr(X, "shape", None) or np.shape(X[:1]))[1:]
    return [*map(str, X.columns)] if hasattr(X, "columns") else _numbered(sum(width))


def _numbered(count: int) -> list[str]:
    return [f"x{k}" for k in range(count)]


def names_after(steps: Sequence[Any], names: list[str], width: int) -> list[str]:
    """Behind fitted steps that give this many columns. One that names none keeps the last names."""
    for step in steps:
        with suppress(AttributeError, ValueError):
            names = [*map(str, step.get_feature_names_out(names or None))]
    return names if len(names) == width else _numbered(width)


def coefficients_of(fitted: Any, X: Any) -> tuple[list[str], FloatArray]:
    """The names, and (outputs, columns)."""
    *steps, last = steps_of(fitted)
    if (coefs := getattr(getattr(last, "pls_", last), "coef_", None)) is None:
        raise _has_none(last)
    coefs = np.atleast_2d(coefs.toarray() if sparse.issparse(coefs) else on_host(coefs))
    return names_after(steps, column_names(X), coefs.shape[1]), coefs
