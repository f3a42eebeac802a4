import inspect
import pickle
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytest
from scipy.stats import loguniform
from sklearn import config_context
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_diabetes
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.impute import KNNImputer
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import Lasso, LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import f1_score, make_scorer
from sklearn.pipeline import Pipeline, make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    Normalizer,
    PolynomialFeatures,
    StandardScaler,
)

import fastcv
from fastcv.compat.versions import SEARCHES_WEIGH_SCORES
from tests import naive
from tests.cases import LINE, TARGET, WEIGHTS, scaled, strengths, two_classes

X, y = (part[:80] for part in load_diabetes(return_X_y=True))
ALPHAS = [0.01, 0.1, 1.0]
MSE = "neg_mean_squared_error"


@pytest.fixture
def fits(monkeypatch):
    """Counts calls of `fit` on a class."""

    def count(kind):
        calls, fit = [], kind.fit
        monkeypatch.setattr(kind, "fit", lambda *a, **k: calls.append(1) or fit(*a, **k))
        return calls

    return count


def assert_same_search(ours, theirs, rtol=1e-8):
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    for key, values in theirs.cv_results_.items():
        if key.startswith("param"):
            assert list(ours.cv_results_[key]) == list(values)
        elif not key.endswith("_time"):
            np.testing.assert_allclose(ours.cv_results_[key], values, rtol=rtol, strict=True)
    fitted = {name for name in vars(theirs) if name.endswith("_")}
    assert fitted == {"cv_results_", *(name for name in vars(ours) if name.endswith("_"))}
    for name in fitted & {"best_index_", "best_params_", "n_splits_", "multimetric_"}:
        assert getattr(ours, name) == getattr(theirs, name)


@pytest.mark.parametrize("name", ["GridSearchCV", "RandomizedSearchCV", "validation_curve"])
def test_signatures_are_scikit_learns(name):
    ours, theirs = (inspect.signature(getattr(m, name)).parameters for m in (fastcv, ms))
    shared = [parameter for parameter in ours if parameter != "engine"]
    assert shared == [name for name in theirs if name != "fit_params"]  # gone from 1.8


@pytest.mark.parametrize("name", ["GridSearchCV", "RandomizedSearchCV"])
def test_a_search_has_scikit_learns_defaults_and_an_engine(name):
    ours = getattr(fastcv, name)(Ridge(), {})
    theirs = getattr(ms, name)(Ridge(), {})
    assert repr(ours) == repr(theirs)
    assert repr(ours.get_params()) == repr(ours.get_params() | theirs.get_params())
    assert ours.engine == "auto"
    engine = inspect.signature(type(ours)).parameters["engine"]
    assert engine.kind is engine.KEYWORD_ONLY
    assert "engine='refit'" in repr(clone(ours.set_params(engine="refit")))


@pytest.mark.parametrize("name", ["GridSearchCV", "RandomizedSearchCV"])
def test_engine_refit_gives_scikit_learns_own_numbers(name):
    X, labels = two_classes()
    model = LogisticRegression(tol=0.05)  # it stops well short of the optimum
    grid = strengths(np.logspace(-1, 2, 10))
    options = {"scoring": "neg_log_loss", "cv": 2}
    if name == "RandomizedSearchCV":
        options["random_state"] = 0
    ours = getattr(fastcv, name)(model, grid, engine="refit", **options).fit(X, labels)
    theirs = getattr(ms, name)(model, grid, **options).fit(X, labels)
    assert ours.engine_ == "refit"
    assert_same_search(ours, theirs, rtol=1e-14)
    np.testing.assert_array_equal(ours.best_estimator_.coef_, theirs.best_estimator_.coef_)


def test_engine_refit_pools_no_metric_unless_asked():
    X, labels = two_classes(20)
    given = RidgeClassifier(), {"alpha": [0.1, 100]}
    options = {"scoring": make_scorer(f1_score, zero_division=0), "cv": ms.LeaveOneOut()}
    ours = fastcv.GridSearchCV(*given, engine="refit", **options).fit(X, labels)
    assert_same_search(ours, ms.GridSearchCV(*given, **options).fit(X, labels))
    refitted = clone(ours).set_params(scoring=fastcv.pooled("f1")).fit(X, labels)
    fast = clone(refitted).set_params(engine="fast").fit(X, labels)
    assert refitted.best_score_ == pytest.approx(fast.best_score_)


