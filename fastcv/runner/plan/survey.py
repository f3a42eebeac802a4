"""Finds the shape of the matrix that a group's model would get, without loading Numba."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from fastcv.models.family import Feature, Job, Recipe
from fastcv.models.recipes import obstacle
from fastcv.preprocessing.in_place import safe_for
from fastcv.preprocessing.output_shape import output_shape
from fastcv.preprocessing.stages import Mapped, Opaque, RowwiseStage, Sampler, Scaler, Stage
from fastcv.preprocessing.text.substitution import stages_with_shared_counts
from fastcv.runner.plan.groups import Group
from fastcv.runner.plan.request import Request, with_params
from fastcv.warning_filters import ignoring

# Enough to find most columns in which one value in a hundred is missing.
_SAMPLED_ROWS = 200

# Rows with at most this share of entries that aren't zero are taken for sparse, as counts of words
# are. On tf-idf, conjugate gradients overtake a factored Hessian at a tenth of the usual width.
_SPARSE_SHARE = 0.1
_SPARSE_SIZE_FACTOR = 10


@dataclass(frozen=True)
class ModelInput:
    """The matrix that reaches a model, as far as its cost depends on it."""

    n_columns: int
    n_source_columns: int
    """Before any step selects columns or mixes them into components."""
    is_sparse: bool
    matrix: Any = None
    """Its numbers, before any scaler, if they are at hand."""
    is_measured: bool = False
    """Whether the steps were fitted to find it. Otherwise it is a prediction."""
    n_code_columns: int = 0
    """How many of its columns are predicted to be an encoder's, which no later step changes."""


def predict_model_input(X: Any, group: Group) -> ModelInput:
    """Return the model's input as predicted from the steps' parameters. Nothing is fitted.

    Where the steps don't tell, they are taken to keep X's shape.
    """
    shape: tuple[int, ...] = getattr(X, "shape", ())
    n_columns = shape[1] if len(shape) == 2 else 1
    stages = group.recipe.stages
    if not any(isinstance(stage, Mapped | Opaque | RowwiseStage) for stage in stages):
        matrix = X if _is_numeric_matrix(X) else None
        return ModelInput(n_columns, n_columns, sparse.issparse(X), matrix)
    predicted = output_shape(stages, X)
    if predicted is None:
        return ModelInput(n_columns, n_columns, sparse.issparse(X))
    n_source_columns = max(n_columns, predicted.n_columns)
    return ModelInput(
        predicted.n_columns,
        n_source_columns,
        predicted.is_sparse,
        n_code_columns=predicted.n_code_columns,
    )


def count_incomplete_columns(X: Any) -> int:
    """Return how many columns of a dense X have a missing value in a sample of its rows."""
    if not (isinstance(X, np.ndarray) or hasattr(X, "iloc")) or X.ndim != 2:
        return 0
    stride = 1 + len(X) // _SAMPLED_ROWS
    if isinstance(X, np.ndarray):
        if X.dtype.kind != "f":
            return 0
        is_missing = np.isnan(X[::stride])
    else:
        is_missing = X.iloc[::stride].isna().to_numpy()
    return int(np.count_nonzero(is_missing.any(axis=0)))


def count_text_columns(X: Any) -> int:
    """Return how many columns of an array or a pandas frame hold text, or other objects."""
    if not (isinstance(X, np.ndarray) or hasattr(X, "iloc")) or X.ndim != 2:
        return 0
    dtypes = [X.dtype] * X.shape[1] if isinstance(X, np.ndarray) else X.dtypes
    return sum(dtype.kind in "OSU" for dtype in dtypes)


def measure_model_input(request: Request, group: Group, X: Any) -> ModelInput | None:
    """Return the model's input after the steps are fitted on all rows of X.

    Returns None if the engine would decline that input. The estimator is then refitted as it was
    given, so converged refits, which give other numbers, must not take the engine's place.
    """
    recipe = group.recipe
    with ignoring(), suppress(Exception):
        matrix = X
        if any(isinstance(stage, Mapped | RowwiseStage) for stage in recipe.stages):
            matrix = _fit_steps(recipe.stages, X, request.y)
            recipe = replace(recipe, stages=[])
        if_sparse = Feature.SPARSE if sparse.issparse(X) else Feature.SPARSE_CODES
        return _if_engine_takes(matrix, recipe, group, if_sparse, n_columns_of_X=X.shape[1])
    return None


def measure_text_input(request: Request, group: Group, X: Any) -> ModelInput | None:
    """Return `measure_model_input` of a group whose vectorisers work from shared counts.

    Warnings are let through: the texts stay counted, so no fold would repeat the analyser's.
    """
    fitted = [stage for stage in group.recipe.stages if not isinstance(stage, Scaler)]
    with suppress(Exception):
        stages = stages_with_shared_counts(fitted, request.text_counts)
        matrix = _fit_steps(stages, X, request.y)
        return _if_engine_takes(matrix, group.recipe, group, Feature.SPARSE, n_columns_of_X=1)
    return None


def _if_engine_takes(
    matrix: Any, recipe: Recipe, group: Group, if_sparse: Feature, n_columns_of_X: int
) -> ModelInput | None:
    """Return the matrix as a model's input, or None if the recipe's engine would decline it."""
    n_rows, n_columns = matrix.shape
    is_sparse = sparse.issparse(matrix)
    values = matrix.data if is_sparse else np.asarray(matrix, dtype=np.float64)
    job = Job(
        features=[if_sparse] if is_sparse else [],
        n_rows=n_rows,
        n_classes=group.target.n_classes,
        n_columns=n_columns,
        X=matrix,
    )
    if not np.isfinite(values.sum()) or obstacle(recipe, job):
        return None
    n_source_columns = max(n_columns, n_columns_of_X)
    numbers = matrix if is_sparse else values
    return ModelInput(n_columns, n_source_columns, is_sparse, numbers, is_measured=True)


def _fit_steps(stages: Sequence[Stage], X: Any, y: Any) -> Any:
    """Return X after copies of these steps, apart from samplers, are fitted on all of it."""
    for stage in stages:
        if not isinstance(stage, Sampler):
            step = with_params(stage.step.estimator, {})
            X = step.fit_transform(safe_for(step, X), safe_for(step, y))
    return X


def _is_numeric_matrix(X: Any) -> bool:
    """Return whether X is a NumPy, SciPy or pandas matrix of plain numbers."""
    if isinstance(X, np.ndarray) or sparse.issparse(X):
        return X.ndim == 2 and X.dtype.kind in "biuf"
    if hasattr(X, "iloc") and X.ndim == 2:
        return all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in X.dtypes)
    return False


def size_for_sparse_refits(X: Any, n_coefficients: int) -> int:
    """Return the number of coefficients, raised if X is too sparse for a Hessian to pay."""
    n_filled = X.nnz if sparse.issparse(X) else np.count_nonzero(X)
    if n_filled > _SPARSE_SHARE * X.shape[0] * X.shape[1]:
        return n_coefficients
    return _SPARSE_SIZE_FACTOR * n_coefficients
