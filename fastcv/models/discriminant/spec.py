"""Reads `LinearDiscriminantAnalysis` and `QuadraticDiscriminantAnalysis`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace

import numpy as np
from sklearn.base import BaseEstimator

from fastcv.compat.versions import lda_ddof, qda_ddof
from fastcv.errors import Declined
from fastcv.folds.folds import Folds
from fastcv.models.contract import Batch, Task, Workload
from fastcv.models.family import Feature, Job, Model
from fastcv.models.subset_contract import SubsetSolver, SubsetWorkload
from fastcv.models.subsets.costs import NOT_SHARED, gram_cost
from fastcv.preprocessing.parameters import check_parameters, kind_of
from fastcv.routes import Cost

_UNDERSTOOD = {"solver", "priors", "tol", "store_covariance", "n_components", "reg_param"}
# Priors whose sum is this near to 1 are changed only by rounding if scikit-learn rescales them.
_PRIOR_ROUNDING = 1e-14

# Measured multiply-adds of a refit: for each entry of X in its copies and means, for each of
# rows × columns² in its SVD, and for each of columns³ in factoring one covariance matrix.
_ENTRY_WORK = 250
_SVD_WORK = 1.5
_FACTOR_WORK = 10
# Measured shares of a refit: for the engine to centre X, and to fit the classes of one fold.
_SET_UP_SHARE = 0.65
_FIT_SHARE = 0.4
# What the calls from Python cost in each of the engine's fits.
_CALLS = Cost(seconds=2e-4)

# Under shrinkage="auto", measured multiply-adds for each entry of X: in a refit, and in the
# engine's pass over one fold's rows.
_AUTO_REFIT_ENTRY_WORK = 400
_AUTO_ENTRY_WORK = 80
# For each entry of a class's covariance matrix, and for each of columns³ in the engine's solution.
_AUTO_MATRIX_WORK = 150
_AUTO_SOLVE_WORK = 0.5
# scikit-learn's scaler and estimator of covariance for one class, whatever its size.
_AUTO_CLASS_CALLS = Cost(seconds=1e-3)
# Sums up to fourth powers take about as long as so many passes over a fold's rows.
_SUMS_IN_PASSES = 4


@dataclass(frozen=True)
class Discriminant(Model):
    """Gaussian classes, with one covariance matrix for all (LDA) or one for each (QDA)."""

    engine = "discriminant"
    title = "LDA"
    n_shared_outputs = 1
    kinds = ("sklearn.LinearDiscriminantAnalysis", "sklearn.QuadraticDiscriminantAnalysis")

    quadratic: bool = False
    solver: str = "svd"
    priors: tuple[float, ...] | None = None
    tol: float = 1e-4
    ddof: int = 0
    """What each class takes off the number of rows that a scatter matrix is divided by."""
    reg_param: float = 0.0
    shrinkage: float = 0.0
    n_components: int = 0
    """It changes no prediction, but a fit raises if it is too large."""

    @classmethod
    def read(cls, estimator: BaseEstimator) -> Discriminant:
        """Return the estimator as plain data, or raise `Declined`."""
        quadratic = kind_of(estimator) != "sklearn.LinearDiscriminantAnalysis"
        check_parameters(estimator, _UNDERSTOOD if quadratic else _UNDERSTOOD | {"shrinkage"})
        model = cls(
            quadratic=quadratic,
            solver=getattr(estimator, "solver", "svd"),
            priors=_read_priors(estimator),
            tol=estimator.tol,
        )
        if not quadratic:
            return _with_lda_parameters(model, estimator)
        if model.solver == "eigen":  # it ignores reg_param
            return model
        ddof = qda_ddof(estimator.__class__)
        return replace(model, ddof=ddof, reg_param=float(estimator.reg_param))

    def obstacle(self, job: Job) -> Feature | str | None:
        """Return why the engine can't take the job, or None if it can."""
        if job.n_columns >= job.n_rows and not self.shrinkage:
            return "with no more rows than columns, every covariance matrix is singular"
        if self._ignores_scales:
            return job.beyond(Feature.MAPS, Feature.STANDARD_SCALER)
        return job.beyond(Feature.MAPS)

    @property
    def _ignores_scales(self) -> bool:
        """Whether the probabilities stay the same when a column is rescaled."""
        if self.quadratic:
            return self.reg_param == 0
        return self.solver == "svd"

    @property
    def drops_directions(self) -> bool:
        """Whether scikit-learn ignores directions whose spread within classes is under `tol`."""
        return self.solver == "svd" and not self.quadratic

    def refit_cost(self, workload: Workload) -> Cost:
        """Estimate one fit: an SVD of the rows, and the factors of the covariance matrices."""
        n_entries = workload.n_rows * workload.n_columns
        work = n_entries * (_ENTRY_WORK + _SVD_WORK * workload.n_columns)
        return Cost.of_work(work, entries=4 * n_entries) + self._factoring_cost(workload)

    def engine_cost(self, workload: Workload) -> Cost:
        """Estimate a fit for each fold or, under leave-one-out, for each class."""
        folds = workload.folds
        refit = self.refit_cost(workload)
        has_maps = workload.n_source_columns is not None
        shares_sums = folds.complementary or folds.windows is not None
        if has_maps and shares_sums:  # the folds share each class's Gram matrix
            factors = (self._factoring_cost(workload) + _CALLS).repeated(len(folds) * _FIT_SHARE)
            return refit.repeated(max(1, folds.passes_for_sums * _FIT_SHARE)) + factors
        n_fits = len(folds)
        if folds.complementary and folds.test_sets.single_rows:
            n_fits = min(n_fits, workload.n_classes)
        return refit.repeated(_SET_UP_SHARE + n_fits * _FIT_SHARE) + _CALLS.repeated(n_fits)

    def _factoring_cost(self, workload: Workload) -> Cost:
        """Estimate the cost of factoring the covariance matrices of one fit."""
        n_matrices = workload.n_classes if self.quadratic else 1
        n_entries = n_matrices * workload.n_columns**2
        return Cost.of_work(_FACTOR_WORK * n_entries * workload.n_columns, entries=4 * n_entries)

    def subset_cost(self, workload: SubsetWorkload) -> Cost:
        if self.quadratic or (workload.n_columns >= workload.n_rows and not self.shrinkage):
            return NOT_SHARED
        n_folds = len(workload.folds)
        return gram_cost(workload, n_folds, workload.n_classes, sweeps=not self.shrinkage)

    def subset_solver(self, task: Task) -> SubsetSolver:
        from fastcv.models.discriminant.subsets import DiscriminantSubsets

        return DiscriminantSubsets(task)

    def solve(self, task: Task) -> Iterator[Batch]:
        """Run the engine. It is imported only now, because it loads Numba."""
        from fastcv.models.discriminant.solver import solve

        return solve(task)


