"""Sums over the entries of sparse rows, each of which is left out of the counts in turn."""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Matrix, Vector, kernel

# A smoothed count under this part of what it was subtracted from has lost 5 digits.
_CANCELLED = 1e-5


@kernel
def without_each(
    row_starts: Indices,
    columns: Indices,
    entries: Vector,
    labels: Indices,
    weight: Vector,
    counts: Matrix,
    log_counts: Matrix,
    alpha: float,
    is_complement: bool,
    is_exact: bool,
) -> tuple[Array, Array]:
    """Return two sums for each row and class, both (rows, classes), without that row in the counts.

    The first is Σ x log(count + alpha) over the row's entries x. The second is by how much leaving
    the row out changes Σ log(count + alpha) over all columns.

    The first three arrays are a CSR matrix. `counts`, and `log_counts` = log(counts + alpha), are
    (columns, classes). A row is in the counts of its own class or, if `is_complement`, of all
    others. Unless the subtractions are exact, a sum is NaN where one of them cancels, and the
    solver then fits that fold from its own rows.
    """
    n_rows = len(labels)
    n_classes = counts.shape[1]
    sums = np.zeros((n_rows, n_classes))
    changes = np.zeros((n_rows, n_classes))
    for i in range(n_rows):
        for entry in range(row_starts[i], row_starts[i + 1]):
            column = columns[entry]
            x = entries[entry]
            for k in range(n_classes):
                sums[i, k] += x * log_counts[column, k]
            # Correct the classes whose counts include this row.
            for k in range(
                0 if is_complement else labels[i], n_classes if is_complement else labels[i] + 1
            ):
                if not (is_complement and k == labels[i]):
                    remaining = counts[column, k] - weight[i] * x
                    keeps_digits = remaining + alpha > _CANCELLED * counts[column, k] or is_exact
                    change = (
                        np.log(remaining + alpha) - log_counts[column, k]
                        if keeps_digits
                        else np.nan
                    )
                    sums[i, k] += x * change
                    changes[i, k] += change
    return sums, changes
