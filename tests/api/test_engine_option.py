"""`engine=` on the drop-ins: scikit-learn's own numbers, or an engine at any cost."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection as ms
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import Pipeline
from sklearn.svm import NuSVC

import fastcv
from tests import naive
from tests.cases import scaled, strengths, two_classes

X, y = two_classes(48)
# Its solver stops short of the optimum, so its numbers show whether it was fitted as given.
LOOSE = LogisticRegression()
LOG_LOSS = {"scoring": "neg_log_loss", "cv": 3}
GRID = strengths([0.1, 10])


def cross_val_score(module, model, **engine):
    return module.cross_val_score(model, X, y, **LOG_LOSS, **engine)


def cross_validate(module, model, **engine):
    result = module.cross_validate(model, X, y, return_train_score=True, **LOG_LOSS, **engine)
    return [result["train_score"], result["test_score"]]


def cross_val_predict(module, model, **engine):
    return module.cross_val_predict(model, X, y, cv=3, method="decision_function", **engine)


def validation_curve(module, model, **engine):
    curve = {"param_name": "class_weight", "param_range": [None, {0: 2}]}
    return module.validation_curve(model, X, y, **curve, **LOG_LOSS, **engine)


def permutation_test_score(module, model, **engine):
    result = module.permutation_test_score(model, X, y, n_permutations=3, **LOG_LOSS, **engine)
    return np.hstack(result)


TAKE_A_SEARCH = [cross_val_score, cross_validate, cross_val_predict, permutation_test_score]
DROP_INS = [*TAKE_A_SEARCH, validation_curve]


@pytest.mark.parametrize("call", DROP_INS)
def test_refit_gives_scikit_learns_own_numbers(call, solves):
    assert_array_equal(call(fastcv, LOOSE, engine="refit"), call(ms, LOOSE))
    assert not solves


@pytest.mark.parametrize("call", DROP_INS)
def test_fast_gives_the_converged_numbers_from_an_engine(call, solves):
    ours = call(fastcv, LOOSE, engine="fast")
    assert solves
    assert_allclose(ours, call(ms, naive.converged(LOOSE)), rtol=1e-5, atol=1e-6)
    assert not np.allclose(ours, call(ms, LOOSE), rtol=1e-7, atol=0)


@pytest.mark.parametrize("call", DROP_INS)
def test_fast_says_why_no_engine_takes_a_model(call):
    with pytest.raises(fastcv.NoFastPathError, match="no fast engine handles NuSVC"):
        call(fastcv, NuSVC(), engine="fast")


@pytest.mark.parametrize("engine", ["sklearn", None, ["fast"]])
@pytest.mark.parametrize("call", DROP_INS)
def test_any_other_engine_is_refused(call, engine):
    with pytest.raises(ValueError, match="engine must be 'auto', 'fast' or 'refit', got"):
        call(fastcv, LOOSE, engine=engine)


@pytest.mark.parametrize("call", TAKE_A_SEARCH)
def test_refit_reaches_a_nested_search(call, solves):
    search = ms.GridSearchCV(LOOSE, GRID, **LOG_LOSS)
    assert_array_equal(call(fastcv, search, engine="refit"), call(ms, search))
    assert not solves


def test_fast_reaches_a_nested_search():
    search = ms.GridSearchCV(NuSVC(), {"nu": [0.3, 0.6]})
    with pytest.raises(fastcv.NoFastPathError, match="NuSVC"):
        fastcv.cross_val_score(search, X, y, engine="fast")


class Subclass(fastcv.GridSearchCV):
    pass


@pytest.mark.parametrize("kind", [fastcv.GridSearchCV, Subclass])
@pytest.mark.parametrize("wrap", [lambda search: search, scaled], ids=["alone", "in a pipeline"])
def test_refit_reaches_a_copy_of_fastcvs_search(kind, wrap, solves):
    search = kind(LOOSE, GRID, **LOG_LOSS)
    theirs = cross_val_score(ms, wrap(ms.GridSearchCV(LOOSE, GRID, **LOG_LOSS)))
    assert_array_equal(cross_val_score(fastcv, wrap(search), engine="refit"), theirs)
    assert not solves
    assert search.engine == "auto"


def test_a_nested_search_keeps_its_own_refit(solves):
    search = fastcv.GridSearchCV(LOOSE, GRID, engine="refit", **LOG_LOSS)
    theirs = cross_val_score(ms, ms.GridSearchCV(LOOSE, GRID, **LOG_LOSS))
    assert_array_equal(cross_val_score(fastcv, search), theirs)
    assert not solves
    with pytest.raises(fastcv.NoFastPathError, match="the search has engine='refit'"):
        cross_val_score(fastcv, search, engine="fast")


def test_a_nested_search_keeps_its_own_fast():
    search = fastcv.GridSearchCV(NuSVC(), {"nu": [0.3, 0.6]}, engine="fast")
    with pytest.raises(fastcv.NoFastPathError, match="NuSVC"):
        fastcv.cross_val_score(search, X, y)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_nested_search_that_refits_pools_nothing():
    options = {"param_grid": {"alpha": [1e4, 1]}, "cv": ms.LeaveOneOut()}
    ours = fastcv.GridSearchCV(Ridge(), engine="refit", **options)
    theirs = ms.GridSearchCV(Ridge(), **options)
    data = X[:10], X[:10, 0]
    assert_array_equal(
        fastcv.cross_val_predict(ours, *data, cv=2), ms.cross_val_predict(theirs, *data, cv=2)
    )


class RunByScikitLearn(fastcv.GridSearchCV):
    def _run_search(self, evaluate_candidates):
        evaluate_candidates([{}])


@pytest.mark.parametrize(
    "outer",
    [
        lambda kind, inner, **engine: kind(inner, {"cv": [2]}, **engine),
        lambda kind, inner, **engine: kind(
            Pipeline([("last", LOOSE)]), {"last": [inner]}, **engine
        ),
    ],
    ids=["as the estimator", "in the grid"],
)
def test_a_search_that_refits_makes_the_search_inside_it_refit(outer, solves):
    inner = fastcv.GridSearchCV(LOOSE, GRID, **LOG_LOSS)
    ours = outer(fastcv.GridSearchCV, inner, engine="refit").fit(X, y)
    theirs = outer(ms.GridSearchCV, ms.GridSearchCV(LOOSE, GRID, **LOG_LOSS)).fit(X, y)
    assert ours.best_score_ == theirs.best_score_
    assert_array_equal(ours.predict_proba(X), theirs.predict_proba(X))
    assert not solves
    assert inner.engine == "auto"


def test_refit_reaches_the_search_inside_one_that_scikit_learn_runs(solves):
    inner = fastcv.GridSearchCV(LOOSE, GRID, **LOG_LOSS)
    ours = RunByScikitLearn(inner, {}, engine="refit").fit(X, y)
    assert ours.best_estimator_.engine_ == "refit"
    assert ours.estimator is inner
    assert not solves


def test_refit_reaches_the_search_that_evaluate_fits_and_delivers(solves):
    search = fastcv.GridSearchCV(LOOSE, GRID, **LOG_LOSS)
    result = fastcv.evaluate(search, X, y, cv=2, engine="refit", refit=True)
    theirs = ms.GridSearchCV(LOOSE, GRID, **LOG_LOSS).fit(X, y)
    assert_array_equal(result.model.predict_proba(X), theirs.predict_proba(X))
    assert not solves


@pytest.mark.parametrize(
    ("settings", "options", "error", "cause"),
    [
        ({}, {"return_estimator": True}, fastcv.NoFastPathError, "fitted estimators"),
        ({}, {"scoring": lambda *_: 1.0}, fastcv.NoFastPathError, "scor"),
        ({"scoring": "f1"}, {}, fastcv.NoFastPathError, "pass scoring= to the outer call"),
        ({"engine": "Fast"}, {}, ValueError, "engine must be"),
        ({"param_grid": {"depth": [1]}}, {}, ValueError, "Invalid parameter 'depth'"),
    ],
)
def test_fast_names_what_keeps_a_nested_search_from_its_engine(settings, options, error, cause):
    search = fastcv.GridSearchCV(LOOSE, GRID).set_params(**settings)
    with pytest.raises(error, match=cause):
        fastcv.cross_validate(search, X, y, engine="fast", **options)
