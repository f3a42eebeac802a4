import ast
import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn import model_selection as original
from sklearn.linear_model import Ridge

import fastcv
from fastcv import model_selection
from tests.cases import run_python

DROP_INS = {
    "GridSearchCV",
    "RandomizedSearchCV",
    "cross_val_predict",
    "cross_val_score",
    "cross_validate",
    "permutation_test_score",
    "validation_curve",
}
HALVING = {"HalvingGridSearchCV", "HalvingRandomSearchCV"}
NAMES = set(original.__all__) - HALVING

RNG = np.random.default_rng(0)
X = RNG.standard_normal((60, 3))
Y = X @ [1.0, 0.5, 0.0] + RNG.standard_normal(60)
GRID = {"alpha": [0.1, 10.0, 1000.0]}


def test_every_drop_in_is_in_place():
    assert NAMES & set(fastcv.__all__) == DROP_INS
    for name in DROP_INS:
        assert getattr(model_selection, name) is getattr(fastcv, name)
        assert getattr(original, name).__module__.startswith("sklearn.")


def test_every_other_name_is_scikit_learns_own_object():
    for name in NAMES - DROP_INS:
        assert getattr(model_selection, name) is getattr(original, name)


def test_a_star_import_and_dir_have_every_name():
    imported = {}
    exec("from fastcv.model_selection import *", imported)
    assert set(imported) - HALVING - {"__builtins__"} == NAMES
    assert imported["cross_val_score"] is fastcv.cross_val_score
    assert set(dir(model_selection)) - HALVING == NAMES


@pytest.mark.parametrize("name", ["KFolds", "_split", "__path__"])
def test_an_unknown_or_private_name_is_missing(name):
    with pytest.raises(AttributeError, match=f"'fastcv.model_selection' has no attribute '{name}'"):
        getattr(model_selection, name)


def test_editors_see_every_name():
    stub = ast.parse(Path(model_selection.__file__).with_suffix(".pyi").read_text())
    module_of = {line.names[0].asname: line.module for line in stub.body}
    assert set(module_of) >= NAMES | HALVING
    assert {name for name in module_of if module_of[name].startswith("api.")} == DROP_INS


def test_the_module_is_an_attribute_that_a_star_import_leaves_out():
    code = """
from sklearn import model_selection
from fastcv import *
import fastcv
print(model_selection.__name__, fastcv.model_selection.__name__, "model_selection" in dir(fastcv))
"""
    assert run_python(code) == "sklearn.model_selection fastcv.model_selection True"


def test_the_halving_searches_appear_once_they_are_enabled():
    code = """
from fastcv import model_selection
try:
    from fastcv.model_selection import HalvingGridSearchCV
except ImportError as error:
    print("enable_halving_search_cv" in str(error), "HalvingGridSearchCV" in dir(model_selection))
from sklearn.experimental import enable_halving_search_cv
from fastcv.model_selection import *
print(HalvingGridSearchCV.__name__, HalvingRandomSearchCV.__name__)
"""
    assert run_python(code) == "True False\nHalvingGridSearchCV HalvingRandomSearchCV"


def script(module):
    """A script that mixes drop-ins with the rest of the module. It returns its numbers."""
    X_train, X_test, y_train, y_test = module.train_test_split(X, Y, random_state=0)
    folds = module.KFold(3, shuffle=True, random_state=0)
    search = module.GridSearchCV(Ridge(), GRID, cv=folds).fit(X_train, y_train)
    assert isinstance(search, module.GridSearchCV)
    assert isinstance(search, original.GridSearchCV)
    stored = pickle.loads(pickle.dumps(search))
    _, train_scores, test_scores = module.learning_curve(search, X, Y, train_sizes=[0.5, 1.0])
    nested_scores = module.cross_val_score(search, X, Y, cv=folds)
    return stored.score(X_test, y_test), train_scores, test_scores, nested_scores


def test_a_ported_script_gives_the_same_numbers():
    for ours, theirs in zip(script(model_selection), script(original), strict=True):
        np.testing.assert_allclose(ours, theirs)
