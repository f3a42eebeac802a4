"""Reads `MultinomialNB`, `ComplementNB` and `BernoulliNB`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcv.errors import Declined
from fastcv.models.contract import Batch, Task
from fastcv.models.family import Feature, Job, Model
from fastcv.preprocessing.parameters import check_parameters


@dataclass(frozen=True)
class CountingBayes(Model):
    """Each class has a smoothed sum of each column."""

    engine = "naive_bayes"
    title = "naive Bayes on counts"
    kinds = ("sklearn.MultinomialNB", "sklearn.ComplementNB", "sklearn.BernoulliNB")
    path = ("alpha",)

    alpha: float = 1.0
    kind: str = "MultinomialNB"
    priors: tuple[float, ...] | None = None
    fit_prior: bool = True
    threshold: float | None = None
    norm: bool = False

    @classmethod
    def read(cls, estimator: Any) -> CountingBayes:
        understood = {"alpha", "force_alpha", "fit_prior", "class_prior", "binarize", "norm"}
        check_parameters(estimator, understood)
        priors = None if estimator.class_prior is None else tuple(map(float, estimator.class_prior))
        if np.ndim(estimator.alpha) or estimator.alpha < 1e-10 or min(priors or [1]) <= 0:
            raise Declined("the naive Bayes engine needs one alpha from 1e-10, and positive priors")
        options = getattr(estimator, "binarize", None), getattr(estimator, "norm", False)
        return cls(
            float(estimator.alpha), type(estimator).__name__, priors, estimator.fit_prior, *options
        )

    def obstacle(self, job: Job) -> Feature | str | None:
        if self.priors is not None and len(self.priors) != job.n_classes:
            return "class_prior does not have one number for each class"
        return job.beyond(Feature.WEIGHTS, Feature.SPARSE, Feature.SPARSE_CODES, Feature.MAPS)

    def refit_work(self, job: Job) -> float:
        return 10.0 * getattr(job.X, "nnz", job.n_rows * job.n_columns)

    def solve(self, task: Task) -> Iterator[Batch]:
        from fastcv.models.counts.solver import solve

        return solve(task)
