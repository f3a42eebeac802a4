"""Passes over a block of rows that any linear model needs: column moments and predictions."""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Labels, Matrix, Stack, Vector, kernel, subroutine
from fastcv.kernels.tiles import fetch_ahead

# Entries of X that stay in the second-level cache, and the fewest rows of a list worth a visit.
_WINDOW_ENTRIES = 2**16
_MIN_ROWS_PER_VISIT = 32


@kernel
def moments(
    X: Matrix, weight: Vector, rows: Indices, starts: Indices, centre: Vector
) -> tuple[Array, Array, Array]:
    """Return Σ w, Σ w (x − centre) and Σ w (x − centre)² over each list of rows.

    List f is `rows[starts[f]:starts[f + 1]]`. The first result is (lists,), and the others are
    (lists, columns). A row of no weight is skipped, whatever it holds.
    """
    n_lists = starts.shape[0] - 1
    n_columns = X.shape[1]
    weights = np.zeros(n_lists)
    deviations = np.zeros((n_lists, n_columns))
    squares = np.zeros((n_lists, n_columns))
    for f in range(n_lists):
        for entry in range(starts[f], starts[f + 1]):
            row = X[rows[entry]]
            w = weight[rows[entry]]
            if w == 0.0:
                continue
            weights[f] += w
            for k in range(n_columns):
                deviation = row[k] - centre[k]
                deviations[f, k] += w * deviation
                squares[f, k] += w * deviation * deviation
    return weights, deviations, squares


@kernel
def variance_shifts(
    X: Matrix,
    weight: Vector,
    total_weight: float,
    mean: Vector,
    precision: Vector,
    a: Vector,
    b: Vector,
) -> tuple[Array, Array]:
    """Return Σ_k a_k |v_k − 1| and Σ_k b_k |v_k − 1| for each row, as two arrays of (rows,).

    v_k is the factor by which leaving the row out changes column k's variance, whose inverse is
    `precision[k]`. With s the row's share of the weight and g = 1 / (1 − s),

        v_k − 1 = s g (1 − g (x_k − mean_k)² precision_k).

    The sums are infinite if some v_k is under a half, where the formula starts to cancel.
    """
    n_rows, n_columns = X.shape
    sums_a = np.empty(n_rows)
    sums_b = np.empty(n_rows)
    for row in range(n_rows):
        share = weight[row] / total_weight
        growth = 1.0 / (1.0 - share)
        sum_a = 0.0
        sum_b = 0.0
        n_collapsed = 0.0
        for k in range(n_columns if share > 0.0 else 0):
            deviation = X[row, k] - mean[k]
            shift = share * growth * (1.0 - growth * deviation * deviation * precision[k])
            sum_a += a[k] * abs(shift)
            sum_b += b[k] * abs(shift)
            n_collapsed += 1.0 if shift < -0.5 else 0.0
        sums_a[row] = np.inf if n_collapsed > 0.0 else sum_a
        sums_b[row] = np.inf if n_collapsed > 0.0 else sum_b
    return sums_a, sums_b


@kernel
def linear_responses(
    X: Matrix, rows: Indices, starts: Indices, centre: Vector, coefs: Stack
) -> Array:
    """Return z·β for each listed row and each β of its own list, as (listed rows, outputs).

    List f is `rows[starts[f]:starts[f + 1]]`, and `coefs` is (lists, outputs, coefficients). z is
    x − centre, followed by a 1 if there is a coefficient for the intercept.
    """
    n_columns = X.shape[1]
    n_outputs = coefs.shape[1]
    responses = np.zeros((rows.shape[0], n_outputs))
    z = np.ones(coefs.shape[2])
    # The lists advance together through windows of X, so that each row is loaded from memory once.
    n_windows = 1 + min(
        X.size // _WINDOW_ENTRIES, rows.shape[0] // (_MIN_ROWS_PER_VISIT * coefs.shape[0])
    )
    n_done = np.zeros(coefs.shape[0], np.int64)
    for window in range(1, n_windows + 1):
        stop = X.shape[0] * window // n_windows
        for f in range(coefs.shape[0]):
            entry = starts[f] + n_done[f]
            while entry < starts[f + 1] and rows[entry] < stop:
                fetch_ahead(X, rows, entry)
                row = rows[entry]
                for k in range(n_columns):
                    z[k] = X[row, k] - centre[k]
                for output in range(n_outputs):
                    total = 0.0
                    for k in range(z.shape[0]):
                        total += z[k] * coefs[f, output, k]
                    responses[entry, output] = total
                entry += 1
            n_done[f] = entry - starts[f]
    return responses


