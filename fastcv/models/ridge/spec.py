"""Reads `LinearRegression`, `Ridge` and `RidgeClassifier`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from fastcv.compat.versions import LEAST_SQUARES_HEEDS_TOL
from fastcv.errors import Declined
from fastcv.models.contract import Batch, Task
from fastcv.models.family import AS_A_PENALTY, Feature, Job, Model, unabsorbed_shift
from fastcv.preprocessing.parameters import check_parameters, kind_of

# `Ridge(alpha=0)` factors the Gram matrix, and gives rounding noise beyond this ratio of
# singular values.
_GRAM_CUTOFF = 1e-7


@dataclass(frozen=True)
class Ridge(Model):
    """Minimises Σ weight · residual² + alpha |coef|². A classifier's targets are ±1."""

    engine = "ridge"
    title = "ridge, least squares"
    is_linear = True
    kinds = ("sklearn.LinearRegression", "sklearn.Ridge", "sklearn.RidgeClassifier")
    path = ("alpha",)
    prefers_dense = True
    is_direct = True

    alpha: float = 1.0
    intercept: bool = True
    cutoff: float | None = _GRAM_CUTOFF
    """With alpha = 0: singular values under this part of the largest count as zero. None stands
    for the machine epsilon times the larger side of X."""
    minimum_norm: bool = False
    """Whether scikit-learn then drops them, as `LinearRegression` does, and does not just fail."""
    class_weight: Any = None
    takes_sparse: bool = True
    """Whether scikit-learn's solver does, and can be run to convergence."""

    @classmethod
    def read(cls, estimator: Any) -> Ridge:
        if kind_of(estimator) == "sklearn.LinearRegression":
            check_parameters(estimator, {"fit_intercept", "copy_X", "tol", "n_jobs"})
            cutoff = estimator.tol if LEAST_SQUARES_HEEDS_TOL else None
            return cls(0.0, estimator.fit_intercept, cutoff, minimum_norm=True, takes_sparse=False)
        direct = {"alpha", "fit_intercept", "copy_X", "solver", "max_iter", "tol", "random_state"}
        check_parameters(estimator, direct | {"class_weight"})
        if estimator.solver not in ("auto", "cholesky", "svd"):
            raise Declined(
                f"solver={estimator.solver!r} stops short of the optimum; 'auto' is fast"
            )
        if np.ndim(estimator.alpha) > 0:
            raise Declined("the ridge engine takes one alpha for all targets")
        class_weight = getattr(estimator, "class_weight", None) or None
        model = cls(float(estimator.alpha), estimator.fit_intercept, class_weight=class_weight)
        iterates = (
            estimator.solver == "auto" and estimator.max_iter is None and estimator.tol <= 1e-4
        )
        return replace(model, takes_sparse=iterates and model.alpha > 0)

    def obstacle(self, job: Job) -> Feature | str | None:
        tall = not self.is_wide(job.n_rows, job.n_columns)
        return unabsorbed_shift(job, self.intercept) or job.beyond(
            *(*AS_A_PENALTY, Feature.SPARSE_CODES, Feature.CHUNKS, Feature.SMALL_FOLDS),
            *(Feature.COEFFICIENTS, Feature.MAPS) * tall,
            *[Feature.SPARSE] * self.takes_sparse,
            *[Feature.SEPARATE_TARGETS] * (self.class_weight is None),
        )

    def solve(self, task: Task) -> Iterator[Batch]:
        from fastcv.models.ridge.solver import solve

        return solve(task)

    def converged(self) -> Mapping[str, Any]:
        """Only the solver for sparse X reads it."""
        return {"tol": 1e-14} if self.takes_sparse else {}

    def least_fits(self, job: Job) -> float:
        """The basis costs about three fits, unless the passes over X outweigh it."""
        size = min(job.n_rows, job.n_columns)
        return 0 if sparse.issparse(job.X) else 8 if 100 < size > job.n_rows / 30 else 2

    def is_wide(self, n_rows: int, n_columns: int) -> bool:
        return n_columns + self.intercept >= n_rows

    @property
    def penalised(self) -> bool:
        return self.alpha > 0

    @property
    def flattens_one_target(self) -> bool:
        return not self.minimum_norm
