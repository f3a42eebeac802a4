"""The objective that every fold minimises.

    Σ_j c_fj loss(z_j·β, y_j) + l1 |β|₁ + ½ l2 |β|²

z_j is row j, followed by a constant for the intercept, and c_fj is its weight in fold f.
"""

from __future__ import annotations

from dataclasses import dataclass

from fastcv.arrays import FloatArray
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
