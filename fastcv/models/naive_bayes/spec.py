"""Reads `GaussianNB`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcv.errors import Declined
from fastcv.models.contract import Batch, Task
from fastcv.models.family import AS_A_PENALTY, Feature, Job, Model
from fastcv.preprocessing.parameters import check_parameters


@dataclass(frozen=True)
class GaussianBayes(Model):
    """Within each class the columns are independent Gaussians."""

    engine = "naive_bayes"
    title = "naive Bayes"
    kinds = ("sklearn.GaussianNB",)
    path = ("var_smoothing",)

    smoothing: float = 1e-9
    priors: tuple[float, ...] | None = None

    @classmethod
    def read(cls, estimator: Any) -> GaussianBayes:
        check_parameters(estimator, {"var_smoothing", "priors"})
        priors = None if estimator.priors is None else tuple(map(float, estimator.priors))
        if priors is not None and not (min(priors) > 0 and np.isclose(sum(priors), 1)):
            raise Declined("the naive Bayes engine needs positive priors that add up to 1")
        return cls(float(estimator.var_smoothing), priors)

    def obstacle(self, job: Job) -> Feature | str | None:
        if self.priors is not None and len(self.priors) != job.n_classes:
            return "priors does not have one number for each class"
        return job.beyond(*AS_A_PENALTY)

    def solve(self, task: Task) -> Iterator[Batch]:
        from fastcv.models.naive_bayes.solver import solve

        return solve(task)
