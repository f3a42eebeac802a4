"""Solves the folds of a backtest, whose windows are consecutive rows, from their neighbours.

The folds are cut into *runs* of neighbours. Each run has an *anchor*, a point near its optima that
is guessed from the run before, and its folds descend together from there. Each thread takes a
*chain* of consecutive runs. Any fold that is not proved close to its optimum is left to the
cascade. docs/methods/warm-starts.md has the mathematics.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from fastcv.arrays import FloatArray, IntArray
from fastcv.fold_stats.linear import Coefficients
from fastcv.folds.windows import Windows
from fastcv.models.contract import Status, Task
from fastcv.models.glm import path
from fastcv.models.glm.anchors import Run, SolvedWindow, find_anchor
from fastcv.models.glm.objective import GlmObjective, Strength
from fastcv.models.glm.outcome import GlmOutcome
from fastcv.models.glm.problem import GlmProblem
from fastcv.models.glm.routes import gradient_work
from fastcv.models.glm.run_descent import RunDescent
from fastcv.models.glm.runs import cut_into_runs, in_order

# A chain's first anchor is fitted from zero. That is repaid if one pass for all of the chain's
# folds has this many multiply-adds, which take about a millisecond.
_MIN_CHAIN_WORK = 4e7
# What a fold costs whatever its window, in rows of a window that cost as much.
_FOLD_ROWS = 3000


def solve_path(
    task: Task, objective: GlmObjective, strengths: Sequence[Strength]
) -> Iterator[GlmOutcome]:
    """Yield all folds for each strength in turn.

    Raises `NoBase` if some fold needs the cascade, and the fit on all rows has no provable optimum.
    """
    folds = task.folds
    windows = folds.windows
    assert windows is not None
    ordered = in_order(windows, np.flatnonzero(objective.fittable))
    wants_leverage = task.wants_leverage and objective.base_is_full_fit and len(strengths) == 1
    task = replace(task, wants_leverage=wants_leverage)
    centre = None
    for strength in strengths:
        problem = objective.problem(task.rows, strength, centre)
        centre = problem.centre
        outcome = GlmOutcome.unsolved(folds, objective.n_predictors)
        coefs = np.zeros((len(folds), problem.n_coefs))
        solve_chain = partial(_solve_chain, task, problem, windows, outcome, coefs)
        for _ in task.rows.workers.map_nested(solve_chain, _chains(problem, windows, ordered)):
            pass
        if task.wants_coefficients:
            coefficients = Coefficients.of(centre, problem.by_predictor(coefs)[None])
            outcome = replace(outcome, coefficients=coefficients)
        yield _finish_by_cascade(task, objective, strength, outcome)


def _chains(problem: GlmProblem, windows: Windows, ordered: IntArray) -> list[IntArray]:
    """Cut the folds into a chain for each thread that is worth using, with about equal work."""
    if len(ordered) == 0:
        return []
    sizes = windows.sizes[ordered]
    work = gradient_work(int(sizes.sum()), problem.n_coefs, problem.penalty.n_predictors)
    n_chains = max(1, min(problem.rows.workers.n_threads, int(work / _MIN_CHAIN_WORK)))
    rows_so_far = np.cumsum(sizes + _FOLD_ROWS)
    shares = np.arange(1, n_chains) / n_chains
    chains = np.split(ordered, np.searchsorted(rows_so_far, shares * rows_so_far[-1]))
    return [chain for chain in chains if len(chain)]


def _solve_chain(
    task: Task,
    problem: GlmProblem,
    windows: Windows,
    outcome: GlmOutcome,
    coefs: FloatArray,
    chain: IntArray,
) -> None:
    """Solve a chain's runs one after another, and fill in `outcome` and `coefs` for their folds."""
    previous = None
    by_number = np.sort(chain)
    penalties = problem.penalty.of_folds(by_number)
    for folds in cut_into_runs(windows, chain, problem.n_coefs):
        run = Run(problem, windows, folds, penalties[np.searchsorted(by_number, folds)])
        anchor = find_anchor(problem, run, previous, task.budget)
        previous = None
        if anchor is None:
            continue
        solution = RunDescent(task, problem, run, anchor).solve()
        coefs[folds] = solution.coefs
        outcome.predictors[task.folds.test_sets.positions(folds)] = solution.predictors
        outcome.risk[folds] = solution.risk
        outcome.status[folds[solution.is_proved]] = Status.SOLVED
        task.progress.advance(int(np.count_nonzero(solution.is_proved)))
        if solution.is_proved[run.last]:
            previous = SolvedWindow(
                coef=solution.coefs[run.last],
                hessian=anchor.hessians[run.last].copy(),
                penalty=run.penalties[run.last],
                start=int(windows.starts[folds[run.last]]),
                stop=int(windows.stops[folds[run.last]]),
            )


def _finish_by_cascade(
    task: Task, objective: GlmObjective, strength: Strength, outcome: GlmOutcome
) -> GlmOutcome:
    """Return the outcome with its unproved folds solved by the cascade, and leverages if wanted.

    The cascade has the fit on all rows. It gives each fold Newton's method on its own rows, and
    knows what to do without a penalty where columns are redundant or classes are separable.
    """
    is_left = objective.fittable & (outcome.status != Status.SOLVED)
    if not is_left.any() and not task.wants_leverage:
        return outcome
    (by_cascade,) = path.solve_path(task, replace(objective, fittable=is_left), [strength])
    row_is_left = task.folds.test_sets.spread(is_left)
    outcome.predictors[row_is_left] = by_cascade.predictors[row_is_left]
    outcome.status[is_left] = by_cascade.status[is_left]
    outcome.risk[is_left] = by_cascade.risk[is_left]
    coefficients = by_cascade.coefficients
    if coefficients is not None and outcome.coefficients is not None:
        coefficients.values[0, ~is_left] = outcome.coefficients.values[0, ~is_left]
    return replace(
        outcome, coefficients=coefficients, fitted=by_cascade.fitted, leverage=by_cascade.leverage
    )
