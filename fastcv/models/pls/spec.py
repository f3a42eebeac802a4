"""Reads `PLSRegression` and `PLSClassifier`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.cross_decomposition import PLSRegression

from fastcv.arrays import FloatArray, IntArray
from fastcv.models.contract import Batch, Task, Workload
from fastcv.models.family import Feature, Job, Model
from fastcv.models.subset_contract import SubsetSolver, SubsetWorkload
from fastcv.models.subsets.costs import gram_cost
from fastcv.preprocessing.parameters import check_parameters, check_runs_to_convergence, kind_of
from fastcv.routes import Cost

# These were fitted to CPU times. Work is in multiply-adds at the speed of BLAS.
# Copying and centring X and taking its moments, for each entry.
_WORK_PER_ENTRY = 100
# One multiply-add in the kernels' loops over vectors, whose speed is set by memory.
_VECTOR_WORK = 4
# The passes over each fold's vectors in one component, beside one for each other component.
_VECTOR_PASSES = 10


@dataclass(frozen=True)
class PLS(Model):
    """Partial least squares. X and y are centred, and with `scale` both get unit variance."""

    engine = "pls"
    title = "PLS"
    is_linear = True
    kinds = ("sklearn.PLSRegression", "fastcv.PLSClassifier")
    path = ("n_components",)
    compile_seconds = 3.0

    n_components: int = 2
    scale: bool = True

    @classmethod
    def read(cls, estimator: BaseEstimator) -> PLS:
        """Return the estimator as plain data, or raise `Declined` if the engine can't fit it."""
        if kind_of(estimator) == "fastcv.PLSClassifier":
            estimator = PLSRegression(**estimator.get_params())
        check_parameters(estimator, {"n_components", "scale", "max_iter", "tol", "copy"})
        check_runs_to_convergence(estimator)
        return cls(n_components=int(estimator.n_components), scale=bool(estimator.scale))

    def obstacle(self, job: Job) -> Feature | str | None:
        """Return a feature of the job that the engine lacks, or None."""
        handled = [Feature.STANDARD_SCALER]
        if job.n_columns < job.n_rows:  # maps are solved from each fold's Gram matrix
            handled.append(Feature.MAPS)
        return job.beyond(*handled)

    def solve(self, task: Task[PLS]) -> Iterator[Batch]:
        """Load the engine, and return its batches of held-out predictions."""
        from fastcv.models.pls.solver import solve

        return solve(task)

    def engine_cost(self, workload: Workload[PLS]) -> Cost:
        """Estimate the cost of the components of all folds, up to the most that are asked for."""
        folds = workload.folds
        n_rows = workload.n_rows
        entries = n_rows * workload.n_columns
        n_outputs = _count_outputs(workload)
        rank = min(n_rows, workload.n_columns)
        n_components = min(rank, max(model.n_components for model in workload.models))
        total_components = len(folds) * n_components

        # Each component needs XᵀX r: from X itself, or from a shared Gram matrix or rotation.
        products = total_components * 2 * entries
        if folds.complementary:
            products = min(products, entries * rank + total_components * rank**2)
        if self.scale or workload.has_scaler:
            # A fold's own scales are applied in the columns, if X was rotated to fewer.
            products += total_components * 2 * rank * (workload.n_columns - rank)
        n_passes = _VECTOR_PASSES + n_components + 2 * (folds.test_sets.largest + n_outputs)
        vectors = total_components * n_passes * rank * _VECTOR_WORK
        set_up = entries * (_WORK_PER_ENTRY + n_outputs)
        return Cost.of_work(set_up + products + vectors, entries=2 * entries + rank**2)

    def refit_cost(self, workload: Workload) -> Cost:
        """Estimate the cost of one fit: a linear model's, and the power method on its targets."""
        n_components = min(self.n_components, workload.n_columns)
        passes = workload.n_rows * workload.n_columns * n_components * _count_outputs(workload)
        return super().refit_cost(workload) + Cost.of_work(passes * _VECTOR_WORK)

    def subset_cost(self, workload: SubsetWorkload) -> Cost:
        """Estimate each fold's Gram matrix on the subset, and its product in each component."""
        n_folds = len(workload.folds)
        size = workload.n_columns
        grams = gram_cost(workload, n_folds, _count_outputs(workload), sweeps=False, solves=False)
        products = n_folds * self.n_components * size * (size + _VECTOR_PASSES) * _VECTOR_WORK
        return grams + Cost.of_work(products)

    def subset_solver(self, task: Task[PLS]) -> SubsetSolver:
        from fastcv.models.pls.subsets import PLSSubsets

        return PLSSubsets(task)

    def converged(self) -> Mapping[str, Any]:
        """Return the parameters that make scikit-learn's power method run to convergence."""
        return {"tol": 1e-26, "max_iter": 10_000}


def _count_outputs(workload: Workload) -> int:
    """Return the number of columns of Y, which for a classifier are its `indicators`."""
    if workload.n_classes > 2:
        return workload.n_classes
    return workload.n_targets


def indicators(codes: IntArray, n_classes: int) -> FloatArray:
    """Return a classifier's 0/1 targets, (rows, classes), from each row's class number.

    Two classes need only the second's column, so the result is then (rows, 1).
    """
    one_hot = np.eye(n_classes)[codes]
    if n_classes == 2:
        return one_hot[:, 1:]
    return one_hot


def scores_of(predicted: FloatArray) -> FloatArray:
    """Return a classifier's `decision_function`, from its predicted `indicators`.

    For two classes it is (rows,), and positive where the second is predicted.
    """
    if predicted.shape[1] == 1:
        return 2 * predicted[:, 0] - 1
    return predicted
