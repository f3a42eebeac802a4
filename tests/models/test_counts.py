"""Naive Bayes on counts against naive refits."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.naive_bayes import BernoulliNB, ComplementNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

import fastcv
from tests.cases import FOLDS, check_engine, check_path

Y, WEIGHT = np.arange(45) % 3, np.arange(45) % 4 * 0.7
X = np.random.default_rng(0).poisson(0.4 + (np.arange(12) % 3 == Y[:, None])).astype(float)
MODELS = [
    MultinomialNB(),
    MultinomialNB(alpha=0.01, class_prior=[0.2, 0.3, 0.5]),
    ComplementNB(),
    ComplementNB(norm=True),
    BernoulliNB(),
    BernoulliNB(binarize=1.0, fit_prior=False),
]
check = partial(check_engine, "naive_bayes", rtol=1e-9)


@pytest.mark.parametrize("folds", FOLDS)
@pytest.mark.parametrize("weight", [None, WEIGHT], ids=["plain", "weighted"])
@pytest.mark.parametrize("model", MODELS, ids=str)
def test_every_kind_of_folds(model, weight, folds):
    check(model, X if weight is None else sparse.csr_array(X), Y, folds, weight)


@pytest.mark.parametrize("model", MODELS[::2], ids=str)
def test_a_scaler_and_a_path(model):
    check(make_pipeline(MinMaxScaler(), model), X + 0.1, Y)
    check_path("naive_bayes", model, {"alpha": [1, 0.1, 5]}, X, Y, "neg_log_loss", 1e-9)


@given(st.integers(0, 999), st.sampled_from([MultinomialNB, ComplementNB, BernoulliNB]))
def test_rare_terms_under_a_tiny_alpha(seed, kind):
    stream = np.random.default_rng(seed)
    X = sparse.csr_array(stream.random((18, 30)) ** 9 * (stream.random((18, 30)) < 0.1))
    check(kind(alpha=1e-10), X, Y[:18])


def test_a_fold_that_lacks_a_class_is_rescued():
    y = np.where(np.arange(45) == 4, 9, Y)
    assert fastcv.evaluate(MultinomialNB(), X, y, cv="loo").n_rescued == 1


def test_negative_counts_are_named():
    with pytest.raises(ValueError, match=r"Negative values .* column 5"):
        fastcv.cross_val_score(MultinomialNB(), X - 9 * (np.arange(12) == 5), Y)


def test_a_close_race_between_huge_scores_is_rescued():
    check(ComplementNB(), X + 1e5, Y, rescued=45)
    check(MultinomialNB(), X + 1e6 * (np.arange(12) % 3 == Y[:, None]), Y)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_complement_of_one_column_is_left_to_scikit_learn():
    assert "one column" in fastcv.evaluate(ComplementNB(norm=True), X[:, :1], Y, cv=3).reason
