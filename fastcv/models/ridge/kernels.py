"""Leaves out each row of a block from a ridge fit, in a basis that serves every alpha."""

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
    min_slack: float,
    spread: Vector,
) -> tuple[Array, Array, Array]:
    """Return each row's leave-one-out prediction y − e / (1 − h), for every alpha and target.

    A row's coordinates u are `basis` times (x − centre, 1). Its leverage h is its weight times
    Σ gains u², and e is its residual under `coefs`, (alphas × targets, rank). `targets` is
    (targets, rows) and `gains` is (alphas, rank).

    The results are the predictions (alphas, targets, rows), Σ gains u² (alphas, rows), and whether
    1 − h is over `min_slack` (alphas, rows). The error of 1 − h is relative to the residual, so a
    residual beyond its target's `spread` needs `min_slack` that many times over if h > ½. A row
    that fails has lost too many digits, and the caller solves its fold from its own normal
    equations.
    """
    n = X.shape[0]
    (rank, n_coefs) = basis.shape
    n_alphas = gains.shape[0]
    n_targets = targets.shape[0]
    values = np.empty((n_alphas, n_targets, n))
    unit_leverage = np.empty((n_alphas, n))
    solved = np.empty((n_alphas, n), np.bool_)
    all_rows = np.arange(n)
    rows = np.ones((TILE, padded(n_coefs, 8)))
    columns = np.ones((padded(n_coefs, 8), TILE))
    u = np.zeros((rank, TILE))
    fitted = np.zeros((coefs.shape[0], TILE))
    squares = np.zeros((n_alphas, TILE))
    inverse_slack = np.zeros(TILE)
    for first in range(0, n, TILE):
        m = min(TILE, n - first)
        gather(X, all_rows[first : first + m], centre, rows, columns)
        width = padded(m, 8)
        weights = weight[first:]
        multiply(basis, columns, u[:, :width], False)
        multiply(coefs, u, fitted[:, :width], False)
        for k in range(rank):
            for j in range(m):
                u[k, j] *= u[k, j]
        multiply(gains, u, squares[:, :width], False)
        for c in range(n_alphas):
            tile_leverage = unit_leverage[c, first:]
            tile_solved = solved[c, first:]
            n_high_leverage = 0
            for j in range(m):
                tile_leverage[j] = squares[c, j]
                slack = 1.0 - weights[j] * squares[c, j]
                tile_solved[j] = slack > min_slack
                inverse_slack[j] = 1.0 / slack
                n_high_leverage += slack < 0.5
            for t in range(n_targets):
                y = targets[t, first:]
                fit = fitted[c * n_targets + t]
                out = values[c, t, first:]
                for j in range(m):
                    out[j] = y[j] - (y[j] - fit[j]) * inverse_slack[j]
                for j in range(m if n_high_leverage else 0):
                    if (
                        inverse_slack[j] > 2.0
                        and abs(y[j] - out[j]) * inverse_slack[j] * min_slack > spread[t]
                    ):
                        tile_solved[j] = False
    return values, unit_leverage, solved
