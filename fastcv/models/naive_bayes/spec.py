"""Reads `GaussianNB`, and says what its engine can do and what that costs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator

from fastcv.errors import Declined
from fastcv.models.contract import Batch, Task, Workload
from fastcv.models.family import AS_A_PENALTY, Feature, Job, Model
from fastcv.models.subset_contract import SubsetSolver, SubsetWorkload
from fastcv.models.subsets.costs import column_sums_cost
from fastcv.preprocessing.parameters import check_parameters
from fastcv.routes import Cost

# Measured seconds for one entry of X: in a refit, and in one pass of the engine.
_FIT_SECONDS = 15e-9
_PASS_SECONDS = 9e-9
# For a held-out entry and a class, in scikit-learn's scores and in the engine's.
_REFIT_SCORE_SECONDS = 2e-9
_SCORE_SECONDS = 3e-10
# For each of a fold's means, with its variance and their logarithm.
_MOMENT_SECONDS = 3e-8


@dataclass(frozen=True)
class GaussianBayes(Model):
    """A classifier that takes the columns for independent Gaussians within each class."""

    engine = "naive_bayes"
    title = "naive Bayes"
    kinds = ("sklearn.GaussianNB",)
    path = ("var_smoothing",)

    var_smoothing: float = 1e-9
    priors: tuple[float, ...] | None = None

    @classmethod
    def read(cls, estimator: BaseEstimator) -> GaussianBayes:
        """Return the estimator as plain data, or raise `Declined`."""
        check_parameters(estimator, {"var_smoothing", "priors"})
        priors = None
        if estimator.priors is not None:
            priors = tuple(map(float, estimator.priors))
            if not (min(priors) > 0 and np.isclose(sum(priors), 1)):
                raise Declined("the naive Bayes engine needs positive priors that add up to 1")
        return cls(var_smoothing=float(estimator.var_smoothing), priors=priors)

    def obstacle(self, job: Job) -> Feature | str | None:
        """Return why the engine can't take the job, or None if it can."""
        if self.priors is not None and len(self.priors) != job.n_classes:
            return "priors does not have one number for each class"
        return job.beyond(*AS_A_PENALTY, Feature.MAPS)

    def refit_cost(self, workload: Workload) -> Cost:
        """Estimate one fit on a copy of X, and the scores of one fold."""
        fit = Cost(seconds=_FIT_SECONDS * workload.n_entries, bytes=16 * workload.n_entries)
        return fit + Cost(_REFIT_SCORE_SECONDS * _count_distance_terms(workload))

    def engine_cost(self, workload: Workload) -> Cost:
        """Estimate the passes over X, and the scores of every fit."""
        # X is centred once. Folds that train on all other rows share the sums of all rows.
        n_sums = workload.folds.passes_for_sums
        one_pass = Cost(seconds=_PASS_SECONDS * workload.n_entries, bytes=16 * workload.n_entries)
        moments = Cost(_MOMENT_SECONDS * workload.n_classes * workload.n_columns)
        each_fit = moments + Cost(_SCORE_SECONDS * _count_distance_terms(workload))
        return one_pass.repeated(1 + n_sums) + each_fit.repeated(workload.n_fits)

    def subset_cost(self, workload: SubsetWorkload) -> Cost:
        """Estimate one subset of the columns, whose moments are shared with all others."""
        return column_sums_cost(workload)

    def subset_solver(self, task: Task) -> SubsetSolver:
        from fastcv.models.naive_bayes.subsets import GaussianSubsets

        return GaussianSubsets(task)

    def solve(self, task: Task) -> Iterator[Batch]:
        """Run the engine. It is imported only now, because it loads Numba."""
        from fastcv.models.naive_bayes.solver import solve

        return solve(task)


def _count_distance_terms(workload: Workload) -> int:
    """Return the number of one fold's held-out entries, times the number of classes."""
    return workload.folds.test_sets.largest * workload.n_columns * workload.n_classes
