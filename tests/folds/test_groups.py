import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import model_selection as ms

from fastcv.compat.versions import GROUPS_KEEP_THEIR_COUNTS
from fastcv.folds.groups import RepeatedGroupKFold, grouped_folds
from fastcv.kernels import dealing  # noqa: F401  (small data is dealt only once Numba is loaded)


@pytest.mark.parametrize("kind", ["plain", "stratified", "unshuffled", "repeated"])
@settings(max_examples=15)
@given(
    seed=st.integers(0, 10**6), n_classes=st.integers(2, 7), n_splits=st.sampled_from([2, 3, 10])
)
def test_grouped_folds_are_scikit_learns(kind, seed, n_classes, n_splits):
    stream = np.random.default_rng(seed)
    y = stream.permutation(240) % n_classes
    groups = (stream.permutation(240) // stream.integers(1, 5)).astype(str)
    splitter = {
        "plain": ms.GroupKFold(n_splits, shuffle=True, random_state=seed),
        "stratified": ms.StratifiedGroupKFold(n_splits, shuffle=True, random_state=seed),
        "unshuffled": ms.StratifiedGroupKFold(n_splits),
        "repeated": RepeatedGroupKFold(n_splits, 2, seed % 2 == 0, seed),
    }[kind]
    folds = grouped_folds(splitter, groups, y)
    if folds is None:
        assert not GROUPS_KEEP_THEIR_COUNTS
        return
    theirs = [test.tolist() for _, test in splitter.split(y, y, groups)]
    assert [test.tolist() for test in folds.test_sets] == theirs
