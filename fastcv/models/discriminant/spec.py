"""Reads `LinearDiscriminantAnalysis` and `QuadraticDiscriminantAnalysis`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastcv.compat.versions import lda_ddof, qda_ddof
from fastcv.errors import Declined
from fastcv.models.contract import Batch, Task
from fastcv.models.family import Feature, Job, Model
from fastcv.preprocessing.parameters import check_parameters, kind_of


@dataclass(frozen=True)
class Discriminant(Model):
    """Gaussian classes, with one covariance matrix for all or, if quadratic, one each."""

    engine = "discriminant"
    title = "LDA"
    n_shared_outputs = 1
    kinds = ("sklearn.LinearDiscriminantAnalysis", "sklearn.QuadraticDiscriminantAnalysis")

    quadratic: bool = False
    solver: str = "svd"
    priors: tuple[float, ...] | None = None
    tol: float = 1e-4
    ddof: int = 0
    """What each class takes off the number of rows that a scatter matrix is divided by."""
    reg_param: float = 0.0
    shrinkage: float = 0.0
    n_components: int = 0
    """It changes no prediction, but a fit raises if it is too large."""

    @classmethod
    def read(cls, estimator: Any) -> Discriminant:
        understood = {"solver", "priors", "tol", "store_covariance", "n_components", "reg_param"}
        linear = kind_of(estimator) == cls.kinds[0]
        check_parameters(estimator, understood | ({"shrinkage"} if linear else set()))
        solver = getattr(estimator, "solver", "svd")
        priors = _priors(estimator)
        kind = estimator.__class__
        model = cls(not linear, solver, priors, estimator.tol)
        if model.quadratic and solver == "eigen":  # it ignores reg_param
            return model
        if model.quadratic:
            return replace(model, ddof=qda_ddof(kind), reg_param=float(estimator.reg_param))
        if priors is not None and abs(sum(priors) - 1) > 1e-14:
            raise Declined("the discriminant engine needs LDA's priors to add up to 1")
        if estimator.shrinkage is not None:
            if estimator.shrinkage == "auto" or solver == "svd":
                raise Declined("shrinkage is fast as a number, with solver='lsqr' or 'eigen'")
            model = replace(model, shrinkage=float(estimator.shrinkage))
        ddof = lda_ddof(kind) if solver == "svd" else 0
        return replace(model, ddof=ddof, n_components=estimator.n_components or 0)

    def obstacle(self, job: Job) -> Feature | str | None:
        if job.n_columns >= job.n_rows and not self.shrinkage:
            return "with no more rows than columns, every covariance matrix is singular"
        ignores_scales = self.reg_param == 0 if self.quadratic else self.solver == "svd"
        return job.beyond(Feature.MAPS, *[Feature.STANDARD_SCALER] * ignores_scales)

    @property
    def drops_directions(self) -> bool:
        """Whether scikit-learn leaves out those in which the classes' spread is under `tol`."""
        return self.solver == "svd" and not self.quadratic

    def solve(self, task: Task) -> Iterator[Batch]:
        from fastcv.models.discriminant.solver import solve

        return solve(task)


def _priors(estimator: Any) -> tuple[float, ...] | None:
    if estimator.priors is None:
        return None
    priors = np.asarray(estimator.priors)
    numbers = priors.ndim == 1 and (priors.dtype == np.float64 or priors.dtype.kind in "iu")
    if not (numbers and np.isfinite(priors).all() and (priors > 0).all()):
        raise Declined("the discriminant engine needs priors that are positive float64 numbers")
    return tuple(map(float, priors))
