"""Refitted candidates share steps and trees, and score exactly as in scikit-learn."""

import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.ensemble import (
    ExtraTreesRegressor,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_extraction.text import CountVectorizer, TfidfTransformer, TfidfVectorizer
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import PowerTransformer, StandardScaler, TargetEncoder
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import fastcv
from fastcv.compat.versions import UNCUT_PARAMS
from fastcv.preprocessing.text.shared_vectorizer import SharedVectorizer
from fastcv.runner.execute import jobs
from fastcv.runner.plan import sharing
from tests.cases import two_classes

X, Y = two_classes()
WORDS = np.array(["red", "green", "blue", "cyan", "black", "white", "pink", "grey"])
TEXTS = [
    " ".join(WORDS[np.random.default_rng(i).integers(0, 6, 5) + 2 * y]) for i, y in enumerate(Y)
]
SGD = SGDClassifier(random_state=0)


@pytest.fixture
def count(monkeypatch):
    def count(kind, method):
        calls, original = [], getattr(kind, method)
        monkeypatch.setattr(kind, method, lambda *a, **k: calls.append(1) or original(*a, **k))
        return calls

    return count


def assert_same(model, grid, X, before=lambda: None, params=None, **options):
    """Gives what `before` returns, between scikit-learn's search and ours."""
    options = {"cv": 3, "refit": False, "return_train_score": True, **options}
    np.random.seed(0)
    theirs = ms.GridSearchCV(model, grid, **options).fit(X, Y, **params or {}).cv_results_
    np.random.seed(0)
    calls = before()
    ours = fastcv.GridSearchCV(model, grid, **options).fit(X, Y, **params or {}).cv_results_
    for key in (key for key in theirs if key.endswith("_score")):
        np.testing.assert_array_equal(ours[key], theirs[key])
    return calls


def test_a_vectoriser_is_fitted_once_per_fold(count):
    grid = {
        "sgdclassifier__alpha": [1e-3, 1e-2, 0.1, 1],
        "sgdclassifier__penalty": ["l1", "l2", None],
    }
    model = make_pipeline(TfidfVectorizer(), SGD)
    assert (
        len(assert_same(model, grid, TEXTS, lambda: count(SharedVectorizer, "fit_transform"))) == 3
    )


def test_each_step_is_fitted_once_for_each_setting_up_to_it(count):
    model = Pipeline([("words", CountVectorizer()), ("idf", TfidfTransformer()), ("model", SGD)])
    grid = {
        "words__ngram_range": [(1, 1), (1, 2)],
        "idf": [TfidfTransformer(), "passthrough", TfidfTransformer(norm="l1")],
        "model__alpha": [0.01, 1],
    }

    def counts():
        return count(SharedVectorizer, "fit_transform"), count(TfidfTransformer, "fit")

    assert list(map(len, assert_same(model, grid, TEXTS, counts))) == [3 * 2, 3 * 4]


@pytest.mark.parametrize(
    "options", [{}, {"n_jobs": 2}, {"scoring": lambda m, X, y: m[0].scale_[0]}]
)
def test_steps_that_work_in_place_and_an_unseeded_model(options):
    tree = DecisionTreeClassifier(max_features=1, random_state=options.get("n_jobs"))
    model = make_pipeline(StandardScaler(copy=False), PowerTransformer(copy=False), tree)
    grid = {
        "powertransformer__standardize": [True, False],
        "decisiontreeclassifier__max_depth": [1, 3],
    }
    options = {**options, "return_train_score": False}  # scikit-learn would scale those rows twice
    assert_same(
        model, grid, X, params={"decisiontreeclassifier__sample_weight": 1.0 + Y}, **options
    )


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_a_step_whose_fit_transform_differs_from_its_transform(monkeypatch):
    monkeypatch.setattr(jobs, "MAX_CACHED_BYTES", 1)
    model = make_pipeline(TargetEncoder(random_state=0), SGD)
    assert_same(model, {"sgdclassifier__alpha": [0.01, 1]}, X.round())


def test_a_shared_step_that_fails_fails_each_candidate():
    grid = {"tfidfvectorizer__min_df": [1, 999], "sgdclassifier__alpha": [0.01, 1]}
    with (
        pytest.warns(UserWarning, match="non-finite"),
        pytest.warns(FitFailedWarning, match="6 fits"),
    ):
        assert_same(make_pipeline(TfidfVectorizer(), SGD), grid, TEXTS)


@pytest.mark.parametrize("in_pipeline", [False, True])
@pytest.mark.parametrize(
    ("model", "tree"),
    [
        (RandomForestClassifier(random_state=0), DecisionTreeClassifier),
        (GradientBoostingClassifier(subsample=0.7, random_state=0), DecisionTreeRegressor),
        (ExtraTreesRegressor(random_state=0), None),
    ],
)
def test_trees_grow_from_one_fit(model, tree, in_pipeline, count):
    grid = {"n_estimators": [4, 9, 2], "max_depth": [1, 3]}
    if in_pipeline:
        model = Pipeline([("scaler", StandardScaler()), ("model", model)])
        grid = {f"model__{name}": values for name, values in grid.items()}
    kind = type(model[-1] if in_pipeline else model)
    scoring = "neg_log_loss" if tree else "r2"
    assert len(assert_same(model, grid, X, lambda: count(kind, "fit"), scoring=scoring)) == 3 * 2


@pytest.mark.skipif(not UNCUT_PARAMS, reason="a pipeline does not yet transform X_val by default")
def test_validation_rows_go_through_the_steps():
    boosting = HistGradientBoostingClassifier(
        early_stopping=True, min_samples_leaf=3, random_state=0
    )
    model = Pipeline([("scaler", StandardScaler()), ("h", boosting)])
    rows, labels = two_classes(40, seed=1)
    params = {"h__X_val": 5 * rows + 20, "h__y_val": labels}
    assert_same(model, {"h__max_depth": [1, 3]}, 5 * X + 20, params=params, scoring="neg_log_loss")


def test_looking_for_callbacks_ends_where_a_step_refers_to_itself():
    step = PowerTransformer(method=[])
    step.method.append(step)
    assert not sharing.is_watched(step)
