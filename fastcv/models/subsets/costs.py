"""Estimates what one subset costs on all folds, for the shared solvers. It loads no Numba.

Work is in multiply-adds at the speed of BLAS.
"""

from __future__ import annotations

import math

from fastcv.blocks import batch_sizes
from fastcv.models.subset_contract import SubsetWorkload
from fastcv.routes import Cost

READING_WORK = 10
"""For reading one entry of a fold's column."""
# For one entry's part in a column's moments.
_MOMENT_WORK = 15
# For each of columns³ in factoring a matrix and inverting its factor.
_FACTOR_WORK = 2
# For a logarithm, with the arrays that NumPy makes around it.
_LOGARITHM_WORK = 300
# What a fit costs however small it is.
_FIT_WORK = 10_000
# Measured for Newton's method from a warm start: its Hessians, its steps, and a loss on one row.
_HESSIANS = 3
_STEPS = 7
_LOSS_WORK = 40
# For each of columns × rows² in a QR decomposition, and for the calls from Python around it.
_QR_WORK = 12
_CALLS = Cost(2e-4)
# A subset is solved in the span of the rows if it has this many columns for each.
_WIDE_COLUMNS_PER_ROW = 1.5

NOT_SHARED = Cost(math.inf)
"""The cost where a family has no solver of subsets, or none for this model."""


def is_wide(n_rows: int, size: int) -> bool:
    """Return whether Newton's method should work in the span of the rows."""
    return size > _WIDE_COLUMNS_PER_ROW * n_rows


def keeps_grams(n_folds: int, n_columns: int, size: int, n_subsets: float, is_step: bool) -> bool:
    """Return whether each fold's whole Gram matrix fits, and is quicker than the subsets' own."""
    if n_folds * n_columns**2 > batch_sizes.MAX_ENTRIES:
        return False
    return _gram_work_per_row(n_columns, False) < n_subsets * _gram_work_per_row(size, is_step)


def _gram_work_per_row(size: int, is_step: bool) -> float:
    """Return what a training row adds to one subset's matrix, or to one column of it."""
    if is_step:
        return size + 2 * READING_WORK
    return size * (size / 2 + 3 * READING_WORK)


def moments_cost(workload: SubsetWorkload, n_fits: int, n_outputs: int) -> Cost:
    """Return one subset's share of the moments of all columns, in so many fits."""
    n_moments = n_fits * workload.n_shared_columns
    work = n_moments * workload.n_rows * (_MOMENT_WORK + n_outputs) / workload.n_subsets
    return Cost.of_work(work, entries=n_moments * (6 + 3 * n_outputs))


def column_sums_cost(workload: SubsetWorkload) -> Cost:
    """Return the cost of naive Bayes, whose scores are sums of a term for each column."""
    n_folds = len(workload.folds)
    n_entries = len(workload.folds.test_sets.rows) * workload.n_columns
    terms = n_entries * READING_WORK * (2 + workload.n_classes)
    logarithms = n_folds * workload.n_columns * workload.n_classes * _LOGARITHM_WORK
    return Cost.of_work(terms + logarithms) + moments_cost(workload, n_folds, workload.n_classes)


def gram_cost(
    workload: SubsetWorkload, n_fits: int, n_outputs: int, *, sweeps: bool, solves: bool = True
) -> Cost:
    """Return the cost of `GramSystems`: with a fit for each fold, or one for leave-one-out.

    Unless it `solves` the equations, it only hands out their matrices.
    """
    size = workload.n_columns
    n_columns = workload.n_shared_columns
    is_step = sweeps and workload.is_step
    per_row = _gram_work_per_row(size, is_step)
    n_kept = 0
    if keeps_grams(n_fits, n_columns, size, workload.n_subsets, is_step):
        per_row = _gram_work_per_row(n_columns, False) / workload.n_subsets
        n_kept = n_fits * n_columns**2
    n_held_out = len(workload.folds.test_sets.rows)
    per_held_out_row = size + 2 * READING_WORK + n_outputs
    solving = _FACTOR_WORK * size**2
    if not solves:
        per_held_out_row = READING_WORK * size
    elif not is_step:
        per_held_out_row *= size
        solving = size * solving + _FIT_WORK
    work = n_fits * (workload.n_rows * per_row + solving) + n_held_out * per_held_out_row
    return Cost.of_work(work, n_kept + 4 * size**2) + moments_cost(workload, n_fits, n_outputs)


def newton_cost(
    workload: SubsetWorkload, *, is_penalised: bool, n_predictors: int = 1, n_parts: int = 1
) -> Cost:
    """Return the cost of `NewtonSubsets`."""
    n_rows = workload.n_rows
    size = workload.n_columns + 1
    rotation = Cost()
    if not is_penalised and size >= n_rows:
        return NOT_SHARED
    if is_wide(n_rows, size):
        rotation = _CALLS + Cost.of_work(_QR_WORK * size * n_rows**2, entries=3 * size * n_rows)
        size = n_rows
    n_coefficients = n_predictors * size
    n_blocks = max(1, n_predictors * (n_predictors - 1) // 2)
    hessian = n_blocks * n_rows * size * (size / 2 + READING_WORK) + n_coefficients**3
    step = n_rows * n_predictors * (4 * size + _LOSS_WORK)
    part = _FIT_WORK + READING_WORK * n_rows * size + _HESSIANS * hessian + _STEPS * step
    fit = Cost.of_work(n_parts * part, entries=2 * n_rows * size + 3 * n_coefficients**2)
    return (rotation + fit).repeated(len(workload.folds))
