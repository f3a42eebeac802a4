"""Reads `LinearSVC`. Its squared hinge has the solver of L1 logistic regression."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fastcv.errors import Declined
from fastcv.models.contract import Batch, Task
from fastcv.models.family import Feature, Job, Model
from fastcv.preprocessing.parameters import check_parameters, check_runs_to_convergence

_UNDERSTOOD = {
    *("C", "penalty", "fit_intercept", "intercept_scaling", "class_weight"),
    *("dual", "tol", "max_iter", "verbose", "random_state"),
}


@dataclass(frozen=True)
class SquaredHinge(Model):
    """Minimises Σ weight · max(0, 1 − y t)² + penalty / C, for each class against the rest."""

    engine = "linear_svm"
    title = "LinearSVC"
    is_linear = True
    kinds = ("sklearn.LinearSVC",)
    path = ("C",)

    C: float = 1.0
    l1_ratio: float = 0.0
    height: float = 1.0
    """Of the penalised column that stands for the intercept, or 0 if there is none."""
    class_weight: Any = None

    @classmethod
    def read(cls, estimator: Any) -> SquaredHinge:
        check_parameters(estimator, _UNDERSTOOD)
        check_runs_to_convergence(estimator)
        if estimator.penalty == "l1" and estimator.dual is True:
            raise Declined("LinearSVC has no dual solver for an L1 penalty")
        height = float(estimator.intercept_scaling) * estimator.fit_intercept
        return cls(
            float(estimator.C), float(estimator.penalty == "l1"), height, estimator.class_weight
        )

    def obstacle(self, job: Job) -> Feature | str | None:
        return job.beyond(Feature.WEIGHTS, Feature.MAPS, Feature.SPARSE_CODES)

    def refit_work(self, job: Job) -> float:
        return super().refit_work(job) * (300 if self.l1_ratio else 3)

    def solve(self, task: Task) -> Iterator[Batch]:
        from fastcv.models.lasso.classifiers import solve_hinge

        return solve_hinge(task)

    def converged(self) -> Mapping[str, Any]:
        """liblinear's coordinate solvers set variables aside until `tol` is met. If rounding keeps
        it from being met, they end far from the optimum."""
        return {"dual": False, "tol": 1e-9 if self.l1_ratio else 1e-13, "max_iter": 100_000}

    @property
    def penalised(self) -> bool:
        return True
