"""Runs the stages that no engine models: row-wise ones once, and opaque ones in each fold.

A *stage* is a pipeline step as fastcv has read it. A *row-wise* one learns nothing from the rows,
and an *opaque* one is fitted by scikit-learn. X's *own types* are its dtypes as given.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone

from fastcv.arrays import IntArray
from fastcv.errors import declining
from fastcv.preprocessing.in_place import safe_for, safe_params_for
from fastcv.preprocessing.matrix import as_matrix
from fastcv.preprocessing.stages import Opaque, RowwiseStage, Stage, having
from fastcv.preprocessing.transformers.base_rowwise import RowwiseSpec
from fastcv.preprocessing.transformers.registry import spec_of
from fastcv.tables import count_rows, cut_params, in_double_precision, take_rows


def apply_rowwise(stages: Sequence[Stage], X: Any, n_as_given: int) -> Any:
    """Return X after the row-wise stages. Raises `Declined` if one of them fails.

    The first `n_as_given` of them see X's own types, and the rest see float64.
    """
    for position, stage in enumerate(having(RowwiseStage, stages)):
        if position >= n_as_given:
            X = in_double_precision(X)
        spec = spec_of(stage.step)
        assert isinstance(spec, RowwiseSpec)
        X = spec.apply(X)
    return X


def fit_opaque(
    stages: Sequence[Stage],
    X: Any,
    y: Any,
    train: IntArray,
    asked: Sequence[IntArray],
    n_as_given: int,
) -> list[Any]:
    """Fit the opaque stages on one fold's training rows. Raises `Declined` if one of them fails.

    An engine then solves the model on the result. Return the transformed training rows, and then
    the transformed rows of each list in `asked`. The first `n_as_given` opaque stages see X's own
    types, and the rest see float64.
    """
    tables = [take_rows(X, rows) for rows in (train, *asked)]
    if isinstance(X, list | tuple):  # a fold's list holds the caller's own rows, and not copies
        estimators = [stage.step.estimator for stage in stages]
        tables = [safe_for(estimators, table) for table in tables]
    with declining("a pipeline step failed"):
        for position, stage in enumerate(having(Opaque, stages)):
            step = stage.step
            if position >= n_as_given:
                tables = [in_double_precision(table) for table in tables]
            fit_params = cut_params(step.fit_params, count_rows(X), train)
            fit_params = safe_params_for(step.estimator, fit_params)
            tables = fit_step(clone(step.estimator), take_rows(y, train), fit_params, *tables)
    return tables


def stack_rows(parts: Sequence[Any]) -> Any:
    """Return one matrix of float64 with these tables under each other, sparse if they are."""
    with declining("a pipeline step failed"):
        matrices = [as_matrix(part) for part in parts]
    if not sparse.issparse(matrices[0]):
        return np.vstack(matrices)
    stacked = sparse.vstack(matrices, format="csr")
    if stacked.has_sorted_indices:
        return stacked
    # Each run of an engine would sort a copy, and by a slower method than this.
    return stacked.tocsc().tocsr()


def fit_step(
    transformer: BaseEstimator, y: Any, params: Mapping[str, Any], X: Any, *others: Any
) -> list[Any]:
    """Fit a transformer on X as a pipeline would, and return X and the other tables transformed."""
    if hasattr(transformer, "fit_transform"):
        transformed = transformer.fit_transform(X, y, **params)
    else:
        transformed = transformer.fit(X, y, **params).transform(X)
    return [transformed, *map(transformer.transform, others)]
