"""Reads `KernelRidge` and `KernelRegression`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastcv.blocks.memory import require_memory
from fastcv.errors import Declined
from fastcv.recipes.recipe import Model, Scaler, check_parameters

_SCALER_OBSTACLE = (
    "a scaler that is fitted in each fold gives each fold its own kernel; "
    "scale X beforehand by known constants for the fast engine"
)


@dataclass(frozen=True)
class KernelRidge(Model):
    """Predicts K(x, X) c, where (K + alpha / weight) c = y. There is no intercept."""

    engine = "kernel_ridge"
    path = ("alpha",)
    independent_targets = True

    alpha: float
    kernel: str | Callable[..., float]
    parameters: Mapping[str, Any]
    """What `pairwise_kernels` is given."""

    def obstacle_to(self, scaler: Scaler) -> str:
        return _SCALER_OBSTACLE

    def require_room(self, n_rows: int) -> None:
        require_memory(8.0 * n_rows**2, f"the kernel matrix of {n_rows:,} rows")

    @property
    def pairwise(self) -> bool:
        return self.kernel == "precomputed"


@dataclass(frozen=True)
class KernelRegression(Model):
    """Predicts the mean of y, weighted by weight · exp(−distance² / (2 bandwidth²))."""

    engine = "kernel_regression"
    path = ("bandwidth",)
    independent_targets = True

    bandwidth: float

    def obstacle_to(self, scaler: Scaler) -> str:
        return _SCALER_OBSTACLE


def read_kernel_ridge(estimator: Any) -> KernelRidge:
    check_parameters(estimator, {"alpha", "kernel", "gamma", "degree", "coef0", "kernel_params"})
    if np.ndim(estimator.alpha) > 0:
        raise Declined("the kernel ridge engine takes one alpha for all targets")
    if callable(estimator.kernel):
        parameters = estimator.kernel_params or {}
    else:
        parameters = {name: getattr(estimator, name) for name in ("gamma", "degree", "coef0")}
    return KernelRidge(float(estimator.alpha), estimator.kernel, parameters)


def read_kernel_regression(estimator: Any) -> KernelRegression:
    check_parameters(estimator, {"bandwidth"})
    try:
        return KernelRegression(estimator._checked_bandwidth())
    except ValueError as error:
        raise Declined(str(error)) from error
