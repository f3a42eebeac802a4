"""A fold's vocabulary, from the counts of its training texts alone.

The matrices are scikit-learn's down to the order of a row's entries. That order sets how a norm is
rounded, and the last bit of a norm can decide between neighbours, or between columns to select.
"""

from __future__ import annotations

from numbers import Integral

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from fastcv.arrays import IntArray, indices
from fastcv.errors import Declined


def choose_terms(
    vectorizer: BaseEstimator, counts: sparse.csr_array, sorted_terms: IntArray
) -> IntArray:
    """Return the columns of the training texts' `counts` that the vectoriser keeps, in its order.

    `sorted_terms` has all columns, by the alphabet. Raises `Declined` if none is left.
    """
    n_texts, n_terms = counts.shape
    n_texts_with_term = np.bincount(counts.indices, minlength=n_terms)[sorted_terms]
    # Whatever `min_df` is, a term must be in a training text.
    at_least = max(1, _as_number_of_texts(vectorizer.min_df, n_texts))
    at_most = _as_number_of_texts(vectorizer.max_df, n_texts)
    terms = sorted_terms[(n_texts_with_term >= at_least) & (n_texts_with_term <= at_most)]
    if len(terms) == 0:
        raise Declined("no term is left")
    if vectorizer.max_features is None or len(terms) <= vectorizer.max_features:
        return terms
    # This sort is not stable. Ties fall as in scikit-learn because it gets the very same array.
    totals = np.asarray(counts.sum(axis=0)).ravel()[terms]
    most_frequent = (-totals).argsort()[: vectorizer.max_features]
    return terms[np.sort(most_frequent)]


def _as_number_of_texts(limit: float, n_texts: int) -> float:
    """Return `min_df` or `max_df`, which is a share unless it is an integer, as a number."""
    return limit if isinstance(limit, Integral) else limit * n_texts


def as_transformed(counts: sparse.csr_array, terms: IntArray) -> sparse.csr_array:
    """Return the columns `terms` of the counts, as from `transform`: each row is sorted."""
    chosen = counts[:, terms]
    chosen.sort_indices()
    return chosen


def as_fitted(counts: sparse.csr_array, terms: IntArray) -> sparse.csr_array:
    """Return the columns `terms` of the training texts' counts, as from `fit_transform`.

    A row's entries are then in the order in which the training texts first have each term.
    """
    first_entry = np.full(counts.shape[1], counts.nnz)
    np.minimum.at(first_entry, counts.indices, indices(counts.nnz))
    by_appearance = np.argsort(first_entry[terms])
    chosen = counts.tocsc()[:, terms[by_appearance]].tocsr()  # quicker than sorting each row
    columns = by_appearance.astype(chosen.indices.dtype).take(chosen.indices)
    return sparse.csr_array((chosen.data, columns, chosen.indptr), shape=chosen.shape)
