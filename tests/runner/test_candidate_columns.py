"""A candidate that carries columns is scored as the estimator is on those columns alone."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn import model_selection as ms
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import QuantileTransformer, StandardScaler
from sklearn.tree import DecisionTreeRegressor

from fastcv.routes import RouteName, planning
from fastcv.runner.plan.arguments import read_request
from fastcv.runner.plan.needs import Needs
from fastcv.runner.plan.plan import make_plan
from fastcv.runner.plan.request import OnColumns
from fastcv.runner.score.scores import score_folds
from tests.cases import TABLE

X, NUMBERS, _ = TABLE
SUBSETS = [(0, 1), (3, 0, 2), (0, 1)]
ALPHAS = {"model__alpha": [0.1, 100]}
DEPTHS = {"model__max_depth": [1, 3]}


@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
@pytest.mark.parametrize(
    ("step", "model", "grid", "route", "engine"),
    [
        (StandardScaler(), Ridge(), ALPHAS, RouteName.SHARED_ROWS, "ridge"),
        (StandardScaler(), Ridge(), ALPHAS, RouteName.REFITS, "refit"),
        (SimpleImputer(), Ridge(), ALPHAS, RouteName.MAPS, "ridge"),
        (QuantileTransformer(n_quantiles=9), Ridge(), ALPHAS, RouteName.REFITTED_STEPS, "ridge"),
        (StandardScaler(), DecisionTreeRegressor(random_state=0), DEPTHS, None, "refit"),
    ],
)
def test_each_candidate_sees_its_own_columns(container, step, model, grid, route, engine):
    pipeline = Pipeline([("step", step), ("model", model)])
    candidates = [
        OnColumns(subset, params) for subset in SUBSETS for params in ms.ParameterGrid(grid)
    ]
    with planning(forced=[route]):
        request = read_request("search", pipeline, container(X), NUMBERS, cv=3, scoring="r2")
    request = replace(request, candidates=candidates)
    scores = score_folds(make_plan(request, Needs(measures=request.measures)))
    assert scores.coverage.engine == engine
    (ours,) = scores.test.values()
    for candidate, line in zip(candidates, ours, strict=True):
        estimator = clone(pipeline).set_params(**candidate)
        theirs = ms.cross_val_score(estimator, X[:, candidate.columns], NUMBERS, cv=3)
        np.testing.assert_allclose(line, theirs, rtol=0, atol=1e-9)
