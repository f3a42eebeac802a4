"""Which of the lasso engine's methods suit a job, and what each costs.

Nothing here loads Numba. The solvers count their work with the same functions that estimate it.
"""

from __future__ import annotations

import math
from enum import Enum, auto

import numpy as np

from fastcv.blocks import batch_sizes
from fastcv.models.contract import Workload
from fastcv.routes import Cost

# With fewer rows, the Gram matrices of all folds cost less than the closed form's set-up.
_CLOSED_FORM_ROWS = 1000
# With fewer rows, in all or for each column, the expansion's bound accepts few of them.
_EXPANSION_ROWS = 2000
_EXPANSION_ROWS_PER_COLUMN = 100
# With more columns, the third derivatives no longer stay in cache.
_EXPANSION_COLUMNS = 120
# With more columns, a working set's Hessian costs less than the whole Gram matrix.
_GRAM_COLUMNS = 300
# Gram matrices that take less are not worth a look at the data for a quicker method.
_QUICK_GRAM_SECONDS = 0.02
# With more of its entries nonzero, a dense X is not worth converting, and is often ill-conditioned.
_SPARSE_SHARE = 0.2
# A dense matrix's share of zeros is judged from about this many rows.
_SAMPLED_ROWS = 50

# The rest were fitted to CPU times. Work is in multiply-adds at the speed of BLAS.
# The closed form's elementwise work in NumPy, for each entry of X.
_CLOSED_FORM_WORK_PER_ENTRY = 150
# The expansion's steps for one row, for each entry of the Hessian and of the third derivatives.
_EXPANSION_WORK_PER_ENTRY = 200
_EXPANSION_WORK_PER_THIRD_ENTRY = 4
# Forming and checking a fold's Gram matrix in NumPy, for each of its entries.
_GRAM_WORK_PER_ENTRY = 300
# The sweeps of coordinate descent and the factoring in one fit, for each entry of the Gram matrix.
_SWEEP_WORK_PER_ENTRY = 30
# Making a dense matrix for Newton's method, for each entry. New memory sets its speed.
_COPY_WORK_PER_ENTRY = 50
# One check of all columns, for each entry of X.
_CHECK_WORK_PER_ENTRY = 8
# The steps of Newton's method in one fit, for each entry of the working set's columns.
_NEWTON_WORK_PER_ACTIVE_ENTRY = 60
# A row's loss and its derivatives cost as much as this many of those columns.
_LOSS_COLUMNS = 10
# A classifier takes more steps than a regressor, and its Hessian changes with most of them.
_CLASSIFIER_STEPS = 5
_CLASSIFIER_HESSIANS = 8
# A fit that starts from the candidate before it does this part of the work of a first one.
_WARM_SHARE = 0.3
# Folds that train on all other rows update one Hessian. Together they cost this many new ones.
_SHARED_HESSIANS = 2.5
# The support is not known before the fit. A useful penalty seldom leaves more columns than this,
# or than this part of the rows.
_USUAL_SUPPORT = 150
_USUAL_SUPPORT_PER_ROW = 0.7
# A product with a sparse X, for each of its entries, rows and columns.
_SPARSE_WORK_PER_ENTRY = 10
# The products in one fit on sparse columns, and its Python.
_SPARSE_PASSES = 15
_SPARSE_CLASSIFIER_PASSES = 100
_SPARSE_FIT = Cost(0.0015)
# Sorting a sparse X by columns takes as long as this many products.
_SORTING_PASSES = 30
# The part of the rows that change the support when they are left out, so the closed form fails.
_UNSETTLED_SHARE = 0.01


class Method(Enum):
    """The ways to solve a fold. docs/methods/lasso.md describes them."""

    CLOSED_FORM = auto()
    EXPANSION = auto()
    GRAMS = auto()
    ROWS = auto()
    COLUMNS = auto()


def choose_methods(workload: Workload, n_active: int | None = None) -> list[Method]:
    """Return the methods to try in turn. The last one takes any fold, and gives coefficients.

    `n_active` is about the size of the support, if the data has been looked at.
    """
    general = _general_method(workload, n_active)
    if workload.wants_coefficients:
        return [general]
    methods = [general]
    if workload.n_classes:
        if _suits_expansion(workload):
            methods.insert(0, Method.EXPANSION)
        return methods

    def is_quicker(method: Method) -> bool:
        seconds = _method_cost(method, workload, n_active).seconds
        return seconds < _method_cost(methods[0], workload, n_active).seconds

    is_default = general is Method.ROWS and n_active is None
    if _suits_grams(workload.n_rows, workload.n_columns) and (
        is_default or is_quicker(Method.GRAMS)
    ):
        methods.insert(0, Method.GRAMS)
    if _suits_closed_form(workload) and (general is Method.ROWS or is_quicker(Method.CLOSED_FORM)):
        methods.insert(0, Method.CLOSED_FORM)
    return methods


