"""Reads `KNeighborsClassifier` and `KNeighborsRegressor`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from sklearn.base import BaseEstimator

from fastcv.errors import Declined
from fastcv.folds.folds import Folds
from fastcv.models.contract import Batch, Task, Workload
from fastcv.models.family import Feature, Job, Model
from fastcv.models.subset_contract import SubsetSolver, SubsetWorkload
from fastcv.models.subsets.costs import READING_WORK
from fastcv.preprocessing.parameters import check_parameters
from fastcv.routes import Cost

MAX_TREE_COLUMNS = 15
"""Above this many columns scikit-learn gives up trees for brute force, and so does the engine."""
# Folds of up to this many rows share one index. Each of their rows lengthens a query by one.
_MAX_SHARED_FOLD_ROWS = 32
# Behind maps, a held-out row has about so many neighbours mapped again, over all of its lists.
_REMAPPED_NEIGHBOURS = 50

_UNDERSTOOD = {"n_neighbors", "weights", "algorithm", "leaf_size", "p", "metric", "n_jobs"}
# The p of each metric that is a Minkowski distance under another name.
_POWERS = {
    "manhattan": 1.0,
    "cityblock": 1.0,
    "l1": 1.0,
    "euclidean": 2.0,
    "l2": 2.0,
    "chebyshev": math.inf,
}

# Measured seconds: for each row and level in building a tree, for any query, for each entry of X
# that a query of a tree visits, and by brute force for each row and for each entry.
_BUILD_SECONDS = 50e-9
_QUERY_SECONDS = 4e-6
_TREE_ENTRY_SECONDS = 1.5e-9
_BRUTE_ROW_SECONDS = 2e-9
_BRUTE_ENTRY_SECONDS = 5e-11
_SPARSE_ENTRY_SECONDS = 2e-10
# scikit-learn's brute force takes this for each row, and its vote this much longer than ours.
_REFIT_ROW_SECONDS = 5e-9
_REFIT_VOTE_SECONDS = 2e-6
# On subsets of the columns: for one column's term in a distance, for one that needs a power, and
# for each neighbour that is listed.
_TERM_SECONDS = 2e-10
_POWER_SECONDS = 2e-8
_RANK_SECONDS = 1.5e-7
# A query visits about a leaf of this many rows for each corner of the cell around it.
_LEAF_ROWS = 20
# With a tree and fewer fits than this, refits were measured to be quicker.
_FEW_FITS = 6


@dataclass(frozen=True)
class Neighbours(Model):
    """Averages the targets, or the class indicators, of the k nearest training rows."""

    engine = "neighbours"
    title = "nearest neighbours"
    kinds = ("sklearn.KNeighborsClassifier", "sklearn.KNeighborsRegressor")
    path = ("n_neighbors",)
    jumps_with_rounding = True

    k: int = 5
    power: float = 2.0
    """The p of the Minkowski distance."""
    by_distance: bool = False
    """Whether a neighbour's weight is 1 / distance, and not the same for all."""
    algorithm: str = "auto"
    """scikit-learn's search, which decides how its distances are rounded."""
    input_error: float = 0.0
    """How much the steps in front round a distance, as a part of the data's extent."""

    @classmethod
    def read(cls, estimator: BaseEstimator) -> Neighbours:
        """Return the estimator as plain data, or raise `Declined`."""
        check_parameters(estimator, _UNDERSTOOD)
        if callable(estimator.weights):
            raise Declined(
                "the neighbours engine takes weights='uniform' or 'distance', no function"
            )
        power = _minkowski_power(estimator)
        if power is None or power < 1:
            raise Declined("the neighbours engine takes only Minkowski metrics with p of 1 or more")
        if estimator.n_neighbors is None:
            raise Declined("n_neighbors is not a number")
        return cls(
            k=int(estimator.n_neighbors),
            power=float(power),
            by_distance=estimator.weights == "distance",
            algorithm=estimator.algorithm,
        )

    def obstacle(self, job: Job) -> Feature | str | None:
        """Return why the engine can't take the job, or None if it can."""
        handled = [Feature.SPARSE_CODES, Feature.MAPS]
        if self.power == 2:
            handled.append(Feature.SPARSE)
        if job.scaler:
            if job.scaler.scales:
                return Feature.STANDARD_SCALER  # it is then read as a map
            handled += [Feature.STANDARD_SCALER, Feature.SCALER_WEIGHTS]  # a shift moves no row
        return job.beyond(*handled)

    def refit_cost(self, workload: Workload) -> Cost:
        """Estimate one index, and a query for each held-out row of an average fold."""
        folds = workload.folds
        n_queries = len(folds.test_sets.rows) / len(folds)
        each_query = _query_cost(workload, _REFIT_ROW_SECONDS) + Cost(_REFIT_VOTE_SECONDS)
        return _index_cost(workload) + each_query.repeated(n_queries)

    def engine_cost(self, workload: Workload) -> Cost:
        """Estimate the indexes and the queries, which all candidates share."""
        folds = workload.folds
        if workload.n_fits < _FEW_FITS and workload.n_columns <= MAX_TREE_COLUMNS:
            # Large folds share no index, and any that has a tie is refitted as well.
            return self.refit_cost(workload).repeated(workload.n_fits + 1)
        are_mapped = workload.n_source_columns is not None
        n_indexes = 1 if folds_share_an_index(folds, are_mapped) else len(folds)
        queries = _query_cost(workload, _BRUTE_ROW_SECONDS).repeated(len(folds.test_sets.rows))
        each_index = _index_cost(workload).repeated(3 if are_mapped else 1)  # a map copies twice
        return each_index.repeated(n_indexes) + queries

    def subset_cost(self, workload: SubsetWorkload) -> Cost:
        """Estimate one subset of the columns, on which every pair of rows is measured."""
        n_summed = workload.n_columns
        if workload.is_step and self.power == 2:
            n_summed = 2
        term_seconds = _TERM_SECONDS if self.power in (1, 2, math.inf) else _POWER_SECONDS
        each_row = workload.n_rows * (n_summed + 2) * term_seconds + _RANK_SECONDS * (self.k + 2)
        reading = len(workload.folds) * workload.n_rows * n_summed * READING_WORK
        return Cost(each_row * len(workload.folds.test_sets.rows)) + Cost.of_work(reading)

    def subset_solver(self, task: Task) -> SubsetSolver:
        from fastcv.models.neighbours.subsets import NeighbourSubsets

        return NeighbourSubsets(task)

    def solve(self, task: Task) -> Iterator[Batch]:
        """Run the engine. It is imported only now, because it loads Numba."""
        from fastcv.models.neighbours.solver import solve

        return solve(task)


