"""Any transformer that has no file of its own. scikit-learn fits it in each fold."""

from __future__ import annotations

from fastcv.errors import Declined
from fastcv.preprocessing.transformers.base import TransformerSpec

# What to use instead, by a word in the name of the step's module or class. The first match counts.
_ADVICE = {
    "Imput": "SimpleImputer is fast",
    "Encoder": "OneHotEncoder and OrdinalEncoder are fast",
    "FunctionTransformer": "if it treats each row on its own, fastcv.rowwise(step) is fast",
    "SequentialFeatureSelector": "fastcv.SequentialFeatureSelector is fast in each fold",
    "._rfe.": "fastcv.RFECV is fast in each fold",
    "feature_selection": "VarianceThreshold, SelectKBest and SelectPercentile are fast",
    "decomposition": "PCA is fast",
    "Spline": "with an array as its knots, fastcv.rowwise(step) is fast",
    "Discretizer": "with fixed edges, numpy.digitize in fastcv.rowwise is fast",
    ".Binarizer": "fastcv.rowwise(step) is fast",
    "preprocessing": "StandardScaler, RobustScaler, MinMaxScaler and MaxAbsScaler are fast",
}
_GENERAL_ADVICE = "imputers, scalers, encoders, PCA, selection and steps in fastcv.rowwise are fast"


class UnknownSpec(TransformerSpec):
    """A step that no engine models."""

    is_modelled = False

    def check(self) -> None:
        """Decline the step, and name a fast one that does a like job."""
        full_name = f"{type(self.estimator).__module__}.{self.step.name}"
        matches = (advice for word, advice in _ADVICE.items() if word in full_name)
        advice = next(matches, _GENERAL_ADVICE)
        raise Declined(f"no fast engine handles the pipeline step {self.step.title}; {advice}")

    @property
    def has_unknown_types(self) -> bool:
        return True
