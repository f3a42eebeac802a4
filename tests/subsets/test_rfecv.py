"""`RFECV` has the attributes of scikit-learn's with converged fits."""

import pickle
import time
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn import config_context, feature_selection
from sklearn import model_selection as ms
from sklearn.cross_decomposition import PLSRegression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import (
    Lasso,
    LinearRegression,
    LogisticRegression,
    PoissonRegressor,
    Ridge,
    RidgeClassifier,
)
from sklearn.metrics import get_scorer, recall_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Binarizer, StandardScaler, scale
from sklearn.svm import SVC, SVR, LinearSVC
from sklearn.utils.estimator_checks import check_estimator

import fastcv
from fastcv import RFECV
from fastcv.routes import RouteName, planning
from fastcv.runner.subsets.elimination import FoldRefits
from tests import naive
from tests.subsets import problems
from tests.subsets.problems import (
    FOLDS,
    LOG_LOSS,
    N_ROWS,
    ON_FEW_COLUMNS_AMBIGUOUS,
    SQUARED,
    TARGETS,
    tolerance_of,
)

X = scale(problems.X)
NUMBERS = TARGETS["numbers"]
LABELS = TARGETS["two classes"]
LINEAR_MODELS = {
    "least squares": ("ridge", LinearRegression(), "two numbers", None),
    "ridge classifier": ("ridge", RidgeClassifier(), "three classes", None),
    "logistic": ("logistic", LogisticRegression(), "two classes", "roc_auc"),
    "softmax": ("logistic", LogisticRegression(), "three classes", LOG_LOSS),
    "poisson": ("glm", PoissonRegressor(alpha=0.1), "positive", None),
    "lda": ("discriminant", LinearDiscriminantAnalysis(), "two classes", LOG_LOSS),
    "lda, three": ("discriminant", LinearDiscriminantAnalysis(), "three classes", LOG_LOSS),
    "linear svc": ("linear_svm", LinearSVC(), "three classes", "f1_macro"),
    "svc": ("svm", SVC(kernel="linear"), "two classes", "roc_auc"),
    "svc, three": ("svm", SVC(kernel="linear"), "three classes", None),
    "svr": ("svm", SVR(kernel="linear"), "numbers", None),
}


def check(model, X, y, tolerance=1e-6, params=None, **options):
    """Fit both selectors, compare their attributes, and return ours."""
    options.setdefault("cv", FOLDS)
    ours = RFECV(model, **options).fit(X, y, **params or {})
    with warnings.catch_warnings(action="ignore"):
        theirs = feature_selection.RFECV(naive.converged(model), **options)
        theirs.fit(X, y, **params or {})
    np.testing.assert_array_equal(ours.ranking_, theirs.ranking_)
    np.testing.assert_array_equal(ours.support_, theirs.support_)
    assert ours.n_features_ == theirs.n_features_
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    for key, column in theirs.cv_results_.items():
        assert ours.cv_results_[key].dtype == column.dtype, key
        np.testing.assert_allclose(ours.cv_results_[key], column, atol=tolerance, err_msg=key)
    return ours


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    results = check_estimator(RFECV(LogisticRegression(), cv=3))
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("name", LINEAR_MODELS)
def test_each_engine_takes_every_step(name, work):
    engine, model, target, scoring = LINEAR_MODELS[name]
    ours = check(model, X, TARGETS[target], tolerance_of(engine), scoring=scoring)
    assert (ours.engine_, ours.reason_) == (engine, None)
    assert work["refitted_steps"] == (name == "svc")  # one of its fits has no slope to rank by


@given(
    seed=st.integers(0, 2**32 - 1),
    name=st.sampled_from(sorted(LINEAR_MODELS.keys() - ON_FEW_COLUMNS_AMBIGUOUS)),
    step=st.sampled_from([1, 2, 0.4]),
    fewest=st.integers(1, 4),
)
def test_any_problem_and_steps(seed, name, step, fewest):
    engine, model, target, scoring = LINEAR_MODELS[name]
    columns, targets = problems.make_problem(seed, n_columns=7)
    options = {"step": step, "min_features_to_select": fewest, "scoring": scoring, "cv": 3}
    with planning(forced=[RouteName.SHARED_SUBSETS]):
        check(model, scale(columns), targets[target], tolerance_of(engine), **options)


