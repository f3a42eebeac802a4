"""Candidates that differ only in their rounds share one fit, and score as separate fits do."""

import functools
from contextlib import contextmanager

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import ensemble
from sklearn import model_selection as ms
from sklearn.base import BaseEstimator, TransformerMixin, clone, is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import check_scoring, make_scorer, r2_score
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from threadpoolctl import threadpool_limits

import fastcv
from fastcv.runner.execute.shared_fits import share_trees
from tests import naive
from tests.boosters import load_library

COUNTS = [4, 9, 1]
N_ROWS = 120
RNG = np.random.default_rng(0)
X = RNG.standard_normal((N_ROWS, 4))
SIGNAL = X[:, 0] - X[:, 1] * X[:, 2] + 0.5 * RNG.standard_normal(N_ROWS)
TARGETS = {
    "regression": SIGNAL,
    "two classes": np.digitize(SIGNAL, [0]),
    "three classes": np.digitize(SIGNAL, [-0.6, 0.6]),
}
WEIGHTS = RNG.uniform(0.2, 3, N_ROWS)
SPLITS = list(ms.KFold(2, shuffle=True, random_state=0).split(X))
# Each booster's options that make its rounds random.
SAMPLING = {
    "AdaBoost": {"learning_rate": 0.5},
    "HistGradientBoosting": {"max_features": 0.5},
    "XGB": {"subsample": 0.7, "colsample_bytree": 0.7, "colsample_bynode": 0.7},
    "LGBM": {"subsample": 0.7, "subsample_freq": 2, "colsample_bytree": 0.7},
}

# LightGBM 4.6 names the columns of an array, and scikit-learn then misses those names.
pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")


@pytest.fixture(scope="module", autouse=True)
def _one_openmp_thread():
    """On a busy machine, `HistGradientBoosting`'s threads mostly wait for each other."""
    with threadpool_limits(1, user_api="openmp"):
        yield


def booster(name, target="regression", **options):
    """A small, seeded, quiet model on one thread, such as `XGBRegressor` for "XGB"."""
    defaults = {"random_state": 0}
    if name.startswith("XGB"):
        library = load_library("xgboost")
        defaults.update(n_jobs=1)
    elif name == "LGBM":
        library = load_library("lightgbm")
        # Left to itself, LightGBM times two ways of summing and takes the quicker.
        defaults.update(n_jobs=1, verbose=-1, min_child_samples=5, force_col_wise=True)
    else:
        library = ensemble
    task = "Regressor" if target == "regression" else "Classifier"
    return getattr(library, name + task)(**{**defaults, **options})


def count_name_of(model):
    if isinstance(model, Pipeline):
        return f"model__{count_name_of(model[-1])}"
    return "max_iter" if "Hist" in type(model).__name__ else "n_estimators"


@contextmanager
def recording_fits(model):
    """Gives a list that gains the number of rounds of each real fit of the model's class."""
    final = model[-1] if isinstance(model, Pipeline) else model
    original = type(final).fit
    rounds = []

    @functools.wraps(original)
    def fit(self, *data, **params):
        rounds.append(getattr(self, count_name_of(final)))
        return original(self, *data, **params)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(type(final), "fit", fit)
        yield rounds


