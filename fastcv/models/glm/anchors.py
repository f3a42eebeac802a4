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
from fastcv.models.glm.base import fit_on_a_sample
from fastcv.models.glm.newton import MAX_ROUNDING_ERROR, fit_all_rows, hessian_rounding
from fastcv.models.glm.problem import GlmProblem
from fastcv.models.glm.routes import hessian_work
from fastcv.routes import Budget, Cost

# A guess is taken as the anchor if the mean of the folds' whitened gradients is shorter than this.
# The folds of a run mostly lie further from each other.
_MAX_DECREMENT = 0.3


class Run:
    """Some neighbouring folds, numbered from 0, on the rows that their windows cover.

    Attributes
    ----------
    folds : array of shape (folds,)
        Their numbers in the task, which increase.
    last : int
        The fold with the latest window.
    problem : GlmProblem
        The loss on those rows. Its weights include the mean of the folds' class weights, and its
        `factors` are relative to that.
    windows : Windows
        Counted from the first of those rows, which is row `first_row` of X.
    cuts : array of shape (pieces + 1,)
        The starts and stops of all windows, in order. They cut the rows into *pieces*.
    has_piece : array of shape (folds, pieces)
        Whether a fold trains on a piece.
    """

    def __init__(
        self, problem: GlmProblem, windows: Windows, folds: IntArray, penalties: FloatArray
    ) -> None:
        """`problem` and `windows` are the whole task's. `penalties` has the Λ of these `folds`."""
        starts = windows.starts[folds]
        stops = windows.stops[folds]
        self.folds = folds
        self.last = int(np.argmax(starts + stops))
        self.first_row = int(starts.min())
        self.windows = Windows(starts - self.first_row, stops - self.first_row)
        self.core = slice(int(self.windows.starts.max()), int(self.windows.stops.min()))
        self.cuts = np.union1d(starts, stops) - self.first_row
        self.has_piece = self.windows.starts[:, None] <= self.cuts[:-1]
        self.has_piece &= self.cuts[1:] <= self.windows.stops[:, None]
        self.penalties = penalties
        self.problem = problem.of_rows(slice(self.first_row, int(stops.max())))
        if problem.factors is not None:
            factors = problem.factors[folds]
            mean_factors = factors.mean(axis=0)
            weight = self.problem.weight * mean_factors[self.problem.strata]
            self.problem = replace(self.problem, weight=weight, factors=factors / mean_factors)

    def training_shares(self) -> FloatArray:
        """Return the share of the folds that train on each row of `problem`, (rows,)."""
        n_trained = self.has_piece.sum(axis=0)
        return np.repeat(n_trained / len(self.folds), np.diff(self.cuts))


@dataclass(frozen=True)
class Anchor:
    """The objective of each fold of a run, to second order about `coef`.

    Where folds have their own class weights, these terms have the mean of those.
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
    """Return an anchor near the optimum of the mean of the run's objectives, or None.

    That lies amid the folds' own optima. `problem` is on all rows of X.
    """
    if previous is not None:
        anchor = _expand(run, _step_from(problem, previous, run), budget)
        if anchor is not None and row_norms(anchor.gradients.mean(axis=0)) < _MAX_DECREMENT:
            return anchor
    mean_problem = replace(run.problem, weight=run.problem.weight * run.training_shares())
    fit = fit_all_rows(
        mean_problem,
        penalty=run.penalties.mean(axis=0),
        start=fit_on_a_sample(mean_problem, budget) if previous is None else previous.coef,
        max_decrement=_MAX_DECREMENT,
        budget=budget,
    )
    if fit is None:
        return None
    last_step = fit.whitener[0] @ (fit.gradient[0] @ fit.whitener[0])  # it takes no pass
    return _expand(run, fit.coefs[0] - last_step, budget)


def _step_from(problem: GlmProblem, previous: SolvedWindow, run: Run) -> FloatArray:
    """Return one Newton step from the previous optimum, on the mean of the run's objectives.

    It reads only the rows that gain or lose weight. The result may be NaN.
    """
    stop_row = run.first_row + run.problem.rows.n_rows
    first = min(run.first_row, previous.start)
    changes = np.zeros(max(stop_row, previous.stop) - first)
    changes[run.first_row - first : stop_row - first] = run.training_shares()
    changes[previous.start - first : previous.stop - first] -= 1
    changed = np.flatnonzero(changes)
    if len(changed) == 0:
        return previous.coef
    changes = changes[changed]
    on_changed = problem.of_rows(first + changed)
    on_changed = replace(on_changed, weight=on_changed.weight * np.abs(changes))
    gained_and_lost = Segments.of([np.flatnonzero(changes > 0), np.flatnonzero(changes < 0)])
    terms = on_changed.newton_terms(
        gained_and_lost, np.tile(previous.coef, (2, 1)), problem.factors_of(run.folds[[0, 0]])
    )

    penalty_change = run.penalties.mean(axis=0) - previous.penalty
    gradient = terms.gradient[0] - terms.gradient[1] + penalty_change * previous.coef
    hessian = previous.hessian + terms.hessian[0] - terms.hessian[1] + np.diag(penalty_change)
    (whitener,) = whiteners(hessian[None])
    return previous.coef - whitener @ (gradient @ whitener)


def _expand(run: Run, coef: FloatArray, budget: Budget) -> Anchor | None:
    """Return the anchor at `coef`, or None if the Hessian of the core is nearly singular there.

    Each piece is summed once. A fold's terms are those of its pieces added up, so nothing is
    subtracted and no digits are lost.
    """
    problem = run.problem
    n_rows = problem.rows.n_rows
    n_folds = len(run.folds)
    work = hessian_work(n_rows, problem.n_coefs, problem.penalty.n_predictors, n_folds)
    budget.spend(Cost.of_work(work))

    pieces = problem.newton_terms_at(Segments(indices(n_rows), run.cuts), coef)
    core_piece = np.searchsorted(run.cuts, run.core.start)
    core_hessian = (pieces.hessian[core_piece] + np.diag(run.penalties.min(axis=0)))[None]
    core_whitener = whiteners(core_hessian)
    (core_rounding,) = hessian_rounding(core_hessian, core_whitener)
    if not core_rounding < MAX_ROUNDING_ERROR:
        return None

    counts = run.has_piece.astype(np.float64)
    gradients = counts @ pieces.gradient + run.penalties * coef
    hessians = counts @ pieces.hessian.reshape(len(pieces.hessian), -1)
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