def test_a_pipeline_is_fast_with_the_name_of_its_coefficients(work):
    model = make_pipeline(SimpleImputer(), StandardScaler(), Ridge())
    ours = check(model, problems.WITH_GAPS, NUMBERS, importance_getter="named_steps.ridge.coef_")
    assert (ours.engine_, work["refitted_steps"]) == ("ridge", 0)
    assert ours.predict(problems.WITH_GAPS).shape == (N_ROWS,)
    with pytest.raises(ValueError, match=r"named_steps\.ridge\.coef_"):
        RFECV(model).fit(X, NUMBERS)


@pytest.mark.parametrize("model", [LogisticRegression(), LinearSVC(), SVC(kernel="linear")])
def test_more_columns_than_rows(model, work):
    wide, targets = problems.make_problem(n_columns=150)
    ours = check(model, scale(wide), targets["two classes"], step=20)
    assert ours.reason_ is None
    assert work["refitted_steps"] == 0


@pytest.mark.parametrize("model", [LinearRegression(), Ridge(), LogisticRegression()])
def test_collinear_and_constant_columns_give_scikit_learns_choice(model, work):
    a, b, c = X[:, :3].T
    zeros = np.zeros(N_ROWS)
    columns = np.column_stack([zeros, a, b, a, zeros, np.full(N_ROWS, 0.1), a + b, c])
    check(model, columns, LABELS if isinstance(model, LogisticRegression) else NUMBERS)
    assert work["refitted_steps"] > 0


@pytest.mark.parametrize(
    ("model", "table", "options", "reason"),
    [
        (Lasso(0.05), X, {}, "lasso engine"),
        (Ridge(), sparse.csr_array(X), {}, "dense"),
        (Ridge(), X, {"importance_getter": lambda ridge: 1 / ridge.coef_}, "importance_getter"),
        (Ridge(), X, {"scoring": lambda ridge, X, y: -ridge.coef_.std()}, "fitted estimator"),
    ],
)
def test_steps_that_no_solver_takes_are_refitted_to_convergence(model, table, options, reason):
    ours = check(model, table, NUMBERS, tolerance=1e-3, **options)
    assert ours.engine_ == "refit"
    assert reason in ours.reason_
    with pytest.raises(fastcv.NoFastPathError, match=reason):
        RFECV(model, engine="fast", **options).fit(table, NUMBERS)


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_a_forest_gets_scikit_learns_result(n_jobs):
    forest = RandomForestClassifier(3, random_state=0)
    assert check(forest, X, LABELS, tolerance=0, n_jobs=n_jobs).engine_ == "refit"


def test_refit_gives_the_numbers_of_the_model_as_given():
    ours = RFECV(LogisticRegression(), scoring=LOG_LOSS, engine="refit").fit(X, LABELS)
    theirs = feature_selection.RFECV(LogisticRegression(), scoring=LOG_LOSS).fit(X, LABELS)
    for key, column in theirs.cv_results_.items():
        np.testing.assert_array_equal(ours.cv_results_[key], column)
    np.testing.assert_array_equal(ours.estimator_.coef_, theirs.estimator_.coef_)


def test_routed_weights_and_groups(work):
    params = {"sample_weight": problems.WEIGHTS, "groups": np.arange(N_ROWS) % 4}
    with config_context(enable_metadata_routing=True):
        ridge = Ridge().set_fit_request(sample_weight=True)
        scorer = get_scorer("r2").set_score_request(sample_weight=True)
        ours = check(ridge, X, NUMBERS, params=params, cv=ms.GroupKFold(4), scoring=scorer)
    assert (ours.engine_, work["refitted_steps"]) == ("ridge", 0)


