"""Puts a `SharedVectorizer` in the place of each vectoriser, in copies of the user's estimators.

That is done only inside *containers* that are known to do nothing with a part but fit it and
transform by it: pipelines, column transformers and unions.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from typing import Any

from sklearn.base import clone
from sklearn.utils import _safe_indexing

from fastcv.compat.private import has_callbacks
from fastcv.errors import Declined
from fastcv.preprocessing.parameters import kind_of
from fastcv.preprocessing.pipelines import Step
from fastcv.preprocessing.stages import Stage
from fastcv.preprocessing.text.counts import CountCache
from fastcv.preprocessing.text.shared_vectorizer import SharedVectorizer
from fastcv.preprocessing.transformers.vectorizer import VectorizerSpec

# Each container's list of entries, which start with a name and a part.
_LISTS = {
    "sklearn.Pipeline": "steps",
    "imblearn.Pipeline": "steps",
    "sklearn.ColumnTransformer": "transformers",
    "sklearn.FeatureUnion": "transformer_list",
}


def shares_counts(estimator: Any) -> bool:
    """Return whether the estimator is or contains a vectoriser that can work from shared counts."""
    if kind_of(estimator) not in VectorizerSpec.kinds:
        return any(shares_counts(entry[1]) for entry in _entries(estimator))
    try:
        VectorizerSpec(Step(estimator)).check_shares_counts()
    except Declined:
        return False
    return True


def with_shared_counts(estimator: Any, cache: CountCache) -> Any:
    """Return a copy whose vectorisers use the cache, or the estimator itself if none can.

    The copy has the estimator's other parts, so it must be cloned before it is fitted.
    """
    if not shares_counts(estimator):
        return estimator
    if kind_of(estimator) in VectorizerSpec.kinds:
        return SharedVectorizer(clone(estimator), cache)
    entries = [
        (name, with_shared_counts(part, cache), *columns)
        for name, part, *columns in _entries(estimator)
    ]
    container = copy(estimator)
    setattr(container, _LISTS[kind_of(estimator)], entries)
    return container


def stages_with_shared_counts(stages: Sequence[Stage], cache: CountCache) -> list[Stage]:
    """Return the stages with their vectorisers on the cache."""
    substituted = []
    for stage in stages:
        step = replace(stage.step, estimator=with_shared_counts(stage.step.estimator, cache))
        substituted.append(replace(stage, step=step))
    return substituted


def parts_within(estimator: Any) -> Iterator[Any]:
    """Yield the estimators in a container, at any depth, or else the estimator itself."""
    parts = [entry[1] for entry in _entries(estimator)]
    if not parts:
        yield estimator
        return
    for part in (*parts, getattr(estimator, "remainder", None)):
        if part is not None and not isinstance(part, str):
            yield from parts_within(part)


def names_of_parts(estimator: Any) -> Iterator[str]:
    """Yield the name of each parameter by which a search can replace a part of a container."""
    for name, part, *_ in _entries(estimator):
        yield name
        yield from (f"{name}__{inner}" for inner in names_of_parts(part))


def count_ahead(estimator: Any, X: Any) -> None:
    """Have each `SharedVectorizer` that reads X, or a column of X, count all of its texts now."""
    if isinstance(estimator, SharedVectorizer):
        estimator.count_ahead(X)
    entries = _entries(estimator)
    if hasattr(estimator, "steps"):
        entries = entries[:1]
    for _, part, *columns in entries:
        if not columns:
            count_ahead(part, X)
        elif isinstance(columns[0], str | int):
            with suppress(Exception):  # each fold's own fit reports it
                count_ahead(part, _safe_indexing(X, columns[0], axis=1))


def _entries(estimator: Any) -> list[Any]:
    """Return a container's entries.

    There are none for any other object, and for a container that is malformed, keeps its fitted
    steps on disk, or shows them to callbacks.
    """
    list_name = _LISTS.get(kind_of(estimator))
    if list_name is None or has_callbacks(estimator) or getattr(estimator, "memory", None):
        return []
    entries = getattr(estimator, list_name)
    if not isinstance(entries, list | tuple):
        return []
    if not all(isinstance(entry, list | tuple) and len(entry) > 1 for entry in entries):
        return []
    return list(entries)
