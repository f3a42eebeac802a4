"""Many small cross-validations as one, where the fixed cost of each call would dominate."""

from __future__ import annotations

from typing import Any

from fastcv.folds.comparable import Pairing
from fastcv.models.family import Feature
from fastcv.preprocessing.stages import Mapped, Opaque, RowwiseStage
from fastcv.runner.plan.plan import Plan
from fastcv.runner.plan.request import Request
from fastcv.runner.score.ranking import pairing_for


def is_worth_joining(plan: Plan) -> bool:
    """Only a matrix is measured: NumPy would copy a list of texts at the length of the longest."""
    request = plan.request
    shape: Any = getattr(request.X, "shape", ())
    if plan.reason or len(shape) != 2 or not ranks_alike_if_joined(request):
        return False
    for group in plan.groups:
        transforms = any(
            isinstance(stage, RowwiseStage | Mapped | Opaque) for stage in group.recipe.stages
        )
        if transforms or not group.recipe.models[0].takes(Feature.SMALL_FOLDS):
            return False
    return bool(plan.groups) and request.folds.are_worth_joining(shape[1])


def ranks_alike_if_joined(request: Request) -> bool:
    """Whether its pooled ranking measures, if it has any, need only the pairs in each fold.

    It must hold for every part, and for all of them joined. A second run would redraw the folds
    across parts, and with more than two classes the weights of the classes could mix.
    """
    if not any(measure.pooled and measure.ranks for measure in request.measures.values()):
        return True
    if request.target is None or request.target.n_classes != 2:
        return False
    return pairing_for(request) is Pairing.WITHIN_FOLDS
