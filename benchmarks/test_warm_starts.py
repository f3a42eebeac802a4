"""Backtests of logistic and Poisson regression, by warm starts."""

import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.linear_model import LogisticRegression, PoissonRegressor
from sklearn.metrics import log_loss, make_scorer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastcv
from benchmarks import datasets, peers
from tests import naive

BARE = LogisticRegression()
SCALED = make_pipeline(StandardScaler(), LogisticRegression())
EXPANDING = ms.TimeSeriesSplit(500)
ONE_APART = ms.TimeSeriesSplit(500, test_size=1)
TEN_APART = ms.TimeSeriesSplit(500, test_size=10)
ROLLING = ms.TimeSeriesSplit(500, test_size=10, max_train_size=2000)
# A short test window may have one class only, so scikit-learn's log loss needs to be told both.
LOG_LOSS = make_scorer(
    log_loss, greater_is_better=False, response_method="predict_proba", labels=[0, 1]
)
OFFSET = 1e9
CHECKED_FOLDS = 20


def loop(model, X, y, cv, scoring=None):
    """scikit-learn's `cross_val_score` on all folds, as the later windows are longer."""

    def call(n_jobs):
        ms.cross_val_score(model, X, y, cv=cv, scoring=scoring, n_jobs=n_jobs)

    return peers.Peer("`cross_val_score`", peers.over_jobs(call))


def gap(model, X, y, cv, x_offset=0.0):
    """The largest relative gap to a converged refit's linear predictor, on evenly spaced folds.

    scikit-learn loses digits on an offset in X, so it is given X without it.
    """
    result = fastcv.evaluate(model, X, y, cv=cv, engine="fast")
    assert result.n_rescued == 0
    method = "decision_function" if hasattr(model, "decision_function") else "predict"
    splits = list(cv.split(X))
    checked = slice(None, None, max(1, len(splits) // CHECKED_FOLDS))
    ours = result._details.held.responses[method].reshape(len(splits), -1)[checked].ravel()
    theirs = naive.responses(naive.converged(model), X - x_offset, y, splits[checked], method)
    if method == "predict":
        ours = np.log(ours)
        theirs = np.log(theirs)
    largest = np.max(np.abs(ours - theirs) / np.maximum(1, np.abs(theirs)))
    assert largest <= 1e-6
    return largest


def race_scores(race, work, model, X, y, cv, x_offset=0.0):
    race(
        work,
        lambda: fastcv.cross_val_score(model, X, y, cv=cv),
        lambda: loop(model, X, y, cv),
        lambda _: gap(model, X, y, cv, x_offset),
        table="backtests",
    )


@pytest.mark.parametrize(
    ("work", "model", "cv"),
    [
        ("Scaler and logistic, accuracy, 500 expanding windows, 10,000 × 30", SCALED, EXPANDING),
        ("The same, without the scaler", BARE, EXPANDING),
        ("Logistic, 500 origins 1 row apart", BARE, ONE_APART),
        ("Logistic, 500 origins 10 rows apart", BARE, TEN_APART),
        ("Scaler and logistic, 500 rolling windows of 2,000 rows", SCALED, ROLLING),
        ("Scaler and logistic, only 5 expanding windows", SCALED, ms.TimeSeriesSplit(5)),
    ],
    ids=["scaled", "bare", "one apart", "ten apart", "rolling", "few"],
)
def test_accuracy(race, work, model, cv):
    race_scores(race, work, model, *datasets.generated(10_000, 30), cv)


@pytest.mark.parametrize(
    ("work", "model", "cv"),
    [
        ("Scaler and logistic, log loss, 500 expanding windows", SCALED, EXPANDING),
        ("Logistic, log loss, 500 expanding windows", BARE, EXPANDING),
        ("Logistic, log loss, 500 origins 1 row apart", BARE, ONE_APART),
        ("Logistic, log loss, 500 origins 10 rows apart", BARE, TEN_APART),
    ],
    ids=["scaled", "bare", "one apart", "ten apart"],
)
def test_log_loss(race, work, model, cv):
    X, y = datasets.generated(10_000, 30)
    race(
        work,
        lambda: fastcv.cross_val_score(model, X, y, cv=cv, scoring=fastcv.pooled("neg_log_loss")),
        lambda: loop(model, X, y, cv, LOG_LOSS),
        lambda _: gap(model, X, y, cv),
        table="backtests",
    )


def test_evaluate(race):
    X, y = datasets.generated(10_000, 30)
    race(
        "`evaluate`, scaler and logistic, 500 expanding windows",
        lambda: fastcv.evaluate(SCALED, X, y, cv=EXPANDING),
        lambda: loop(SCALED, X, y, EXPANDING, LOG_LOSS),
        lambda _: gap(SCALED, X, y, EXPANDING),
        table="backtests",
    )


def test_a_trend_on_an_offset(race):
    X, y = datasets.generated(10_000, 30)
    drifts = np.random.default_rng(2).standard_normal(X.shape[1])
    X = X + np.outer(np.linspace(0, 100, len(X)), drifts) + OFFSET
    work = "Scaler and logistic, 500 expanding windows, with trends and an offset of 1e9 in X"
    race_scores(race, work, SCALED, X, y, EXPANDING, x_offset=OFFSET)


def test_poisson(race):
    X, signal = datasets.regression(10_000, 30)
    counts = np.random.default_rng(3).poisson(np.exp(signal / 2))
    model = make_pipeline(StandardScaler(), PoissonRegressor(alpha=0.01))
    race_scores(race, "Scaler and Poisson, 500 expanding windows", model, X, counts, EXPANDING)
