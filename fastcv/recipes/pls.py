"""Reads `PLSRegression`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fastcv.recipes.recipe import Model, Scaler, check_parameters, check_runs_to_convergence


@dataclass(frozen=True)
class PLS(Model):
    """Partial least squares. X and y are centred, and with `scale` both get unit variance."""

    engine = "pls"
    path = ("n_components",)

    n_components: int
    scale: bool

    def converged(self) -> Mapping[str, Any]:
        return {"tol": 1e-26, "max_iter": 10_000}

    def obstacle_to(self, scaler: Scaler) -> str | None:
        if scaler.weight is not None:
            return "the PLS engine takes no scaler with sample weights"
        return None


def read_pls(estimator: Any) -> PLS:
    check_parameters(estimator, {"n_components", "scale", "max_iter", "tol", "copy"})
    check_runs_to_convergence(estimator)
    return PLS(int(estimator.n_components), bool(estimator.scale))
