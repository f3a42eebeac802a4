import numpy as np
import pytest
from sklearn import metrics
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

import fastcv
from tests import naive
from tests.cases import LINE, TARGET

THEIRS = {
    "mse": metrics.mean_squared_error,
    "rmse": metrics.root_mean_squared_error,
    "mae": metrics.mean_absolute_error,
    "r2": metrics.r2_score,
}


@pytest.mark.parametrize("n_targets", [1, 3])
def test_fold_and_pooled_scores_equal_scikit_learns(n_targets):
    rng = np.random.default_rng(0)
    X, Y = rng.standard_normal((30, 3)), rng.standard_normal((30, n_targets)).squeeze()
    Y[:10] = 2.0
    splits = list(KFold(3).split(X))
    result = fastcv.evaluate(Ridge(), X, Y, cv=splits, scoring=list(THEIRS))
    predicted = naive.responses(Ridge(), X, Y, splits)
    for name, metric in THEIRS.items():
        by_fold = [metric(Y[test], predicted[test]) for _, test in splits]
        np.testing.assert_allclose(result.fold_scores[name], by_fold)
        np.testing.assert_allclose(result.pooled_scores[name], [metric(Y, predicted)])
    assert result.press == pytest.approx(np.sum((Y - predicted) ** 2))


def test_q2_is_the_pooled_r2():
    result = fastcv.evaluate(Ridge(), LINE, TARGET, cv="loo", scoring="q2")
    assert result.pooled_scores["q2"] == pytest.approx([0.349791], abs=1e-6)
