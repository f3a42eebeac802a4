"""Translates `C`, `alpha` and `penalty`, which the command takes on every scikit-learn."""

from __future__ import annotations

import math
from typing import Any

from sklearn.linear_model import LogisticRegression

from fastcv.compat.logistic import strength

STRENGTHS = {"C", "alpha"}
"""The two names for the penalty's strength. alpha is 1 / C."""
TRANSLATED_NAMES = {*STRENGTHS, "penalty"}


def translate(typed: dict[str, Any]) -> dict[str, Any]:
    """Return the typed parameters of a `LogisticRegression` as this scikit-learn prefers them."""
    if STRENGTHS.issubset(typed):
        raise ValueError("logistic regression takes C or alpha, which is 1/C, and not both")
    params = {name: value for name, value in typed.items() if name not in TRANSLATED_NAMES}
    if "C" in typed:
        C = typed["C"]
        if not isinstance(C, int | float) or C <= 0:
            raise ValueError(f"the 'C' parameter must be a number above 0, or inf, not {C!r}")
        params |= strength(C=C)
    if "alpha" in typed:
        alpha = typed["alpha"]
        if not isinstance(alpha, int | float) or alpha < 0 or alpha == math.inf:
            raise ValueError(f"the 'alpha' parameter must be a number from 0 up, not {alpha!r}")
        params |= strength(alpha=alpha)
    if "penalty" in typed:
        params |= _penalty_params(typed["penalty"], has_l1_ratio="l1_ratio" in typed)
    return params


def _penalty_params(penalty: object, *, has_l1_ratio: bool) -> dict[str, Any]:
    """Return the parameters that mean `penalty=...` on this scikit-learn."""
    is_deprecated = LogisticRegression().get_params().get("penalty") != "l2"
    if not is_deprecated:
        return {"penalty": penalty}
    if penalty is None:
        return strength(alpha=0)
    if penalty == "l2":
        return {"l1_ratio": 0.0}
    if penalty == "l1":
        return {"l1_ratio": 1.0}
    if penalty == "elasticnet" and has_l1_ratio:
        return {}
    raise ValueError(
        f"penalty={penalty} can't be fitted; write l1, l2, none, or elasticnet with an l1_ratio"
    )
