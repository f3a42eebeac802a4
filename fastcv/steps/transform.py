"""Runs the stages that no engine models: row-wise ones once, and opaque ones in each fold."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone

from fastcv.arrays import IntArray, indices
from fastcv.blocks.memory import require_memory
from fastcv.errors import Declined, declining, warn
from fastcv.steps.matrix import as_matrix
from fastcv.steps.parameters import kind_of
from fastcv.steps.pipelines import Step
from fastcv.steps.stages import Opaque, Rowwise, Stage, having
from fastcv.tables import count_rows, cut_params, in_double_precision, take_rows

# About how many rows a step that is declared row-wise is tried on.
_TRIAL_ROWS = 32


def apply_rowwise(stages: Sequence[Stage], X: Any) -> Any:
    for stage in having(Rowwise, stages):
        X = apply_one(stage.step, X)
    return X


def apply_one(step: Step, X: Any) -> Any:
    declared = kind_of(step.estimator) == "fastcv.Rowwise"
    with declining(f"{step.title} failed"):
        return (_apply_declared if declared else _apply_known)(step, in_double_precision(X))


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
    whole = clone(step.estimator).fit_transform(copy.deepcopy(X))  # the step may work in place
    alone, together = (
        part.toarray() if sparse.issparse(part) else np.asarray(part)
        for part in (few, take_rows(whole, sample))
    )
    if alone.shape == together.shape and (
        alone.dtype.kind not in "biuf"
        or np.allclose(alone, together, 0, 1e-10 * np.abs(np.nan_to_num(alone)).max(), True)
    ):
        return whole
    reason = "a step wrapped in rowwise() gives a row other values among other rows"
    warn(f"Each fold is refitted, as {reason}.")
    raise Declined(reason)


def fit_opaque(
    stages: Sequence[Stage], X: Any, y: Any, train: IntArray, asked: Sequence[IntArray]
) -> Any:
    """The transformed training rows, with each list of `asked` rows under them."""
    parts = [in_double_precision(take_rows(X, rows)) for rows in (train, *asked)]
    with declining("a pipeline step failed"):
        for step in (stage.step for stage in having(Opaque, stages)):
            params = cut_params(step.fit_params, count_rows(X), train)
            parts = fit_step(clone(step.estimator), take_rows(y, train), params, *parts)
        parts = [as_matrix(part) for part in parts]
    return sparse.vstack(parts, format="csr") if sparse.issparse(parts[0]) else np.vstack(parts)


def fit_step(transformer: Any, y: Any, params: Any, X: Any, *others: Any) -> list[Any]:
    """X and the others after a step that is fitted on X, as in a pipeline."""
    if hasattr(transformer, "fit_transform"):
        X = transformer.fit_transform(X, y, **params)
    else:
        X = transformer.fit(X, y, **params).transform(X)
    return [X, *map(transformer.transform, others)]
