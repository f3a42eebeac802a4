"""Behind a step that no engine models, a lone model converges as a path of candidates does."""

import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Lasso, LogisticRegression
from sklearn.metrics import get_scorer
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

import fastcv
from tests import naive
from tests.cases import strengths


def texts_of(n_words):
    stream = np.random.default_rng(0)
    labels = np.arange(90) % 2
    words = stream.integers(n_words, size=(90, 12)) + labels[:, None] * n_words // 4
    return np.array([" ".join(f"w{word}" for word in row) for row in words], dtype=object), labels


TEXTS, LABELS = texts_of(40)
CV = ms.KFold(3)
LOG_LOSS = "neg_log_loss"


class Vectoriser(TfidfVectorizer):
    """A subclass may override anything, so fastcv knows nothing of it."""


MODEL = Pipeline([("words", Vectoriser()), ("m", LogisticRegression(**naive.strength(100)))])


def by_refits(model, X=TEXTS, y=LABELS, metric=LOG_LOSS):
    return naive.scores(model, X, y, CV.split(X), get_scorer(metric))


@pytest.mark.parametrize("n_words", [40, 600])
def test_a_lone_model_behind_a_vectoriser_converges(n_words):
    texts, labels = texts_of(n_words)
    expected = by_refits(naive.converged(MODEL), texts, labels)
    assert np.abs(by_refits(MODEL, texts, labels) - expected).max() > 1e-5
    options = {"cv": CV, "scoring": LOG_LOSS}
    result = fastcv.evaluate(MODEL, texts, labels, **options)
    assert (result.engine, result.n_rescued) == ("refit", 0)
    assert "Vectoriser" in result.reason
    kept = fastcv.cross_validate(MODEL, texts, labels, return_estimator=True, **options)
    lone = fastcv.cross_val_score(MODEL, texts, labels, **options)
    for found in (result.fold_scores[LOG_LOSS], kept["test_score"], lone):
        np.testing.assert_allclose(found, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("grid", "engine"),
    [
        (strengths([100], "m__"), "refit"),
        (strengths([100, 1], "m__"), "logistic"),
        ({"m__fit_intercept": [True, False]}, "logistic"),
        ({"words__binary": [False, True]}, "refit"),
    ],
)
def test_a_candidates_score_does_not_depend_on_the_others(grid, engine):
    search = fastcv.GridSearchCV(MODEL, grid, cv=CV, scoring=LOG_LOSS, refit=False)
    first = search.fit(TEXTS, LABELS).cv_results_["mean_test_score"][0]
    assert first == pytest.approx(by_refits(naive.converged(MODEL)).mean(), rel=1e-6)
    assert search.engine_ == engine


def test_a_lone_model_has_the_scores_of_a_path_whatever_its_engine_makes_of_the_data():
    for steps in ([], [("dense", FunctionTransformer(lambda X: X.toarray()))]):
        model = Pipeline([("words", Vectoriser()), *steps, ("m", Lasso(1e-3))])
        search = fastcv.GridSearchCV(model, {"m__alpha": [1e-3, 1e-2]}, cv=CV, refit=False)
        in_a_path = search.fit(TEXTS, LABELS).cv_results_["mean_test_score"][0]
        alone = fastcv.cross_val_score(model, TEXTS, LABELS, cv=CV).mean()
        assert alone == pytest.approx(in_a_path, abs=1e-7)


def test_the_model_as_given_can_still_be_asked_for():
    result = fastcv.evaluate(MODEL, TEXTS, LABELS, cv=CV, scoring=LOG_LOSS, engine="refit")
    np.testing.assert_allclose(result.fold_scores[LOG_LOSS], by_refits(MODEL))
    with pytest.raises(fastcv.NoFastPathError, match="Vectoriser"):
        fastcv.evaluate(MODEL, TEXTS, LABELS, cv=CV, engine="fast")


def test_a_model_with_no_solver_runs_its_steps_once_for_each_fold():
    sizes = []
    counted = FunctionTransformer(lambda X: sizes.append(X.shape[0]) or X)
    model = Pipeline([("words", Vectoriser()), ("counted", counted), ("m", MultinomialNB())])
    fastcv.cross_val_score(model, TEXTS, LABELS, cv=CV)
    assert sizes == [60, 30] * 3
