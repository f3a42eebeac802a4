"""What must be known of a kind of ensemble, to take smaller ones from its largest fit."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from typing import Any, ClassVar

from sklearn.base import BaseEstimator


class LargestFit(ABC):
    """One fold's fit of the largest of some ensembles that differ only in their number of rounds.

    Making one fits `model` on `data`, which is X and y, with the keywords `fit_params`.
    """

    kinds: ClassVar[Sequence[str]]
    """The estimators that it serves, each as its top-level package and its class."""
    count_name: ClassVar[str] = "n_estimators"
    """The parameter that sets the number of rounds."""
    safe_fit_params: ClassVar[Collection[str]] = ("sample_weight",)
    """The keywords of `fit` with which no round depends on how many follow it."""

    def __init__(
        self, model: BaseEstimator, data: Sequence[Any], fit_params: Mapping[str, Any]
    ) -> None:
        self.model = model.fit(*data, **fit_params)

    @classmethod
    def can_share(cls, model: BaseEstimator, fit_params: Collection[str]) -> bool:
        """Return whether the first rounds of this model's fit are sure to be a smaller model's.

        `fit_params` has the names of the keywords that its `fit` will get.
        """
        params = model.get_params(deep=False)
        given = {name: value for name, value in params.items() if value is not None}
        # A user's loss or scorer may read the count, or keep a state from one fit to the next.
        if any(map(callable, given.values())):
            return False
        return cls.are_safe(given) and all(name in cls.safe_fit_params for name in fit_params)

    @classmethod
    def are_safe(cls, params: Mapping[str, Any]) -> bool:
        """Return whether, with these parameters, no round depends on how many follow it."""
        return True

    def fill_in(self, smaller: BaseEstimator) -> None:
        """Make an unfitted model with no more rounds than this one predict as its own fit would.

        Its other attributes, such as `oob_score_`, are the largest's, so no user may see it.
        """
        n_rounds = int(getattr(smaller, self.count_name))
        vars(smaller).update(vars(self.model))
        setattr(smaller, self.count_name, n_rounds)
        self.keep_first(smaller, n_rounds)

    @abstractmethod
    def keep_first(self, smaller: BaseEstimator, n_rounds: int) -> None:
        """Limit a shallow copy of the fit to its first rounds, and leave the fit unchanged.

        The fit may have stopped by itself before `n_rounds`.
        """

    def predict_with(self, smaller: BaseEstimator, **keywords: Any) -> None:
        """Replace the smaller model's responses by the largest's, called with these keywords."""
        for name in ("predict", "predict_proba", "decision_function"):
            if hasattr(self.model, name):
                method = getattr(self.model, name)
                limited = functools.partial(method, **keywords)
                # scikit-learn's scorers read the method's name.
                setattr(smaller, name, functools.update_wrapper(limited, method))
