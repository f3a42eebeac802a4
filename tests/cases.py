"""Data, models and checks that several test files use."""

import subprocess
import sys
import warnings
from contextlib import nullcontext

import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastcv
from fastcv.models.dispatch import run_engine
from fastcv.runner.execute import solve
from tests import naive

LINE = np.arange(6.0)[:, None]
LABELS = np.array([0, 0, 1, 0, 1, 1])
TARGET = np.array([1.0, 3, 2, 5, 4, 9])
WEIGHTS = np.array([1.0, 2, 3, 1, 2, 3])
BLANK = np.zeros((20, 1))
ALTERNATING = np.arange(20) % 2


def two_classes(n_rows=60, n_columns=3, seed=0):
    """Correlated columns of unequal scale, and classes that overlap."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((n_rows, n_columns)) + 0.5 * rng.standard_normal((n_rows, 1))
    signal = X @ rng.standard_normal(n_columns)
    y = signal / signal.std() + rng.logistic(size=n_rows) > 0
    return X * np.geomspace(0.3, 5, n_columns) + 1, y.astype(int)


def scaled(model, **options):
    return make_pipeline(StandardScaler(**options), model)


def strengths(values, prefix=""):
    """A grid over these values of `LogisticRegression`'s C, in any version's spelling."""
    (name,) = naive.strength(1.0)
    return {prefix + name: [naive.strength(C)[name] for C in values]}


def expect_deprecations_of(model):
    """For a block in which scikit-learn fits the model: from 1.10, liblinear warns."""
    if "liblinear" in repr(model) and "alpha" in naive.strength(1.0):
        return pytest.warns(FutureWarning, match="'(liblinear|intercept_scaling)' was deprecated")
    return nullcontext()


def logits_of(result):
    """Fold after fold. The public probabilities would round large logits away."""
    return result._details.held.responses["decision_function"]


def assert_within_contract(ours, theirs, rtol=1e-6):
    assert ours.shape == theirs.shape
    assert np.max(np.abs(ours - theirs) / np.maximum(1, np.abs(theirs))) <= rtol


def run_python(code):
    """What the code prints, in a fresh process."""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def _table():
    stream = np.random.RandomState(0)
    X = stream.randn(120, 4)
    numbers = X @ [1, 2, 0, -1] + stream.randn(120)
    return (X, numbers, (numbers > 0) * 1), np.exp(2 * stream.randn(120))


TABLE, WIDE_WEIGHTS = _table()
"""X, numbers and labels; and weights for them that span four orders of magnitude."""
GROUPS = np.arange(120) // 10


def batches_of(task):
    """The engine's batches, with the folds marked that the runner rescues for every engine."""
    weightless = solve._weightless(task)
    for batch in run_engine(task):
        if weightless is not None:
            solve._rescue(batch, weightless[batch.folds])
        solve._rescue_unless_finite(batch, task.folds.test_sets.select(batch.folds))
        yield batch


FOLDS = {
    "loo": ms.LeaveOneOut(),
    "k-fold": ms.RepeatedKFold(n_splits=4, n_repeats=2, random_state=0),
    "bootstrap": None,
}


def check_engine(engine, model, X, y, folds="loo", weight=None, rescued=0, rtol=1e-6, oracle=None):
    """The engine runs, and its rawest response is within `rtol` of converged refits'.

    `oracle` is another model and X to refit.
    """
    stream, n_rows = np.random.default_rng(0), X.shape[0]
    draws = [(stream.integers(n_rows, size=n_rows), np.arange(k, n_rows, 3)) for k in range(3)]
    splits = list(FOLDS[folds].split(X)) if FOLDS[folds] else draws
    result = fastcv.evaluate(model, X, y, cv=splits, sample_weight=weight, engine="fast")
    assert (result.engine, result.n_rescued) == (engine, rescued)
    method = next(m for m in ("decision_function", "predict_proba", "predict") if hasattr(model, m))
    prefix = f"{model.steps[-1][0]}__" if hasattr(model, "steps") else ""
    model, X = oracle or (model, X)
    params = None if weight is None else {f"{prefix}sample_weight": weight}
    with warnings.catch_warnings(action="ignore"):
        theirs = naive.responses(naive.converged(model), X, y, splits, method, params)
    ours = result._details.held.responses[method].reshape(theirs.shape)
    assert_within_contract(ours, theirs, rtol)
    return ours


def check_path(engine, model, grid, X, y, scoring, atol=1e-6):
    """A search has the test and training scores of converged refits."""
    options = {"cv": 3, "scoring": scoring, "return_train_score": True, "refit": False}
    ours = fastcv.GridSearchCV(model, grid, **options).fit(X, y)
    with warnings.catch_warnings(action="ignore"):
        theirs = ms.GridSearchCV(naive.converged(model), grid, **options).fit(X, y)
    assert (ours.engine_, ours.reason_) == (engine, None)
    for key in ("split0_test_score", "mean_test_score", "mean_train_score"):
        np.testing.assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], atol=atol)
