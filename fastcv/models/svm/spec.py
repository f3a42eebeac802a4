"""Reads `SVC` and `SVR`."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fastcv.errors import Declined
from fastcv.models.contract import Batch, Task
from fastcv.models.family import Feature, Job, Model
from fastcv.preprocessing.parameters import check_parameters

_UNDERSTOOD = {
    *("C", "kernel", "gamma", "coef0", "degree", "epsilon", "class_weight", "tol"),
    *("decision_function_shape", "break_ties", "probability"),
    *("shrinking", "cache_size", "verbose", "random_state"),
}


@dataclass(frozen=True)
class SupportVectors(Model):
    """libsvm's problem, for each pair of classes or for a numeric target."""

    engine = "svm"
    title = "SVC, SVR"
    kinds = ("sklearn.SVC", "sklearn.SVR")
    path = ("C",)
    tolerance = 1e-4  # libsvm keeps its kernel in float32

    C: float = 1.0
    kernel: str = "rbf"
    gamma: float | str = "scale"
    coef0: float = 0.0
    degree: int = 3
    epsilon: float = 0.0
    class_weight: Any = None
    by_pair: bool = False
    """Whether `decision_function` has a column for each pair of classes."""
    break_ties: bool = False

    @classmethod
    def read(cls, estimator: Any) -> SupportVectors:
        check_parameters(estimator, _UNDERSTOOD)
        if estimator.tol > 1e-3:
            raise Declined(f"tol={estimator.tol} is above the default: an early stop")
        kernel = estimator.kernel
        coef0 = float(estimator.coef0)
        if kernel not in ("linear", "rbf", "poly", "precomputed") or (
            kernel == "poly" and coef0 < 0
        ):
            raise Declined(
                "this kernel may leave several optima; the linear, RBF and precomputed ones are "
                "fast, and the polynomial with a coef0 of 0 or more"
            )
        by_pair = getattr(estimator, "decision_function_shape", "") == "ovo"
        break_ties = getattr(estimator, "break_ties", False)
        if math.isinf(estimator.C) or (by_pair and break_ties):
            raise Declined("the SVM engine needs a finite C, and 'ovr' for break_ties")
        shape = kernel, estimator.gamma, coef0, estimator.degree, float(estimator.epsilon)
        return cls(float(estimator.C), *shape, estimator.class_weight or None, by_pair, break_ties)

    def obstacle(self, job: Job) -> Feature | str | None:
        job.require_room(job.n_classes * (job.n_classes - 1) // 2)
        if self.kernel == "precomputed" and (job.stages or isinstance(job.X, list | tuple)):
            return "a precomputed kernel is fast as an array, with no step in front of the model"
        return job.beyond(
            *(Feature.WEIGHTS, Feature.MAPS, Feature.SPARSE_CODES),
            *[Feature.SEPARATE_TARGETS] * (self.class_weight is None),
        )

    def refit_work(self, job: Job) -> float:
        return job.n_rows**2 * (job.n_columns + 20) * max(1, self.C)

    def solve(self, task: Task) -> Iterator[Batch]:
        from fastcv.models.svm.solver import solve

        return solve(task)

    def converged(self) -> Mapping[str, Any]:
        return {"tol": 1e-10, "max_iter": 10_000_000}

    @property
    def lacks(self) -> Collection[str]:
        return "predict_proba", "predict_log_proba"  # Platt's come from random inner folds

    @property
    def flattens_one_target(self) -> bool:
        return True