def test_engine_fast_insists_on_an_engine():
    grid = {"alpha": ALPHAS}
    assert fastcv.GridSearchCV(Ridge(), grid, engine="fast").fit(X, y).engine_ == "ridge"
    with pytest.raises(fastcv.NoFastPathError, match="positive"):
        fastcv.GridSearchCV(Lasso(positive=True), grid, engine="fast").fit(X, y)
    with pytest.raises(fastcv.NoFastPathError, match="_run_search"):
        OwnOrder(Ridge(), grid, engine="fast").fit(X, y)


def test_an_unknown_engine_is_refused_by_fit():
    for kind in (fastcv.GridSearchCV, fastcv.RandomizedSearchCV, OwnOrder):
        search = kind(Ridge(), {"alpha": ALPHAS}, engine="quick")
        with pytest.raises(ValueError, match="engine must be 'auto', 'fast' or 'refit'"):
            search.fit(X, y)


def test_a_subclass_whose_constructor_lacks_engine_still_works():
    class RidgeSearch(fastcv.GridSearchCV):
        def __init__(self, cv=3):
            super().__init__(Ridge(), {"alpha": ALPHAS}, cv=cv)

    search = clone(RidgeSearch(cv=4)).fit(X, y)
    assert search.n_splits_ == 4
    assert search.engine == "auto"


@pytest.mark.parametrize(
    ("model", "grid", "options"),
    [
        (Ridge(), {"alpha": ALPHAS, "fit_intercept": [True, False]}, {"return_train_score": True}),
        (Ridge(), {"alpha": ALPHAS}, {"scoring": ["r2", MSE, "explained_variance"], "refit": MSE}),
        (Ridge(), {"alpha": ALPHAS}, {"scoring": lambda m, X, y: -np.abs(m.coef_).sum()}),
        (Ridge(), {"alpha": ALPHAS}, {"refit": False, "cv": ms.TimeSeriesSplit(3)}),
        (Lasso(max_iter=100_000, positive=True), {"alpha": ALPHAS}, {"n_jobs": 2}),
        (
            Pipeline([("m", Ridge())]),
            {"m": [Ridge(), Lasso(max_iter=100_000, positive=True)], "m__alpha": ALPHAS},
            {},
        ),
        (
            make_pipeline(PolynomialFeatures(), scaled(Ridge())),
            {"polynomialfeatures__degree": [1, 2], "pipeline__ridge__alpha": np.array(ALPHAS)},
            {"return_train_score": True},
        ),
    ],
)
def test_a_search_equals_scikit_learns(model, grid, options):
    ours, theirs = (m.GridSearchCV(model, grid, **options).fit(X, y) for m in (fastcv, ms))
    assert_same_search(ours, theirs, 1e-7)


@pytest.mark.parametrize("cv", [3, ms.LeaveOneOut()])
def test_a_path_of_penalties_equals_converged_refits(cv, fits):
    X, y = two_classes(40)
    model, grid = scaled(LogisticRegression()), strengths([100, 0.01, 1], "logisticregression__")
    theirs = ms.GridSearchCV(naive.converged(model), grid, cv=cv, scoring="neg_brier_score").fit(
        X, y
    )
    calls = fits(LogisticRegression)
    ours = fastcv.GridSearchCV(model, grid, cv=cv, scoring="neg_brier_score").fit(X, y)
    assert_same_search(ours, theirs, 1e-5)
    assert len(calls) == 1
    assert ours.best_estimator_[-1].solver == LogisticRegression().solver


def test_other_steps_are_fitted_once_per_fold_and_the_path_is_shared(fits):
    holed = np.where(np.random.default_rng(0).random(X.shape) < 0.1, np.nan, X)
    model = make_pipeline(KNNImputer(), SelectKBest(f_regression, k=4), scaled(Ridge()))
    grid = {"pipeline__ridge__alpha": ALPHAS, "pipeline__ridge__copy_X": [True, False]}
    theirs = ms.GridSearchCV(model, grid, refit=False).fit(holed, y)
    imputers, ridges = fits(KNNImputer), fits(Ridge)
    assert_same_search(fastcv.GridSearchCV(model, grid, refit=False).fit(holed, y), theirs)
    assert (len(imputers), len(ridges)) == (5, 0)


def smooth(rows):
    rows[:, 1:] += rows[:, :-1].copy()
    return rows


@pytest.mark.parametrize(
    ("step", "engine"),
    [
        (PolynomialFeatures(2), "ridge"),
        (Normalizer(copy=False), "ridge"),
        (fastcv.rowwise(smooth), "ridge"),
        (FunctionTransformer(lambda rows: rows - rows.mean(axis=0)), "refit"),
    ],
)
def test_only_rowwise_steps_are_applied_once(step, engine):
    model, given = make_pipeline(step, Ridge(0.1)), X.copy()
    result = fastcv.evaluate(model, given, y, cv=ms.KFold(4))
    assert result.engine == engine
    np.testing.assert_array_equal(given, X)
    expected = naive.responses(model, X, y, ms.KFold(4).split(X))
    np.testing.assert_allclose(result.predictions["prediction"], expected, rtol=1e-10)


