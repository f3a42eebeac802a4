"""Tier 2, for folds of a few rows: further steps on a third-order model of the objective.

Rows of small reach enter through one shared tensor. The few *heavy* rows of large reach, for
which a Taylor series is poor, are evaluated exactly. A fold then costs the same whatever n is.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.special import expit

from fastcv.arrays import FloatArray, IntArray, Segments, indices, row_norms
from fastcv.engines.logistic.base import Base
from fastcv.engines.logistic.binary import Binary
from fastcv.engines.logistic.frames import MOST_LOW_RANK_ROWS, LowRankFrames
from fastcv.engines.logistic.solution import Solution, distance_bound
from fastcv.kernels import logistic, tensor

_MOST_STEPS = 3
# Allowance for single precision, relative to the bound on the whole second-order term.
_SINGLE_PRECISION = 1e-5
# The tensor has q³ / 2 entries: 250 MB of sums at this many coefficients.
_MOST_COEFFICIENTS = 400
# Passes that tier 3 typically takes on a fold that this tier could have settled.
_DESCENT_PASSES = 3
# Entries per batch in the (folds, coefficients) temporaries, so that they stay in cache.
_BATCH_ENTRIES = 2**16
# The heavy rows are copied: at most 32 MB of them.
_MOST_HEAVY_ENTRIES = 2**22


def _binary(base: Base) -> Binary:
    assert isinstance(base.problem, Binary)
    return base.problem


def third_order_step(solution: Solution, pending: IntArray) -> None:
    base, folds = solution.base, solution.folds
    small = pending[folds.tests.sizes[pending] <= MOST_LOW_RANK_ROWS]
    if len(small) == 0 or base.problem.size > _MOST_COEFFICIENTS:
        return
    n_heavy, hopeful = _plan(solution, small)
    if len(hopeful):
        model = _Model(base, n_heavy)
        size = max(576, _BATCH_ENTRIES // base.problem.size)
        solution.in_batches(lambda batch: _refine(solution, model, batch), hopeful, size)


def _plan(solution: Solution, pending: IntArray) -> tuple[int, IntArray]:
    """The number of heavy rows that makes the least work, and the folds it is likely to settle.

    There are no such folds if tier 3 alone is cheaper.
    """
    base, tests = solution.base, solution.folds.tests.select(pending)
    n_rows, q, row_cost = base.problem.rows.n_rows, base.problem.size, _binary(base).gradient_cost
    reach = base.reach[tests.rows]
    steps = base.residuals[tests.rows] * reach / (1 - base.curvatures[tests.rows] * reach**2)
    moved = np.sqrt(tests.reduce(steps**2))
    descent = _DESCENT_PASSES * n_rows * row_cost
    # Single precision halves the cost of the n q³ / 6 and q³ / 2 multiply-adds.
    building, stepping = n_rows * (q**3 / 8 + 3 * q**2), q**3 / 4 + 8 * q**2 + 200 * q
    least, choice = len(pending) * descent, (0, pending[:0])
    if building > least:
        return choice
    widest_first = np.sort(base.reach)[::-1]
    for n_heavy in [
        0,
        *(4**k for k in range(2, 12) if 4**k < min(n_rows // 3, _MOST_HEAVY_ENTRIES // q)),
    ]:
        error = widest_first[n_heavy] ** 2 * moved**3 / 6
        hopeful = pending[solution.is_within_tolerance(pending, moved, error)]
        cost = building + len(hopeful) * (stepping + n_heavy * row_cost)
        cost += (len(pending) - len(hopeful)) * descent
        if cost < least:
            least, choice = cost, (n_heavy, hopeful)
        if len(hopeful) == len(pending):
            break
    return choice


class _Model:
    """The loss gradient over all rows: exact for the heavy ones, a Taylor series for the rest."""

    def __init__(self, base: Base, n_heavy: int) -> None:
        self.base, problem = base, _binary(base)
        n_light = problem.rows.n_rows - n_heavy
        by_reach = np.argpartition(base.reach, n_light - 1)
        self.heavy = np.sort(by_reach[n_light:])
        self.light_reach = float(base.reach[by_reach[n_light - 1]])
        per_row = problem.sign, problem.weight, base.curvatures, base.reach
        self._heavy_data: Any = [problem.rows.take(self.heavy), *(v[self.heavy] for v in per_row)]
        self.is_light = np.ones(problem.rows.n_rows)
        self.is_light[self.heavy] = 0.0

        # The light rows' gradient and Hessian are the base's, less the penalty and heavy rows.
        design, penalty = problem.design(self.heavy), problem.penalty.overall
        self._gradient = base.gradient - penalty * base.coef - base.residuals[self.heavy] @ design
        heavy_hessian = design.T @ (design * base.curvatures[self.heavy, None])
        self._hessian = base.whitener.T @ (base.hessian - np.diag(penalty) - heavy_hessian)

        skew = -base.curvatures * np.tanh(base.logits / 2) * self.is_light  # weighted σ''
        cost = problem.size**3 / 8 + 3 * problem.size**2
        (sums,) = problem.rows.sum(
            tensor.accumulate, [skew], problem.centre, base.whitener, cost=cost
        )
        self._tensor = _half_contraction(sums, problem.size)

    def gradients(
        self, frames: LowRankFrames, tests: Segments, deltas: FloatArray, coefs: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Each fold's whitened gradient, and the drift in its heavy rows' curvature."""
        base, problem = self.base, _binary(self.base)
        rows, sign = tests.rows, problem.sign[tests.rows]
        logits = np.einsum("jk,jk->j", frames.design, tests.spread(coefs))
        held_out = -sign * expit(-sign * logits) * problem.weight[rows] * self.is_light[rows]
        raw = self._gradient + deltas @ self._hessian + frames.penalties * coefs
        raw -= tests.reduce(frames.design * held_out[:, None])
        drift = np.zeros(len(tests))
        if len(self.heavy):
            exact, drift = self._heavy_gradients(tests, coefs)
            raw += exact
        return raw @ base.whitener + tensor.contract(self._tensor, deltas), drift

    def _heavy_gradients(self, tests: Segments, coefs: FloatArray) -> tuple[FloatArray, FloatArray]:
        # Folds of different repeats can share a row, so each fold that has one gets its own line.
        entries = np.flatnonzero(self.is_light[tests.rows] == 0)
        owners = tests.owners[entries]
        layer = np.zeros(len(tests), dtype=np.int64)
        layer[owners] = 1 + indices(len(owners))
        holder = np.full((1 + len(owners), len(self.heavy)), -1, dtype=np.int32)
        holder[layer[owners], np.searchsorted(self.heavy, tests.rows[entries])] = owners
        problem = self.base.problem
        arguments: list[Any] = [
            *self._heavy_data,
            holder,
            layer,
            indices(len(tests)),
            problem.centre,
            coefs,
        ]
        arguments += [problem.unscaled(len(tests)), 1.0, 1.0]
        return logistic.fold_gradients(*arguments)


