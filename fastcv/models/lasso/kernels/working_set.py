"""Keeps a working set: the columns that have a coefficient or may soon get one, and their Hessian.

One set serves all candidates of a path, and all folds that share a matrix. So it is edited in
place, and only the part of the Hessian that has changed is computed. `stop` is set on Ctrl-C.
"""

from typing import NamedTuple

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import allocating, subroutine
from fastcv.kernels.stopping import is_set
from fastcv.models.lasso.kernels.active_set import TIED, Cholesky, empty_cholesky

# A column joins ahead of need if its gradient is this part of its penalty. On the usual grids, that
# is about the strong rule of Tibshirani and others. It leaves at a lower part, so few come back.
_JOINS = 0.9
_LEAVES = 0.75
# Once this part of the room is taken, it is kept for the columns that are needed.
_CROWDED = 0.75
# A round adds as many columns as have a coefficient, or else this many.
_MIN_JOINING = 20
# A row's term in the Hessian is kept until its curvature has changed by this part. Each Newton step
# then leaves at most about this part of the error.
_STALE = 0.05
# The Hessian is summed afresh once taking out rows has cancelled two digits of its diagonal.
_MAX_CANCELLATION = 100.0
# The rows and new columns in one product. Its factors stay in cache, and little of it is spent on
# the upper triangle.
_BLOCK_ROWS = 512
_PANEL_COLUMNS = 96


class WorkingSet(NamedTuple):
    """Arrays with room for some number of columns, of which the first `size[0]` are in use."""

    size: Array
    members: Array
    """Their numbers among all columns."""
    is_member: Array
    """For each of all columns."""
    columns: Array
    """(room, rows)."""
    curvature: Array
    """(rows,): the weights with which the Hessian was summed."""
    hessian: Array
    """With the L2 penalty."""
    diagonal: Array
    """The Hessian's, without that penalty."""
    peak_diagonal: Array
    """The largest that each has been since it was summed afresh, which sets its rounding error."""
    cholesky: Cholesky


@allocating
def empty_working_set(capacity: int, n_rows: int, n_columns: int) -> WorkingSet:
    """Return a set of no columns, with room for `capacity` of all `n_columns`."""
    return WorkingSet(
        np.zeros(1, np.int64),
        np.zeros(capacity, np.int64),
        np.zeros(n_columns, np.int64),
        np.empty((capacity, n_rows)),
        np.zeros(n_rows),
        np.empty((capacity, capacity)),
        np.empty(capacity),
        np.empty(capacity),
        empty_cholesky(capacity),
    )


@subroutine
def is_complete(working_set: WorkingSet, gradient: Array, l1: Array) -> bool:
    """Return whether no column outside the set has a gradient that reaches its l1."""
    for k in range(len(gradient)):
        if not (working_set.is_member[k] or abs(gradient[k]) < TIED * l1[k]):
            return False
    return True


@allocating
def choose_columns(
    working_set: WorkingSet, X: Array, constant: float, beta: Array, gradient: Array, l1: Array
) -> tuple[int, int]:
    """Drop the columns whose gradient is far below their l1, and add the steepest of the others.

    X is (rows, columns), and a last column of `constant` is always in the set. Return how many
    columns have stayed, which come first, and how many that reach their l1 are left waiting.
    """
    (n, p) = X.shape
    members = working_set.members
    is_member = working_set.is_member
    is_crowded = len(members) <= p and working_set.size[0] > _CROWDED * len(members)
    joins = TIED if is_crowded else _JOINS
    leaves = TIED if is_crowded else _LEAVES
    for a in range(working_set.size[0] - 1, 0, -1):  # the constant is the first
        k = members[a]
        if beta[k] == 0.0 and abs(gradient[k]) < leaves * l1[k]:
            _drop(working_set, a)
    n_old = working_set.size[0]
    is_member[:] = 0
    for a in range(n_old):
        is_member[members[a]] = 1

    size = n_old
    n_coefs = 0
    n_near = 0
    near = np.zeros(p + 1, np.int64)
    steepness = np.empty(p + 1)
    for k in range(p, -1, -1):
        is_needed = k == p or beta[k] != 0.0 or l1[k] == 0.0
        n_coefs += is_needed
        if is_member[k]:
            continue
        if is_needed:
            if size == len(members):
                return working_set.size[0], p
            members[size] = k
            size += 1
        elif abs(gradient[k]) >= joins * l1[k]:
            near[n_near] = k
            steepness[n_near] = abs(gradient[k]) / l1[k]
            n_near += 1
    for _ in range(min(n_near, max(_MIN_JOINING, n_coefs), len(members) - size)):
        best = 0
        for i in range(n_near):
            if steepness[i] >= steepness[best]:
                best = i
        members[size] = near[best]
        size += 1
        n_near -= 1
        near[best] = near[n_near]
        steepness[best] = steepness[n_near]
    n_waiting = 0
    for i in range(n_near):
        n_waiting += steepness[i] >= TIED

    working_set.size[0] = size
    for first in range(0, n, _BLOCK_ROWS):
        for a in range(n_old, size):
            k = members[a]
            is_member[k] = 1
            for j in range(first, min(n, first + _BLOCK_ROWS)):
                working_set.columns[a, j] = constant if k == p else X[j, k]
    return n_old, n_waiting