def test_weights_reach_the_scorer_as_in_scikit_learn():
    def search(module, model, scoring):
        made = module.GridSearchCV(model, {"alpha": ALPHAS}, cv=2, scoring=scoring)
        return made.fit(LINE, TARGET, sample_weight=WEIGHTS)

    assert_same_search(search(fastcv, Ridge(), MSE), search(ms, Ridge(), MSE))
    with config_context(enable_metadata_routing=True):
        model = Ridge().set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        assert_same_search(search(fastcv, model, None), search(ms, model, None))


def test_an_invalid_candidate_fails_alone():
    with pytest.warns(FitFailedWarning), pytest.warns(UserWarning, match="non-finite"):
        search = fastcv.GridSearchCV(Ridge(), {"alpha": [-1, 0.1]}).fit(X, y)
    assert search.cv_results_["rank_test_score"].tolist() == [2, 1]


def test_a_search_clones_pickles_and_nests():
    ours, theirs = (m.GridSearchCV(Ridge(), {"alpha": ALPHAS}, cv=3) for m in (fastcv, ms))
    restored = pickle.loads(pickle.dumps(clone(ours).fit(X, y)))
    np.testing.assert_allclose(restored.predict(X), clone(theirs).fit(X, y).predict(X))
    np.testing.assert_allclose(ms.cross_val_score(ours, X, y), ms.cross_val_score(theirs, X, y))


def test_validation_curve_equals_scikit_learns(fits):
    options = {"param_name": "ridge__alpha", "param_range": ALPHAS}
    theirs = ms.validation_curve(scaled(Ridge()), X, y, **options)
    calls = fits(Ridge)
    np.testing.assert_allclose(fastcv.validation_curve(scaled(Ridge()), X, y, **options), theirs)
    assert not calls


@pytest.mark.parametrize(("name", "chosen"), [("m__alpha", 3), ("C", 1), ("n_components", 1)])
def test_one_standard_error_picks_the_simplest_that_is_close(name, chosen):
    results = {f"split{fold}_test_score": None for fold in range(5)}
    results["params"] = [{name: value} for value in (1, 2, 3, 4, 5)]
    results["mean_test_score"] = np.array([0.89, 0.91, 1.0, 0.95, 0.89])
    results["std_test_score"] = np.array([9, 9, 0.2, 9, 9])
    assert fastcv.one_standard_error(results) == chosen


def test_one_standard_error_is_that_of_one_repeat():
    stream = np.random.default_rng(0)
    best = 1 + stream.normal(size=(4, 5))
    error = np.mean(best.std(axis=1, ddof=1) / np.sqrt(5))
    scores = best.ravel() - error * np.array([[1.01], [0.99], [0.3], [0]])
    results = {f"split{split}_test_score": column for split, column in enumerate(scores.T)}
    results["params"] = [{"n_components": count} for count in (1, 2, 3, 4)]
    results["mean_test_score"] = scores.mean(axis=1)
    results["std_test_score"] = scores.std(axis=1)
    assert fastcv.one_standard_error(results, n_repeats=4) == 1
    assert fastcv.one_standard_error(results) == 2
    with pytest.raises(ValueError, match="n_repeats"):
        fastcv.one_standard_error(results, n_repeats=0)


class OwnOrder(fastcv.GridSearchCV):
    def _run_search(self, evaluate_candidates):
        evaluate_candidates(list(ms.ParameterGrid(self.param_grid))[::-1])


SHRINKING = {"alpha": np.logspace(-2, 1, 13)}


@pytest.mark.parametrize("kind", [fastcv.GridSearchCV, OwnOrder])
@pytest.mark.parametrize("cv", ["10x10", ms.RepeatedKFold(n_splits=10, random_state=0)])
def test_repeating_the_folds_does_not_shrink_the_standard_error(kind, cv):
    once = kind(Ridge(), SHRINKING, cv="10", scoring=MSE, refit=fastcv.one_standard_error)
    repeated = clone(once).set_params(cv=cv).fit(X, y)
    assert repeated.best_params_ == once.fit(X, y).best_params_
    results = pickle.loads(pickle.dumps(repeated)).cv_results_
    assert fastcv.one_standard_error(results) == repeated.best_index_
    assert fastcv.one_standard_error(results, n_repeats=1) != repeated.best_index_