def depends_on_support(workload: Workload) -> bool:
    """Return whether a small support would make the rows noticeably quicker than Gram matrices."""
    if choose_methods(workload) != [Method.GRAMS, Method.ROWS]:
        return False
    return _method_cost(Method.GRAMS, workload, None).seconds > _QUICK_GRAM_SECONDS


def engine_cost(workload: Workload) -> Cost:
    """Estimate the cost of all folds and candidates, for one target."""
    first, *others = choose_methods(workload)
    cost = _method_cost(first, workload, None)
    if first is Method.CLOSED_FORM:
        cost += _method_cost(others[0], workload, None).repeated(_UNSETTLED_SHARE)
    elif first is Method.EXPANSION:
        unsettled_share = (_EXPANSION_ROWS_PER_COLUMN * workload.n_columns / workload.n_rows) ** 2
        cost += _method_cost(others[0], workload, None).repeated(unsettled_share)
    return cost


def fits_as_dense(n_rows: int, n_columns: int) -> bool:
    """Return whether a sparse matrix of this shape is small enough to be made dense."""
    return n_rows * n_columns <= batch_sizes.MAX_ENTRIES


def _general_method(workload: Workload, n_active: int | None) -> Method:
    """Return whether folds are solved from dense rows or from sparse columns."""
    n_rows = workload.n_rows
    n_columns = workload.n_columns
    if workload.n_source_columns is not None:
        return Method.ROWS
    if workload.is_sparse and not fits_as_dense(n_rows, n_columns):
        return Method.COLUMNS
    if _count_nonzero(workload) > _SPARSE_SHARE * n_rows * n_columns:
        return Method.ROWS
    methods = (Method.ROWS, Method.COLUMNS)
    return min(methods, key=lambda method: _method_cost(method, workload, n_active).seconds)


