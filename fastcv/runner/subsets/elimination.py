"""Recursive elimination on one fold: fit, drop the least important columns, and fit again.

A *step* is one fit, and `sizes` has the number of columns at each. The family's solver starts a
step where the last one ended. scikit-learn refits it if the solver can't vouch for which columns
are to go.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from operator import attrgetter
from threading import Lock
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone

from fastcv.arrays import BoolArray, FloatArray, IntArray, indices
from fastcv.compat.versions import ELIMINATION_SORTS_STABLY
from fastcv.models.subset_contract import SubsetFit, SubsetSolver, SubsetValues
from fastcv.preprocessing.precision import remove_widening
from fastcv.runner.execute.refit import Fit, Refitted, fit_fold
from fastcv.runner.plan.needs import Needs
from fastcv.runner.plan.request import take_columns
from fastcv.tables import take_rows

# How far a converged fit's slopes may be from the optimum's, as a part of the largest.
_ORACLE_ERROR = 1e-9


def elimination_sizes(n_columns: int, n_fewest: int, step: float) -> IntArray:
    """Return the number of columns at each step. A `step` under 1 is a part of all columns."""
    n_dropped = int(max(1, step * n_columns)) if 0 < step < 1 else int(step)
    return np.array([*range(n_columns, n_fewest, -n_dropped), n_fewest])


@dataclass
class FoldPath:
    """What the steps of one fold gave."""

    last_steps: IntArray
    """(columns,): the last step that has each column."""
    solved: dict[int, SubsetValues] = field(default_factory=dict)
    """The solver's held-out values, by step."""
    refits: dict[int, Refitted] = field(default_factory=dict)

    def columns_at(self, step: int) -> IntArray:
        return np.flatnonzero(self.last_steps >= step)

    def rankings_at(self, steps: IntArray) -> IntArray:
        """Return scikit-learn's `ranking_` as it is at each of these steps, (steps, columns)."""
        return 1 + np.maximum(steps[:, None] - self.last_steps, 0)


@dataclass(frozen=True)
class Elimination:
    """The steps to take on any fold. It pickles, so that a worker can take them."""

    sizes: IntArray
    importance_getter: str | Callable[[BaseEstimator], Any]
    needs: Needs
    """The scores that a refit is to give."""
    verbose: int
    has_optimum: bool
    """If not, a step that the solver can't take is fitted as given."""

    @property
    def may_move(self) -> bool:
        """Whether the steps print nothing and call no function of the user's."""
        return not self.verbose and isinstance(self.importance_getter, str)

    def run(
        self,
        fit: Fit,
        X: Any,
        y: Any,
        solver: SubsetSolver | None = None,
        is_for_solver: BoolArray | None = None,
        on_step: Callable[[], None] | None = None,
        turn_to_refit: Lock | None = None,
    ) -> FoldPath:
        """Take the steps on the fold of `fit`, and those that `is_for_solver` by the solver."""
        rows = FoldRefits(self, fit, X, y)
        path = FoldPath(np.full(self.sizes[0], len(self.sizes) - 1))
        columns = indices(self.sizes[0])
        start = None
        for step, n_dropped in enumerate([*-np.diff(self.sizes), 0]):
            if self.verbose > 0 and n_dropped:
                print(f"Fitting estimator with {len(columns)} features.")
            solved = None
            if solver is not None and is_for_solver is not None and is_for_solver[step]:
                solved = _solve(solver, columns, fit.fold, start)
            start = None if solved is None else solved.start
            importances: Any = None
            if solved is not None:
                path.solved[step] = solved.held_out
                importances = _clear_importances(solved, n_dropped, rows, columns)
            if importances is None and (n_dropped or self.needs.measures):
                converges = self.has_optimum or solved is not None
                with turn_to_refit or nullcontext():
                    refit, estimator = rows.refit(columns, converges=converges)
                path.refits[step] = refit
                if n_dropped:
                    importances = _importances_of(estimator, self.importance_getter)
            if n_dropped:
                dropped = np.argsort(importances, stable=ELIMINATION_SORTS_STABLY)[:n_dropped]
                path.last_steps[columns[dropped]] = step
                columns = np.delete(columns, dropped)
                start = None if start is None else np.delete(start, dropped, axis=1)
            if on_step is not None:
                on_step()
        return path


