"""Estimates the cost of each route to a ridge fit, and of a refit, without loading Numba."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from fastcv.blocks import batch_sizes
from fastcv.folds.folds import Folds
from fastcv.models.conjugate_cost import (
    USUAL_STEPS,
    as_last_resort,
    conjugate_route,
    skips_zeros,
    step_cost,
)
from fastcv.models.contract import Workload
from fastcv.models.family import MAX_FACTORED
from fastcv.routes import Cost, Route, RouteName

if TYPE_CHECKING:
    from fastcv.models.ridge.spec import Ridge

MIN_PIVOTED_COLUMNS = 50
"""From this many columns, a call of LAPACK for each fold's map beats arithmetic on a stack."""

FOLDS_PER_ELIMINATION = 256
"""A larger batch has more columns that some fold lacks, which can't be eliminated for all."""

MAX_FACTORED_ALPHAS = 12
"""In a backtest, one eigendecomposition takes about as long as so many Cholesky factors."""

# With fewer windows than this, running sums save little.
_MIN_WINDOWS = 8
# Ridge's tolerance has twice the digits of a logit's.
_USUAL_STEPS = 2 * USUAL_STEPS
# The steps on dense X: a compromise, as correlated columns take several times as many as others.
_DENSE_STEPS = 300
# The large products of the direct method, and of scikit-learn, take this share of the usual time.
_LARGE_PRODUCT_SHARE = 0.5
# The products of two square matrices that the direct method takes for all rows, and for each fold
# of several rows.
_SHARED_PRODUCTS = 12
_FOLD_PRODUCTS = 3
# Those that take as long as a symmetric eigendecomposition.
_EIGEN_PRODUCTS = 5
# Behind maps: those for each fold and alpha, and the most work on an entry of the shared matrix.
_MAPPED_PRODUCTS = 1.5
_MAPPING_WORK = 300
# With fewer columns than this that no fold's map changes, eliminating them once saves little.
_MIN_FIXED_COLUMNS = 20
# A fold's work on each column of the shared matrix, to find those columns and to read its row.
_FIXED_COLUMN_WORK = 3000
# Checking, centring and reading one entry of X, in the multiply-adds that take as long.
_ENTRY_WORK = 60
# The same in scikit-learn's fit, which copies X.
_REFIT_ENTRY_WORK = 150
# The square matrices that the direct method holds at once.
_MATRICES = 8
# scikit-learn's conjugate gradients on sparse X take at most as long as this many of our steps.
_STEPS_PER_SPARSE_REFIT = 1.5 * _USUAL_STEPS
# X is nearly square if it has more columns than this, and at most so many rows for each.
_SQUARE_COLUMNS = 100
_SQUARE_ROWS_PER_COLUMN = 30
# By measurement, the engine on so many folds takes as long as their refits.
_BREAK_EVEN_FOLDS = 1.5
_BREAK_EVEN_FOLDS_IF_SQUARE = 7.5


def ridge_routes(workload: Workload[Ridge]) -> list[Route]:
    """Return the direct method's route, and that of conjugate gradients."""
    alphas = [model.alpha for model in workload.models]
    direct = Route(RouteName.ENGINE, direct_cost(workload))
    n_steps = _USUAL_STEPS if skips_zeros(workload) else _DENSE_STEPS
    iterative_cost = step_of_all_fits(workload).repeated(n_steps)
    iterative = conjugate_route(workload, iterative_cost, has_penalty=max(alphas) > 0)
    if iterative.obstacle:
        return [direct, iterative]

    rank = min(workload.n_rows, workload.n_columns)
    is_wide = workload.models[0].is_wide(workload.n_rows, workload.n_columns)
    # Leverages need the inverse, and are given for as long as it takes about a second.
    gives_leverage = workload.wants_leverage and rank <= MAX_FACTORED
    if workload.wants_coefficients and is_wide:
        direct = as_last_resort(direct)  # the dual has no coefficients
    elif gives_leverage or direct.cost.seconds <= iterative.cost.seconds:
        return [direct, as_last_resort(iterative)]

    if skips_zeros(workload) and rank > MAX_FACTORED and min(alphas) > 0:
        obstacle = "large sparse data needs scaled columns, or a larger alpha"
        direct = replace(direct, obstacle=obstacle)
    return [direct, iterative]


def solves_by_windows(folds: Folds) -> bool:
    """Return whether the folds of a tall matrix go to `windows.py`, as a backtest's do."""
    return folds.windows is not None and not folds.complementary and len(folds) >= _MIN_WINDOWS


def step_of_all_fits(workload: Workload[Ridge]) -> Cost:
    """Return the cost of one step of conjugate gradients on every fold, alpha and target."""
    n_runs = len(workload.models) * _count_outputs(workload)
    return step_cost(workload, n_vectors=len(workload.folds)).repeated(n_runs)


def ridge_refit_cost(workload: Workload[Ridge]) -> Cost:
    """Return the cost of one converged fit by scikit-learn.

    On dense X it follows from the number of folds at which the engine breaks even. With a penalty
    it is at most that of one Gram matrix and its Cholesky factor.
    """
    if workload.is_sparse:
        n_steps = _STEPS_PER_SPARSE_REFIT * _count_outputs(workload)
        return step_cost(workload, n_vectors=1).repeated(n_steps)
    rank = min(workload.n_rows, workload.n_columns)
    n_folds = _BREAK_EVEN_FOLDS
    if rank > max(_SQUARE_COLUMNS, workload.n_rows / _SQUARE_ROWS_PER_COLUMN):
        n_folds = _BREAK_EVEN_FOLDS_IF_SQUARE
    work = _direct_work(workload, n_folds) / n_folds
    if workload.models[0].penalised:
        products = _LARGE_PRODUCT_SHARE * (workload.n_entries * rank / 2 + rank**3 / 3)
        work = min(work, products + _REFIT_ENTRY_WORK * workload.n_entries)
    return Cost.of_work(work, entries=2 * workload.n_entries + rank**2)


