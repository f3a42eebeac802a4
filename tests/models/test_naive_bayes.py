import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn import model_selection as ms
from sklearn.datasets import load_breast_cancer
from sklearn.naive_bayes import GaussianNB

import fastcv
from tests import naive
from tests.cases import LABELS, LINE, assert_within_contract, two_classes

X, y = two_classes(48)
THREE = np.arange(48) % 3
SPLITTERS = [
    ms.LeaveOneOut(),
    ms.KFold(4),
    ms.ShuffleSplit(3, train_size=0.6, random_state=0),
    ms.TimeSeriesSplit(12, test_size=1),
]


def rolling(n_rows):
    return ms.TimeSeriesSplit(12, test_size=1, max_train_size=n_rows)


def check(model, X, y, cv, weight=None, rescued=0, reference=None):
    splits = list(cv.split(X))
    result = fastcv.evaluate(model, X, y, cv=splits, sample_weight=weight, engine="fast")
    assert (result.engine, result.n_rescued) == ("naive_bayes", rescued)
    given = model, X if reference is None else reference, y, splits
    params = None if weight is None else {"sample_weight": weight}
    for method, ours in result._details.held.responses.items():
        assert_allclose(ours, naive.responses(*given, method, params), rtol=0, atol=1e-9)


@pytest.mark.parametrize("cv", [*SPLITTERS, rolling(24)])
@pytest.mark.parametrize("labels", [y, THREE])
@pytest.mark.parametrize("weight", [None, np.arange(48.0) % 4])
def test_equals_refitting(cv, labels, weight):
    check(GaussianNB(), X, labels, cv, weight)


@given(st.integers(0, 999), st.floats(-12, 1), st.sampled_from(SPLITTERS), st.booleans())
def test_equals_refitting_on_random_data(seed, power, cv, has_priors):
    model = GaussianNB(var_smoothing=10**power, priors=[0.3, 0.7] if has_priors else None)
    check(model, *two_classes(40, 4, seed), cv)


@pytest.mark.parametrize("cv", [*SPLITTERS, rolling(150)])
def test_many_classes_far_apart_keep_their_digits(cv):
    labels = np.arange(300) % 15
    data = np.random.default_rng(0).normal(size=(300, 3)) + 1e4 * (labels[:, None] // 3)
    check(GaussianNB(var_smoothing=1e-15), data, labels, cv)


def test_the_smoothing_comes_from_each_folds_own_largest_variance():
    result = fastcv.evaluate(GaussianNB(var_smoothing=0.5), LINE, LABELS, cv="loo", engine="fast")
    assert result.predictions["probability_1"][0] == pytest.approx(0.206274, abs=1e-6)


def test_an_offset_costs_no_digits():
    shifted = X + 1e9
    check(GaussianNB(), shifted, y, ms.LeaveOneOut(), reference=shifted - 1e9)


def test_a_row_that_is_far_from_every_class_is_rescued():
    check(GaussianNB(), np.c_[X, np.arange(48) == 5], y, ms.LeaveOneOut(), rescued=1)


def test_a_fold_that_lacks_a_class_is_rescued():
    labels = np.where(np.arange(48) == 7, 2, y)
    result = fastcv.evaluate(GaussianNB(), X, labels, cv="loo")
    assert (result.engine, result.n_rescued) == ("naive_bayes", 1)
    assert result.predictions["probability_2"][7] == 0


def test_logarithms_equal_scikit_learns():
    given, options = (GaussianNB(), X, THREE), {"method": "predict_log_proba"}
    assert_within_contract(*(m.cross_val_predict(*given, **options) for m in (fastcv, ms)), 1e-9)


def test_a_path_of_smoothings_is_one_run(solves):
    given = GaussianNB(), {"var_smoothing": [1e-9, 0.01, 1]}
    ours, theirs = (m.GridSearchCV(*given, scoring="neg_log_loss").fit(X, y) for m in (fastcv, ms))
    assert (ours.engine_, solves) == ("naive_bayes", [5])
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


@pytest.mark.parametrize("priors", [[1.0], [0.5, 0.6], [-0.5, 1.5]])
def test_wrong_priors_get_scikit_learns_error(priors):
    with pytest.raises(ValueError, match=r"[Pp]riors"):
        fastcv.evaluate(GaussianNB(priors=priors), X, y, cv=3)


@pytest.mark.parametrize("scoring", ["roc_auc", "neg_log_loss"])
def test_scores_of_probabilities_that_round_to_one_are_scikit_learns(scoring):
    given = GaussianNB(), *load_breast_cancer(return_X_y=True)
    ours, theirs = (m.cross_val_score(*given, scoring=scoring) for m in (fastcv, ms))
    assert_allclose(ours, theirs, rtol=1e-9)