@pytest.mark.parametrize("model", [Ridge(), Lasso(0.05)])
def test_r2_under_leave_one_out_is_pooled(model, work):
    with pytest.warns(UserWarning, match="So the selector takes it over all the held-out rows"):
        ours = RFECV(model, cv="loo").fit(X, NUMBERS)
    theirs = feature_selection.RFECV(naive.converged(model), cv=ms.LeaveOneOut(), scoring=SQUARED)
    errors = -theirs.fit(X, NUMBERS).cv_results_["mean_test_score"]
    np.testing.assert_allclose(ours.cv_results_["mean_test_score"], 1 - errors / NUMBERS.var())
    np.testing.assert_array_equal(ours.ranking_, theirs.ranking_)


@pytest.mark.usefixtures("_as_many_rows")
def test_auc_under_leave_one_out_is_that_of_rebalanced_folds(work):
    options = {"cv": "loo", "scoring": fastcv.pooled("roc_auc")}
    ours = RFECV(LogisticRegression(), **options).fit(X, LABELS)
    on_all_columns = fastcv.cross_val_score(LogisticRegression(), X, LABELS, **options)
    assert ours.cv_results_["mean_test_score"][-1] == pytest.approx(on_all_columns.mean())


def test_the_final_model_is_the_converged_one_if_the_given_one_falls_short(work):
    raw = X * np.geomspace(1, 300, 6) + 300
    with pytest.warns(ConvergenceWarning, match="final model"):
        ours = RFECV(LogisticRegression(), min_features_to_select=5).fit(raw, LABELS)
    converged = naive.converged(LogisticRegression()).fit(ours.transform(raw), LABELS)
    np.testing.assert_allclose(ours.estimator_.coef_, converged.coef_)


def test_no_optimum_warns(work):
    separable = np.column_stack([X[:, :2], LABELS + X[:, 2] / 100])
    with pytest.warns(UserWarning, match="With no penalty"):
        RFECV(LogisticRegression(**naive.strength(np.inf)), cv=FOLDS).fit(separable, LABELS)


def test_score_keeps_the_positive_class_of_fit_through_a_pickle(work):
    y = np.where(LABELS, "rare", "usual")
    selector = RFECV(LogisticRegression(), scoring="sensitivity", cv="3").fit(X, y)
    assert b"fastcv." not in pickle.dumps(selector)
    mostly_rare = np.r_[np.flatnonzero(LABELS), 0:4]
    predicted = selector.predict(X[mostly_rare])
    expected = recall_score(y[mostly_rare], predicted, pos_label="rare")
    assert pickle.loads(pickle.dumps(selector)).score(X[mostly_rare], y[mostly_rare]) == expected


def test_a_refit_scores_in_float64_behind_a_step_that_needs_float32():
    model = make_pipeline(Binarizer(threshold=0.9), PLSRegression(1))
    narrow = X.astype(np.float32)
    ours = RFECV(model, importance_getter="named_steps.plsregression.coef_").fit(narrow, NUMBERS)
    binary = Binarizer(threshold=0.9).fit_transform(narrow).astype(float)
    theirs = ms.cross_val_score(PLSRegression(1), binary, NUMBERS).mean()
    assert ours.cv_results_["mean_test_score"][-1] == pytest.approx(theirs, abs=1e-12)


def test_refits_on_the_solvers_threads_take_turns(work, monkeypatch):
    running = []
    most_at_once = []
    refit = FoldRefits.refit

    def slow_refit(*args, **kwargs):
        running.append(None)
        time.sleep(0.01)
        most_at_once.append(len(running))
        running.pop()
        return refit(*args, **kwargs)

    monkeypatch.setattr(FoldRefits, "refit", slow_refit)
    selector = RFECV(Ridge(), n_jobs=2).fit(np.c_[X, X], NUMBERS)
    assert selector.engine_ == "ridge"
    assert set(most_at_once) == {1}
