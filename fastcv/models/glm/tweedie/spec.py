"""Reads `PoissonRegressor`, `GammaRegressor` and `TweedieRegressor`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from fastcv.errors import Declined
from fastcv.metrics.catalogue import Metric
from fastcv.metrics.regression import explained_deviance
from fastcv.models.contract import Batch, Task
from fastcv.models.dispatch import run_engine
from fastcv.models.family import AS_A_PENALTY, Feature, Job, Model, unabsorbed_shift
from fastcv.models.glm.logistic.spec import too_many_coefficients
from fastcv.models.lasso.spec import ElasticNet
from fastcv.preprocessing.parameters import check_parameters, check_runs_to_convergence, kind_of

_UNDERSTOOD = {"alpha", "fit_intercept", "power", "link", "solver", "tol", "max_iter"}
_POWERS = {"sklearn.PoissonRegressor": 1.0, "sklearn.GammaRegressor": 2.0}


@dataclass(frozen=True)
class Tweedie(Model):
    """Minimises the mean of ½ deviance + ½ alpha |coef|², with a log link unless the power is 0."""

    engine = "glm"
    title = "Poisson, gamma, Tweedie"
    is_linear = True
    kinds = (*_POWERS, "sklearn.TweedieRegressor")
    path = ("alpha",)

    alpha: float = 1.0
    power: float = 1.0
    intercept: bool = True

    @classmethod
    def read(cls, estimator: Any) -> Tweedie:
        check_parameters(estimator, {*_UNDERSTOOD, "warm_start", "verbose"})
        check_runs_to_convergence(estimator)
        power = _POWERS.get(kind_of(estimator)) or float(estimator.power)
        usual_link = getattr(estimator, "link", "auto") in ("auto", "log" if power else "identity")
        if not (usual_link and (1 <= power <= 2 or power == 0)):
            raise Declined("a power from 1 to 2 is fast with the log link, and 0 with the identity")
        return cls(float(estimator.alpha), power, estimator.fit_intercept)

    def obstacle(self, job: Job) -> Feature | str | None:
        if self.power == 0:
            return ElasticNet().obstacle(job)
        limit = too_many_coefficients(job, 1) or unabsorbed_shift(job, self.intercept)
        return limit or job.beyond(
            *(*AS_A_PENALTY, Feature.SPARSE, Feature.SPARSE_CODES, Feature.CHUNKS),
            *(Feature.SMALL_FOLDS, Feature.MAPS),
            *[Feature.COEFFICIENTS] * (job.n_columns <= job.n_rows),
        )

    def solve(self, task: Task) -> Iterator[Batch]:
        from fastcv.models.glm.tweedie.solver import solve

        if self.power:
            return solve(task)
        if task.target.shape[1] > 1:
            raise Declined("the model takes one target")
        models = [ElasticNet(one.alpha, 0.0, one.intercept) for one in task.models]
        return run_engine(replace(task, models=models))

    def converged(self) -> Mapping[str, Any]:
        return {"solver": "newton-cholesky", "tol": 1e-12, "max_iter": 1000}

    @property
    def own_score(self) -> Metric:
        return Metric(partial(explained_deviance, self.power), "numbers")

    @property
    def has_log_link(self) -> bool:
        return self.power > 0

    @property
    def penalised(self) -> bool:
        return self.alpha > 0

    has_optimum = penalised

    @property
    def flattens_one_target(self) -> bool:
        return True
