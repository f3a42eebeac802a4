import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn import clone, config_context
from sklearn import model_selection as ms
from sklearn.linear_model import RidgeClassifier

import fastcv
from fastcv import Undersampled

rng = np.random.default_rng(0)
y = rng.permutation(np.repeat([0, 1, 2], [70, 35, 15]))
X = rng.normal(size=(120, 3)) + y[:, None]
GROUPS = np.arange(120) // 4
INNER = [
    ms.KFold(4),
    ms.LeaveOneOut(),
    ms.TimeSeriesSplit(3),
    ms.ShuffleSplit(3, random_state=0),
    [(np.arange(200) % 90, np.arange(90, 120))],
]


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.sampled_from(INNER), st.sampled_from([1, 1.5, 3, np.inf]), st.integers(0, 99))
def test_training_parts_are_thinned_to_the_ratio_and_test_parts_kept(inner, ratio, seed):
    cv = Undersampled(inner, ratio, seed)
    whole = list(ms.check_cv(inner).split(X, y))
    assert cv.get_n_splits(X, y) == len(whole)
    for (train, test), (all_train, all_test) in zip(cv.split(X, y), whole, strict=True):
        assert_array_equal(test, all_test)
        assert (np.bincount(train, minlength=120) <= np.bincount(all_train, minlength=120)).all()
        counts = np.bincount(y[all_train])
        most = np.floor(ratio * counts[counts > 0].min())
        assert_array_equal(np.bincount(y[train]), np.minimum(counts, most))


@pytest.mark.parametrize("inner", [INNER[0], INNER[2]])
@pytest.mark.parametrize("label", [-1, 0, 2])
def test_held_out_labels_never_affect_their_own_folds_draw(inner, label):
    cv = Undersampled(inner)
    for fold, (train, test) in enumerate(cv.split(X, y)):
        changed = y.copy()
        changed[test] = label
        assert_array_equal(list(cv.split(X, changed))[fold][0], train)


@pytest.mark.parametrize("groups", [None, GROUPS])
@pytest.mark.parametrize(("inner", "repeats"), [(3, 1), ("2x3", 2), ("loo", 1), ("holdout:0.3", 1)])
def test_strings_mean_what_they_do_in_evaluate(inner, repeats, groups):
    cv = Undersampled(inner, random_state=3)
    model = RidgeClassifier()
    ours = fastcv.evaluate(model, X, y, cv=cv, groups=groups)
    plain = fastcv.evaluate(model, X, y, cv=inner, groups=groups, random_state=3)
    assert (ours.engine, ours.n_rescued) == ("ridge", 0)
    assert len(ours.pooled_scores["accuracy"]) == repeats
    assert_array_equal(ours.predictions[["row", "fold"]], plain.predictions[["row", "fold"]])
    theirs = ms.cross_val_score(model, X, y, cv=cv, groups=groups)
    assert_allclose(ours.fold_scores["accuracy"], theirs)
    assert cv.get_n_splits(X, y, groups) == len(theirs)


@pytest.mark.parametrize("inner", [3, ms.GroupKFold(3)])
@pytest.mark.parametrize("package", [ms, fastcv])
def test_groups_are_routed(inner, package):
    cv = Undersampled(inner)
    model = RidgeClassifier()
    expected = ms.cross_val_score(model, X, y, cv=cv, groups=GROUPS)
    with config_context(enable_metadata_routing=True):
        scores = package.cross_val_score(model, X, y, cv=cv, params={"groups": GROUPS})
        search = package.GridSearchCV(model, {"alpha": [1.0]}, cv=cv).fit(X, y, groups=GROUPS)
    assert_allclose(scores, expected)
    assert search.best_score_ == pytest.approx(expected.mean())


def test_copies_and_later_calls_give_the_same_splits():
    cv = Undersampled(ms.KFold(3).split(X))
    for copy in (cv, clone(cv), pickle.loads(pickle.dumps(cv))):
        assert_equal(list(copy.split(X, y)), list(cv.split(X, y)))
    assert repr(Undersampled(5)) == "Undersampled(cv=5, majority_per_minority=1.0, random_state=0)"


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="at least 1"):
        Undersampled(5, 0.5)
    with pytest.raises(ValueError, match="unknown cv"):
        Undersampled("ten")
    with pytest.raises(ValueError, match="class labels"):
        next(Undersampled(5).split(X, X[:, 0]))
