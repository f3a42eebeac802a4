"""Reads `RidgeCV` and `RidgeClassifierCV`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from fastcv.errors import Declined
from fastcv.models.contract import Batch, Task
from fastcv.models.family import Feature, Job, Model
from fastcv.models.inner_search import InnerSearch, check_scoring, solve_chosen
from fastcv.models.ridge.spec import Ridge
from fastcv.preprocessing.parameters import check_parameters, kind_of


@dataclass(frozen=True)
class TunedRidge(Model):
    """Ridge regression, with the alpha that does best on each fold's own training rows."""

    engine = "ridge"
    title = "RidgeCV"
    kinds = ("sklearn.RidgeCV", "sklearn.RidgeClassifierCV")

    candidates: tuple[Ridge, ...] = (Ridge(),)
    search: InnerSearch | None = None
    """None for leave-one-out, whose squared errors or `scoring` are pooled."""
    scoring: str | None = None

    @classmethod
    def read(cls, estimator: Any) -> TunedRidge:
        understood = {"alphas", "fit_intercept", "scoring", "cv", "gcv_mode", "class_weight"}
        check_parameters(estimator, understood)
        alphas = np.atleast_1d(estimator.alphas)
        scoring = estimator.scoring
        numbers = alphas.ndim == 1 and len(alphas) and alphas.dtype.kind in "iuf"
        if not (numbers and np.isfinite(alphas).all() and (alphas > 0).all()):
            raise Declined("alphas is fast as a list of positive numbers")
        classifies = kind_of(estimator) == cls.kinds[1]
        class_weight = getattr(estimator, "class_weight", None) or None
        ridge = partial(Ridge, intercept=estimator.fit_intercept, class_weight=class_weight)
        candidates = tuple(map(ridge, dict.fromkeys(map(float, alphas))))
        if estimator.cv is None:
            if classifies and scoring is not None:
                raise Declined("RidgeClassifierCV is fast with a scoring only if it has a cv too")
            return cls(candidates, None, scoring and check_scoring(scoring))
        if class_weight or np.ndim(estimator.alphas) == 0:
            raise Declined("with a cv, the model is fast on a list of alphas and no class weights")
        scoring = check_scoring(scoring or ("accuracy" if classifies else "r2"))
        return cls(candidates, InnerSearch(estimator.cv, scoring, 1e-11, partial(np.mean, axis=1)))

    def obstacle(self, job: Job) -> Feature | str | None:
        weighs = self.search is None and self.scoring is None
        return job.beyond(Feature.MAPS, Feature.SPARSE_CODES, *[Feature.WEIGHTS] * weighs)

    def solve(self, task: Task) -> Iterator[Batch]:
        from fastcv.models.ridge.generalised import choose

        if task.n_classes == 1:
            raise Declined("y has only one class")
        if self.search:
            return solve_chosen(task, self.candidates, self.search.choose(task, self.candidates))
        return solve_chosen(task, self.candidates, choose(task, self.candidates, self.scoring))

    @property
    def flattens_one_target(self) -> bool:
        return True
