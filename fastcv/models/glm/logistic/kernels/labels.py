"""Checks which folds' held-out labels are sure, from the rows in single precision.

The *base* is the fit on all rows, and a fold's step from it *moves* each row's logits.
`logistic/single.py` prepares the arguments, and bounds their rounding.
"""

from typing import Annotated

import numpy as np
from numba import types

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Matrix, Matrix32, Stack, Vector, kernel, subroutine

Output = Annotated[Array, types.Array(types.float64, 2, "C")]


@kernel
def sure_labels(
    Z: Matrix32,
    signs: Vector,
    base_logits: Matrix,
    safe_moves: Vector,
    norms: Vector,
    rows: Indices,
    starts: Indices,
    folds: Indices,
    steps: Stack,
    limits: Matrix,
    out: Output,
) -> Array:
    """Write logits with the held-out rows' labels into `out`, and return which folds' are sure.

    Fold f holds out `rows[starts[f]:starts[f + 1]]`, and has those lines of `out`. For each of the
    `folds`, `steps` has (predictors, width), and `limits` has a reach, a slope and an offset. A row
    whose `safe_moves` is beyond the reach keeps the base's logits. Any other needs a margin above
    slope × norm + offset. A fold is given up at its first row that lacks that.
    """
    n_predictors = steps.shape[1]
    is_sure = np.zeros(len(folds), np.bool_)
    for f in range(len(folds)):
        holds = True
        for i in range(starts[folds[f]], starts[folds[f] + 1]):
            j = rows[i]
            for k in range(n_predictors):
                out[i, k] = base_logits[j, k]
            if safe_moves[j] > limits[f, 0]:
                continue
            for k in range(n_predictors):
                move = 0.0
                for a in range(Z.shape[1]):
                    move += Z[j, a] * steps[f, k, a]
                out[i, k] += signs[j] * move
            holds = _margin(out[i]) > limits[f, 1] * norms[j] + limits[f, 2]
            if not holds:
                break
        is_sure[f] = holds
    return is_sure


@subroutine
def _margin(logits: Array) -> float:
    """Return the size of a lone logit, or half of the gap between the two largest."""
    if len(logits) == 1:
        return abs(logits[0])
    first = -np.inf
    second = -np.inf
    for logit in logits:
        second = max(second, min(first, logit))
        first = max(first, logit)
    return (first - second) / 2