def decomposition_work(workload: Workload) -> float:
    """Return the multiply-adds that form one fold's Gram or kernel matrix and diagonalise it."""
    n_train = workload.n_rows - workload.folds.test_sets.largest
    order = min(n_train, workload.n_columns)
    return n_train * workload.n_columns * (order / 2 + _ENTRY_WORK) + _EIGEN_PRODUCTS * order**3


def _count_outputs(workload: Workload[Ridge]) -> int:
    """Return the number of targets. A classifier has one for each class, or one for two classes."""
    if workload.n_classes > 2:
        return workload.n_targets * workload.n_classes
    return workload.n_targets


def direct_cost(workload: Workload[Ridge]) -> Cost:
    """Return the cost of solving every fold and alpha from Gram or kernel matrices."""
    n_folds = len(workload.folds)
    rank = min(workload.n_rows, workload.n_columns)
    is_wide = workload.models[0].is_wide(workload.n_rows, workload.n_columns)
    if is_wide and (workload.has_scaler or not workload.folds.complementary):
        work = n_folds * decomposition_work(workload)
    elif workload.n_source_columns is not None:
        work = _mapped_work(workload, workload.n_source_columns)
    elif solves_by_windows(workload.folds):
        work = _windows_work(workload)
    else:
        work = _direct_work(workload, n_folds, product_share=1 if is_wide else _LARGE_PRODUCT_SHARE)
    n_responses = (
        len(workload.folds.test_sets.rows) * len(workload.models) * _count_outputs(workload)
    )
    work += n_responses * rank
    return Cost.of_work(work, entries=_MATRICES * rank**2)


def _direct_work(workload: Workload[Ridge], n_folds: float, product_share: float = 1) -> float:
    """Return the multiply-adds that form and factor the matrices of so many folds."""
    folds = workload.folds
    rank = min(workload.n_rows, workload.n_columns)
    each_pass = workload.n_rows * workload.n_columns * (product_share * rank + _ENTRY_WORK)
    # One pass is for all rows. Complementary folds then need only their held-out rows.
    n_passes = 2 if folds.complementary else 1 + n_folds
    n_products: float = _SHARED_PRODUCTS
    if not folds.test_sets.single_rows:
        n_products += _FOLD_PRODUCTS * n_folds
    return n_passes * each_pass + product_share * n_products * rank**3


def _windows_work(workload: Workload[Ridge]) -> float:
    """Return the multiply-adds that take a backtest's running sums, and factor each fold's."""
    folds = workload.folds
    width = workload.n_columns
    each_pass = workload.n_rows * width * (width / 2 + _ENTRY_WORK)
    n_factors = min(len(workload.models), MAX_FACTORED_ALPHAS)
    each_fold = width**2 * (_ENTRY_WORK + n_factors * _LARGE_PRODUCT_SHARE * width)
    return (1 + folds.passes_for_sums) * each_pass + len(folds) * each_fold


def may_eliminate(workload: Workload[Ridge]) -> bool:
    """Return whether `mapped_leave_one_out.py` takes the workload, given enough fixed columns."""
    folds = workload.folds
    leaves_one_out = folds.complementary and folds.test_sets.single_rows
    is_plain_ridge = all(model.intercept and model.penalised for model in workload.models)
    has_room = (workload.n_source_columns or 0) ** 2 <= batch_sizes.MAX_ENTRIES
    return leaves_one_out and is_plain_ridge and has_room and not workload.wants_coefficients


def has_enough_fixed_columns(n_fixed: int, n_columns: int) -> bool:
    """Return whether leave-one-out should eliminate once the columns that all maps leave alone."""
    return n_fixed >= max(_MIN_FIXED_COLUMNS, n_columns / 2)


def _mapped_work(workload: Workload[Ridge], n_source_columns: int) -> float:
    """Return the multiply-adds that map the shared Gram matrix to each fold's, and factor that."""
    folds = workload.folds
    width = workload.n_columns
    each_pass = workload.n_rows * n_source_columns * (n_source_columns / 2 + _ENTRY_WORK)
    n_passes = 2 if folds.complementary else 1 + min(folds.passes_for_sums, len(folds) / 2)
    mapping: float = n_source_columns**2 * min(2 * width, _MAPPING_WORK)
    n_factored = width
    if may_eliminate(workload) and has_enough_fixed_columns(workload.n_code_columns, width):
        eliminating = len(workload.models) * _MAPPED_PRODUCTS * width**3 / FOLDS_PER_ELIMINATION
        mapping = n_source_columns * _FIXED_COLUMN_WORK + eliminating
        n_factored -= workload.n_code_columns
    factoring = len(workload.models) * _MAPPED_PRODUCTS * n_factored**3
    leverages = len(folds.test_sets.rows) * width**2
    return n_passes * each_pass + len(folds) * (mapping + factoring) + leverages
