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
from fastcv.folds.resamples import Bootstrap
from fastcv.folds.splitters import make_folds
from fastcv.folds.strings import splitter_for
from fastcv.folds.thinning import thinned
from fastcv.pickles.format import Picklable

# The thinning's seed is drawn below this, so that it is the same where an integer has 32 bits.
_SEED_LIMIT = 2**31 - 1


@dataclass(eq=False)
class Undersampled(Picklable):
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

    Raises
    ------
    ValueError
        If `majority_per_minority` is under 1, or `cv` is a string that names no folds or names
        the bootstrap.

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

    _pickle_kind = "Undersampled"

    def __post_init__(self) -> None:
        ratio = self.majority_per_minority
        if not (isinstance(ratio, Real) and ratio >= 1):
            raise ValueError(f"majority_per_minority must be a number of at least 1, got {ratio!r}")
        if isinstance(self.cv, Iterator):
            self.cv = list(self.cv)
        splitter = self._inner_splitter(groups=None)  # a bad string fails here
        if isinstance(splitter, Bootstrap):
            raise ValueError(
                "undersampling can't be combined with the bootstrap, whose optimism is that of a "
                "fit on all rows; use class weights, or a sampler inside the model's pipeline"
            )

    def split(
        self, X: Any, y: Any = None, groups: Any = None, **params: Any
    ) -> Iterator[tuple[IntArray, IntArray]]:
        """Yield each of `cv`'s splits, with its training rows thinned.

        Parameters
        ----------
        X : array-like of shape (rows, columns)
        y : array-like of shape (rows,)
            The class labels.
        groups : array-like of shape (rows,), optional
            A group for each row, for `cv`.
        **params
            Other parameters for `cv.split`.

        Yields
        ------
        train : ndarray
            The positions of the training rows that are kept, in order.
        test : ndarray
            The positions of all the test rows.

        Raises
        ------
        ValueError
            If y is not one column of class labels, or `cv` can't split these rows.

        Examples
        --------
        >>> import fastcv
        >>> import numpy as np
        >>> y = np.repeat([0, 1], [16, 4])
        >>> [(len(train), len(test)) for train, test in fastcv.Undersampled(2).split(y[:, None], y)]
        [(4, 10), (4, 10)]
        """
        X, y, groups = indexable(X, y, groups)
        folds = self._make_folds(X, y, codes=None, params={"groups": groups, **params})
        for fold in range(len(folds)):
            yield folds.train(fold), folds.test_sets[fold].copy()

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None, **params: Any) -> int:
        """Return the number of `cv`'s splits.

        Parameters
        ----------
        X, y, groups, **params
            As in `split`. They are needed only if `cv` needs them, as leave-one-out needs X.

        Returns
        -------
        int

        Raises
        ------
        ValueError
            If `cv` needs an argument that is missing.

        Examples
        --------
        >>> import fastcv
        >>> fastcv.Undersampled("3x5").get_n_splits()
        15
        """
        splitter = self._inner_splitter(groups)
        if not hasattr(splitter, "split"):
            return len(splitter)
        return splitter.get_n_splits(X, y, groups, **params)

    def get_metadata_routing(self) -> Any:
        """Return the metadata that `cv` requests. A string or a number requests `groups`.

        Returns
        -------
        sklearn.utils.metadata_routing.MetadataRequest

        Examples
        --------
        >>> import fastcv
        >>> fastcv.Undersampled(5).get_metadata_routing().consumes("split", ["groups"])
        {'groups'}
        """
        if not isinstance(self.cv, str | Integral):
            return get_routing_for_object(self.cv)
        request = MetadataRequest(owner=type(self).__name__)
        request.split.add_request(param="groups", alias=True)
        return request

    def __sklearn_clone__(self) -> Undersampled:
        return copy.deepcopy(self)

    def _inner_splitter(self, groups: Any) -> Any:
        """Return `cv` as a splitter, or as the list of pairs that it is."""
        if not isinstance(self.cv, str | Integral):
            return self.cv
        return splitter_for(
            str(self.cv),
            stratified=True,
            grouped=groups is not None,
            random_state=self.random_state,
        )

    def _make_folds(self, X: Any, y: Any, codes: IntArray | None, params: dict[str, Any]) -> Folds:
        """Return the thinned folds. `make_folds` calls this in place of listing the splits.

        `codes` numbers each row's class, if that is known, and `params` is for `cv.split`.
        """
        if codes is None:
            codes = _class_codes(y)
        splitter = self._inner_splitter(params.get("groups"))
        folds = make_folds(splitter, X, y, n_rows=len(codes), codes=codes, split_params=params)
        seed = int(check_random_state(self.random_state).randint(_SEED_LIMIT))
        return thinned(folds, codes, self.majority_per_minority, seed)


def _class_codes(y: Any) -> IntArray:
    """Return the position of each row's label among the sorted labels, (rows,)."""
    if y is None or type_of_target(y, input_name="y") not in ("binary", "multiclass"):
        raise ValueError("Undersampled needs y to be one column of class labels")
    return np.unique(np.asarray(y).ravel(), return_inverse=True)[1]
