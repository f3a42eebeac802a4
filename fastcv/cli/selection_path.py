"""Holds the path of `fastcv select`, and lays it out as a table, a CSV file and a plot."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from fastcv.cli.files import escape_formulas
from fastcv.cli.score_table import metric_title
from fastcv.cli.table.raw_table import count_of
from fastcv.cli.terminal import printable
from fastcv.results.plots import GUIDE_STYLE, short_label
from fastcv.results.table import TextTable, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The names of more steps than this would run into each other in the plot.
_MAX_NAMED_STEPS = 30
_SIGNS = {"add": "+", "drop": "−"}


class PathStep(NamedTuple):
    """One line of the path."""

    step: int
    action: str
    """Either "add" or "drop". Step 0 of a backward path is "start", and has all features."""
    feature: str | None
    n_features: int
    score: float
    """On the inner folds. A loss has its natural sign."""


@dataclass(frozen=True)
class SelectionPath:
    """The steps of a selection on all rows, and the names of the features that it selected."""

    metric: str
    steps: list[PathStep]
    selected: list[str]

    def describe(self) -> str:
        """Return the table of steps and the selected features, as lines to print."""
        rows = []
        for step in self.steps:
            change = f"{step.action} {step.feature or 'with all'}"
            rows.append(
                [str(step.step), printable(change), str(step.n_features), number(step.score)]
            )
        selected = printable(", ".join(self.selected))
        table = TextTable(
            title="Path of the selection on all rows",
            header=["step", "change", "features", metric_title(self.metric)],
            rows=rows,
            notes=[
                "These scores are optimistic, because the features were chosen by them.",
                "",
                f"Selected {count_of(len(self.selected), 'feature')}: {selected}",
            ],
        )
        return str(table)

    def write_csv(self, path: Path) -> None:
        """Write a line for each step. The column of scores is named after the metric."""
        table = pd.DataFrame(self.steps).fillna({"feature": ""})
        escape_formulas(table.rename(columns={"score": self.metric})).to_csv(path, index=False)

    def plot(self, ax: Axes, nested_score: float | None) -> None:
        """Draw the score against the number of features, and the nested score as a line."""
        sizes = [step.n_features for step in self.steps]
        scores = [step.score for step in self.steps]
        ax.plot(sizes, scores, marker="o", label="path (optimistic)")
        if nested_score is not None:
            ax.axhline(nested_score, label="nested score", **GUIDE_STYLE)
        if len(self.steps) <= _MAX_NAMED_STEPS:
            self._name_steps(ax)
        ax.set_xlabel("number of features")
        ax.set_ylabel(metric_title(self.metric))
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
        ax.margins(y=0.3)  # room for the names
        ax.legend(frameon=False)

    def _name_steps(self, ax: Axes) -> None:
        """Write each step's feature beside its point."""
        for step in self.steps:
            if step.feature is None:
                continue
            ax.annotate(
                f"{_SIGNS[step.action]} {short_label(printable(step.feature))}",
                xy=(step.n_features, step.score),
                xytext=(0, 6),
                textcoords="offset points",
                rotation="vertical",
                horizontalalignment="center",
                fontsize="x-small",
            )
