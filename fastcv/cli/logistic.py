"""`C`, `alpha` and `penalty`, which the command takes on every version of scikit-learn."""

from __future__ import annotations

import math
from typing import Any

from sklearn.linear_model import LogisticRegression

from fastcv.compat.logistic import strength

STRENGTHS = {"C", "alpha"}
NAMES = {*STRENGTHS, "penalty"}
_L1_RATIO = {"l2": 0.0, "l1": 1.0}


def translated(typed: dict[str, Any]) -> dict[str, Any]:
    """The same `LogisticRegression`, in the parameters that this scikit-learn prefers."""
    params = {name: value for name, value in typed.items() if name not in NAMES}
    if typed.keys() >= STRENGTHS:
        raise ValueError("logistic regression takes C or alpha, which is 1/C, and not both")
    for name in typed.keys() & STRENGTHS:
        value = typed[name]
        barred = 0 if name == "C" else math.inf
        if not isinstance(value, int | float) or value < 0 or value == barred:
            allowed = "above 0, or inf" if name == "C" else "from 0 up"
            raise ValueError(f"the {name!r} parameter must be a number {allowed}, not {value!r}")
        params |= strength(**{name: value})
    return params | (_penalty(typed["penalty"], params) if "penalty" in typed else {})


def _penalty(kind: Any, params: dict[str, Any]) -> dict[str, Any]:
    if LogisticRegression().get_params().get("penalty") == "l2":  # not yet deprecated
        return {"penalty": kind}
    if kind is None:
        return strength(alpha=0)
    if kind in tuple(_L1_RATIO):
        return {"l1_ratio": _L1_RATIO[kind]}
    if kind == "elasticnet" and "l1_ratio" in params:
        return {}
    raise ValueError(
        f"penalty={kind} can't be fitted; write l1, l2, none, or elasticnet with an l1_ratio"
    )