@dataclass(frozen=True)
class LedoitWolfDiscriminant(Discriminant):
    """LDA with `shrinkage="auto"`, in which each class of each fold has its own shrinkage."""

    jumps_with_rounding = True  # a column that is constant in a class gets a scale of 1

    def obstacle(self, job: Job) -> Feature | str | None:
        """Return why the engine can't take the job, or None if it can."""
        return job.beyond(Feature.MAPS)

    def refit_cost(self, workload: Workload) -> Cost:
        """Estimate one fit: three products of each class's rows, and an SVD or eigenvectors."""
        n_entries = workload.n_rows * workload.n_columns
        work = n_entries * (_AUTO_REFIT_ENTRY_WORK + _SVD_WORK * workload.n_columns)
        classes = _AUTO_CLASS_CALLS.repeated(workload.n_classes) + _class_matrices_cost(workload)
        return Cost.of_work(work, entries=4 * n_entries) + classes + self._factoring_cost(workload)

    def engine_cost(self, workload: Workload) -> Cost:
        """Estimate the moments of each fold's classes, and one system of equations for each."""
        folds = workload.folds
        n_columns = workload.n_columns
        n_entries = workload.n_rows * n_columns
        one_pass = Cost.of_work(n_entries * (_AUTO_ENTRY_WORK + n_columns), entries=4 * n_entries)
        one_pass += _CALLS.repeated(workload.n_classes)
        n_passes = len(folds)
        has_own_columns = workload.n_source_columns not in (None, n_columns)
        if folds_share_sums(folds, n_columns, workload.n_classes) and not has_own_columns:
            n_passes = _SUMS_IN_PASSES + math.ceil(len(folds.test_sets.rows) / workload.n_rows)
        solving = Cost.of_work(_AUTO_SOLVE_WORK * n_columns**3) + _class_matrices_cost(workload)
        return one_pass.repeated(n_passes) + solving.repeated(len(folds))

    def subset_cost(self, workload: SubsetWorkload) -> Cost:
        """Share nothing: the shrinkage depends on which columns a subset has."""
        return NOT_SHARED


def folds_share_sums(folds: Folds, n_columns: int, n_classes: int) -> bool:
    """Return whether, under `shrinkage="auto"`, folds should subtract from the sums of all rows.

    Each class's sums are a square matrix, and are kept only if the rows take about as much room.
    """
    is_tall = folds.n_rows >= n_classes * n_columns
    return folds.complementary and len(folds) > _SUMS_IN_PASSES and is_tall


def _class_matrices_cost(workload: Workload) -> Cost:
    """Estimate the cost of shrinking and pooling the covariance matrices of one fit's classes."""
    n_entries = workload.n_columns**2
    return Cost.of_work(_AUTO_MATRIX_WORK * workload.n_classes * n_entries, entries=4 * n_entries)


def _read_priors(estimator: BaseEstimator) -> tuple[float, ...] | None:
    """Return the priors that the user gave, if any. Raise `Declined` unless all are positive."""
    if estimator.priors is None:
        return None
    priors = np.asarray(estimator.priors)
    are_numbers = priors.ndim == 1 and (priors.dtype == np.float64 or priors.dtype.kind in "iu")
    if not (are_numbers and np.isfinite(priors).all() and (priors > 0).all()):
        raise Declined("the discriminant engine needs priors that are positive float64 numbers")
    return tuple(map(float, priors))


def _with_lda_parameters(model: Discriminant, estimator: BaseEstimator) -> Discriminant:
    """Return the model with the parameters that only LDA has, or raise `Declined`."""
    if model.priors is not None and abs(sum(model.priors) - 1) > _PRIOR_ROUNDING:
        raise Declined("the discriminant engine needs LDA's priors to add up to 1")
    model = replace(model, n_components=estimator.n_components or 0)
    if model.solver == "svd":
        if estimator.shrinkage is not None:
            raise Declined("shrinkage needs solver='lsqr' or 'eigen'")
        return replace(model, ddof=lda_ddof(estimator.__class__))
    if estimator.shrinkage == "auto":
        return LedoitWolfDiscriminant(**asdict(model))
    return replace(model, shrinkage=float(estimator.shrinkage or 0))
