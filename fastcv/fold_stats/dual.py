"""Held-out residuals of a linear smoother, from its dual form.

With G = (K + αI)⁻¹ and a = Gy, leaving out the rows f leaves them the residuals G_ff⁻¹ a_f.
Unlike 1 − leverage, the diagonal of G is a sum of positive terms and never cancels.
"""

from __future__ import annotations

import contextlib
from itertools import pairwise

import numpy as np

from fastcv.arrays import EPS, FloatArray, Segments

# The rounding error that a residual may have, as a part of the target's spread.
_BEARABLE = 1e-9
# Random right-hand sides that reveal how much solving with G_ff magnifies rounding errors.
_PROBES = 2


def held_out_residuals(
    vectors: FloatArray, gains: FloatArray, targets: FloatArray, tests: Segments, spread: FloatArray
) -> FloatArray:
    """(candidates, held-out rows, targets), where G = vectors diag(gains[candidate]) vectorsᵀ.

    A fold gets NaN or infinity if its G_ff is too near to singular for targets of this `spread`.
    That happens where it holds out two equal rows, though its own training rows are harmless.
    """
    duals = (vectors @ (gains[:, :, None] * (vectors.T @ targets)))[:, tests.rows]
    if tests.single_rows:
        return duals / (gains @ np.square(vectors).T)[:, tests.rows, None]
    residuals = np.full_like(duals, np.nan)
    probes = np.random.default_rng(0).standard_normal((tests.largest, _PROBES))
    for first, stop in pairwise(tests.starts):
        rows = tests.rows[first:stop]
        in_a_run = (np.diff(rows) == 1).all()
        block = vectors[rows[0] : rows[-1] + 1] if in_a_run else vectors[rows]
        for candidate, gain in enumerate(gains):
            # NumPy takes half the time over a matrix times its own transpose.
            scaled = block if (gain == 1).all() else block * gain
            matrix = scaled @ block.T
            own = duals[candidate, first:stop]
            # An outlier's row of G is tiny, and pivoting would mix it with the large ones.
            sizes = np.abs(matrix).max(axis=1, keepdims=True)
            with contextlib.suppress(np.linalg.LinAlgError):
                right = np.hstack([probes[: len(own)], own / sizes])
                growth, found = np.hsplit(np.linalg.solve(matrix / sizes, right), [_PROBES])
                error = EPS * np.abs(growth).max() * np.abs(found).max(axis=0)
                if (error <= _BEARABLE * spread).all():
                    residuals[candidate, first:stop] = found
    return residuals
