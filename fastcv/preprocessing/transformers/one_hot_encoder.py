"""`OneHotEncoder`."""

from __future__ import annotations

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from fastcv.arrays import IntArray
from fastcv.preprocessing.sketch import Sketch
from fastcv.preprocessing.transformers.base_encoder import EncoderSpec


class OneHotEncoderSpec(EncoderSpec):
    """Gives each category an indicator column, except for any that `drop` names."""

    kinds = ("sklearn.OneHotEncoder",)
    parameters = ("categories", "drop", "handle_unknown", "sparse_output", "feature_name_combiner")
    compared_parameters = ("categories", "drop")

    def converged(self, *, dense: bool) -> dict[str, Any]:
        """Return the parameters for a refit: dense output, if that is asked for."""
        if dense:
            return {"sparse_output": False}
        return {}

    def code_widths(self, fitted: BaseEstimator) -> IntArray:
        widths = np.array([len(categories) for categories in fitted.categories_])
        if fitted.drop_idx_ is not None:
            drops_one = np.array([dropped is not None for dropped in fitted.drop_idx_])
            widths[drops_one] -= 1
        return widths

    @property
    def drops_absent_categories(self) -> bool:
        ignores_unknown = self.estimator.handle_unknown in ("ignore", "infrequent_if_exist")
        return ignores_unknown and self.estimator.drop is None

    def sketch_output(self, sketch: Sketch) -> Sketch | None:
        """Predict the output's width and density, or return None if the categories are unknown."""
        if isinstance(self.estimator.categories, str):
            n_categories = sketch.count_levels()
        else:
            n_categories = [len(categories) for categories in self.estimator.categories]
        if n_categories is None:
            return None
        width = sum(n_categories) - self._count_dropped(n_categories)
        if not self.estimator.sparse_output:
            return Sketch(sketch.n_rows, width)
        density = min(1.0, sketch.n_columns / max(1, width))
        return Sketch(sketch.n_rows, width, is_sparse=True, density=density)

    def _count_dropped(self, n_categories: list[int]) -> int:
        """Return how many columns `drop` takes out, given each input's number of categories."""
        drop = self.estimator.drop
        if drop is None:
            return 0
        if isinstance(drop, str) and drop == "if_binary":
            return n_categories.count(2)
        return len(n_categories)
