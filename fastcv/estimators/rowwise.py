"""`rowwise`."""

from __future__ import annotations

from typing import Any, SupportsIndex

from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.preprocessing import FunctionTransformer

from fastcv.arrays import Array
from fastcv.pickles.format import Picklable, is_fastcvs_own, pickled_as


class Rowwise(Picklable, TransformerMixin, BaseEstimator):
    """A transformer that is declared to learn nothing from the rows it is fitted on.

    Parameters
    ----------
    step : transformer
        It does the work.

    Attributes
    ----------
    step_ : transformer
        A fitted copy of `step`.

    Examples
    --------
    >>> import fastcv
    >>> from sklearn.preprocessing import Normalizer
    >>> step = fastcv.rowwise(Normalizer()).fit([[1, 1]])
    >>> step.transform([[3, 4]]).tolist(), step.get_feature_names_out().tolist()
    ([[0.6, 0.8]], ['x0', 'x1'])
    """

    _pickle_kind = "rowwise"

    def __init__(self, step: Any) -> None:
        self.step = step

    def fit(self, X: Any, y: Any = None) -> Rowwise:
        """Fit a copy of the step, which may learn the number and the names of the columns.

        Parameters
        ----------
        X : array-like
            Whatever the step takes. Its errors are passed on.
        y : ignored

        Returns
        -------
        self
        """
        self.step_ = clone(self.step).fit(X)
        return self

    def transform(self, X: Any) -> Any:
        """Apply the step.

        Parameters
        ----------
        X : array-like
            Whatever the step takes. Its errors are passed on.

        Returns
        -------
        array-like
            The step's output, with a row for each row of X.

        Raises
        ------
        AttributeError
            Before `fit`.
        """
        return self.step_.transform(X)

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the step's names for the columns of its output.

        Parameters
        ----------
        input_features : array-like of str, optional
            The names of the columns of X.

        Returns
        -------
        ndarray of str

        Raises
        ------
        AttributeError
            Before `fit`, or if the step has no such names.
        """
        return self.step_.get_feature_names_out(input_features)

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        if not is_fastcvs_own(self):
            return super().__reduce_ex__(protocol)
        # The class is not public, so `restore_pickled` builds it by calling it with a step.
        return pickled_as(self._pickle_kind, self.step, state=self.__getstate__())


def rowwise(step: Any) -> Rowwise:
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

    Raises
    ------
    TypeError
        If `step` is neither a transformer nor a function.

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
