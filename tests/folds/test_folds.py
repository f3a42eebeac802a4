import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import (
    KFold,
    LeaveOneOut,
    LeavePOut,
    RepeatedKFold,
    RepeatedStratifiedKFold,
    ShuffleSplit,
)

from fastcv import KernelRegression, Undersampled, evaluate
from fastcv.blocks import memory
from fastcv.folds import pairs
from fastcv.folds.folds import Folds
from fastcv.folds.splitters import make_folds

X = np.zeros((1000, 1))
CODES = np.arange(1000) % 2
SPLITTERS = [LeaveOneOut(), KFold(4), RepeatedKFold(n_repeats=2), ShuffleSplit(5, train_size=0.6)]


@pytest.mark.parametrize("cv", SPLITTERS)
def test_training_weight_keeps_its_digits_when_the_heavy_rows_are_held_out(cv):
    codes = CODES[:40]
    weight = 1e-5 ** np.arange(40)
    folds = make_folds(cv, X[:40], None, 40, None, {})
    trains = map(folds.train, range(len(folds)))
    expected = [np.bincount(codes[rows], weight[rows], 2) for rows in trains]
    assert_allclose(folds.train_tally(codes, 2, weight), expected, rtol=1e-12)


@pytest.mark.parametrize("cv", SPLITTERS)
@pytest.mark.parametrize("n_codes", [4, 5])
def test_folds_that_lack_a_code_are_found(cv, n_codes):
    codes = np.r_[2, 2, CODES[:37], 3]
    folds = make_folds(cv, X[:40], None, 40, None, {})
    expected = [len(set(codes[folds.train(f)])) == n_codes for f in range(len(folds))]
    assert_array_equal(folds.trains_on_all(codes, n_codes), expected)


@pytest.mark.parametrize(
    "cv",
    [
        RepeatedKFold(n_splits=10, n_repeats=10**6),
        RepeatedStratifiedKFold(n_splits=10, n_repeats=10**30),
        ShuffleSplit(10**6),
        LeavePOut(3),
        Undersampled("1000000x10"),
    ],
)
def test_a_splitter_of_millions_of_folds_is_refused(cv):
    with pytest.raises(ValueError, match="more folds than the limit of 500,000"):
        make_folds(cv, X, CODES, 1000, CODES, {})


@pytest.mark.parametrize("groups", [None, np.arange(1000) // 10])
def test_a_string_of_millions_of_folds_is_refused(groups):
    with pytest.raises(ValueError, match="more folds than the limit of 500,000"):
        evaluate(KernelRegression(), X, CODES, cv="1000000x10", groups=groups)


def test_endless_pairs_are_refused_but_one_fold_for_each_row_is_not(monkeypatch):
    monkeypatch.setattr(pairs, "_MAX_FOLDS", 10)
    assert len(Folds.from_pairs(LeaveOneOut().split(X[:20]), 20)) == 20
    with pytest.raises(ValueError, match="more folds than the limit of 10"):
        Folds.from_pairs(itertools.repeat(([0], [1])), 20)


@pytest.mark.parametrize("cv", [RepeatedKFold(n_repeats=50_000), ShuffleSplit(200_000)])
def test_folds_that_exceed_the_memory_are_refused(cv, monkeypatch):
    monkeypatch.setattr(memory, "memory_limit", lambda: 1e9)
    with pytest.raises(MemoryError, match=r"of 1,000 rows would need 1\.\d GB"):
        make_folds(cv, X, None, 1000, None, {})
