"""Turns X into the one matrix that an engine reads for all folds."""

from __future__ import annotations

import mmap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import _safe_indexing, check_array

from fastcv.arrays import BoolArray, FloatArray, IntArray
from fastcv.blocks.rows import Rows, Sums
from fastcv.blocks.workers import Workers
from fastcv.engines.contract import Batch, Status
from fastcv.errors import Declined
from fastcv.folds.folds import Folds
from fastcv.recipes.recipe import Recipe, Scaler, kind_of
from fastcv.recipes.scalers import ENCODER, SCALERS
from fastcv.runner.chunked import is_chunked
from fastcv.runner.request import in_double_precision


@dataclass(frozen=True)
class Encoded:
    rows: Rows
    recipe: Recipe
    """With the columns of X that each of its scalers acts on."""
    doubtful: BoolArray | None = None
    """(folds,): where a fold's own encoder would give the model another problem."""

    def vouched(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        for batch in batches:
            if self.doubtful is not None:
                solved = batch.status == Status.SOLVED
                batch.status[solved & self.doubtful[batch.folds]] = Status.RESCUE
            yield batch


def encode(X: Any, recipe: Recipe, folds: Folds, workers: Workers) -> Encoded:
    scaler = recipe.scaler
    if scaler is None or scaler.encoding is None:
        try:
            return Encoded(_read(X, recipe, workers), recipe)
        except (TypeError, ValueError) as error:
            if folds.complementary:
                raise
            # These folds may never touch the bad rows.
            raise Declined(str(error)) from error
    _check_sparse(X, recipe)
    X, step = in_double_precision(X), _without_scalers(scaler.encoding.estimator)
    try:
        matrix = _as_matrix(step.fit_transform(X))
    except Exception as error:  # the refits will meet it again, and report it as usual
        raise Declined(f"{scaler.encoding.name} failed: {error}") from error
    # A category that a fold lacks is a column of zeros, which only a penalty gives no coefficient.
    penalised = all(model.penalised for model in recipe.models)
    fitted_on = folds if scaler.folds is None else scaler.folds
    doubtful = np.zeros(len(folds), dtype=bool)
    for encoder, columns in _encoders(step, X):
        ignores = encoder.handle_unknown in ("ignore", "infrequent_if_exist")
        harmless = ignores and encoder.drop is None
        if isinstance(encoder.categories, str) and not (harmless and penalised):
            for codes, count in _codes(encoder, columns):
                doubtful |= ~fitted_on.trains_on_all(codes, count)
    return Encoded(Rows(matrix, workers), replace(recipe, scaler=_placed(scaler, step)), doubtful)


def _read(X: Any, recipe: Recipe, workers: Workers) -> Rows:
    """A memory map or Dask array stays as it is. Anything else is converted once, not per pass."""
    rows: Rows
    if is_chunked(X):
        from fastcv.blocks.chunks import ChunkedRows

        rows = ChunkedRows(X, workers)
    elif recipe.models[0].streams and _is_mapped(X):
        rows = Rows(np.asarray(X), workers)
    elif sparse.issparse(matrix := _as_matrix(X, ensure_all_finite=False)):
        return Rows(checked(matrix, recipe), workers)
    else:
        rows = Rows(matrix, workers)
    rows.sum(_check_finite, [], cost=8 * rows.n_columns)
    return rows


def _is_mapped(X: Any) -> bool:
    """Whether X is a matrix of numbers in a mapped file, or a view of one."""
    if type(X) not in (np.ndarray, np.memmap) or X.ndim != 2 or X.dtype.kind not in "biuf":
        return False
    owner = X
    while isinstance(owner, np.ndarray):
        owner = owner.base
    return X.size > 0 and isinstance(getattr(owner, "obj", owner), mmap.mmap)


def _check_finite(X: FloatArray) -> Sums:
    if not np.isfinite(X.sum()):
        check_array(X, input_name="X")
    return ()


def checked(X: Any, recipe: Recipe) -> Any:
    """What reaches the recipe's scaler, as a matrix of finite float64."""
    matrix = _as_matrix(X)
    _check_sparse(matrix, recipe)
    return matrix


def _check_sparse(X: Any, recipe: Recipe) -> None:
    if not sparse.issparse(X):
        return
    if not recipe.models[0].takes_sparse:
        raise Declined("X is sparse, and only logistic regression is fast on sparse data")
    if recipe.scaler is not None and recipe.scaler.shifts:
        raise Declined("X is sparse, and scikit-learn refuses to shift sparse columns")


def _as_matrix(X: Any, **options: Any) -> Any:
    return check_array(X, "csr", dtype=np.float64, order="C", input_name="X", **options)


def _without_scalers(step: Any) -> Any:
    def unscaled(inner: Any) -> Any:
        return "passthrough" if kind_of(inner) in SCALERS else inner

    step = clone(step)
    if kind_of(step) == ENCODER:
        return step
    entries = [(name, unscaled(inner), columns) for name, inner, columns in step.transformers]
    return step.set_params(
        transformers=entries, remainder=unscaled(step.remainder), n_jobs=None, verbose=False
    )


def _placed(scaler: Scaler, fitted: Any) -> Scaler:
    parts = (replace(part, columns=fitted.output_indices_[part.name]) for part in scaler.parts)
    used = tuple(part for part in parts if part.columns.stop > part.columns.start)
    return replace(scaler, parts=used, scales=bool(used))


def _encoders(fitted: Any, X: Any) -> list[tuple[Any, Any]]:
    """Each encoder that has columns, and those columns of X."""
    if kind_of(fitted) == ENCODER:
        return [(fitted, X)]
    table = np.asarray(X, dtype=object) if isinstance(X, list) else X
    return [
        (inner, _safe_indexing(table, columns, axis=1))
        for _, inner, columns in fitted.transformers_
        if hasattr(inner, "categories_")
    ]


def _codes(encoder: Any, columns: Any) -> Iterator[tuple[IntArray, int]]:
    """For each encoded column, the number of each row's category, and how many there are."""
    complete = clone(encoder).set_params(drop=None, sparse_output=True)
    ones = complete.set_output(transform="default").fit_transform(columns)
    positions, first = ones.indices.reshape(ones.shape[0], -1).astype(np.int64), 0
    for position, categories in zip(positions.T, complete.categories_, strict=True):
        yield position - first, len(categories)
        first += len(categories)
