"""`permutation_test_score(..., permute="groups")`."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import model_selection as ms
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import check_scoring
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import fastcv
from fastcv.runner.execute import group_run
from fastcv.runner.search.orders import orders_of_groups
from tests import naive
from tests.cases import scaled


def study(seed, n_subjects=18, effect=0.0):
    """Return X, each row's subject, and a number for each subject that X shows by `effect`.

    The subjects have 2 to 6 rows, which are alike and are in no order.
    """
    rng = np.random.default_rng(seed)
    subjects = rng.permutation(np.repeat(np.arange(n_subjects), rng.integers(2, 7, n_subjects)))
    outcomes = rng.standard_normal(n_subjects)
    subject_means = rng.standard_normal((n_subjects, 4)) + effect * outcomes[:, None]
    X = subject_means[subjects] + 0.3 * rng.standard_normal((len(subjects), 4))
    return X, subjects, outcomes


def classes_by_rank(outcomes, n_classes):
    return outcomes.argsort().argsort() * n_classes // len(outcomes)


X, SUBJECTS, OUTCOMES = study(0, effect=1.0)
NUMBERS = OUTCOMES[SUBJECTS]
LABELS = classes_by_rank(OUTCOMES, 2)[SUBJECTS]
THREE = np.array(["low", "middle", "high"])[classes_by_rank(OUTCOMES, 3)][SUBJECTS]
GROUPED = ms.GroupKFold(3)
STRATIFIED = ms.StratifiedGroupKFold(3, shuffle=True, random_state=0)


def naive_scores(model, y, cv, n_permutations, scoring=None, params=None):
    """Return the mean score with y as it is, and then with the subjects' labels permuted."""
    rng = np.random.RandomState(0)
    names = sorted(set(SUBJECTS))
    labellings = [y]
    for _ in range(n_permutations):
        permuted = y.copy()
        for name, donor in zip(names, rng.permutation(names), strict=True):
            permuted[name == SUBJECTS] = y[donor == SUBJECTS][0]
        labellings.append(permuted)
    scorer = check_scoring(model, scoring)
    model = naive.converged(model)
    return [
        naive.scores(model, X, labels, cv.split(X, labels, SUBJECTS), scorer, params).mean()
        for labels in labellings
    ]


def permute_groups(model, y, **options):
    options = {"groups": SUBJECTS, "n_permutations": 8, **options}
    return fastcv.permutation_test_score(model, X, y, permute="groups", **options)


# An engine makes 2 passes if the permutations are joined, 9 if they are apart, and 0 for refits.
@pytest.mark.parametrize(
    ("model", "y", "options", "passes"),
    [
        (RidgeClassifier(), LABELS, {"cv": GROUPED}, 2),
        (RidgeClassifier(), LABELS, {"cv": STRATIFIED, "scoring": "roc_auc"}, 2),
        (
            RidgeClassifier(),
            LABELS,
            {"cv": GROUPED, "params": {"sample_weight": 1 + X[:, 0] ** 2}},
            2,
        ),
        (scaled(RidgeClassifier()), THREE, {"cv": ms.LeaveOneGroupOut()}, 2),
        (RidgeClassifier(class_weight="balanced"), LABELS, {"cv": GROUPED}, 2),
        (Ridge(), NUMBERS, {"cv": GROUPED}, 2),
        (Ridge(), np.c_[NUMBERS, LABELS], {"cv": GROUPED}, 2),
        (scaled(LogisticRegression()), LABELS, {"cv": STRATIFIED, "scoring": "neg_log_loss"}, 2),
        (LogisticRegression(class_weight="balanced"), THREE, {"cv": STRATIFIED}, 2),
        (KNeighborsClassifier(), LABELS, {"cv": GROUPED}, 9),
        (ms.GridSearchCV(Ridge(), {"alpha": [1, 30]}), NUMBERS, {"cv": GROUPED}, 9),
        (DecisionTreeClassifier(random_state=0), LABELS, {"cv": STRATIFIED}, 0),
    ],
)
def test_scores_equal_those_of_a_naive_loop(model, y, options, passes, monkeypatch):
    expected = naive_scores(model, y, n_permutations=8, **options)
    calls = []
    solve = group_run.solve
    monkeypatch.setattr(group_run, "solve", lambda *run: calls.append(1) or solve(*run))
    score, permuted_scores, p_value = permute_groups(model, y, **options)
    np.testing.assert_allclose([score, *permuted_scores], expected, rtol=1e-6)
    assert p_value == np.mean(np.array(expected) >= expected[0] - 1e-12)
    assert len(calls) == passes


def test_a_permutation_that_leaves_a_training_fold_without_a_class_is_run_alone(solves):
    # Each class has more rows than the fold holds out, until one moves to two small subjects.
    by_size = np.bincount(SUBJECTS).argsort(kind="stable")
    y = np.where(np.isin(SUBJECTS, by_size[-2:]), 2, LABELS)
    is_held_out = np.isin(SUBJECTS, by_size[:4])
    assert np.bincount(y).min() > is_held_out.sum()
    cv = ms.check_cv([(np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out))])
    expected = naive_scores(RidgeClassifier(), y, cv, n_permutations=100)
    _, permuted_scores, _ = permute_groups(
        RidgeClassifier(), y, cv=list(cv.split()), n_permutations=100, engine="fast"
    )
    np.testing.assert_allclose(permuted_scores, expected[1:])
    assert len(solves) > 2


