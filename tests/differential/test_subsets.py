from dataclasses import replace

import numpy as np
import pytest
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.linear_model import Ridge

from tests.differential import subsets
from tests.differential.campaign import run_subset_seeds
from tests.differential.case import make_case
from tests.differential.compare import AGREES
from tests.differential.data import draw_data
from tests.differential.dice import Dice
from tests.differential.subset_cases import NAMES, SubsetCall


def test_a_few_random_calls_agree_with_scikit_learn():
    tally = run_subset_seeds(range(6))
    assert not tally.mismatches, "\n".join(tally.mismatches)
    assert tally.subset_findings[AGREES]


@pytest.mark.long
def test_random_calls_use_every_name_and_agree_with_scikit_learn():
    tally = run_subset_seeds(range(6, 80))
    assert not tally.mismatches, "\n".join(tally.mismatches)
    assert set(tally.subset_calls) == set(NAMES)
    assert tally.subset_engines["apart"] < 0.7 * tally.subset_engines.total()
    assert tally.subset_findings[AGREES] >= 0.9 * tally.subset_findings.total()


def a_plain_call(name, **options):
    """A ridge regression on five columns, of which the first and the last are the same."""
    data = draw_data(Dice(0), n_rows=60, n_columns=5, n_classes=0, tame=True)
    data.X = Dice(1).standard_normal((60, 5))
    data.X[:, -1] = data.X[:, 0]
    data.y = data.X @ [3, 1, 0.5, 0, 0] + Dice(2).standard_normal(60)
    splits = [(np.arange(40), np.arange(40, 60)), (np.arange(20, 60), np.arange(20))]
    case = replace(
        make_case(0, pinned=True),
        entry="cross_val_score",
        estimator=Ridge(),
        grid={},
        data=data,
        X=data.X,
        params={},
        cv=splits,
        groups=None,
        splits=splits,
        classes=None,
        method="predict",
        scoring="r2",
        rtol=1e-9,
    )
    return SubsetCall(name, case, options, options.get("subsets", []))


def mismatches_after(spoil, call):
    """Those of a call that agrees, once its result is spoilt."""
    answer = subsets.run(call)
    assert set(subsets.check(call, lambda _: answer).folds) == {AGREES}
    assert not subsets.check(call, lambda _: answer).mismatches
    spoil(answer.value)
    return subsets.check(call, lambda _: answer).mismatches


def test_a_score_that_is_a_few_tolerances_off_is_caught():
    def spoil(scores):
        scores[1, 0] += 3e-8

    [mismatch] = mismatches_after(spoil, a_plain_call("score_subsets", subsets=[[0], [1, 2]]))
    assert mismatch.startswith("(subset, fold) (1, 0)")


def test_a_tie_that_is_broken_the_other_way_is_caught():
    def spoil(selector):
        selector.history_.loc[1, "feature"] = 4
        selector.support_ = np.arange(5) == 4

    call = a_plain_call(NAMES[1], direction="forward", floating=False, n_features_to_select=1)
    [mismatch] = mismatches_after(spoil, call)
    assert "it takes column 4, and the oracle 0" in mismatch


def test_a_selection_that_stops_too_soon_is_caught():
    def spoil(selector):
        selector.history_ = selector.history_.iloc[:1]
        selector.support_ = np.arange(5) == 0

    call = a_plain_call(NAMES[1], direction="forward", floating=False, tol=0.001)
    [mismatch] = mismatches_after(spoil, call)
    assert "it stops at a gain" in mismatch


@pytest.mark.parametrize("direction", ["forward", "backward"])
@pytest.mark.parametrize("options", [{}, {"tol": 0.001}, {"n_features_to_select": 0.6}])
def test_steps_that_agree_end_at_scikit_learns_own_selection(direction, options):
    call = a_plain_call(NAMES[1], direction=direction, floating=False, **options)
    case = call.case
    theirs = SequentialFeatureSelector(Ridge(), direction=direction, cv=case.cv, **options)
    theirs.fit(case.X, case.data.y)
    assert not subsets.check(call).mismatches
    assert np.array_equal(subsets.run(call).value.support_, theirs.support_)


def test_a_wrong_ranking_is_caught():
    def spoil(selector):
        selector.ranking_ = selector.ranking_[[0, 3, 2, 1, 4]]
        selector.support_ = selector.ranking_ == 1

    [mismatch] = mismatches_after(spoil, a_plain_call("RFECV"))
    assert mismatch.startswith("ranking_")


def test_a_change_to_the_callers_data_is_caught(monkeypatch):
    call = a_plain_call("score_subsets", subsets=[[0]])
    monkeypatch.setattr(subsets.fastcv, "score_subsets", lambda _, X, y, **options: X.fill(0))
    assert subsets.check(call).mismatches == ["the call changed X"]
