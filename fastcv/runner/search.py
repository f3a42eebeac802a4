"""A grid search's request and its results, for fastcv's `GridSearchCV` or scikit-learn's."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.stats import rankdata
from sklearn import model_selection

from fastcv.errors import warn
from fastcv.recipes.sklearn_private import parameter_columns
from fastcv.recipes.steps import routing_enabled
from fastcv.runner.request import Request, read_target
from fastcv.runner.routing import make_request
from fastcv.runner.scorers import named_metrics, sklearn_scorer
from fastcv.runner.scores import SINGLE, Scores


def request_of(search: Any, X: Any, y: Any, params: dict[str, Any]) -> tuple[Request, Any]:
    """The request of `search.fit(X, y, **params)`, and its scorer."""
    candidates = list(model_selection.ParameterGrid(search.param_grid))
    if not candidates:
        raise ValueError("No fits were performed, as param_grid has no candidates.")
    target = read_target(search.estimator, y)
    scorer = sklearn_scorer(search.estimator, search.scoring, target, search.error_score == "raise")
    if named_metrics(search.scoring) is not None:
        search._check_refit_for_multimetric(scorer._scorers)
    groups = None if routing_enabled() else params.pop("groups", None)
    options = {name: getattr(search, name) for name in ("cv", "n_jobs", "pre_dispatch")}
    options |= {"error_score": search.error_score, "verbose": search.verbose * (search.verbose > 1)}
    request = make_request(
        "GridSearchCV",
        *(search.estimator, X, y, target),
        groups=groups,
        scorer=scorer,
        params=params,
        candidates=candidates,
        **options,
    )
    # From scikit-learn 1.7, a search hands its sample weights to the scorer too.
    takes_weights = getattr(search, "_check_scorers_accept_sample_weight", lambda: False)
    if not routing_enabled() and params.get("sample_weight") is not None and takes_weights():
        request = replace(request, score_params={"sample_weight": params["sample_weight"]})
    return request, scorer


class Results:
    """`cv_results_`, in scikit-learn's order."""

    def __init__(self, candidates: Sequence[Mapping[str, Any]], scores: Scores) -> None:
        self.metrics = list(scores.test)
        self._tables = {f"test_{metric}": table for metric, table in scores.test.items()}
        self._tables |= {f"train_{metric}": table for metric, table in scores.train.items()}
        self.summary = _summarise(candidates, scores)

    @cached_property
    def whole(self) -> dict[str, Any]:
        """Built on first use: under leave-one-out, its keys cost as much as the search."""
        results = {}
        for key, values in self.summary.items():
            name = key.removeprefix("mean_")
            if (table := self._tables.get(name)) is None:
                results[key] = values
                continue
            results.update((f"split{fold}_{name}", column) for fold, column in enumerate(table.T))
            with np.errstate(invalid="ignore"):
                results |= {key: values, f"std_{name}": table.std(axis=1)}
        return results

    def deciding_metric(self, search: Any) -> Any:
        return search.refit if self.has_several(search) else SINGLE

    def has_several(self, search: Any) -> bool:
        return named_metrics(search.scoring) is not None or self.metrics != [SINGLE]

    def best_index(self, search: Any) -> int:
        if self.has_several(search):
            search._check_refit_for_multimetric(self.metrics)
        results = self.whole if callable(search.refit) else self.summary
        return search._select_best_index(search.refit, self.deciding_metric(search), results)


def _summarise(candidates: Sequence[Mapping[str, Any]], scores: Scores) -> dict[str, Any]:
    """`cv_results_` without the scores' splits and spreads, in scikit-learn's order."""
    results: dict[str, Any] = {}
    for name, times in (("fit_time", scores.fit_time), ("score_time", scores.score_time)):
        # Where no fold was refitted, a candidate's times are one number, broadcast.
        times = times if times.strides[1] else times[:, :1]
        results |= {f"mean_{name}": times.mean(axis=1), f"std_{name}": times.std(axis=1)}
    results.update(parameter_columns(candidates), params=candidates)
    for metric in scores.test:
        for side, tables in (("test", scores.test), ("train", scores.train)):
            if metric not in tables:
                continue
            results[f"mean_{side}_{metric}"] = means = tables[metric].mean(axis=1)
            if not np.isfinite(means).all():
                warn(f"One or more of the {side} scores are non-finite: {means}")
            if side == "test":
                ranks = rankdata(-np.where(np.isnan(means), -np.inf, means), method="min")
                results[f"rank_test_{metric}"] = ranks.astype(np.int32)
    return results
