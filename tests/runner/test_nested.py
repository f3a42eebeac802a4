import warnings
from functools import partial

import numpy as np
import pytest
from scipy.stats import loguniform
from sklearn import config_context
from sklearn import model_selection as ms
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Lasso, LogisticRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.svm import NuSVC

import fastcv
from fastcv.compat.versions import sklearn_is_at_least
from fastcv.runner.search import nested
from tests import naive
from tests.cases import (
    GROUPS,
    TABLE,
    WIDE_WEIGHTS,
    assert_within_contract,
    scaled,
    strengths,
    two_classes,
)

X, LABELS = two_classes(60)
NUMBERS = X @ [1.0, 0.3, 0.1] + 3 * np.random.default_rng(0).standard_normal(60)
OUTER = ms.KFold(4, shuffle=True, random_state=0)
PENALTIES = strengths([0.01, 0.1, 1, 10], "logisticregression__")
LOO = {"cv": ms.LeaveOneOut(), "scoring": "neg_mean_squared_error"}


@pytest.mark.parametrize("module", [ms, fastcv])
@pytest.mark.parametrize(
    ("model", "grid", "options", "engine"),
    [
        (scaled(LogisticRegression()), PENALTIES, {"cv": 3, "scoring": "neg_log_loss"}, "logistic"),
        (Ridge(), {"alpha": [1, 30, 1000], "fit_intercept": [True, False]}, LOO, "ridge"),
        (Ridge(), {"alpha": [1, 30, 1000]}, {"refit": fastcv.one_standard_error}, "ridge"),
        (NuSVC(), {"nu": [0.3, 0.6]}, {"scoring": ["accuracy", "f1"], "refit": "f1"}, "refit"),
    ],
)
def test_each_outer_fold_chooses_and_predicts_as_a_refitted_search(
    module, model, grid, options, engine
):
    y = NUMBERS if engine == "ridge" else LABELS
    result = fastcv.evaluate(module.GridSearchCV(model, grid, **options), X, y, cv=OUTER)
    oracle = ms.GridSearchCV(naive.converged(model), grid, **options)
    fits = list(naive.refits(oracle, X, y, OUTER.split(X)))
    assert (result.engine, result.n_rescued) == (engine, 0)
    assert result.best_params == [fit.best_params_ for fit, _ in fits]
    assert "Chosen" in str(result)
    for method, ours in result._details.held.responses.items():
        theirs = np.concatenate([getattr(fit, method)(X[test]) for fit, test in fits])
        assert_within_contract(ours.squeeze(), theirs)


@pytest.mark.parametrize("engine", ["fast", "refit"])
def test_the_inner_search_gets_its_own_rows_groups_and_weights(engine):
    groups, weight = np.arange(60) // 5, 1.0 + np.arange(60) % 3
    search = ms.GridSearchCV(Ridge(), {"alpha": np.logspace(0, 3, 12)}, cv=ms.GroupKFold(3))
    outer = ms.GroupKFold(3)
    params = {"groups": groups, "sample_weight": weight}
    result = fastcv.evaluate(search, X, NUMBERS, cv=outer, engine=engine, **params)
    fits = naive.refits(search, X, NUMBERS, outer.split(X, groups=groups), params)
    assert result.best_params == [fit.best_params_ for fit, _ in fits]


@pytest.mark.parametrize("scoring", [None, "neg_mean_absolute_error"])
@pytest.mark.parametrize("inner", [None, "neg_mean_squared_error"])
def test_the_drop_ins_nest_as_scikit_learns_do(scoring, inner):
    search = ms.GridSearchCV(Ridge(), {"alpha": [1, 30, 1000]}, scoring=inner)
    ours, theirs = (m.cross_val_score(search, X, NUMBERS, scoring=scoring) for m in (fastcv, ms))
    np.testing.assert_allclose(ours, theirs)


def test_a_search_that_is_refitted_as_given_lists_its_choices_too():
    search = ms.GridSearchCV(Ridge(), {"alpha": [1, 30, 1000]})
    fast, slow = (fastcv.evaluate(search, X, NUMBERS, cv=3, engine=e) for e in ("fast", "refit"))
    assert (fast.best_params, slow.engine) == (slow.best_params, "refit")


def test_each_outer_fold_starts_from_the_inner_splitters_own_random_state():
    inner = ms.KFold(3, shuffle=True, random_state=np.random.RandomState(0))
    search = ms.GridSearchCV(Ridge(), {"alpha": np.logspace(0, 3, 30)}, cv=inner)
    fits = naive.refits(search, X, NUMBERS, OUTER.split(X))
    expected = [fit.best_params_ for fit, _ in fits]
    assert fastcv.evaluate(search, X, NUMBERS, cv=OUTER).best_params == expected


