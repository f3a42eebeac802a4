"""Tables with gaps and text, and the check of a pipeline against naive refits."""

import warnings

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.model_selection import KFold, LeaveOneOut, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils import _safe_indexing

import fastcv
from tests import naive

NUMBERS, TEXTS = ["a", "b", "c", "d", "e"], ["sex", "town"]
MEAN, MEDIAN, MODE = (SimpleImputer(strategy=s) for s in ("mean", "median", "most_frequent"))
ITERATIVE = ("logistic", "gradient_descent")
SPLITTERS = {
    "loo": LeaveOneOut(),
    "k-fold": KFold(5, shuffle=True, random_state=0),
    "time series": TimeSeriesSplit(3),
}


def patients(n_rows=70, seed=0):
    """A frame with gaps in three numbers and both texts, a quantity, and labels that follow it."""
    stream = np.random.default_rng(seed)
    X = stream.normal(size=(n_rows, 5)) + 0.5 * stream.normal(size=(n_rows, 1))
    quantity = X @ [1, -1, 0.5, 0.2, 0] + 1.5 * stream.normal(size=n_rows)
    X = np.exp(X / 3) * [1, 10, 0.1, 3, 100] + [0, 50, 0, 0, 0]
    X[:, :3][stream.random((n_rows, 3)) < 0.15] = np.nan
    frame = pd.DataFrame(X, columns=NUMBERS)
    for name, levels in zip(TEXTS, ("fm", "xyz"), strict=True):
        column = np.array(list(levels), dtype=object)[stream.permutation(n_rows) % len(levels)]
        column[np.flatnonzero(column == levels[0])[:3]] = np.nan
        column[np.flatnonzero(column == levels[1])[:3]] = np.nan
        frame[name] = pd.Series(column, dtype=object)
    return frame, quantity, (quantity > 0) * 1


def usual(*numeric, text=None, **options):
    """The usual step: an imputer and a scaler on the numbers, the mode and one-hot on the text."""
    numeric = numeric or (SimpleImputer(), StandardScaler())
    text = text or (SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore"))
    branches = [
        ("numbers", make_pipeline(*numeric), NUMBERS),
        ("text", make_pipeline(*text), TEXTS),
    ]
    return ColumnTransformer(branches, **{"sparse_threshold": 0, **options})


def refitted(model, X, y, splits, method):
    oracle = naive.converged(model)
    with warnings.catch_warnings(action="ignore"):
        fits = [(clone(oracle).fit(_safe_indexing(X, a), y[a]), b) for a, b in splits]
        return np.concatenate([getattr(fit, method)(_safe_indexing(X, b)) for fit, b in fits])


def check(model, X, y, cv, engine, most_rescued=0, every=1, oracle=None):
    """Every held-out value, or those of some folds, is within the contract."""
    result = fastcv.evaluate(model, X, y, cv=cv, engine="fast")
    assert (result.engine, result.reason) == (engine, None)
    assert result.n_rescued <= most_rescued
    methods = ("decision_function", "predict_proba") if is_classifier(model) else ("predict",)
    method = next(name for name in methods if hasattr(model, name))
    theirs = refitted(oracle or model, X, y, list(cv.split(X, y))[::every], method)
    if type(getattr(model, "steps", [(None, model)])[-1][1]).__name__ == "LogisticRegressionCV":
        # No objective fixes the logits' sum, and newton-cg lets it drift from 0.
        theirs = theirs - (theirs.mean(axis=1, keepdims=True) if theirs.ndim == 2 else 0)
    ours = result._details.held.responses[method][::every].reshape(theirs.shape)
    scale = np.maximum(1, np.abs(theirs)) if is_classifier(model) else y.std()
    assert np.max(np.abs(ours - theirs) / scale) <= (1e-6 if engine in ITERATIVE else 1e-9)
    return result
