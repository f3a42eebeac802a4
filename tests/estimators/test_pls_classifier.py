import numpy as np
import pytest
from sklearn.cross_decomposition import PLSRegression
from sklearn.utils.estimator_checks import check_estimator

import fastcv
from fastcv import PLSClassifier
from tests.cases import FOLDS, TABLE, check_engine, check_path, scaled

X, NUMBERS, TWO = (part[:45] for part in TABLE)
THREE = np.array(["low", "middle", "high"])[np.digitize(NUMBERS, [-1, 1])]
TARGETS = pytest.mark.parametrize("y", [TWO, THREE], ids=["two", "three"])


def test_scikit_learns_checks():
    results = check_estimator(PLSClassifier(), on_skip=None)
    assert {result["status"] for result in results} <= {"passed", "skipped"}


@TARGETS
def test_the_largest_predicted_indicator_wins(y):
    classes = np.unique(y)
    indicators = PLSRegression().fit(X, 1.0 * (y[:, None] == classes)).predict(X)
    np.testing.assert_array_equal(
        PLSClassifier().fit(X, y).predict(X), classes[indicators.argmax(1)]
    )


@TARGETS
@pytest.mark.parametrize("folds", FOLDS)
def test_the_engine_equals_refits(y, folds):
    check_engine("pls", scaled(PLSClassifier(3, scale=False)), X, y, folds, rtol=1e-9)


@TARGETS
def test_components_are_chosen_by_the_press_of_the_indicators(y):
    check_path("pls", PLSClassifier(), {"n_components": [1, 3]}, X, y, "accuracy")
    indicators = (1.0 * (y[:, None] == np.unique(y)))[:, int(y is TWO) :]
    ours = fastcv.select_components(PLSClassifier(), X, y)
    theirs = fastcv.select_components(PLSRegression(), X, indicators)
    np.testing.assert_allclose(ours.press, theirs.press)
    assert (ours.engine, ours.model.n_components) == ("pls", theirs.n_components)
