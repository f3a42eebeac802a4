"""Every transformer that fastcv knows. Importing its spec here is all that it takes to be used.

A *spec* is the class that says how fastcv handles one kind of transformer.
"""

# ruff: noqa: F401

from __future__ import annotations

from collections.abc import Iterator

from fastcv.preprocessing.parameters import kind_of
from fastcv.preprocessing.pipelines import Step
from fastcv.preprocessing.transformers.base import TransformerSpec
from fastcv.preprocessing.transformers.column_transformer import ColumnTransformerSpec
from fastcv.preprocessing.transformers.declared_rowwise import DeclaredRowwiseSpec
from fastcv.preprocessing.transformers.function_transformer import FunctionTransformerSpec
from fastcv.preprocessing.transformers.max_abs_scaler import MaxAbsScalerSpec
from fastcv.preprocessing.transformers.min_max_scaler import MinMaxScalerSpec
from fastcv.preprocessing.transformers.normalizer import NormalizerSpec
from fastcv.preprocessing.transformers.one_hot_encoder import OneHotEncoderSpec
from fastcv.preprocessing.transformers.ordinal_encoder import OrdinalEncoderSpec
from fastcv.preprocessing.transformers.pca import PCASpec
from fastcv.preprocessing.transformers.polynomial_features import PolynomialFeaturesSpec
from fastcv.preprocessing.transformers.robust_scaler import RobustScalerSpec
from fastcv.preprocessing.transformers.select_k_best import SelectKBestSpec
from fastcv.preprocessing.transformers.select_percentile import SelectPercentileSpec
from fastcv.preprocessing.transformers.simple_imputer import SimpleImputerSpec
from fastcv.preprocessing.transformers.standard_scaler import StandardScalerSpec
from fastcv.preprocessing.transformers.subset_selector import SubsetSelectorSpec
from fastcv.preprocessing.transformers.unknown import UnknownSpec
from fastcv.preprocessing.transformers.variance_threshold import VarianceThresholdSpec
from fastcv.preprocessing.transformers.vectorizer import VectorizerSpec


def _descendants(base: type[TransformerSpec]) -> Iterator[type[TransformerSpec]]:
    """Yield the subclasses of a class, at any depth."""
    for subclass in base.__subclasses__():
        yield subclass
        yield from _descendants(subclass)


TRANSFORMERS = {kind: spec for spec in _descendants(TransformerSpec) for kind in spec.kinds}
"""The class that speaks for each kind of estimator."""


def spec_of(step: Step) -> TransformerSpec:
    """Return what fastcv knows of a step. That is an `UnknownSpec` if it knows nothing."""
    spec_class = TRANSFORMERS.get(kind_of(step.estimator))
    if spec_class is None or not spec_class.recognises(step.estimator):
        return UnknownSpec(step)
    return spec_class(step)


def specs_within(step: Step) -> list[TransformerSpec]:
    """Return the specs of a step and of all known transformers in its parameters, at any depth."""
    parameters = step.estimator.get_params().values()
    inner = [Step(value) for value in parameters if kind_of(value) in TRANSFORMERS]
    return [spec_of(part) for part in (step, *inner)]
