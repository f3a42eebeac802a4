"""Conjugate gradients for a batch of folds of any penalised linear model, with no Hessian.

Fold f minimises

    F_f(β, b) = Σ_j c_fj · loss(x_j·β + b) + ½ Σ_k Λ_fk β_k²

where c_fj is row j's weight in the fold, and x_j·β + b is the row's linear *predictor*. Λ_f is the
diagonal penalty, and a row's *slope* and *curvature* are its loss's first two derivatives.
Coefficients are (folds, predictors, columns + 1), with the intercept last. `conjugate_rows.py`
makes the passes over X, and `conjugate_bound.py` proves a fold close to its optimum.
docs/methods/conjugate-gradients.md describes them all.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from fastcv.arrays import Array, BoolArray, FloatArray, IntArray, Segments, indices, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.fold_stats.products import Products
from fastcv.fold_stats.spectrum import Spectrum, count_directions
from fastcv.models.conjugate_bound import Bound, PredictorBound, fold_dot
from fastcv.models.conjugate_cost import WORK_PER_ENTRY, StepAllowance, folds_per_batch
from fastcv.models.conjugate_preconditioners import OwnBlocks, SharedCovariance
from fastcv.models.conjugate_rows import BatchRows, Loss

# A step of fewer multiply-adds is mostly calls from Python, which threads would only slow down.
_MIN_SPLIT_WORK = 1.5e7
# The preconditioner is renewed before these steps. The curvatures change most in the first few.
_RENEWAL_STEPS = (0, 2, 6, 18, 54, 162, 486)
# The pilot's curvatures are near enough to their last after so many steps, with so many directions.
_PILOT_STEPS = 5
_PILOT_DIRECTIONS = 48
# Each predictor's own block is factored once that costs at most this share of the steps so far.
_BLOCK_SHARE = 1.0
# Weighting an entry of X for a block, in the multiply-adds that take as long.
_SCALING_WORK = 20
# The sums of float32 products are trusted until the gradient has shrunk by this factor.
_TRUSTED_SHRINKAGE = 1e-6
# A fold that waits for the others to get that far rests this much further on.
_RESTING = 1e-2
# A warm start's own rounding is that of a step from a gradient of about this norm.
_START_NORM = 100.0
# The bound is first looked at under this norm, about a standard error from the optimum, divided by
# the number of held-out rows. The least margin of their labels falls in that proportion.
_FIRST_CHECK = 0.3
# It is expected to shrink as the norm does, and this share of the tolerance is aimed at.
_AIM = 0.7
# From further than this factor squared, it is looked at again this factor short of the aim.
_LAST_STRETCH = 20.0
# A fold goes on while its bound is this many times the part that rounding adds, which may yet fall.
_FAR = 1e3
# It is given up after so many exact passes that fail to halve its bound, as rounding then holds it.
_MAX_STALLS = 4
# Folds leave a batch of at least this many vectors once this share of them is finished.
_MIN_VECTORS_TO_SHRINK = 16
_SHRINK_SHARE = 0.81
# A line search ends where the slope is within this share of its first, or after so many trials.
_FLAT_SLOPE = 0.2
_MAX_TRIALS = 12
# Its first trial lets no curvature change by more than e to this power, and a later one is at most
# so many times as long as the last.
_MAX_GROWTH = 30.0
_MAX_EXTENSION = 8.0

Tolerances = Callable[[Segments, Callable[[], FloatArray]], FloatArray]
"""From some folds' held-out rows, and a function that gives their predictors, to the error that
each of those folds may have."""


class ConjugateFit(NamedTuple):
    """Where a batch of folds stopped. A fold that ran out of steps has zeros, and is not proved."""

    coefs: FloatArray
    held_out: FloatArray
    """(held-out rows, predictors)."""
    proved: BoolArray
    """(folds,): whether every row's predictor is within the tolerance."""