def _half_contraction(sums: FloatArray, q: int) -> FloatArray:
    """From the entries a ≤ b ≤ c of T, the table with which `tensor.contract` gives ½ T(v, v)."""
    b, c = (column[:, None] for column in np.triu_indices(q))
    a = indices(q)
    low, high = np.minimum(a, b), np.maximum(a, c)
    middle = a + b + c - low - high
    pair = middle * q - middle * (middle + 1) // 2 + high
    return (sums[pair, low] * np.where(b == c, 0.5, 1.0)).astype(np.float32)


def _refine(solution: Solution, model: _Model, batch: IntArray) -> None:
    """Step on the model, and bound the true gradient after each step without evaluating it."""
    base, folds = solution.base, solution.folds
    penalties = base.problem.penalty.of_folds(batch)
    deltas = None
    for _ in range(_MOST_STEPS):
        tests, everyone = folds.tests.select(batch), indices(len(batch))
        frames = LowRankFrames(base, tests, penalties)
        if deltas is None:
            deltas = -frames.to_whitened(
                everyone, frames.gradients(everyone, frames.first_gradient)
            )
        whitened, drift = model.gradients(frames, tests, deltas, frames.coefs(deltas))
        gradients = frames.from_whitened(everyone, whitened)
        moved, step = row_norms(deltas), row_norms(gradients)
        deltas = deltas - frames.to_whitened(everyone, gradients)

        stretch = frames.floor**-0.5
        shift = model.light_reach * moved  # no light row's logit has moved by more
        relative_error = shift**2 * np.exp(shift) / 6 + _SINGLE_PRECISION * shift + base.noise
        model_error = relative_error * moved * stretch
        penalty_change = np.abs(penalties - frames.assumed_penalties) @ base.variances
        # Along the step, the Hessian in the frame is within `wobble` of the identity.
        wobble = (np.expm1(shift) + drift + penalty_change + base.noise) * stretch**2
        reach = base.widest_reach * stretch
        wobble += (1 + wobble) * np.expm1(reach * step)

        moved = row_norms(deltas)
        distance = distance_bound(model_error + wobble * step, 1 - wobble, reach) * stretch
        good = solution.is_within_tolerance(batch, moved, distance)
        logits = np.einsum("jk,jk->j", frames.design, tests.spread(frames.coefs(deltas)))
        solution.settle(batch[good], logits[tests.spread(good)])
        again = ~good & (wobble < 0.5)
        again &= solution.is_within_tolerance(batch, moved, 2 * model_error * stretch)
        if not again.any():
            return
        batch, penalties, deltas = batch[again], penalties[again], deltas[again]
