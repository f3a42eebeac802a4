"""A score is scikit-learn's, whichever way its fold was solved."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from sklearn import model_selection as ms
from sklearn.cross_decomposition import PLSRegression
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import get_scorer
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures
from sklearn.svm import NuSVC

import fastcv
from fastcv.compat.versions import sklearn_is_at_least
from fastcv.runner.plan.arguments import read_request
from fastcv.runner.plan.needs import Needs
from fastcv.runner.plan.plan import make_plan
from fastcv.runner.plan.scorers import scorer_for_class
from fastcv.runner.score.scores import score_folds
from tests import naive
from tests.cases import GROUPS, TABLE, WIDE_WEIGHTS, scaled, two_classes

X, NUMBERS, y = TABLE
LR = naive.converged(LogisticRegression())
MSE = "neg_mean_squared_error"
ignores_failures = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")


class CrossFitted(FunctionTransformer):
    """Like `TargetEncoder`, it gives its training rows other values while it is being fitted."""

    def fit_transform(self, X, y):
        return 1.5 * self.fit(X).transform(X)


def split_scores(module, model, grid, X, y, **options):
    search = module.GridSearchCV(model, grid, cv=ms.KFold(3), refit=False, **options).fit(X, y)
    return np.array([search.cv_results_[f"split{fold}_test_score"] for fold in range(3)])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("model", "refits"), [(LR, False), (LR, True), (NuSVC(), False)])
def test_metrics_with_other_positive_classes_do_not_share_a_response(model, refits, order):
    scoring = ["roc_auc", "average_precision"][::order]
    ours = fastcv.cross_validate(model, X, y + 1, cv=3, scoring=scoring, return_estimator=refits)
    for name in scoring:
        splits = ms.StratifiedKFold(3).split(X, y)
        theirs = naive.scores(model, X, y + 1, splits, get_scorer(name))
        assert_allclose(ours[f"test_{name}"], theirs, rtol=1e-9)


def test_a_refit_responds_once_for_several_metrics(monkeypatch):
    calls, predict = [], NuSVC.predict
    monkeypatch.setattr(NuSVC, "predict", lambda *args: calls.append(1) or predict(*args))
    fastcv.cross_validate(NuSVC(), X, y, cv=3, scoring=["accuracy", "f1", "recall"])
    assert len(calls) == 3


@pytest.mark.parametrize("scoring", [MSE, "roc_auc"])
@pytest.mark.parametrize("base", [LR, Ridge(), "passthrough"], ids=str)
def test_a_candidate_is_read_as_its_own_kind(base, scoring):
    candidates = [LR, Ridge(), PLSRegression()] if scoring == MSE else [LR]
    given = Pipeline([("m", base)]), {"m": candidates}
    ours, theirs = (split_scores(m, *given, X, y, scoring=scoring) for m in (fastcv, ms))
    assert_allclose(ours, theirs, rtol=1e-9)
    assert fastcv.GridSearchCV(*given, scoring=scoring).fit(X, y).reason_ is None


def test_the_default_score_is_each_candidates_own():
    given = Pipeline([("m", LR)]), {"m": [LR, Ridge()]}, X, y
    assert_allclose(split_scores(fastcv, *given), split_scores(ms, *given), rtol=1e-9)


@pytest.mark.parametrize("cv", [ms.LeaveOneGroupOut(), ms.GroupKFold(3), "loo"])
def test_routed_groups_of_the_wrong_length_are_an_error(cv):
    with (
        config_context(enable_metadata_routing=True),
        pytest.raises(ValueError, match="120 rows, but groups has length 100"),
    ):
        fastcv.cross_val_score(Ridge(), X, NUMBERS, cv=cv, params={"groups": GROUPS[:100]})


def test_routed_score_weights_of_the_wrong_length_are_an_error():
    with config_context(enable_metadata_routing=True):
        model = Ridge().set_fit_request(sample_weight=False).set_score_request(sample_weight=True)
        options = {"params": {"sample_weight": np.ones(130)}, "error_score": "raise"}
        with pytest.raises(ValueError, match=r"inconsistent|shape"):
            fastcv.cross_val_score(model, X, NUMBERS, **options)


@ignores_failures
def test_a_step_that_fails_for_one_candidate_fails_alone():
    model = make_pipeline(PolynomialFeatures(include_bias=False), Ridge())
    given = model, {"polynomialfeatures__degree": [0, 1]}, X, NUMBERS
    ours = split_scores(fastcv, *given, error_score=-7)
    assert_allclose(ours, split_scores(ms, *given, error_score=-7))
    assert (ours[:, 0] == -7).all()


@ignores_failures
def test_gaps_in_x_fail_only_the_candidates_that_cannot_take_them():
    holed = np.where(np.arange(120)[:, None] % 7 == 0, np.nan, X)
    grid = {"m": [Ridge(), HistGradientBoostingRegressor(max_iter=2)]}
    given = Pipeline([("m", Ridge())]), grid, holed, NUMBERS
    assert_allclose(split_scores(fastcv, *given), split_scores(ms, *given))


def test_a_validation_curve_whose_fits_all_fail_is_nan():
    curves = fastcv.validation_curve(Ridge(), X, NUMBERS, param_name="alpha", param_range=[-1, -2])
    assert np.shape(curves) == (2, 2, 5)
    assert np.isnan(curves).all()


def test_a_scorer_that_gives_a_dict_where_a_number_is_due_is_named():
    with pytest.raises(ValueError, match="scoring must return a number"):
        fastcv.cross_val_score(Ridge(), X, NUMBERS, scoring=lambda *_: {"a": 1, "b": 2})


def test_a_kernel_function_gets_whole_numbers_as_they_are():
    def kernel(a, b):
        return X[a[0]] @ X[b[0]]

    given = KernelRidge(kernel=kernel), np.arange(30)[:, None], NUMBERS[:30]
    assert_allclose(fastcv.cross_val_score(*given), ms.cross_val_score(*given))


@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (KNeighborsRegressor(), {"n_neighbors": [3, 5]}),
        (scaled(PLSRegression()), {"plsregression__n_components": [1, 2]}),
        (make_pipeline(CrossFitted(), Ridge()), {"ridge__alpha": [1, 2]}),
    ],
)
def test_training_scores_come_from_the_same_solve(model, grid, solves):
    options = {"cv": 3, "return_train_score": True, "refit": False}
    ours, theirs = (m.GridSearchCV(model, grid, **options).fit(X, NUMBERS) for m in (fastcv, ms))
    assert sum(solves) == 3
    for key in ("mean_train_score", "mean_test_score"):
        assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], rtol=1e-9)


@pytest.mark.parametrize(
    "options", [{"return_estimator": True}, {"scoring": lambda model, X, y: model.coef_[0, 0]}]
)
def test_folds_whose_estimators_are_needed_are_solved_once(options, solves, monkeypatch):
    calls, fit = [], LogisticRegression.fit
    monkeypatch.setattr(LogisticRegression, "fit", lambda *args: calls.append(1) or fit(*args))
    ours = fastcv.cross_validate(LogisticRegression(), X, y, **options)["test_score"]
    assert (len(calls), solves) == (1, [5])  # the one fit is of a few rows, for its attributes
    assert_allclose(ours, ms.cross_validate(LR, X, y, **options)["test_score"], rtol=1e-6)


def test_a_model_with_no_optimum_is_returned_as_given():
    model = LogisticRegression(**naive.strength(np.inf))
    with pytest.warns(UserWarning, match="no unique finite optimum"):
        ours = fastcv.cross_validate(model, X, X[:, 0] > 0, return_estimator=True)
    theirs = ms.cross_validate(model, X, X[:, 0] > 0, return_estimator=True)
    assert_allclose(ours["estimator"][0].coef_, theirs["estimator"][0].coef_)


@pytest.mark.parametrize("model", [Ridge(), DummyRegressor()])
def test_verbose_names_each_fold_and_its_parameters(model, capsys):
    grid = {"alpha": [1, 2]} if hasattr(model, "alpha") else {"strategy": ["mean", "median"]}
    lines = []
    for module in (fastcv, ms):
        module.GridSearchCV(model, grid, cv=3, verbose=3, return_train_score=True).fit(X, NUMBERS)
        lines.append([line.split("total")[0] for line in capsys.readouterr().out.splitlines()])
    assert lines[0] == lines[1]


def test_one_of_several_metrics_that_the_model_cannot_give_is_an_error():
    for module in (fastcv, ms):
        with pytest.raises(AttributeError, match="none of the following attributes: predict_proba"):
            module.cross_validate(NuSVC(), X, y, scoring=["accuracy", "neg_log_loss"])


@ignores_failures
@pytest.mark.skipif(not sklearn_is_at_least(1, 9), reason="1.6 refuses these requests")
def test_a_pipelines_own_score_follows_each_candidates_requests():
    def ridge(weight):
        return Ridge().set_fit_request(sample_weight=False).set_score_request(sample_weight=weight)

    with config_context(enable_metadata_routing=True):
        base = Pipeline([("m", ridge(True))])
        given = base, {"m": [ridge(False), ridge(True)]}
        params = {"sample_weight": WIDE_WEIGHTS}
        ours, theirs = (m.GridSearchCV(*given).fit(X, NUMBERS, **params) for m in (fastcv, ms))
    assert np.isfinite(theirs.best_score_)
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


@pytest.mark.filterwarnings("ignore:Scoring failed")
def test_a_pipelines_own_score_fails_where_scikit_learns_does_with_no_weights_given():
    with config_context(enable_metadata_routing=True):
        model = Pipeline([("m", Ridge().set_score_request(sample_weight=False))])
        ours, theirs = (m.cross_val_score(model, X, NUMBERS, params={}) for m in (fastcv, ms))
    assert_allclose(ours, theirs)


def test_a_search_gives_each_distinct_reason():
    grid = {"m": [LR, NuSVC(), NuSVC(nu=0.4), DummyClassifier()]}
    search = fastcv.GridSearchCV(Pipeline([("m", LR)]), grid).fit(X, y)
    reasons = "no fast engine handles NuSVC; no fast engine handles DummyClassifier"
    assert (search.engine_, search.reason_) == ("logistic", reasons)


def test_responses_are_kept_only_for_a_pooled_metric():
    X, y = two_classes()
    for scoring, is_kept in [("accuracy", False), (fastcv.pooled("accuracy"), True)]:
        request = read_request(None, LogisticRegression(), X, y, cv="3", scoring=scoring)
        scores = score_folds(make_plan(request, Needs(measures=request.measures)))
        assert (scores.store.engine_output(0) is not None) == is_kept


@pytest.mark.parametrize(("name", "recalled"), [("sensitivity", "b"), ("SP", "a"), ("recall", "b")])
def test_a_scorer_is_made_for_the_positive_class(name, recalled):
    X, y = two_classes()
    labels = np.array(["b", "a"])[y]
    model = LogisticRegression().fit(X, labels)
    scorer = scorer_for_class(name, model.classes_, "b")
    assert scorer(model, X, labels) == np.mean(model.predict(X)[labels == recalled] == recalled)
    assert scorer_for_class("accuracy", model.classes_, "b") is None
    assert scorer_for_class(name, np.array(["a", "b", "c"]), "b") is None