def test_more_random_holdouts_do_not_shrink_the_standard_error():
    cv = ms.ShuffleSplit(203, test_size=0.1, random_state=0)
    results = fastcv.GridSearchCV(Ridge(), SHRINKING, cv=cv, scoring=MSE).fit(X, y).cv_results_
    means = results["mean_test_score"]
    best = [results[f"split{split}_test_score"][means.argmax()] for split in range(203)]
    error = np.std(best, ddof=1) / np.sqrt(10)  # ten test parts would fill the rows
    assert fastcv.one_standard_error(results) == np.flatnonzero(means >= means.max() - error)[-1]
    assert fastcv.one_standard_error(results) != fastcv.one_standard_error(dict(results))


def test_a_subclass_runs_its_own_search():
    search = OwnOrder(Ridge(), {"alpha": ALPHAS}).fit(X, y)
    assert list(search.cv_results_["param_alpha"]) == ALPHAS[::-1]
    assert (search.engine_, "_run_search" in search.reason_) == ("refit", True)

    class Renamed(fastcv.GridSearchCV):
        pass

    assert Renamed(Ridge(), {"alpha": ALPHAS}).fit(X, y).engine_ == "ridge"


@pytest.mark.parametrize("kind", [fastcv.GridSearchCV, OwnOrder])
def test_a_search_leaves_the_data_alone(kind):
    given, target = 5 * X + 20, y.copy()
    kind(Ridge(copy_X=False), {"alpha": ALPHAS}).fit(given, target)
    np.testing.assert_array_equal(given, 5 * X + 20)
    np.testing.assert_array_equal(target, y)


def test_a_search_says_why_folds_were_rescued():
    labels = np.arange(80) % 2
    labels[0] = 2
    search = fastcv.GridSearchCV(RidgeClassifier(), {"alpha": ALPHAS}, cv="loo").fit(X, labels)
    assert (search.engine_, search.reason_) == ("ridge", "a fold's training rows lack a class")


def test_a_long_path_that_shares_its_bases_equals_converged_refits():
    X, y = two_classes(3000, 4)
    options = {"param_grid": strengths(np.logspace(-3, 3, 13)), "scoring": "neg_log_loss", "cv": 3}
    theirs = ms.GridSearchCV(naive.converged(LogisticRegression()), **options).fit(X, y)
    ours = fastcv.GridSearchCV(LogisticRegression(), **options).fit(X, y)
    for key in ("split0_test_score", "split2_test_score"):
        np.testing.assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], rtol=1e-7)


def test_a_kernel_matrix_that_cannot_fit_is_refused_even_for_refits():
    huge = np.zeros((2_000_000, 1))
    with pytest.raises(MemoryError, match=r"32,000\.0 GB"):
        fastcv.evaluate(scaled(KernelRidge()), huge, huge[:, 0], cv="loo")


def test_a_step_that_is_falsely_called_rowwise_is_refitted():
    model = make_pipeline(fastcv.rowwise(lambda rows: rows - rows.mean(axis=0)), Ridge())
    with pytest.warns(UserWarning, match="rowwise"):
        assert fastcv.evaluate(model, X, y, cv=3).engine == "refit"


@pytest.mark.parametrize(
    ("model", "engine"), [(Ridge(), "ridge"), (Lasso(max_iter=100_000, positive=True), "refit")]
)
def test_a_randomized_search_equals_scikit_learns_and_names_its_engine(model, engine):
    given = model, {"alpha": loguniform(0.01, 1), "fit_intercept": [True, False]}
    ours, theirs = (m.RandomizedSearchCV(*given, random_state=1).fit(X, y) for m in (fastcv, ms))
    assert_same_search(ours, theirs, 1e-7)
    assert (ours.engine_, ours.reason_ is None) == (engine, engine != "refit")


@pytest.mark.parametrize("name", ["cv_results_", "engine_", "reason_"])
def test_results_are_missing_under_their_own_name_before_fit(name):
    with pytest.raises(AttributeError, match=f"'{name}' before fit"):
        getattr(fastcv.GridSearchCV(Ridge(), {}), name)


def test_results_can_be_assigned_and_the_next_fit_replaces_them():
    search = fastcv.GridSearchCV(Ridge(), {"alpha": ALPHAS}).fit(X, y)
    search.cv_results_ = "mine"
    assert search.cv_results_ == "mine"
    assert len(search.fit(X, y).cv_results_["params"]) == 3


