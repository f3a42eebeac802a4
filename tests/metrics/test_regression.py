import numpy as np
import pytest
from sklearn import metrics
from sklearn.exceptions import UndefinedMetricWarning
from sklearn.linear_model import PoissonRegressor, Ridge
from sklearn.model_selection import KFold

import fastcv
from fastcv.arrays import Segments
from fastcv.metrics.held_out import HeldOut
from fastcv.metrics.regression import deviance, why_no_deviance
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
    X = rng.standard_normal((30, 3))
    Y = rng.standard_normal((30, n_targets)).squeeze()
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


def held_out(truth, predicted):
    """One fold that holds out the rows from 10 on."""
    truth, predicted = (
        np.array(one, dtype=float).reshape(len(one), -1) for one in (truth, predicted)
    )
    rows = Segments.of([10 + np.arange(len(truth))])
    return HeldOut(folds=rows, truth=truth, responses={"predict": predicted}, n_classes=0)


@pytest.mark.parametrize(
    ("power", "truth"), [(-1, [-2, 0, 3]), (0, [-2, 0, 3]), (1.5, [0, 1, 3]), (3, [0.5, 1, 3])]
)
def test_a_deviance_has_scikit_learns_domain(power, truth):
    held = held_out(truth, [1, 2, 4])
    theirs = metrics.mean_tweedie_deviance(truth, [1, 2, 4], power=power)
    np.testing.assert_allclose(deviance(power, held), [theirs])
    assert why_no_deviance(power, held) is None


@pytest.mark.parametrize(
    ("power", "truth", "predicted", "reason"),
    [
        (2, [1, 0], [1, 1], "positive, and row 11 has 0 (counting from 0); use 'poisson_deviance'"),
        (1, [0, -2], [1, 1], "0 or more, and row 11 has -2 (counting from 0); use 'rmse'"),
        (1, [1, 2], [1, -3], "that of row 11 is -3"),
        (1, [[1, 2]], [[1, 2]], "one target"),
    ],
)
def test_the_row_that_has_no_deviance_is_named(power, truth, predicted, reason):
    assert reason in why_no_deviance(power, held_out(truth, predicted))


def test_a_deviance_that_is_nan_says_why_and_leaves_the_other_metrics():
    counts = np.arange(1, len(LINE) + 1) % 4
    scoring = ["gamma_deviance", "poisson_deviance"]
    with pytest.warns(UndefinedMetricWarning, match="gamma_deviance is NaN: .* row 3 has 0"):
        result = fastcv.evaluate(PoissonRegressor(), LINE, counts, cv="loo", scoring=scoring)
    assert np.isnan(result.pooled_scores["gamma_deviance"]).all()
    assert np.isfinite(result.pooled_scores["poisson_deviance"]).all()
