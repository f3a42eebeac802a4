"""`OrdinalEncoder`."""

from __future__ import annotations

import numpy as np
from sklearn.base import BaseEstimator

from fastcv.arrays import IntArray
from fastcv.preprocessing.sketch import Sketch
from fastcv.preprocessing.transformers.base_encoder import EncoderSpec


class OrdinalEncoderSpec(EncoderSpec):
    """Numbers each column's categories. A fold that lacks one would number the rest differently."""

    kinds = ("sklearn.OrdinalEncoder",)
    parameters = ("categories", "handle_unknown", "unknown_value", "encoded_missing_value")
    compared_parameters = ("categories",)

    def code_widths(self, fitted: BaseEstimator) -> IntArray:
        return np.ones(len(fitted.categories_), dtype=np.int64)

    def sketch_output(self, sketch: Sketch) -> Sketch:
        return sketch
