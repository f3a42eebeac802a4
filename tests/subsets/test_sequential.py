"""`SequentialFeatureSelector` chooses as scikit-learn's does with converged fits."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import config_context, feature_selection
from sklearn import model_selection as ms
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import FitFailedWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import get_scorer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

import fastcv
from fastcv import SequentialFeatureSelector
from fastcv.blocks.progress import Progress
from fastcv.routes import RouteName, planning
from tests.cases import scaled
from tests.subsets.problems import (
    CASES,
    FOLDS,
    N_ROWS,
    ON_FEW_COLUMNS_AMBIGUOUS,
    SQUARED,
    TARGETS,
    WITH_GAPS,
    X,
    make_problem,
    scores_by_refits,
    selected_by_refits,
)

NUMBERS = TARGETS["numbers"]
LABELS = TARGETS["two classes"]
DIRECTIONS = ["forward", "backward"]


def selected(model, X, y, **options):
    return SequentialFeatureSelector(model, **options).fit(X, y).get_support(indices=True).tolist()


@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    results = check_estimator(SequentialFeatureSelector(LogisticRegression(), cv=2))
    assert sum(result["status"] == "passed" for result in results) > 40


@given(
    seed=st.integers(0, 2**32 - 1),
    name=st.sampled_from(sorted(CASES.keys() - ON_FEW_COLUMNS_AMBIGUOUS)),
    direction=st.sampled_from(DIRECTIONS),
)
def test_the_choice_on_any_problem(seed, name, direction):
    _, model, target, scoring = CASES[name]
    columns, targets = make_problem(seed, n_columns=5)
    options = {"n_features_to_select": 2, "direction": direction, "scoring": scoring, "cv": 3}
    with planning(forced=[RouteName.SHARED_SUBSETS]):
        ours = selected(model, columns, targets[target], **options)
    assert ours == selected_by_refits(model, columns, targets[target], **options)


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("scoring", ["accuracy", "balanced_accuracy", "roc_auc"])
@pytest.mark.parametrize(
    "model", [LogisticRegression(), LinearDiscriminantAnalysis(), KNeighborsClassifier(3)]
)
def test_equal_scores_go_to_scikit_learns_choice(model, scoring, direction, work):
    columns, targets = make_problem(seed=3, n_rows=18)
    columns = columns.round(1)
    y = targets["two classes"]
    options = {"n_features_to_select": 3, "direction": direction, "scoring": scoring, "cv": 3}
    assert selected(model, columns, y, **options) == selected_by_refits(
        model, columns, y, **options
    )
    assert work["apart"] == work["tie_breaks"] == 0


@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize("n_selected", [2, 4])
@pytest.mark.parametrize("model", [LinearRegression(), scaled(Ridge())])
def test_collinear_and_constant_columns_give_scikit_learns_choice(
    model, n_selected, direction, work
):
    a, b = X[:, :2].T
    columns = np.column_stack([np.full(N_ROWS, 0.1), a, b, a, a + b, np.zeros(N_ROWS)])
    y = a - b + NUMBERS / 10
    options = {"n_features_to_select": n_selected, "direction": direction, "cv": FOLDS}
    assert selected(model, columns, y, **options) == selected_by_refits(
        model, columns, y, **options
    )


def test_a_tie_is_refitted_only_if_the_subsets_differ(work):
    a, b = X[:, :2].T
    y = 5 * a + NUMBERS
    assert selected(Ridge(), np.column_stack([b, a, a]), y, n_features_to_select=1) == [1]
    assert work == {"shared": 1}
    selected(Ridge(), np.column_stack([b, a, a + 7]), y, n_features_to_select=1)
    assert work == {"shared": 2, "tie_breaks": 1}


def test_a_doubtful_subset_that_cannot_win_is_not_rescued(work):
    columns = np.column_stack([np.arange(N_ROWS) // 2, LABELS + X[:, 1] / 100])
    fastcv.score_subsets(KNeighborsClassifier(), columns, LABELS, [[0], [1]], cv=FOLDS)
    assert work.pop("rescued") == 1
    assert selected(KNeighborsClassifier(), columns, LABELS, cv=FOLDS) == [1]
    assert work == {"shared": 2}


@pytest.mark.parametrize(
    ("direction", "tol"), [("forward", 0.02), ("forward", 0), ("backward", -0.02), ("backward", 0)]
)
def test_tol_stops_where_scikit_learn_does(direction, tol, work):
    columns = np.column_stack([X[:, :4], np.ones(N_ROWS)])  # it gains exactly nothing
    options = {"direction": direction, "tol": tol, "cv": FOLDS}
    ours = SequentialFeatureSelector(Ridge(), **options).fit(columns, NUMBERS)
    expected = selected_by_refits(Ridge(), columns, NUMBERS, **options)
    assert ours.get_support(indices=True).tolist() == expected
    assert ours.history_["subset"].iloc[-1] == tuple(expected)
    assert ours.n_features_to_select_ == len(expected)


def floating_by_refits(model, X, y, n_selected, is_forward):
    """The subsets that floating selection passes through, and the one that it selects."""
    every_column = set(range(X.shape[1]))

    def best_change(current, candidates):
        subsets = [sorted(current ^ {column}) for column in sorted(candidates)]
        means = scores_by_refits(model, X, y, subsets, FOLDS, None).mean(axis=1)
        return set(subsets[means.argmax()]), means.max()

    current = set() if is_forward else every_column
    path = []
    best_of_size = {}
    while len(current) != n_selected:
        previous = current
        current, score = best_change(current, every_column - current if is_forward else current)
        path.append(tuple(sorted(current)))
        best_of_size[len(current)] = max(
            best_of_size.get(len(current), (-np.inf,)), (score, path[-1])
        )
        last_change = current ^ previous
        while len(changed := current if is_forward else every_column - current) > 2:
            other, other_score = best_change(current, changed - last_change)
            if other_score <= max(score, best_of_size[len(other)][0]):
                break
            current, score = other, other_score
            path.append(tuple(sorted(current)))
            best_of_size[len(current)] = (score, path[-1])
    return path, list(best_of_size[n_selected][1])


@pytest.mark.parametrize(("direction", "seed"), [("forward", 1), ("backward", 12)])
def test_floating_undoes_a_step_that_later_ones_make_needless(direction, seed, work):
    columns, y, n_selected = floating_problem(direction, seed)
    options = {"n_features_to_select": n_selected, "direction": direction, "cv": FOLDS}
    selector = SequentialFeatureSelector(Ridge(), floating=True, **options).fit(columns, y)
    path, expected = floating_by_refits(Ridge(), columns, y, n_selected, direction == "forward")
    assert selector.history_["subset"].tolist() == path
    assert selector.get_support(indices=True).tolist() == expected
    assert set(selector.history_["action"]) == {"add", "drop"}


def floating_problem(direction, seed):
    """Columns that are noisy sums of a few hidden ones, so that some stand in for others."""
    rng = np.random.default_rng(seed)
    hidden = rng.standard_normal((N_ROWS, 4))
    columns = hidden @ rng.standard_normal((4, 7)) + 0.3 * rng.standard_normal((N_ROWS, 7))
    y = hidden.sum(axis=1) + rng.standard_normal(N_ROWS)
    return columns, y, 4 if direction == "forward" else 2


def test_the_history_has_each_steps_subset_and_score(work):
    frame = pd.DataFrame(X, columns=list("abcdef"))
    selector = SequentialFeatureSelector(Ridge(), n_features_to_select=4, direction="backward")
    with pytest.raises(AttributeError, match="before fit"):
        _ = selector.history_
    history = selector.fit(frame, NUMBERS).history_
    assert history.index.tolist() == [1, 2]
    assert history["action"].tolist() == ["drop", "drop"]
    assert history["n_features"].tolist() == [5, 4]
    assert history["subset"][2] == tuple(selector.get_feature_names_out())
    assert set(history["feature"]) == set(frame) - set(history["subset"][2])
    scores = ms.cross_val_score(Ridge(), selector.transform(frame), NUMBERS)
    assert history["score"][2] == pytest.approx(scores.mean())
    assert history["standard_error"][2] == pytest.approx(scores.std(ddof=1) / np.sqrt(5))

    restored = pickle.loads(pickle.dumps(selector))
    pd.testing.assert_frame_equal(restored.history_, history)
    assert b"fastcv." not in pickle.dumps(selector)
    assert len(selector.set_params(n_features_to_select=5).fit(frame, NUMBERS).history_) == 1


def test_r2_under_leave_one_out_is_pooled(work):
    options = {"n_features_to_select": 3, "cv": ms.LeaveOneOut()}
    with pytest.warns(UserWarning, match="So the selector takes it over all the held-out rows"):
        ours = selected(Ridge(), X, NUMBERS, **options)
    assert ours == selected_by_refits(Ridge(), X, NUMBERS, scoring=SQUARED, **options)
    assert ours != [0, 1, 2]


def test_groups_reach_the_splitter_without_routing(work):
    groups = np.arange(N_ROWS) % 4
    splits = list(ms.GroupKFold(4).split(X, groups=groups))
    selector = SequentialFeatureSelector(Ridge(), cv=ms.GroupKFold(4)).fit(
        X, NUMBERS, groups=groups
    )
    theirs = scores_by_refits(Ridge(), X, NUMBERS, selector.history_["subset"], splits, None)
    np.testing.assert_allclose(selector.history_["score"], theirs.mean(axis=1))


def test_missing_values_pass_if_the_estimator_imputes_them(work):
    selector = SequentialFeatureSelector(make_pipeline(SimpleImputer(), Ridge()))
    assert np.isnan(selector.fit_transform(WITH_GAPS, NUMBERS)).any()
    assert (selector.engine_, selector.reason_) == ("ridge", None)
    with pytest.raises(ValueError, match="contains NaN"):
        SequentialFeatureSelector(scaled(Ridge())).fit(WITH_GAPS, NUMBERS)


@pytest.mark.parametrize("seed", [0, None])
def test_a_forest_gets_scikit_learns_choice(seed):
    forest = RandomForestClassifier(3, random_state=seed)
    options = {"n_features_to_select": 2, "cv": 2}
    np.random.seed(0)
    ours = SequentialFeatureSelector(forest, **options).fit(X, LABELS)
    np.random.seed(0)
    theirs = feature_selection.SequentialFeatureSelector(forest, **options).fit(X, LABELS)
    np.testing.assert_array_equal(ours.support_, theirs.support_)
    assert ours.engine_ == "refit"
    assert "forest" in ours.reason_


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_features_to_select": 7}, "It is 7, and X has 6 features"),
        ({"n_features_to_select": 6}, "must be < n_features"),
        ({"n_features_to_select": 0.1}, "selects none"),
        ({"floating": "yes"}, "floating must be True or False"),
        ({"direction": "up"}, "'direction' parameter"),
        ({"scoring": ["r2"]}, "takes one metric"),
        ({"scoring": "rmse"}, "is a loss"),
        ({"engine": "quick"}, "engine must be"),
    ],
)
def test_a_bad_parameter_is_named_before_any_work(options, message, work):
    with pytest.raises(ValueError, match=message):
        SequentialFeatureSelector(Ridge(), **options).fit(X, NUMBERS)
    assert not work


@pytest.mark.parametrize("selector", [SequentialFeatureSelector, fastcv.RFECV])
@pytest.mark.parametrize("engine", ["fast", "refit"])
def test_progress_moves_with_each_step(selector, engine, monkeypatch):
    shares = []
    advance = Progress.advance

    def record(progress, folds):
        advance(progress, folds)
        if progress.total > len(FOLDS):  # the selector's own, and not that of one subset
            shares.append(progress.done / progress.total)

    monkeypatch.setattr(Progress, "advance", record)
    selector(Ridge(), cv=FOLDS, engine=engine, n_jobs=1).fit(X, NUMBERS)
    assert len(set(shares)) >= 3
    assert shares == sorted(shares)
    assert shares[0] < 0.5 < shares[-1]


def test_a_candidate_with_no_score_never_wins():
    def nan_for_the_first_column(model, rows, y):
        return np.nan if np.isin(rows[0, 0], X[:, 0]) else model.score(rows, y)

    options = {"n_features_to_select": 1, "scoring": nan_for_the_first_column}
    others = selected_by_refits(Ridge(), X[:, 1:], NUMBERS, n_features_to_select=1)
    assert selected(Ridge(), X, NUMBERS, **options) == [others[0] + 1]
    assert selected(Ridge(), X, NUMBERS, engine="refit", **options) == [0]


@pytest.mark.parametrize("selector", [SequentialFeatureSelector, fastcv.RFECV])
def test_nothing_is_selected_by_position_where_no_candidate_has_a_score(selector):
    with pytest.raises(ValueError, match="No subset of the features has a score"):
        selector(Ridge(), scoring=lambda *_: np.nan).fit(X, NUMBERS)


def test_fits_that_fail_on_one_fold_of_every_candidate_are_reported_before_the_error():
    rows = np.argsort(LABELS, kind="stable")
    folds = [(rows[:5], rows[5:]), (rows[::2], rows[1::2])]
    selector = SequentialFeatureSelector(LogisticRegression(), cv=folds)
    with pytest.warns(FitFailedWarning, match="class"), pytest.raises(ValueError, match="No sub"):
        selector.fit(X, LABELS)


@pytest.mark.parametrize(("direction", "n_selected"), [("forward", 2), ("backward", 3)])
def test_auto_takes_half_as_many_steps_as_an_odd_number_of_columns(direction, n_selected):
    ours = selected(Ridge(), X[:, :5], NUMBERS, direction=direction)
    assert ours == selected_by_refits(Ridge(), X[:, :5], NUMBERS, direction=direction)
    assert len(ours) == n_selected


@pytest.mark.parametrize("seed", range(6))
def test_a_row_of_no_weight_leaves_ties_to_scikit_learn(seed, work):
    rng = np.random.default_rng(seed)
    table = rng.normal(size=(60, 3))
    table[:, 2] = 3 * table[:, 0]
    y = table[:, 0] + rng.normal(size=60)
    weights = np.r_[0.0, np.ones(59)]
    with config_context(enable_metadata_routing=True):
        model = LinearRegression().set_fit_request(sample_weight=True)
        scorer = get_scorer("r2").set_score_request(sample_weight=False)
        ours, theirs = (
            package.SequentialFeatureSelector(model, n_features_to_select=1, scoring=scorer)
            .fit(table, y, sample_weight=weights)
            .support_
            for package in (fastcv, feature_selection)
        )
    np.testing.assert_array_equal(ours, theirs)
    assert work["tie_breaks"] == 1


@pytest.mark.parametrize("scoring", ["accuracy", "neg_log_loss", fastcv.pooled("roc_auc")])
@pytest.mark.parametrize("route", [RouteName.SHARED_SUBSETS, RouteName.APART])
def test_a_candidate_that_cannot_be_fitted_is_passed_over(scoring, route):
    lda = make_pipeline(SimpleImputer(), LinearDiscriminantAnalysis())
    options = {"n_features_to_select": 1, "scoring": scoring}
    with_empty_column = np.c_[np.full(N_ROWS, np.nan), X]
    with planning(forced=[route]), warnings.catch_warnings(record=True, action="always") as caught:
        (column,) = selected(lda, with_empty_column, LABELS, **options)
    assert FitFailedWarning in {warning.category for warning in caught}
    assert [column - 1] == selected(lda, X, LABELS, **options)


def test_a_model_that_fails_on_every_candidate_is_an_error():
    with pytest.raises(ValueError, match="All the 30 fits failed"):
        SequentialFeatureSelector(Ridge(alpha=-1)).fit(X, NUMBERS)
