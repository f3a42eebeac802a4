"""Reads `LinearRegression`, `Ridge` and `RidgeClassifier`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcv.errors import Declined
from fastcv.recipes.recipe import Model, check_parameters, sklearn_is_at_least

# `Ridge(alpha=0)` factors the Gram matrix, and gives rounding noise beyond this ratio of
# singular values.
_GRAM_CUTOFF = 1e-7


@dataclass(frozen=True)
class Ridge(Model):
    """Minimises Σ weight · residual² + alpha |coef|². A classifier's targets are ±1."""

    engine = "ridge"
    path = ("alpha",)
    independent_targets = joins_folds = streams = True

    alpha: float
    intercept: bool
    cutoff: float | None = None
    """With alpha = 0: singular values under this part of the largest count as zero. None stands
    for the machine epsilon times the larger side of X."""
    minimum_norm: bool = False
    """Whether scikit-learn then drops them, as `LinearRegression` does, and does not just fail."""

    @property
    def penalised(self) -> bool:
        return self.alpha > 0

    @property
    def flattens_one_target(self) -> bool:
        return not self.minimum_norm


def read_linear_regression(estimator: Any) -> Ridge:
    check_parameters(estimator, {"fit_intercept", "copy_X", "tol", "n_jobs"})
    # Before scikit-learn 1.9, `tol` applied to sparse data alone.
    cutoff = estimator.tol if sklearn_is_at_least(1, 9) else None
    return Ridge(0.0, estimator.fit_intercept, cutoff, minimum_norm=True)


def read_ridge(estimator: Any) -> Ridge:
    direct = {"alpha", "fit_intercept", "copy_X", "solver", "max_iter", "tol", "random_state"}
    check_parameters(estimator, direct)
    if estimator.solver not in ("auto", "cholesky", "svd"):
        raise Declined(f"solver={estimator.solver!r} stops short of the optimum; 'auto' is fast")
    if np.ndim(estimator.alpha) > 0:
        raise Declined("the ridge engine takes one alpha for all targets")
    return Ridge(float(estimator.alpha), estimator.fit_intercept, _GRAM_CUTOFF)
