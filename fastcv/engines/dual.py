"""Held-out residuals of a linear smoother, from its dual form.

With G = (K + αI)⁻¹ and a = Gy, leaving out the rows f leaves them the residuals G_ff⁻¹ a_f.
Unlike 1 − leverage, the diagonal of G is a sum of positive terms and never cancels.
"""

from __future__ import annotations

import contextlib
from itertools import pairwise

import numpy as np

from fastcv.arrays import FloatArray, Segments


def held_out_residuals(
    vectors: FloatArray, gains: FloatArray, targets: FloatArray, tests: Segments
) -> FloatArray:
    """(candidates, held-out rows, targets), where G = vectors diag(gains[candidate]) vectorsᵀ.

    A fold whose G_ff is singular gets NaN or infinity.
    """
    duals = (vectors @ (gains[:, :, None] * (vectors.T @ targets)))[:, tests.rows]
    if tests.single_rows:
        return duals / (gains @ np.square(vectors).T)[:, tests.rows, None]
    residuals = np.full_like(duals, np.nan)
    for first, stop in pairwise(tests.starts):
        rows = tests.rows[first:stop]
        in_a_run = (np.diff(rows) == 1).all()
        block = vectors[rows[0] : rows[-1] + 1] if in_a_run else vectors[rows]
        for candidate, gain in enumerate(gains):
            # NumPy takes half the time over a matrix times its own transpose.
            scaled = block if (gain == 1).all() else block * gain
            matrix, own = scaled @ block.T, duals[candidate, first:stop]
            # An outlier's row of G is tiny, and pivoting would mix it with the large ones.
            sizes = np.abs(matrix).max(axis=1, keepdims=True)
            with contextlib.suppress(np.linalg.LinAlgError):
                residuals[candidate, first:stop] = np.linalg.solve(matrix / sizes, own / sizes)
    return residuals
