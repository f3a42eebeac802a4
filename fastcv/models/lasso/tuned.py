"""Reads `LassoCV` and `ElasticNetCV`. Each fold has a grid of alphas of its own."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from fastcv.arrays import FloatArray, indices
from fastcv.errors import Declined
from fastcv.models.contract import Batch, Task
from fastcv.models.each_fold import on_folds
from fastcv.models.family import Feature, Job, Model
from fastcv.models.inner_search import UNSURE, InnerSearch
from fastcv.models.lasso.spec import OF_THE_SOLVER, ElasticNet
from fastcv.preprocessing.parameters import check_parameters, check_runs_to_convergence

_UNDERSTOOD = {"alphas", "n_alphas", "eps", "l1_ratio", "fit_intercept", "cv", "verbose", "n_jobs"}


@dataclass(frozen=True)
class TunedElasticNet(Model):
    engine = "lasso"
    title = "LassoCV"
    kinds = ("sklearn.LassoCV", "sklearn.ElasticNetCV")

    alphas: tuple[float, ...] = (1.0,)
    relative: bool = True
    """Whether they are parts of the least alpha that leaves no coefficient."""
    l1_ratios: tuple[float, ...] = (1.0,)
    intercept: bool = True
    cv: Any = None

    @classmethod
    def read(cls, estimator: Any) -> TunedElasticNet:
        check_parameters(estimator, _UNDERSTOOD | OF_THE_SOLVER)
        check_runs_to_convergence(estimator)
        given = estimator.alphas
        count = getattr(estimator, "n_alphas", None)
        if given is None or isinstance(given, str):
            given = count if isinstance(count, Integral) else 100
        relative = np.ndim(given) == 0
        alphas = np.geomspace(1, estimator.eps, given) if relative else np.asarray(given, float)
        ratios = np.atleast_1d(getattr(estimator, "l1_ratio", 1.0)).astype(float)
        usable = len(alphas) and alphas.min() > 0 and 0 < ratios.min() <= ratios.max() <= 1
        if not usable or np.ndim(estimator.precompute):
            raise Declined("the lasso engine needs alphas and l1_ratio above 0, and no Gram matrix")
        unique = (tuple(np.unique(values).tolist()) for values in (alphas, ratios))
        return cls(next(unique), relative, next(unique), estimator.fit_intercept, estimator.cv)

    def obstacle(self, job: Job) -> Feature | str | None:
        return job.beyond(Feature.SPARSE_CODES)

    def solve(self, task: Task) -> Iterator[Batch]:
        if task.target.shape[1] > 1:
            raise Declined("the model takes one target")
        search = InnerSearch(self.cv, "neg_mean_squared_error", 1e-10, partial(np.mean, axis=1))
        for fold in indices(len(task.folds))[:, None]:
            train = task.folds.train(fold[0])
            if candidates := self._candidates(task.rows.take(train), task.target[train, 0]):
                (choice,) = search.choose(replace(task, folds=task.folds.only(fold)), candidates)
                yield from (
                    on_folds(task, fold, models=[candidates[choice]]) if choice != UNSURE else ()
                )

    def _candidates(self, X: FloatArray, y: FloatArray) -> list[ElasticNet]:
        X, y = (X - X.mean(axis=0), y - y.mean()) if self.intercept else (X, y)
        steepest = np.abs(y @ X).max() / len(y)
        if self.relative and not steepest > 1e-14:
            return []
        return [
            ElasticNet(alpha * steepest / ratio if self.relative else alpha, ratio, self.intercept)
            for ratio in self.l1_ratios
            for alpha in self.alphas
        ]

    def refit_work(self, job: Job) -> float:
        return np.inf

    def converged(self) -> Mapping[str, Any]:
        return ElasticNet().converged()

    @property
    def flattens_one_target(self) -> bool:
        return True
