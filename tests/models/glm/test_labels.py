"""Where only labels are scored the engine stops early, and gives the full solve's labels."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import model_selection as ms
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.pipeline import make_pipeline

import fastcv
from fastcv.models.glm.logistic.kernels import binary
from fastcv.models.glm.problem import GlmProblem
from tests import naive
from tests.cases import assert_within_contract, logits_of, scaled, two_classes

MODELS = [
    LogisticRegression(**naive.strength(100)),
    scaled(LogisticRegression()),
    scaled(LogisticRegression(class_weight="balanced")),
    make_pipeline(SimpleImputer(), LogisticRegression()),
]


def noisy(seed, n_rows, n_classes):
    """Most rows are near a boundary, and a few are wild."""
    stream = np.random.default_rng(seed)
    X = stream.standard_t(2, (n_rows, 4))
    return X, stream.permutation(n_rows) % n_classes


@given(
    seed=st.integers(0, 10**6),
    n_rows=st.sampled_from([30, 300, 4000]),
    n_classes=st.sampled_from([2, 4]),
    model=st.sampled_from(MODELS),
    cv=st.sampled_from(["loo", "5"]),
)
def test_labels_are_those_of_the_full_solve(seed, n_rows, n_classes, model, cv):
    X, y = noisy(seed, n_rows, n_classes)
    full = fastcv.evaluate(model, X, y, cv=cv, engine="fast").predictions["prediction"]
    np.testing.assert_array_equal(fastcv.cross_val_predict(model, X, y, cv=cv), full)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_labels_are_those_of_refits(n_classes):
    (X, y), model = noisy(0, 60, n_classes), scaled(LogisticRegression())
    theirs = naive.responses(naive.converged(model), X, y, ms.LeaveOneOut().split(X))
    np.testing.assert_array_equal(fastcv.cross_val_predict(model, X, y, cv="loo"), theirs)


def test_labels_take_fewer_passes_than_logits(monkeypatch):
    folds, gradients = [], GlmProblem.fold_gradients

    def counted(self, base, holders, chosen, *rest):
        folds.append(len(chosen))
        return gradients(self, base, holders, chosen, *rest)

    monkeypatch.setattr(GlmProblem, "fold_gradients", counted)
    X, y = two_classes(300, 10)
    counts = []
    for scoring in ("accuracy", "neg_brier_score"):
        folds.clear()
        fastcv.cross_val_score(LogisticRegression(), X, y, cv="loo", scoring=scoring)
        counts.append(sum(folds))
    assert 4 * counts[0] < counts[1]


@pytest.mark.parametrize("model", [LogisticRegression(), PoissonRegressor(alpha=0.01)])
def test_passes_that_skip_zeros_equal_refits(model, monkeypatch):
    calls, skipping = [], binary.sparse_fold_gradients
    monkeypatch.setattr(binary, "sparse_fold_gradients", lambda *a: calls.append(1) or skipping(*a))
    stream = np.random.default_rng(0)
    X = np.eye(40)[stream.zipf(1.6, (600, 2)) % 40].reshape(600, -1)
    y, weight = stream.integers(2, size=600), stream.choice([0, 1, 3], 600)
    splits, classifies = naive.leave_out(range(40), 600), hasattr(model, "predict_proba")
    result = fastcv.evaluate(model, X, y, cv=splits, sample_weight=weight, engine="fast")
    method, params = "decision_function" if classifies else "predict", {"sample_weight": weight}
    theirs = naive.responses(naive.converged(model), X, y, splits, method, params)
    ours = logits_of(result) if classifies else result.predictions["prediction"].to_numpy()
    assert_within_contract(ours, theirs)
    assert bool(calls) == classifies
