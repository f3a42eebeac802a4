"""Reads `Lasso`, `ElasticNet`, and `LogisticRegression` with an L1 or elastic-net penalty."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from fastcv.compat.logistic import penalty_of
from fastcv.errors import Declined
from fastcv.models.contract import Batch, Task, Workload
from fastcv.models.family import (
    AS_A_PENALTY,
    ClassWeight,
    Feature,
    Job,
    Model,
    Recipe,
    unabsorbed_shift,
)
from fastcv.models.glm.logistic.spec import UNDERSTOOD
from fastcv.models.lasso.costs import engine_cost, sparse_pass_cost
from fastcv.preprocessing.parameters import check_parameters, check_runs_to_convergence
from fastcv.preprocessing.pipelines import Step
from fastcv.preprocessing.stages import Stage
from fastcv.routes import Cost

SOLVER_PARAMETERS = {"tol", "max_iter", "precompute", "copy_X", "random_state", "selection"}
"""Parameters that don't move the optimum."""
_FEATURES = (*AS_A_PENALTY, Feature.MAPS, Feature.SPARSE, Feature.SPARSE_CODES)
_ELASTIC_NET_SOLVERS = ("saga", "auto", "newton-cd", "newton-cd-gram")
# With fewer rows for each column, columns are nearly collinear and coordinate descent can take
# any time.
_WELL_POSED_ROWS_PER_COLUMN = 5
# How many times as long as Newton's method these solvers take to converge.
_COORDINATE_DESCENT_FACTOR = 10
_LIBLINEAR_FACTOR = 300
# Coordinate descent's passes over a sparse X that is tall. A full one-hot code makes them many.
_SPARSE_PASSES = 3000


