"""One two-class or numeric problem, on a whole kernel matrix or on a working set of rows."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, IntArray, indices
from fastcv.blocks.interrupts import interruptibly
from fastcv.blocks.memory import memory_limit
from fastcv.blocks.workers import Workers
from fastcv.errors import Declined
from fastcv.models.svm.kernels import dual, working_set

Kernels = tuple[FloatArray, FloatArray, int, FloatArray]
"""Each fold's rows, their centre, the kind of kernel and each fold's parameters for it."""

# The gap in the optimality conditions, in the target's units: far below libsvm's rounding.
_GAP = 1e-11
# The rows that a working set starts from when nothing is known, and gains at least in a round.
_FIRST_ROWS = 1000


def most_rows(copies: int) -> float:
    """Of a kernel matrix, so that this many take half of the memory."""
    return np.sqrt(_memory() / (16 * copies))


_memory = functools.cache(memory_limit)


@dataclass(frozen=True)
class Solution:
    """Arrays have the rows on their last axis."""

    shares: FloatArray
    """Of each row's cost."""
    values: FloatArray
    """Decision values, which are NaN if the optimum was not reached."""
    has_range: BoolArray
    """Whether no row is on the margin, so that a range of intercepts is optimal."""
    is_flat: BoolArray
    """Whether the optimum has no slope, so that every row has the same value."""

    @classmethod
    def blank(cls, n_rows: int) -> Solution:
        return cls(np.zeros(n_rows), np.zeros(n_rows), np.array(False), np.array(False))


@dataclass(frozen=True)
class Dual:
    target: FloatArray
    epsilon: float
    signed: bool
    unit: float = 1.0
    """The size of the target."""

    def on(self, rows: IntArray) -> Dual:
        return replace(self, target=self.target[rows])

    @property
    def _width(self) -> float:
        return self.epsilon or self.unit

    def _has_range(self, ranges: FloatArray) -> BoolArray:
        return ranges[:, 1] - ranges[:, 0] > 1e4 * _GAP * self.unit

    def slack(self, values: FloatArray) -> FloatArray:
        """How far each row is from having a loss, as a part of the margin's width."""
        if self.signed:
            return self.target * values - 1
        return (self.epsilon - np.abs(self.target - values)) / self._width

    def solve(
        self,
        K: FloatArray,
        costs: FloatArray,
        shares: FloatArray,
        known: FloatArray,
        workers: Workers,
    ) -> Solution:
        """For one line of costs or several. `known` is any x and its product Kx."""
        lines = np.atleast_2d(costs)
        duals, values, ranges, is_flat = interruptibly(
            workers,
            dual.solve_duals,
            K,
            self.target,
            self.epsilon,
            self.signed,
            lines,
            shares,
            known,
            _GAP * self.unit,
            entries=len(lines) * K.size,
        )
        duals = duals.reshape(costs.shape)
        values = values.reshape(costs.shape)
        return Solution(duals / np.maximum(costs, 1e-300), values, self._has_range(ranges), is_flat)

    def by_working_sets(
        self,
        kernels: Kernels,
        costs: FloatArray,
        start: Solution,
        band: float,
        workers: Workers,
        n_threads: int,
    ) -> Solution:
        """For each line of costs, from the rows whose slack at the start is under `band`.

        `n_threads` such calls share the memory.
        """
        slack = self.slack(start.values.ravel())
        if not start.shares.any():  # an even sample
            spread = (indices(len(slack)) * 0.618034) % 1 * np.count_nonzero(costs[0])
            slack = np.where(spread < _FIRST_ROWS, -1.0, np.inf)
        tolerance = _GAP * self.unit
        most = most_rows(n_threads)
        options = np.array([self.epsilon, tolerance, band, self._width, _FIRST_ROWS, most])
        first = np.array([start.shares.ravel(), slack])
        n_rows, n_columns = kernels[0].shape[1:]
        shares, values, ranges, is_flat = interruptibly(
            workers,
            working_set.solve_folds,
            *kernels,
            self.target,
            self.signed,
            costs,
            first,
            options,
            entries=costs.size * (n_rows + n_columns),
        )
        if np.isinf(ranges).any():
            raise Declined(f"the kernel of over {most:,.0f} support vectors won't fit in memory")
        values[np.isnan(ranges[:, 0])] = np.nan
        return Solution(shares, values, self._has_range(ranges), is_flat)
