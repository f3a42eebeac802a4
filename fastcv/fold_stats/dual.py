"""Held-out residuals of a linear smoother, from its dual form.

With G = (K + αI)⁻¹ and a = Gy, leaving out the rows f leaves them the residuals G_ff⁻¹ a_f.
Unlike 1 − leverage, the diagonal of G is a sum of positive terms and never cancels.
"""

from __future__ import annotations

from itertools import pairwise

import numpy as np

from fastcv.arrays import EPS, FloatArray, Segments

# The rounding error that a residual may have, relative to the target's standard deviation.
_MAX_RELATIVE_ERROR = 1e-9
# Random right-hand sides that reveal how much solving with G_ff magnifies rounding errors.
_N_PROBES = 2


def held_out_residuals(
    vectors: FloatArray,
    diagonals: FloatArray,
    targets: FloatArray,
    test_sets: Segments,
    target_std: FloatArray,
) -> FloatArray:
    """Return the residuals of each fold's held-out rows, (candidates, held-out rows, targets).

    A fold gets NaN or infinity if its G_ff is too near to singular. That happens where it holds
    out two equal rows, though its own training rows are harmless.

    Parameters
    ----------
    vectors : array of shape (rows, rank)
    diagonals : array of shape (candidates, rank)
        Each candidate's G is `vectors @ diag(diagonals[candidate]) @ vectors.T`.
    targets : array of shape (rows, targets)
    test_sets : Segments
        The held-out rows of each fold, which trains on all the others.
    target_std : array of shape (targets,)
        Each target's standard deviation, against which rounding errors are judged.
    """
    projected_targets = vectors.T @ targets
    duals = (vectors @ (diagonals[:, :, None] * projected_targets))[:, test_sets.rows]
    if test_sets.single_rows:
        G_diagonals = diagonals @ np.square(vectors).T
        return duals / G_diagonals[:, test_sets.rows, None]

    residuals = np.full_like(duals, np.nan)
    probes = np.random.default_rng(0).standard_normal((test_sets.largest, _N_PROBES))
    max_error = _MAX_RELATIVE_ERROR * target_std
    for first, stop in pairwise(test_sets.starts):
        rows = test_sets.rows[first:stop]
        if (np.diff(rows) == 1).all():  # a slice needs no copy
            fold_vectors = vectors[rows[0] : rows[-1] + 1]
        else:
            fold_vectors = vectors[rows]
        for candidate, diagonal in enumerate(diagonals):
            if (diagonal == 1).all():  # NumPy computes V Vᵀ in half the time
                G_ff = fold_vectors @ fold_vectors.T
            else:
                G_ff = (fold_vectors * diagonal) @ fold_vectors.T
            solution = _solve_if_accurate(G_ff, duals[candidate, first:stop], probes, max_error)
            if solution is not None:
                residuals[candidate, first:stop] = solution
    return residuals


def _solve_if_accurate(
    G_ff: FloatArray, a_f: FloatArray, probes: FloatArray, max_error: FloatArray
) -> FloatArray | None:
    """Return G_ff⁻¹ a_f, (fold's rows, targets), or None if it may be off by more than `max_error`.

    The random `probes` are solved for too, as the size of their solutions estimates the condition
    number.
    """
    # An outlier's row of G is tiny, and pivoting would mix it with the large ones.
    row_scales = np.abs(G_ff).max(axis=1, keepdims=True)
    right_sides = np.hstack([probes[: len(a_f)], a_f / row_scales])
    try:
        solutions = np.linalg.solve(G_ff / row_scales, right_sides)
    except np.linalg.LinAlgError:
        return None
    condition = np.abs(solutions[:, :_N_PROBES]).max()
    residuals = solutions[:, _N_PROBES:]
    error = EPS * condition * np.abs(residuals).max(axis=0)
    if (error <= max_error).all():
        return residuals
    return None
