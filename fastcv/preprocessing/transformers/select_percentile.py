"""`SelectPercentile`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from fastcv.arrays import IntArray
from fastcv.preprocessing.sketch import Sketch
from fastcv.preprocessing.transformers.base_selector import SelectorSpec

if TYPE_CHECKING:
    from fastcv.preprocessing.maps.columns import FoldColumns

# A percentile whose rank is this little below a whole number may be rounded up to that score.
_RANK_ROUNDING = 1e-9


class SelectPercentileSpec(SelectorSpec):
    """Keeps a percentage of the columns: those with the best F-scores."""

    kinds = ("sklearn.SelectPercentile",)
    parameters = ("score_func", "percentile")

    def count_kept(self, columns: FoldColumns, n_inputs: IntArray) -> IntArray:
        """Count the scores above the (100 − `percentile`)-th percentile of each fold's scores.

        A fold in which rounding could change the count is marked doubtful, to be refitted.
        """
        percentile = self.estimator.percentile
        if percentile == 100:
            return n_inputs
        cutoff_rank = (n_inputs - 1) * ((100 - percentile) / 100)
        columns.doubtful |= cutoff_rank % 1 > 1 - _RANK_ROUNDING
        return n_inputs - 1 - cutoff_rank.astype(np.int64)

    def sketch_output(self, sketch: Sketch) -> Sketch:
        percentile = self.estimator.percentile
        if percentile == 100:
            return sketch
        return sketch.with_new_columns(math.ceil((sketch.n_columns - 1) * percentile / 100))
