"""Sequential selection: add the best column or drop the worst, one at a time.

*Floating* selection follows each such step with steps the other way, for as long as each of them
gives a better subset than the current one, and than any earlier one of its size.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastcv.arrays import IntArray, indices
from fastcv.models.subset_contract import Subsets
from fastcv.runner.subsets.scorer import Scored, SubsetScorer

# Going back needs more than so many steps behind it. The first was the best of all single ones.
_MIN_STEPS_TO_FLOAT = 2


class Step(NamedTuple):
    """One step of a selection."""

    column: int
    is_dropped: bool
    subset: Scored
    """The columns after the step."""


def count_candidates(n_columns: int, n_steps: int) -> int:
    """Return how many subsets so many steps score, without any floating."""
    return n_steps * n_columns - n_steps * (n_steps - 1) // 2


class SequentialSearch:
    """Selects among `n_columns` columns, from none if it goes forward, and else from all.

    Attributes
    ----------
    steps : list of Step
        Those that have been taken.
    """

    def __init__(
        self, scorer: SubsetScorer, n_columns: int, *, is_forward: bool, is_floating: bool
    ) -> None:
        self._scorer = scorer
        self._all_columns = indices(n_columns)
        self._is_forward = is_forward
        self._is_floating = is_floating
        self._first_columns = indices(0) if is_forward else self._all_columns
        self._best_of_size: dict[int, Scored] = {}
        self.steps: list[Step] = []

    def run(self, n_steps: int, tol: float | None) -> IntArray:
        """Return the columns that are selected after `n_steps`, not counting any that are undone.

        With a `tol`, it stops sooner: before a step that would gain less than that.
        """
        while self._depth < n_steps:
            step = self._best_step(drops=not self._is_forward)
            if tol is not None and self.steps and self._gains_less_than(tol, step.subset):
                break
            self._take(step)
            if self._is_floating:
                self._float(keeping=step.column)
        if not self.steps:
            return self._first_columns
        return self._best_of_size[len(self._columns)].columns

    @property
    def _columns(self) -> IntArray:
        return self.steps[-1].subset.columns if self.steps else self._first_columns

    @property
    def _depth(self) -> int:
        """How many columns have been added or dropped, on balance."""
        return abs(len(self._columns) - len(self._first_columns))

    def _best_step(self, *, drops: bool, keeping: int | None = None) -> Step:
        """Return the best step that drops or adds a column, other than the column `keeping`."""
        is_candidate = np.full(len(self._all_columns), not drops)
        is_candidate[self._columns] = drops
        if keeping is not None:
            is_candidate[keeping] = False
        candidates = self._all_columns[is_candidate]
        subsets = Subsets.one_step_from(self._columns, candidates, drops=drops)
        number, best = self._scorer.best(subsets)
        return Step(int(candidates[number]), drops, best)

    def _take(self, step: Step) -> None:
        self.steps.append(step)
        size = len(step.subset.columns)
        if size not in self._best_of_size or _beats(step.subset, self._best_of_size[size]):
            self._best_of_size[size] = step.subset

    def _float(self, keeping: int) -> None:
        """Take steps the other way while they pay. The last step's column is not changed back."""
        while self._depth > _MIN_STEPS_TO_FLOAT:
            step = self._best_step(drops=self._is_forward, keeping=keeping)
            rivals = self.steps[-1].subset, self._best_of_size[len(step.subset.columns)]
            if not all(_beats(step.subset, rival) for rival in rivals):
                return
            self._take(step)

    def _gains_less_than(self, tol: float, new: Scored) -> bool:
        """Return whether a subset's mean score is under the current one's plus `tol`."""
        old = self.steps[-1].subset
        if abs(new.mean - old.mean - tol) <= new.margin + old.margin:
            new = self._scorer.exactly(new)
            old = self._scorer.exactly(old)
        return new.mean - old.mean < tol


def _beats(new: Scored, old: Scored) -> bool:
    """Return whether one subset scores higher than another, by more than rounding can explain."""
    rounding = 1e-13 * abs(old.mean)
    return new.mean > old.mean + new.margin + old.margin + rounding
