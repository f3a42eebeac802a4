"""Reads `PCA` in front of `LinearRegression` or `Ridge`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from fastcv.errors import Declined
from fastcv.recipes.recipe import Model, Scaler, check_parameters
from fastcv.recipes.ridge import Ridge


@dataclass(frozen=True)
class PCR(Model):
    """A regression on the leading principal components. PCA sees no sample weights."""

    engine = "pcr"
    path = ("n_components",)
    independent_targets = True

    n_components: int | None
    whiten: bool
    regression: Ridge

    def converged(self) -> Mapping[str, Any]:
        return {"svd_solver": "full"}

    def obstacle_to(self, scaler: Scaler) -> str | None:
        return None  # PCA centres, which absorbs the scaler's shift

    @property
    def flattens_one_target(self) -> bool:
        return self.regression.flattens_one_target


def read_pca(estimator: Any, model: Model) -> PCR:
    if not isinstance(model, Ridge):
        raise Declined("PCA has a fast engine only in front of LinearRegression or Ridge")
    check_parameters(estimator, {"n_components", "whiten", "svd_solver", "copy", "random_state"})
    if estimator.svd_solver in ("randomized", "arpack"):
        raise Declined(f"svd_solver={estimator.svd_solver!r} is iterative; 'auto' is fast")
    count = estimator.n_components
    if count is not None and not (isinstance(count, Integral) and int(count) > 0):
        raise Declined(f"PCA(n_components={count!r}) is refitted; a whole number above 0 is fast")
    return PCR(None if count is None else int(count), bool(estimator.whiten), model)
