"""Runs the stages that no engine models: row-wise ones once, and opaque ones in each fold."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone

from fastcv.arrays import IntArray, indices
from fastcv.blocks.memory import require_memory
from fastcv.errors import Declined, declining, warn
from fastcv.preprocessing.in_place import safe_for, safe_params_for
from fastcv.preprocessing.matrix import as_matrix
from fastcv.preprocessing.parameters import kind_of
from fastcv.preprocessing.pipelines import Step
from fastcv.preprocessing.stages import Opaque, RowwiseStage, Stage, having
from fastcv.tables import count_rows, cut_params, in_double_precision, narrowest_float, take_rows

# About how many rows a step that is declared row-wise is tried on.
_TRIAL_ROWS = 32


def apply_rowwise(stages: Sequence[Stage], X: Any, n_as_given: int) -> Any:
    """X after the row-wise stages, of which the first `n_as_given` see its own types."""
    for position, stage in enumerate(having(RowwiseStage, stages)):
        X = _apply(stage.step, X) if position < n_as_given else apply_one(stage.step, X)
    return X


def apply_one(step: Step, X: Any) -> Any:
    """A row-wise step, in float64."""
    return _apply(step, in_double_precision(X))


def _apply(step: Step, X: Any) -> Any:
    declared = kind_of(step.estimator) == "fastcv.Rowwise"
    with declining(f"{step.title} failed"):
        return _apply_declared(step, X) if declared else _apply_known(step, X)


def elementwise_function(estimator: Any) -> Any:
    """The function of a step that only applies one of NumPy's to each cell, such as `log1p`."""
    inner = estimator.step if kind_of(estimator) == "fastcv.Rowwise" else estimator
    if kind_of(inner) != "sklearn.FunctionTransformer" or inner.kw_args:
        return None
    function = np.positive if inner.func is None else inner.func
    is_ufunc = isinstance(function, np.ufunc)
    return function if is_ufunc and (function.nin, function.nout) == (1, 1) else None


def _apply_known(step: Step, X: Any) -> Any:
    transformer = clone(step.estimator)
    if "copy" in vars(transformer):
        transformer.set_params(copy=True)
    transformer.fit(X)
    if (width := getattr(transformer, "n_output_features_", 0)) and not sparse.issparse(X):
        require_memory(8.0 * len(X) * width, f"the {width:,} columns of {step.name}")
    return transformer.transform(X)


def _apply_declared(step: Step, X: Any) -> Any:
    """Apply a step that the user calls row-wise, and try that claim on a few rows."""
    n_rows = count_rows(X)
    sample = indices(n_rows)[:: max(2, n_rows // _TRIAL_ROWS)]
    few = clone(step.estimator).fit_transform(take_rows(X, sample))
    whole = clone(step.estimator).fit_transform(safe_for(step.estimator, X))
    alone, together = (
        part.toarray() if sparse.issparse(part) else np.asarray(part)
        for part in (few, take_rows(whole, sample))
    )
    # Among other rows a sum may be taken in another order, which costs a third of the digits.
    rounding = np.finfo(narrowest_float(X) or narrowest_float(whole) or np.float64).eps ** 0.64
    if alone.shape == together.shape and (
        alone.dtype.kind not in "biuf"
        or np.allclose(alone, together, 0, rounding * np.abs(np.nan_to_num(alone)).max(), True)
    ):
        return whole
    reason = "a step wrapped in rowwise() gives a row other values among other rows"
    warn(f"Each fold is refitted, as {reason}.")
    raise Declined(reason)


def fit_opaque(
    stages: Sequence[Stage],
    X: Any,
    y: Any,
    train: IntArray,
    asked: Sequence[IntArray],
    n_as_given: int,
) -> list[Any]:
    """The transformed training rows, and then each list of `asked` rows.

    The first `n_as_given` opaque stages see X's own types.
    """
    parts = [take_rows(X, rows) for rows in (train, *asked)]
    if isinstance(X, list | tuple):  # a fold's list holds the caller's own rows
        estimators = [stage.step.estimator for stage in stages]
        parts = [safe_for(estimators, part) for part in parts]
    with declining("a pipeline step failed"):
        for position, step in enumerate(stage.step for stage in having(Opaque, stages)):
            if position >= n_as_given:
                parts = [in_double_precision(part) for part in parts]
            params = cut_params(step.fit_params, count_rows(X), train)
            params = safe_params_for(step.estimator, params)
            parts = fit_step(clone(step.estimator), take_rows(y, train), params, *parts)
    return parts


def stack_rows(parts: Sequence[Any]) -> Any:
    """One matrix of float64, with these parts under each other."""
    with declining("a pipeline step failed"):
        parts = [as_matrix(part) for part in parts]
    return sparse.vstack(parts, format="csr") if sparse.issparse(parts[0]) else np.vstack(parts)


def fit_step(transformer: Any, y: Any, params: Any, X: Any, *others: Any) -> list[Any]:
    """X and the others after a step that is fitted on X, as in a pipeline."""
    if hasattr(transformer, "fit_transform"):
        X = transformer.fit_transform(X, y, **params)
    else:
        X = transformer.fit(X, y, **params).transform(X)
    return [X, *map(transformer.transform, others)]
