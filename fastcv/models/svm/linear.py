"""Reads `LinearSVC`. Its squared hinge has the solver of L1 logistic regression."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sklearn.base import BaseEstimator

from fastcv.errors import Declined
from fastcv.models.contract import Batch, Task, Workload
from fastcv.models.family import ClassWeight, Feature, Job, Model
from fastcv.preprocessing.parameters import check_parameters, check_runs_to_convergence
from fastcv.routes import Cost

_UNDERSTOOD = {
    "C",
    "penalty",
    "fit_intercept",
    "intercept_scaling",
    "class_weight",
    "dual",
    "tol",
    "max_iter",
    "verbose",
    "random_state",
}

# How many times as long as Newton's method liblinear can take to converge, by its penalty.
_L2_SLOWDOWN = 3
_L1_SLOWDOWN = 300
# The engine's measured Newton steps: for a fold, and for the fit on all rows that it starts from.
_FOLD_STEPS = 2
_ALL_ROWS_STEPS = 4
# A step's passes over X cost as much as this many more columns in its Hessian.
_PASS_COLUMNS = 30


@dataclass(frozen=True)
class SquaredHinge(Model):
    """Minimises Σ weight · max(0, 1 − y t)² + penalty / C, for each class against the rest.

    y is ±1, and t is the row's decision value.
    """

    engine = "linear_svm"
    title = "LinearSVC"
    is_linear = True
    kinds = ("sklearn.LinearSVC",)
    path = ("C",)
    compile_seconds = 15.0

    C: float = 1.0
    l1_ratio: float = 0.0
    """1 for the L1 penalty, and 0 for the L2."""
    intercept_scaling: float = 1.0
    """The value of the constant, penalised column that stands for the intercept. 0 for none."""
    class_weight: ClassWeight = None

    @classmethod
    def read(cls, estimator: BaseEstimator) -> SquaredHinge:
        """Return the estimator as plain data, or raise `Declined`."""
        check_parameters(estimator, _UNDERSTOOD)
        check_runs_to_convergence(estimator)
        if estimator.penalty == "l1" and estimator.dual is True:
            raise Declined("LinearSVC has no dual solver for an L1 penalty")
        return cls(
            C=float(estimator.C),
            l1_ratio=float(estimator.penalty == "l1"),
            intercept_scaling=float(estimator.intercept_scaling)
            if estimator.fit_intercept
            else 0.0,
            class_weight=estimator.class_weight,
        )

    def obstacle(self, job: Job) -> Feature | str | None:
        """Return why the engine can't take the job, or None if it can."""
        return job.beyond(Feature.WEIGHTS, Feature.MAPS, Feature.SPARSE_CODES)

    def refit_cost(self, workload: Workload) -> Cost:
        """Estimate one converged fit by liblinear."""
        slowdown = _L1_SLOWDOWN if self.l1_ratio else _L2_SLOWDOWN
        return super().refit_cost(workload).repeated(slowdown)

    def engine_cost(self, workload: Workload) -> Cost:
        """Estimate Newton's steps for every candidate, fold and one-vs-rest class."""
        n_entries = workload.n_rows * workload.n_columns
        rank = min(workload.n_rows, workload.n_columns)
        step = Cost.of_work(n_entries * (rank + _PASS_COLUMNS), entries=2 * (n_entries + rank**2))
        problems_per_fit = workload.n_classes if workload.n_classes > 2 else 1
        n_steps = _ALL_ROWS_STEPS * len(workload.models) + _FOLD_STEPS * workload.n_fits
        return step.repeated(problems_per_fit * n_steps)

    def solve(self, task: Task) -> Iterator[Batch]:
        """Run the engine. It is imported only now, because it loads Numba."""
        from fastcv.models.lasso.classifiers import solve_hinge

        return solve_hinge(task)

    def converged(self) -> Mapping[str, Any]:
        """Return the tightest parameters under which liblinear still converges.

        Its coordinate solvers set variables aside until `tol` is met. If rounding keeps it from
        being met, they end far from the optimum.
        """
        return {"dual": False, "tol": 1e-9 if self.l1_ratio else 1e-13, "max_iter": 100_000}

    @property
    def penalised(self) -> bool:
        return True
