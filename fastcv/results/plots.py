"""Pictures of results. matplotlib is optional, and is imported only here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from fastcv.arrays import IntArray, indices

NO_MATPLOTLIB = "plots need matplotlib, the `plot` extra: pip install matplotlib"
MOST_POINTS = 5000
"""More marks than this make a blot, and a slow file."""
MOST_COLOURS = 10
"""In matplotlib's cycle."""
GUIDE = {"color": "gray", "linestyle": "--", "linewidth": 1}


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


def legend(ax: Any, lines: Sequence[Any], labels: Sequence[str], **options: Any) -> None:
    """The labels are set afterwards, as a legend may drop one that starts with an underscore."""
    drawn = ax.legend(lines, ["line"] * len(lines), frameon=False, **options)
    for text, label in zip(drawn.get_texts(), labels, strict=True):
        text.set_text(label)


def sample(count: int, most: int) -> IntArray:
    if count <= most:
        return indices(count)
    return np.random.default_rng(0).choice(count, most, replace=False)
