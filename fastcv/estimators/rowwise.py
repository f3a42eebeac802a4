"""`rowwise`."""

from __future__ import annotations

from typing import Any

from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.preprocessing import FunctionTransformer


class Rowwise(TransformerMixin, BaseEstimator):
    """A transformer that is declared to learn nothing from the rows it is fitted on."""

    def __init__(self, step: Any) -> None:
        self.step = step

    def fit(self, X: Any, y: Any = None) -> Rowwise:
        self.step_ = clone(self.step).fit(X)
        return self

    def transform(self, X: Any) -> Any:
        return self.step_.transform(X)

    def get_feature_names_out(self, input_features: Any = None) -> Any:
        return self.step_.get_feature_names_out(input_features)


def rowwise(step: Any) -> Any:
    """Declare that a pipeline step treats each row on its own, so it can be applied just once.

    The step must learn nothing from the data, such as a mean spectrum, or held-out rows leak
    into training. fastcv tries it on a few rows alone, and refits if they come out differently.

    Parameters
    ----------
    step : transformer or function
        A function is wrapped in a `FunctionTransformer`.

    Returns
    -------
    transformer
        For a pipeline or a `ColumnTransformer`, before any step that is fitted on its columns.
        The step's own parameters are named `step__<name>`.

    Examples
    --------
    >>> import fastcv, numpy as np
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from sklearn.pipeline import make_pipeline
    >>> model = make_pipeline(fastcv.rowwise(np.tanh), Ridge())
    >>> fastcv.evaluate(model, *load_diabetes(return_X_y=True), cv="loo").engine
    'ridge'
    """
    if hasattr(step, "transform"):
        return Rowwise(step)
    if not callable(step):
        raise TypeError(f"rowwise takes a transformer or a function, got {step!r}")
    return Rowwise(FunctionTransformer(step))
