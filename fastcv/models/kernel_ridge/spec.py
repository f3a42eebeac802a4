"""Reads `KernelRidge`."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from fastcv.blocks.memory import require_memory
from fastcv.errors import Declined
from fastcv.folds.folds import Folds
from fastcv.models.contract import Batch, Task, Workload
from fastcv.models.family import Feature, Job, Model
from fastcv.preprocessing.parameters import check_parameters
from fastcv.preprocessing.stages import Mapped, having
from fastcv.preprocessing.transformers.registry import specs_within
from fastcv.routes import Cost

FEW_ALPHAS = 5
"""A tridiagonal form, which all alphas share, costs about this many Cholesky factors."""
INVERSES_AT_ONCE = 4
"""The inverses that are in use at once. Each is as large as the kernel matrix."""

_KERNEL_PARAMETERS = ("gamma", "degree", "coef0")

# Measured multiply-adds for an entry of the kernel matrix: of a named kernel, and of a function.
_NAMED_KERNEL_WORK = 200
_PYTHON_KERNEL_WORK = 1e5
# Inverting a Cholesky factor makes it cost this many times as much.
_INVERSION_FACTOR = 1.5
# Measured shares of a refit: for the engine's checks, and for a fold that it factors alone.
_SET_UP_SHARE = 0.25
_FOLD_SHARE = 0.8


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
    def read(cls, estimator: BaseEstimator) -> KernelRidge:
        """Return the estimator as plain data, or raise `Declined`."""
        check_parameters(estimator, {"alpha", "kernel", "kernel_params", *_KERNEL_PARAMETERS})
        if np.ndim(estimator.alpha) > 0:
            raise Declined("the kernel ridge engine takes one alpha for all targets")
        if callable(estimator.kernel):
            parameters = estimator.kernel_params or {}
        else:
            parameters = {name: getattr(estimator, name) for name in _KERNEL_PARAMETERS}
        return cls(alpha=float(estimator.alpha), kernel=estimator.kernel, parameters=parameters)

    def obstacle(self, job: Job) -> Feature | str | None:
        """Return why the engine can't take the job, or None if it can.

        Raises `MemoryError` if the kernel matrix can't fit, as not even a refit could then run.
        """
        require_memory(8.0 * job.n_rows**2, f"the kernel matrix of {job.n_rows:,} rows")
        if self.is_precomputed and job.stages:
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

    def refit_cost(self, workload: Workload) -> Cost:
        """Estimate the kernel matrix of one fold's training rows, and its Cholesky factor."""
        n_train = _typical_training_rows(workload.folds)
        work = self._work(n_train, workload.n_columns, n_factors=1)
        return Cost.of_work(work, entries=3 * n_train**2)

    def engine_cost(self, workload: Workload) -> Cost:
        """Estimate the inverse for all rows or, where that is dearer, a factor for each fold."""
        folds = workload.folds
        n_alphas = len(workload.models)
        n_factors = min(n_alphas, FEW_ALPHAS)
        n_rows = _typical_training_rows(folds)
        one_fold = self._work(n_rows, workload.n_columns, n_factors)
        work = one_fold * (_SET_UP_SHARE + _FOLD_SHARE * len(folds))
        if folds_share_an_inverse(folds):
            n_rows = workload.n_rows
            work = min(work, self._work(n_rows, workload.n_columns, n_factors * _INVERSION_FACTOR))
        return Cost.of_work(work, entries=matrices_needed(n_alphas) * n_rows**2)

    def _work(self, n_rows: float, n_columns: int, n_factors: float) -> float:
        """Return the multiply-adds of a kernel matrix, and of so many Cholesky factors of it."""
        entry_work = _NAMED_KERNEL_WORK + n_columns / 3
        if callable(self.kernel):
            entry_work += _PYTHON_KERNEL_WORK
        return n_rows**2 * entry_work + n_factors * n_rows**3 / 3

    def solve(self, task: Task) -> Iterator[Batch]:
        """Run the engine. It is imported only now, because it loads Numba."""
        from fastcv.models.kernel_ridge.solver import solve

        return solve(task)

    @property
    def normalises_rows(self) -> bool:
        return self.kernel == "cosine"

    @property
    def is_precomputed(self) -> bool:
        """Whether X is itself the kernel matrix, with a column for each row."""
        return self.kernel == "precomputed"


def folds_share_an_inverse(folds: Folds) -> bool:
    """Return whether factoring all rows once solves every fold, and costs less than their own."""
    if not folds.complementary:
        return False
    training_shares = 1 - folds.test_sets.sizes / folds.n_rows
    return bool(np.sum(training_shares**3) > 1)  # factoring m rows costs m³


def matrices_needed(n_alphas: int) -> int:
    """Return about how many arrays of the kernel matrix's size the engine holds at once."""
    n_inverses = 1 if n_alphas <= FEW_ALPHAS else INVERSES_AT_ONCE
    return 3 + n_inverses


def _typical_training_rows(folds: Folds) -> float:
    """Return the mean number of rows that a fold does not hold out."""
    return max(1.0, folds.n_rows - len(folds.test_sets.rows) / len(folds))


def _has_components(stage: Mapped) -> bool:
    """Return whether the stage's step is a PCA, or has one inside it."""
    return any(spec.mixes_columns for spec in specs_within(stage.step))
