"""Each text's term counts, which are worked out once and then serve every fold and candidate.

A vectoriser's *analyser* is the function that turns one text into its terms. `Declined` means that
the counts can't serve, so that scikit-learn's own vectoriser must run.
"""

from __future__ import annotations

import threading
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from itertools import count, islice
from types import FunctionType
from typing import Any, NamedTuple

import joblib
import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator

from fastcv.arrays import IntArray, indices
from fastcv.errors import Declined, declining

COUNTING_PARAMETERS = (
    "input",
    "encoding",
    "decode_error",
    "strip_accents",
    "lowercase",
    "preprocessor",
    "tokenizer",
    "stop_words",
    "token_pattern",
    "ngram_range",
    "analyzer",
    "vocabulary",
)
"""The parameters of a vectoriser on which the counts of one text depend."""

# Equal texts of these types are sure to have equal terms.
_TEXT_TYPES = {str, bytes, np.str_, np.bytes_}
_DEFAULT_PATTERN = r"(?u)\b\w\w+\b"
# It finds the same words: a match takes all that is left of a word, so none starts inside one.
_QUICKER_PATTERN = r"\w\w+"
# A user's function is run again on so many texts, to see that it gives the same terms. One that
# drops a word in ten at random passes on texts of ten words once in millions of times.
_N_RECOUNTED = 8
# The counts of other settings are dropped beyond this, which is also the limit on fitted steps.
_MAX_BYTES = 2**30
# A count with its column, and a short string with its number and its place in a dict.
_BYTES_PER_COUNT = 8
_BYTES_PER_TERM = 150


class CountedRows(NamedTuple):
    """Some texts' counts. The columns are all terms seen so far, in these texts or in others."""

    counts: sparse.csr_array
    """(texts, terms). A row's entries are in the order in which its text first has each term."""
    sorted_terms: IntArray
    """The columns, in the alphabetical order of their terms."""


