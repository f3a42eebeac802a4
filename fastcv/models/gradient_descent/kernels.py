"""Fixed gradient steps down the log loss, for many problems that share one design matrix.

A problem is one class against the rest in one fold. Several step together, each in one lane of a
SIMD vector.
"""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Labels, Matrix, kernel, subroutine
from fastcv.kernels.products import multiply
from fastcv.kernels.tiles import TILE
from fastcv.kernels.vector_math import exp_negative

# Problems that step together: one vector of `multiply`, so that few wait on a slow one.
# `spec.LANES` repeats it, for estimates that must not load Numba.
_LANES = 8
# A move under this may be rounding alone, and then its direction means nothing.
_MIN_TURN = 1e-9


@kernel
def take_steps(
    design: Matrix,
    counts: Labels,
    shift: Matrix,
    scale: Matrix,
    start: Matrix,
    last_step: Matrix,
    max_steps: Indices,
    rate: float,
    tol: float,
) -> tuple[Array, ...]:
    """Step each problem down its summed log loss, until it meets `tol` or takes its `max_steps`.

    Problem i has the columns (design − shift[i]) / scale[i], and goes on from `start[i]` and
    `last_step[i]`. The last column of `design` is 1, with shift 0 and scale 1. `counts[i]` says how
    often each row counts, negated for the positive class.

    Return each problem's coefficients, its last step, its number of steps, whether it met `tol`,
    how near a step's largest move came to `tol`, and the number of the last step that turned back
    on the one before (or 0).
    """
    (n_rows, n_coefficients) = design.shape
    n_problems = len(max_steps)
    coef = start.copy()
    step = last_step.copy()
    n_steps = np.zeros(n_problems, np.int64)
    last_turn = np.zeros(n_problems, np.int64)
    met_tol = np.zeros(n_problems, np.bool_)
    nearest_to_tol = np.full(n_problems, np.inf)
    raw_coef = np.zeros((n_coefficients, _LANES))
    gradient = np.zeros((n_coefficients, _LANES))
    lane_counts = np.zeros(n_rows * _LANES, np.int32)
    tile = np.zeros(TILE * _LANES)
    logits = tile.reshape(TILE, _LANES)
    for first in range(0, n_problems, _LANES):
        group = range(first, min(first + _LANES, n_problems))
        n_running = 0
        for i in group:
            n_running += max_steps[i] > 0
        if n_running == 0:
            continue
        for i in group:
            _unscale(coef, shift, scale, i, raw_coef)
            for row in range(n_rows):
                lane_counts[row * _LANES + i - first] = counts[i, row]
        while n_running:
            _sum_gradients(design, lane_counts, raw_coef, tile, logits, gradient)
            for i in group:
                if met_tol[i] or n_steps[i] == max_steps[i]:
                    continue
                largest_move = 0.0
                agreement = 0.0
                residual_sum = gradient[n_coefficients - 1, i - first]
                for k in range(n_coefficients):
                    # The chain rule turns the shared design's gradient into this problem's.
                    change = (
                        -rate * (gradient[k, i - first] - shift[i, k] * residual_sum) / scale[i, k]
                    )
                    largest_move = max(largest_move, abs(change))
                    agreement = agreement + change * step[i, k]
                    coef[i, k] += change
                    step[i, k] = change
                _unscale(coef, shift, scale, i, raw_coef)
                n_steps[i] += 1
                met_tol[i] = largest_move <= tol
                nearest_to_tol[i] = min(nearest_to_tol[i], abs(largest_move - tol))
                if agreement < 0 and largest_move > _MIN_TURN:
                    last_turn[i] = n_steps[i]
                n_running -= met_tol[i] or n_steps[i] == max_steps[i]
    return coef, step, n_steps, met_tol, nearest_to_tol, last_turn


@subroutine
def _unscale(coef: Array, shift: Array, scale: Array, i: int, raw_coef: Array) -> None:
    """Put in problem i's lane the coefficients that give its logits from the shared design."""
    lane = i % _LANES
    offset = 0.0
    for k in range(coef.shape[1]):
        raw_coef[k, lane] = coef[i, k] / scale[i, k]
        offset += raw_coef[k, lane] * shift[i, k]
    raw_coef[coef.shape[1] - 1, lane] -= offset


@subroutine
def _sum_gradients(
    design: Array, counts: Array, raw_coef: Array, tile: Array, logits: Array, gradient: Array
) -> None:
    """Fill `gradient`, (coefficients, lanes), with Σ |count| (σ(logit) − y) row, over the rows.

    `counts` is (rows, lanes), flat. `logits` is scratch for a tile of rows, and `tile` is the same
    memory, flat: one long loop vectorises where many short ones would not.
    """
    for first in range(0, design.shape[0], TILE):
        rows = design[first : first + TILE]
        tile_counts = counts[first * _LANES :]
        multiply(rows, raw_coef, logits[: len(rows)], False)
        for cell in range(len(rows) * _LANES):
            # σ(z) − y is σ(z) for y = 0 and −σ(−z) for y = 1.
            count = float(tile_counts[cell])
            logit = tile[cell]
            odds = exp_negative(abs(logit))  # of the less likely class
            tile[cell] = count * (1.0 if count * logit > 0 else odds) / (1.0 + odds)
        multiply(rows.T, logits[: len(rows)], gradient, first > 0)
