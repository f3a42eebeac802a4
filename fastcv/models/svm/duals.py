"""The dual of one two-class or numeric problem, on a whole kernel matrix or on working sets.

    minimise ½ xᵀKx − tᵀx + ε Σ |x_i|,  with Σ x_i = 0 and |x_i| ≤ bound_i

t is the target, and a row's bound is C times its weight in the fold: 0 if it is held out. A row's
margin gap is how far it is from having a loss. A working set is the rows with small gaps, whose
kernel alone is formed.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, IntArray, indices
from fastcv.blocks.interrupts import interruptibly
from fastcv.blocks.workers import Workers
from fastcv.errors import Declined
from fastcv.models.svm.costs import max_rows
from fastcv.models.svm.kernel_function import KernelFunctions
from fastcv.models.svm.kernels import dual, working_set

TOLERANCE = 1e-11
"""The allowed violation of optimality, in the target's units: far below libsvm's rounding."""
# The rows that a working set starts from when nothing is known, and gains at least in a round.
_FIRST_ROWS = 1000
# A working set with over this share of the training rows takes them all, if there are no more than
# so many (160 MB). That is twice as quick as adding the last few in rounds.
_WHOLE_SET_SHARE = 0.6
_WHOLE_SET_ROWS = 4500
# The multiples of this number spread evenly over [0, 1), modulo 1.
_GOLDEN_RATIO = 0.618034
# What a bound of 0 is raised to as a divisor, so that its x of 0 stays 0.
_TINY_BOUND = 1e-300


@dataclass(frozen=True)
class DualSolution:
    """The optimum for one set of bounds, or for those of several folds on a first axis."""

    relative_x: FloatArray
    """(..., rows): x / bound. Unlike x, that is a feasible start for other bounds."""
    values: FloatArray
    """(..., rows) of decision values, which are NaN if the optimum was not reached."""
    has_range: BoolArray
    """Whether no row is on the margin, so that a range of intercepts is optimal."""
    is_flat: BoolArray
    """Whether the optimum is a constant function, so that every row has the same value."""

    @classmethod
    def cold_start(cls, n_rows: int) -> DualSolution:
        """Return x = 0, to start from when nothing is known."""
        return cls(
            relative_x=np.zeros(n_rows),
            values=np.zeros(n_rows),
            has_range=np.array(False),
            is_flat=np.array(False),
        )

    def values_like_libsvm(self, bounds: FloatArray) -> FloatArray:
        """Return the decision values, with NaN for any fit whose intercept libsvm may not share.

        Both take the middle of a range of intercepts. But if the rows' `bounds` are unequal,
        libsvm's rounding decides whether it takes an end instead. NaN gets the fold refitted.
        """
        if not self.has_range.any():
            return self.values
        is_below_largest = (bounds > 0) & (bounds < bounds.max(axis=-1, keepdims=True))
        is_ambiguous = self.has_range & is_below_largest.any(axis=-1)
        return np.where(is_ambiguous.reshape(*bounds.shape[:-1], 1), np.nan, self.values)


@dataclass(frozen=True)
class DualProblem:
    """The part of the problem that all folds and values of C share."""

    target: FloatArray
    """(rows,): ±1 for a classifier, whose x then has the sign of the target."""
    epsilon: float
    is_classifier: bool
    target_scale: float = 1.0
    """The size of the target, which is the unit of the tolerance."""

    def of_rows(self, rows: IntArray) -> DualProblem:
        """Return the problem on these rows alone."""
        return replace(self, target=self.target[rows])

    def solve(
        self,
        K: FloatArray,
        bounds: FloatArray,
        relative_start: FloatArray,
        cached_x_and_Kx: FloatArray,
        workers: Workers,
    ) -> DualSolution:
        """Solve on the whole kernel matrix K, for `bounds` of (rows,) or (folds, rows).

        Each solve starts from x = `relative_start` × bounds. `cached_x_and_Kx`, (2, rows), is any x
        and its Kx. The nearer that x is to the start, the less of K is read.
        """
        bounds_by_fold = np.atleast_2d(bounds)
        duals, values, intercept_ranges, is_flat = interruptibly(
            workers,
            dual.solve_duals,
            K,
            self.target,
            self.epsilon,
            self.is_classifier,
            bounds_by_fold,
            relative_start,
            cached_x_and_Kx,
            TOLERANCE * self.target_scale,
            entries=len(bounds_by_fold) * K.size,
        )
        return DualSolution(
            relative_x=duals.reshape(bounds.shape) / np.maximum(bounds, _TINY_BOUND),
            values=values.reshape(bounds.shape),
            has_range=self._is_wide(intercept_ranges),
            is_flat=is_flat,
        )

    def solve_by_working_sets(
        self,
        kernels: KernelFunctions,
        bounds: FloatArray,
        start: DualSolution,
        band: float,
        workers: Workers,
        n_threads: int,
    ) -> DualSolution:
        """Solve for `bounds` of (folds, rows), forming the kernel only of rows near the margin.

        A fold begins with the rows whose margin gap at the `start` is under `band`, and adds any
        other that turns out to have a loss. Raises `Declined` if `n_threads` such sets don't fit in
        memory together.
        """
        if start.relative_x.any():
            margin_gap = self._margin_gaps(start.values.ravel())
        else:
            margin_gap = _gaps_of_even_sample(bounds[0])
        row_limit = max_rows(n_threads)
        trains = (bounds > 0).any(axis=0)
        if 0 < np.count_nonzero(trains) <= min(_WHOLE_SET_ROWS, row_limit):
            is_working = margin_gap < band
            if is_working[trains].mean() > _WHOLE_SET_SHARE:
                margin_gap = np.full_like(margin_gap, -1.0)
            elif len(bounds) == 1 and not start.relative_x.any():
                # A fit on the sample alone tells how many rows are near the margin.
                pilot = self.solve_by_working_sets(
                    kernels, bounds * is_working, start, band, workers, n_threads
                )
                if pilot.relative_x.any() and np.isfinite(pilot.values).all():
                    return self.solve_by_working_sets(
                        kernels, bounds, pilot, band, workers, n_threads
                    )
        tolerance = TOLERANCE * self.target_scale
        options = [self.epsilon, tolerance, band, self._margin_width, _FIRST_ROWS, row_limit]
        _, n_rows, n_columns = kernels.rows.shape
        relative_x, values, intercept_ranges, is_flat = interruptibly(
            workers,
            working_set.solve_folds,
            kernels.rows,
            kernels.centres,
            kernels.kind,
            kernels.parameters,
            self.target,
            self.is_classifier,
            bounds,
            np.array([start.relative_x.ravel(), margin_gap]),
            np.array(options),
            entries=bounds.size * (n_rows + n_columns),
        )
        if np.isinf(intercept_ranges).any():
            raise Declined(
                f"the kernel of over {row_limit:,.0f} support vectors won't fit in memory"
            )
        values[np.isnan(intercept_ranges[:, 0])] = np.nan
        return DualSolution(relative_x, values, self._is_wide(intercept_ranges), is_flat)

    @property
    def _margin_width(self) -> float:
        """The unit of a regressor's margin gap: ε or, if that is 0, the size of the target."""
        return self.epsilon or self.target_scale

    def _margin_gaps(self, values: FloatArray) -> FloatArray:
        """Return how far each row is from having a loss, as a part of the margin's width."""
        if self.is_classifier:
            return self.target * values - 1
        return (self.epsilon - np.abs(self.target - values)) / self._margin_width

    def _is_wide(self, intercept_ranges: FloatArray) -> BoolArray:
        """Return which ranges of intercepts, (folds, 2), are wider than the solver's error."""
        widths = intercept_ranges[:, 1] - intercept_ranges[:, 0]
        return widths > working_set.RANGE_TOLERANCES * TOLERANCE * self.target_scale


def _gaps_of_even_sample(bounds: FloatArray) -> FloatArray:
    """Return margin gaps, (rows,), that put about `_FIRST_ROWS` training rows in a working set.

    They stand in for real gaps at a cold start, when no fit says which rows are near the margin.
    """
    quasi_random = (indices(len(bounds)) * _GOLDEN_RATIO) % 1
    is_sampled = quasi_random * np.count_nonzero(bounds) < _FIRST_ROWS
    return np.where(is_sampled, -1.0, np.inf)