@subroutine
def _drop(working_set: WorkingSet, position: int) -> None:
    """Take out the column at this position, and put the last in its place."""
    last = working_set.size[0] - 1
    working_set.size[0] = last
    cholesky = working_set.cholesky
    for a in range(cholesky.size[0]):
        if cholesky.members[a] == position:
            cholesky.size[0] = a
            break
        if cholesky.members[a] == last:
            cholesky.members[a] = position
    working_set.members[position] = working_set.members[last]
    working_set.diagonal[position] = working_set.diagonal[last]
    working_set.peak_diagonal[position] = working_set.peak_diagonal[last]
    for j in range(len(working_set.curvature)):
        working_set.columns[position, j] = working_set.columns[last, j]
    G = working_set.hessian
    for a in range(last):
        entry = G[last, last if a == position else a]
        G[position, a] = entry
        G[a, position] = entry


@allocating
def update_hessian(
    working_set: WorkingSet, n_old: int, curvature: Array, l2: Array, stop: Array
) -> None:
    """Bring the Hessian near to that of this `curvature`, and extend it beyond `n_old` columns."""
    m = working_set.size[0]
    G = working_set.hessian
    diagonal = working_set.diagonal
    peak_diagonal = working_set.peak_diagonal
    summed = working_set.curvature
    n = len(curvature)
    n_stale = 0
    n_curved = 0
    for j in range(n):
        n_stale += abs(curvature[j] - summed[j]) > _STALE * summed[j]
        n_curved += curvature[j] > 0.0
    if 2 * n_stale > n_curved:
        n_old = 0

    if n_old > 0 and n_stale > 0:
        change = np.zeros(n)
        for j in range(n):
            if abs(curvature[j] - summed[j]) > _STALE * summed[j]:
                change[j] = curvature[j] - summed[j]
                summed[j] = curvature[j]
        _add_rows(working_set, change, np.int64(0), n_old, stop)  # type: ignore[arg-type]
        for a in range(n_old):
            if not peak_diagonal[a] <= _MAX_CANCELLATION * diagonal[a]:
                n_old = 0
    if n_old == 0:
        for j in range(n):
            summed[j] = curvature[j]
    if n_old == 0 or n_stale > 0:
        working_set.cholesky.size[0] = 0

    for a in range(n_old, m):
        G[a, :a] = 0.0
        diagonal[a] = 0.0
        peak_diagonal[a] = 0.0
    if n_old < m:
        _add_rows(working_set, summed, n_old, m, stop)
    for a in range(m):
        if a < n_old and G[a, a] != diagonal[a] + l2[a]:
            working_set.cholesky.size[0] = 0
        G[a, a] = diagonal[a] + l2[a]
        peak_diagonal[a] = max(peak_diagonal[a], diagonal[a])


@allocating
def _add_rows(working_set: WorkingSet, weights: Array, first: int, end: int, stop: Array) -> None:
    """Add Σ weight z zᵀ to the Hessian of the first `end` columns, but for that of the `first`."""
    G = working_set.hessian
    rows = np.zeros(len(weights), np.int64)
    n_rows = 0
    for j in range(len(weights)):
        rows[n_rows] = j
        n_rows += weights[j] != 0.0
    for first_row in range(0, n_rows, _BLOCK_ROWS):
        if is_set(stop):
            return
        block = rows[first_row : min(n_rows, first_row + _BLOCK_ROWS)]
        plain = np.empty((end, len(block)))
        for a in range(end):
            column = working_set.columns[a]
            for j in range(len(block)):
                plain[a, j] = column[np.uint64(block[j])]
        for panel in range(first, end, _PANEL_COLUMNS):
            width = min(_PANEL_COLUMNS, end - panel)
            weighted = np.empty((width, len(block)))
            for a in range(width):
                for j in range(len(block)):
                    weighted[a, j] = weights[np.uint64(block[j])] * plain[panel + a, j]
            product = np.dot(weighted, plain[: panel + width].T)
            for a in range(width):
                working_set.diagonal[panel + a] += product[a, panel + a]
                for b in range(panel + a):
                    G[panel + a, b] += product[a, b]
    for b in range(end):
        for a in range(max(first, b + 1), end):
            G[b, a] = G[a, b]