@kernel
def mapped_rows(
    X: Matrix, rows: Indices, starts: Indices, centre: Vector, sources: Labels, terms: Stack
) -> Array:
    """Return each listed row under its own list's affine map, as (listed rows, width).

    List f is `rows[starts[f]:starts[f + 1]]`. Its output column k is

        scale[k] (x[value column] − centre[value column]) + lift[k] x[gap column] + shift[k],

    where the gap column marks missing values. `sources`, (lists, 2 × width), has the value columns
    and then the gap columns. `terms`, (lists, 3, width), has scale, lift and shift.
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
            mapped_row = result[entry]
            for k in range(width if only_scales else 0):  # this loop vectorises
                mapped_row[k] = scale[k] * (row[k] - centre[k]) + shift[k]
            for k in range(0 if only_scales else width):
                value_column = sources[f, k]
                gap_column = sources[f, width + k]
                mapped_row[k] = (
                    scale[k] * (row[value_column] - centre[value_column])
                    + terms[f, 1, k] * row[gap_column]
                    + shift[k]
                )
    return result


@kernel
def quantiles(
    ordered: Matrix, n_gaps: Indices, listed: Matrix, starts: Indices, fills: Matrix, shares: Vector
) -> Array:
    """Return the quantiles at `shares` of each fold's training values, (shares, folds, columns).

    `listed[:, starts[f]:starts[f + 1]]` has fold f's values, and `ordered` has those of all rows.
    Both are (columns, rows), sorted with NaN last. `n_gaps` counts each column's NaN in `ordered`.
    A fold trains on `ordered` less its listed values or, if `n_gaps` is empty, on the listed values
    themselves. Its NaN count as its `fills`, (folds, columns), unless those are NaN too. A quantile
    between two ranks is interpolated linearly.
    """
    n_lists, n_columns = fills.shape
    result = np.empty((shares.shape[0], n_lists, n_columns))
    skips_listed = n_gaps.shape[0] > 0
    for k in range(n_columns):
        values = ordered[k] if skips_listed else listed[k]
        list_values = listed[k]
        for f in range(n_lists):
            first = starts[f]
            stop = _first_above(list_values, starts[f], starts[f + 1], np.inf)
            n_present = stop - first
            n_missing = starts[f + 1] - stop
            fill = fills[f, k]
            if skips_listed:
                n_present = values.shape[0] - n_gaps[k] - n_present
                n_missing = n_gaps[k] - n_missing
            n_missing = 0 if np.isnan(fill) else n_missing
            for s in range(shares.shape[0]):
                position = shares[s] * (n_present + n_missing - 1)
                rank = int(position)
                low = 0.0
                high = 0.0
                for offset in range(2 if position > rank else 1):
                    high = _value_of_rank(
                        values, list_values, first, stop, skips_listed, n_present, rank + offset
                    )
                    if n_missing and fill < high:  # the fills come first, and push the values up
                        displaced = _value_of_rank(
                            values,
                            list_values,
                            first,
                            stop,
                            skips_listed,
                            n_present,
                            rank + offset - n_missing,
                        )
                        high = max(fill, displaced)
                    low = low if offset else high
                result[s, f, k] = low + (position - rank) * (high - low)
    return result


@subroutine
def _value_of_rank(
    values: Array,
    listed: Array,
    first: int,
    stop: int,
    skips_listed: bool,
    n_training: int,
    rank: int,
) -> float:
    """Return the value of this rank among a fold's `n_training` values, or ±∞ beyond them.

    They are `values` without `listed[first:stop]` if `skips_listed`, and else that slice itself.
    """
    if rank < 0 or rank >= n_training:
        return -np.inf if rank < 0 else np.inf
    if not skips_listed:
        return listed[first + rank]
    skipped_to = first  # each held-out value up to the candidate moves it on by one
    while skipped_to < stop and listed[skipped_to] <= values[rank + skipped_to - first]:
        skipped_to = _first_above(listed, skipped_to, stop, values[rank + skipped_to - first])
    return values[rank + skipped_to - first]


@subroutine
def _first_above(ordered: Array, first: int, stop: int, value: float) -> int:
    """Return the position of the first entry of `ordered[first:stop]` above `value`, or `stop`.

    It bisects. NaN is above everything.
    """
    while first < stop:
        middle = (first + stop) // 2
        first, stop = (middle + 1, stop) if ordered[middle] <= value else (first, middle)
    return first
