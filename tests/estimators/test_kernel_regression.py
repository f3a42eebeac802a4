import numpy as np
import pytest
from sklearn.utils.estimator_checks import check_estimator

from fastcv import KernelRegression
from tests.cases import LINE, TARGET, WEIGHTS


def test_passes_the_checks_of_scikit_learn():
    check_estimator(KernelRegression(), on_skip=None)


def test_follows_its_formula():
    weights = WEIGHTS * np.exp(-((2.2 - LINE[:, 0]) ** 2) / (2 * 0.7**2))
    model = KernelRegression(0.7).fit(LINE, TARGET, WEIGHTS)
    assert model.predict([[2.2]]) == pytest.approx(weights @ TARGET / weights.sum(), rel=1e-13)


@pytest.mark.parametrize("bandwidth", [1e-3, 1e-300])
def test_a_tiny_bandwidth_gives_the_nearest_rows_that_have_weight(bandwidth):
    model = KernelRegression(bandwidth).fit(LINE, TARGET, [1, 1, 1, 1, 1, 0])
    assert model.predict([[0.1], [0.5], [99]]) == pytest.approx([1, 2, 4])


@pytest.mark.parametrize("bandwidth", [0, -1, np.nan, np.inf, "wide"])
def test_a_bad_bandwidth_is_named(bandwidth):
    with pytest.raises(ValueError, match="bandwidth must be"):
        KernelRegression(bandwidth).fit(LINE, TARGET)
