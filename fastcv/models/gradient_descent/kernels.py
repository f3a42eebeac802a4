"""Fixed steps down the log loss, for many problems that share one design matrix."""

import numpy as np

from fastcv.arrays import Array
from fastcv.kernels.compiler import Indices, Labels, Matrix, kernel, subroutine
from fastcv.kernels.products import multiply
from fastcv.kernels.tiles import TILE
from fastcv.kernels.vector_math import exp_negative

# Problems that step together: one vector of `multiply`, so that few wait on a slow one.
_LANES = 8
# A move under this may be rounding alone, and then its direction means nothing.
_LEAST_TURN = 1e-9


@kernel
def take_steps(
    design: Matrix,
    counts: Labels,
    shift: Matrix,
    scale: Matrix,
    start: Matrix,
    last_step: Matrix,
    allowed: Indices,
    rate: float,
    tol: float,
) -> tuple[Array, ...]:
    """Problem i takes up to `allowed[i]` steps, on the columns (design − shift[i]) / scale[i].

    The last column of `design` is 1, with shift 0 and scale 1. `counts[i]` says how often each row
    counts, negated for the positive class.

    Gives each problem's coefficients, last step, number of steps, whether it met `tol`, how near
    a largest move came to `tol`, and the last step that turned back on the one before (or 0).
    """
    (n_rows, width) = design.shape
    n_problems = len(allowed)
    coef = start.copy()
    step = last_step.copy()
    taken = np.zeros(n_problems, np.int64)
    turned = np.zeros(n_problems, np.int64)
    stopped = np.zeros(n_problems, np.bool_)
    margin = np.full(n_problems, np.inf)
    raw = np.zeros((width, _LANES))
    gradient = np.zeros((width, _LANES))
    lane_counts = np.zeros(n_rows * _LANES, np.int32)
    tile = np.zeros(TILE * _LANES)
    logits = tile.reshape(TILE, _LANES)
    for first in range(0, n_problems, _LANES):
        group = range(first, min(first + _LANES, n_problems))
        running = 0
        for i in group:
            running += allowed[i] > 0
        if running == 0:
            continue
        for i in group:
            _unscale(coef, shift, scale, i, raw)
            for row in range(n_rows):
                lane_counts[row * _LANES + i - first] = counts[i, row]
        while running:
            _sum_gradients(design, lane_counts, raw, tile, logits, gradient)
            for i in group:
                if stopped[i] or taken[i] == allowed[i]:
                    continue
                move = 0.0
                agreement = 0.0
                total = gradient[width - 1, i - first]
                for k in range(width):
                    change = -rate * (gradient[k, i - first] - shift[i, k] * total) / scale[i, k]
                    move = max(move, abs(change))
                    agreement = agreement + change * step[i, k]
                    coef[i, k] += change
                    step[i, k] = change
                _unscale(coef, shift, scale, i, raw)
                taken[i] += 1
                stopped[i] = move <= tol
                margin[i] = min(margin[i], abs(move - tol))
                if agreement < 0 and move > _LEAST_TURN:
                    turned[i] = taken[i]
                running -= stopped[i] or taken[i] == allowed[i]
    return coef, step, taken, stopped, margin, turned


@subroutine
def _unscale(coef: Array, shift: Array, scale: Array, i: int, raw: Array) -> None:
    """Put in problem i's lane the coefficients that give its logits from the shared design."""
    lane = i % _LANES
    offset = 0.0
    for k in range(coef.shape[1]):
        raw[k, lane] = coef[i, k] / scale[i, k]
        offset += raw[k, lane] * shift[i, k]
    raw[coef.shape[1] - 1, lane] -= offset


@subroutine
def _sum_gradients(
    design: Array, counts: Array, raw: Array, tile: Array, logits: Array, gradient: Array
) -> None:
    """`tile` is `logits`, flat: one long loop vectorises where many short ones would not."""
    for first in range(0, design.shape[0], TILE):
        rows = design[first : first + TILE]
        tile_counts = counts[first * _LANES :]
        multiply(rows, raw, logits[: len(rows)], False)
        for cell in range(len(rows) * _LANES):
            # σ(z) − y is σ(z) for y = 0 and −σ(−z) for y = 1.
            count = float(tile_counts[cell])
            logit = tile[cell]
            small = exp_negative(abs(logit))
            tile[cell] = count * (1.0 if count * logit > 0 else small) / (1.0 + small)
        multiply(rows.T, logits[: len(rows)], gradient, first > 0)
