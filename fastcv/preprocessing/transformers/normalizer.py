"""`Normalizer`."""

from __future__ import annotations

from typing import Any

from sklearn.base import clone

from fastcv.preprocessing.sketch import Sketch
from fastcv.preprocessing.transformers.base_rowwise import RowwiseSpec


class NormalizerSpec(RowwiseSpec):
    """Divides each row by its norm."""

    kinds = ("sklearn.Normalizer",)

    def fit_transform(self, X: Any) -> Any:
        normalizer = clone(self.estimator).set_params(copy=True)
        return normalizer.fit(X).transform(X)

    def sketch_output(self, sketch: Sketch) -> Sketch:
        return sketch.with_new_columns(sketch.n_columns)