def folds_share_an_index(folds: Folds, are_mapped: bool) -> bool:
    """Return whether all folds should share one index of all rows, each skipping its own rows.

    Behind maps, that must spare a fold the mapping of more rows than its lists hold.
    """
    fold_size = folds.test_sets.largest
    if not folds.complementary or fold_size > _MAX_SHARED_FOLD_ROWS:
        return False
    n_remapped = fold_size * (fold_size + _REMAPPED_NEIGHBOURS)
    return not are_mapped or fold_size == 1 or n_remapped < folds.n_rows


def _minkowski_power(estimator: BaseEstimator) -> float | None:
    """Return the p of the estimator's metric, or None if that is no Minkowski distance."""
    if not isinstance(estimator.metric, str):
        return None
    if estimator.metric == "minkowski":
        return estimator.p
    return _POWERS.get(estimator.metric)


def _index_cost(workload: Workload) -> Cost:
    """Estimate the cost of copying the rows and, if there are few columns, of building a tree."""
    n_entries = workload.n_entries
    seconds = _TREE_ENTRY_SECONDS * n_entries
    if workload.n_columns <= MAX_TREE_COLUMNS:
        seconds += _BUILD_SECONDS * workload.n_rows * math.log2(workload.n_rows + 1)
    return Cost(seconds=seconds, bytes=16 * n_entries)


def _query_cost(workload: Workload, row_seconds: float) -> Cost:
    """Estimate the cost of finding one row's neighbours. Brute force takes `row_seconds` a row."""
    n_columns = workload.n_columns
    if workload.is_sparse:
        search = workload.n_rows * row_seconds + workload.n_entries * _SPARSE_ENTRY_SECONDS
    elif n_columns <= MAX_TREE_COLUMNS:
        n_visited = min(workload.n_rows, _LEAF_ROWS * 2**n_columns)
        search = n_visited * n_columns * _TREE_ENTRY_SECONDS
    else:
        search = workload.n_rows * (row_seconds + n_columns * _BRUTE_ENTRY_SECONDS)
    return Cost(seconds=_QUERY_SECONDS + search)
