"""A transformer that gives a vectoriser's output, bit for bit, from counts that all folds share."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from scipy import sparse
from sklearn.base import BaseEstimator, clone
from sklearn.utils import Tags, get_tags

from fastcv.arrays import Array, indices
from fastcv.errors import Declined
from fastcv.preprocessing.pipelines import Step
from fastcv.preprocessing.text.counts import CountCache
from fastcv.preprocessing.text.vocabulary import as_fitted, as_transformed, choose_terms
from fastcv.preprocessing.transformers.vectorizer import VectorizerSpec


class SharedVectorizer:
    """Stands in for a `CountVectorizer` or a `TfidfVectorizer` in a fit that the user never sees.

    It has the vectoriser's parameters, and its clones have the same cache. Whatever the counts
    can't serve is left to a copy of the vectoriser itself, so every error is scikit-learn's.
    """

    def __init__(self, vectorizer: BaseEstimator, cache: CountCache) -> None:
        self._vectorizer = vectorizer
        self._cache = cache
        self._training_texts: Any = None
        self._from_counts: _FitFromCounts | None = None
        self._fitted_vectorizer: BaseEstimator | None = None

    def fit(self, X: Any, y: Any = None, **params: Any) -> SharedVectorizer:
        """Learn the vocabulary and the idf of the texts X."""
        self.fit_transform(X, y, **params)
        return self

    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Learn the vocabulary and the idf of the texts X, and return their matrix."""
        texts = _listed(X)
        self._training_texts = texts
        self._from_counts = None
        self._fitted_vectorizer = None
        if isinstance(texts, list) and not params:
            with suppress(Declined):
                from_counts = _FitFromCounts(self._vectorizer, self._cache)
                matrix = from_counts.fit_transform(texts)
                self._from_counts = from_counts
                return matrix
        self._fitted_vectorizer = clone(self._vectorizer)
        return self._fitted_vectorizer.fit_transform(texts, y, **params)

    def transform(self, X: Any) -> Any:
        """Return the matrix of the texts X, over the training texts' vocabulary."""
        texts = _listed(X)
        if self._from_counts is not None and isinstance(texts, list):
            with suppress(Declined):
                return self._from_counts.transform(texts)
        return self._whole().transform(texts)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the terms of the vocabulary."""
        return self._whole().get_feature_names_out(input_features)

    def count_ahead(self, X: Any) -> None:
        """Count the texts X now, if they can be, so that copies in other processes have them."""
        texts = _listed(X)
        if isinstance(texts, list) and not self._cache.is_full:
            with suppress(Declined):
                VectorizerSpec(Step(self._vectorizer)).check_shares_counts()
                self._cache.counts_for(self._vectorizer).of(texts)

    def _whole(self) -> BaseEstimator:
        """Return scikit-learn's own vectoriser, fitted on the training texts."""
        if self._fitted_vectorizer is None:
            self._fitted_vectorizer = clone(self._vectorizer).fit(self._training_texts)
        return self._fitted_vectorizer

    # To a pipeline and a search, it is the vectoriser.

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the vectoriser's parameters."""
        return self._vectorizer.get_params(deep)

    def set_params(self, **params: Any) -> SharedVectorizer:
        """Set the vectoriser's parameters."""
        self._vectorizer.set_params(**params)
        return self

    def get_metadata_routing(self) -> Any:
        """Return the vectoriser's requests for metadata."""
        return self._vectorizer.get_metadata_routing()

    def __sklearn_clone__(self) -> SharedVectorizer:
        return SharedVectorizer(clone(self._vectorizer), self._cache)

    def __sklearn_tags__(self) -> Tags:
        return get_tags(self._vectorizer)

    def __sklearn_is_fitted__(self) -> bool:
        return self._training_texts is not None

    def __repr__(self) -> str:
        return repr(self._vectorizer)


def _listed(X: Any) -> Any:
    """Return the texts as a list, or X itself if a vectoriser would refuse it."""
    if isinstance(X, str) or not isinstance(X, Iterable):
        return X
    return list(X)


class _FitFromCounts:
    """One fold's vocabulary and idf. Each method raises `Declined` if the counts can't serve."""

    def __init__(self, vectorizer: BaseEstimator, cache: CountCache) -> None:
        spec = VectorizerSpec(Step(vectorizer))
        spec.check_shares_counts()
        self._vectorizer = vectorizer
        self._counts = cache.counts_for(vectorizer)
        self._weighting = spec.weighting()
        self._terms = indices(0)

    def fit_transform(self, texts: list[Any]) -> Any:
        """Choose the terms and fit their weights on these texts, and return the texts' matrix."""
        counts, sorted_terms = self._counts.of(texts)
        counts = self._in_dtype(counts)
        if self._vectorizer.vocabulary is None:
            self._terms = choose_terms(self._vectorizer, counts, sorted_terms)
            counts = as_fitted(counts, self._terms)
        else:
            self._terms = indices(counts.shape[1])
            counts.sort_indices()
        if self._weighting is not None:
            self._weighting.fit(counts)
        return self._weighted(counts)

    def transform(self, texts: list[Any]) -> Any:
        """Return the texts' matrix. Other terms are dropped before a row's norm is taken."""
        counts = self._in_dtype(self._counts.of(texts).counts)
        return self._weighted(as_transformed(counts, self._terms))

    def _in_dtype(self, counts: sparse.csr_array) -> sparse.csr_array:
        """Return the counts after `dtype` and `binary`. SciPy's `astype` would reorder them."""
        counts.data = counts.data.astype(self._vectorizer.dtype)
        if self._vectorizer.binary:
            counts.data.fill(1)
        return counts

    def _weighted(self, counts: sparse.csr_array) -> Any:
        """Return the vectoriser's output for the counts of its terms, which it overwrites."""
        matrix = self._counts.sparse_type(counts)
        if self._weighting is None:
            return matrix
        return self._weighting.transform(matrix, copy=False)
