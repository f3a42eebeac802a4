"""Says when a plan's text vectorisers work from shared counts, and which groups that makes fast."""

from __future__ import annotations

from fastcv.preprocessing.parameters import kind_of
from fastcv.preprocessing.pipelines import Step
from fastcv.preprocessing.stages import Opaque, having
from fastcv.preprocessing.text.substitution import parts_within, shares_counts
from fastcv.preprocessing.transformers.registry import spec_of
from fastcv.preprocessing.transformers.subset_selector import SubsetSelectorSpec
from fastcv.preprocessing.transformers.unknown import UnknownSpec
from fastcv.runner.plan.groups import Group
from fastcv.runner.plan.needs import Needs
from fastcv.runner.plan.request import Request


def may_share_counts(request: Request, needs: Needs) -> bool:
    """Return whether the folds may be fitted with stand-ins for the user's vectorisers.

    An estimator that the user will see stays the user's own, as it does under `engine="refit"`.
    """
    is_seen = needs.wants_estimators or needs.coefficients
    return not is_seen and request.options.engine != "refit"


def runs_on_counts(request: Request, needs: Needs, group: Group) -> bool:
    """Return whether the group's folds come from shared counts, through steps that are all quick.

    The model's fits are then much of the work, and a trial fit of the steps is cheap.
    """
    steps = [stage.step.estimator for stage in having(Opaque, group.recipe.stages)]
    if not (may_share_counts(request, needs) and any(map(shares_counts, steps))):
        return False
    return all(_is_quick(part) for step in steps for part in parts_within(step))


def solves_lone_candidate(request: Request, needs: Needs, group: Group) -> bool:
    """Return whether the group runs on counts, and its engine should solve even one candidate."""
    is_wanted = group.recipe.models[0].is_quicker_on_one_fold or request.options.engine == "fast"
    return is_wanted and runs_on_counts(request, needs, group)


def _is_quick(transformer: object) -> bool:
    """Return whether a transformer is known to take no more than a few passes over its input."""
    if kind_of(transformer) == "sklearn.TfidfTransformer":
        return True
    spec = spec_of(Step(transformer))
    return not isinstance(spec, UnknownSpec | SubsetSelectorSpec) and not spec.mixes_columns
