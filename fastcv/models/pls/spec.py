"""Reads `PLSRegression` and `PLSClassifier`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.cross_decomposition import PLSRegression

from fastcv.arrays import FloatArray, IntArray
from fastcv.models.contract import Batch, Task
from fastcv.models.family import Feature, Job, Model
from fastcv.preprocessing.parameters import check_parameters, check_runs_to_convergence, kind_of


@dataclass(frozen=True)
class PLS(Model):
    """Partial least squares. X and y are centred, and with `scale` both get unit variance."""

    engine = "pls"
    title = "PLS"
    is_linear = True
    kinds = ("sklearn.PLSRegression", "fastcv.PLSClassifier")
    path = ("n_components",)

    n_components: int = 2
    scale: bool = True

    @classmethod
    def read(cls, estimator: Any) -> PLS:
        if kind_of(estimator) == cls.kinds[1]:
            estimator = PLSRegression(**estimator.get_params())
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


def indicators(codes: IntArray, n_classes: int) -> FloatArray:
    """A classifier's targets. Of two classes, the second's says all."""
    return np.eye(n_classes)[codes][:, int(n_classes == 2) :]


def scores_of(predicted: FloatArray) -> FloatArray:
    """A classifier's `decision_function`, from its predicted indicators."""
    return 2 * predicted[:, 0] - 1 if predicted.shape[1] == 1 else predicted
