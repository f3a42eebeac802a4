"""Finds the folds whose score a `SubsetSolver` can't vouch for.

A fold is *unsolved* if its values are not finite or not accurate. A solved fold is still *pending*
if an error within the bound could change a label, or the order of two rows under a ranking metric.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, IntArray, Segments
from fastcv.models.subset_contract import SubsetSolver, SubsetValues
from fastcv.runner.plan.plan import Plan
from fastcv.runner.subsets.lines import reads_only_labels

# Among n rows, two values differ by under this / n² by chance in about one fold of a hundred.
_CHANCE_GAP = 0.01
# Smaller gaps than this are always doubted, as rounding alone can make them.
_ROUNDING = 1e-14


class Doubts(NamedTuple):
    """What is doubtful in some subsets' values."""

    is_unsolved: BoolArray
    """(subsets, folds): the values mean nothing, and have been set to 0."""
    is_pending: BoolArray
    """(subsets, folds): the score must come from elsewhere. It includes the unsolved."""
    unsure_labels: BoolArray | None
    """(subsets, held-out rows): the rows whose label may be another, if only labels are read."""


def find_doubts(plan: Plan, solver: SubsetSolver, block: SubsetValues, folds: IntArray) -> Doubts:
    """Return the doubts about a block of values on these folds, and set unsolved values to 0."""
    test_sets = plan.request.folds.test_sets.select(folds)
    if solver.gives_squared_errors:
        test_sets = Segments.each_alone(len(folds))
    values, errors, unsure = block

    def by_fold(by_row: BoolArray) -> BoolArray:
        return test_sets.reduce(by_row.T, np.logical_or).T

    is_unsolved = ~np.isfinite(errors) | ~solver.fittable[folds]
    if not np.isfinite(values.sum()):
        is_unsolved |= by_fold(~np.isfinite(values.sum(axis=2)))
    if is_unsolved.any():
        values[test_sets.spread(is_unsolved.T).T] = 0.0

    if reads_only_labels(plan):
        if unsure is None:
            unsure = _lead(values) <= test_sets.spread(errors.T).T
        return Doubts(is_unsolved, is_unsolved | by_fold(unsure), unsure)
    is_pending = is_unsolved | (errors > solver.tolerance)
    if unsure is not None:
        is_pending |= by_fold(unsure)
    if any(measure.ranks for measure in plan.needs.measures.values()):
        is_pending |= _has_near_ties(values, errors, test_sets)
    return Doubts(is_unsolved, is_pending, None)


def _lead(values: FloatArray) -> FloatArray:
    """Return the least error in a row's scores that could change its label, (subsets, rows)."""
    if values.shape[2] == 1:
        return np.abs(values[..., 0])
    ordered = np.sort(values, axis=2)
    return (ordered[..., -1] - ordered[..., -2]) / 2


def _has_near_ties(values: FloatArray, errors: FloatArray, test_sets: Segments) -> BoolArray:
    """Return where two rows of a fold differ by no more than their errors, (subsets, folds).

    In a large fold some always do by chance, and swapping a pair moves no score to speak of. So
    only a gap that is unlikely to be chance counts.
    """
    has_near_tie = np.zeros(errors.shape, dtype=bool)
    scores = values[..., 0] if values.shape[2] == 1 else values[..., 1] - values[..., 0]
    for fold in np.flatnonzero(test_sets.sizes > 1):
        in_fold = scores[:, test_sets.starts[fold] : test_sets.starts[fold + 1]]
        gaps = np.diff(np.sort(in_fold, axis=1), axis=1)
        unlikely = max(_CHANCE_GAP / in_fold.shape[1] ** 2, _ROUNDING)
        widest = np.minimum(4 * errors[:, fold], unlikely)
        has_near_tie[:, fold] = ((gaps > 0) & (gaps <= widest[:, None])).any(axis=1)
    return has_near_tie
