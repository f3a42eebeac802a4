"""Tier 3: a batch of folds descends together on the true gradient, with one pass over X a step.

The *base* is the fit on all rows, and *whitened* lengths are in the metric of its Hessian. Each
fold takes BFGS steps in its own *frame*: coordinates in which its own Hessian at the base is the
identity. A fold is *proved* once a bound puts it within tolerance of its optimum. Any other is left
to the next tier. A *mapped* fold is one behind fitted pipeline steps.
"""

from __future__ import annotations

from functools import partial

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, IntArray, row_norms
from fastcv.blocks import batch_sizes
from fastcv.kernels import batched
from fastcv.models.glm.bounds import distance_bound
from fastcv.models.glm.frames import DenseFrames, Frames, LowRankFrames
from fastcv.models.glm.routes import MAX_LOW_RANK_ROWS, gradient_work
from fastcv.models.glm.solution import CascadeSolution, MappedBatches, WarmStart
from fastcv.routes import Cost

# Real data sets need up to about 20 passes. A fold that needs more is left to Newton's method.
_MAX_PASSES = 30
# A row may lose curvature down to this part of the base's before it counts against the bound.
_KEPT_CURVATURE = 1 / 8
# Curvature that a row gains never counts. The kernels multiply by this, so it is finite.
_NO_UPPER_LIMIT = 1e300
# Folds per pass: enough for an efficient GEMM, few enough for their tile to stay in cache.
_BATCH_FOLDS = 256


