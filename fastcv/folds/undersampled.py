"""`Undersampled`."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state, indexable
from sklearn.utils.metadata_routing import MetadataRequest, get_routing_for_object
from sklearn.utils.multiclass import type_of_target

from fastcv.arrays import IntArray
from fastcv.folds.folds import Folds
from fastcv.folds.splitters import make_folds
from fastcv.folds.strings import splitter_for
from fastcv.folds.thinning import thinned


@dataclass(eq=False)
class Undersampled:
    """A splitter that thins the larger classes of each training part, and no test part.

    Parameters
    ----------
    cv : str, int, splitter or iterable of (train, test)
        The splits to thin. A string or a number means what it means in `evaluate`: shuffled,
        stratified folds, which keep groups whole if there are any.
    majority_per_minority : float, default 1.0
        Each class keeps at most this many rows for each row of the training part's rarest class.
        At least 1.
    random_state : int, RandomState or None, default 0
        Seeds the thinning, and the folds of a string or number. With an integer, every call
        gives the same splits.

    Examples
    --------
    >>> import fastcv
    >>> import numpy as np
    >>> y = np.repeat([0, 1], [90, 10])
    >>> train, test = next(fastcv.Undersampled(5, majority_per_minority=2).split(y[:, None], y))
    >>> np.bincount(y[train]).tolist(), np.bincount(y[test]).tolist()
    ([16, 8], [18, 2])
    """

    cv: Any
    majority_per_minority: float = 1.0
    random_state: Any = 0

    def __post_init__(self) -> None:
        ratio = self.majority_per_minority
        if not (isinstance(ratio, Real) and ratio >= 1):
            raise ValueError(f"majority_per_minority must be a number of at least 1, got {ratio!r}")
        if isinstance(self.cv, Iterator):
            self.cv = list(self.cv)
        self._inner(None)  # a bad string fails here

    def split(
        self, X: Any, y: Any = None, groups: Any = None, **params: Any
    ) -> Iterator[tuple[IntArray, IntArray]]:
        """The thinned training rows, in order, and the test rows of each of `cv`'s splits."""
        X, y, groups = indexable(X, y, groups)
        folds = self._make_folds(X, y, None, {"groups": groups, **params})
        for fold in range(len(folds)):
            yield folds.train(fold), folds.tests[fold].copy()

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None, **params: Any) -> int:
        """The number of `cv`'s splits."""
        inner = self._inner(groups)
        if not hasattr(inner, "split"):
            return len(inner)
        return inner.get_n_splits(X, y, groups, **params)

    def get_metadata_routing(self) -> Any:
        """What `cv` requests. A string or a number requests `groups`."""
        if not isinstance(self.cv, str | Integral):
            return get_routing_for_object(self.cv)
        request = MetadataRequest(owner=type(self).__name__)
        request.split.add_request(param="groups", alias=True)
        return request

    def __sklearn_clone__(self) -> Undersampled:
        return copy.deepcopy(self)

    def _inner(self, groups: Any) -> Any:
        if not isinstance(self.cv, str | Integral):
            return self.cv
        grouped = groups is not None
        seed = self.random_state
        return splitter_for(str(self.cv), stratified=True, grouped=grouped, random_state=seed)

    def _make_folds(self, X: Any, y: Any, codes: IntArray | None, params: dict[str, Any]) -> Folds:
        codes = _class_codes(y) if codes is None else codes
        folds = make_folds(self._inner(params.get("groups")), X, y, len(codes), codes, params)
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        return thinned(folds, codes, self.majority_per_minority, seed)


def _class_codes(y: Any) -> IntArray:
    if y is None or type_of_target(y, input_name="y") not in ("binary", "multiclass"):
        raise ValueError("Undersampled needs y to be one column of class labels")
    return np.unique(np.asarray(y).ravel(), return_inverse=True)[1]
