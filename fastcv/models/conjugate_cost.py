"""Estimates and counts the work of conjugate gradients, without loading Numba."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from fastcv.blocks import batch_sizes
from fastcv.fold_stats.sparsity import SPARSE_ENTRY_COST, product_work
from fastcv.models.contract import Workload
from fastcv.routes import Budget, Cost, Route, RouteName

USUAL_STEPS = 60
"""The steps that reach a logit's tolerance on scaled data, where its shape tells no more."""
MAX_STEPS = 1500
"""The steps after which a fold is given up, whatever the budget."""
WORK_PER_ENTRY = 80
"""The work in one step on each predictor and each coefficient, in multiply-adds."""
# The calls from Python in one step of one batch, in the multiply-adds that take as long.
_CALL_WORK = 2e6
# By measurement, a step's two float32 products take as long as this many in float64: to read X,
# and then for each vector. Sparse X is read once for every so many vectors.
_READING_PRODUCTS = 4.0
_PRODUCTS_PER_VECTOR = 0.75
_SPARSE_PRODUCTS = 3.0
_SPARSE_LANES = 8
# A step holds about this many arrays of predictors, and as many of coefficients.
_ARRAYS = 8
# Products reach their full speed at about so many vectors, and calls at so many predictors.
_DENSE_VECTORS = 64
_SPARSE_VECTORS = 16
_BATCH_PREDICTORS = 2**17


def folds_per_batch(n_rows: int, n_columns: int, n_predictors: int, is_sparse: bool) -> int:
    """Return how many folds take their steps together.

    They must be enough to repay the calls from Python, and reading X. Beyond that fewer are better,
    as they stay in cache, and a fold that is alone skips its held-out rows.
    """
    entries_per_fold = n_predictors * (n_rows + n_columns)
    n_vectors = _SPARSE_VECTORS if is_sparse else min(_DENSE_VECTORS, n_columns // 4)
    enough = max(_BATCH_PREDICTORS // entries_per_fold, n_vectors // n_predictors)
    return max(1, min(enough, batch_sizes.MEMORY_ENTRIES // entries_per_fold))


def work_per_product(workload: Workload) -> float:
    """Return the multiply-adds of X times one vector."""
    X = workload.X
    is_numeric = isinstance(X, np.ndarray) and X.dtype.kind in "biuf" and X.ndim == 2
    if X is not None and (is_numeric or sparse.issparse(X)) and X.shape[1] == workload.n_columns:
        return product_work(X)
    n_dense_entries = float(workload.n_rows * workload.n_columns)
    if workload.n_sparse_entries is None:
        return n_dense_entries
    return min(n_dense_entries, SPARSE_ENTRY_COST * workload.n_sparse_entries)


def skips_zeros(workload: Workload) -> bool:
    """Return whether products with X read only its nonzero entries, whatever its format."""
    return work_per_product(workload) < workload.n_rows * workload.n_columns


def step_cost(workload: Workload, n_vectors: float, n_predictors: int = 1) -> Cost:
    """Return the cost of one step on so many vectors of coefficients, over all folds."""
    n_folds = n_vectors / n_predictors
    n_rows = workload.n_rows
    n_columns = workload.n_columns
    work = work_per_product(workload)
    is_sparse = work < n_rows * n_columns  # `skips_zeros` would sample X again
    batch_size = min(n_folds, folds_per_batch(n_rows, n_columns, n_predictors, is_sparse))
    in_batch = batch_size * n_predictors
    if is_sparse:
        products = _SPARSE_PRODUCTS * math.ceil(in_batch / _SPARSE_LANES) * work
    else:
        products = (_READING_PRODUCTS + _PRODUCTS_PER_VECTOR * in_batch) * work
    n_entries = in_batch * (n_rows + n_columns)
    each_batch = _CALL_WORK + products + WORK_PER_ENTRY * n_entries
    # The float32 copy of X, and a batch's own, take as much room as one in float64.
    return Cost.of_work(each_batch * n_folds / batch_size, entries=work + _ARRAYS * n_entries)


def conjugate_route(workload: Workload, cost: Cost, *, has_penalty: bool) -> Route:
    """Return the route of conjugate gradients at this cost, or with its obstacle."""
    obstacle = None
    if not has_penalty:
        obstacle = "conjugate gradients need a penalty"
    elif workload.is_remote:
        obstacle = "conjugate gradients need X in memory"
    elif workload.n_source_columns is not None:
        obstacle = "conjugate gradients need all folds to share one matrix"
    return Route(RouteName.CONJUGATE_GRADIENTS, cost, obstacle)


def as_last_resort(route: Route) -> Route:
    """Return the route with no estimate of its seconds, so that no budget hands over to it.

    It still runs if it is forced, or if the other routes can't finish or don't fit in memory.
    """
    return replace(route, cost=replace(route.cost, seconds=math.inf))


@dataclass(frozen=True)
class StepAllowance:
    """How many steps each fit may take, and the budget against which they are counted."""

    max_steps: int
    budget: Budget
    cost_per_fit: Cost
    """Of one step on one fold, for one candidate and one target."""

    @classmethod
    def of(
        cls, budget: Budget, *, seconds: float, step_of_all_fits: Cost, n_fits: int
    ) -> StepAllowance:
        """Give every fit the same share of the `seconds`, so that a hopeless run stops early."""
        max_steps = int(min(seconds / step_of_all_fits.seconds, MAX_STEPS))
        return cls(max_steps, budget, step_of_all_fits.repeated(1 / n_fits))

    def spend(self, n_fits: int) -> None:
        """Count one step on so many fits. Raises `OverBudget` if the budget is spent."""
        self.budget.spend(self.cost_per_fit.repeated(n_fits))
