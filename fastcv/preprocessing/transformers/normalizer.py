"""`Normalizer`."""

from __future__ import annotations

from fastcv.preprocessing.sketch import Sketch
from fastcv.preprocessing.transformers.base_rowwise import RowwiseSpec


class NormalizerSpec(RowwiseSpec):
    """Divides each row by its norm."""

    kinds = ("sklearn.Normalizer",)

    def sketch_output(self, sketch: Sketch) -> Sketch:
        return sketch.with_new_columns(sketch.n_columns)
