"""Tier 2, for folds of a few rows: takes Newton steps on a third-order model of the objective.

A fold then costs the same however many rows X has. The model is a Taylor series at the *base*, the
fit on all rows, whose third derivative is the tensor T. u is a row in *whitened* coordinates, in
which the base's Hessian is the identity. The series covers the *light* rows, of small norm |u|, and
the few *heavy* ones are evaluated exactly. A fold that is not proved within tolerance is left to
tier 3, descent, which takes several passes over X.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from fastcv.arrays import Array, FloatArray, IntArray, indices
from fastcv.blocks import batch_sizes
from fastcv.blocks.rows import Positions, Sums, cut
from fastcv.fold_stats.linear import design
from fastcv.fold_stats.moments import RowScales
from fastcv.models.contract import Status
from fastcv.models.glm.base import BasePoint
from fastcv.models.glm.bounds import allowed_by_labels
from fastcv.models.glm.frames import Frames
from fastcv.models.glm.kernels import leave_one_out, tensor
from fastcv.models.glm.measured_step import MEASURING_SHARE, can_measure
from fastcv.models.glm.model_steps import HeldOutRows, ModelStepper
from fastcv.models.glm.one_step import has_closed_forms, take_steps
from fastcv.models.glm.passes import SINGLE_PASS_SHARE
from fastcv.models.glm.problem import DiagonalPenalty
from fastcv.models.glm.routes import MAX_LOW_RANK_ROWS, MAX_TENSOR_COEFS
from fastcv.models.glm.scalar import ScalarProblem
from fastcv.models.glm.solution import CascadeSolution
from fastcv.models.glm.taylor import TaylorModel

# Passes that tier 3 typically takes on a fold that this tier could have proved.
_DESCENT_PASSES = 3
# The same in single precision, whose passes also prove the step after them.
_SINGLE_DESCENT_PASSES = 1.3
# This tier's calls from Python, in the multiply-adds that take as long.
_SET_UP_COST = 3e7
# With fewer rows, descent costs less than the second frame of a mapped fold that this tier fails.
_MIN_MAPPED_ROWS = 2000
# However far a label is from changing, a bound holds only within this part of 1 / decay rate.
_MAX_DECAY = 0.1
# The heavy rows are copied: at most 32 MB of them, and at most one row in so many.
_MAX_HEAVY_ENTRIES = 2**22
_MIN_ROWS_PER_HEAVY_ROW = 3
# The numbers of heavy rows that are considered, besides none.
_HEAVY_COUNTS = tuple(2**power for power in range(4, 23))
# The fewest vectors of coefficients in a batch that make up for its calls from Python.
_MIN_BATCH_VECTORS = 576


def third_order_step(solution: CascadeSolution, pending: IntArray) -> None:
    """Build the model if that pays, and accept the small pending folds that steps on it prove."""
    base = solution.base
    problem = base.problem
    test_sets = solution.folds.test_sets
    if not test_sets.single_rows:
        if problem.rows.is_remote:  # the folds' rows would have to be fetched
            return
        pending = pending[test_sets.sizes[pending] <= MAX_LOW_RANK_ROWS]
    if len(pending) == 0 or problem.n_coefs > MAX_TENSOR_COEFS:
        return
    if solution.mapped and problem.rows.n_rows < _MIN_MAPPED_ROWS:
        return
    norm_limits = _light_norm_limits(solution, pending)
    n_heavy = _best_heavy_count(solution, norm_limits)
    if n_heavy is None:
        return
    model = TaylorModel(base, n_heavy)
    is_promising = norm_limits > model.max_light_norm
    if has_closed_forms(solution):
        # The closed form's bound is about four times the model's, and counts the heavy rows.
        _in_closed_form(solution, model, pending[norm_limits > 2 * base.max_training_norm])
        is_promising &= solution.status[pending] != Status.SOLVED
    if is_promising.any():
        _on_the_model(solution, model, pending[is_promising])


def _light_norm_limits(solution: CascadeSolution, pending: IntArray) -> FloatArray:
    """Estimate for each pending fold the largest whitened norm that a light row may have.

    M is the loss's `steepness`: its fourth derivative is within M² times its second. With a step of
    length d, a norm r leaves the model an error of (M r)² d³ / 6. The limit is the r at which that
    fills the fold's tolerance.
    """
    base = solution.base
    test_sets = solution.folds.test_sets.select(pending)
    squared_steps = test_sets.reduce(base.problem.step_lengths(base, test_sets.rows) ** 2)
    steps = np.sqrt(squared_steps)
    allowed = solution.allowed_distance(pending, steps)
    if solution.only_labels:  # a guess, as the margins are the base's
        by_labels = allowed_by_labels(
            test_sets, base.predictors[test_sets.rows], base.norms[test_sets.rows]
        )
        allowed = np.maximum(allowed, np.minimum(by_labels, _MAX_DECAY / base.decay_rate))
    return np.sqrt(6 * allowed / (steps * squared_steps)) / base.problem.steepness


def _best_heavy_count(solution: CascadeSolution, norm_limits: FloatArray) -> int | None:
    """Return the number of heavy rows that makes the least work, or None if descent is cheaper.

    More heavy rows make each step dearer, but bring more folds within their `norm_limits`. Those
    are (folds,): the largest norm that each can allow a light row.
    """
    problem = solution.base.problem
    n_rows = problem.rows.n_rows
    n_folds = len(norm_limits)
    row_cost = problem.gradient_cost
    descent_cost = _cost_without_the_model(solution, n_folds)
    building_cost = _SET_UP_COST + n_rows * problem.tensor_cost
    best_cost = n_folds * descent_cost
    if building_cost > best_cost:
        return None

    best_count = None
    largest_first = np.sort(solution.base.training_norms)[::-1]
    limit = min(n_rows // _MIN_ROWS_PER_HEAVY_ROW, _MAX_HEAVY_ENTRIES // problem.n_coefs)
    counts = [count for count in _HEAVY_COUNTS if count < limit]
    for n_heavy in [0, *counts]:
        n_promising = np.count_nonzero(norm_limits > largest_first[n_heavy])
        cost = building_cost + n_promising * (_stepping_cost(problem.n_coefs) + n_heavy * row_cost)
        cost += (n_folds - n_promising) * descent_cost
        if cost < best_cost:
            best_cost = cost
            best_count = n_heavy
    return best_count


def _cost_without_the_model(solution: CascadeSolution, n_folds: int) -> float:
    """Return the multiply-adds that the later tiers take on a fold that this one could prove."""
    problem = solution.base.problem
    one_pass = problem.rows.n_rows * problem.gradient_cost
    if can_measure(solution, n_folds):
        return MEASURING_SHARE * one_pass + 3 * problem.n_coefs**2
    if solution.suits_single_precision(n_folds):
        return _SINGLE_DESCENT_PASSES * SINGLE_PASS_SHARE * one_pass + _vector_cost(problem.n_coefs)
    return _DESCENT_PASSES * one_pass


def _vector_cost(n_coefs: int) -> float:
    """Return one fold's work for products with the whitener, and NumPy's on each vector."""
    return 8 * n_coefs**2 + 200 * n_coefs


def _stepping_cost(n_coefs: int) -> float:
    """Return the multiply-adds of one fold's steps on the light rows.

    The tensor takes n_coefs³ / 2, at half the cost in single precision.
    """
    return n_coefs**3 / 4 + _vector_cost(n_coefs)


def _in_closed_form(solution: CascadeSolution, model: TaylorModel, chosen: IntArray) -> None:
    """Take one step on the model for each chosen fold of one row, by its closed form.

    That needs only T(u, u, u) for the held-out row, unless the coefficients are wanted. The folds
    that are proved are recorded in `solution`.
    """
    if len(chosen) == 0:
        return
    base = solution.base
    problem = base.problem
    assert isinstance(problem, ScalarProblem)
    rows = solution.folds.test_sets.rows[chosen]

    def receive(positions: Positions, piece: Sums) -> None:
        """Finish some folds, from their rows' T(u, u, u) and any coefficients."""
        norms, predictors, target, curvatures = cut(
            [base.norms, base.predictors, problem.target, base.curvatures], rows[positions]
        )
        third = problem.third_derivatives(predictors, target, curvatures)
        cubes_of_other_rows = piece[0] - third * np.square(norms * norms * norms)
        take_steps(
            solution,
            leave_one_out.cubic_steps,
            chosen[positions],
            extra_terms=[cubes_of_other_rows],
            coefs=None if solution.coefs is None else piece[1].T,
        )

    if solution.coefs is None:
        problem.rows.visit(
            receive,
            tensor.cubes,
            [],
            problem.centre,
            base.whitener,
            model.cubic_table(),
            cost=problem.tensor_cost,
            chosen=rows,
        )
        return
    third = problem.third_derivatives(base.predictors, problem.target, base.curvatures)
    problem.rows.visit(
        receive,
        partial(_cubes_and_coefs, model.point, problem.centre, model.contraction_table()),
        [base.residuals, base.curvatures, base.norms, third],
        cost=problem.tensor_cost,
        chosen=rows,
        size=4 * (batch_sizes.CORE_CACHE_ENTRIES // problem.n_coefs),  # a vector for each row
    )


def _cubes_and_coefs(
    point: BasePoint,
    centre: FloatArray,
    contraction_table: Array,
    X: FloatArray,
    residuals: FloatArray,
    curvatures: FloatArray,
    norms: FloatArray,
    third_derivatives: FloatArray,
) -> Sums:
    """Return T(u, u, u) for each row of a block, and the coefficients of the fold that drops it.

    The shapes are (rows,) and (coefficients, rows). The whitened step is d − P⁻¹ ½ S(d, d), where
    d = f u is Newton's step, S is T without the row, and P = I − curvature · uuᵀ.
    """
    U = design(X, centre, len(point.coef)) @ point.whitener
    squared_norms = norms * norms
    one_minus_leverage = 1 - curvatures * squared_norms
    f = residuals / one_minus_leverage
    contracted = tensor.contract(contraction_table, U)  # ½ T(u, u)
    half_cubes = np.einsum("jk,jk->j", U, contracted)

    # The row's own part of ½ T(u, u) is a multiple of u, and so is what P⁻¹ adds to the identity.
    own_multiple = third_derivatives * squared_norms**2 / 2
    half_cubes_of_others = half_cubes - own_multiple * squared_norms
    inverse_multiple = curvatures * half_cubes_of_others / one_minus_leverage
    steps = np.multiply(U, (f + f**2 * (own_multiple - inverse_multiple))[:, None], out=U)
    contracted *= np.square(f)[:, None]
    steps -= contracted
    return 2 * half_cubes, (steps @ point.whitener.T + point.coef).T


def _on_the_model(solution: CascadeSolution, model: TaylorModel, chosen: IntArray) -> None:
    """Take a few steps on the model for each chosen fold, and accept those that are proved.

    Folds of one row are solved inside a pass, where their rows are, unless they are behind fitted
    pipeline steps. All others copy their rows.
    """
    problem = solution.base.problem
    stepper = ModelStepper(
        model,
        rtol=solution.rtol,
        only_labels=solution.only_labels,
        row_extremes=None if solution.coefs is None else solution.row_extremes,
    )
    in_cache = batch_sizes.CORE_CACHE_ENTRIES // problem.n_coefs  # a vector for each fold
    max_folds = max(_MIN_BATCH_VECTORS // problem.penalty.n_vectors, in_cache)
    if solution.mapped is not None:
        _step_on_fetched_rows(solution, stepper, chosen, solution.mapped.max_folds)
    elif solution.folds.test_sets.single_rows:
        _step_inside_a_pass(solution, stepper, chosen, max_folds)
    else:
        _step_on_fetched_rows(solution, stepper, chosen, max_folds)


def _step_on_fetched_rows(
    solution: CascadeSolution, stepper: ModelStepper, chosen: IntArray, max_folds: int
) -> None:
    """Solve the chosen folds on the model in batches, each of which copies its held-out rows."""
    problem = solution.base.problem
    heavy_positions = stepper.model.heavy_positions(problem.rows.n_rows)

    def solve_batch(batch: IntArray) -> None:
        test_sets = solution.folds.test_sets.select(batch)
        frames_or_penalties: Frames | FloatArray
        if solution.mapped is None:
            frames_or_penalties = problem.penalty.of_folds(batch)
        else:
            frames_or_penalties = solution.mapped.frames_of(batch)
        held_out = HeldOutRows(
            starts=test_sets.starts,
            X=problem.rows.take(test_sets.rows),
            target=problem.target[test_sets.rows],
            weight=problem.weight[test_sets.rows],
            heavy_positions=heavy_positions[test_sets.rows],
        )
        stepped = stepper.solve(held_out, frames_or_penalties, problem.factors_of(batch))
        solution.accept_proved(batch, stepped.predictors, stepped.is_proved, stepped.coefs)

    solution.in_batches(solve_batch, chosen, max_folds)


def _step_inside_a_pass(
    solution: CascadeSolution, stepper: ModelStepper, chosen: IntArray, max_folds: int
) -> None:
    """Solve the chosen folds of one row each on the model, a block of their rows at a time."""
    problem = solution.base.problem
    penalty = problem.penalty
    n_rows = problem.rows.n_rows
    held_out_rows = solution.folds.test_sets.rows

    def by_held_out_row(per_fold: FloatArray | None, shape: tuple[int, ...]) -> FloatArray:
        """Return each fold's values at its row, on the last axis of `shape`, and 1 elsewhere."""
        values = np.broadcast_to(1.0, shape)
        if per_fold is not None:
            values = values.copy()
            values[..., held_out_rows] = per_fold.T
        return values

    def receive(positions: Positions, piece: Sums) -> None:
        coefs = None if solution.coefs is None else piece[2].T
        solution.accept_proved(chosen[positions], piece[0].T, piece[1], coefs)

    row_scales = None
    scaler_weight = problem.weight
    if penalty.scales is not None:
        row_scales = penalty.scales.leave_one_out_scales()
        scaler_weight = penalty.scales.weight
    per_row = [
        problem.target,
        problem.weight,
        stepper.model.heavy_positions(n_rows),
        scaler_weight,
        by_held_out_row(penalty.ratios, shape=(n_rows,)),
        by_held_out_row(problem.factors, shape=(penalty.n_vectors + 1, n_rows)),
    ]
    heavy_cost = len(stepper.model.heavy_rows) * problem.gradient_cost
    problem.rows.visit(
        receive,
        partial(_leave_out_each_row, stepper, penalty.without_folds(), row_scales),
        per_row,
        cost=_stepping_cost(problem.n_coefs) + heavy_cost,
        chosen=held_out_rows[chosen],
        size=max_folds,
    )


def _leave_out_each_row(
    stepper: ModelStepper,
    penalty: DiagonalPenalty,
    row_scales: RowScales | None,
    X: FloatArray,
    target: Array,
    weight: FloatArray,
    heavy_positions: Array,
    scaler_weight: FloatArray,
    ratios: FloatArray,
    factors: FloatArray,
) -> Sums:
    """Solve the fold that leaves out each row of a block. Arrays have the rows on their last axis.

    Returns the rows' predictors, whether each is proved, and the coefficients if they are wanted.
    `row_scales` gives the scaler's squared scales without each row, and `ratios` and `factors` are
    those of each row's fold.
    """
    penalties = penalty.overall
    if row_scales is not None:
        penalties = penalty.from_scales(row_scales(X, scaler_weight))
    held_out = HeldOutRows(
        starts=indices(len(X) + 1),
        X=X,
        target=target,
        weight=weight,
        heavy_positions=heavy_positions,
    )
    stepped = stepper.solve(held_out, penalties * ratios[:, None], np.ascontiguousarray(factors.T))
    if stepper.row_extremes is None:
        return stepped.predictors.T, stepped.is_proved
    return stepped.predictors.T, stepped.is_proved, stepped.coefs.T
