"""Tier 2, for folds of a few rows: further steps on a third-order model of the objective.

A fold then costs the same whatever n is. Folds of one row are solved where their rows are.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from fastcv.arrays import Array, FloatArray, IntArray, Segments
from fastcv.blocks import batch_sizes
from fastcv.blocks.rows import Positions, Sums, cut
from fastcv.fold_stats.linear import design
from fastcv.fold_stats.moments import RowScales
from fastcv.models.contract import Status
from fastcv.models.glm.base import Point
from fastcv.models.glm.frames import MOST_LOW_RANK_ROWS
from fastcv.models.glm.kernels import leave_one_out, tensor
from fastcv.models.glm.one_step import has_closed_forms, take_steps
from fastcv.models.glm.problem import DiagonalPenalty
from fastcv.models.glm.scalar import ScalarProblem
from fastcv.models.glm.solution import Solution, allowed_by_labels
from fastcv.models.glm.taylor import TaylorModel

# The tensor has q³ / 2 entries: 250 MB of sums at this many coefficients.
_MOST_COEFFICIENTS = 400
# Passes that tier 3 typically takes on a fold that this tier could have settled.
_DESCENT_PASSES = 3
# This tier's calls from Python, in the multiply-adds that take as long.
_SET_UP_COST = 3e7
# With fewer rows, descent costs less than the second frame of a mapped fold that this tier fails.
_LEAST_MAPPED_ROWS = 2000
# However far a label is from changing, a bound holds only within this part of 1 / R.
_SURE = 0.1
# The heavy rows are copied: at most 32 MB of them.
_MOST_HEAVY_ENTRIES = 2**22


def third_order_step(solution: Solution, pending: IntArray) -> None:
    problem = solution.base.problem
    tests = solution.folds.tests
    if not tests.single_rows:
        most = 0 if problem.rows.is_remote else MOST_LOW_RANK_ROWS
        pending = pending[tests.sizes[pending] <= most]
    if len(pending) == 0 or problem.size > _MOST_COEFFICIENTS:
        return
    if solution.mapped and problem.rows.n_rows < _LEAST_MAPPED_ROWS:
        return
    bearable = _bearable_reach(solution, pending)
    if (n_heavy := _plan(solution, bearable)) is None:
        return
    model = TaylorModel(solution, n_heavy)
    hopeful = bearable > model.light_reach
    if has_closed_forms(solution):
        # The closed form's bound is about four times the model's, and counts the heavy rows.
        _in_closed_form(solution, model, pending[bearable > 2 * solution.base.widest_reach])
        hopeful &= solution.status[pending] != Status.SOLVED
    if hopeful.any():
        _on_the_model(solution, model, pending[hopeful])


def _bearable_reach(solution: Solution, pending: IntArray) -> FloatArray:
    """For each fold, the reach r at which the error (M r)² |d|³ / 6 fills its tolerance."""
    base = solution.base
    tests = solution.folds.tests.select(pending)
    squares = tests.reduce(base.problem.step_lengths(base, tests.rows) ** 2)
    moved = np.sqrt(squares)
    allowed = solution.allowed_distance(pending, moved)
    if solution.only_labels:  # a guess, as the margins are the base's
        by_labels = allowed_by_labels(tests, base.predictors[tests.rows], base.reach[tests.rows])
        allowed = np.maximum(allowed, np.minimum(by_labels, _SURE / base.decay_rate))
    return np.sqrt(6 * allowed / (moved * squares)) / base.problem.steepness


def _plan(solution: Solution, bearable: FloatArray) -> int | None:
    """The number of heavy rows that makes the least work, or None if tier 3 alone is cheaper."""
    problem = solution.base.problem
    n_rows = problem.rows.n_rows
    q = problem.size
    row_cost = problem.gradient_cost
    descent = _DESCENT_PASSES * n_rows * row_cost
    building = _SET_UP_COST + n_rows * problem.skew_cost
    least = len(bearable) * descent
    choice = None
    if building > least:
        return None
    widest_first = np.sort(solution.base.training_reach)[::-1]
    most = min(n_rows // 3, _MOST_HEAVY_ENTRIES // q)
    for n_heavy in [0, *(2**k for k in range(4, 23) if 2**k < most)]:
        hopeful = np.count_nonzero(bearable > widest_first[n_heavy])
        cost = building + hopeful * (_stepping_cost(q) + n_heavy * row_cost)
        cost += (len(bearable) - hopeful) * descent
        if cost < least:
            least = cost
            choice = n_heavy
    return choice


def _stepping_cost(q: int) -> float:
    """Single precision halves the cost of the q³ / 2 multiply-adds."""
    return q**3 / 4 + 8 * q**2 + 200 * q


def _in_closed_form(solution: Solution, model: TaylorModel, chosen: IntArray) -> None:
    if len(chosen) == 0:
        return
    base = solution.base
    problem = solution.base.problem
    rows = solution.folds.tests.rows[chosen]
    assert isinstance(problem, ScalarProblem)

    def receive(positions: Positions, piece: Sums) -> None:
        per_row = [base.reach, base.predictors, problem.target, base.curvatures]
        reach, *terms = cut(per_row, rows[positions])
        others = piece[0] - problem.third_derivatives(*terms) * np.square(reach * reach * reach)
        coefs = piece[1].T if len(piece) > 1 else None
        take_steps(solution, leave_one_out.cubic_steps, chosen[positions], others, coefs=coefs)

    if solution.coefs is None:
        arguments = problem.centre, base.whitener, model.cubic_form()
        problem.rows.visit(
            receive, tensor.cubes, [], *arguments, cost=problem.skew_cost, chosen=rows
        )
        return
    skews = problem.third_derivatives(base.predictors, problem.target, base.curvatures)
    steps = partial(_whole_steps, base.without_rows(), problem.centre, model.contraction())
    per_row = [base.residuals, base.curvatures, base.reach, skews]
    size = batch_sizes.CORE_CACHE_ENTRIES // problem.size
    problem.rows.visit(receive, steps, per_row, cost=problem.skew_cost, chosen=rows, size=4 * size)


def _whole_steps(
    point: Point, centre: FloatArray, table: Array, X: FloatArray, *per_row: FloatArray
) -> Sums:
    """T(u, u, u), and the coefficients after d − P⁻¹ ½ T(d, d), where T is of the other rows."""
    residuals, curvatures, reach, skews = per_row
    U = design(X, centre, len(point.coef)) @ point.whitener
    squares = reach * reach
    bent = tensor.contract(table, U)
    kept = 1 - curvatures * squares
    half = np.einsum("jk,jk->j", U, bent)
    own = skews * squares**2 / 2
    factor = residuals / kept
    U *= (factor + factor**2 * (own - curvatures * (half - own * squares) / kept))[:, None]
    bent *= np.square(factor)[:, None]
    U -= bent
    return 2 * half, (U @ point.whitener.T + point.coef).T


def _on_the_model(solution: Solution, model: TaylorModel, chosen: IntArray) -> None:
    problem = solution.base.problem
    tests = solution.folds.tests
    penalty = problem.penalty
    n_rows = problem.rows.n_rows
    per_row = [model.places(n_rows), problem.target, problem.weight]
    size = max(576 // penalty.n_vectors, batch_sizes.CORE_CACHE_ENTRIES // problem.size)

    frames_of, size = solution.mapped or (penalty.of_folds, size)

    def fetched(batch: IntArray) -> None:
        own = tests.select(batch)
        of_folds = (frames_of(batch), problem.factors_of(batch))
        X = problem.rows.take(own.rows)
        values = cut(per_row, own.rows)
        solution.offer(batch, *model.solve(own, *of_folds, X, *values))

    if solution.mapped or not tests.single_rows:
        solution.in_batches(fetched, chosen, size)
        return

    def by_row(of_folds: FloatArray | None, *shape: int) -> FloatArray:
        values = np.broadcast_to(1.0, (*shape, n_rows))
        if of_folds is not None:
            values = values.copy()
            values[..., tests.rows] = of_folds.T
        return values

    of_folds = by_row(penalty.ratios), by_row(problem.factors, penalty.n_vectors + 1)
    scales = penalty.scales.without_one() if penalty.scales else None
    problem.rows.visit(
        lambda positions, piece: solution.offer(chosen[positions], *(part.T for part in piece)),
        partial(_each_alone, model, penalty.without_folds(), scales),
        [penalty.scales.weight if penalty.scales else problem.weight, *of_folds, *per_row],
        cost=_stepping_cost(problem.size) + len(model.heavy) * problem.gradient_cost,
        chosen=tests.rows[chosen],
        size=size,
    )


def _each_alone(
    model: TaylorModel,
    penalty: DiagonalPenalty,
    scales: RowScales | None,
    X: FloatArray,
    scaler_weight: FloatArray,
    ratios: FloatArray,
    factors: FloatArray,
    *per_row: Array,
) -> Sums:
    penalties = penalty.overall if scales is None else penalty.from_scales(scales(X, scaler_weight))
    of_folds = penalties * ratios[:, None], np.ascontiguousarray(factors.T)
    return tuple(
        part.T for part in model.solve(Segments.each_alone(len(X)), *of_folds, X, *per_row)
    )
