"""One two-class or numeric problem, on a whole kernel matrix or on a working set of rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, IntArray, indices, split_evenly
from fastcv.blocks.memory import memory_limit
from fastcv.errors import Declined
from fastcv.models.svm import kernels

Kernel = Callable[[IntArray, IntArray], FloatArray]
"""The kernel matrix between two lists of rows."""

# The gap in the optimality conditions, in the target's units: far below libsvm's rounding.
_GAP = 1e-11
# The rows that a working set starts from when nothing is known, and gains at least in a round.
_FIRST_ROWS = 1000
# Entries in a block of the kernel that is only multiplied by a vector (2 MB).
_BLOCK_ENTRIES = 2**18


def has_room(n_rows: int, copies: int) -> bool:
    """For kernel matrices of this many rows."""
    size = 8.0 * n_rows**2 * copies
    return size < 2**26 or size < memory_limit() / 2


@dataclass(frozen=True)
class Solution:
    """Arrays have the rows on their last axis."""

    duals: FloatArray
    shares: FloatArray
    """Of each row's cost."""
    values: FloatArray
    """Decision values, which are NaN if the optimum was not reached."""
    has_range: BoolArray
    """Whether no row is on the margin, so that a range of intercepts is optimal."""

    @classmethod
    def blank(cls, n_rows: int) -> Solution:
        return cls(np.zeros(n_rows), np.zeros(n_rows), np.zeros(n_rows), np.array(False))


@dataclass(frozen=True)
class Dual:
    target: FloatArray
    epsilon: float
    signed: bool
    unit: float = 1.0
    """The size of the target."""

    def on(self, rows: IntArray) -> Dual:
        return replace(self, target=self.target[rows])

    def slack(self, values: FloatArray) -> FloatArray:
        """How far each row is from having a loss, as a part of the margin's width."""
        if self.signed:
            return self.target * values - 1
        return (self.epsilon - np.abs(self.target - values)) / (self.epsilon or self.unit)

    def solve(
        self, K: FloatArray, costs: FloatArray, shares: FloatArray, known: FloatArray
    ) -> Solution:
        """For one line of costs or several. `known` is any x and its slope."""
        problem = K, self.target, self.epsilon, self.signed, np.atleast_2d(costs)
        duals, values, ranges = kernels.solve_duals(*problem, shares, known, _GAP * self.unit)
        has_range = ranges[:, 1] - ranges[:, 0] > 1e4 * _GAP * self.unit
        duals, values = duals.reshape(costs.shape), values.reshape(costs.shape)
        return Solution(duals, duals / np.maximum(costs, 1e-300), values, has_range)

    def known_at(self, K: FloatArray, duals: FloatArray) -> FloatArray:
        return np.array([duals, self.target - K @ duals])

    def by_working_set(
        self, kernel: Kernel, costs: FloatArray, start: Solution, band: float, asked: IntArray
    ) -> Solution:
        """Solves for the rows whose slack at the start is under `band`, and then for any other
        that turns out to have a loss. Only those with a cost, and the asked ones, get values."""
        counted, shares, duals = costs > 0, start.shares, np.zeros(len(costs))
        working, wanted = counted & (self.slack(start.values) < band), counted.copy()
        wanted[asked] = True
        if not shares.any():
            working &= (indices(len(costs)) * 0.618034) % 1 * counted.sum() < _FIRST_ROWS
        while True:
            rows, values = np.flatnonzero(working), np.full(len(costs), np.nan)
            if not has_room(len(rows), 4):
                raise Declined(f"the kernel of {len(rows):,} support vectors won't fit in memory")
            K, part = kernel(rows, rows), self.on(rows)
            found = part.solve(
                K, costs[rows], shares[rows], np.array([0 * part.target, part.target])
            )
            duals[rows], values[rows] = found.duals, found.values
            shares, support = duals / np.maximum(costs, 1e-300), np.flatnonzero(duals)
            failed = len(rows) == 0 or np.isnan(found.values[0])
            if (failed or found.has_range.any()) and (counted & ~working).any():
                working = counted
                continue
            if failed:
                return Solution(duals, 0 * shares, values, found.has_range)
            intercept = found.values[0] - K[0] @ found.duals
            for others in split_evenly(
                np.flatnonzero(wanted & ~working), _BLOCK_ENTRIES // len(rows)
            ):
                values[others] = kernel(others, support) @ duals[support] + intercept
            slack = np.where(counted & ~working, self.slack(values), np.inf)
            if slack.min() >= 0:
                return Solution(duals, shares, values, found.has_range)
            nearest = np.argsort(slack)[: max(_FIRST_ROWS, len(rows))]
            working[nearest[slack[nearest] < band]] = True
