"""Chooses how to solve `SVC` and `SVR`, and estimates each way. Nothing here loads Numba.

The seconds were fitted to CPU times on data whose classes overlap, so that about half of the rows
are support vectors. An *entry* is one of a kernel matrix.
"""

from __future__ import annotations

import functools
import math
from enum import Enum, auto
from statistics import fmean

import numpy as np

from fastcv.blocks.memory import memory_limit
from fastcv.models.contract import Workload
from fastcv.models.subsets.costs import NOT_SHARED
from fastcv.routes import Cost

MATRIX_COPIES = 3
"""The arrays of the kernel matrix's size that may be held at once."""
WARM_START_FOLDS = 8
"""From so many folds, solving class pairs repays a fit on all rows to start from."""

# With more rows and fewer folds than these, working sets are quicker than a whole matrix.
_WHOLE_MATRIX_ROWS = 3000
_WHOLE_MATRIX_FOLDS = 200
# Working sets evaluate each pair on all rows, which so many classes never repay.
_MANY_CLASSES = 5
# A dense matrix is read as a sparse one if its rows' products take at most 200 MB, and it has
# more columns and a smaller share of nonzeros than these.
_PRODUCT_ROWS = 5000
_FEW_COLUMNS = 100
_SPARSE_SHARE = 0.1
# That share is judged from about this many rows.
_SAMPLE_ROWS = 50

# Forming an entry: fixed, for each dense column, and for each entry that a sparse row stores.
_ENTRY_SECONDS = 3e-9
_COLUMN_SECONDS = 6e-11
_STORED_SECONDS = 2e-10
# Copying or mapping one number of X.
_COPY_SECONDS = 1e-9
_MAP_SECONDS = 5e-9
# Solving from nothing, for each entry. A regression has more free variables.
_CLASSIFIER_SECONDS = 1.2e-8
_REGRESSION_SECONDS = 4e-8
# The share of that which a fold takes from the fit on all rows: with one row held out, or many.
_SINGLE_ROW_SHARE = 0.1
_WARM_SHARE = 0.7
# The share of the entries that working sets form.
_WORKING_SHARE = 0.8
# The part of that which a fold forms if it leaves out one row, as its band is narrow.
_NARROW_BAND_SHARE = 0.3
# Starting on one pair of classes: in compiled code, and from Python.
_COMPILED_CALL_SECONDS = 1.5e-5
_PYTHON_CALL_SECONDS = 4e-4
# The calls from Python for one subset of the columns on one fold.
_SUBSET_CALL_SECONDS = 1e-4
# libsvm's seconds for each entry: fixed, for each dense column, and for each stored one.
_LIBSVM_ENTRY_SECONDS = 3e-8
_LIBSVM_COLUMN_SECONDS = 4e-10
_LIBSVM_STORED_SECONDS = 4e-9

_cached_memory_limit = functools.cache(memory_limit)


class Method(Enum):
    """A way to solve all folds."""

    SHARED_KERNEL = auto()
    """All folds read one kernel matrix."""
    WORKING_SETS = auto()
    """Each fold forms the kernel of its rows near the margin, for each pair of classes and C."""
    CLASS_PAIRS = auto()
    """Each fold forms its whole kernel once, for all pairs of classes and all values of C."""


def max_rows(n_copies: int) -> float:
    """Return the rows of a float64 kernel matrix of which `n_copies` take half of the memory."""
    return math.sqrt(_cached_memory_limit() / (16 * n_copies))


def keeps_row_products(workload: Workload) -> bool:
    """Return whether kernels come from the products of sparse rows, which are formed once.

    A small sparse matrix reaches the engine as a dense one, so zeros count as well as the format.
    """
    if workload.n_source_columns is not None:
        return False
    if workload.is_sparse:
        return True
    is_small_and_wide = workload.n_rows <= _PRODUCT_ROWS and workload.n_columns > _FEW_COLUMNS
    return is_small_and_wide and nonzero_share(workload) < _SPARSE_SHARE