def test_many_inner_searches_that_refit_warn_as_one_long_job(monkeypatch):
    monkeypatch.setattr(nested, "warn_if_slow", lambda *args: said.append(args[2]))
    said = []
    fastcv.evaluate(ms.GridSearchCV(NuSVC(), {"nu": [0.3, 0.6]}), X, LABELS, cv=3)
    assert said == ["no fast engine handles NuSVC"]


@pytest.mark.parametrize("search", [ms.GridSearchCV, partial(ms.RandomizedSearchCV, n_iter=1)])
@pytest.mark.parametrize(("winner", "scoring"), [(NuSVC(), "accuracy"), (GaussianNB(), "roc_auc")])
def test_a_winner_may_lack_a_method_that_the_searched_model_has(search, winner, scoring):
    model = search(scaled(LogisticRegression()), {"logisticregression": [winner]})
    result = fastcv.evaluate(model, X, LABELS, cv=OUTER, scoring=scoring)
    expected = ms.cross_val_score(model, X, LABELS, cv=OUTER, scoring=scoring)
    np.testing.assert_allclose(result.fold_scores[scoring], expected)


def test_a_search_that_cannot_predict_is_refused():
    with pytest.raises(ValueError, match="refit=False"):
        fastcv.evaluate(ms.GridSearchCV(Ridge(), {"alpha": [1]}, refit=False), X, NUMBERS)


BIG, BIG_NUMBERS, _ = TABLE


def test_parameters_follow_the_searchs_own_routing():
    with config_context(enable_metadata_routing=True):
        model = Ridge().set_fit_request(sample_weight=False).set_score_request(sample_weight=True)
        search = ms.GridSearchCV(model, {"alpha": [1.0]}, cv=3)
        params = {"sample_weight": WIDE_WEIGHTS}
        given = {"cv": 3, "params": params}
        ours, theirs = (m.cross_val_score(search, BIG, BIG_NUMBERS, **given) for m in (fastcv, ms))
    np.testing.assert_allclose(ours, theirs)
    if sklearn_is_at_least(1, 9):  # 1.6 does not route them to a search's own score
        np.testing.assert_allclose(ours, [0.4922, 0.7007, 0.8647], atol=5e-5)


def test_an_aliased_weight_reaches_the_winners_fit_and_score():
    with config_context(enable_metadata_routing=True):
        model = Ridge().set_fit_request(sample_weight="a").set_score_request(sample_weight="b")
        search = ms.GridSearchCV(model, {"alpha": [1.0, 50]}, cv=3)
        given = {"cv": 3, "params": {"a": WIDE_WEIGHTS, "b": WIDE_WEIGHTS[::-1]}}
        ours, theirs = (m.cross_val_score(search, BIG, BIG_NUMBERS, **given) for m in (fastcv, ms))
    np.testing.assert_allclose(ours, theirs)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("model", [Ridge(), Lasso(positive=True)])
@pytest.mark.parametrize("name", ["cross_val_score", "cross_val_predict"])
def test_groups_reach_the_inner_splitter_and_not_the_model(name, model, routing):
    search = ms.GridSearchCV(model, {"alpha": [0.1, 10]}, cv=ms.GroupKFold(3))
    given = {"cv": ms.GroupKFold(3), "params": {"groups": GROUPS}}
    given |= {} if routing else {"groups": GROUPS}
    with config_context(enable_metadata_routing=routing):
        ours, theirs = (getattr(m, name)(search, BIG, BIG_NUMBERS, **given) for m in (fastcv, ms))
    np.testing.assert_allclose(ours, theirs)


def test_a_search_that_fails_in_one_outer_fold_gets_the_error_score():
    search, cv = ms.GridSearchCV(Ridge(), {"alpha": [1]}, cv=5, scoring=None), ms.TimeSeriesSplit(3)
    with warnings.catch_warnings(action="ignore"):
        ours, theirs = (
            m.cross_val_score(search, X[:16], NUMBERS[:16], cv=cv, error_score=-7)
            for m in (fastcv, ms)
        )
    np.testing.assert_allclose(ours, theirs)
    assert ours[0] == -7


def test_x_need_not_be_a_table():
    tokens = [["good" if label else "bad"] * (1 + row % 3) for row, label in enumerate(LABELS)]
    model = make_pipeline(CountVectorizer(analyzer=list), RidgeClassifier())
    search = ms.GridSearchCV(model, {"ridgeclassifier__alpha": [1, 2]}, cv=2)
    np.testing.assert_array_equal(fastcv.cross_val_score(search, tokens, LABELS, cv=2), 1)


@pytest.mark.parametrize("module", [ms, fastcv])
def test_a_randomized_search_nests(module):
    given = Ridge(), {"alpha": loguniform(1, 1000)}
    result = fastcv.evaluate(
        module.RandomizedSearchCV(*given, random_state=0), X, NUMBERS, cv=OUTER
    )
    fits = naive.refits(ms.RandomizedSearchCV(*given, random_state=0), X, NUMBERS, OUTER.split(X))
    assert (result.engine, result.best_params) == ("ridge", [fit.best_params_ for fit, _ in fits])