def _count_nonzero(workload: Workload) -> float:
    """Return about how many entries of the matrix are not zero, or all if it is not at hand."""
    if workload.is_sparse or workload.X is None:
        return workload.n_entries
    sample = np.asarray(workload.X[:: 1 + workload.n_rows // _SAMPLED_ROWS])
    return workload.n_entries * np.count_nonzero(sample) / max(1, sample.size)


def _leaves_one_out(workload: Workload) -> bool:
    """Return whether each fold leaves out one row of a matrix that all of them share."""
    folds = workload.folds
    shares_rows = workload.n_source_columns is None
    return shares_rows and folds.complementary and folds.test_sets.single_rows


def _suits_closed_form(workload: Workload) -> bool:
    n_columns = workload.n_columns
    if workload.has_scaler or not _leaves_one_out(workload):
        return False
    if workload.is_sparse and not fits_as_dense(n_columns, 2 * n_columns):
        return False
    return workload.n_rows > max(_CLOSED_FORM_ROWS, 2 * n_columns)


def _suits_expansion(workload: Workload) -> bool:
    n_columns = workload.n_columns
    if n_columns > _EXPANSION_COLUMNS or not _leaves_one_out(workload):
        return False
    if workload.is_sparse and not fits_as_dense(workload.n_rows, n_columns):
        return False
    return len(workload.folds) >= max(_EXPANSION_ROWS, _EXPANSION_ROWS_PER_COLUMN * n_columns)


def _suits_grams(n_rows: int, n_columns: int) -> bool:
    return n_columns < min(n_rows, _GRAM_COLUMNS)


def _method_cost(method: Method, workload: Workload, n_active: int | None) -> Cost:
    """Estimate the cost of solving all folds and candidates by one method."""
    folds = workload.folds
    n_rows = workload.n_rows
    n_columns = workload.n_columns
    n_candidates = len(workload.models)
    if method is Method.CLOSED_FORM:
        return closed_form_cost(n_rows, n_columns).repeated(n_candidates)
    if method is Method.EXPANSION:
        return expansion_cost(n_rows, n_columns).repeated(n_candidates)
    if method is Method.COLUMNS:
        return _columns_cost(workload)
    if method is Method.GRAMS:
        passes = _gram_pass_cost(n_rows, n_columns).repeated(folds.passes_for_sums)
        return passes + gram_fold_cost(n_columns, n_candidates).repeated(len(folds))

    each_fold = newton_fold_cost(
        n_rows,
        n_columns,
        _usual_support(n_rows, n_columns) if n_active is None else n_active,
        n_candidates,
        classifies=workload.n_classes > 0,
        n_sharing=len(folds) if folds.complementary and not workload.n_source_columns else 1,
    )
    copy = Cost.of_work(_COPY_WORK_PER_ENTRY * n_rows * n_columns, entries=n_rows * n_columns)
    if workload.n_source_columns is not None:
        return (copy + each_fold).repeated(len(folds))
    return copy + each_fold.repeated(len(folds))


def _usual_support(n_rows: int, n_columns: int) -> int:
    return min(n_columns, _USUAL_SUPPORT, int(_USUAL_SUPPORT_PER_ROW * n_rows))


def _columns_cost(workload: Workload) -> Cost:
    """Estimate the cost of all folds and candidates on sparse columns."""
    n_entries = _count_nonzero(workload)
    each_pass = sparse_pass_cost(workload.n_rows, workload.n_columns, n_entries)
    set_up = each_pass.repeated(_SORTING_PASSES) + Cost.of_work(0, entries=5 * n_entries)
    if not workload.is_sparse:
        set_up += Cost.of_work(_COPY_WORK_PER_ENTRY * workload.n_entries)
    n_passes = _SPARSE_CLASSIFIER_PASSES if workload.n_classes else _SPARSE_PASSES
    return set_up + (_SPARSE_FIT + each_pass.repeated(n_passes)).repeated(workload.n_fits)


def sparse_pass_cost(n_rows: int, n_columns: int, n_entries: float) -> Cost:
    """Estimate the cost of one product of a sparse matrix with a vector."""
    return Cost.of_work(_SPARSE_WORK_PER_ENTRY * (n_entries + n_rows + n_columns))


def closed_form_cost(n_rows: int, n_columns: int) -> Cost:
    """Estimate the cost of one candidate's leave-one-out predictions in closed form."""
    each_row = n_columns * (n_columns + _CLOSED_FORM_WORK_PER_ENTRY)
    return Cost.of_work(n_rows * each_row, entries=4 * n_columns**2 + n_rows)


def expansion_cost(n_rows: int, n_columns: int) -> Cost:
    """Estimate the cost of one candidate's leave-one-out logits from the loss's expansion."""
    size = n_columns + 1
    each_row = size**2 * (_EXPANSION_WORK_PER_ENTRY + _EXPANSION_WORK_PER_THIRD_ENTRY * size)
    return Cost.of_work(n_rows * each_row, entries=size**3 + 3 * n_rows * size)


def gram_fold_cost(n_columns: int, n_candidates: int) -> Cost:
    """Estimate the cost of all candidates on one fold, from sums over its rows."""
    each_entry = _GRAM_WORK_PER_ENTRY + 2 * n_columns + n_candidates * _SWEEP_WORK_PER_ENTRY
    return Cost.of_work(each_entry * n_columns**2, entries=6 * n_columns**2)


def newton_fold_cost(
    n_rows: int,
    n_columns: int,
    n_active: int,
    n_candidates: int,
    *,
    classifies: bool,
    n_sharing: int,
) -> Cost:
    """Estimate the cost of all candidates on one fold, by Newton's method on `n_active` columns.

    The fold is one of `n_sharing` that differ only in the rows that they hold out.
    """
    n_fits = 1 + _WARM_SHARE * (n_candidates - 1)
    n_checks = n_candidates + math.log2(1 + n_active / _LOSS_COLUMNS)
    checks = _CHECK_WORK_PER_ENTRY * n_checks * n_rows * n_columns
    steps = _NEWTON_WORK_PER_ACTIVE_ENTRY * n_fits * n_rows * (n_active + _LOSS_COLUMNS)
    hessian = min(1, _SHARED_HESSIANS / n_sharing) * n_rows * n_active**2 + 4 * n_active**3
    if classifies:
        steps *= _CLASSIFIER_STEPS
        hessian *= _CLASSIFIER_HESSIANS * n_fits
    return Cost.of_work(checks + steps + hessian, entries=2 * n_active * (n_rows + n_active))


def k_fold_cost(n_rows: int, n_columns: int, n_folds: int, n_candidates: int) -> Cost:
    """Estimate the cost of a regression on dense folds that train on all other rows."""
    if _suits_grams(n_rows, n_columns):
        each_fold = gram_fold_cost(n_columns, n_candidates)
        return _gram_pass_cost(n_rows, n_columns) + each_fold.repeated(n_folds)
    n_active = _usual_support(n_rows, n_columns)
    each_fold = newton_fold_cost(
        n_rows, n_columns, n_active, n_candidates, classifies=False, n_sharing=n_folds
    )
    return Cost.of_work(0, entries=n_rows * n_columns) + each_fold.repeated(n_folds)


def _gram_pass_cost(n_rows: int, n_columns: int) -> Cost:
    """Estimate the cost of summing the Gram matrix of all rows, and of those held out."""
    each_row = n_columns * (n_columns + _GRAM_WORK_PER_ENTRY)
    return Cost.of_work(n_rows * each_row, entries=n_rows * n_columns)
