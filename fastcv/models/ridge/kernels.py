"""Leave-one-out of ridge regression for a block of rows, in a basis that serves every alpha."""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Matrix, Vector, kernel
from fastcv.kernels.products import multiply, padded
from fastcv.kernels.tiles import TILE, gather


@kernel
def held_out(
    X: Matrix,
    weight: Vector,
    targets: Matrix,
    centre: Vector,
    basis: Matrix,
    gains: Matrix,
    coefs: Matrix,
    least_kept: float,
    spread: Vector,
) -> tuple[Array, Array, Array]:
    """Predictions y − e / (1 − h) as (alphas, targets, rows), Σ gains u², and if 1 − h is enough.

    u is `basis` times (x − centre, 1), h is the weight times Σ gains u², and `coefs` has a row
    for each alpha and target. The error of 1 − h is relative to the residual, so a residual
    beyond its target's `spread` needs `least_kept` that many times over.
    """
    n = X.shape[0]
    (rank, q) = basis.shape
    n_alphas = gains.shape[0]
    n_targets = targets.shape[0]
    values = np.empty((n_alphas, n_targets, n))
    reach = np.empty((n_alphas, n))
    sound = np.empty((n_alphas, n), np.bool_)
    everyone = np.arange(n)
    rows = np.ones((TILE, padded(q, 8)))
    columns = np.ones((padded(q, 8), TILE))
    u = np.zeros((rank, TILE))
    fitted = np.zeros((coefs.shape[0], TILE))
    squares = np.zeros((n_alphas, TILE))
    growth = np.zeros(TILE)
    for first in range(0, n, TILE):
        m = min(TILE, n - first)
        gather(X, everyone[first : first + m], centre, rows, columns)
        width = padded(m, 8)
        weights = weight[first:]
        multiply(basis, columns, u[:, :width], False)
        multiply(coefs, u, fitted[:, :width], False)
        for k in range(rank):
            for j in range(m):
                u[k, j] *= u[k, j]
        multiply(gains, u, squares[:, :width], False)
        for c in range(n_alphas):
            own_reach = reach[c, first:]
            own_sound = sound[c, first:]
            high = 0
            for j in range(m):
                own_reach[j] = squares[c, j]
                kept = 1.0 - weights[j] * squares[c, j]
                own_sound[j] = kept > least_kept
                growth[j] = 1.0 / kept
                high += kept < 0.5
            for t in range(n_targets):
                y = targets[t, first:]
                fit = fitted[c * n_targets + t]
                out = values[c, t, first:]
                for j in range(m):
                    out[j] = y[j] - (y[j] - fit[j]) * growth[j]
                for j in range(m if high else 0):
                    if growth[j] > 2.0 and abs(y[j] - out[j]) * growth[j] * least_kept > spread[t]:
                        own_sound[j] = False
    return values, reach, sound
