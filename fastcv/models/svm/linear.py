"""Reads `LinearSVC`. Under an L1 penalty, it has the solver of L1 logistic regression."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sklearn.base import BaseEstimator

from fastcv.errors import Declined
from fastcv.models.contract import Batch, Task, Workload
from fastcv.models.family import ClassWeight, Feature, Job, Model
from fastcv.models.subset_contract import SubsetSolver, SubsetWorkload
from fastcv.models.subsets.costs import NOT_SHARED, newton_cost
from fastcv.models.svm.hinge import costs
from fastcv.preprocessing.parameters import check_parameters, check_runs_to_convergence
from fastcv.routes import Cost, Route, RouteName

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

# liblinear's measured passes over X to converge under an L2 penalty, and its seconds for an entry.
_LIBLINEAR_PASSES = 300
_LIBLINEAR_SECONDS = 1.5e-9
# How many times as long as Newton's method it can take under an L1 penalty.
_L1_SLOWDOWN = 300
# The lasso kernel's measured Newton steps: for a fold, and for the fit on all rows.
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
    compile_seconds = 17.0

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
        handled = [Feature.WEIGHTS, Feature.MAPS, Feature.SPARSE_CODES]
        if not self.l1_ratio:
            handled.append(Feature.SPARSE)
        return job.beyond(*handled)

    def refit_cost(self, workload: Workload) -> Cost:
        """Estimate one converged fit by liblinear."""
        if self.l1_ratio:
            return super().refit_cost(workload).repeated(_L1_SLOWDOWN)
        n_entries = workload.n_entries + workload.n_rows
        one_pass = Cost(seconds=_LIBLINEAR_SECONDS * n_entries, bytes=24 * n_entries)
        return one_pass.repeated(_LIBLINEAR_PASSES * costs.count_outputs(workload))

    def routes(self, workload: Workload) -> list[Route]:
        """Return the lasso's kernel and, under an L2 penalty, the two kinds of Newton step.

        The kernel makes no calls from Python for a fold, and so suits many small ones.
        """
        routes = [Route(RouteName.ENGINE, self.engine_cost(workload))]
        if self.l1_ratio:
            return routes
        return [*routes, costs.factored_route(workload), costs.iterative_route(workload)]

    def engine_cost(self, workload: Workload) -> Cost:
        """Estimate the lasso kernel's steps for every candidate, fold and one-vs-rest class."""
        n_entries = workload.n_rows * workload.n_columns
        rank = min(workload.n_rows, workload.n_columns)
        step = Cost.of_work(n_entries * (rank + _PASS_COLUMNS), entries=2 * (n_entries + rank**2))
        n_steps = _ALL_ROWS_STEPS * len(workload.models) + _FOLD_STEPS * workload.n_fits
        return step.repeated(costs.count_outputs(workload) * n_steps)

    def solve(self, task: Task) -> Iterator[Batch]:
        """Run the engine. It is imported only now, because it loads Numba."""
        if task.route is RouteName.ENGINE:
            from fastcv.models.lasso.classifiers import solve_hinge

            return solve_hinge(task)
        from fastcv.models.svm.hinge.solver import solve

        return solve(task)

    def subset_cost(self, workload: SubsetWorkload) -> Cost:
        if self.l1_ratio:
            return NOT_SHARED
        return newton_cost(workload, is_penalised=True, n_parts=costs.count_outputs(workload))

    def subset_solver(self, task: Task) -> SubsetSolver:
        from fastcv.models.svm.hinge.subsets import hinge_subsets

        return hinge_subsets(task)

    def converged(self) -> Mapping[str, Any]:
        """Return the tightest parameters under which liblinear still converges.

        Its coordinate solvers set variables aside until `tol` is met. If rounding keeps it from
        being met, they end far from the optimum.
        """
        return {"dual": False, "tol": 1e-9 if self.l1_ratio else 1e-13, "max_iter": 100_000}

    @property
    def can_be_built(self) -> bool:
        return True

    @property
    def penalised(self) -> bool:
        return True
