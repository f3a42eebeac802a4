"""Estimates the seconds and bytes of each way to solve the squared hinge under an L2 penalty."""

from __future__ import annotations

from statistics import fmean

from fastcv.models.contract import Workload
from fastcv.models.svm.costs import nonzero_share
from fastcv.routes import Cost, Route, RouteName

MAX_FACTORED = 4000
"""The largest matrix that a step factors, which takes 128 MB and under half a second."""

# Measured seconds of a Newton step: for its calls from Python, and for each row and coefficient.
_STEP_SECONDS = 1e-4
_VECTOR_SECONDS = 2e-8
# For each stored entry: in a factored step's three passes, dense and sparse, and in one product.
_DENSE_PASSES_SECONDS = 7e-10
_SPARSE_PASSES_SECONDS = 3e-9
_PRODUCT_SECONDS = 1e-9
# Starting on a sparse row costs as much as this many entries.
_ENTRIES_PER_ROW_START = 10
# For each multiply-add of a Gram matrix or its factor, and for each of their entries.
_DENSE_GRAM_SECONDS = 4e-11
_SPARSE_GRAM_SECONDS = 5e-9
_GRAM_ENTRY_SECONDS = 1.2e-8
# For each entry of an array of leave-one-out folds by coefficients, or by rows near the margin.
_BATCH_ENTRY_SECONDS = 1e-8
# For each entry of a design that is made: by a map, or from a dense matrix with many zeros.
_DESIGN_SECONDS = 2e-9

# Newton's steps from zero, and from the fit on all rows.
_COLD_STEPS = 9
_WARM_STEPS = 6
_SINGLE_ROW_STEPS = 2
# An iterative step's passes over all rows at C = 1. Dense columns are correlated, and take more.
_SPARSE_STEP_PASSES = 9
_DENSE_STEP_PASSES = 80
# The share of rows inside the margin, for two classes. It falls about as the root of their number.
_ACTIVE_SHARE = 0.7
# A fit on all rows saves a factored fold half of its work, and an iterative one a fifth.
_FOLDS_TO_START_FACTORED = 3
_FOLDS_TO_START_ITERATIVE = 10
# Leave-one-out near the margin: its iterations, and the rows that it reads for each coefficient.
_NEAR_MARGIN_STEPS = 5
_NEAR_ROWS_PER_COEFFICIENT = 4
# It leaves about as many folds to Newton's method as there are coefficients, times this.
_UNSOLVED_PER_COEFFICIENT = 0.5


def count_outputs(workload: Workload) -> int:
    """Return the number of problems of one class against the rest."""
    return workload.n_classes if workload.n_classes > 2 else 1


def starts_from_all_rows(n_folds: int, route: RouteName) -> bool:
    """Return whether so many folds repay a fit on all rows to start from."""
    if route is RouteName.CONJUGATE_GRADIENTS:
        return n_folds >= _FOLDS_TO_START_ITERATIVE
    return n_folds >= _FOLDS_TO_START_FACTORED


def suits_near_margin(workload: Workload) -> bool:
    """Return whether the folds each lack one row of tall data, and change no other's weight."""
    folds = workload.folds
    is_balanced = workload.models[0].class_weight == "balanced"
    is_tall = workload.n_rows > 2 * workload.n_columns
    return folds.complementary and folds.test_sets.single_rows and is_tall and not is_balanced


def factored_step(n_rows: int, size: int, n_active: float, n_entries: float) -> Cost:
    """Estimate a Newton step by a Cholesky factor, on `size` coefficients."""
    order = min(n_active, size)
    if n_entries < n_rows * size:
        passes = _SPARSE_PASSES_SECONDS * n_entries + 2 * _STEP_SECONDS
        gram = _SPARSE_GRAM_SECONDS * n_active * (n_entries / n_rows) ** 2
    else:
        passes = _DENSE_PASSES_SECONDS * (n_entries + n_active * size)
        gram = _DENSE_GRAM_SECONDS * n_active * size * order / 2 * (n_rows > size)
    factor = _DENSE_GRAM_SECONDS * order**3 / 4 + _GRAM_ENTRY_SECONDS * order**2
    return Cost(_STEP_SECONDS + _VECTOR_SECONDS * n_rows + passes + gram + factor, 32 * order**2)


