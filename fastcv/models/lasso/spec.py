"""Reads `Lasso`, `ElasticNet`, and `LogisticRegression` with an L1 or elastic-net penalty."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcv.compat.logistic import penalty_of
from fastcv.errors import Declined
from fastcv.models.contract import Batch, Task
from fastcv.models.family import Feature, Job, Model, Recipe
from fastcv.models.glm.logistic.spec import UNDERSTOOD
from fastcv.preprocessing.parameters import check_parameters, check_runs_to_convergence
from fastcv.preprocessing.pipelines import Step
from fastcv.preprocessing.stages import Stage

OF_THE_SOLVER = {"tol", "max_iter", "precompute", "copy_X", "random_state", "selection"}
"""Parameters that don't move the optimum."""
_FEATURES = Feature.WEIGHTS, Feature.MAPS, Feature.SPARSE_CODES


@dataclass(frozen=True)
class ElasticNet(Model):
    """Minimises the mean of ½ residual² + alpha (l1_ratio |coef|₁ + ½ (1 − l1_ratio) |coef|²)."""

    engine = "lasso"
    title = "lasso"
    is_linear = True
    kinds = ("sklearn.Lasso", "sklearn.ElasticNet")
    path = ("alpha", "l1_ratio")

    alpha: float = 1.0
    l1_ratio: float = 1.0
    intercept: bool = True

    @classmethod
    def read(cls, estimator: Any) -> ElasticNet:
        check_parameters(
            estimator, {"alpha", "l1_ratio", "fit_intercept", "warm_start", *OF_THE_SOLVER}
        )
        check_runs_to_convergence(estimator)
        if estimator.alpha == 0:
            raise Declined("the lasso engine needs an alpha above 0; LinearRegression is fast")
        if np.ndim(estimator.precompute):
            raise Declined("a Gram matrix in precompute does not fit any fold")
        return cls(float(estimator.alpha), float(estimator.l1_ratio), estimator.fit_intercept)

    def obstacle(self, job: Job) -> Feature | str | None:
        return job.beyond(*_FEATURES)

    def solve(self, task: Task) -> Iterator[Batch]:
        from fastcv.models.lasso.solver import solve

        return solve(task)

    def refit_work(self, job: Job) -> float:
        """Coordinate descent can take any time where columns are nearly collinear."""
        return super().refit_work(job) * (10 if job.n_rows > 5 * job.n_columns else np.inf)

    def converged(self) -> Mapping[str, Any]:
        return {"tol": 1e-13, "max_iter": 1_000_000}

    @property
    def penalties(self) -> tuple[float, float]:
        return self.alpha * self.l1_ratio, self.alpha * (1 - self.l1_ratio)

    @property
    def penalised(self) -> bool:
        return self.alpha > 0

    @property
    def flattens_one_target(self) -> bool:
        return True


@dataclass(frozen=True)
class SparseLogistic(Model):
    """Minimises Σ weight · loss + (l1_ratio |coef|₁ + ½ (1 − l1_ratio) |coef|²) / C."""

    engine = "logistic_l1"
    title = "L1 logistic regression"
    is_linear = True
    kinds = ("sklearn.LogisticRegression",)
    path = ("C", "alpha")

    C: float = 1.0
    l1_ratio: float = 1.0
    height: float = 1.0
    """Of the column that stands for the intercept, or 0 if there is none."""
    liblinear: bool = False
    class_weight: Any = None

    @classmethod
    def recipe(cls, stages: Sequence[Stage], last: Step, n_rows: int) -> Recipe | None:
        return super().recipe(stages, last, n_rows) if penalty_of(last.estimator).l1_ratio else None

    @classmethod
    def read(cls, estimator: Any) -> SparseLogistic:
        check_parameters(estimator, UNDERSTOOD)
        check_runs_to_convergence(estimator)
        penalty = penalty_of(estimator)
        liblinear = estimator.solver == "liblinear"
        takes = estimator.solver in ("saga", "auto", "newton-cd", "newton-cd-gram")
        if not (takes or (liblinear and penalty.l1_ratio == 1)) or np.isinf(penalty.C):
            raise Declined(f"solver={estimator.solver!r} does not take this penalty")
        height = estimator.fit_intercept * (float(penalty.intercept_scaling) if liblinear else 1.0)
        return cls(penalty.C, penalty.l1_ratio, height, liblinear, estimator.class_weight)

    def obstacle(self, job: Job) -> Feature | str | None:
        if job.n_classes > 2:
            return "an L1 penalty is fast for two classes, and an L2 penalty for any number"
        return job.beyond(*_FEATURES)

    def solve(self, task: Task) -> Iterator[Batch]:
        from fastcv.models.lasso.classifiers import solve_logistic

        return solve_logistic(task)

    def refit_work(self, job: Job) -> float:
        return 300 * super().refit_work(job) if self.liblinear else np.inf

    def converged(self) -> Mapping[str, Any]:
        """liblinear can end far from the optimum if rounding keeps it from meeting its `tol`."""
        return (
            {"tol": 1e-10, "max_iter": 2000}
            if self.liblinear
            else {"tol": 1e-13, "max_iter": 100_000}
        )

    @property
    def free_intercept(self) -> bool:
        return self.height > 0 and not self.liblinear

    @property
    def penalised(self) -> bool:
        return True
