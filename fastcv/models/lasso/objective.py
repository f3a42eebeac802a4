"""The objective that every fold minimises.

    Σ_j c_fj loss(z_j·β, y_j) + l1 Σ_k s_fk |β_k| + ½ l2 Σ_k (s_fk β_k)²

z_j is row j, followed by a constant for the intercept, and c_fj is its weight in fold f. s_fk
is what that fold's scaler divides column k by, or 1.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from fastcv.arrays import FloatArray, IntArray
from fastcv.fold_stats.scales import FoldScales
from fastcv.models.class_weights import FoldWeights


@dataclass(frozen=True)
class ElasticNetObjective:
    """The objectives of all folds and candidates, for one target."""

    loss: int
    """`SQUARED`, `LOGISTIC` or `HINGE`, of `kernels/newton.py`."""
    target: FloatArray
    """(rows,): y, which is ±1 for a classifier."""
    weights: FoldWeights
    penalties: FloatArray
    """(candidates, 2): l1 and l2."""
    intercept_scaling: float
    """The value of the constant column that stands for the intercept, or 0 if there is none."""
    free_intercept: bool
    """Whether there is an intercept that is not penalised."""
    rtol: float
    by_mean: bool = False
    """Whether the penalties are against the mean loss, and so multiply the fold's total weight."""
    scales: FoldScales | None = None

    @property
    def path(self) -> IntArray:
        """The candidates from the strongest penalty to the weakest. Each starts the next."""
        l1, l2 = self.penalties.T
        return np.lexsort((-l2, -l1))

    def scales_of(self, chosen: IntArray, n_columns: int) -> FloatArray:
        """Return s for the chosen folds, (chosen or 1, columns)."""
        if self.scales is None:
            return np.ones((1, n_columns))
        return np.ascontiguousarray(np.sqrt(self.scales.of(chosen)))
