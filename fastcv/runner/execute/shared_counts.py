"""Makes the text vectorisers of a plan's folds and candidates work from one set of counts."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any

from joblib import effective_n_jobs

from fastcv.preprocessing.text.counts import CountCache
from fastcv.preprocessing.text.substitution import count_ahead, names_of_parts, with_shared_counts
from fastcv.runner.plan.plan import Plan
from fastcv.runner.plan.request import Request
from fastcv.runner.plan.text import may_share_counts


def sharing_counts(plan: Plan) -> Plan:
    """Return a plan whose fits tokenise each text once, or the plan itself if they can't."""
    request = plan.request
    if not may_share_counts(request, plan.needs):
        return plan
    substitutes = _Substitutes(request.text_counts)
    estimator = substitutes.of(request.estimator)
    parts = set(names_of_parts(request.estimator))
    candidates = [substitutes.among(params, parts) for params in request.candidates]
    choices = [
        replace(
            choice,
            estimator=substitutes.of(choice.estimator),
            params=substitutes.among(choice.params, set(names_of_parts(choice.estimator))),
        )
        for choice in plan.choices
    ]
    if not substitutes.has_any:
        return plan
    request = replace(request, estimator=estimator, candidates=candidates)
    _count_for_workers(request)
    return replace(plan, request=request, choices=choices)


class _Substitutes:
    """Gives each estimator one substitute, so that candidates that shared a step still do."""

    def __init__(self, cache: CountCache) -> None:
        self._cache = cache
        self.has_any = False
        self._by_id: dict[int, Any] = {}

    def of(self, estimator: Any) -> Any:
        """Return the estimator with its vectorisers on the cache."""
        if id(estimator) not in self._by_id:
            substitute = with_shared_counts(estimator, self._cache)
            self._by_id[id(estimator)] = substitute
            self.has_any |= substitute is not estimator
        return self._by_id[id(estimator)]

    def among(self, params: Mapping[str, Any], parts: set[str]) -> Mapping[str, Any]:
        """Return a candidate's parameters, with substitutes for those that are among `parts`."""
        names = parts.intersection(params)
        if not names:
            return params
        substituted: Any = copy(params)  # which keeps any columns that the candidate has
        substituted.update({name: self.of(params[name]) for name in names})
        return substituted


def _count_for_workers(request: Request) -> None:
    """Count the texts here, if worker processes would otherwise each count them for every fold.

    With a worker for each fold, that takes them no longer.
    """
    with suppress(Exception):  # a candidate's own fit reports what is wrong with it
        if 1 < effective_n_jobs(request.options.n_jobs) < len(request.folds):
            for candidate in range(len(request.candidates)):
                count_ahead(request.candidate(candidate), request.X_of(candidate))
