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
from fastcv.preprocessing.parameters import check_parameters
from fastcv.routes import Cost

MAX_TREE_COLUMNS = 15
"""Above this many columns scikit-learn gives up trees for brute force, and so does the engine."""
MAX_SHARED_FOLD_ROWS = 32
"""Folds of up to this many rows share one index. Each of their rows lengthens a query by one."""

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
_BRUTE_ROW_SECONDS = 7e-9
_BRUTE_ENTRY_SECONDS = 1e-10
# A query visits about a leaf of this many rows for each corner of the cell around it.
_LEAF_ROWS = 20
# With fewer fits than this, refits were measured to be quicker.
_FEW_FITS = 6
# The share of a refit that the engine takes for a fold with its own index, whatever the ks.
_FOLD_SHARE = 0.9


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
        if job.scaler:
            if job.scaler.scales:
                return Feature.STANDARD_SCALER  # it is then read as a map
            handled += [Feature.STANDARD_SCALER, Feature.SCALER_WEIGHTS]  # a shift moves no row
        return job.beyond(*handled)

    def refit_cost(self, workload: Workload) -> Cost:
        """Estimate one index, and a query for each held-out row of an average fold."""
        folds = workload.folds
        n_queries = len(folds.test_sets.rows) / len(folds)
        return _index_cost(workload) + _query_cost(workload).repeated(n_queries)

    def engine_cost(self, workload: Workload) -> Cost:
        """Estimate the indexes and the queries, which all candidates share."""
        folds = workload.folds
        refit = self.refit_cost(workload)
        if workload.n_fits < _FEW_FITS:
            # Large folds share no index, and any that has a tie is refitted as well.
            return refit.repeated(workload.n_fits + 1)
        if folds_share_an_index(folds):
            queries = _query_cost(workload).repeated(_FOLD_SHARE * len(folds.test_sets.rows))
            return _index_cost(workload) + queries
        return refit.repeated(_FOLD_SHARE * len(folds))

    def solve(self, task: Task) -> Iterator[Batch]:
        """Run the engine. It is imported only now, because it loads Numba."""
        from fastcv.models.neighbours.solver import solve

        return solve(task)


def folds_share_an_index(folds: Folds) -> bool:
    """Return whether all folds can share one index of all rows, each skipping its own rows."""
    return folds.complementary and folds.test_sets.largest <= MAX_SHARED_FOLD_ROWS


def _minkowski_power(estimator: BaseEstimator) -> float | None:
    """Return the p of the estimator's metric, or None if that is no Minkowski distance."""
    if not isinstance(estimator.metric, str):
        return None
    if estimator.metric == "minkowski":
        return estimator.p
    return _POWERS.get(estimator.metric)


def _index_cost(workload: Workload) -> Cost:
    """Estimate the cost of copying the rows and, if there are few columns, of building a tree."""
    n_entries = workload.n_rows * workload.n_columns
    seconds = _TREE_ENTRY_SECONDS * n_entries
    if workload.n_columns <= MAX_TREE_COLUMNS:
        seconds += _BUILD_SECONDS * workload.n_rows * math.log2(workload.n_rows + 1)
    return Cost(seconds=seconds, bytes=16 * n_entries)


def _query_cost(workload: Workload) -> Cost:
    """Estimate the cost of finding one row's neighbours."""
    n_columns = workload.n_columns
    if n_columns <= MAX_TREE_COLUMNS:
        n_visited = min(workload.n_rows, _LEAF_ROWS * 2**n_columns)
        search = n_visited * n_columns * _TREE_ENTRY_SECONDS
    else:
        search = workload.n_rows * (_BRUTE_ROW_SECONDS + n_columns * _BRUTE_ENTRY_SECONDS)
    return Cost(seconds=_QUERY_SECONDS + search)