def sparse_pass(n_rows: int, n_entries: float) -> Cost:
    """Estimate one product of sparse rows with a vector."""
    return Cost(_PRODUCT_SECONDS * (n_entries + _ENTRIES_PER_ROW_START * n_rows))


def near_margin_step(n_folds: int, size: int, n_near: float) -> Cost:
    """Estimate one iteration on leave-one-out folds that read `n_near` rows."""
    products = 2 * _DENSE_GRAM_SECONDS * size * (size + n_near)
    return Cost(products + _BATCH_ENTRY_SECONDS * (size + n_near / 8)).repeated(n_folds)


def factored_route(workload: Workload) -> Route:
    """Return the route whose steps come from Cholesky factors."""
    name = RouteName.NEWTON_PER_FOLD
    n_rows = workload.n_rows
    size = workload.n_columns + 1
    if min(n_rows, size) > MAX_FACTORED:
        return Route(name, obstacle="there are too many rows and columns to factor")
    is_sparse = _stays_sparse(workload)
    n_entries = workload.n_entries + n_rows if is_sparse else n_rows * size
    n_active = n_rows * _ACTIVE_SHARE / count_outputs(workload) ** 0.5
    step = factored_step(n_rows, size, n_active, n_entries)
    design = Cost(_DESIGN_SECONDS * n_entries, 24 * n_entries)
    if size >= n_rows and not is_sparse:
        design += Cost(_DENSE_GRAM_SECONDS * n_entries * n_rows / 2, 8 * n_rows**2)
    n_folds = len(workload.folds)
    if is_sparse or not suits_near_margin(workload):
        return Route(name, _newton_cost(workload, name, design, step, n_folds))
    n_near = min(n_rows, _NEAR_ROWS_PER_COEFFICIENT * size)
    near_margin = near_margin_step(n_folds, size, n_near).repeated(_NEAR_MARGIN_STEPS)
    near_margin += step.repeated(_COLD_STEPS)
    n_unsolved = min(n_folds, _UNSOLVED_PER_COEFFICIENT * size)
    n_problems = count_outputs(workload) * len(workload.models)
    unsolved = _newton_cost(workload, name, design, step.repeated(2), n_unsolved)
    return Route(name, near_margin.repeated(n_problems) + unsolved)


def iterative_route(workload: Workload) -> Route:
    """Return the route whose steps come from conjugate gradients on the nonzero entries."""
    name = RouteName.CONJUGATE_GRADIENTS
    n_rows = workload.n_rows
    n_cells = n_rows * workload.n_columns
    # Maps are taken to keep X's zeros. Where they centre its columns, the budget ends the route.
    density = nonzero_share(workload)
    n_entries = density * n_cells
    n_passes = _SPARSE_STEP_PASSES + density * _DENSE_STEP_PASSES
    n_passes *= fmean(max(model.C, 0.1) ** 0.4 for model in workload.models)
    step = sparse_pass(n_rows, n_entries + n_rows).repeated(n_passes)
    n_read = 4 * n_entries if _stays_sparse(workload) else n_cells + 8 * n_entries
    design = Cost(_DESIGN_SECONDS * n_read, 40 * n_entries)
    if workload.n_source_columns is not None:
        design += Cost(bytes=8 * n_cells)
    return Route(name, _newton_cost(workload, name, design, step, len(workload.folds)))


def _newton_cost(
    workload: Workload, route: RouteName, design: Cost, step: Cost, n_folds: float
) -> Cost:
    """Estimate the designs and the steps for all outputs and candidates of so many folds."""
    n_steps = _COLD_STEPS * n_folds
    if starts_from_all_rows(len(workload.folds), route):
        single_rows = workload.folds.test_sets.single_rows
        n_steps = _COLD_STEPS + n_folds * (_SINGLE_ROW_STEPS if single_rows else _WARM_STEPS)
    n_designs = 1 if workload.n_source_columns is None else 1 + n_folds
    n_problems = count_outputs(workload) * len(workload.models)
    return design.repeated(n_designs) + step.repeated(n_steps * n_problems)


def _stays_sparse(workload: Workload) -> bool:
    """Return whether the engine gets a sparse matrix. A map makes a dense one."""
    return workload.is_sparse and workload.n_source_columns is None
