"""`PolynomialFeatures`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import clone

from fastcv.blocks.memory import require_memory
from fastcv.preprocessing.sketch import Sketch
from fastcv.preprocessing.transformers.base_rowwise import RowwiseSpec

_BYTES_PER_ENTRY = 8.0


class PolynomialFeaturesSpec(RowwiseSpec):
    """Gives the products of each row's values, up to some degree."""

    kinds = ("sklearn.PolynomialFeatures",)

    def fit_transform(self, X: Any) -> Any:
        """Return the products. Raises `MemoryError` beforehand if they would not fit in memory."""
        fitted = clone(self.estimator).fit(X)
        width = fitted.n_output_features_
        if width and not sparse.issparse(X):
            what = f"the {width:,} columns of {self.step.name}"
            require_memory(_BYTES_PER_ENTRY * len(X) * width, what)
        return fitted.transform(X)

    def sketch_output(self, sketch: Sketch) -> Sketch:
        fitted = clone(self.estimator).fit(np.zeros((1, sketch.n_columns)))
        return sketch.with_new_columns(fitted.n_output_features_)
