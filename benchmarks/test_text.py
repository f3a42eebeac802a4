"""Raw texts, with a vectoriser in front of the model."""

import functools

import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.pipeline import make_pipeline

import fastcv
from benchmarks import datasets, peers

TEXTS = {
    "5,000 generated texts": functools.cache(lambda: datasets.zipf_texts(5000)),
    "5,000 docstrings": functools.cache(lambda: datasets.docstrings(5000)),
    "100 generated texts of 20 words": lambda: datasets.zipf_texts(100, n_words=20),
}
MODELS = {"logistic": LogisticRegression(), "`MultinomialNB`": MultinomialNB()}
CV = ms.StratifiedKFold(10)
SEARCHED = {
    "tfidfvectorizer__min_df": [1, 2, 5],
    "tfidfvectorizer__sublinear_tf": [False, True],
    "multinomialnb__alpha": [0.01, 0.1, 1],
}


def same_call(call):
    """scikit-learn's time with the same arguments, and so in one process."""
    return peers.at_best(call, rounds=2)


@pytest.mark.parametrize("texts", TEXTS)
@pytest.mark.parametrize("name", MODELS)
def test_one_model(race, name, texts):
    X, y = TEXTS[texts]()
    model = make_pipeline(TfidfVectorizer(), MODELS[name])

    def peer():
        seconds = same_call(lambda: ms.cross_val_score(model, X, y, cv=CV))
        return peers.Peer("`cross_val_score`", seconds)

    race(
        f"`TfidfVectorizer` + {name}, 10-fold, {texts}",
        lambda: fastcv.cross_val_score(model, X, y, cv=CV),
        peer,
        lambda _: peers.verified_gap(model, X, y, 2, cv=CV),
    )


def test_a_refitted_model(race):
    X, y = TEXTS["5,000 docstrings"]()
    model = make_pipeline(TfidfVectorizer(), SGDClassifier(random_state=0))

    def run(package):
        return package.cross_val_score(model, X, y, cv=CV)

    race(
        "`TfidfVectorizer` + `SGDClassifier`, 10-fold, 5,000 docstrings",
        lambda: run(fastcv),
        lambda: peers.Peer("`cross_val_score`", same_call(lambda: run(ms))),
        lambda ours: np.abs(ours - run(ms)).max(),
    )


def test_a_search_over_the_vectoriser(race):
    X, y = TEXTS["5,000 docstrings"]()
    model = make_pipeline(TfidfVectorizer(), MultinomialNB())

    def run(package):
        search = package.GridSearchCV(model, SEARCHED, cv=5, refit=False)
        return search.fit(X[:1000], y[:1000]).cv_results_["mean_test_score"]

    race(
        "18 candidates of `TfidfVectorizer` + `MultinomialNB`, 5-fold, 1,000 docstrings",
        lambda: run(fastcv),
        lambda: peers.Peer("`GridSearchCV`", same_call(lambda: run(ms))),
        lambda ours: np.abs(ours - run(ms)).max(),
    )
