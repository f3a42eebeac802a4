"""Naive Bayes on counts against naive refits."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import model_selection as ms
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_selection import SelectKBest, chi2
from sklearn.naive_bayes import BernoulliNB, ComplementNB, MultinomialNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

import fastcv
from tests import naive
from tests.cases import FOLDS, TABLE, check_engine, check_path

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


def test_a_search_takes_held_out_rows_below_the_scalers_range():
    model = make_pipeline(MinMaxScaler(), SelectKBest(chi2, k=2), MultinomialNB())
    grid = {"multinomialnb__alpha": [0.1, 1]}
    search = fastcv.GridSearchCV(model, grid).fit(TABLE[0], TABLE[2])
    assert search.engine_ == "naive_bayes"
    assert search.best_score_ == pytest.approx(0.583333, abs=1e-6)
    check_path("naive_bayes", model, grid, TABLE[0], TABLE[2], "neg_log_loss", 1e-9)


@pytest.mark.parametrize("held_out", [[4], [4, 5, 6]])
@pytest.mark.parametrize("model", MODELS[:4], ids=str)
def test_a_row_that_is_only_held_out_may_be_negative(model, held_out):
    negative = X - 9 * (np.arange(45) == 4)[:, None]
    splits = [(np.delete(np.arange(45), held_out), np.array(held_out))]
    result = fastcv.evaluate(model, negative, Y, cv=splits, scoring="log_loss")
    assert (result.engine, result.n_rescued) == ("naive_bayes", 0)
    theirs = naive.responses(model, negative, Y, splits, "predict_proba")
    np.testing.assert_allclose(result._details.held.responses["predict_proba"], theirs, atol=1e-9)


def test_only_the_folds_that_train_on_a_negative_row_fail():
    negative = X - 9 * (np.arange(45) == 30)[:, None]
    cv = ms.TimeSeriesSplit(4)
    with pytest.warns(FitFailedWarning):
        theirs = ms.cross_val_score(MultinomialNB(), negative, Y, cv=cv)
    with pytest.warns(FitFailedWarning):
        ours = fastcv.cross_val_score(MultinomialNB(), negative, Y, cv=cv)
    assert np.isnan(theirs).tolist() == [False, False, False, True]
    np.testing.assert_allclose(ours, theirs)


def test_a_close_race_between_huge_scores_is_rescued():
    check(ComplementNB(), X + 1e5, Y, rescued=45)
    check(MultinomialNB(), X + 1e6 * (np.arange(12) % 3 == Y[:, None]), Y)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_complement_of_one_column_is_left_to_scikit_learn():
    assert "one column" in fastcv.evaluate(ComplementNB(norm=True), X[:, :1], Y, cv=3).reason


@pytest.mark.parametrize("share", [0.03, 0.9], ids=["mostly zeros", "dense"])
@pytest.mark.parametrize("model", [BernoulliNB(binarize=1), MultinomialNB()], ids=str)
def test_dense_counts_are_summed_in_either_form(model, share):
    stream = np.random.default_rng(0)
    X = stream.integers(1, 5, size=(60, 200)) * (stream.random((60, 200)) < share)
    check_engine("naive_bayes", model, X, np.arange(60) % 3, "k-fold")