class TextCounts:
    """The counts under one analyser. It counts a text when it is first asked for it.

    A term keeps its column as more are added. A copy in another process has no terms, which would
    be slow to send, and so serves only the texts that were counted before.
    """

    def __init__(self, vectorizer: BaseEstimator) -> None:
        """Check the vectoriser's analyser, with scikit-learn's own warnings about it."""
        from sklearn.feature_extraction.text import CountVectorizer

        params = {name: getattr(vectorizer, name) for name in COUNTING_PARAMETERS}
        self._has_users_function = any(map(callable, params.values()))
        self._has_fixed_vocabulary = vectorizer.vocabulary is not None
        if not self._has_fixed_vocabulary:
            params["vocabulary"] = [""]  # with which it can be fitted on no texts
        counter = CountVectorizer(**params)
        self.sparse_type = type(counter.fit_transform([]))
        """The class of scikit-learn's output, which depends on its version and configuration."""
        if counter.token_pattern == _DEFAULT_PATTERN:
            counter.token_pattern = _QUICKER_PATTERN
        self._analyse = counter.build_analyzer()
        self._column_of: dict[Any, int] = defaultdict(count().__next__)
        if self._has_fixed_vocabulary:
            self._column_of = counter.vocabulary_
        self._row_of: dict[Any, int] = {}
        self._counts = sparse.csr_array((0, len(self._column_of)), dtype=np.intc)
        self._sorted_terms = indices(len(self._column_of))
        self._lock = threading.Lock()

    @property
    def n_bytes(self) -> int:
        """About how much memory the counts and their terms take."""
        return _BYTES_PER_COUNT * self._counts.nnz + _BYTES_PER_TERM * self._counts.shape[1]

    def of(self, texts: Sequence[Any]) -> CountedRows:
        """Return these texts' counts, in a matrix that the caller may change. May decline."""
        if not set(map(type, texts)) <= _TEXT_TYPES:
            raise Declined("a text is no string")
        with self._lock:
            new_texts = [text for text in dict.fromkeys(texts) if text not in self._row_of]
            if new_texts:
                self._add(new_texts)
            rows = np.fromiter(map(self._row_of.__getitem__, texts), np.int64, len(texts))
            return CountedRows(self._counts[rows], self._sorted_terms)

    def _add(self, texts: Sequence[Any]) -> None:
        """Count new texts. If that fails, nothing more is ever counted."""
        analyse = self._analyse
        if analyse is None:
            raise Declined("no more texts can be counted")
        self._analyse = None
        columns: list[int] = []
        counts: list[int] = []
        starts = [0]
        first_results: list[Counter[Any]] = []
        with declining("the analyser fails"):
            for text in texts:
                term_counts = self._count(analyse(text))
                columns.extend(map(self._column_of.__getitem__, term_counts))
                counts.extend(term_counts.values())
                starts.append(len(columns))
                if self._has_users_function and len(first_results) < _N_RECOUNTED:
                    first_results.append(term_counts)
            for text, term_counts in zip(texts, first_results, strict=False):
                if list(self._count(analyse(text)).items()) != list(term_counts.items()):
                    self._row_of.clear()
                    raise Declined("the analyser gives one text other terms each time")
            self._append_rows(counts, columns, starts)
            self._sort_terms()
        self._row_of.update(zip(texts, count(self._counts.shape[0] - len(texts))))
        self._analyse = analyse

    def _count(self, terms: Iterable[Any]) -> Counter[Any]:
        """Return how often each term occurs, leaving out any that a fixed vocabulary lacks."""
        if self._has_fixed_vocabulary:
            return Counter(filter(self._column_of.__contains__, terms))
        return Counter(iter(terms))  # of a dict itself, `Counter` would take the values

    def _sort_terms(self) -> None:
        """Put the new terms into the alphabetical order. Those in order already cost little."""
        n_sorted = len(self._sorted_terms)
        if n_sorted == len(self._column_of):
            return
        if not set(map(type, islice(self._column_of, n_sorted, None))) <= {str, np.str_}:
            raise Declined("a term is no string")
        terms = list(self._column_of)
        columns = [*self._sorted_terms.tolist(), *range(n_sorted, len(terms))]
        columns.sort(key=terms.__getitem__)
        self._sorted_terms = np.array(columns, dtype=np.int64)

    def _append_rows(self, counts: list[int], columns: list[int], starts: list[int]) -> None:
        """Put new rows, given as the three lists of a CSR matrix, under the others."""
        old = self._counts
        if old.nnz + len(counts) > np.iinfo(np.int32).max:
            raise Declined("there are too many counts to keep")
        arrays = (
            np.concatenate([old.data, np.array(counts, dtype=np.intc)]),
            np.concatenate([old.indices, np.array(columns, dtype=np.int32)]),
            np.concatenate([old.indptr[:-1], old.nnz + np.array(starts, dtype=np.int32)]),
        )
        shape = (old.shape[0] + len(starts) - 1, len(self._column_of))
        self._counts = sparse.csr_array(arrays, shape=shape)

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            copies = {"_row_of": dict(self._row_of), "_column_of": {}}
            return {**vars(self), **copies, "_analyse": None, "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())


class CountCache:
    """The `TextCounts` of each analyser that one cross-validation meets."""

    def __init__(self) -> None:
        self._by_analyser: dict[Hashable, TextCounts] = {}

    @property
    def is_full(self) -> bool:
        """Whether the counts of another analyser would take the place of earlier ones."""
        return sum(counts.n_bytes for counts in list(self._by_analyser.values())) > _MAX_BYTES

    def counts_for(self, vectorizer: BaseEstimator) -> TextCounts:
        """Return the counts of all vectorisers that count a text as this one does. May decline."""
        with declining("the vectoriser's analyser can't be shared"):
            key = tuple(_key_of(getattr(vectorizer, name)) for name in COUNTING_PARAMETERS)
            counts = self._by_analyser.get(key)
            if counts is not None:
                return counts
            if self.is_full:
                self._by_analyser.clear()
            return self._by_analyser.setdefault(key, TextCounts(vectorizer))

    def __getstate__(self) -> dict[str, Any]:
        return {"_by_analyser": dict(self._by_analyser)}  # another thread may add to it

    def __deepcopy__(self, memo: Any) -> CountCache:
        return self


def _key_of(value: Any) -> Hashable:
    """Return a key that a parameter's value shares with its clones, and with no other value."""
    if value is None or isinstance(value, str | bool | np.bool_ | FunctionType):
        return value
    if callable(value):  # `clone` makes a deep copy of it
        return "callable", joblib.hash(value)
    if isinstance(value, dict):
        return dict, tuple(value.items())
    if isinstance(value, set):
        return frozenset(value)
    if isinstance(value, list | tuple | np.ndarray):
        return tuple(value), frozenset(map(type, value))
    raise Declined(f"a {type(value).__name__} may not be the same when it is read again")