def check_search(model, y, *, shares, X=X, counts=COUNTS, splits=SPLITS, scoring=None, **params):
    """Compare a search's scores with separate fits', bit for bit, and check what it fitted.

    Returns the last separate fit of each count.
    """
    if scoring is None:
        scoring = "neg_log_loss" if is_classifier(model) else "neg_mean_squared_error"
    metrics = {"chosen": scoring, "usual": "accuracy" if is_classifier(model) else "r2"}
    grid = {count_name_of(model): counts}
    search = fastcv.GridSearchCV(
        model,
        grid,
        cv=splits,
        scoring=metrics,
        refit=False,
        return_train_score=True,
        error_score="raise",
    )
    with recording_fits(model) as rounds:
        results = search.fit(X, y, **params).cv_results_
    fitted_counts = [max(counts)] if shares else counts
    assert sorted(rounds) == sorted(fitted_counts * len(splits))

    last_fits = {}
    for candidate, count in enumerate(counts):
        for fold, (train, test) in enumerate(splits):
            separate = clone(model).set_params(**{count_name_of(model): count})
            separate.fit(naive.take(X, train), y[train], **params)
            for key, metric in metrics.items():
                scorer = check_scoring(separate, metric)
                for part, rows in [("train", train), ("test", test)]:
                    expected = scorer(separate, naive.take(X, rows), y[rows])
                    assert results[f"split{fold}_{part}_{key}"][candidate] == expected
            last_fits[count] = separate
    return last_fits


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", SAMPLING)
def test_rounds_are_taken_from_one_fit(name, target):
    check_search(booster(name, target, **SAMPLING[name]), TARGETS[target], shares=True)


@pytest.mark.parametrize("name", SAMPLING)
def test_behind_a_pipeline_and_ranked_by_decision_values(name):
    model = Pipeline([("scaler", StandardScaler()), ("model", booster(name, "two classes"))])
    check_search(model, TARGETS["two classes"], shares=True, scoring="roc_auc")


@pytest.mark.parametrize("name", SAMPLING)
def test_a_weighted_validation_curve_with_the_models_own_score(name):
    model = booster(name)
    count_name = count_name_of(model)
    params = {"sample_weight": WEIGHTS}
    with recording_fits(model) as rounds:
        _, scores = fastcv.validation_curve(
            model,
            X,
            SIGNAL,
            param_name=count_name,
            param_range=np.array(COUNTS),
            cv=SPLITS,
            params=params,
        )
    assert rounds == [max(COUNTS)] * len(SPLITS)
    for count, ours in zip(COUNTS, scores, strict=True):
        separate = clone(model).set_params(**{count_name: count})
        expected = naive.scores(separate, X, SIGNAL, SPLITS, check_scoring(model), params)
        np.testing.assert_array_equal(ours, expected)


@pytest.mark.parametrize("name", ["HistGradientBoosting", "XGB", "LGBM"])
def test_frames_with_categories_and_gaps(name):
    frame = pd.DataFrame(X, columns=list("abcd"), copy=True)
    frame["a"] = pd.Categorical(np.array(list("uvwxy"))[np.digitize(X[:, 0], [-1, -0.3, 0.3, 1])])
    frame.loc[::7, "b"] = np.nan
    options = {
        "HistGradientBoosting": {"min_samples_leaf": 5},
        "XGB": {"enable_categorical": True},
        "LGBM": {"min_data_per_group": 3, "cat_smooth": 1},
    }
    model = booster(name, "three classes", **options[name])
    check_search(model, TARGETS["three classes"], shares=True, X=frame)


@pytest.mark.parametrize("name", ["AdaBoost", "XGB", "LGBM"])
def test_sparse_rows(name):
    check_search(booster(name), SIGNAL, shares=True, X=sparse.csr_matrix(X * (np.abs(X) > 0.5)))


@pytest.mark.parametrize(
    ("name", "target", "options"),
    [
        ("XGB", "three classes", {"objective": "multi:softmax", "num_parallel_tree": 3}),
        ("XGB", "regression", {"objective": "reg:absoluteerror", "tree_method": "approx"}),
        ("XGB", "three classes", {"multi_strategy": "multi_output_tree"}),
        ("LGBM", "regression", {"linear_tree": True}),
        ("LGBM", "two classes", {"data_sample_strategy": "goss", "learning_rate": 0.5}),
        ("LGBM", "three classes", {"class_weight": "balanced", "extra_trees": True}),
        ("LGBM", "regression", {"boosting_type": "rf", **SAMPLING["LGBM"]}),
    ],
)
def test_other_kinds_of_round_that_are_shared(name, target, options):
    check_search(booster(name, target, **options), TARGETS[target], shares=True)


