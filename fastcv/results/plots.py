"""What the pictures of results share. matplotlib is optional, and is imported only here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastcv.arrays import IntArray, indices

if TYPE_CHECKING:
    from matplotlib.axes import Axes

NO_MATPLOTLIB = "plots need matplotlib, the `plot` extra: pip install matplotlib"
MAX_POINTS = 5000
"""More marks than this make a blot, and a slow file."""
MAX_COLOURS = 10
"""The number of colours in matplotlib's cycle."""
GUIDE_STYLE: dict[str, Any] = {"color": "gray", "linestyle": "--", "linewidth": 1}
"""The style of a line for reference, such as the diagonal of chance."""


def axes_or_new(ax: Axes | None) -> Axes:
    """Return the user's axes, or else those of a new figure."""
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(NO_MATPLOTLIB) from error
    _, new_axes = pyplot.subplots(layout="constrained")
    return new_axes


def short_label(label: object, *, max_length: int = 24) -> str:
    """Return a label on one line, cut in the middle if long, and not read as mathematics."""
    text = " ".join(str(label).split())
    if len(text) > max_length:
        half = max_length // 2
        text = f"{text[:half]}…{text[-(half - 1) :]}"
    return text.replace("$", r"\$")


def add_legend(ax: Axes, lines: Sequence[Any], labels: Sequence[str], *, loc: Any) -> None:
    """Draw a legend with a label for each line, at matplotlib's location `loc`."""
    # The labels are set afterwards, as a legend may drop one that starts with an underscore.
    legend = ax.legend(lines, ["line"] * len(lines), frameon=False, loc=loc)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)


def sample_positions(count: int, *, at_most: int) -> IntArray:
    """Return all the positions below `count` or, if they are too many, a seeded sample of them."""
    if count <= at_most:
        return indices(count)
    return np.random.default_rng(0).choice(count, at_most, replace=False)
