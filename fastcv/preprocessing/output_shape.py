"""Predicts what the stages make of X, without fitting them and without loading Numba."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from scipy import sparse
from sklearn.base import clone

from fastcv.preprocessing.in_place import safe_for
from fastcv.preprocessing.mappable import count_of, effect_of, selects_by_y
from fastcv.preprocessing.stages import Opaque, Sampler, Stage, having
from fastcv.tables import is_chunked
from fastcv.warning_filters import ignoring


@dataclass(frozen=True)
class OutputShape:
    """The matrix that reaches the model. It is an estimate: a fold may have fewer columns."""

    n_columns: int
    is_sparse: bool


def output_shape(stages: Sequence[Stage], X: Any) -> OutputShape | None:
    """Return the shape that these stages give X, or None if it can't be told.

    X is the input of the first of the stages. A step on a path counts with its largest count.
    """
    if having(Opaque, stages) or is_chunked(X) or len(getattr(X, "shape", ())) != 2:
        return None
    shape = OutputShape(X.shape[1], sparse.issparse(X))
    for stage in stages:
        step = stage.step
        if isinstance(stage, Sampler) or effect_of(step.estimator) in ("scaler", "variance"):
            continue
        if counted := count_of(step.estimator):
            count = min(shape.n_columns, max(step.counts, default=counted[1]))
            shape = OutputShape(count, shape.is_sparse and selects_by_y(step))
            X = None
        elif effect_of(step.estimator) not in ("score", "components"):
            try:
                with ignoring():
                    X = clone(step.estimator).fit_transform(safe_for(step.estimator, X))
                shape = OutputShape(X.shape[1], sparse.issparse(X))
            except Exception:
                return None
    return shape
