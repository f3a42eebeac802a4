"""Reads `LinearDiscriminantAnalysis` and `QuadraticDiscriminantAnalysis`."""

from __future__ import annotations

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcv.errors import Declined
from fastcv.recipes.recipe import Model, Scaler, check_parameters

_UNDERSTOOD = {"solver", "priors", "tol", "store_covariance"}
# Two classes of two rows. Each has a scatter of 2, and their means are 4 apart.
_PROBE = np.array([[0.0], [2.0], [4.0], [6.0]]), np.array([0, 0, 1, 1])


@dataclass(frozen=True)
class Discriminant(Model):
    """Gaussian classes, with one covariance matrix for all or, if quadratic, one each."""

    engine = "discriminant"

    quadratic: bool
    solver: str
    priors: tuple[float, ...] | None
    tol: float
    ddof: int
    """What each class takes off the number of rows that a scatter matrix is divided by."""
    reg_param: float = 0.0
    n_components: int = 0
    """It changes no prediction, but a fit raises if it is too large."""

    def obstacle_to(self, scaler: Scaler) -> str | None:
        if self.quadratic:
            return "a scaler that is fitted in each fold changes QDA's scores; scale X beforehand"
        if self.solver != "svd":
            return f"a scaler can change LDA's scores with solver={self.solver!r}; use 'svd'"
        if scaler.weight is not None:
            return "the discriminant engine takes no weights for a scaler"
        return None


def read_linear(estimator: Any) -> Discriminant:
    check_parameters(estimator, _UNDERSTOOD | {"n_components"})
    solver, priors = estimator.solver, _priors(estimator)
    if priors is not None and abs(sum(priors) - 1) > 1e-14:
        raise Declined("the discriminant engine needs LDA's priors to add up to 1")
    ddof = _linear_ddof(estimator.__class__) if solver == "svd" else 0
    return Discriminant(
        False, solver, priors, estimator.tol, ddof, n_components=estimator.n_components or 0
    )


def read_quadratic(estimator: Any) -> Discriminant:
    check_parameters(estimator, _UNDERSTOOD | {"reg_param"})
    solver, priors = getattr(estimator, "solver", "svd"), _priors(estimator)
    if solver == "eigen":  # it ignores reg_param
        return Discriminant(True, solver, priors, estimator.tol, 0)
    ddof = _quadratic_ddof(estimator.__class__)
    return Discriminant(True, solver, priors, estimator.tol, ddof, float(estimator.reg_param))


def _priors(estimator: Any) -> tuple[float, ...] | None:
    if estimator.priors is None:
        return None
    priors = np.asarray(estimator.priors)
    numbers = priors.ndim == 1 and (priors.dtype == np.float64 or priors.dtype.kind in "iu")
    if not (numbers and np.isfinite(priors).all() and (priors > 0).all()):
        raise Declined("the discriminant engine needs priors that are positive float64 numbers")
    return tuple(map(float, priors))


@functools.cache
def _linear_ddof(kind: Any) -> int:
    """Versions of scikit-learn differ, so ask it: the coefficient is 4 − 2 ddof."""
    return round(2 - float(kind().fit(*_PROBE).coef_[0, 0]) / 2)


@functools.cache
def _quadratic_ddof(kind: Any) -> int:
    """Likewise: the variance is 2 / (2 − ddof)."""
    return round(2 - 2 / float(kind().fit(*_PROBE).scalings_[0][0]))
