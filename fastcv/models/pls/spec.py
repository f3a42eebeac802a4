"""Reads `PLSRegression`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fastcv.models.contract import Batch, Task
from fastcv.models.family import Feature, Job, Model
from fastcv.steps.parameters import check_parameters, check_runs_to_convergence


@dataclass(frozen=True)
class PLS(Model):
    """Partial least squares. X and y are centred, and with `scale` both get unit variance."""

    engine, title = "pls", "PLS"
    kinds = ("sklearn.PLSRegression",)
    path = ("n_components",)

    n_components: int = 2
    scale: bool = True

    @classmethod
    def read(cls, estimator: Any) -> PLS:
        check_parameters(estimator, {"n_components", "scale", "max_iter", "tol", "copy"})
        check_runs_to_convergence(estimator)
        return cls(int(estimator.n_components), bool(estimator.scale))

    def obstacle(self, job: Job) -> Feature | str | None:
        return job.beyond(Feature.STANDARD_SCALER, *[Feature.MAPS] * (job.n_columns < job.n_rows))

    def solve(self, task: Task) -> Iterator[Batch]:
        from fastcv.models.pls.solver import solve

        return solve(task)

    def converged(self) -> Mapping[str, Any]:
        return {"tol": 1e-26, "max_iter": 10_000}
