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


def plain(label: object, longest: int = 24) -> str:
    """A label on one short line, which matplotlib will not read as mathematics."""
    text = " ".join(str(label).split())
    if len(text) > longest:
        text = f"{text[: longest // 2]}…{text[-(longest // 2 - 1) :]}"
    return text.replace("$", r"\$")
