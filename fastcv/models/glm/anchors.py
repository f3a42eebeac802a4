"""Expands the objectives of a run of neighbouring windows about one point, the run's *anchor*.

The *core* is the rows that all windows of the run share, and the *fringe* is their other rows. The
anchor need only be near the folds' optima: it sets the speed, and the proofs hold wherever it is.
A *whitener* of a Hessian H is a W with WWᵀ = H⁻¹, and Λ is a fold's diagonal penalty.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fastcv.arrays import BoolArray, FloatArray, IntArray, Segments, indices, row_norms
from fastcv.fold_stats.linear import whiteners
from fastcv.folds.windows import Windows
from fastcv.models.glm.newton import MAX_ROUNDING_ERROR, fit_all_rows, hessian_rounding
from fastcv.models.glm.problem import GlmProblem
from fastcv.models.glm.routes import hessian_work
from fastcv.routes import Budget, Cost

# A guess is taken as the anchor if the middle fold's whitened gradient is shorter than this there.
# The other folds of a run mostly lie further off.
_MAX_DECREMENT = 0.3


class Run:
    """Some neighbouring folds, numbered from 0, on the rows that their windows cover.

    Attributes
    ----------
    folds : array of shape (folds,)
        Their numbers in the task, which increase.
    middle, last : int
        The folds whose windows are in the middle and at the end.
    problem : GlmProblem
        The loss on those rows. Its weights include the class weights of the middle fold, and its
        `factors` are relative to those.
    windows : Windows
        Counted from the first of those rows, which is row `first_row` of X.
    """

    def __init__(
        self, problem: GlmProblem, windows: Windows, folds: IntArray, penalties: FloatArray
    ) -> None:
        """`problem` and `windows` are the whole task's. `penalties` has the Λ of these `folds`."""
        starts = windows.starts[folds]
        stops = windows.stops[folds]
        self.folds = folds
        by_time = np.argsort(starts + stops, kind="stable")
        self.middle = int(by_time[len(folds) // 2])
        self.last = int(by_time[-1])
        self.first_row = int(starts.min())
        self.windows = Windows(starts - self.first_row, stops - self.first_row)
        self.core = slice(int(self.windows.starts.max()), int(self.windows.stops.min()))
        self.penalties = penalties
        self.problem = problem.of_rows(slice(self.first_row, int(stops.max())))
        if problem.factors is not None:
            factors = problem.factors[folds]
            weight = self.problem.weight * factors[self.middle, self.problem.strata]
            self.problem = replace(
                self.problem, weight=weight, factors=factors / factors[self.middle]
            )

    @property
    def middle_window(self) -> slice:
        """The rows of `problem` that the middle fold trains on."""
        return slice(int(self.windows.starts[self.middle]), int(self.windows.stops[self.middle]))


@dataclass(frozen=True)
class Anchor:
    """The objective of each fold of a run, to second order about `coef`.

    Where folds have their own class weights, these terms have the middle fold's.
    """

    coef: FloatArray
    gradients: FloatArray
    """(folds, coefficients), whitened by each fold's own Hessian."""
    hessians: FloatArray
    """(folds, coefficients, coefficients), with each fold's own Λ."""
    whiteners: FloatArray
    rounding_errors: FloatArray
    """(folds,): the relative error of each Hessian."""
    core_whitener: FloatArray
    """That of a Hessian which is below every fold's: the core's, with the least of their Λ. A row's
    length under it therefore bounds its length under any fold's whitener."""

    @property
    def is_usable(self) -> BoolArray:
        """(folds,): whether a fold's Hessian is accurate enough to support a proof."""
        return self.rounding_errors < MAX_ROUNDING_ERROR


class SolvedWindow(NamedTuple):
    """The last fold of a run, from which the next run's anchor is guessed."""

    coef: FloatArray
    hessian: FloatArray
    penalty: FloatArray
    start: int
    stop: int


def find_anchor(
    problem: GlmProblem, run: Run, previous: SolvedWindow | None, budget: Budget
) -> Anchor | None:
    """Return an anchor near the optimum of the run's middle fold, or None if none is found.

    `problem` is on all rows of X.
    """
    start = np.zeros(problem.n_coefs)
    if previous is not None:
        anchor = _expand(run, _step_from(problem, previous, run), budget)
        if anchor is not None and row_norms(anchor.gradients[run.middle]) < _MAX_DECREMENT:
            return anchor
        start = previous.coef
    fit = fit_all_rows(
        run.problem.of_rows(run.middle_window),
        penalty=run.penalties[run.middle],
        start=start,
        max_decrement=_MAX_DECREMENT,
        budget=budget,
    )
    return None if fit is None else _expand(run, fit.coefs[0], budget)


def _step_from(problem: GlmProblem, previous: SolvedWindow, run: Run) -> FloatArray:
    """Return one Newton step from the previous optimum, for the run's middle fold.

    It reads only the rows that the window gains and loses. The result may be NaN.
    """
    start = run.first_row + run.middle_window.start
    stop = run.first_row + run.middle_window.stop
    moves = [(start, previous.start), (previous.stop, stop)]
    changed_rows = Segments.of([np.arange(min(ends), max(ends)) for ends in moves])
    if len(changed_rows.rows) == 0:
        return previous.coef
    signs = np.sign([end - beginning for beginning, end in moves])
    terms = problem.newton_terms(
        changed_rows, np.tile(previous.coef, (2, 1)), problem.factors_of(run.folds[[0, 0]])
    )
    penalty_change = run.penalties[run.middle] - previous.penalty
    gradient = signs @ terms.gradient + penalty_change * previous.coef
    hessian = previous.hessian + np.einsum("l,lab->ab", signs, terms.hessian)
    (whitener,) = whiteners((hessian + np.diag(penalty_change))[None])
    return previous.coef - whitener @ (gradient @ whitener)


def _expand(run: Run, coef: FloatArray, budget: Budget) -> Anchor | None:
    """Return the anchor at `coef`, or None if the Hessian of the core is nearly singular there.

    The rows are cut into pieces at both ends of every window, and each is summed once. A fold's
    terms are those of its pieces added up, so nothing is subtracted and no digits are lost.
    """
    problem = run.problem
    windows = run.windows
    n_rows = problem.rows.n_rows
    n_folds = len(run.folds)
    work = hessian_work(n_rows, problem.n_coefs, problem.penalty.n_predictors, n_folds)
    budget.spend(Cost.of_work(work))

    cuts = np.union1d(windows.starts, windows.stops)
    pieces = problem.newton_terms_at(Segments(indices(n_rows), cuts), coef)
    core_piece = np.searchsorted(cuts, run.core.start)
    core_hessian = (pieces.hessian[core_piece] + np.diag(run.penalties.min(axis=0)))[None]
    core_whitener = whiteners(core_hessian)
    (core_rounding,) = hessian_rounding(core_hessian, core_whitener)
    if not core_rounding < MAX_ROUNDING_ERROR:
        return None

    has_piece = (windows.starts[:, None] <= cuts[:-1]) & (cuts[1:] <= windows.stops[:, None])
    counts = has_piece.astype(np.float64)
    gradients = counts @ pieces.gradient + run.penalties * coef
    hessians = counts @ pieces.hessian.reshape(len(cuts) - 1, -1)
    hessians = hessians.reshape(n_folds, len(coef), len(coef))
    np.einsum("fkk->fk", hessians)[:] += run.penalties
    fold_whiteners = whiteners(hessians)
    return Anchor(
        coef=coef,
        gradients=(gradients[:, None] @ fold_whiteners)[:, 0],
        hessians=hessians,
        whiteners=fold_whiteners,
        rounding_errors=hessian_rounding(hessians, fold_whiteners),
        # Each of the two Hessians that are compared may be off by that much rounding.
        core_whitener=core_whitener[0] * (1 + 2 * MAX_ROUNDING_ERROR),
    )
