"""Tier 1, for leave-one-out: one Newton step from the base, in O(1) for each row."""

from __future__ import annotations

import numpy as np

from fastcv.arrays import FloatArray, IntArray
from fastcv.engines.logistic.base import Base
from fastcv.engines.logistic.solution import Solution, distance_bound

# Folds per batch, so that the temporaries stay in cache.
_BATCH = 16384


def newton_step(solution: Solution, pending: IntArray) -> None:
    """Step by d = r u / (1 − h), and keep the rows where what is left is provably small.

    With R the widest reach, the gradient that is left is at most ½ R |d|² e^(R|d|), plus what the
    fold's change of penalty adds.
    """
    base, tests = solution.base, solution.folds.tests
    if not tests.single_rows:
        return
    widest = base.widest_reach
    pull, stiffening = _penalty_changes(base)

    def work(batch: IntArray) -> None:
        rows = tests.rows[batch]
        reach = base.reach[rows]
        kept = 1 - base.curvatures[rows] * reach**2
        step = base.residuals[rows] * reach / kept
        moved = np.abs(step)
        growth = np.exp(widest * moved)
        wobble = stiffening[rows] + base.noise
        left = 0.5 * widest * moved**2 * growth + wobble * moved + pull[rows] + base.decrement
        distance = distance_bound(left, kept / growth - wobble, widest)
        good = solution.is_within_tolerance(batch, moved, distance)
        solution.settle(batch[good], (base.logits[rows] + reach * step)[good])

    solution.in_batches(work, pending, _BATCH)


def _penalty_changes(base: Base) -> tuple[FloatArray, ...]:
    """For each row, bounds on the whitened size of ΔΛ β̂ and of ΔΛ when that row is left out."""
    penalty, rows = base.problem.penalty, base.problem.rows
    if penalty.scales is None:
        return (np.broadcast_to(0.0, rows.n_rows),) * 2
    strengths, coef, variances = (
        v[: rows.n_columns] for v in (penalty.overall, base.coef, base.variances)
    )
    return penalty.scales.shifts(
        strengths * np.abs(coef) * np.sqrt(variances), strengths * variances
    )
