"""Sums over the entries of sparse rows, each of which is left out of the counts in turn."""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Matrix, Vector, kernel

# A smoothed count under this part of what it was subtracted from has lost 5 digits.
_CANCELLED = 1e-5


@kernel
def without_each(
    starts: Indices,
    columns: Indices,
    entries: Vector,
    labels: Indices,
    weight: Vector,
    counts: Matrix,
    logs: Matrix,
    alpha: float,
    complement: bool,
    exact: bool,
) -> tuple[Array, Array]:
    """For each row and class: Σ x log(count + alpha), and how Σ log(count + alpha) changes.

    `counts` and their `logs` are (columns, classes). A row is in the counts of its own class or,
    for the `complement`, of all others. The sums are NaN where a subtraction cancels, unless it is
    `exact`.
    """
    n_rows = len(labels)
    n_classes = counts.shape[1]
    sums = np.zeros((n_rows, n_classes))
    changes = np.zeros((n_rows, n_classes))
    for i in range(n_rows):
        for entry in range(starts[i], starts[i + 1]):
            j = columns[entry]
            x = entries[entry]
            for k in range(n_classes):
                sums[i, k] += x * logs[j, k]
            for k in range(
                0 if complement else labels[i], n_classes if complement else labels[i] + 1
            ):
                if not (complement and k == labels[i]):
                    left = counts[j, k] - weight[i] * x
                    sound = left + alpha > _CANCELLED * counts[j, k] or exact
                    change = np.log(left + alpha) - logs[j, k] if sound else np.nan
                    sums[i, k] += x * change
                    changes[i, k] += change
    return sums, changes
