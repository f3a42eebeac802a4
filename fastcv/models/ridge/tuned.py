"""Reads `RidgeCV` and `RidgeClassifierCV`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from sklearn.base import BaseEstimator

from fastcv.errors import Declined
from fastcv.models.contract import Batch, Task, Workload
from fastcv.models.family import Feature, Job, Model
from fastcv.models.inner_search import (
    InnerSearch,
    check_scoring,
    count_inner_folds,
    mean_over_folds,
    solve_chosen,
)
from fastcv.models.ridge.routes import decomposition_work, direct_cost
from fastcv.models.ridge.spec import Ridge
from fastcv.preprocessing.parameters import check_parameters, kind_of
from fastcv.routes import Cost

_UNDERSTOOD = {"alphas", "fit_intercept", "scoring", "cv", "gcv_mode", "class_weight"}
# Scores within this part of each other may be in either order, given the engine's tolerance.
_SCORE_MARGIN = 1e-11

# These were fitted to CPU times. Work is in multiply-adds at the speed of BLAS.
# The elementwise work on each held-out residual of each alpha.
_WORK_PER_RESIDUAL = 100
# On tall data scikit-learn takes this many times as long as the engine to choose an alpha.
_TALL_REFIT_FACTOR = 3
# The Python work of splitting one fold's training rows, where there is a `cv`.
_SECONDS_PER_SPLIT = 5e-4
# The Python work of choosing alphas and then running the ridge engine, however few the folds.
_SET_UP_SECONDS = 3e-3


@dataclass(frozen=True)
class TunedRidge(Model):
    """Ridge regression, with the alpha that does best on each fold's own training rows."""

    engine = "ridge"
    title = "RidgeCV"
    kinds = ("sklearn.RidgeCV", "sklearn.RidgeClassifierCV")
    compile_seconds = Ridge.compile_seconds

    candidates: tuple[Ridge, ...] = (Ridge(),)
    search: InnerSearch | None = None
    """The search on the estimator's `cv`. None if it has none, and tunes by leave-one-out."""
    scoring: str | None = None
    """The metric of all leave-one-out predictions taken together. None for squared error."""

    @classmethod
    def read(cls, estimator: BaseEstimator) -> TunedRidge:
        """Return the estimator as plain data, or raise `Declined` if the engine can't fit it."""
        check_parameters(estimator, _UNDERSTOOD)
        candidates = _read_candidates(estimator)
        classifies = kind_of(estimator) == "sklearn.RidgeClassifierCV"
        scoring = estimator.scoring
        if estimator.cv is None:
            if classifies and scoring is not None:
                raise Declined("RidgeClassifierCV is fast with a scoring only if it has a cv too")
            if not scoring:
                return cls(candidates)
            return cls(candidates, scoring=check_scoring(scoring))
        if candidates[0].class_weight or np.ndim(estimator.alphas) == 0:
            raise Declined("with a cv, the model is fast on a list of alphas and no class weights")
        default_scoring = "accuracy" if classifies else "r2"
        search = InnerSearch(
            cv=estimator.cv,
            scoring=check_scoring(scoring or default_scoring),
            margin=_SCORE_MARGIN,
            total=mean_over_folds,
        )
        return cls(candidates, search=search)

    def obstacle(self, job: Job) -> Feature | str | None:
        """Return a feature of the job that the engine lacks, or None."""
        handled = [Feature.MAPS, Feature.SPARSE_CODES]
        if self.search is None and self.scoring is None:
            handled.append(Feature.WEIGHTS)
        return job.beyond(*handled)

    def solve(self, task: Task[TunedRidge]) -> Iterator[Batch]:
        """Choose each fold's alpha, and return the batches of ridge regression with those."""
        from fastcv.models.ridge.generalised import choose_by_leave_one_out

        if task.n_classes == 1:
            raise Declined("y has only one class")
        if self.search:
            choices = self.search.choose(task, self.candidates)
        else:
            choices = choose_by_leave_one_out(task, self.candidates, self.scoring)
        return solve_chosen(task, self.candidates, choices)

    def engine_cost(self, workload: Workload) -> Cost:
        """Estimate the cost of choosing an alpha in every fold, and of the fits with those."""
        choosing = self._choice_cost(workload)
        if self.search:
            choosing += Cost(_SECONDS_PER_SPLIT)
        chosen = replace(workload, models=self.candidates[:1])
        if workload.n_source_columns is not None:  # a map, like a scaler, changes the kernel matrix
            chosen = replace(chosen, has_scaler=True)
        fitting = direct_cost(chosen)
        return Cost(_SET_UP_SECONDS) + choosing.repeated(workload.n_fits) + fitting

    def refit_cost(self, workload: Workload) -> Cost:
        """Estimate the cost of one fit. With a `cv`, scikit-learn fits each inner fold anew."""
        if self.search:
            n_inner_fits = count_inner_folds(self.search.cv) * len(self.candidates)
            return super().refit_cost(workload).repeated(n_inner_fits)
        if self.candidates[0].is_wide(workload.n_rows, workload.n_columns):
            return self._choice_cost(workload)
        return self._choice_cost(workload).repeated(_TALL_REFIT_FACTOR)

    def _choice_cost(self, workload: Workload) -> Cost:
        """Estimate the decompositions of one fold's training rows, and the scores of its alphas."""
        n_decompositions = count_inner_folds(self.search.cv) if self.search else 1
        work = n_decompositions * decomposition_work(workload)
        entries = 3 * workload.n_rows * workload.n_columns
        return Cost.of_work(work, entries=entries) + self._scoring_cost(workload)

    def _scoring_cost(self, workload: Workload) -> Cost:
        """Estimate the cost of every alpha's inner residuals on one fold's training rows."""
        n_outputs = max(workload.n_targets, workload.n_classes - 1)
        n_residuals = workload.n_rows * len(self.candidates) * n_outputs
        order = min(workload.n_rows, workload.n_columns)
        return Cost.of_work(n_residuals * (2 * order + _WORK_PER_RESIDUAL), entries=3 * n_residuals)

    @property
    def flattens_one_target(self) -> bool:
        return True


def _read_candidates(estimator: BaseEstimator) -> tuple[Ridge, ...]:
    """Return a `Ridge` for each of the estimator's distinct alphas, in their order."""
    alphas = np.atleast_1d(estimator.alphas)
    are_numbers = alphas.ndim == 1 and len(alphas) > 0 and alphas.dtype.kind in "iuf"
    if not (are_numbers and np.isfinite(alphas).all() and (alphas > 0).all()):
        raise Declined("alphas is fast as a list of positive numbers")
    class_weight = getattr(estimator, "class_weight", None) or None
    return tuple(
        Ridge(alpha=alpha, intercept=estimator.fit_intercept, class_weight=class_weight)
        for alpha in dict.fromkeys(map(float, alphas))
    )
