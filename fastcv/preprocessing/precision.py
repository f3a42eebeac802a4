"""Where float32 is widened to float64: after the last step that could tell the difference.

Only arithmetic is widened. A step that selects by type, or compares with a number that float32
rounds, sees the user's own types, and so does every step whose effect is unknown.

X's *own types* are its dtypes as given, and *narrow* floats are float32 and float16. A *spec* is
what fastcv knows of one transformer.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.preprocessing import FunctionTransformer

from fastcv.preprocessing.parameters import NarrowFloat, has_rounded_number, kind_of
from fastcv.preprocessing.pipelines import TRANSFORMED_TARGET, Step, steps_of
from fastcv.preprocessing.transformers.base import TransformerSpec
from fastcv.preprocessing.transformers.registry import spec_of
from fastcv.tables import in_double_precision, narrowest_float

# The names that scikit-learn gives to parameters whose numbers are compared with X's values.
_COMPARED_BY_MODELS = ("missing_values", "fill_value", "categories", "drop", "binarize")
# The name of the step that a converged refit's pipeline gains.
_WIDENING_STEP = "in double precision"


def count_needing_own_types(transformers: Sequence[BaseEstimator], X: Any) -> int:
    """Return how many of the leading transformers must run on X's own types, before widening."""
    narrow = narrowest_float(X)
    count = 0
    for position, transformer in enumerate(transformers):
        parts = list(_with_inner_specs(spec_of(Step(transformer)), gets_X=position == 0))
        if any(spec.has_unknown_types for spec, _ in parts):
            narrow = narrow or np.float32  # which it may well give
            count = position + 1
        elif any(spec.needs_own_types(X if gets_X else None, narrow) for spec, gets_X in parts):
            count = position + 1
    return count


def needs_own_types(transformers: Sequence[BaseEstimator], X: Any) -> bool:
    """Return whether the transformers could do something else to X in float64 than as it is given.

    Even if X has no narrow floats, that is so for a step that selects by type behind another step,
    because it sees the types which that one gives.
    """
    if narrowest_float(X):
        return count_needing_own_types(transformers, X) > 0
    for position, transformer in enumerate(transformers):
        for spec, gets_X in _with_inner_specs(spec_of(Step(transformer)), gets_X=position == 0):
            if spec.selects_by_type and not gets_X:
                return True
    return False


def _with_inner_specs(
    spec: TransformerSpec, *, gets_X: bool
) -> Iterator[tuple[TransformerSpec, bool]]:
    """Yield a spec and all those in its branches, each with whether no step comes before it."""
    yield spec, gets_X
    for chain in spec.inner_chains():
        for position, inner in enumerate(chain):
            yield from _with_inner_specs(inner, gets_X=gets_X and position == 0)


def compares_rounded(estimator: BaseEstimator, narrow: NarrowFloat | None) -> bool:
    """Return whether a model compares its input with a number that the type `narrow` rounds.

    Widening its input could then change its result.
    """
    return has_rounded_number(estimator, _COMPARED_BY_MODELS, narrow)


def widen_for_converged_refit(estimator: BaseEstimator, X: Any) -> bool:
    """Arrange for a fresh estimator to work in float64, and return whether to widen X itself.

    If some leading steps need X's own types, the estimator instead gains a step behind them that
    widens their output. If the model itself needs them, nothing is widened. A converged refit must
    match an engine, which works in float64.
    """
    *transformers, model = steps_of(estimator)
    n_as_given = count_needing_own_types(transformers, X)
    narrow = narrowest_float(X)
    if narrow is None and n_as_given > 0:
        narrow = np.float32  # which those steps may give
    if compares_rounded(model, narrow):
        return False
    if n_as_given == 0:
        return True
    _insert_widening(estimator, behind=transformers[n_as_given - 1])
    return False


def _insert_widening(estimator: BaseEstimator, behind: BaseEstimator) -> None:
    """Put a step that widens to float64 behind a transformer, in whichever pipeline holds it."""
    for pipeline in _pipelines_in(estimator):
        for position, (_, step) in enumerate(pipeline.steps):
            if step is behind:
                widening = (_WIDENING_STEP, FunctionTransformer(in_double_precision))
                steps = list(pipeline.steps)
                steps.insert(position + 1, widening)
                pipeline.steps = steps


def remove_widening(estimator: BaseEstimator) -> None:
    """Take out any step that `widen_for_converged_refit` added, before the user gets the model."""
    for pipeline in _pipelines_in(estimator):
        pipeline.steps = [step for step in pipeline.steps if step[0] != _WIDENING_STEP]


def _pipelines_in(estimator: Any) -> Iterator[BaseEstimator]:
    """Yield the estimator if it is a pipeline, and those nested in it or inside a wrapper."""
    if hasattr(estimator, "steps"):
        yield estimator
        for _, step in estimator.steps:
            yield from _pipelines_in(step)
    elif kind_of(estimator) == "sklearn.FixedThresholdClassifier":
        yield from _pipelines_in(estimator.estimator)
        yield from _pipelines_in(getattr(estimator, "estimator_", None))
    elif kind_of(estimator) == TRANSFORMED_TARGET:
        yield from _pipelines_in(estimator.regressor)
        yield from _pipelines_in(getattr(estimator, "regressor_", None))
