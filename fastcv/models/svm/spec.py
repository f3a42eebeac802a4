"""Reads `SVC` and `SVR`."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sklearn.base import BaseEstimator

from fastcv.errors import Declined
from fastcv.models.contract import Batch, Task, Workload
from fastcv.models.family import ClassWeight, Feature, Job, Model
from fastcv.models.subset_contract import SubsetSolver, SubsetWorkload
from fastcv.models.subsets.costs import NOT_SHARED
from fastcv.models.svm import costs
from fastcv.preprocessing.parameters import check_parameters
from fastcv.routes import Cost

_UNDERSTOOD = {
    "C",
    "kernel",
    "gamma",
    "coef0",
    "degree",
    "epsilon",
    "class_weight",
    "tol",
    "decision_function_shape",
    "break_ties",
    "probability",
    "shrinking",
    "cache_size",
    "verbose",
    "random_state",
}
_DEFAULT_TOL = 1e-3


@dataclass(frozen=True)
class SupportVectors(Model):
    """libsvm's problem, for each pair of classes or for a numeric target."""

    engine = "svm"
    title = "SVC, SVR"
    kinds = ("sklearn.SVC", "sklearn.SVR")
    path = ("C",)
    tolerance = 1e-4  # libsvm keeps its kernel in float32
    compile_seconds = 14.0

    C: float = 1.0
    kernel: str = "rbf"
    gamma: float | str = "scale"
    coef0: float = 0.0
    degree: int = 3
    epsilon: float = 0.0
    class_weight: ClassWeight = None
    by_pair: bool = False
    """Whether `decision_function` has a column for each pair of classes."""
    break_ties: bool = False

    @classmethod
    def read(cls, estimator: BaseEstimator) -> SupportVectors:
        """Return the estimator as plain data, or raise `Declined`."""
        check_parameters(estimator, _UNDERSTOOD)
        if estimator.tol > _DEFAULT_TOL:
            raise Declined(f"tol={estimator.tol} is above the default: an early stop")
        coef0 = float(estimator.coef0)
        if not _is_convex(estimator.kernel, coef0):
            raise Declined(
                "this kernel may leave several optima; the linear, RBF and precomputed ones are "
                "fast, and the polynomial with a coef0 of 0 or more"
            )
        by_pair = getattr(estimator, "decision_function_shape", "") == "ovo"
        break_ties = getattr(estimator, "break_ties", False)
        if math.isinf(estimator.C) or (by_pair and break_ties):
            raise Declined("the SVM engine needs a finite C, and 'ovr' for break_ties")
        return cls(
            C=float(estimator.C),
            kernel=estimator.kernel,
            gamma=estimator.gamma,
            coef0=coef0,
            degree=estimator.degree,
            epsilon=float(estimator.epsilon),
            class_weight=estimator.class_weight or None,
            by_pair=by_pair,
            break_ties=break_ties,
        )

    def obstacle(self, job: Job) -> Feature | str | None:
        """Return why the engine can't take the job, or None if it can."""
        n_pairs = job.n_classes * (job.n_classes - 1) // 2
        job.require_room(n_pairs)
        if self.kernel == "precomputed" and (job.stages or isinstance(job.X, list | tuple)):
            return "a precomputed kernel is fast as an array, with no step in front of the model"
        handled = [Feature.WEIGHTS, Feature.MAPS, Feature.SPARSE_CODES]
        if self.kernel != "precomputed":
            handled.append(Feature.SPARSE)
        if self.class_weight is None:
            handled.append(Feature.SEPARATE_TARGETS)
        return job.beyond(*handled)

    @property
    def fits_gamma(self) -> bool:
        """Whether the kernel depends on the variance of the training rows, and so on the fold."""
        return self.gamma == "scale" and self.kernel != "linear"

    def refit_cost(self, workload: Workload) -> Cost:
        """Estimate the average candidate's fit."""
        return costs.libsvm_cost(workload)

    def engine_cost(self, workload: Workload) -> Cost:
        """Estimate the quickest of the engine's methods."""
        return min(costs.method_costs(workload).values(), key=lambda cost: cost.seconds)

    def solve(self, task: Task) -> Iterator[Batch]:
        """Run the engine. It is imported only now, because it loads Numba."""
        from fastcv.models.svm.solver import solve

        return solve(task)

    def subset_cost(self, workload: SubsetWorkload) -> Cost:
        if self.kernel == "precomputed":
            return NOT_SHARED
        return costs.subset_cost(workload)

    def subset_solver(self, task: Task) -> SubsetSolver:
        from fastcv.models.svm.subsets import SupportVectorSubsets

        return SupportVectorSubsets(task)

    def converged(self) -> Mapping[str, Any]:
        return {"tol": 1e-10, "max_iter": 10_000_000}

    @property
    def lacks(self) -> Collection[str]:
        return "predict_proba", "predict_log_proba"  # Platt's come from random inner folds

    @property
    def flattens_one_target(self) -> bool:
        return True


def _is_convex(kernel: object, coef0: float) -> bool:
    """Return whether the kernel is positive semi-definite. A precomputed one is checked later."""
    if kernel == "poly":
        return not coef0 < 0
    return kernel in ("linear", "rbf", "precomputed")