@pytest.mark.filterwarnings("ignore:(?s).*(deprecated|not used)")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("XGB", {"booster": "dart", "rate_drop": 0.5}),
        ("XGB", {"rate_drop": 0.5}),
        ("XGB", {"booster": "gblinear"}),
        ("XGBRF", {}),
        ("XGB", {"objective": lambda y, raw: (raw - y, np.ones(len(y)))}),
        ("LGBM", {"boosting_type": "dart", "drop_rate": 0.5}),
        ("LGBM", {"boosting": "dart"}),
        ("LGBM", {"num_iterations": 6}),
        ("LGBM", {"max_iter": 6}),
        ("HistGradientBoosting", {"early_stopping": True, "scoring": lambda m, X, y: m.max_iter}),
    ],
)
def test_rounds_that_may_depend_on_the_count_are_fitted_alone(name, options):
    check_search(booster(name, **options), SIGNAL, shares=False)


def test_xgboost_shares_with_validation_rows_unless_it_stops_on_them():
    params = {"eval_set": [(X[:30], SIGNAL[30:60])], "verbose": False}
    check_search(booster("XGB"), SIGNAL, shares=True, **params)
    check_search(booster("XGB", early_stopping_rounds=2), SIGNAL, shares=False, **params)


def test_callbacks_and_earlier_models_are_fitted_alone():
    schedule = load_library("xgboost").callback.LearningRateScheduler([0.5, 0.1] * 5)
    check_search(booster("XGB", callbacks=[schedule]), SIGNAL, shares=False)
    earlier = booster("XGB", n_estimators=3).fit(X, SIGNAL)
    check_search(booster("XGB"), SIGNAL, shares=False, xgb_model=earlier)

    def decay(state):
        state.model.reset_parameter({"learning_rate": 1 - state.iteration / state.end_iteration})

    check_search(booster("LGBM"), SIGNAL, shares=False, callbacks=[decay])

    def stop_halfway(stage, model, _):
        return stage >= model.n_estimators // 2

    check_search(booster("GradientBoosting"), SIGNAL, shares=False, monitor=stop_halfway)


def test_a_grid_shares_only_among_its_safe_candidates():
    model = booster("LGBM")
    grid = {"n_estimators": [3, 6], "boosting_type": ["gbdt", "dart"], "num_leaves": [3, 5]}
    expected = ms.GridSearchCV(model, grid, cv=SPLITS).fit(X, SIGNAL)
    with recording_fits(model) as rounds:
        search = fastcv.GridSearchCV(model, grid, cv=SPLITS).fit(X, SIGNAL)
    assert sorted(rounds[:-1]) == [3] * 4 + [6] * 8
    scores = search.cv_results_["mean_test_score"]
    np.testing.assert_array_equal(scores, expected.cv_results_["mean_test_score"])
    np.testing.assert_array_equal(search.predict(X), expected.predict(X))


def test_lightgbm_rounds_that_find_no_split():
    """Only the first column can be split, and most rounds don't draw it."""
    model = booster("LGBM", colsample_bytree=0.25, min_split_gain=12, learning_rate=0.02)
    fits = check_search(model, X[:, 0], shares=True, counts=[8, 30])
    assert fits[8].n_iter_ < min(8, fits[30].n_iter_)


@pytest.mark.parametrize("target", ["regression", "two classes"])
def test_adaboost_that_stops_by_itself(target):
    if target == "regression":
        model = booster("AdaBoost", estimator=DecisionTreeRegressor(max_depth=1), learning_rate=2)
    else:
        model = booster("AdaBoost", target, estimator=GaussianNB())
    fits = check_search(model, TARGETS[target], shares=True, counts=[1, 15, 30])
    assert 1 < len(fits[30].estimators_) < 15


@pytest.mark.parametrize("n_train", [10_000, 10_001])
def test_automatic_early_stopping_on_either_side_of_its_threshold(n_train):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((n_train + 100, 2)).round(1)
    y = rows[:, 0] + rng.standard_normal(len(rows))
    model = booster("HistGradientBoosting", learning_rate=0.8, max_depth=2, n_iter_no_change=2)
    splits = [(np.arange(n_train), np.arange(n_train, len(rows)))]
    fits = check_search(model, y, shares=True, X=rows, counts=[2, 20, 25], splits=splits)
    assert (fits[25].n_iter_ < 20) == (n_train > 10_000)