def batched_descent(solution: CascadeSolution, pending: IntArray) -> None:
    """Descend on the pending folds, in frames that suit their size, and accept those it proves."""
    if solution.mapped is not None:
        descend = partial(_descend_on_mapped_folds, solution, solution.mapped)
        solution.in_batches(descend, pending, min(solution.mapped.max_folds, _BATCH_FOLDS))
        return
    problem = solution.base.problem
    folds = solution.folds
    max_small_rows = max(1, MAX_LOW_RANK_ROWS // problem.penalty.n_vectors)
    is_small = folds.test_sets.sizes[pending] <= max_small_rows
    if problem.rows.is_remote:  # a low-rank frame would fetch the fold's rows
        is_small &= folds.test_sets.single_rows
    solution.in_batches(partial(_descend_on_small_folds, solution), pending[is_small], _BATCH_FOLDS)

    # A large fold holds four square matrices, and its share of the table of held-out rows.
    repeats_per_fold = (len(folds.repeat_starts) - 1) / len(folds)
    entries_per_fold = 4 * problem.n_coefs**2 + repeats_per_fold * folds.n_rows
    in_memory = int(batch_sizes.MAX_ENTRIES / entries_per_fold)
    large = pending[~is_small]
    descend = partial(_descend_on_large_folds, solution, keeps_terms=len(large) <= in_memory)
    solution.in_batches(descend, large, min(_BATCH_FOLDS, in_memory))


def _descend_on_mapped_folds(
    solution: CascadeSolution, mapped: MappedBatches, batch: IntArray
) -> None:
    _descend(solution, batch, mapped.frames_of(batch))


def _descend_on_small_folds(solution: CascadeSolution, batch: IntArray) -> None:
    """Descend from the base, in frames that treat the held-out rows as a change of low rank."""
    base = solution.base
    problem = base.problem
    test_sets = solution.folds.test_sets.select(batch)
    terms = problem.low_rank_terms(
        base, base.whitener, test_sets.rows, problem.design(test_sets.rows)
    )
    _descend(
        solution, batch, LowRankFrames(base, test_sets, terms, problem.penalty.of_folds(batch))
    )


def _descend_on_large_folds(
    solution: CascadeSolution, batch: IntArray, *, keeps_terms: bool
) -> None:
    """Descend in frames from each fold's full Hessian, and accept the folds that are proved.

    On a path of penalties, the batch starts from its optima under the previous one, if all were
    proved. With `keeps_terms`, the held-out rows' Hessians are kept for the next one too.
    """
    base = solution.base
    key = batch.tobytes()
    held_out = base.held_out_terms.get(key)
    if held_out is None:
        held_out = base.problem.newton_terms_at(solution.folds.test_sets.select(batch), base.coef)
    if keeps_terms:
        base.held_out_terms[key] = held_out
    penalties = base.problem.penalty.of_folds(batch)
    frames = DenseFrames(base, held_out, penalties)
    warm_start = solution.warm_starts.pop(key, None)
    if warm_start is not None:
        frames.origins = (warm_start.coefs - base.coef) @ base.cholesky
        frames.origin_gradients = warm_start.loss_gradient + penalties * warm_start.coefs
    coefs, is_proved = _descend(solution, batch, frames)
    if is_proved.all():
        solution.warm_starts[key] = WarmStart.at_optimum(coefs, penalties)


def _descend(
    solution: CascadeSolution, batch: IntArray, frames: Frames
) -> tuple[FloatArray, BoolArray]:
    """Run BFGS in each fold's frame, and accept the fold once its gradient proves it close.

    Returns the folds' last coefficients, and which of them a step has proved. A fold that converges
    without a proof leaves its coefficients in `solution`, as the start for Newton's method.
    """
    problem = solution.base.problem
    passes = _GradientPasses(solution, batch, frames)
    active = passes.provable_folds()
    if solution.only_labels and isinstance(frames, LowRankFrames) and problem.factors is None:
        active = active[~_accept_sure_labels(solution, batch, frames, active)]

    gradients = frames.gradients_in_frame(active, frames.origin_gradients[active])
    points = np.zeros_like(gradients)
    past_steps = np.empty((_MAX_PASSES, len(batch), gradients.shape[1]))
    past_changes = np.empty_like(past_steps)  # in the gradient
    last_coefs = np.empty((len(batch), problem.n_coefs))
    is_proved = np.zeros(len(batch), dtype=bool)
    is_unprovable = np.zeros(len(batch), dtype=bool)
    for n_done in range(_MAX_PASSES):
        if len(active) == 0:
            break
        step = batched.bfgs_steps(past_steps[:n_done], past_changes[:n_done], active, gradients)
        trial_points = points + step
        whitened_steps = frames.origins[active] + frames.to_whitened(active, trial_points)
        coefs = frames.coefs_at(whitened_steps)
        trial_gradients, min_curvature = passes.evaluate(active, coefs)
        trial_gradients += frames.extra_penalty_gradients(active, trial_points)
        last_coefs[active] = coefs
        past_steps[n_done, active] = step
        past_changes[n_done, active] = trial_gradients - gradients

        gradient_norm = row_norms(trial_gradients)
        is_proved[active], is_unprovable[active] = _judge(
            solution,
            batch[active],
            coefs=coefs,
            moved=row_norms(whitened_steps),
            gradient_norm=gradient_norm,
            min_curvature=min_curvature,
            stretch=frames.stretch(active),
        )
        goes_on = ~is_proved[active] & ~is_unprovable[active] & np.isfinite(gradient_norm)

        # A step that ends steeper uphill than it began downhill only teaches BFGS the curvature.
        is_taken = (np.einsum("fk,fk->f", trial_gradients + gradients, step) <= 0)[:, None]
        points = np.where(is_taken, trial_points, points)[goes_on]
        gradients = np.where(is_taken, trial_gradients, gradients)[goes_on]
        active = active[goes_on]
    solution.accept_coefs(batch[is_proved], last_coefs[is_proved])
    solution.unproved_coefs.update(
        zip(batch[is_unprovable], last_coefs[is_unprovable], strict=True)
    )
    return last_coefs, is_proved


class _GradientPasses:
    """Evaluates the true gradients of one batch of folds, and bounds their Hessians from below."""

    def __init__(self, solution: CascadeSolution, batch: IntArray, frames: Frames) -> None:
        base = solution.base
        problem = base.problem
        self._solution = solution
        self._batch = batch
        self._frames = frames
        self._holder_table, self._table_lines = solution.folds.fold_of_row_table(batch)
        self._work_per_fold = gradient_work(
            problem.rows.n_rows, problem.n_coefs, problem.penalty.n_predictors
        )
        # A penalty that is far weaker than the frame assumes loses curvature, and so does rounding.
        shortfall = np.maximum(_KEPT_CURVATURE * frames.assumed_penalties - frames.penalties, 0)
        self._lost_at_start = shortfall @ base.inverse_diagonal + base.rounding_error

    def provable_folds(self) -> IntArray:
        """Return the positions of the folds that start with enough curvature for a proof."""
        return np.flatnonzero(self._frames.min_eigenvalues * _KEPT_CURVATURE > self._lost_at_start)

    def evaluate(self, active: IntArray, coefs: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the active folds' gradients, and lower bounds on their Hessians, in their frames.

        This takes one pass over X, which is counted against the budget.
        """
        base = self._solution.base
        frames = self._frames
        self._solution.budget.spend(Cost.of_work(len(active) * self._work_per_fold))
        holders = (self._holder_table, self._table_lines[active])
        band = (_KEPT_CURVATURE, _NO_UPPER_LIMIT)
        loss_gradients, lost_by_rows = base.problem.fold_gradients(
            base, holders, self._batch[active], coefs, band
        )
        gradients = loss_gradients + frames.penalties[active] * coefs
        lost = (lost_by_rows + self._lost_at_start[active]) / frames.min_eigenvalues[active]
        return frames.gradients_in_frame(active, gradients), _KEPT_CURVATURE - lost


def _judge(
    solution: CascadeSolution,
    chosen: IntArray,
    *,
    coefs: FloatArray,
    moved: FloatArray,
    gradient_norm: FloatArray,
    min_curvature: FloatArray,
    stretch: FloatArray,
) -> tuple[BoolArray, BoolArray]:
    """Return which chosen folds are proved, and which have converged but can't be proved here.

    The second kind has lost too much curvature, and would pass if it had lost none. It stops
    descending, and goes to Newton's method. `gradient_norm` and `min_curvature` are in the frame,
    whose unit step has a whitened length of at most `stretch`. `moved` is the whitened distance of
    `coefs` from the base.
    """
    decay_rate = solution.base.decay_rate * stretch
    distance = distance_bound(gradient_norm, min_curvature, decay_rate) * stretch
    is_proved = solution.is_within_tolerance(chosen, moved, distance)
    if solution.only_labels:
        is_proved |= solution.has_sure_labels(chosen, coefs, distance)
    best_curvature = np.full_like(min_curvature, _KEPT_CURVATURE)
    best_distance = distance_bound(gradient_norm, best_curvature, decay_rate) * stretch
    has_converged = solution.is_within_tolerance(chosen, moved, best_distance)
    return is_proved, has_converged & (min_curvature <= 0)


def _accept_sure_labels(
    solution: CascadeSolution, batch: IntArray, frames: LowRankFrames, active: IntArray
) -> BoolArray:
    """Accept the active folds whose labels are sure after one Newton step, and return which.

    It is for folds of a few rows where only labels are wanted, and takes no pass over X. The
    gradient that the step leaves is bounded by how fast the rows' curvature can change along it.
    """
    base = solution.base
    gradients = frames.gradients_in_frame(active, frames.origin_gradients[active])
    whitened_steps = -frames.to_whitened(active, gradients)
    moved = row_norms(whitened_steps)
    coefs = frames.coefs_at(whitened_steps)

    penalty_change = np.abs(frames.penalties[active] - base.penalty) @ base.inverse_diagonal
    hessian_error = penalty_change + base.rounding_error
    log_change = base.decay_rate * moved  # no row's log curvature has moved by more
    gradient_norm = (np.expm1(log_change) - log_change) / base.decay_rate + hessian_error * moved
    min_curvature = frames.min_eigenvalues[active] * np.exp(-log_change) - hessian_error
    distance = distance_bound(gradient_norm, min_curvature, base.decay_rate)

    is_sure = solution.has_sure_labels(batch[active], coefs, distance)
    solution.accept_coefs(batch[active[is_sure]], coefs[is_sure])
    return is_sure