@pytest.mark.skipif(not SEARCHES_WEIGH_SCORES, reason="older releases weigh only the fit")
@pytest.mark.parametrize("scoring", ["specificity_macro", "sensitivity_macro"])
def test_fastcvs_own_metrics_take_weights(scoring):
    (X, labels), weight = two_classes(), 1.0 + np.arange(60) % 5
    ours, theirs = (  # of two classes, both are balanced accuracy
        m.GridSearchCV(RidgeClassifier(), {}, scoring=name).fit(X, labels, sample_weight=weight)
        for m, name in ((fastcv, scoring), (ms, "balanced_accuracy"))
    )
    assert ours.best_score_ == pytest.approx(theirs.best_score_)


HAS_CALLBACKS = find_spec("sklearn.callback") is not None


class Recorder(import_module("sklearn.callback").FitCallback if HAS_CALLBACKS else object):
    def __init__(self):
        self.tasks = []

    def setup(self, estimator, context): ...

    def teardown(self, estimator, context): ...

    def on_fit_task_begin(self, estimator, context):
        self.tasks.append(context.task_name)

    def on_fit_task_end(self, estimator, context): ...


@pytest.mark.skipif(not HAS_CALLBACKS, reason="no callbacks yet")
def test_callbacks_fire_as_in_scikit_learn():
    (X, labels), recorders = two_classes(), [Recorder(), Recorder()]
    options = {"scoring": ["roc_auc", "average_precision"], "refit": "roc_auc"}
    ours, _ = (
        m.GridSearchCV(RidgeClassifier(), {}, **options).set_callbacks(one).fit(X, labels + 1)
        for m, one in zip((fastcv, ms), recorders, strict=True)
    )
    assert len(recorders[0].tasks) > 5
    assert recorders[0].tasks == recorders[1].tasks
    assert (ours.engine_, "callbacks" in ours.reason_) == ("refit", True)
    fast = fastcv.GridSearchCV(RidgeClassifier(), {}, **options).fit(X, labels + 1)
    for name in options["scoring"]:
        key = f"mean_test_{name}"
        np.testing.assert_allclose(ours.cv_results_[key], fast.cv_results_[key])
    assert ours.score(X, labels + 1) == fast.score(X, labels + 1)


@pytest.mark.skipif(not HAS_CALLBACKS, reason="no callbacks yet")
def test_a_model_with_callbacks_is_refitted_for_them():
    recorder = Recorder()
    model = LogisticRegression(solver="lbfgs").set_callbacks(recorder)
    assert "callbacks" in fastcv.evaluate(model, *two_classes(), cv=3).reason
    assert recorder.tasks.count("fit") == 3


@pytest.mark.skipif(not HAS_CALLBACKS, reason="no callbacks yet")
@pytest.mark.parametrize("model", [Ridge(), Lasso(max_iter=100_000, positive=True)])
@pytest.mark.parametrize("place", ["step", "branch", "union", "grid"])
def test_a_step_with_callbacks_is_fitted_for_each_candidate(model, place):
    def tasks(module):
        recorder = Recorder()
        watched = StandardScaler().set_callbacks(recorder)
        steps = {
            "step": watched,
            "branch": make_column_transformer((watched, [0, 1, 2])),
            "union": make_union(watched),
            "grid": "passthrough",
        }
        grid = {"m__alpha": ALPHAS} | ({"s": [watched]} if place == "grid" else {})
        module.GridSearchCV(Pipeline([("s", steps[place]), ("m", model)]), grid).fit(X, y)
        return recorder.tasks

    assert len(tasks(ms)) >= 16
    assert tasks(fastcv) == tasks(ms)


def test_a_nested_search_with_engine_refit_gives_scikit_learns_own_numbers():
    X, labels = two_classes()
    given = LogisticRegression(tol=0.05), strengths([0.1, 10])  # it stops well short of the optimum
    ours = fastcv.GridSearchCV(*given, cv=2, engine="refit")
    theirs = ms.GridSearchCV(*given, cv=2)
    options = {"cv": 3, "scoring": "neg_log_loss"}
    expected = ms.cross_val_score(theirs, X, labels, **options)
    for module in (fastcv, ms):
        scores = module.cross_val_score(ours, X, labels, **options)
        np.testing.assert_allclose(scores, expected, rtol=1e-12)


def test_a_value_is_not_taken_for_valid_because_an_equal_one_was():
    with pytest.warns(FitFailedWarning), pytest.warns(UserWarning, match="non-finite"):
        search = fastcv.GridSearchCV(Ridge(), {"random_state": [1, 1.0]}).fit(X, y)
    assert np.isnan(search.cv_results_["mean_test_score"]).tolist() == [False, True]