@dataclass(frozen=True)
class ElasticNet(Model):
    """Minimises the mean of ½ residual² + alpha (l1_ratio |coef|₁ + ½ (1 − l1_ratio) |coef|²)."""

    engine = "lasso"
    title = "lasso"
    is_linear = True
    kinds = ("sklearn.Lasso", "sklearn.ElasticNet")
    path = ("alpha", "l1_ratio")
    compile_seconds = 10.0

    alpha: float = 1.0
    l1_ratio: float = 1.0
    intercept: bool = True

    @classmethod
    def read(cls, estimator: BaseEstimator) -> ElasticNet:
        """Return the estimator as plain data, or raise `Declined` if the engine can't fit it."""
        understood = {"alpha", "l1_ratio", "fit_intercept", "warm_start"}
        check_parameters(estimator, understood | SOLVER_PARAMETERS)
        check_runs_to_convergence(estimator)
        if estimator.alpha == 0:
            raise Declined("the lasso engine needs an alpha above 0; LinearRegression is fast")
        if np.ndim(estimator.precompute):
            raise Declined("a Gram matrix in precompute does not fit any fold")
        return cls(
            alpha=float(estimator.alpha),
            l1_ratio=float(estimator.l1_ratio),
            intercept=estimator.fit_intercept,
        )

    def obstacle(self, job: Job) -> Feature | str | None:
        """Return why the engine can't take the job, or None if it can."""
        return unabsorbed_shift(job, self.intercept) or job.beyond(*_FEATURES)

    def solve(self, task: Task[ElasticNet]) -> Iterator[Batch]:
        """Load the engine, and return its batches of held-out predictions."""
        from fastcv.models.lasso.solver import solve

        return solve(task)

    def engine_cost(self, workload: Workload) -> Cost:
        """Estimate the cost of all folds and candidates. Each target is solved alone."""
        return engine_cost(workload).repeated(workload.n_targets)

    def refit_cost(self, workload: Workload) -> Cost:
        """Estimate the cost of one fit by coordinate descent, infinite unless the data is tall."""
        newton = super().refit_cost(workload)
        if workload.n_rows <= _WELL_POSED_ROWS_PER_COLUMN * workload.n_columns:
            return replace(newton, seconds=math.inf)
        if workload.is_sparse:
            each_pass = sparse_pass_cost(workload.n_rows, workload.n_columns, workload.n_entries)
            return each_pass.repeated(_SPARSE_PASSES * workload.n_targets)
        return newton.repeated(_COORDINATE_DESCENT_FACTOR * workload.n_targets)

    def converged(self) -> Mapping[str, Any]:
        """Return the parameters that make coordinate descent run to convergence."""
        return {"tol": 1e-13, "max_iter": 1_000_000}

    @property
    def penalties(self) -> tuple[float, float]:
        """The factors on |coef|₁ and on ½ |coef|²."""
        return self.alpha * self.l1_ratio, self.alpha * (1 - self.l1_ratio)

    @property
    def penalised(self) -> bool:
        return self.alpha > 0

    @property
    def can_be_built(self) -> bool:
        return True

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
    compile_seconds = 14.0

    C: float = 1.0
    l1_ratio: float = 1.0
    intercept_scaling: float = 1.0
    """The value of the constant column that stands for the intercept, or 0 if there is none."""
    liblinear: bool = False
    class_weight: ClassWeight = None

    @classmethod
    def recipe(cls, stages: Sequence[Stage], last: Step, n_rows: int) -> Recipe | None:
        """Return the estimator's recipe, or None if it has no L1 penalty."""
        if not penalty_of(last.estimator).l1_ratio:
            return None
        return super().recipe(stages, last, n_rows)

    @classmethod
    def read(cls, estimator: BaseEstimator) -> SparseLogistic:
        """Return the estimator as plain data, or raise `Declined` if the engine can't fit it."""
        check_parameters(estimator, UNDERSTOOD)
        check_runs_to_convergence(estimator)
        penalty = penalty_of(estimator)
        liblinear = estimator.solver == "liblinear"
        if liblinear:
            takes_penalty = penalty.l1_ratio == 1
            constant = float(penalty.intercept_scaling)
        else:
            takes_penalty = estimator.solver in _ELASTIC_NET_SOLVERS
            constant = 1.0
        if not takes_penalty or np.isinf(penalty.C):
            raise Declined(f"solver={estimator.solver!r} does not take this penalty")
        return cls(
            C=penalty.C,
            l1_ratio=penalty.l1_ratio,
            intercept_scaling=constant if estimator.fit_intercept else 0.0,
            liblinear=liblinear,
            class_weight=estimator.class_weight,
        )

    def obstacle(self, job: Job) -> Feature | str | None:
        """Return why the engine can't take the job, or None if it can."""
        if job.n_classes > 2:
            return "an L1 penalty is fast for two classes, and an L2 penalty for any number"
        return unabsorbed_shift(job, self.free_intercept) or job.beyond(*_FEATURES)

    def solve(self, task: Task[SparseLogistic]) -> Iterator[Batch]:
        """Load the engine, and return its batches of held-out logits."""
        from fastcv.models.lasso.classifiers import solve_logistic

        return solve_logistic(task)

    def engine_cost(self, workload: Workload) -> Cost:
        """Estimate the cost of all folds and candidates."""
        return engine_cost(workload)

    def refit_cost(self, workload: Workload) -> Cost:
        """Estimate the cost of one converged fit. The shape tells that only for liblinear."""
        newton = super().refit_cost(workload)
        if self.liblinear:
            return newton.repeated(_LIBLINEAR_FACTOR)
        return replace(newton, seconds=math.inf)

    def converged(self) -> Mapping[str, Any]:
        """Return the parameters that make scikit-learn's solver run to convergence."""
        if self.liblinear:
            # It can end far from the optimum if rounding keeps it from meeting its `tol`.
            return {"tol": 1e-10, "max_iter": 2000}
        return {"tol": 1e-13, "max_iter": 100_000}

    @property
    def can_be_built(self) -> bool:
        return True

    @property
    def free_intercept(self) -> bool:
        """Whether there is an intercept that is not penalised. liblinear penalises its own."""
        return self.intercept_scaling > 0 and not self.liblinear

    @property
    def penalised(self) -> bool:
        return True
