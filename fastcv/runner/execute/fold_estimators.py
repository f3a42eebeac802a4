"""Gives each fold's fitted estimator, with its scores, after the engines have run.

A *cell* is one candidate on one fold, numbered candidate × the number of folds + fold. A cell's
estimator is got in the first of these ways that applies:

1. It is a copy of one estimator, with the fold's coefficients and scaler's moments put in.
2. scikit-learn fits its steps, and its model is filled in from the engine's coefficients.
3. It is refitted.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from enum import IntEnum
from functools import partial
from itertools import starmap
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from sklearn.base import BaseEstimator

from fastcv.arrays import IntArray, split_evenly
from fastcv.blocks import batch_sizes
from fastcv.models.contract import Status
from fastcv.models.filling import Solution, blank_attributes
from fastcv.preprocessing.pipelines import steps_of
from fastcv.preprocessing.precision import widen_for_converged_refit
from fastcv.runner.execute.copies import copies_of, score_copy
from fastcv.runner.execute.coverage import REFITTED, Coverage
from fastcv.runner.execute.jobs import fit_of, refit
from fastcv.runner.execute.parallel import in_parallel
from fastcv.runner.execute.refit import Refitted, fit_fold
from fastcv.runner.plan.building import differs_only_in_numbers
from fastcv.runner.plan.needs import Needs
from fastcv.runner.plan.plan import Plan


class _Way(IntEnum):
    """What is left to do for a cell."""

    NOTHING = 0
    COPY = 1
    FIT = 2
    """The engine has solved it, and its estimator is filled in or refitted."""
    RESCUE = 3
    """No engine has solved it, so its refit gives the responses too."""


class FoldEstimators:
    """Makes the estimators of any cells of a plan that has been executed."""

    def __init__(self, plan: Plan, coverage: Coverage) -> None:
        assert coverage.solutions is not None
        self._plan = plan
        self._coverage = coverage
        self._solutions = coverage.solutions
        self._n_folds = len(plan.request.folds)
        self._is_solved = coverage.status == int(Status.SOLVED)
        self.has_solution = self._is_solved & (self._solutions.batch_of >= 0)
        """(candidates, folds): where the estimator is built, and not refitted."""
        self._blank_attributes: dict[int, Mapping[str, Any]] = {}
        self._originals: dict[int, BaseEstimator] = {}
        self._ways = self._choose_ways()

    def results(self, cells: IntArray, needs: Needs) -> Iterator[Refitted]:
        """Yield what `needs` asks of these cells' estimators, in the order of the cells.

        That is the order in which scikit-learn calls a user's scorer, which may keep notes.
        """
        ways = self._ways.ravel()[cells]
        for run in np.split(cells, np.flatnonzero(np.diff(ways)) + 1):
            way = self._ways.flat[run[0]]
            if way == _Way.RESCUE:
                yield from self._fit(run, needs)
            elif way != _Way.NOTHING:
                make = self._copy if way == _Way.COPY else self._fit
                for result in make(run, needs.of_estimators):
                    result.is_beside_engine = True
                    yield result

    def _choose_ways(self) -> IntArray:
        """Return the `_Way` of each cell, (candidates, folds)."""
        request = self._plan.request
        ways = np.where(self._is_solved, _Way.FIT, _Way.RESCUE)
        ways[self._coverage.status == REFITTED] = _Way.NOTHING
        for group in self._plan.groups:
            has_solution = self.has_solution[group.candidates]
            if not (has_solution.any() and differs_only_in_numbers(group.recipe)):
                continue
            if widen_for_converged_refit(request.candidate(group.candidates[0]), request.X):
                ways[group.candidates] = np.where(has_solution, _Way.COPY, ways[group.candidates])
        return ways

    def _fit(self, cells: IntArray, needs: Needs) -> Iterator[Refitted]:
        """Fit these cells through scikit-learn, with the engine's solution where there is one."""
        coverage = self._coverage
        plan = replace(self._plan, solution_of=self._solution)
        work = partial(fit_fold, needs, plan.request.options.error_score)
        reason = coverage.reason or coverage.why_rescued or "each fold's estimator is needed"
        return refit(plan, cells, coverage.to_convergence, work, reason)

    def _solution(self, candidate: int, fold: int) -> Solution | None:
        """Return the engine's solution of a cell, or None if it has to be refitted."""
        if not self.has_solution[candidate, fold]:
            return None
        fits, candidate_position, fold_position = self._solutions.find(candidate, fold)
        with np.errstate(all="ignore"):
            slopes, is_used, values = fits.on_training_rows(candidate_position, fold_position)
        return Solution(slopes, is_used, values, self._blank_attributes_of(candidate))

    def _blank_attributes_of(self, candidate: int) -> Mapping[str, Any]:
        """Return the attributes that the candidate's model learns. A group has the same ones."""
        group = self._plan.group_of(candidate)
        first = group.candidates[0]
        if first not in self._blank_attributes:
            y_like = group.target.classes
            if y_like is None:
                y_like = group.target.as_given(np.ones_like(group.target.values[:1]))
            model = steps_of(self._plan.request.candidate(first))[-1]
            self._blank_attributes[first] = blank_attributes(model, y_like)
        return self._blank_attributes[first]

    def _copy(self, cells: IntArray, needs: Needs) -> Iterator[Refitted]:
        """Make these cells' estimators as copies, and score them."""
        request = self._plan.request
        folds = request.folds
        copies = self._copies(cells)
        if not needs.measures:
            return copies
        error_score = request.options.error_score

        def arguments_of(result: Refitted) -> tuple[Any, ...]:
            train = folds.train(result.fold) if needs.training else None
            test = folds.test_sets[result.fold]
            return result, needs, error_score, request.X, request.y, folds.n_rows, train, test

        calls = map(arguments_of, copies)
        if effective_n_jobs(request.options.n_jobs) == 1:  # joblib would add a tenth to the time
            return starmap(score_copy, calls)
        return iter(in_parallel(score_copy, calls, n_jobs=request.options.n_jobs))

    def _copies(self, cells: IntArray) -> Iterator[Refitted]:
        """Yield a result with the estimator of each cell, a few cells of one batch at a time."""
        source = np.column_stack([cells // self._n_folds, self._solutions.batch_of.flat[cells]])
        for run in np.split(cells, np.flatnonzero(np.diff(source, axis=0).any(axis=1)) + 1):
            candidate, first_fold = divmod(int(run[0]), self._n_folds)
            original = self._original(candidate, first_fold)
            fits, candidate_position, _ = self._solutions.find(candidate, first_fold)
            folds_at_a_time = batch_sizes.SHARED_CACHE_ENTRIES // fits.on_matrix.values[0, 0].size
            for folds in split_evenly(run % self._n_folds, folds_at_a_time):
                positions = self._solutions.positions[candidate, folds, 1]
                estimators = copies_of(original, fits, candidate_position, positions)
                for fold, estimator in zip(folds.tolist(), estimators, strict=True):
                    yield Refitted(candidate, fold, estimator=estimator)

    def _original(self, candidate: int, fold: int) -> BaseEstimator:
        """Return the estimator of which the candidate's others are copies, made on this fold."""
        if candidate not in self._originals:
            request = self._plan.request
            plan = replace(self._plan, solution_of=self._solution)
            fit = fit_of(plan, candidate, fold, to_convergence=True, reason="")
            fit = replace(fit, X=request.X, y=request.y)
            self._originals[candidate] = fit_fold(Needs(estimators=True), "raise", fit).estimator
        return self._originals[candidate]
