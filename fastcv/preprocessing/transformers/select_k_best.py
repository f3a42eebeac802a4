"""`SelectKBest`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fastcv.arrays import IntArray
from fastcv.errors import warn
from fastcv.preprocessing.maps.trace import Trace, TracedTable
from fastcv.preprocessing.sketch import Sketch
from fastcv.preprocessing.transformers.base_selector import SelectorSpec

if TYPE_CHECKING:
    from fastcv.preprocessing.maps.columns import FoldColumns


class SelectKBestSpec(SelectorSpec):
    """Keeps the `k` columns with the best F-scores."""

    kinds = ("sklearn.SelectKBest",)
    parameters = ("score_func", "k")
    path = "k"

    def lower_to_map(self, table: TracedTable, trace: Trace) -> TracedTable:
        """Record the selection, and warn as scikit-learn does of each `k` that is too large."""
        table = super().lower_to_map(table, trace)
        n_inputs = len(table.output_ids)
        for k in dict.fromkeys(self.step.counts or [self.estimator.k]):
            if k != "all" and int(k) > n_inputs:
                warn(
                    f"k={k} is greater than n_features={n_inputs}. "
                    "All the features will be returned."
                )
        return table

    def count_kept(self, columns: FoldColumns, n_inputs: IntArray) -> IntArray:
        """Return how many columns each fold keeps: the candidate's `k`, or all if it has fewer."""
        k = self.path_value(columns)
        if k == "all":
            return n_inputs
        return np.minimum(n_inputs, k)

    def sketch_output(self, sketch: Sketch) -> Sketch:
        k = max(self.step.counts, default=self.estimator.k)
        if k == "all":
            return sketch
        return sketch.with_new_columns(min(int(k), sketch.n_columns))
