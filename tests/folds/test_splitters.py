import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal
from sklearn import model_selection as ms
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LogisticRegression

from fastcv import cross_val_predict, cross_val_score, cross_validate, evaluate
from tests.cases import two_classes

X = np.zeros((41, 1))
y = np.random.default_rng(0).choice([7, 2, 5], 41, p=[0.5, 0.3, 0.2])
GROUPS = np.random.default_rng(1).choice(list("abcdefghijkl"), 41)


def splits(cv, model=None, **options):
    found = cross_validate(model or DummyClassifier(), X, y, cv=cv, return_indices=True, **options)
    return list(zip(found["indices"]["train"], found["indices"]["test"], strict=True))


@pytest.mark.parametrize(
    "splitter",
    [
        ms.LeaveOneOut(),
        ms.KFold(4),
        ms.KFold(4, shuffle=True, random_state=3),
        ms.StratifiedKFold(4),
        ms.StratifiedKFold(3, shuffle=True, random_state=3),
        ms.RepeatedKFold(n_splits=3, n_repeats=3, random_state=5),
        ms.RepeatedStratifiedKFold(n_splits=4, n_repeats=3, random_state=5),
        ms.ShuffleSplit(3, random_state=1),
        ms.TimeSeriesSplit(3, gap=2),
        ms.LeaveOneGroupOut(),
        ms.GroupKFold(3),
    ],
    ids=lambda splitter: type(splitter).__name__,
)
def test_folds_equal_scikit_learns(splitter):
    groups = GROUPS if "Group" in type(splitter).__name__ else None
    assert_equal(splits(splitter, groups=groups), list(splitter.split(X, y, groups)))


@pytest.mark.parametrize(
    ("model", "kind"),
    [(DummyClassifier(), ms.RepeatedStratifiedKFold), (DummyRegressor(), ms.RepeatedKFold)],
)
def test_strings_stratify_for_classifiers_only(model, kind):
    assert_equal(
        splits("2x3", model), list(kind(n_splits=3, n_repeats=2, random_state=0).split(X, y))
    )


@pytest.mark.parametrize("size", [0.4, 10])
def test_holdout_picks_the_rows_of_train_test_split(size):
    result = evaluate(DummyClassifier(), X, y, cv=f"holdout:{size}", random_state=4)
    _, test = ms.train_test_split(np.arange(41), test_size=size, random_state=4)
    assert_array_equal(result.predictions["row"], np.sort(test))


@pytest.mark.parametrize("model", [DummyClassifier(), DummyRegressor()])
@pytest.mark.parametrize(
    ("cv", "count"), [("loo", len(set(GROUPS))), ("2x3", 6), ("holdout:0.3", 1)]
)
def test_no_group_is_on_both_sides(model, cv, count):
    found = splits(cv, model, groups=GROUPS, scoring="neg_mean_squared_error")
    assert [set(GROUPS[train]) & set(GROUPS[test]) for train, test in found] == [set()] * count


@pytest.mark.parametrize("cv", [ms.KFold(3), list(ms.KFold(3).split(X))])
def test_splits_that_ignore_groups_warn(cv):
    with pytest.warns(UserWarning, match="groups parameter is ignored"):
        evaluate(DummyClassifier(), X, y, cv=cv, groups=GROUPS)


@pytest.mark.parametrize("function", [cross_val_score, cross_val_predict])
@pytest.mark.parametrize("model", [LogisticRegression(), DummyClassifier()])
def test_leave_one_out_is_never_enumerated(monkeypatch, function, model):
    monkeypatch.setattr(ms.LeaveOneOut, "split", lambda *_, **__: pytest.fail("enumerated"))
    assert len(function(model, *two_classes(30), cv=ms.LeaveOneOut())) == 30
