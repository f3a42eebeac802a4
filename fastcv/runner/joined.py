"""Many small cross-validations as one, where the fixed cost of each call would dominate."""

from __future__ import annotations

from typing import Any

from fastcv.models.family import Feature
from fastcv.runner.plan import Plan
from fastcv.steps.stages import Mapped, Opaque, Rowwise


def is_worth_joining(plan: Plan) -> bool:
    """Only a matrix is measured: NumPy would copy a list of texts at the length of the longest."""
    request = plan.request
    shape: Any = getattr(request.X, "shape", ())
    if plan.reason or len(shape) != 2:
        return False
    for group in plan.groups:
        transforms = any(
            isinstance(stage, Rowwise | Mapped | Opaque) for stage in group.recipe.stages
        )
        if transforms or not group.recipe.models[0].takes(Feature.SMALL_FOLDS):
            return False
    return bool(plan.groups) and request.folds.are_worth_joining(shape[1])