@pytest.mark.parametrize(
    ("model", "y", "cv", "splitter"),
    [
        (RidgeClassifier(), LABELS, None, ms.StratifiedGroupKFold(5)),
        (Ridge(), NUMBERS, 3, ms.GroupKFold(3)),
    ],
)
def test_the_default_folds_keep_groups_whole(model, y, cv, splitter):
    score, permuted_scores, _ = permute_groups(model, y, cv=cv)
    np.testing.assert_allclose([score, *permuted_scores], naive_scores(model, y, splitter, 8))


def test_labels_and_groups_may_be_named_series():
    index = np.arange(len(X))[::-1]
    names = pd.Series([f"subject {number:02}" for number in SUBJECTS], index=index)
    ours = permute_groups(RidgeClassifier(), pd.Series(THREE, index), groups=names, cv=GROUPED)
    np.testing.assert_allclose(ours[1], naive_scores(RidgeClassifier(), THREE, GROUPED, 8)[1:])


@pytest.mark.parametrize("cv", [None, "loo", "3", GROUPED, list(GROUPED.split(X, groups=SUBJECTS))])
def test_metadata_routing_passes_the_groups_in_params(cv):
    expected = permute_groups(Ridge(), NUMBERS, cv=cv)
    with sklearn.config_context(enable_metadata_routing=True):
        routed = permute_groups(Ridge(), NUMBERS, cv=cv, groups=None, params={"groups": SUBJECTS})
    np.testing.assert_array_equal(routed[1], expected[1])


def test_metadata_routing_finds_the_groups_under_the_splitters_alias():
    expected = permute_groups(Ridge(), NUMBERS, cv=GROUPED)
    with sklearn.config_context(enable_metadata_routing=True):
        cv = ms.GroupKFold(3).set_split_request(groups="subject")
        routed = permute_groups(Ridge(), NUMBERS, cv=cv, groups=None, params={"subject": SUBJECTS})
    np.testing.assert_array_equal(routed[1], expected[1])


@pytest.mark.filterwarnings("ignore:Only one class")
def test_permutations_without_a_score_do_not_count_as_worse():
    cv = list(ms.StratifiedGroupKFold(5).split(X, LABELS, SUBJECTS))
    score, permuted_scores, p_value = permute_groups(
        RidgeClassifier(), LABELS, cv=cv, scoring="roc_auc", n_permutations=40
    )
    scored = permuted_scores[~np.isnan(permuted_scores)]
    assert 0 < len(scored) < 40
    assert p_value == (np.sum(scored >= score) + 1) / (len(scored) + 1)


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (NUMBERS, {"groups": None}, "needs a group for each row. Pass groups="),
        (NUMBERS, {"groups": SUBJECTS[1:]}, "groups has length"),
        (np.where(SUBJECTS == 7, X[:, 0], NUMBERS), {}, "the group 7 has several"),
        (np.c_[NUMBERS, X[:, 0]], {}, "the group 0 has several"),
        (np.where(SUBJECTS == 7, np.nan, NUMBERS), {}, "NaN"),
        (None, {}, "y is None"),
    ],
)
def test_bad_input_gets_a_clear_error(y, options, message):
    with pytest.raises(ValueError, match=message):
        permute_groups(Ridge(), y, **options)


def test_an_unknown_value_of_permute_is_refused():
    with pytest.raises(ValueError, match="permute must be 'rows' or 'groups', got 'subjects'"):
        fastcv.permutation_test_score(Ridge(), X, NUMBERS, permute="subjects")


def test_the_default_advises_it_where_no_label_can_move():
    with pytest.warns(UserWarning, match='Pass permute="groups"'):
        ours = fastcv.permutation_test_score(Ridge(), X, NUMBERS, groups=SUBJECTS, cv=GROUPED)
    assert np.isnan(ours[2])


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.integers(-3, 6), min_size=1, max_size=30))
def test_an_order_gives_each_group_the_label_of_exactly_one_group(groups):
    groups = np.array(groups)
    donors = groups[next(orders_of_groups(groups, np.random.RandomState(0)))]
    assert len(set(zip(groups, donors, strict=True))) == len(set(groups))
    assert set(donors) == set(groups)


def rejection_rate(effect, permute, n_studies):
    """Return how often p is at most 0.1, in studies whose subjects each have one class."""
    p_values = []
    for seed in range(n_studies):
        X, subjects, outcomes = study(seed, effect=effect)
        _, _, p_value = fastcv.permutation_test_score(
            RidgeClassifier(),
            X,
            classes_by_rank(outcomes, 2)[subjects],
            groups=subjects if permute == "groups" else None,
            cv=list(GROUPED.split(X, groups=subjects)),
            n_permutations=49,
            random_state=seed,
            permute=permute,
        )
        p_values.append(p_value)
    return np.mean(np.array(p_values) <= 0.1)


@pytest.mark.long
def test_p_values_are_calibrated_under_subject_effects():
    # The rate should be 0.1, and 400 studies give it a standard error of 0.015.
    assert 0.055 <= rejection_rate(0.0, "groups", n_studies=400) <= 0.145
    # Permuting rows takes a subject's rows for independent evidence.
    assert rejection_rate(0.0, "rows", n_studies=400) > 0.18
    assert rejection_rate(1.0, "groups", n_studies=50) > 0.7
