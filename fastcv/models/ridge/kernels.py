"""Leaves out each row of a block from a ridge fit, in a basis that all alphas share."""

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
    inverse_eigenvalues: Matrix,
    coefs: Matrix,
    min_one_minus_h: float,
    target_std: Vector,
) -> tuple[Array, Array, Array]:
    """Return each row's leave-one-out prediction y − e / (1 − h), for every alpha and target.

    A row's coordinates u are `basis` times (x − centre, 1), and its unit leverage is
    Σ inverse_eigenvalues u². Its leverage h is its weight times that, and e is its residual under
    `coefs`, (alphas × targets, rank). `targets` is (targets, rows) and `inverse_eigenvalues` is
    (alphas, rank).

    Return the predictions, (alphas, targets, rows), the unit leverages, (alphas, rows), and which
    rows are solved, (alphas, rows). Dividing by a small 1 − h magnifies rounding errors in
    proportion to the held-out residual r = e / (1 − h). So a row is solved only if

        1 − h > min_one_minus_h, and
        1 − h ≥ min_one_minus_h × |r| / target_std for every target, if h > ½.

    The caller solves the other rows' folds from their own normal equations.
    """
    n = X.shape[0]
    (rank, n_coefs) = basis.shape
    n_alphas = inverse_eigenvalues.shape[0]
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
    inflation = np.zeros(TILE)  # 1 / (1 − h)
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
        multiply(inverse_eigenvalues, u, squares[:, :width], False)
        for c in range(n_alphas):
            tile_leverage = unit_leverage[c, first:]
            tile_solved = solved[c, first:]
            n_high_leverage = 0
            for j in range(m):
                tile_leverage[j] = squares[c, j]
                one_minus_h = 1.0 - weights[j] * squares[c, j]
                tile_solved[j] = one_minus_h > min_one_minus_h
                inflation[j] = 1.0 / one_minus_h
                n_high_leverage += one_minus_h < 0.5
            for t in range(n_targets):
                y = targets[t, first:]
                fit = fitted[c * n_targets + t]
                out = values[c, t, first:]
                for j in range(m):
                    out[j] = y[j] - (y[j] - fit[j]) * inflation[j]
                for j in range(m if n_high_leverage else 0):
                    if (
                        inflation[j] > 2.0
                        and abs(y[j] - out[j]) * inflation[j] * min_one_minus_h > target_std[t]
                    ):
                        tile_solved[j] = False
    return values, unit_leverage, solved
