"""Tier 3: a batch of folds descends together on the true gradient, with one pass over X a step.

The *base* is the fit on all rows, and *whitened* lengths are in the metric of its Hessian. Each
fold takes BFGS steps in its own *frame*: coordinates in which its own Hessian at the base is the
identity. A fold is *proved* once a bound puts it within tolerance of its optimum. Any other is left
to the next tier. A *mapped* fold is one behind fitted pipeline steps.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, IntArray, row_norms
from fastcv.blocks import batch_sizes
from fastcv.kernels import batched
from fastcv.models.contract import Status
from fastcv.models.glm.bounds import distance_bound
from fastcv.models.glm.frames import DenseFrames, Frames, LowRankFrames, SharedRowFrames
from fastcv.models.glm.passes import (
    KEPT_CURVATURE,
    Batch,
    DoublePasses,
    Evaluation,
    Passes,
    SinglePasses,
)
from fastcv.models.glm.remainder import RoundedTerms, SingleRows
from fastcv.models.glm.routes import MAX_LOW_RANK_ROWS
from fastcv.models.glm.solution import CascadeSolution, MappedBatches, WarmStart

# Real data sets need up to about 20 passes. A fold that needs more is left to Newton's method.
_MAX_PASSES = 30
# At most this many passes in single precision come before those.
_MAX_SINGLE_PASSES = 16
# Folds per pass: enough for an efficient GEMM, few enough for their tile to stay in cache.
_BATCH_FOLDS = 256
# Single precision can prove a fold if its rounding takes at most this part of the allowed distance.
_MAX_ROUNDING_SHARE = 0.7
# Steps gain no more once what they leave is this part of the bound on that rounding.
_NEGLIGIBLE = 1 / 8
# Held-out Hessians are summed in single precision if the folds hold out each row this often.
_MIN_REPEATS_FOR_SINGLE = 3


def batched_descent(solution: CascadeSolution, pending: IntArray) -> None:
    """Descend on the pending folds, in frames that suit their size, and accept those it proves."""
    if solution.mapped is not None:
        descend = partial(_descend_on_mapped_folds, solution, solution.mapped)
        solution.in_batches(descend, pending, min(solution.mapped.max_folds, _BATCH_FOLDS))
        return
    problem = solution.base.problem
    folds = solution.folds
    single = solution.single_rows() if solution.suits_single_precision(len(pending)) else None
    max_small_rows = max(1, MAX_LOW_RANK_ROWS // problem.penalty.n_vectors)
    is_small = folds.test_sets.sizes[pending] <= max_small_rows
    if problem.rows.is_remote:  # a low-rank frame would fetch the fold's rows
        is_small &= folds.test_sets.single_rows
    descend = partial(_descend_on_small_folds, solution, single)
    solution.in_batches(descend, _hardest_first(solution, pending[is_small]), _BATCH_FOLDS)

    # A large fold holds five square matrices, and its share of the table of held-out rows.
    repeats_per_fold = (len(folds.repeat_starts) - 1) / len(folds)
    entries_per_fold = 5 * problem.n_coefs**2 + repeats_per_fold * folds.n_rows
    in_memory = int(batch_sizes.MAX_ENTRIES / entries_per_fold)
    large = pending[~is_small]
    keeps_terms = len(large) <= in_memory
    descend = partial(_descend_on_large_folds, solution, single, keeps_terms=keeps_terms)
    solution.in_batches(descend, large, min(_BATCH_FOLDS, in_memory))


def _hardest_first(solution: CascadeSolution, small: IntArray) -> IntArray:
    """Order small folds so that those of one batch need about as many passes as each other.

    A pass for the last few folds of a batch costs nearly as much as one for many.
    """
    if len(small) <= _BATCH_FOLDS:
        return small
    base = solution.base
    test_sets = solution.folds.test_sets.select(small)
    lengths = base.problem.step_lengths(base, test_sets.rows)
    return small[np.argsort(-test_sets.reduce(lengths**2 * base.norms[test_sets.rows]))]


def _descend_on_mapped_folds(
    solution: CascadeSolution, mapped: MappedBatches, batch: IntArray
) -> None:
    _descend(solution, batch, mapped.frames_of(batch), single=None)


def _descend_on_small_folds(
    solution: CascadeSolution, single: SingleRows | None, batch: IntArray
) -> None:
    """Descend from the base, in frames that treat the held-out rows as a change of low rank."""
    base = solution.base
    problem = base.problem
    batch = np.sort(batch)
    test_sets = solution.folds.test_sets.select(batch)
    terms = problem.low_rank_terms(
        base, base.whitener, test_sets.rows, problem.design(test_sets.rows)
    )
    frames = LowRankFrames(base, test_sets, terms, problem.penalty.of_folds(batch))
    _descend(solution, batch, frames, single)


def _descend_on_large_folds(
    solution: CascadeSolution, single: SingleRows | None, batch: IntArray, *, keeps_terms: bool
) -> None:
    """Descend in frames from each fold's full Hessian, and accept the folds that are proved.

    On a path of penalties, the batch starts from its optima under the previous one, if all were
    proved. With `keeps_terms`, the held-out rows' Hessians are kept for the next one too.
    """
    base = solution.base
    key = batch.tobytes()
    held_out = base.held_out_terms.get(key) or _held_out_terms(solution, single, batch)
    if keeps_terms:
        base.held_out_terms[key] = held_out
    penalties = base.problem.penalty.of_folds(batch)
    frames = DenseFrames(base, held_out, penalties)
    warm_start = solution.warm_starts.pop(key, None)
    if warm_start is not None:
        frames.start_from(warm_start.coefs, warm_start.loss_gradient + penalties * warm_start.coefs)
    coefs, is_proved = _descend(solution, batch, frames, single)
    if is_proved.all():
        solution.warm_starts[key] = WarmStart.at_optimum(coefs, penalties)


def _held_out_terms(
    solution: CascadeSolution, single: SingleRows | None, batch: IntArray
) -> RoundedTerms:
    """Return the terms of each fold's held-out rows, in single precision if they are the main cost.

    The rounding then leaves little hope of a proof of more than labels, until the last pass.
    """
    base = solution.base
    folds = solution.folds
    if single is not None and len(folds.test_sets.rows) >= _MIN_REPEATS_FOR_SINGLE * folds.n_rows:
        rounded = single.held_out_terms(base, folds, batch)
        if rounded is not None:
            return rounded
    return RoundedTerms(base.problem.newton_terms_at(folds.test_sets.select(batch), base.coef))


def _descend(
    solution: CascadeSolution, folds: IntArray, frames: Frames, single: SingleRows | None
) -> tuple[FloatArray, BoolArray]:
    """Run BFGS in each fold's frame, and accept the fold once its gradient proves it close.

    Returns the folds' last coefficients, and which of them a step has proved. A fold that converges
    without a proof leaves its coefficients in `solution`, as the start for Newton's method.
    """
    batch = Batch(solution, folds, frames)
    single_passes = None
    if single is not None:
        assert isinstance(frames, SharedRowFrames)
        single_passes = SinglePasses(batch, frames, single)
    double_passes = DoublePasses(batch, earlier=single_passes)
    active = double_passes.provable_folds()
    has_factors = solution.base.problem.factors is not None
    if solution.only_labels and isinstance(frames, LowRankFrames) and not has_factors:
        active = active[~_accept_sure_labels(solution, folds, frames, active)]

    max_passes = _MAX_PASSES if single is None else _MAX_PASSES + _MAX_SINGLE_PASSES
    descent = _Descent(batch, active, max_passes)
    if single_passes is not None:
        descent.in_single_precision(single_passes, active)
    descent.in_double_precision(double_passes, active[~descent.is_proved[active]])
    is_left = descent.is_proved & (solution.status[folds] != Status.SOLVED)
    solution.accept_coefs(folds[is_left], descent.coefs[is_left])
    return descent.coefs, descent.is_proved


class _Trial(NamedTuple):
    """The active folds after one pass."""

    evaluation: Evaluation
    gradient_norms: FloatArray
    previous_norms: FloatArray
    """Of the gradients before the step."""
    moved: FloatArray
    """The whitened distance from the base."""


class _Descent:
    """The state of BFGS for one batch. Methods take `active`, some positions in the batch."""

    def __init__(self, batch: Batch, active: IntArray, max_passes: int) -> None:
        frames = batch.frames
        n_folds = len(batch.folds)
        gradients = frames.gradients_in_frame(active, frames.origin_gradients[active])
        self._batch = batch
        self._points = np.zeros((n_folds, gradients.shape[1]))
        self._gradients = np.zeros_like(self._points)
        self._gradients[active] = gradients
        self._n_passes = 0
        self._past_steps = np.empty((max_passes, *self._points.shape))
        self._past_changes = np.empty_like(self._past_steps)  # in the gradient
        self._is_mostly_rounding = np.zeros(n_folds, dtype=bool)
        self.coefs = np.empty((n_folds, len(frames.base.coef)))
        self.is_proved = np.zeros(n_folds, dtype=bool)

    def in_single_precision(self, passes: SinglePasses, active: IntArray) -> None:
        """Step until each fold is proved, or until its next pass should be in double precision."""
        for _ in range(_MAX_SINGLE_PASSES):
            if len(active) == 0:
                break
            trial = self._step(passes, active)
            self._is_mostly_rounding[active] = trial.gradient_norms < trial.evaluation.errors
            goes_on = ~self.is_proved[active] & self._gains_by_single_precision(active, trial)
            active = active[goes_on]

    def in_double_precision(self, passes: DoublePasses, active: IntArray) -> None:
        """Step until each fold is proved, or has converged but lost too much curvature for that."""
        solution = self._batch.solution
        for _ in range(_MAX_PASSES):
            if len(active) == 0:
                break
            trial = self._step(passes, active)
            self._is_mostly_rounding[active] = False
            is_stuck = trial.evaluation.min_curvatures <= 0
            if is_stuck.any():  # such a fold stops once it would pass if it had lost none
                folds = self._batch.folds[active]
                best = np.full(len(active), KEPT_CURVATURE)
                distance = self._distance(active, trial.gradient_norms, best)
                is_stuck &= solution.is_within_tolerance(folds, trial.moved, distance)
                coefs = self.coefs[active[is_stuck]]
                solution.unproved_coefs.update(zip(folds[is_stuck], coefs, strict=True))
            active = active[~self.is_proved[active] & ~is_stuck & np.isfinite(trial.gradient_norms)]

    def _step(self, passes: Passes, active: IntArray) -> _Trial:
        """Take one step of BFGS for the active folds, which takes a pass, and try to prove them."""
        frames = self._batch.frames
        n_done = self._n_passes
        gradients = self._gradients[active]
        past_steps = self._past_steps
        past_changes = self._past_changes
        step = batched.bfgs_steps(past_steps[:n_done], past_changes[:n_done], active, gradients)
        points = self._points[active] + step
        whitened_steps = frames.origins[active] + frames.to_whitened(active, points)
        evaluation = passes.evaluate(active, points, whitened_steps)
        gradient_norms = row_norms(evaluation.gradients)

        # A step that ends steeper uphill than it began downhill only teaches BFGS the curvature.
        # One from a gradient that was mostly rounding teaches nothing, and is always taken.
        is_blind = self._is_mostly_rounding[active]
        is_taken = is_blind | (np.einsum("fk,fk->f", evaluation.gradients + gradients, step) <= 0)
        teaches = np.isfinite(gradient_norms) & ~is_blind
        past_steps[n_done] = 0.0
        past_changes[n_done] = 0.0
        past_steps[n_done, active[teaches]] = step[teaches]
        past_changes[n_done, active[teaches]] = (evaluation.gradients - gradients)[teaches]
        self._n_passes += 1
        self._points[active[is_taken]] = points[is_taken]
        self._gradients[active[is_taken]] = evaluation.gradients[is_taken]

        trial = _Trial(evaluation, gradient_norms, row_norms(gradients), row_norms(whitened_steps))
        self._try_to_prove(active, trial, whitened_steps)
        return trial

    def _try_to_prove(self, active: IntArray, trial: _Trial, whitened_steps: FloatArray) -> None:
        """Set the folds' `coefs` and `is_proved`, at the trial point or one more step on.

        That step is minus the gradient. It needs no pass: if the Hessian in the frame stays within
        ω of the identity, it leaves at most ω times the gradient, and the gradient's error.
        """
        solution = self._batch.solution
        frames = self._batch.frames
        evaluation = trial.evaluation
        norms = trial.gradient_norms
        moved = trial.moved
        distance = self._distance(active, norms + evaluation.errors, evaluation.min_curvatures)
        if (evaluation.hessian_changes < 1).any():
            growth = np.exp(solution.base.decay_rate * frames.stretch(active) * norms)
            left = ((1 + evaluation.hessian_changes) * growth - 1) * norms + evaluation.errors
            further_on = self._distance(active, left, evaluation.min_curvatures / growth)
            is_nearer = further_on < distance
            stepped = whitened_steps - frames.to_whitened(active, evaluation.gradients)
            whitened_steps = np.where(is_nearer[:, None], stepped, whitened_steps)
            distance = np.where(is_nearer, further_on, distance)
            moved = row_norms(whitened_steps)

        folds = self._batch.folds[active]
        coefs = frames.coefs_at(whitened_steps)
        is_proved = solution.is_within_tolerance(folds, moved, distance)
        if solution.only_labels:
            is_proved |= solution.accept_sure_labels(folds, coefs, distance)
        self.coefs[active] = coefs
        self.is_proved[active] = is_proved

    def _distance(
        self, active: IntArray, gradient_norms: FloatArray, min_curvatures: FloatArray
    ) -> FloatArray:
        """Bound the whitened distance from each optimum, from bounds in the frames."""
        stretch = self._batch.frames.stretch(active)
        decay_rates = self._batch.solution.base.decay_rate * stretch
        return distance_bound(gradient_norms, min_curvatures, decay_rates) * stretch

    def _gains_by_single_precision(self, active: IntArray, trial: _Trial) -> BoolArray:
        """Return which folds should take their next pass in single precision too.

        A fold that it can prove stays while steps improve the proof. Any other stays until a pass
        in double precision is likely to be its last.
        """
        evaluation = trial.evaluation
        norms = trial.gradient_norms
        target = self._batch.solution.likely_enough(self._batch.folds[active], trial.moved)
        at_best = self._distance(active, evaluation.errors, evaluation.min_curvatures)
        can_be_proved = at_best < _MAX_ROUNDING_SHARE * target
        left_by_a_step = np.fmin(evaluation.hessian_changes, 1.0)
        improves = left_by_a_step * norms > _NEGLIGIBLE * evaluation.errors

        next_norms = norms * np.minimum(1.0, 2 * norms / trial.previous_norms)
        min_curvatures = np.fmax(evaluation.min_curvatures, KEPT_CURVATURE)
        is_nearly_there = (
            self._distance(active, left_by_a_step * next_norms, min_curvatures) < target
        )
        has_digits_left = norms > _NEGLIGIBLE**3 * evaluation.errors
        return np.where(can_be_proved, improves, ~is_nearly_there & has_digits_left)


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

    return solution.accept_sure_labels(batch[active], coefs, distance)
