import numpy as np
import pytest
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from fastcv.preprocessing.in_place import safe_for


class OwnRidge(Ridge):
    pass


@pytest.mark.parametrize(
    ("estimator", "copied"),
    [
        (make_pipeline(StandardScaler(), SelectKBest(), Ridge()), False),
        (make_column_transformer((OneHotEncoder(), make_column_selector("a"))), False),
        (FunctionTransformer(np.log1p), False),
        (GridSearchCV(Ridge(), {"alpha": np.ones(2)}), False),
        (make_pipeline(StandardScaler(copy=False), Ridge()), True),
        (make_column_transformer((StandardScaler(copy=False), [0])), True),
        (Ridge(copy_X=False), True),
        (OwnRidge(), True),
        (FunctionTransformer(lambda X: X), True),
        (FunctionTransformer(np.nan_to_num, kw_args={"copy": False}), True),
        (GridSearchCV(Ridge(), {"copy_X": [False]}), True),
        (GridSearchCV(make_pipeline(Ridge()), [{"ridge": [OwnRidge()]}]), True),
    ],
)
def test_only_an_estimator_that_may_work_in_place_gets_a_copy(estimator, copied):
    X = np.ones((3, 2))
    given = safe_for(estimator, X)
    assert np.array_equal(given, X)
    assert np.shares_memory(given, X) != copied