def nonzero_share(workload: Workload) -> float:
    """Return about what share of X's entries is not zero: 1 if that is not known."""
    X = workload.X
    if workload.is_sparse:
        n_columns = workload.n_source_columns or workload.n_columns
        return min(1.0, workload.n_entries / (workload.n_rows * n_columns))
    if not isinstance(X, np.ndarray):
        return 1.0
    return float(np.mean(X[:: 1 + len(X) // _SAMPLE_ROWS] != 0))


def method_costs(workload: Workload) -> dict[Method, Cost]:
    """Return the cost of each method that can do the job."""
    model = workload.models[0]
    if model.kernel == "precomputed":
        return {Method.SHARED_KERNEL: _shared_kernel_cost(workload)}
    n_rows = workload.n_rows
    if _is_lone_sparse_fit(workload):
        seconds = _rows_cost(workload).seconds + n_rows**2 * _ENTRY_SECONDS
        seconds += _WORKING_SHARE * _solving_seconds(workload)
        return {Method.SHARED_KERNEL: Cost(seconds, 8 * n_rows**2)}
    has_many_folds = len(workload.folds) >= _WHOLE_MATRIX_FOLDS
    costs = {}
    has_one_kernel = workload.n_source_columns is None and not model.fits_gamma
    repays_matrix = n_rows <= _WHOLE_MATRIX_ROWS or has_many_folds
    if has_one_kernel and repays_matrix and n_rows < max_rows(MATRIX_COPIES):
        costs[Method.SHARED_KERNEL] = _shared_kernel_cost(workload)
    costs[Method.WORKING_SETS] = _working_sets_cost(workload)
    has_small_pairs = _pair_rows(workload) <= _WHOLE_MATRIX_ROWS
    has_pairs = workload.n_classes > 0 and workload.n_targets == 1
    if has_pairs and (has_small_pairs or workload.n_classes >= _MANY_CLASSES):
        n_folds = len(workload.folds)
        n_fits = n_folds + (n_folds >= WARM_START_FOLDS)
        costs[Method.CLASS_PAIRS] = class_pairs_fit_cost(workload).repeated(n_fits)
    return {method: cost + _rows_cost(workload) for method, cost in costs.items()}


def _is_lone_sparse_fit(workload: Workload) -> bool:
    """Return whether one fold's products can become its kernel matrix, which halves the memory.

    Each thread may hold such a fold.
    """
    is_one_problem = len(workload.folds) == 1 and workload.n_classes <= 2
    return is_one_problem and workload.n_rows <= _PRODUCT_ROWS and keeps_row_products(workload)


def class_pairs_fit_cost(workload: Workload) -> Cost:
    """Estimate one fold's kernel, and its solves for all pairs of classes and candidates."""
    n_rows = workload.n_rows
    n_classes = workload.n_classes
    n_entries = n_rows**2 * (1 + 1 / n_classes) / 2
    seconds = n_entries * _entry_seconds(workload)
    seconds += _COPY_SECONDS * n_rows * _dense_columns(workload) * n_classes
    share = _fold_share(workload) if len(workload.folds) >= WARM_START_FOLDS else _WARM_SHARE
    seconds += share * _solving_seconds(workload)
    seconds += _COMPILED_CALL_SECONDS * _count_solves(workload)
    return Cost(seconds, 8 * (n_rows**2 / n_classes + _pair_rows(workload) ** 2))


def libsvm_cost(workload: Workload) -> Cost:
    """Estimate the average candidate's converged fits by libsvm: one for each set of labels."""
    entry_seconds = _LIBSVM_ENTRY_SECONDS + _LIBSVM_COLUMN_SECONDS * workload.n_columns
    if workload.is_sparse:
        n_stored = workload.n_entries / workload.n_rows
        entry_seconds = _LIBSVM_ENTRY_SECONDS + _LIBSVM_STORED_SECONDS * n_stored
    if not workload.n_classes:
        entry_seconds *= _REGRESSION_SECONDS / _CLASSIFIER_SECONDS / 2
    # Its steps grow about as the square of the engine's.
    slowdown = fmean(_slowdown(model.C, model.kernel) ** 2 for model in workload.models)
    one_fit = Cost(workload.n_rows**2 * entry_seconds * slowdown, 16 * workload.n_entries)
    return one_fit.repeated(workload.n_targets)


def _shared_kernel_cost(workload: Workload) -> Cost:
    """Estimate one matrix and, for each solve, a fit on all rows and the folds from there."""
    n_entries = workload.n_rows**2
    seconds = 0.0
    if workload.models[0].kernel != "precomputed":
        seconds += n_entries * _entry_seconds(workload)
    # A fold reads only the rows of the matrix whose variables change.
    fold_share = _fold_share(workload) / 2
    seconds += _solving_seconds(workload) * (1 + len(workload.folds) * fold_share)
    seconds += _PYTHON_CALL_SECONDS * _count_solves(workload)
    return Cost(seconds, 8 * n_entries)


def _working_sets_cost(workload: Workload) -> Cost:
    """Estimate a first fit for each solve, and the folds from there. The bytes are the least."""
    n_folds = len(workload.folds)
    n_warm_fits = n_folds if n_folds > 1 else 0
    n_solves = _count_solves(workload)
    n_entries = _WORKING_SHARE * _pair_rows(workload) * workload.n_rows
    each_kernel = n_entries * _entry_seconds(workload) + _COMPILED_CALL_SECONDS
    each_kernel += 2 * _COPY_SECONDS * workload.n_rows * _dense_columns(workload)
    band_share = _NARROW_BAND_SHARE if workload.folds.test_sets.single_rows else 1.0
    seconds = n_solves * (each_kernel * (1 + band_share * n_warm_fits) + _PYTHON_CALL_SECONDS)
    shares = 1 + n_warm_fits * _fold_share(workload)
    return Cost(seconds + _WORKING_SHARE * _solving_seconds(workload) * shares)


def _rows_cost(workload: Workload) -> Cost:
    """Estimate the products of sparse rows, or the dense rows of every fold."""
    n_rows = workload.n_rows
    if not _dense_columns(workload):
        n_stored = nonzero_share(workload) * workload.n_columns
        each_entry = _ENTRY_SECONDS + _STORED_SECONDS * n_stored
        return Cost(n_rows**2 * each_entry, 16 * n_rows**2)  # with a kernel matrix beside them
    n_numbers = n_rows * workload.n_columns
    n_copies = 0 if workload.n_source_columns is None else len(workload.folds)
    return Cost(_MAP_SECONDS * n_numbers * n_copies, 24 * n_numbers)


def _solving_seconds(workload: Workload) -> float:
    """Estimate all solves of one fit from nothing, given their kernel matrices."""
    each_entry = _CLASSIFIER_SECONDS if workload.n_classes else _REGRESSION_SECONDS
    slowdown = fmean(_slowdown(model.C, model.kernel) for model in workload.models)
    return each_entry * slowdown * _pair_rows(workload) ** 2 * _count_solves(workload)


def _slowdown(C: float, kernel: str) -> float:
    """Return how many times as long a solve takes as at C = 1. RBF soon separates the rows."""
    return float(max(1.0, C) ** (0.1 if kernel == "rbf" else 0.5))


def _count_solves(workload: Workload) -> int:
    """Return the problems of one fold: for each pair of classes, set of labels and candidate."""
    return max(1, math.comb(workload.n_classes, 2)) * workload.n_targets * len(workload.models)


def _pair_rows(workload: Workload) -> float:
    """Return the rows of an average pair of classes, or those of a regression."""
    return 2 * workload.n_rows / max(2, workload.n_classes)


def _fold_share(workload: Workload) -> float:
    return _SINGLE_ROW_SHARE if workload.folds.test_sets.single_rows else _WARM_SHARE


def _dense_columns(workload: Workload) -> int:
    """Return the columns that an entry is summed over: none if sparse rows' products are kept."""
    return 0 if keeps_row_products(workload) else workload.n_columns


def _entry_seconds(workload: Workload) -> float:
    return _ENTRY_SECONDS + _COLUMN_SECONDS * _dense_columns(workload)


def subset_cost(workload: Workload) -> Cost:
    """Estimate one subset of the columns, which has a whole kernel matrix in each fold."""
    if workload.n_rows > _WHOLE_MATRIX_ROWS:
        return NOT_SHARED
    n_entries = workload.n_rows**2
    solving = _CLASSIFIER_SECONDS if workload.n_classes else _REGRESSION_SECONDS
    per_entry = _ENTRY_SECONDS + _COLUMN_SECONDS * workload.n_columns + _WARM_SHARE * solving
    one_fold = Cost(_SUBSET_CALL_SECONDS + per_entry * n_entries, 8 * MATRIX_COPIES * n_entries)
    return one_fold.repeated(len(workload.folds))
