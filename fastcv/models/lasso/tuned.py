"""Reads `LassoCV` and `ElasticNetCV`. Each fold has a grid of alphas of its own."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator

from fastcv.arrays import FloatArray
from fastcv.errors import Declined
from fastcv.models.contract import Batch, Task, Workload
from fastcv.models.each_fold import on_folds
from fastcv.models.family import Feature, Job, Model
from fastcv.models.inner_search import UNSURE, InnerSearch, count_inner_folds, mean_over_folds
from fastcv.models.lasso.costs import k_fold_cost
from fastcv.models.lasso.spec import SOLVER_PARAMETERS, ElasticNet
from fastcv.preprocessing.parameters import check_parameters, check_runs_to_convergence
from fastcv.routes import Cost

_UNDERSTOOD = {"alphas", "n_alphas", "eps", "l1_ratio", "fit_intercept", "cv", "verbose", "n_jobs"}
# The length of scikit-learn's grid, unless it is told otherwise.
_DEFAULT_N_ALPHAS = 100
# Mean squared errors within this part of each other may be in either order, given the tolerance.
_SCORE_MARGIN = 1e-10
# scikit-learn makes a grid of its own where the largest useful alpha is about this near to zero.
_MIN_ALPHA_MAX = 1e-14
# The Python work of each outer fold: splitting and two runs of the engine, and scoring a candidate.
_SECONDS_PER_FOLD = 4e-3
_SECONDS_PER_SCORE = 4e-5


@dataclass(frozen=True)
class TunedElasticNet(Model):
    """An elastic net, with the penalty that does best on each fold's own training rows."""

    engine = "lasso"
    title = "LassoCV"
    kinds = ("sklearn.LassoCV", "sklearn.ElasticNetCV")
    compile_seconds = ElasticNet.compile_seconds

    alphas: tuple[float, ...] = (1.0,)
    relative: bool = True
    """Whether `alphas` are parts of the smallest alpha that sets every coefficient to zero."""
    l1_ratios: tuple[float, ...] = (1.0,)
    intercept: bool = True
    cv: Any = None

    @classmethod
    def read(cls, estimator: BaseEstimator) -> TunedElasticNet:
        """Return the estimator as plain data, or raise `Declined` if the engine can't fit it."""
        check_parameters(estimator, _UNDERSTOOD | SOLVER_PARAMETERS)
        check_runs_to_convergence(estimator)
        alphas, relative = _read_alphas(estimator)
        ratios = np.atleast_1d(getattr(estimator, "l1_ratio", 1.0)).astype(float)
        usable = len(alphas) > 0 and alphas.min() > 0 and 0 < ratios.min() <= ratios.max() <= 1
        if not usable or np.ndim(estimator.precompute):
            raise Declined("the lasso engine needs alphas and l1_ratio above 0, and no Gram matrix")
        return cls(
            alphas=tuple(np.unique(alphas).tolist()),
            relative=relative,
            l1_ratios=tuple(np.unique(ratios).tolist()),
            intercept=estimator.fit_intercept,
            cv=estimator.cv,
        )

    def obstacle(self, job: Job) -> Feature | str | None:
        """Return a feature of the job that the engine lacks, or None.

        It takes no sparse codes. Under the least alphas, rare levels leave several optima, so most
        folds would be rescued, at a hundred times the cost of scikit-learn's default fit.
        """
        return job.beyond()

    def solve(self, task: Task[TunedElasticNet]) -> Iterator[Batch]:
        """Yield each fold's held-out predictions, under the candidate that its inner search picks.

        A fold whose grid or choice could change with rounding is in no batch, so it is refitted.
        """
        if task.target.shape[1] > 1:
            raise Declined("the model takes one target")
        search = InnerSearch(
            cv=self.cv,
            scoring="neg_mean_squared_error",
            margin=_SCORE_MARGIN,
            total=mean_over_folds,
        )
        for fold in range(len(task.folds)):
            train = task.folds.train(fold)
            candidates = self._candidates(task.rows.take(train), task.target[train, 0])
            if not candidates:
                continue
            this_fold = np.array([fold], dtype=np.int64)
            (choice,) = search.choose(replace(task, folds=task.folds.only(this_fold)), candidates)
            if choice != UNSURE:
                yield from on_folds(task, this_fold, models=[candidates[choice]])

    def _candidates(self, X: FloatArray, y: FloatArray) -> list[ElasticNet]:
        """Return the grid that scikit-learn would search on these training rows.

        The list is empty if the grid is relative and no column is correlated with y. The fold is
        then refitted.
        """
        if not self.relative:
            return [
                ElasticNet(alpha, ratio, self.intercept)
                for ratio in self.l1_ratios
                for alpha in self.alphas
            ]
        if self.intercept:
            X = X - X.mean(axis=0)
            y = y - y.mean()
        # The smallest L1 penalty that sets every coefficient to zero.
        alpha_max = np.abs(y @ X).max() / len(y)
        if not alpha_max > _MIN_ALPHA_MAX:
            return []
        return [
            ElasticNet(part * alpha_max / ratio, ratio, self.intercept)
            for ratio in self.l1_ratios
            for part in self.alphas
        ]

    def engine_cost(self, workload: Workload) -> Cost:
        """Estimate the cost of an inner search and a last fit in every fold."""
        n_rows = workload.n_rows
        n_columns = workload.n_columns
        n_candidates = len(self.alphas) * len(self.l1_ratios)
        search = k_fold_cost(n_rows, n_columns, count_inner_folds(self.cv), n_candidates)
        last_fit = k_fold_cost(n_rows, n_columns, n_folds=1, n_candidates=1)
        python = Cost(_SECONDS_PER_FOLD + n_candidates * _SECONDS_PER_SCORE)
        return (search + last_fit + python).repeated(workload.n_fits)

    def refit_cost(self, workload: Workload) -> Cost:
        """Return an infinite time: the shape doesn't tell how slowly small alphas converge."""
        return replace(super().refit_cost(workload), seconds=math.inf)

    def converged(self) -> Mapping[str, Any]:
        """Return the parameters that make coordinate descent run to convergence."""
        return ElasticNet().converged()

    @property
    def flattens_one_target(self) -> bool:
        return True


def _read_alphas(estimator: BaseEstimator) -> tuple[FloatArray, bool]:
    """Return the estimator's grid of alphas, and whether it is relative to the largest useful one.

    `alphas` is a list or, in later releases of scikit-learn, a count. Earlier ones have `n_alphas`.
    """
    alphas = estimator.alphas
    if alphas is None or isinstance(alphas, str):
        n_alphas = getattr(estimator, "n_alphas", None)
        alphas = n_alphas if isinstance(n_alphas, Integral) else _DEFAULT_N_ALPHAS
    if np.ndim(alphas) == 0:
        return np.geomspace(1, estimator.eps, alphas), True
    return np.asarray(alphas, float), False
