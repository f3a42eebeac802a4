"""Binary logistic regression."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.model_selection import (
    LeaveOneGroupOut,
    LeaveOneOut,
    RepeatedStratifiedKFold,
    ShuffleSplit,
    StratifiedKFold,
    TimeSeriesSplit,
)
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastcv
from benchmarks import peers
from tests.cases import strengths
from tests.naive import converged, strength

SCALED = make_pipeline(StandardScaler(), LogisticRegression())
SPLITTERS = {
    "LOO": LeaveOneOut(),
    "10×10-fold": RepeatedStratifiedKFold(n_splits=10, n_repeats=10, random_state=0),
    "5-fold": StratifiedKFold(5),
    "Holdout": ShuffleSplit(1, test_size=0.4, random_state=0),
    "Time series": TimeSeriesSplit(5),
}


def model_for(name):
    return LogisticRegression() if "×" in name else SCALED


@pytest.mark.parametrize("scaled", [False, True])
@pytest.mark.parametrize("name", ["100,000 × 50", "100,000 × 20", "1,000,000 × 20"])
def test_loo_against_one_fit(race, load, name, scaled):
    X, y = load(name)
    model = SCALED if scaled else LogisticRegression()
    race(
        f"LOO, {name}" + ", with a scaler" * scaled,
        lambda: fastcv.evaluate(model, X, y, cv="loo"),
        lambda: peers.one_fit(model, X, y),
        lambda _: peers.verified_gap(model, X, y, 6, cv="loo"),
    )


@pytest.mark.parametrize(
    ("folds", "name"),
    [
        *(("LOO", name) for name in ("wdbc", "sonar", "ionosphere", "spambase", "adult")),
        *(("LOO", name) for name in ("magic", "mammography")),
        *(("10×10-fold", name) for name in ("100,000 × 50", "wdbc", "spambase")),
        *((folds, "100,000 × 50") for folds in ("5-fold", "Holdout", "Time series")),
    ],
)
def test_against_the_loop(race, load, folds, name):
    X, y = load(name)
    model, cv = model_for(name), SPLITTERS[folds]
    checked = 6 if "×" in name else 60 if len(y) > 1000 else len(y)
    race(
        f"{folds}, {name}",
        lambda: fastcv.cross_val_score(model, X, y, cv=cv),
        lambda: peers.loop(model, X, y, cv),
        lambda _: peers.verified_gap(model, X, y, checked, cv=cv),
    )


def test_training_scores(race, load):
    (X, y), model, cv = load("100,000 × 50"), LogisticRegression(), SPLITTERS["10×10-fold"]

    def call(training):
        return fastcv.cross_validate(model, X, y, cv=cv, return_train_score=training)

    def error(result):
        train, _ = next(cv.split(X, y))
        fit = converged(model).fit(X[train], y[train])
        return abs(result["train_score"][0] - fit.score(X[train], y[train]))

    race(
        "10×10-fold with training scores, 100,000 × 50",
        lambda: call(True),
        lambda: peers.Peer(
            "the same without", peers.best_seconds(lambda: call(False)), unit="times"
        ),
        error,
    )


def test_leave_one_group_out(race, load):
    X, y = load("30,000 × 50")
    model, cv = LogisticRegression(), LeaveOneGroupOut()
    groups = np.random.default_rng(0).permutation(len(y)) // 3
    race(
        "Leave one group out, 30,000 × 50 in 10,000 groups",
        lambda: fastcv.cross_val_score(model, X, y, cv=cv, groups=groups),
        lambda: peers.loop(model, X, y, cv, groups),
        lambda _: peers.verified_gap(model, X, y, 20, cv=cv, groups=groups),
    )


def test_weekly_has_the_published_number_of_errors(data_folder):
    weekly = pd.read_csv(data_folder / "Weekly.csv")
    X, y = weekly[["Lag1", "Lag2"]], weekly["Direction"]
    model = LogisticRegression(**strength(np.inf))
    result = fastcv.evaluate(model, X, y, cv="loo", scoring="error_rate", engine="fast")
    assert result.fold_scores["error_rate"].sum() == 490


def test_a_path_of_penalties(race, load):
    X, y = load("100,000 × 50")
    grid, cv = strengths(np.logspace(-4, 4, 20)), StratifiedKFold(10)

    def theirs(n_jobs):
        path = {f"{name}s": values for name, values in grid.items()}  # Cs or alphas
        LogisticRegressionCV(**path, cv=cv, n_jobs=n_jobs).fit(X, y)

    race(
        "`GridSearchCV`, 10-fold × 20 values of C, 100,000 × 50",
        lambda: fastcv.GridSearchCV(LogisticRegression(), grid, cv=cv).fit(X, y),
        lambda: peers.Peer("`LogisticRegressionCV`", peers.over_jobs(theirs)),
        lambda search: peers.verified_gap(search.best_estimator_, X, y, 4, cv=cv),
    )
