"""Which estimators can be built from an engine's coefficients, and so need no refit."""

from __future__ import annotations

from fastcv.models.family import Recipe
from fastcv.preprocessing.parameters import kind_of
from fastcv.preprocessing.stages import Opaque, RowwiseStage, Scaler, having
from fastcv.runner.plan.request import Request
from fastcv.tables import is_chunked


def can_build(request: Request, candidate: int, recipe: Recipe) -> bool:
    """Return whether the candidate's engine has coefficients from which to build its estimator.

    An opaque step would have to be fitted for the engine, and again for the estimator. Candidates
    that are subsets of columns are refitted, as only then are their scorers' ties sure to hold.
    """
    if not recipe.models[0].can_be_built or having(Opaque, recipe.stages):
        return False
    transform = recipe.target_transform
    if transform and (transform.scaler or transform.wrapper.regressor is None):
        return False
    return request.columns_of(candidate) is None and not is_chunked(request.X)


def differs_only_in_numbers(recipe: Recipe) -> bool:
    """Return whether the folds' estimators differ only in coefficients and a scaler's moments.

    Each is then a copy of one estimator with other numbers in it, and no step has to be fitted.
    `LinearRegression` also keeps the singular values of its rows.
    """
    fitted = [stage for stage in recipe.stages if not isinstance(stage, RowwiseStage)]
    is_standard_scaler = [
        isinstance(stage, Scaler) and kind_of(stage.step.estimator) == "sklearn.StandardScaler"
        for stage in fitted
    ]
    return len(fitted) <= 1 and all(is_standard_scaler) and not recipe.models[0].keeps_spectrum
