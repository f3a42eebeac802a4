"""Which of the lasso engine's three methods suit a job, and what each costs.

Nothing here loads Numba. The solvers count their work with the same functions that estimate it.
"""

from __future__ import annotations

import numpy as np
from scipy import sparse

from fastcv.blocks import batch_sizes
from fastcv.folds.folds import Folds
from fastcv.models.contract import EngineMatrix, Workload
from fastcv.routes import Cost

# With fewer rows, the Gram matrices of all folds cost less than the closed form's set-up.
_CLOSED_FORM_ROWS = 1000
# With more columns, a working set's Hessian costs less than the whole Gram matrix.
_GRAM_COLUMNS = 300

_SPARSE_SHARE = 0.2
_SPARSE_SIZE = 2e5

# The rest were fitted to CPU times. Work is in multiply-adds at the speed of BLAS.
# The closed form's elementwise work in NumPy, for each entry of X.
_CLOSED_FORM_WORK_PER_ENTRY = 150
# Forming and checking a fold's Gram matrix in NumPy, for each of its entries.
_GRAM_WORK_PER_ENTRY = 300
# The sweeps of coordinate descent and the factoring in one fit, for each entry of the Gram matrix.
_SWEEP_WORK_PER_ENTRY = 60
# The passes over X in one fit by Newton's method, for each entry. Memory sets their speed.
_NEWTON_WORK_PER_ENTRY = 80
# The steps of Newton's method in one fit, for each entry of the working set's columns.
_NEWTON_WORK_PER_ACTIVE_ENTRY = 100
# A classifier's Hessian changes from step to step, and its loss takes an exponential.
_CLASSIFIER_FACTOR = 2
# The support is not known before the fit. A useful penalty seldom leaves more columns than this.
_USUAL_SUPPORT = 100
# The part of the rows that change the support when they are left out, so the closed form fails.
_UNSETTLED_SHARE = 0.01


def suits_closed_form(folds: Folds, n_columns: int) -> bool:
    """Return whether the folds each leave out one row, of enough rows for the closed form."""
    leaves_one_out = folds.complementary and folds.test_sets.single_rows
    return leaves_one_out and folds.n_rows > max(_CLOSED_FORM_ROWS, 2 * n_columns)


def suits_grams(n_rows: int, n_columns: int) -> bool:
    """Return whether folds are quicker to solve from their Gram matrices than from their rows."""
    return n_columns < min(n_rows, _GRAM_COLUMNS)


def count_entries(X: EngineMatrix) -> float:
    """Return about how many entries of a dense or sparse matrix are not zero."""
    if sparse.issparse(X):
        return float(X.nnz)
    sample = X[:: 1 + len(X) // 50]
    return float(np.count_nonzero(sample) / sample.size * X.size)


def suits_columns(n_rows: int, n_columns: int, n_entries: float) -> bool:
    """Return whether a matrix with so many nonzero entries is quicker to solve as a sparse one."""
    return n_entries < _SPARSE_SHARE * n_rows * n_columns and n_rows * n_columns > _SPARSE_SIZE


def fits_as_dense(n_rows: int, n_columns: int) -> bool:
    """Return whether a sparse matrix may be made dense, where its own method fails."""
    return n_rows * n_columns <= batch_sizes.MAX_ENTRIES


def sparse_pass_cost(n_rows: int, n_entries: float) -> Cost:
    """Estimate the cost of one product of a sparse matrix with a vector."""
    return Cost.of_work(10 * (n_entries + n_rows))


def closed_form_cost(n_rows: int, n_columns: int) -> Cost:
    """Estimate the cost of one candidate's leave-one-out predictions in closed form."""
    each_row = n_columns * (n_columns + _CLOSED_FORM_WORK_PER_ENTRY)
    return Cost.of_work(n_rows * each_row, entries=4 * n_columns**2 + n_rows)


def gram_fold_cost(n_columns: int, n_candidates: int) -> Cost:
    """Estimate the cost of all candidates on one fold, from sums over its rows."""
    each_entry = _GRAM_WORK_PER_ENTRY + 2 * n_columns + n_candidates * _SWEEP_WORK_PER_ENTRY
    return Cost.of_work(each_entry * n_columns**2, entries=6 * n_columns**2)


def newton_fit_cost(n_rows: int, n_columns: int, n_active: int, *, classifies: bool) -> Cost:
    """Estimate the cost of one fit by Newton's method, on a working set of `n_active` columns."""
    on_working_set = n_rows * n_active * (n_active + _NEWTON_WORK_PER_ACTIVE_ENTRY) + n_active**3
    if classifies:
        on_working_set *= _CLASSIFIER_FACTOR
    passes = _NEWTON_WORK_PER_ENTRY * n_rows * n_columns
    return Cost.of_work(passes + on_working_set, entries=n_rows * (n_columns + 2 * n_active))


def newton_fold_cost(
    n_rows: int, n_columns: int, n_active: int, n_candidates: int, *, classifies: bool
) -> Cost:
    return newton_fit_cost(n_rows, n_columns, n_active, classifies=classifies).repeated(n_candidates)


def newton_cost(
    n_rows: int, n_columns: int, n_folds: int, n_candidates: int, *, classifies: bool
) -> Cost:
    """Estimate the cost of Newton's method on all rows and then on each fold, for one target."""
    n_active = min(n_rows, n_columns, _USUAL_SUPPORT)
    each_fit = newton_fit_cost(n_rows, n_columns, n_active, classifies=classifies)
    return each_fit.repeated((n_folds + 1) * n_candidates)


def k_fold_cost(n_rows: int, n_columns: int, n_folds: int, n_candidates: int) -> Cost:
    """Estimate the cost of a regression on folds that train on all other rows, for one target."""
    if not suits_grams(n_rows, n_columns):
        return newton_cost(n_rows, n_columns, n_folds, n_candidates, classifies=False)
    each_fold = gram_fold_cost(n_columns, n_candidates)
    return _gram_pass_cost(n_rows, n_columns) + each_fold.repeated(n_folds)


def regression_cost(workload: Workload) -> Cost:
    """Estimate the cost of all folds and candidates of a lasso or elastic net, for one target."""
    folds = workload.folds
    n_rows = workload.n_rows
    n_columns = workload.n_columns
    n_candidates = len(workload.models)
    if workload.wants_coefficients or not suits_grams(n_rows, n_columns):
        by_fold = newton_cost(n_rows, n_columns, len(folds), n_candidates, classifies=False)
    else:
        by_fold = k_fold_cost(n_rows, n_columns, len(folds), n_candidates)
        if not folds.complementary:
            by_fold += _gram_pass_cost(n_rows, n_columns).repeated(len(folds) - 1)
    shares_rows = workload.n_source_columns is None
    if shares_rows and not workload.wants_coefficients and suits_closed_form(folds, n_columns):
        closed_form = closed_form_cost(n_rows, n_columns).repeated(n_candidates)
        return closed_form + by_fold.repeated(_UNSETTLED_SHARE)
    return by_fold


def _gram_pass_cost(n_rows: int, n_columns: int) -> Cost:
    """Estimate the cost of summing the Gram matrix of all rows, and of those held out."""
    each_row = n_columns * (n_columns + _GRAM_WORK_PER_ENTRY)
    return Cost.of_work(n_rows * each_row, entries=n_rows * n_columns)
