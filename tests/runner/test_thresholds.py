"""A grid of thresholds on `FixedThresholdClassifier` solves each model once."""

import numpy as np
import pytest
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PowerTransformer, StandardScaler

import fastcv
from tests import naive
from tests.cases import scaled, strengths, two_classes

X, y = two_classes(n_rows=80, n_columns=4)
FOLDS = ms.KFold(3, shuffle=True, random_state=0)
LEVELS = [0.2, "auto", 0.75]
Fixed = ms.FixedThresholdClassifier

# Each model, its grid, its engine, and how many times that is run.
CASES = {
    "alone": (Fixed(scaled(LogisticRegression())), {"threshold": LEVELS}, "logistic", 1),
    "on a path": (
        Fixed(LogisticRegression()),
        {"threshold": LEVELS, **strengths([0.01, 1.0], "estimator__")},
        "logistic",
        1,
    ),
    "in a pipeline": (
        make_pipeline(StandardScaler(), Fixed(LogisticRegression())),
        {
            "fixedthresholdclassifier__threshold": LEVELS,
            "fixedthresholdclassifier__pos_label": [0, 1],
        },
        "logistic",
        2,
    ),
    "behind a count": (
        Fixed(make_pipeline(SelectKBest(k=1), LogisticRegression())),
        {"threshold": LEVELS, "estimator__selectkbest__k": [1, 3]},
        "logistic",
        2,
    ),
    "behind a refitted step": (
        Fixed(make_pipeline(PowerTransformer(), LogisticRegression())),
        {"threshold": LEVELS},
        "logistic",
        3,
    ),
    "with votes on a level": (
        Fixed(KNeighborsClassifier()),
        {"threshold": LEVELS, "estimator__n_neighbors": [3, 5]},
        "neighbours",
        1,
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_every_threshold_is_scored_as_by_refits_from_one_solution(case, solves):
    model, grid, engine, n_solves = CASES[case]
    options = {"cv": FOLDS, "scoring": "f1", "refit": False, "return_train_score": True}
    search = fastcv.GridSearchCV(model, grid, engine="fast", **options).fit(X, y)
    assert (search.engine_, len(solves)) == (engine, n_solves)
    results = search.cv_results_
    for candidate, params in enumerate(results["params"]):
        oracle = clone(model).set_params(**params)
        wrapper = oracle if isinstance(oracle, Fixed) else oracle[-1]
        wrapper.set_params(estimator=naive.converged(wrapper.estimator))
        expected = ms.cross_validate(oracle, X, y, cv=FOLDS, scoring="f1", return_train_score=True)
        for part in ("test", "train"):
            scores = [results[f"split{fold}_{part}_score"][candidate] for fold in range(3)]
            np.testing.assert_allclose(scores, expected[f"{part}_score"])
