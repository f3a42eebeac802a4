"""Pictures of results. matplotlib is optional, and is imported only here."""

from __future__ import annotations

from typing import Any

NO_MATPLOTLIB = "plots need matplotlib, the `plot` extra: pip install matplotlib"


def axes_or_new(ax: Any) -> Any:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(NO_MATPLOTLIB) from error
    return pyplot.subplots(layout="constrained")[1]
