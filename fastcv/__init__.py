"""Cross-validation for about the cost of one fit, with the answer that refitting would give.

The names in `__all__` are the whole public interface. Every submodule is private.
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

if _TYPE_CHECKING:
    from fastcv.api.compare import compare as compare
    from fastcv.api.components import select_components as select_components
    from fastcv.api.drop_ins import cross_val_predict as cross_val_predict
    from fastcv.api.drop_ins import cross_val_score as cross_val_score
    from fastcv.api.drop_ins import cross_validate as cross_validate
    from fastcv.api.evaluate import evaluate as evaluate
    from fastcv.api.permutation import permutation_test_score as permutation_test_score
    from fastcv.api.search import GridSearchCV as GridSearchCV
    from fastcv.api.search import one_standard_error as one_standard_error
    from fastcv.api.search import validation_curve as validation_curve
    from fastcv.errors import NoFastPathError as NoFastPathError
    from fastcv.errors import SlowPathWarning as SlowPathWarning
    from fastcv.estimators.gradient_descent import (
        GradientDescentLogistic as GradientDescentLogistic,
    )
    from fastcv.estimators.kernel_regression import KernelRegression as KernelRegression
    from fastcv.estimators.rowwise import rowwise as rowwise
    from fastcv.folds.undersampled import Undersampled as Undersampled
    from fastcv.results.comparison import Comparison as Comparison
    from fastcv.results.components import ComponentSelection as ComponentSelection
    from fastcv.results.cv_result import CVResult as CVResult

__version__ = "0.1.0"

# A name is imported on first use, so `import fastcv` loads neither scikit-learn nor Numba.
_HOMES = {
    "CVResult": "results.cv_result",
    "KernelRegression": "estimators.kernel_regression",
    "Comparison": "results.comparison",
    "ComponentSelection": "results.components",
    "GradientDescentLogistic": "estimators.gradient_descent",
    "GridSearchCV": "api.search",
    "NoFastPathError": "errors",
    "SlowPathWarning": "errors",
    "Undersampled": "folds.undersampled",
    "compare": "api.compare",
    "cross_val_predict": "api.drop_ins",
    "cross_val_score": "api.drop_ins",
    "cross_validate": "api.drop_ins",
    "evaluate": "api.evaluate",
    "one_standard_error": "api.search",
    "permutation_test_score": "api.permutation",
    "rowwise": "estimators.rowwise",
    "select_components": "api.components",
    "validation_curve": "api.search",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'fastcv' has no attribute {name!r}")
    return getattr(_import_module(f"fastcv.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