class FoldRefits:
    """Has scikit-learn fit any columns of one fold."""

    def __init__(self, elimination: Elimination, fit: Fit, X: Any, y: Any) -> None:
        self._needs = elimination.needs
        self._fit = replace(fit, y=y)
        self._X = X
        self._parts: list[Any] = []

    def parts(self, columns: IntArray) -> list[Any]:
        """Return these columns of the training rows and of the held-out ones."""
        if not self._parts:
            self._parts = [take_rows(self._X, rows) for rows in (self._fit.train, self._fit.test)]
            if sparse.issparse(self._X):
                self._parts[0] = self._parts[0].tocsc()
        return [take_columns(part, columns) for part in self._parts]

    def refit(self, columns: IntArray, *, converges: bool) -> tuple[Refitted, BaseEstimator]:
        """Return the scores and the fitted estimator. Any error is raised, as in scikit-learn."""
        fit = self._fit
        choice = fit.choice if converges else replace(fit.choice, converged=None)
        fit = replace(fit, estimator=clone(fit.estimator), choice=choice, parts=self.parts(columns))
        result = fit_fold(self._needs, "raise", fit)
        remove_widening(fit.estimator)
        return result, fit.estimator


def _solve(
    solver: SubsetSolver, columns: IntArray, fold: int, start: FloatArray | None
) -> SubsetFit | None:
    """Return the solver's fit of these columns, or None if it is not within the tolerance."""
    if not solver.fittable[fold]:
        return None
    fit = solver.fit_fold(columns, fold, start)
    is_accurate = fit.held_out.errors[0, 0] <= solver.tolerance
    return fit if is_accurate and np.isfinite(fit.slopes).all() else None


def _clear_importances(
    fit: SubsetFit, n_dropped: int, rows: FoldRefits, columns: IntArray
) -> FloatArray | None:
    """Return the columns' importances, or None if rounding could change which are the least."""
    importances = np.square(fit.slopes).sum(axis=0)
    if n_dropped == 0:
        return importances
    lengths = np.sqrt(importances)
    error = np.sqrt(len(fit.slopes)) * fit.slope_error + _ORACLE_ERROR * lengths.max()
    last_dropped, first_kept = np.sort(lengths)[n_dropped - 1 : n_dropped + 1]
    if first_kept - last_dropped > 2 * error:
        return importances
    # Any solver gives a column of zeros a slope of exactly 0, so their order decides among them.
    tied = np.flatnonzero(lengths <= first_kept + 2 * error)
    if ELIMINATION_SORTS_STABLY and not lengths[tied].any():
        training_part, _ = rows.parts(columns[tied])
        if not np.asarray(training_part).any():
            return importances
    return None


def _importances_of(estimator: BaseEstimator, getter: str | Callable[[BaseEstimator], Any]) -> Any:
    """Return a fitted estimator's squared importance of each column, summed over its outputs."""
    if callable(getter):
        importances = getter(estimator)
    elif getter != "auto":
        importances = attrgetter(getter)(estimator)
    elif hasattr(estimator, "coef_"):
        importances = estimator.coef_
    elif hasattr(estimator, "feature_importances_"):
        importances = estimator.feature_importances_
    else:
        raise ValueError(
            "when `importance_getter=='auto'`, the underlying estimator "
            f"{type(estimator).__name__} should have `coef_` or `feature_importances_` attribute. "
            "For a pipeline, name its last step's, as in "
            "importance_getter='named_steps.ridge.coef_'. SequentialFeatureSelector needs neither."
        )
    if sparse.issparse(importances):
        importances = importances.toarray()
    squares = np.square(np.asarray(importances))
    return squares if squares.ndim == 1 else squares.sum(axis=0)
