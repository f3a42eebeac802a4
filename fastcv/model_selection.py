"""All of `sklearn.model_selection`, with fastcv's drop-ins in place of their originals.

A script is ported by changing `sklearn` to `fastcv` in its imports from this module.
`cross_val_predict`, `cross_val_score`, `cross_validate`, `permutation_test_score`,
`validation_curve`, `GridSearchCV` and `RandomizedSearchCV` are then fastcv's.

Every other name is the very object that the installed scikit-learn has, and runs at its usual
speed. That includes the splitters, `learning_curve`, and the halving searches once they are enabled
by `from sklearn.experimental import enable_halving_search_cv`. scikit-learn itself is not changed.

fastcv's searches are subclasses of scikit-learn's. To test for a search of either kind, give
scikit-learn's class to `isinstance`. A pickle of one of fastcv's searches needs fastcv to open.

Examples
--------
>>> from fastcv.model_selection import LeaveOneOut, cross_val_score
>>> from sklearn.datasets import load_iris
>>> from sklearn.linear_model import RidgeClassifier
>>> X, y = load_iris(return_X_y=True)
>>> print(cross_val_score(RidgeClassifier(), X, y, cv=LeaveOneOut()).mean().round(3))
0.827
"""

# Editors and type checkers read the names from `model_selection.pyi`.

from typing import Any as _Any

from sklearn import model_selection as _original

from fastcv.api.drop_ins import cross_val_predict as cross_val_predict
from fastcv.api.drop_ins import cross_val_score as cross_val_score
from fastcv.api.drop_ins import cross_validate as cross_validate
from fastcv.api.drop_ins import validation_curve as validation_curve
from fastcv.api.permutation import permutation_test_score as permutation_test_score
from fastcv.api.search import GridSearchCV as GridSearchCV
from fastcv.api.search import RandomizedSearchCV as RandomizedSearchCV


def __getattr__(name: str) -> _Any:
    """Return scikit-learn's object of this name.

    It is looked up on each use, because enabling an experimental feature adds names later.
    """
    if name == "__all__":
        return __dir__()
    if not name.startswith("_"):
        # For an experimental name, scikit-learn raises an ImportError that says how to enable it.
        try:
            return getattr(_original, name)
        except AttributeError:
            pass
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    """Return scikit-learn's public names, without the experimental ones that are not enabled."""
    return sorted(set(_original.__all__) & set(vars(_original)))
