"""Reads `KernelRidge`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastcv.blocks.memory import require_memory
from fastcv.errors import Declined
from fastcv.models.contract import Batch, Task
from fastcv.models.family import Feature, Job, Model
from fastcv.preprocessing.mappable import effect_of
from fastcv.preprocessing.parameters import check_parameters
from fastcv.preprocessing.stages import Mapped, having


@dataclass(frozen=True)
class KernelRidge(Model):
    """Predicts K(x, X) c, where (K + alpha / weight) c = y. There is no intercept."""

    engine = "kernel_ridge"
    title = "kernel ridge"
    kinds = ("sklearn.KernelRidge",)
    path = ("alpha",)

    alpha: float = 1.0
    kernel: str | Callable[..., float] = "linear"
    parameters: Mapping[str, Any] = field(default_factory=dict)
    """What `pairwise_kernels` is given."""

    @classmethod
    def read(cls, estimator: Any) -> KernelRidge:
        of_kernel = ("gamma", "degree", "coef0")
        check_parameters(estimator, {"alpha", "kernel", "kernel_params", *of_kernel})
        if np.ndim(estimator.alpha) > 0:
            raise Declined("the kernel ridge engine takes one alpha for all targets")
        parameters = {name: getattr(estimator, name) for name in of_kernel}
        if callable(estimator.kernel):
            parameters = estimator.kernel_params or {}
        return cls(float(estimator.alpha), estimator.kernel, parameters)

    def obstacle(self, job: Job) -> Feature | str | None:
        # Not even a refit could run.
        require_memory(8.0 * job.n_rows**2, f"the kernel matrix of {job.n_rows:,} rows")
        if self.pairwise and job.stages:
            return "a precomputed kernel can't follow other steps on the fast path"
        if callable(self.kernel) and any(map(_has_components, having(Mapped, job.stages))):
            return "a kernel function may depend on signs that rounding picks in PCA"
        if job.scaler:
            return Feature.STANDARD_SCALER  # it is then read as a map
        if feature := job.beyond(Feature.WEIGHTS, Feature.SEPARATE_TARGETS, Feature.SPARSE_CODES):
            return feature
        if callable(self.kernel) and job.X is not None and np.asarray(job.X).dtype.kind != "f":
            return "a kernel function may index by X's whole numbers; X as floats is fast"
        return None

    def refit_work(self, job: Job) -> float:
        return job.n_rows**2 * (
            1e4 * callable(self.kernel) + (job.n_rows + job.n_columns) / 30 + 20
        )

    def solve(self, task: Task) -> Iterator[Batch]:
        from fastcv.models.kernel_ridge.solver import solve

        return solve(task)

    @property
    def normalises_rows(self) -> bool:
        return self.kernel == "cosine"

    @property
    def pairwise(self) -> bool:
        """Whether X has a column for each row."""
        return self.kernel == "precomputed"


def _has_components(stage: Mapped) -> bool:
    parts = (stage.step.estimator, *stage.step.estimator.get_params().values())
    return any(effect_of(part) == "components" for part in parts)
