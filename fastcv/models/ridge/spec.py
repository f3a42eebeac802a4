"""Reads `LinearRegression`, `Ridge` and `RidgeClassifier`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from fastcv.compat.versions import LEAST_SQUARES_HEEDS_TOL
from fastcv.errors import Declined
from fastcv.folds.folds import Folds
from fastcv.models.contract import Batch, Task, Workload
from fastcv.models.family import AS_A_PENALTY, ClassWeight, Feature, Job, Model, unabsorbed_shift
from fastcv.models.ridge.routes import ridge_refit_cost, ridge_routes
from fastcv.models.subset_contract import SubsetSolver, SubsetWorkload
from fastcv.models.subsets.costs import NOT_SHARED, gram_cost
from fastcv.preprocessing.parameters import check_parameters, kind_of
from fastcv.routes import Cost, Route, RouteName

# `Ridge(alpha=0)` factors the Gram matrix, and gives rounding noise beyond this ratio of
# singular values.
_GRAM_CUTOFF = 1e-7
# scikit-learn's default `tol`. A looser one asks its sparse solver to stop early.
_DEFAULT_TOL = 1e-4
_RIDGE_PARAMETERS = {
    "alpha",
    "fit_intercept",
    "class_weight",
    "copy_X",
    "solver",
    "max_iter",
    "tol",
    "random_state",
}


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
    compile_seconds = 4.0

    alpha: float = 1.0
    intercept: bool = True
    cutoff: float | None = _GRAM_CUTOFF
    """With alpha = 0: singular values under this part of the largest count as zero. None stands
    for the machine epsilon times the larger side of X."""
    minimum_norm: bool = False
    """Whether scikit-learn then drops them, as `LinearRegression` does, and does not just fail."""
    class_weight: ClassWeight = None
    takes_sparse: bool = True
    """Whether scikit-learn's solver takes a sparse X, and can be run to convergence on it."""

    @classmethod
    def read(cls, estimator: BaseEstimator) -> Ridge:
        """Return the estimator as plain data. Raises `Declined` for a setting that is not fast."""
        if kind_of(estimator) == "sklearn.LinearRegression":
            check_parameters(estimator, {"fit_intercept", "copy_X", "tol", "n_jobs"})
            return cls(
                alpha=0.0,
                intercept=estimator.fit_intercept,
                cutoff=estimator.tol if LEAST_SQUARES_HEEDS_TOL else None,
                minimum_norm=True,
                takes_sparse=False,
            )
        check_parameters(estimator, _RIDGE_PARAMETERS)
        if estimator.solver not in ("auto", "cholesky", "svd"):
            raise Declined(
                f"solver={estimator.solver!r} stops short of the optimum; 'auto' is fast"
            )
        if np.ndim(estimator.alpha) > 0:
            raise Declined("the ridge engine takes one alpha for all targets")
        alpha = float(estimator.alpha)
        can_converge = estimator.max_iter is None and estimator.tol <= _DEFAULT_TOL
        return cls(
            alpha=alpha,
            intercept=estimator.fit_intercept,
            class_weight=getattr(estimator, "class_weight", None) or None,
            takes_sparse=estimator.solver == "auto" and can_converge and alpha > 0,
        )

    def obstacle(self, job: Job) -> Feature | str | None:
        """Return why the engine can't take the job, or None if it can."""
        handled = [*AS_A_PENALTY, Feature.SPARSE_CODES, Feature.CHUNKS, Feature.SMALL_FOLDS]
        if not self.is_wide(job.n_rows, job.n_columns):
            handled += [Feature.COEFFICIENTS, Feature.MAPS]
        if self.takes_sparse:
            handled.append(Feature.SPARSE)
        if self.class_weight is None:
            handled.append(Feature.SEPARATE_TARGETS)
        return unabsorbed_shift(job, self.intercept) or job.beyond(*handled)

    def routes(self, workload: Workload[Ridge]) -> list[Route]:
        """Return the direct method and conjugate gradients, each with its cost or obstacle."""
        routes = ridge_routes(workload)
        if not self.class_weight:
            return routes
        # The engine runs again for each set of class weights, and the route is chosen then.
        costs = [route.cost for route in routes if route.obstacle is None]
        return [Route(RouteName.ENGINE, min(costs, key=lambda cost: cost.seconds))]

    def refit_cost(self, workload: Workload[Ridge]) -> Cost:
        return ridge_refit_cost(workload)

    def solve(self, task: Task[Ridge]) -> Iterator[Batch]:
        from fastcv.models.ridge.solver import solve

        return solve(task)

    def subset_cost(self, workload: SubsetWorkload) -> Cost:
        if self.is_wide(workload.n_rows, workload.n_columns) and not self.penalised:
            return NOT_SHARED
        has_steps = workload.has_scaler or workload.has_imputer
        n_fits = len(workload.folds)
        if not workload.wants_coefficients and self.has_closed_form_on_subsets(
            workload.folds, has_steps=has_steps, has_imputer=workload.has_imputer
        ):
            n_fits = 1
        return gram_cost(workload, n_fits, max(workload.n_targets, workload.n_classes), sweeps=True)

    def subset_solver(self, task: Task[Ridge]) -> SubsetSolver:
        from fastcv.models.ridge.subsets import ridge_subsets

        return ridge_subsets(task)

    def has_closed_form_on_subsets(
        self, folds: Folds, *, has_steps: bool, has_imputer: bool
    ) -> bool:
        """Return whether the folds leave out one row each from one and the same problem.

        Least squares with an intercept predicts the same behind any scaler.
        """
        ignores_steps = self.intercept and not self.penalised and not has_imputer
        leaves_one_out = folds.complementary and folds.test_sets.single_rows
        has_own_weights = self.class_weight == "balanced"
        return leaves_one_out and not has_own_weights and (ignores_steps or not has_steps)

    def converged(self) -> Mapping[str, Any]:
        """Return a tight `tol`, which only scikit-learn's solver for sparse X reads."""
        if self.takes_sparse:
            return {"tol": 1e-14}
        return {}

    def is_wide(self, n_rows: int, n_columns: int) -> bool:
        """Return whether there are at least as many coefficients as rows."""
        return n_columns + int(self.intercept) >= n_rows

    @property
    def penalised(self) -> bool:
        return self.alpha > 0

    @property
    def can_be_built(self) -> bool:
        return True

    @property
    def keeps_spectrum(self) -> bool:
        return self.minimum_norm

    def follows_target_scaler(self, *, shifts: bool) -> bool:
        return self.intercept or not shifts

    @property
    def flattens_one_target(self) -> bool:
        return not self.minimum_norm
