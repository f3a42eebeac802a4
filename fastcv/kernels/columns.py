"""Passes over a block of rows that any linear model needs: column moments and predictions."""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Labels, Matrix, Stack, Vector, kernel, subroutine
from fastcv.kernels.tiles import fetch_ahead

# Entries of X that stay in the second-level cache, and the fewest rows of a list worth a visit.
_WINDOW_ENTRIES = 2**16
_LEAST_RUN = 32


@kernel
def moments(
    X: Matrix, weight: Vector, rows: Indices, starts: Indices, centre: Vector
) -> tuple[Array, Array, Array]:
    """Σ w, Σ w (x − centre) and Σ w (x − centre)² over each list of rows."""
    n_lists = starts.shape[0] - 1
    p = X.shape[1]
    total = np.zeros(n_lists)
    first = np.zeros((n_lists, p))
    second = np.zeros((n_lists, p))
    for f in range(n_lists):
        for entry in range(starts[f], starts[f + 1]):
            row = X[rows[entry]]
            w = weight[rows[entry]]
            if w == 0.0:
                continue
            total[f] += w
            for k in range(p):
                deviation = row[k] - centre[k]
                first[f, k] += w * deviation
                second[f, k] += w * deviation * deviation
    return total, first, second


@kernel
def variance_shifts(
    X: Matrix, weight: Vector, total: float, mean: Vector, precision: Vector, a: Vector, b: Vector
) -> tuple[Array, Array]:
    """Σ_k a_k |v_k − 1| and Σ_k b_k |v_k − 1| for each row.

    v_k is the factor by which leaving the row out changes column k's variance, `total` the
    weight of all rows and `precision` 1 / variance. The sums are infinite if some
    v_k is under a half, where the formula starts to cancel.
    """
    n, p = X.shape
    sums_a = np.empty(n)
    sums_b = np.empty(n)
    for j in range(n):
        share = weight[j] / total
        growth = 1.0 / (1.0 - share)
        sum_a = 0.0
        sum_b = 0.0
        collapsed = 0.0
        for k in range(p if share > 0.0 else 0):
            deviation = X[j, k] - mean[k]
            shift = share * growth * (1.0 - growth * deviation * deviation * precision[k])
            sum_a += a[k] * abs(shift)
            sum_b += b[k] * abs(shift)
            collapsed += 1.0 if shift < -0.5 else 0.0
        sums_a[j] = np.inf if collapsed > 0.0 else sum_a
        sums_b[j] = np.inf if collapsed > 0.0 else sum_b
    return sums_a, sums_b


@kernel
def linear_responses(
    X: Matrix, rows: Indices, starts: Indices, centre: Vector, coefs: Stack
) -> Array:
    """(x − centre, 1)·β for each listed row, and each β in its own list's `coefs`."""
    p = X.shape[1]
    n_outputs = coefs.shape[1]
    responses = np.zeros((rows.shape[0], n_outputs))
    z = np.ones(coefs.shape[2])
    # The lists advance together through windows of X, so that each row is loaded from memory once.
    n_windows = 1 + min(X.size // _WINDOW_ENTRIES, rows.shape[0] // (_LEAST_RUN * coefs.shape[0]))
    cursors = starts[:-1].copy()
    for window in range(1, n_windows + 1):
        stop = X.shape[0] * window // n_windows
        for f in range(coefs.shape[0]):
            entry = cursors[f]
            while entry < starts[f + 1] and rows[entry] < stop:
                fetch_ahead(X, rows, entry)
                row = rows[entry]
                for k in range(p):
                    z[k] = X[row, k] - centre[k]
                for output in range(n_outputs):
                    total = 0.0
                    for k in range(z.shape[0]):
                        total += z[k] * coefs[f, output, k]
                    responses[entry, output] = total
                entry += 1
            cursors[f] = entry
    return responses


@kernel
def mapped_rows(
    X: Matrix, rows: Indices, starts: Indices, centre: Vector, sources: Labels, terms: Stack
) -> Array:
    """scale · (x − centre) + lift · gap + shift, for each listed row and each output column.

    For each list, `sources` has the columns of x and then of gap, and `terms` the three factors.
    """
    width = terms.shape[2]
    result = np.empty((rows.shape[0], width))
    for f in range(starts.shape[0] - 1):
        scale = terms[f, 0]
        shift = terms[f, 2]
        only_scales = True
        for k in range(width):
            only_scales &= sources[f, k] == k and terms[f, 1, k] == 0.0
        for entry in range(starts[f], starts[f + 1]):
            row = X[rows[entry]]
            line = result[entry]
            for k in range(width if only_scales else 0):  # this loop vectorises
                line[k] = scale[k] * (row[k] - centre[k]) + shift[k]
            for k in range(0 if only_scales else width):
                x = sources[f, k]
                gap = sources[f, width + k]
                line[k] = scale[k] * (row[x] - centre[x]) + terms[f, 1, k] * row[gap] + shift[k]
    return result


@kernel
def quantiles(
    ordered: Matrix, n_gaps: Indices, listed: Matrix, starts: Indices, fills: Matrix, shares: Vector
) -> Array:
    """(shares, lists, columns), of the `ordered` values less each list's, or else of the list's.

    Both are (columns, rows), sorted with NaN last. `n_gaps` counts the NaN in `ordered`, and is
    empty for the second case. A list's NaN count as its `fills`, unless those are NaN too.
    """
    n_lists, p = fills.shape
    result = np.empty((shares.shape[0], n_lists, p))
    less = n_gaps.shape[0] > 0
    for k in range(p):
        values = ordered[k] if less else listed[k]
        own = listed[k]
        for f in range(n_lists):
            first = starts[f]
            stop = _first_above(own, starts[f], starts[f + 1], np.inf)
            seen = stop - first
            gaps = starts[f + 1] - stop
            fill = fills[f, k]
            if less:
                seen = values.shape[0] - n_gaps[k] - seen
                gaps = n_gaps[k] - gaps
            gaps = 0 if np.isnan(fill) else gaps
            for s in range(shares.shape[0]):
                place = shares[s] * (seen + gaps - 1)
                rank = int(place)
                low = 0.0
                high = 0.0
                for step in range(2 if place > rank else 1):
                    high = _ranked(values, own, first, stop, less, seen, rank + step)
                    if gaps and fill < high:  # the fills come first, and push the values up
                        pushed = _ranked(values, own, first, stop, less, seen, rank + step - gaps)
                        high = max(fill, pushed)
                    low = low if step else high
                result[s, f, k] = low + (place - rank) * (high - low)
    return result


@subroutine
def _ranked(
    values: Array, own: Array, first: int, stop: int, less: bool, count: int, rank: int
) -> float:
    """The value of this rank among the `count` that a fold trains on, or ±∞ beyond them."""
    if rank < 0 or rank >= count:
        return -np.inf if rank < 0 else np.inf
    if not less:
        return own[first + rank]
    passed = first  # each held-out value up to the candidate moves it on by one
    while passed < stop and own[passed] <= values[rank + passed - first]:
        passed = _first_above(own, passed, stop, values[rank + passed - first])
    return values[rank + passed - first]


@subroutine
def _first_above(ordered: Array, first: int, stop: int, value: float) -> int:
    """By bisection. NaN is above everything."""
    while first < stop:
        middle = (first + stop) // 2
        first, stop = (middle + 1, stop) if ordered[middle] <= value else (first, middle)
    return first