class FailsOnUnevenWeights(DecisionTreeClassifier):
    def fit(self, X, y, sample_weight):
        if np.ptp(sample_weight) > 0:
            raise ValueError("uneven weights")
        return super().fit(X, y, sample_weight=sample_weight)


def test_a_failure_in_a_late_round_spares_the_smaller_candidates():
    model = booster("AdaBoost", "two classes", estimator=FailsOnUnevenWeights(max_depth=1))
    y = TARGETS["two classes"]
    search = fastcv.GridSearchCV(model, {"n_estimators": [3, 1]}, cv=SPLITS)
    with (
        pytest.warns(UserWarning, match="non-finite"),
        pytest.warns(FitFailedWarning, match="2 fits failed"),
    ):
        scores = search.fit(X, y).cv_results_["mean_test_score"]
    expected = naive.scores(model.set_params(n_estimators=1), X, y, SPLITS, check_scoring(model))
    np.testing.assert_array_equal(scores, [np.nan, expected.mean()])


class Scale(TransformerMixin, BaseEstimator):
    def __init__(self, factor):
        self.factor = factor

    def fit(self, X, y):
        return self

    def transform(self, X):
        return self.factor * X


def test_trees_serve_only_the_X_that_they_were_grown_on():
    """Steps without a seed, where they aren't shared, differ like these."""
    model = booster("AdaBoost")
    pipelines = [
        Pipeline([("step", Scale(factor)), ("model", clone(model).set_params(n_estimators=count))])
        for factor, count in [(1, 2), (-1, 3), (1, 4)]
    ]
    expected = [clone(pipeline).fit(X, SIGNAL).predict(X) for pipeline in pipelines]
    share_trees(pipelines)
    with recording_fits(model) as rounds:
        predictions = [pipeline.fit(X, SIGNAL).predict(X) for pipeline in pipelines]
    assert rounds == [4, 3]
    np.testing.assert_array_equal(predictions, expected)


@pytest.mark.parametrize("name", ["HistGradientBoosting", "XGB", "LGBM"])
def test_routed_weights_and_pooled_scores(name):
    with sklearn.config_context(enable_metadata_routing=True):
        model = booster(name).set_fit_request(sample_weight=True)
        scorer = make_scorer(r2_score)
        scoring = fastcv.pooled(scorer.set_score_request(sample_weight=False))
        grid = {count_name_of(model): COUNTS}
        search = fastcv.GridSearchCV(model, grid, cv=SPLITS, scoring=scoring, refit=False)
        with recording_fits(model) as rounds:
            search.fit(X, SIGNAL, sample_weight=WEIGHTS)
    assert rounds == [max(COUNTS)] * len(SPLITS)
    held_out = np.concatenate([test for _, test in SPLITS])
    for count, ours in zip(COUNTS, search.cv_results_["mean_test_score"], strict=True):
        separate = clone(model).set_params(**{count_name_of(model): count})
        pooled = naive.responses(separate, X, SIGNAL, SPLITS, params={"sample_weight": WEIGHTS})
        expected = r2_score(SIGNAL[held_out], pooled.astype(np.float64))
        assert ours == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("name", SAMPLING)
@given(
    target=st.sampled_from(list(TARGETS)),
    counts=st.lists(st.integers(1, 8), min_size=2, max_size=3),
    learning_rate=st.floats(0.05, 1),
    seed=st.integers(0, 1000),
)
def test_any_counts_score_as_separate_fits(name, target, counts, learning_rate, seed):
    options = {**SAMPLING[name], "learning_rate": learning_rate, "random_state": seed}
    model = booster(name, target, **options)
    check_search(model, TARGETS[target], shares=True, counts=counts, splits=SPLITS[:1])
