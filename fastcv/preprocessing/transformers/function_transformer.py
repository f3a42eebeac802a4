"""`FunctionTransformer`, if it applies one of NumPy's functions to each value.

Any other function may look at all rows, so its step is unknown unless `fastcv.rowwise` wraps it.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fastcv.preprocessing.parameters import kind_of
from fastcv.preprocessing.sketch import Sketch
from fastcv.preprocessing.transformers.base_rowwise import RowwiseSpec


class FunctionTransformerSpec(RowwiseSpec):
    """Applies a function such as `numpy.log1p` to each value."""

    kinds = ("sklearn.FunctionTransformer",)

    @classmethod
    def recognises(cls, estimator: Any) -> bool:
        return ufunc_of(estimator) is not None

    @property
    def elementwise_function(self) -> np.ufunc | None:
        return ufunc_of(self.estimator)

    def sketch_output(self, sketch: Sketch) -> Sketch:
        return sketch


def ufunc_of(estimator: Any) -> np.ufunc | None:
    """Return NumPy's function of one value, if the estimator is a `FunctionTransformer` of that."""
    if kind_of(estimator) not in FunctionTransformerSpec.kinds or estimator.kw_args:
        return None
    function = estimator.func
    if function is None:
        return np.positive  # the identity
    if isinstance(function, np.ufunc) and function.nin == 1 and function.nout == 1:
        return function
    return None
