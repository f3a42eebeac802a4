import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats
from sklearn.compose import make_column_transformer
from sklearn.datasets import make_regression
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.model_selection import (
    KFold,
    RepeatedKFold,
    ShuffleSplit,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline

import fastcv
from fastcv.folds.folds import Folds
from fastcv.metrics.catalogue import METRICS
from fastcv.results.comparison import compare_scores
from fastcv.results.gaps import Entry, Gaps
from fastcv.results.paired_tests import holm

X, y = make_regression(60, 4, noise=30, random_state=0)
MODELS = {"$a^$": Ridge(1), "<b>": Ridge(30)}
FOUR_FOLDS = Folds.from_ids(np.arange(8)[None] % 4, 4)


def refitted_gaps(cv):
    """In R², with the variance of all the held-out rows in place of each fold's own."""
    scoring = "neg_mean_squared_error"
    first, second = (cross_val_score(one, X, y, cv=cv, scoring=scoring) for one in MODELS.values())
    held_out = np.concatenate([test for _, test in cv.split(X)])
    return (first - second) / y[held_out].var()


def compared(first, second):
    entries = {"a": Entry(first), "b": Entry(second)}
    return compare_scores(entries, Gaps("f1", METRICS["f1"], FOUR_FOLDS))


@pytest.mark.parametrize(
    "cv",
    [
        RepeatedKFold(n_splits=4, n_repeats=3, random_state=0),
        ShuffleSplit(12, test_size=15, random_state=0),
    ],
)
def test_the_t_test_follows_nadeau_and_bengio(cv):
    comparison, gaps = fastcv.compare(MODELS, X, y, cv=cv, scoring="r2"), refitted_gaps(cv)
    law = stats.t(11, gaps.mean(), np.sqrt((1 / 12 + 15 / 45) * gaps.var(ddof=1)))
    p_value = 2 * min(law.cdf(0), law.sf(0))
    expected = [gaps.mean(), *law.interval(0.95), p_value, p_value]
    assert comparison.differences.iloc[0, 2:].tolist() == pytest.approx(expected)
    assert [result.engine for result in comparison.results.values()] == ["ridge", "ridge"]


def test_five_by_two_follows_alpaydin_and_its_interval_inverts_the_test():
    comparison = fastcv.compare(MODELS, X, y, cv="5x2", scoring="r2")
    gaps = refitted_gaps(RepeatedKFold(n_splits=2, n_repeats=5, random_state=0)).reshape(5, 2)
    within = ((gaps - gaps.mean(axis=1, keepdims=True)) ** 2).sum()
    pair = comparison.differences.iloc[0]
    ratios = [((gaps - shift) ** 2).sum() / (2 * within) for shift in (0, pair.low, pair.high)]
    assert comparison.test == "5x2cv F-test"
    assert stats.f.sf(ratios, 10, 5) == pytest.approx([pair.p_value, 0.05, 0.05])


def test_holm_steps_down_and_skips_what_was_not_tested():
    adjusted = holm(np.array([0.04, np.nan, 0.01, 0.03, 0.9]))
    np.testing.assert_allclose(adjusted, [0.09, np.nan, 0.04, 0.09, 0.9])


@pytest.mark.parametrize(
    ("cv", "words"),
    [("loo", "leave-one-out"), ("holdout:0.4", "single split")],
)
def test_no_p_value_without_a_valid_test(cv, words):
    comparison = fastcv.compare(MODELS, X, y, cv=cv)
    assert comparison.test is None
    assert words in comparison.reason
    assert words in str(comparison)
    assert comparison.differences.iloc[0, 3:].isna().all()


def test_leave_one_out_subtracts_pooled_scores():
    comparison = fastcv.compare(MODELS, X, y, cv="loo")
    first, second = (result.pooled_scores["rmse"][0] for result in comparison.results.values())
    assert comparison.differences["difference"][0] == pytest.approx(first - second)


@pytest.mark.parametrize("cv", [lambda: "3x4", lambda: KFold(4, shuffle=True).split(X)])
def test_unseeded_folds_are_shared_so_twins_are_equal(cv):
    comparison = fastcv.compare({"a": Ridge(), "b": Ridge()}, X, y, cv=cv(), random_state=None)
    assert comparison.differences.iloc[0, 2:].tolist() == [0, 0, 0, 1, 1]


def test_undefined_folds_are_left_out_and_counted():
    comparison = compared(np.array([1, np.nan, 3, 5]), np.zeros(4))
    assert comparison.differences["difference"][0] == 3
    assert "1 of 4 folds" in str(comparison)


@pytest.mark.parametrize("value", [1.0, np.nan])
def test_constant_or_undefined_differences_have_no_p_value(value):
    comparison = compared(np.full(4, value), np.zeros(4))
    assert comparison.test is None
    assert comparison.reason


def test_names_stay_text():
    comparison, figure = fastcv.compare(MODELS, X, y, cv=3), Figure()
    comparison.plot(figure.subplots())
    figure.draw_without_rendering()
    assert "&lt;b&gt;" in comparison._repr_html_()


@pytest.mark.parametrize(
    ("models", "words"),
    [
        ([Ridge(), Ridge()], "dict of names"),
        ({"a": Ridge()}, "at least two"),
        ({"a": Ridge(), "b": Ridge}, "estimator instance"),
        ({"a": Ridge(), "b": LogisticRegression()}, "all classifiers"),
    ],
)
def test_mistakes_are_named(models, words):
    with pytest.raises((TypeError, ValueError), match=words):
        fastcv.compare(models, X, (y > 0).astype(int))


@pytest.mark.parametrize("cv", ["3x10", "5x2"])
def test_models_at_chance_seldom_differ_in_auc(cv):
    halves = {
        name: make_pipeline(make_column_transformer(("passthrough", columns)), RidgeClassifier())
        for name, columns in {"first": [0, 1], "last": [2, 3]}.items()
    }
    alarms = 0
    for seed in range(60):
        noise = np.random.default_rng(seed).normal(size=(100, 4))
        comparison = fastcv.compare(halves, noise, np.arange(100) % 2, cv=cv, scoring="auc")
        alarms += comparison.differences["p_value"][0] < 0.05
    assert alarms <= 7