@dataclass
class _ActiveFolds:
    """The state of the folds that are still iterating. Every array has them on its first axis.

    Coefficients are on the design of `Products`. A *norm* is the gradient's length in the metric of
    the preconditioner.
    """

    positions: IntArray
    """In the batch."""
    penalties: FloatArray
    """(folds, 1, columns + 1)."""
    coefs: FloatArray
    gradient: FloatArray
    direction: Array
    """Of the last step, in float32."""
    gradient_change: Array
    """Over the last step, in float32."""
    next_check: FloatArray
    """The norm at which the bound is worth looking at."""
    least_trusted: FloatArray
    """The norm under which the gradient may be mostly rounding."""
    best_bound: FloatArray
    """The least r g of any exact pass so far."""
    n_stalls: IntArray
    """How many exact passes in a row have failed to halve that."""

    def select(self, chosen: BoolArray) -> _ActiveFolds:
        """Return the state of the chosen folds."""
        return _ActiveFolds(**{name: values[chosen] for name, values in vars(self).items()})


class ConjugateGradients:
    """Solves any batch of folds of one matrix and one loss, on any thread."""

    def __init__(
        self,
        products: Products,
        loss: Loss,
        *,
        steepness: float,
        weight: FloatArray,
        n_fits: int,
        strength: float = 1.0,
        n_predictors: int = 1,
    ) -> None:
        """Work out what all batches share.

        Parameters
        ----------
        steepness
            M, such that moving a predictor by t changes its curvature by at most e^(M|t|) times.
        weight
            (rows,): the weights of a typical fold.
        n_fits
            The folds times the penalties, which share the cost of the preconditioner.
        strength
            A typical fold's Λ is this times the squared scales of `products`.
        """
        self._products = products
        self._loss = loss
        self._n_predictors = n_predictors
        self._weight = weight
        # With several predictors, two can move apart by twice the largest move.
        self._steepness = steepness * min(2, n_predictors)
        self._bound = PredictorBound(
            products, strength=strength, n_predictors=n_predictors, steepness=self._steepness
        )
        self._n_directions = 0  # on sparse X they would cost more than the products
        if not products.is_sparse:
            shape = int(np.count_nonzero(weight)), products.rows.n_columns
            self._n_directions = count_directions(*shape, n_vectors=n_fits * n_predictors)
        self._spectrum: Spectrum | None = None

    def pilot(self, penalties: FloatArray) -> FloatArray:
        """Take a few steps on a typical fold, and precondition all folds by its curvatures.

        `penalties` is (1, columns + 1). Returns its coefficients, from which the folds may start.
        They are zero where that would not pay, as the curvatures matter little to a few directions.
        """
        products = self._products
        start = np.zeros((1, self._n_predictors, products.rows.n_columns + 1))
        has_all = self._n_directions == products.rows.n_columns
        is_tall = np.count_nonzero(self._weight) > products.rows.n_columns
        if not (has_all or (self._n_directions and self._n_predictors > 1 and is_tall)):
            return start
        rows = self.batch(self._weight[None])
        active = self._initial_state(rows, penalties, start)
        spectrum = products.spectrum(self._weight[None], min(self._n_directions, _PILOT_DIRECTIONS))
        for step in range(_PILOT_STEPS):
            if step in _RENEWAL_STEPS:
                preconditioner = SharedCovariance.at(rows, products, spectrum, active.penalties)
            self._take_step(rows, active, self._precondition(active, preconditioner)[0])
        if not np.isfinite(active.coefs).all():
            return start
        self._spectrum = products.spectrum(rows.mean_curvatures(), self._n_directions)
        return products.from_design(active.coefs)

    def batch(self, weights: FloatArray, test_sets: Segments | None = None) -> BatchRows:
        """Return the rows of some folds, from their weights, (folds, rows), and held-out rows."""
        if test_sets is None:
            test_sets = Segments(indices(0), np.zeros(len(weights) + 1, dtype=np.int64))
        return BatchRows(self._products, self._loss, weights, test_sets, self._n_predictors)

    def in_batches(self, work: Callable[[IntArray], None], chosen: IntArray) -> None:
        """Run `work` on batches of the chosen folds.

        Each thread takes whole batches. The threads share the rows of those that are left over.
        """
        products = self._products
        rows = products.rows
        n_threads = rows.workers.n_threads
        size = folds_per_batch(rows.n_rows, rows.n_columns, self._n_predictors, products.is_sparse)
        each_vector = products.work + WORK_PER_ENTRY * (rows.n_rows + rows.n_columns)
        is_large = len(chosen) * self._n_predictors * each_vector > _MIN_SPLIT_WORK
        if is_large and (products.is_sparse or rows.n_columns > rows.n_rows):
            # Much of the work is then on the coefficients, which threads can't share.
            size = min(size, math.ceil(len(chosen) / n_threads))
        batches = split_evenly(chosen, size)
        n_whole = len(batches) - len(batches) % n_threads
        self._shared_spectrum()  # before the threads would each work it out
        for _ in rows.workers.map(work, batches[:n_whole]):
            pass
        for _ in rows.workers.map_nested(work, batches[n_whole:]):
            pass

    def solve(
        self,
        batch: BatchRows,
        *,
        penalties: FloatArray,
        start: FloatArray,
        tolerances: Tolerances,
        allowance: StepAllowance,
    ) -> ConjugateFit:
        """Iterate from the coefficients `start` until each fold is proved, or can't be.

        `penalties` is (folds, columns + 1). A fold is proved once a
        bound on its predictors' error is within `tolerances`. It is given up if rounding alone
        exceeds that, or at the allowance's last step. Raises `OverBudget` if the allowance's budget
        is spent.
        """
        products = self._products
        rows = batch.fresh()
        active = self._initial_state(rows, penalties, start)
        fit = ConjugateFit(
            coefs=np.zeros_like(start),
            held_out=np.zeros((len(batch.test_sets.rows), self._n_predictors)),
            proved=np.zeros(len(start), dtype=bool),
        )
        preconditioner: SharedCovariance | OwnBlocks
        for step in range(allowance.max_steps):
            if products.rows.workers.cancelled:
                raise CancelledError
            allowance.spend(len(active.positions))
            if step in _RENEWAL_STEPS:
                preconditioner = self._preconditioner(rows, active, step)
            descent, norm = self._precondition(active, preconditioner)
            if step == 0:
                active.least_trusted = _TRUSTED_SHRINKAGE * np.fmax(norm, _START_NORM * start.any())

            if self._seems_finished(rows, active, norm, tolerances):
                self._evaluate_exactly(rows, active)
                descent, norm = self._precondition(active, preconditioner)
                held_out = cache(partial(rows.held_out, active.coefs))
                tolerance = tolerances(rows.test_sets, held_out)
                is_close, is_open = self._prove(rows, active, norm, tolerance)
                if not is_open.all():
                    fit.coefs[active.positions] = products.from_design(active.coefs)
                    fit.held_out[batch.test_sets.positions(active.positions)] = held_out()
                    fit.proved[active.positions] = is_close
                    if not is_open.any():
                        break
                    rows.keep(is_open)
                    active = active.select(is_open)
                    preconditioner = preconditioner.select(is_open)
                    descent = descent[is_open]
                    norm = norm[is_open]
            # Folds that wait for the others rest, before their line searches meet only rounding.
            is_resting = np.isinf(active.next_check) | (norm < _RESTING * active.least_trusted)
            active.direction[is_resting] = 0.0
            descent[is_resting] = 0.0
            self._take_step(rows, active, descent)
        return fit

    def _shared_spectrum(self) -> Spectrum:
        """Return the pilot's covariance, or else that of the rows under their weights alone."""
        if self._spectrum is None:
            self._spectrum = self._products.spectrum(self._weight[None], self._n_directions)
        return self._spectrum

    def _seems_finished(
        self, rows: BatchRows, active: _ActiveFolds, norm: FloatArray, tolerances: Tolerances
    ) -> bool:
        """Return whether enough folds are as far as they can go without an exact pass."""
        is_untrusted = ~(norm > active.least_trusted)
        if not self._are_enough(is_untrusted | (norm <= active.next_check)):
            return False
        if self._are_enough(is_untrusted):
            return True
        tolerance = tolerances(rows.test_sets, partial(rows.held_out, active.coefs))
        bound = self._bound.at(rows, active.gradient, active.penalties)
        _, is_open = self._check(active, bound, norm, tolerance)
        return self._are_enough(is_untrusted | ~is_open)

    def _are_enough(self, is_waiting: BoolArray) -> bool:
        """Return whether these are all of the folds, or so many that the rest should stop too."""
        n_waiting = int(np.count_nonzero(is_waiting))
        if len(is_waiting) * self._n_predictors < _MIN_VECTORS_TO_SHRINK:
            return n_waiting == len(is_waiting)
        return n_waiting >= _SHRINK_SHARE * len(is_waiting)

    def _initial_state(
        self, rows: BatchRows, penalties: FloatArray, start: FloatArray
    ) -> _ActiveFolds:
        coefs = self._products.to_design(start)
        penalties = penalties[:, None] / np.append(self._products.scales, 1.0) ** 2
        return _ActiveFolds(
            positions=indices(len(start)),
            penalties=penalties,
            coefs=coefs,
            gradient=self._on_contrasts(rows.evaluate_roughly(coefs) + penalties * coefs),
            direction=np.zeros(start.shape, dtype=np.float32),
            gradient_change=np.zeros(start.shape, dtype=np.float32),
            next_check=_FIRST_CHECK / np.maximum(1, rows.test_sets.sizes),
            least_trusted=np.zeros(len(start)),
            best_bound=np.full(len(start), np.inf),
            n_stalls=np.zeros(len(start), dtype=np.int64),
        )

    def _evaluate_exactly(self, rows: BatchRows, active: _ActiveFolds) -> None:
        """Replace the sums of the steps by products in float64, on which a proof can rest."""
        coefs = self._on_contrasts(active.coefs)
        active.gradient = self._on_contrasts(
            rows.evaluate_exactly(coefs) + active.penalties * coefs
        )

    def _prove(
        self, rows: BatchRows, active: _ActiveFolds, norm: FloatArray, tolerance: FloatArray
    ) -> tuple[BoolArray, BoolArray]:
        """Return `_check` after an exact pass, and note that pass in the folds' state."""
        bound = self._bound.at(rows, active.gradient, active.penalties)
        has_fallen = bound.first_order < active.best_bound / 2
        active.best_bound[has_fallen] = bound.first_order[has_fallen]
        active.n_stalls = np.where(has_fallen, 0, active.n_stalls + 1)
        active.least_trusted = _TRUSTED_SHRINKAGE * norm
        return self._check(active, bound, norm, tolerance)

    def _check(
        self, active: _ActiveFolds, bound: Bound, norm: FloatArray, tolerance: FloatArray
    ) -> tuple[BoolArray, BoolArray]:
        """Return which folds are within their tolerance, and which of the others still can be.

        That is a proof only straight after `_evaluate_exactly`. It also sets the next check.
        """
        is_close = bound.error <= tolerance
        can_improve = (bound.rounding < tolerance) | (bound.first_order > _FAR * bound.rounding)
        is_open = ~is_close & can_improve & (norm > 0) & (active.n_stalls < _MAX_STALLS)
        largest_first_order = tolerance / (1 + self._steepness * tolerance)
        shrinkage = _AIM * largest_first_order / bound.first_order
        shrinkage[shrinkage < _LAST_STRETCH**-2] *= _LAST_STRETCH
        active.next_check = np.where(is_open, shrinkage * norm, np.inf)
        return is_close, is_open

    def _preconditioner(
        self, rows: BatchRows, active: _ActiveFolds, step: int
    ) -> SharedCovariance | OwnBlocks:
        """Return the better one that the steps so far have paid for, at the current curvatures.

        A step is two float32 products with X. A block costs n·p² to form, and about p³ to factor.
        """
        products = self._products
        n_rows = products.rows.n_rows
        width = products.rows.n_columns + 1
        step_work = products.work + WORK_PER_ENTRY * n_rows
        block_work = (n_rows / 2 + width) * width**2 + _SCALING_WORK * n_rows * width
        n_entries = max(active.coefs.size, min(n_rows, 4 * width)) * width
        is_paid_for = block_work < _BLOCK_SHARE * step * step_work
        has_room = n_entries <= batch_sizes.MAX_ENTRIES
        if is_paid_for and has_room and (blocks := OwnBlocks.at(rows, products, active.penalties)):
            return blocks
        return SharedCovariance.at(rows, products, self._shared_spectrum(), active.penalties)

    def _precondition(
        self, active: _ActiveFolds, preconditioner: SharedCovariance | OwnBlocks
    ) -> tuple[Array, FloatArray]:
        """Return the preconditioned gradient in float32, and each fold's norm."""
        gradient = active.gradient.astype(np.float32)
        descent = self._on_contrasts(preconditioner.times(gradient))
        return descent, np.sqrt(np.abs(fold_dot(gradient, descent)), dtype=np.float64)

    def _on_contrasts(self, values: Array) -> Array:
        """Make the values sum to zero over the classes, as their coefficients do, in place."""
        if self._n_predictors > 1:
            values -= values.sum(axis=1, keepdims=True) / self._n_predictors
        return values

    def _take_step(self, rows: BatchRows, active: _ActiveFolds, descent: Array) -> None:
        """Move the folds along their next conjugate direction, in place."""
        # Hestenes and Stiefel's share of the last direction, which allows a new preconditioner.
        change = active.gradient_change
        momentum = fold_dot(descent, change) / fold_dot(active.direction, change)
        momentum = np.where((momentum > 0) & (momentum < np.inf), momentum, 0)
        active.direction *= momentum[:, None, None]
        active.direction -= descent

        direction = active.direction.astype(np.float64)
        penalised = active.penalties * direction
        lengths = self._search_line(
            rows,
            active.direction,
            first_slope=fold_dot(active.gradient, direction),
            penalty_curvature=fold_dot(penalised, direction),
        )[:, None, None]
        direction *= lengths
        active.coefs += direction
        penalised *= lengths
        penalised += rows.settle()
        active.gradient += self._on_contrasts(penalised)
        active.gradient_change = penalised.astype(np.float32)

    def _search_line(
        self,
        rows: BatchRows,
        direction: Array,
        first_slope: FloatArray,
        penalty_curvature: FloatArray,
    ) -> FloatArray:
        """Move the rows to near the least objective along `direction`, and return the lengths.

        It is Newton's method on each fold's length, within a bracket. No trial takes a product with
        X, and near the optimum the first is accepted.
        """
        curvature, largest_move = rows.aim(direction)
        longest = _MAX_GROWTH / (self._steepness * largest_move)
        trial = np.clip(-first_slope / (curvature + penalty_curvature), -longest, longest)
        trial = np.where(np.isfinite(trial), trial, 0.0)
        lengths = np.zeros(len(trial))
        too_short = np.zeros(len(trial))
        too_long = _MAX_EXTENSION * trial
        is_bracketed = np.zeros(len(trial), dtype=bool)
        for n_trials in range(1, _MAX_TRIALS + 1):
            rise = rows.advance(trial - lengths) + trial * penalty_curvature
            lengths = trial
            slope = first_slope + rise
            is_steep = (np.abs(slope) > _FLAT_SLOPE * np.abs(first_slope)) & (lengths != 0)
            if n_trials == _MAX_TRIALS or not is_steep.any():
                break
            falls = slope * first_slope > 0
            is_bracketed |= ~falls
            too_short = np.where(falls, lengths, too_short)
            too_long = np.where(falls, too_long, lengths)
            too_long = np.where(is_bracketed, too_long, _MAX_EXTENSION * lengths)
            newton = lengths - slope / (rows.curvature_along_line() + penalty_curvature)
            is_inside = (newton - too_short) * (too_long - newton) > 0
            trial = np.where(is_inside, newton, (too_short + too_long) / 2)
            if n_trials == _MAX_TRIALS - 1:  # where the objective is sure to have fallen
                trial = np.where(too_short != 0, too_short, trial)
            trial = np.where(is_steep, trial, lengths)
        return lengths
