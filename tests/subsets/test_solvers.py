"""Each family's solver of subsets gives the scores of converged refits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import model_selection as ms
from sklearn.cross_decomposition import PLSRegression
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, RobustScaler, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.utils.validation import has_fit_parameter

import fastcv
from fastcv.compat.versions import LEAST_SQUARES_HEEDS_TOL
from fastcv.routes import RouteName, planning
from tests import naive
from tests.cases import scaled
from tests.subsets.problems import (
    CASES,
    FOLDS,
    LOG_LOSS,
    N_ROWS,
    SQUARED,
    TARGETS,
    WEIGHTS,
    WITH_GAPS,
    X,
    make_problem,
    scores_by_refits,
    tolerance_of,
)

SUBSETS = [[4], [5, 0, 2], [1, 3, 2], [0, 1, 2, 3, 4, 5]]
_DRAWS = np.random.default_rng(0).integers(N_ROWS, size=(2, N_ROWS))
OTHER_FOLDS = {
    "bootstrap": [(draw, np.setdiff1d(np.arange(N_ROWS), draw)) for draw in _DRAWS],
    "time": list(ms.TimeSeriesSplit(2, test_size=12).split(X)),
}
WEIGHTED = [name for name, case in CASES.items() if has_fit_parameter(case[1], "sample_weight")]


def check(model, X, y, scoring, engine, cv=FOLDS, params=None, subsets=SUBSETS):
    ours = fastcv.score_subsets(model, X, y, subsets, cv=cv, scoring=scoring, params=params)
    theirs = scores_by_refits(model, X, y, subsets, cv, scoring, params)
    tolerance = tolerance_of(engine)
    np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", CASES)
def test_k_fold(name, work):
    engine, model, target, scoring = CASES[name]
    check(model, X, TARGETS[target], scoring, engine)
    assert work == {"shared": 1}


@pytest.mark.parametrize("folds", OTHER_FOLDS)
@pytest.mark.parametrize("name", CASES)
def test_folds_that_repeat_rows_or_skip_them(name, folds, work):
    engine, model, target, scoring = CASES[name]
    check(model, X, TARGETS[target], scoring, engine, cv=OTHER_FOLDS[folds])
    assert work == {"shared": 1}


@pytest.mark.parametrize("name", WEIGHTED)
def test_weights_with_some_of_zero(name, work):
    engine, model, target, scoring = CASES[name]
    weight = WEIGHTS + 0.5 if engine == "svm" else WEIGHTS  # libsvm's own order changes with zeros
    check(model, X, TARGETS[target], scoring, engine, params={"sample_weight": weight})
    assert work["shared"] == 1
    assert work["rescued"] < len(SUBSETS)


@pytest.mark.parametrize("name", [name for name in CASES if name != "bernoulli"])
def test_behind_an_imputer_and_a_scaler(name, work):
    engine, model, target, scoring = CASES[name]
    scaler = MinMaxScaler() if engine == "naive_bayes" else StandardScaler()
    pipeline = make_pipeline(SimpleImputer(), scaler, model)
    # On one column, the rows that are filled in are equal, and tie as neighbours.
    check(pipeline, WITH_GAPS, TARGETS[target], scoring, engine, subsets=SUBSETS[1:])
    assert work["shared"] == 1
    # A row that is all gaps is as near to two classes of one size.
    assert work["rescued"] <= (name in ("neighbours", "weighted neighbours", "pls classifier"))


@pytest.mark.parametrize(
    "steps",
    [
        [RobustScaler(), SimpleImputer(strategy="median")],
        [SimpleImputer(strategy="most_frequent"), FunctionTransformer(np.log1p), StandardScaler()],
        [FunctionTransformer(np.sqrt), SimpleImputer(strategy="constant", fill_value=-1)],
    ],
)
def test_other_steps_that_treat_each_column_alone(steps, work):
    pipeline = make_pipeline(*steps, Ridge(fit_intercept=False))
    check(pipeline, WITH_GAPS, TARGETS["numbers"], "r2", "ridge")
    assert work == {"shared": 1}


@pytest.mark.parametrize("name", [name for name in CASES if name != "bernoulli"])
def test_leave_one_out_behind_a_scaler(name, work):
    engine, model, target, _ = CASES[name]
    scoring = "accuracy" if "classes" in target else SQUARED
    pipeline = make_pipeline(MinMaxScaler(), model)
    splits = naive.leave_out(range(0, N_ROWS, 6), N_ROWS)
    check(pipeline, X, TARGETS[target], scoring, engine, cv=splits, subsets=SUBSETS[1:3])
    assert work == {"shared": 1}


@pytest.mark.parametrize("weight", [None, WEIGHTS])
@pytest.mark.parametrize("model", [LinearRegression(), Ridge(2.0), Ridge(fit_intercept=False)])
def test_leave_one_out_in_closed_form(model, weight, work):
    params = None if weight is None else {"sample_weight": weight}
    y = TARGETS["two numbers"]
    check(model, X, y, SQUARED, "ridge", ms.LeaveOneOut(), params, subsets=SUBSETS[:2])
    assert work == {"shared": 1}


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize("name", CASES)
def test_each_step_has_the_scores_of_its_subset(name, direction, work):
    engine, model, target, scoring = CASES[name]
    y = TARGETS[target]
    selector = fastcv.SequentialFeatureSelector(
        model, n_features_to_select=3, direction=direction, cv=FOLDS, scoring=scoring
    )
    history = selector.fit(X, y).history_
    theirs = scores_by_refits(model, X, y, history["subset"], FOLDS, scoring).mean(axis=1)
    tolerance = tolerance_of(engine)
    np.testing.assert_allclose(history["score"], theirs, rtol=tolerance, atol=tolerance)
    assert (selector.engine_, selector.reason_) == (engine, None)


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize("model", [Ridge(), scaled(LinearRegression()), RidgeClassifier()])
def test_steps_under_leave_one_out(model, direction, work):
    is_classifier = isinstance(model, RidgeClassifier)
    y = TARGETS["three classes" if is_classifier else "numbers"]
    options = {"cv": ms.LeaveOneOut(), "scoring": "accuracy" if is_classifier else SQUARED}
    selector = fastcv.SequentialFeatureSelector(
        model, n_features_to_select=3, direction=direction, **options
    )
    history = selector.fit(X, y).history_
    theirs = scores_by_refits(model, X, y, history["subset"], **options).mean(axis=1)
    np.testing.assert_allclose(history["score"], theirs, rtol=1e-9)
    assert work == {"shared": 3}


@pytest.mark.parametrize("model", [LogisticRegression(), LinearSVC(), Ridge()])
def test_subsets_with_more_columns_than_rows(model, work):
    wide, targets = make_problem(n_rows=N_ROWS, n_columns=120)
    y = targets["numbers" if isinstance(model, Ridge) else "two classes"]
    scoring = {Ridge: "r2", LinearSVC: "roc_auc", LogisticRegression: LOG_LOSS}[type(model)]
    check(scaled(model), wide, y, scoring, "logistic", subsets=[range(100), range(10, 120)])
    assert work == {"shared": 1}


def test_many_components_of_many_columns(work):
    wide, targets = make_problem(n_columns=60)
    subsets = [range(first, first + 20) for first in (0, 10, 40)]
    check(PLSRegression(4), wide, targets["numbers"], "r2", "pls", subsets=subsets)
    assert work == {"shared": 1}


@pytest.mark.parametrize("model", [Ridge(), LogisticRegression(), LinearDiscriminantAnalysis()])
def test_an_offset_costs_no_digits(model, work):
    y = TARGETS["numbers" if isinstance(model, Ridge) else "two classes"]
    scoring = "r2" if isinstance(model, Ridge) else LOG_LOSS
    shifted = X + 1e9
    ours = fastcv.score_subsets(model, shifted, y, SUBSETS, cv=FOLDS, scoring=scoring)
    theirs = scores_by_refits(model, shifted - 1e9, y, SUBSETS, FOLDS, scoring)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-8)
    assert work == {"shared": 1}


@pytest.mark.parametrize("cv", [FOLDS, ms.LeaveOneOut()])
def test_collinear_columns_and_a_row_of_leverage_one_are_rescued(cv, work):
    only_one_row = np.arange(N_ROWS) == 5
    columns = np.column_stack([X[:, :2], X[:, 0] + only_one_row, X[:, 0] - 2 * X[:, 1]])
    subsets = [[0, 1], [0, 2], [0, 1, 3]]
    check(LinearRegression(), columns, TARGETS["numbers"], SQUARED, "ridge", cv, subsets=subsets)
    assert work == {"shared": 1, "rescued": 2}


@pytest.mark.filterwarnings("ignore::UserWarning")  # that least squares drops a direction
def test_a_singular_value_under_the_cutoff_is_left_to_scikit_learn(work):
    faint = X * [1, 1e-8, 1, 1, 1, 1]
    y = X[:, 1] + TARGETS["numbers"]
    check(LinearRegression(), faint, y, "r2", "ridge", subsets=[[0, 1]])
    assert work["rescued"] == LEAST_SQUARES_HEEDS_TOL


@pytest.mark.parametrize("model", [LinearRegression(), LinearDiscriminantAnalysis()])
def test_a_constant_column_needs_no_rescue(model, work):
    columns = np.column_stack([X[:, :2], np.full(N_ROWS, 3.0)])
    is_regression = isinstance(model, LinearRegression)
    y = TARGETS["numbers" if is_regression else "three classes"]
    check(model, columns, y, "r2" if is_regression else LOG_LOSS, "ridge", subsets=[[0, 2, 1]])
    assert work == {"shared": 1}


def test_ties_among_neighbours_are_broken_as_scikit_learn_does(work):
    check(KNeighborsClassifier(), X.round(), TARGETS["two classes"], "accuracy", "neighbours")
    assert work["shared"] == 1
    assert work["rescued"] > 0


def test_separable_classes_without_a_penalty_warn_and_are_fitted_as_given(work):
    y = TARGETS["two classes"]
    columns = np.column_stack([X[:, 0], y + X[:, 1] / 100])
    model = LogisticRegression(**naive.strength(np.inf))
    with pytest.warns(UserWarning, match="no unique finite optimum"):
        scores = fastcv.score_subsets(model, columns, y, [[0], [0, 1]], cv=FOLDS, scoring=LOG_LOSS)
    (finite,) = scores_by_refits(model, columns, y, [[0]], FOLDS, LOG_LOSS)
    np.testing.assert_allclose(scores[0], finite, rtol=1e-6)
    as_given = ms.cross_val_score(model, columns, y, cv=FOLDS, scoring=LOG_LOSS)
    np.testing.assert_allclose(scores[1], as_given, rtol=1e-6)
    assert work == {"shared": 1, "rescued": 1}


def test_a_fold_that_lacks_a_class_is_rescued(work):
    y = TARGETS["two classes"].copy()
    y[FOLDS[0][1][0]] = 2
    check(LogisticRegression(), X, y, "accuracy", "logistic", subsets=SUBSETS[:2])
    assert work == {"shared": 1, "rescued": 2}


def test_negative_counts_raise_scikit_learns_error(work):
    with pytest.raises(ValueError, match="Negative values"):
        fastcv.score_subsets(MultinomialNB(), X - 1, TARGETS["two classes"], SUBSETS, cv=FOLDS)


@given(
    seed=st.integers(0, 2**32 - 1),
    name=st.sampled_from(sorted(CASES)),
    subsets=st.lists(st.sets(st.integers(0, 5), min_size=2).map(sorted), min_size=1, max_size=3),
)
def test_any_subsets_of_any_problem(seed, name, subsets):
    engine, model, target, scoring = CASES[name]
    columns, targets = make_problem(seed)
    y = targets[target]
    splitter = ms.StratifiedKFold(3) if "classes" in target else ms.KFold(3)
    with planning(forced=[RouteName.SHARED_SUBSETS]):
        check(model, columns, y, scoring, engine, cv=splitter, subsets=subsets)
