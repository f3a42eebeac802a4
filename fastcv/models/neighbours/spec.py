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
from fastcv.models.subsets.costs import NOT_SHARED, READING_WORK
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
# Under the cosine, it holds and partitions whole rows of distances, and takes this for each.
_REFIT_COSINE_ROW_SECONDS = 1e-8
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
    is_cosine: bool = False
    """Whether the distance is the cosine's, which ranks rows of length 1 as a power of 2 does."""
    by_distance: bool = False
    """Whether a neighbour's weight is 1 / distance, and not the same for all."""
    algorithm: str = "auto"
    """scikit-learn's search, which decides how its distances are rounded."""
    input_error: float = 0.0
    """How much the steps in front round a distance, as a part of the data's extent. Under the
    cosine, it is how much they round a row, as a part of the longest."""

    @classmethod
    def read(cls, estimator: BaseEstimator) -> Neighbours:
        """Return the estimator as plain data, or raise `Declined`."""
        check_parameters(estimator, _UNDERSTOOD)
        if callable(estimator.weights):
            raise Declined(
                "the neighbours engine takes weights='uniform' or 'distance', no function"
            )
        is_cosine = estimator.metric == "cosine"
        power = 2.0 if is_cosine else _minkowski_power(estimator)
        if power is None or power < 1:
            raise Declined(
                "the neighbours engine takes only the cosine, and Minkowski metrics with p of 1 "
                "or more"
            )
        if is_cosine and estimator.algorithm not in ("auto", "brute"):
            raise Declined("metric='cosine' needs algorithm='auto' or 'brute'")
        if estimator.n_neighbors is None:
            raise Declined("n_neighbors is not a number")
        return cls(
            k=int(estimator.n_neighbors),
            power=float(power),
            is_cosine=is_cosine,
            by_distance=estimator.weights == "distance",
            algorithm=estimator.algorithm,
        )

    def obstacle(self, job: Job) -> Feature | str | None:
        """Return why the engine can't take the job, or None if it can."""
        handled = [Feature.SPARSE_CODES, Feature.MAPS]
        if self.power == 2:
            handled.append(Feature.SPARSE)
        if job.scaler:
            if job.scaler.scales or (self.is_cosine and job.scaler.shifts):
                return Feature.STANDARD_SCALER  # it is then read as a map
            handled += [Feature.STANDARD_SCALER, Feature.SCALER_WEIGHTS]  # a shift moves no row
        return job.beyond(*handled)

    @property
    def normalises_rows(self) -> bool:
        return self.is_cosine

    def wants_tree(self, n_rows: int, n_columns: int) -> bool:
        """Return whether the engine's index is a tree.

        Under a Minkowski metric, that is so where scikit-learn's is, as it rounds alike. Under the
        cosine scikit-learn has none, and the engine takes the quicker search.
        """
        if n_columns > MAX_TREE_COLUMNS:
            return False
        by_brute_force = _brute_force_seconds(n_rows, n_columns, _BRUTE_ROW_SECONDS)
        return not self.is_cosine or _tree_seconds(n_rows, n_columns) < by_brute_force

    def refit_cost(self, workload: Workload) -> Cost:
        """Estimate one index, and a query for each held-out row of an average fold."""
        folds = workload.folds
        n_queries = len(folds.test_sets.rows) / len(folds)
        has_tree = not self.is_cosine and workload.n_columns <= MAX_TREE_COLUMNS
        row_seconds = _REFIT_COSINE_ROW_SECONDS if self.is_cosine else _REFIT_ROW_SECONDS
        each_query = _query_cost(workload, has_tree, row_seconds) + Cost(_REFIT_VOTE_SECONDS)
        return self._index_cost(workload, has_tree) + each_query.repeated(n_queries)

    def engine_cost(self, workload: Workload) -> Cost:
        """Estimate the indexes and the queries, which all candidates share."""
        folds = workload.folds
        has_tree = self.wants_tree(workload.n_rows, workload.n_columns)
        if workload.n_fits < _FEW_FITS and has_tree and not self.is_cosine:
            # Large folds share no index, and any that has a tie is refitted as well.
            return self.refit_cost(workload).repeated(workload.n_fits + 1)
        are_mapped = workload.n_source_columns is not None
        n_indexes = 1 if folds_share_an_index(folds, are_mapped) else len(folds)
        each_query = _query_cost(workload, has_tree, _BRUTE_ROW_SECONDS)
        n_copies = 3 if are_mapped else 1  # a map copies twice
        indexes = self._index_cost(workload, has_tree).repeated(n_copies * n_indexes)
        return indexes + each_query.repeated(len(folds.test_sets.rows))

    def _index_cost(self, workload: Workload, has_tree: bool) -> Cost:
        """Estimate the cost of copying the rows, of normalising them, and of building a tree."""
        n_entries = workload.n_entries
        n_copies = 2 if self.is_cosine else 1
        seconds = n_copies * _TREE_ENTRY_SECONDS * n_entries
        if has_tree:
            seconds += _BUILD_SECONDS * workload.n_rows * math.log2(workload.n_rows + 1)
        return Cost(seconds=seconds, bytes=n_copies * 16 * n_entries)

    def subset_cost(self, workload: SubsetWorkload) -> Cost:
        """Estimate one subset of the columns, on which every pair of rows is measured."""
        if self.is_cosine:  # it is no sum over the columns
            return NOT_SHARED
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


def _query_cost(workload: Workload, has_tree: bool, row_seconds: float) -> Cost:
    """Estimate the cost of finding one row's neighbours. Brute force takes `row_seconds` a row."""
    if workload.is_sparse:
        search = workload.n_rows * row_seconds + workload.n_entries * _SPARSE_ENTRY_SECONDS
    elif has_tree:
        search = _tree_seconds(workload.n_rows, workload.n_columns)
    else:
        search = _brute_force_seconds(workload.n_rows, workload.n_columns, row_seconds)
    return Cost(seconds=_QUERY_SECONDS + search)


def _tree_seconds(n_rows: int, n_columns: int) -> float:
    """Estimate one query of a tree."""
    n_visited = min(n_rows, _LEAF_ROWS * 2**n_columns)
    return n_visited * n_columns * _TREE_ENTRY_SECONDS


def _brute_force_seconds(n_rows: int, n_columns: int, row_seconds: float) -> float:
    """Estimate one query of dense rows by brute force."""
    return n_rows * (row_seconds + n_columns * _BRUTE_ENTRY_SECONDS)
