"""What the pictures of results share. matplotlib is optional, and is imported only here."""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Integral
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
MAX_PANELS = 6
"""More panels than this are too small to read on a figure of the default size."""
GUIDE_STYLE: dict[str, Any] = {"color": "gray", "linestyle": "--", "linewidth": 1}
"""The style of a line for reference, such as the diagonal of chance."""
# Without a layout engine, this part of a panel's size leaves room for the labels between panels.
_PANEL_GAP = 0.5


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


def split_into_panels(ax: Axes, n_wanted: int, *, max_columns: int) -> list[Axes]:
    """Divide the place of the axes among up to `MAX_PANELS` panels, of which they are the first."""
    n_panels = min(n_wanted, MAX_PANELS)
    if n_panels == 1:
        return [ax]
    n_rows = math.ceil(n_panels / max_columns)
    n_columns = math.ceil(n_panels / n_rows)
    figure = ax.figure
    place = ax.get_subplotspec()
    if place is None:  # the axes were placed by hand
        box = ax.get_position()
        place = figure.add_gridspec(left=box.x0, right=box.x1, bottom=box.y0, top=box.y1)[0]
    spacing = {}
    if figure.figure.get_layout_engine() is None:
        spacing = {"wspace": _PANEL_GAP, "hspace": _PANEL_GAP}
    grid = place.subgridspec(n_rows, n_columns, **spacing)
    ax.set_subplotspec(grid[0])
    return [ax, *(figure.add_subplot(grid[cell]) for cell in range(1, n_panels))]


def panel_titles(names: Sequence[object], *, kind: str) -> list[str]:
    """Return a title for each panel that is drawn. The last says how many more there could be.

    `kind` is "target" or "class", and goes before a name that is only a number.
    """
    titles = [
        f"{kind} {name}" if isinstance(name, Integral) else short_label(name)
        for name in names[:MAX_PANELS]
    ]
    if len(names) > MAX_PANELS:
        titles[-1] += f"\n({len(names) - MAX_PANELS:,} not shown)"
    return titles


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
