"""Reads `MultinomialNB`, `ComplementNB` and `BernoulliNB`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from sklearn.base import BaseEstimator

from fastcv.errors import Declined
from fastcv.models.contract import Batch, Task, Workload
from fastcv.models.family import Feature, Job, Model
from fastcv.models.subset_contract import SubsetSolver, SubsetWorkload
from fastcv.models.subsets.costs import NOT_SHARED, column_sums_cost
from fastcv.preprocessing.parameters import check_parameters
from fastcv.routes import Cost

_UNDERSTOOD = {"alpha", "force_alpha", "fit_prior", "class_prior", "binarize", "norm"}
# scikit-learn raises a smaller alpha to this one, unless `force_alpha` is set.
_MIN_ALPHA = 1e-10

# Measured seconds for each stored entry of X: in a refit, to make X a canonical sparse matrix, to
# add up one fold's counts, and for one alpha under leave-one-out.
_REFIT_SECONDS = 10e-9
_CONVERSION_SECONDS = 7e-9
_FOLD_SECONDS = 5e-9
_LEAVE_ONE_OUT_SECONDS = 40e-9
# For each entry of a fold's dense mapped matrix: making it, and checking how it is rounded.
_MAPPING_SECONDS = 25e-9
# A sparse matrix keeps a float64 and a column number for each entry.
_ENTRY_BYTES = 16


@dataclass(frozen=True)
class CountingBayes(Model):
    """Naive Bayes on counts, where each class has a smoothed sum of each column."""

    engine = "naive_bayes"
    title = "naive Bayes on counts"
    kinds = ("sklearn.MultinomialNB", "sklearn.ComplementNB", "sklearn.BernoulliNB")
    path = ("alpha",)
    jumps_with_rounding = True

    alpha: float = 1.0
    kind: str = "MultinomialNB"
    """The name of the estimator's class."""
    priors: tuple[float, ...] | None = None
    fit_prior: bool = True
    threshold: float | None = None
    """`BernoulliNB`'s `binarize`: values above it count as 1, and the others as 0."""
    norm: bool = False
    """Whether `ComplementNB` divides each class's log-probabilities by their sum."""

    @classmethod
    def read(cls, estimator: BaseEstimator) -> CountingBayes:
        """Return the estimator as plain data, or raise `Declined`."""
        check_parameters(estimator, _UNDERSTOOD)
        priors = None
        if estimator.class_prior is not None:
            priors = tuple(map(float, estimator.class_prior))
        if np.ndim(estimator.alpha) or estimator.alpha < _MIN_ALPHA or min(priors or [1]) <= 0:
            raise Declined("the naive Bayes engine needs one alpha from 1e-10, and positive priors")
        return cls(
            alpha=float(estimator.alpha),
            kind=type(estimator).__name__,
            priors=priors,
            fit_prior=estimator.fit_prior,
            threshold=getattr(estimator, "binarize", None),
            norm=getattr(estimator, "norm", False),
        )

    def obstacle(self, job: Job) -> Feature | str | None:
        """Return why the engine can't take the job, or None if it can."""
        if self.priors is not None and len(self.priors) != job.n_classes:
            return "class_prior does not have one number for each class"
        return job.beyond(Feature.WEIGHTS, Feature.SPARSE, Feature.SPARSE_CODES, Feature.MAPS)

    def refit_cost(self, workload: Workload) -> Cost:
        """Estimate one fit, which copies the entries of X and adds them up."""
        n_entries = workload.n_entries
        return Cost(seconds=_REFIT_SECONDS * n_entries, bytes=_ENTRY_BYTES * n_entries)

    def engine_cost(self, workload: Workload) -> Cost:
        """Estimate a pass over the entries for each fold or, under leave-one-out, each alpha."""
        folds = workload.folds
        seconds_per_entry = _FOLD_SECONDS * len(folds)
        if workload.n_source_columns is not None:
            seconds_per_entry += _MAPPING_SECONDS * len(folds)
        if (
            folds.complementary
            and folds.test_sets.single_rows
            and workload.n_source_columns is None
        ):
            closed_form = _LEAVE_ONE_OUT_SECONDS * len(workload.models)
            seconds_per_entry = min(seconds_per_entry, closed_form)
        return Cost(
            seconds=(_CONVERSION_SECONDS + seconds_per_entry) * workload.n_entries,
            bytes=_ENTRY_BYTES * workload.n_entries,
        )

    def subset_cost(self, workload: SubsetWorkload) -> Cost:
        if self.threshold is not None and (workload.has_scaler or workload.has_imputer):
            return NOT_SHARED  # the steps' rounding could move a value across the threshold
        return column_sums_cost(workload)

    def subset_solver(self, task: Task) -> SubsetSolver:
        from fastcv.models.counts.subsets import CountingSubsets

        return CountingSubsets(task)

    def solve(self, task: Task) -> Iterator[Batch]:
        """Run the engine. It is imported only now, because it loads Numba."""
        from fastcv.models.counts.solver import solve

        return solve(task)
