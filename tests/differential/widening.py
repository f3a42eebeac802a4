"""Turns to float64 for the oracle, once the steps that read types have seen the user's own."""

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.preprocessing import FunctionTransformer


def is_narrow(X):
    return np.float32 in (list(X.dtypes) if isinstance(X, pd.DataFrame) else [X.dtype])


def widened(estimator, X, typed_steps):
    """Return an estimator and an X that work in float64 after the first `typed_steps` steps.

    The model counts as a step, so it too can get the user's own types.
    """
    if typed_steps == 0:
        return estimator, _in_float64(X)
    estimator = clone(estimator)
    if typed_steps < len(getattr(estimator, "steps", [])):
        estimator.steps.insert(typed_steps, ("widen", FunctionTransformer(_in_float64)))
    return estimator, X


def _in_float64(X):
    return X.astype(np.float64)
