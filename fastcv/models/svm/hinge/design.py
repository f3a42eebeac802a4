"""The squared hinge for one class, one fold and one C, on the rows z of a design.

    minimise f(β) = Σ c_i max(0, 1 − t_i z_i·β)² + ½ |β|²

z is a row of X, followed by the constant that stands for the intercept. t is ±1, and c_i is C times
the row's weight in the fold. 1 − t_i z_i·β is the row's *shortfall*, and a training row is *active*
if that is positive. f is quadratic while the same rows are active, with the Hessian
H = I + Σ curvature z zᵀ over those rows, where a row's *curvature* is 2c. H is at least I, so β is
within |∇f| of the optimum, and a row's value within |z| |∇f|.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from fastcv.arrays import FloatArray, row_norms
from fastcv.models.contract import Task

SAFETY = 0.5
"""The share of the tolerance that a bound may take. The rest is left for rounding."""


class Fit(NamedTuple):
    """The optimum of one problem."""

    coefficients: FloatArray
    """(coefficients,): β."""
    values: FloatArray
    """(rows,): z·β, for the training rows and all others."""


class Design(ABC):
    """Dense or sparse rows, and a way to minimise f on them.

    Attributes
    ----------
    Z : (rows, coefficients)
    norms : (rows,)
        The length of each row.
    """

    def __init__(self, task: Task, X: Any) -> None:
        self._task = task
        constant = np.full((X.shape[0], 1), task.models[0].intercept_scaling)
        self.Z: Any
        if sparse.issparse(X):
            self.Z = sparse.hstack([X, sparse.csr_array(constant)], format="csr")
            self.Z = sparse.csr_array(self.Z, dtype=np.float64)
            self.Z.sum_duplicates()
            self.norms: FloatArray = np.sqrt(self.Z.power(2) @ np.ones(self.Z.shape[1]))
        else:
            self.Z = np.hstack([X, constant], dtype=np.float64)
            self.norms = row_norms(self.Z)

    @abstractmethod
    def minimise(self, target: FloatArray, row_costs: FloatArray, start: FloatArray) -> Fit | None:
        """Return the optimum for these t and c, both (rows,), or None if it can't be vouched for.

        Every row's value is within the task's tolerance.
        """
