"""Reads `PoissonRegressor`, `GammaRegressor` and `TweedieRegressor`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from sklearn.base import BaseEstimator

from fastcv.errors import Declined
from fastcv.metrics.catalogue import Metric
from fastcv.metrics.regression import explained_deviance
from fastcv.models.contract import Batch, Task, Workload
from fastcv.models.dispatch import run_engine
from fastcv.models.family import AS_A_PENALTY, Feature, Job, Model, unabsorbed_shift
from fastcv.models.glm.routes import GlmCosts, too_many_coefs_for_maps
from fastcv.models.lasso.spec import ElasticNet
from fastcv.models.subset_contract import SubsetSolver, SubsetWorkload
from fastcv.models.subsets.costs import gram_cost, newton_cost
from fastcv.preprocessing.parameters import check_parameters, check_runs_to_convergence, kind_of
from fastcv.routes import Cost, Route

_UNDERSTOOD = {
    "alpha",
    "fit_intercept",
    "power",
    "link",
    "solver",
    "tol",
    "max_iter",
    "warm_start",
    "verbose",
}
_POWERS = {"sklearn.PoissonRegressor": 1.0, "sklearn.GammaRegressor": 2.0}


@dataclass(frozen=True)
class Tweedie(Model):
    """Minimises the mean of ½ deviance + ½ alpha |coef|², with a log link unless the power is 0.

    A power of 0 is least squares, and runs as an elastic net with no L1 part.
    """

    engine = "glm"
    title = "Poisson, gamma, Tweedie"
    is_linear = True
    kinds = (*_POWERS, "sklearn.TweedieRegressor")
    path = ("alpha",)
    compile_seconds = 10.0

    alpha: float = 1.0
    power: float = 1.0
    intercept: bool = True

    @classmethod
    def read(cls, estimator: BaseEstimator) -> Tweedie:
        """Return the estimator as plain data. Raises `Declined` for a setting that is not fast."""
        check_parameters(estimator, _UNDERSTOOD)
        check_runs_to_convergence(estimator)
        power = _POWERS.get(kind_of(estimator)) or float(estimator.power)
        link = getattr(estimator, "link", "auto")
        is_log_linear = 1 <= power <= 2 and link in ("auto", "log")
        is_least_squares = power == 0 and link in ("auto", "identity")
        if not (is_log_linear or is_least_squares):
            raise Declined("a power from 1 to 2 is fast with the log link, and 0 with the identity")
        return cls(alpha=float(estimator.alpha), power=power, intercept=estimator.fit_intercept)

    def obstacle(self, job: Job) -> Feature | str | None:
        """Return why the engine can't take the job, or None if it can."""
        if self.power == 0:
            return ElasticNet().obstacle(job)
        handled = [
            *AS_A_PENALTY,
            Feature.SPARSE,
            Feature.SPARSE_CODES,
            Feature.CHUNKS,
            Feature.SMALL_FOLDS,
            Feature.MAPS,
        ]
        if job.n_columns <= job.n_rows:
            handled.append(Feature.COEFFICIENTS)
        return (
            too_many_coefs_for_maps(job, n_vectors=1)
            or unabsorbed_shift(job, self.intercept)
            or job.beyond(*handled)
        )

    def routes(self, workload: Workload[Tweedie]) -> list[Route]:
        """Return the GLM's routes or, for least squares, the single one of a linear model."""
        if self.power == 0:
            return super().routes(workload)
        return GlmCosts(workload).routes()

    def refit_cost(self, workload: Workload[Tweedie]) -> Cost:
        return GlmCosts(workload).refit_cost()

    def solve(self, task: Task[Tweedie]) -> Iterator[Batch]:
        from fastcv.models.glm.tweedie.solver import solve

        if task.target.shape[1] > 1:
            raise Declined("the model takes one target")
        if self.power > 0:
            return solve(task)
        models = [
            ElasticNet(alpha=model.alpha, l1_ratio=0.0, intercept=model.intercept)
            for model in task.models
        ]
        least_squares: Task = task
        return run_engine(replace(least_squares, models=models))

    def subset_cost(self, workload: SubsetWorkload) -> Cost:
        if self.power == 0:
            return gram_cost(workload, len(workload.folds), n_outputs=1, sweeps=True)
        return newton_cost(workload, is_penalised=self.penalised)

    def subset_solver(self, task: Task[Tweedie]) -> SubsetSolver:
        from fastcv.models.glm.tweedie.subsets import tweedie_subsets

        return tweedie_subsets(task)

    def converged(self) -> Mapping[str, Any]:
        return {"solver": "newton-cholesky", "tol": 1e-12, "max_iter": 1000}

    @property
    def own_score(self) -> Metric:
        """D², the share of the deviance that the model explains."""
        return Metric(partial(explained_deviance, self.power), "numbers")

    @property
    def has_log_link(self) -> bool:
        return self.power > 0

    @property
    def penalised(self) -> bool:
        return self.alpha > 0

    @property
    def has_optimum(self) -> bool:
        return self.penalised

    @property
    def can_be_built(self) -> bool:
        return True

    @property
    def flattens_one_target(self) -> bool:
        return True
