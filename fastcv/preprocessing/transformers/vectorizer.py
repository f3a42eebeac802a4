"""`CountVectorizer` and `TfidfVectorizer`.

Each fold has columns of its own, so no map describes them and the stage is opaque. But their texts
are tokenised only once: `preprocessing/text/` fits each fold from the shared counts.
"""

from __future__ import annotations

import numpy as np
from sklearn.base import BaseEstimator

from fastcv.compat.versions import is_untested
from fastcv.errors import Declined, declining
from fastcv.preprocessing.text.counts import COUNTING_PARAMETERS
from fastcv.preprocessing.transformers.base import TransformerSpec

_VOCABULARY_PARAMETERS = ("min_df", "max_df", "max_features", "binary", "dtype")
_WEIGHTING_PARAMETERS = ("norm", "use_idf", "smooth_idf", "sublinear_tf")
_FLOATS = (np.float64, np.float32)


class VectorizerSpec(TransformerSpec):
    """Counts the terms of a vocabulary that it learns, and may weight them by their rarity."""

    kinds = ("sklearn.CountVectorizer", "sklearn.TfidfVectorizer")
    parameters = (*COUNTING_PARAMETERS, *_VOCABULARY_PARAMETERS, *_WEIGHTING_PARAMETERS)
    is_modelled = False  # an untested scikit-learn runs all of it

    def check(self) -> None:
        """Decline the step, which no map describes."""
        super().check()
        self.check_shares_counts()
        raise Declined(
            f"{self.step.title} gives each fold its own columns, which leaves an engine nothing to "
            "share"
        )

    def check_shares_counts(self) -> None:
        """Raise `Declined` if scikit-learn must tokenise the texts of each fold."""
        self.check_parameters()
        if is_untested():
            raise self.refitted_with("a scikit-learn newer than any that fastcv was tested with")
        dtype = self.estimator.dtype
        with declining(f"{self.step.title} has no valid dtype"):
            is_whole = dtype is not None and np.dtype(dtype).kind in "biu"
            is_float = dtype in _FLOATS
        # `TfidfVectorizer` warns of any other type.
        if not (is_float or (is_whole and not self._has_weighting)):
            raise self.refitted_with(f"dtype={dtype!r}; numpy.float64 and numpy.float32 are fast")

    def weighting(self) -> BaseEstimator | None:
        """Return the unfitted `TfidfTransformer` that the step applies to its counts, if any."""
        from sklearn.feature_extraction.text import TfidfTransformer

        if not self._has_weighting:
            return None
        params = {name: getattr(self.estimator, name) for name in _WEIGHTING_PARAMETERS}
        return TfidfTransformer(**params)

    @property
    def _has_weighting(self) -> bool:
        return self.step.name == "TfidfVectorizer"

    @property
    def has_unknown_types(self) -> bool:
        return True
