"""Earlier entry points to `transformers/`, which remain only until their callers use that."""

from __future__ import annotations

from typing import Any

from fastcv.preprocessing.pipelines import Step
from fastcv.preprocessing.transformers.registry import TRANSFORMERS, spec_of, specs_within

MODELLED = {kind for kind, spec in TRANSFORMERS.items() if spec.is_modelled}
_EFFECTS = {
    "SimpleImputerSpec": "imputer",
    "EncoderSpec": "encoder",
    "ScalerSpec": "scaler",
    "VarianceThresholdSpec": "variance",
    "SelectorSpec": "score",
    "PCASpec": "components",
}


def effect_of(estimator: Any) -> str:
    names = [base.__name__ for base in type(spec_of(Step(estimator))).__mro__]
    return next((_EFFECTS[name] for name in names if name in _EFFECTS), "")


def selects_by_y(step: Step) -> bool:
    return any(spec.reads_y for spec in specs_within(step))


def count_of(estimator: Any) -> tuple[str, int] | None:
    spec = spec_of(Step(estimator))
    if spec.path is None or spec.count is None:
        return None
    return spec.path, spec.count


def converged(step: Step, dense: bool) -> dict[str, Any]:
    return step.prefixed(spec_of(step).converged(dense=dense))
