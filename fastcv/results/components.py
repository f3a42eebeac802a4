"""`ComponentSelection`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastcv.arrays import FloatArray
from fastcv.pickles.format import Picklable, State
from fastcv.results.plots import GUIDE, MOST_COLOURS, axes_or_new, legend, plain
from fastcv.results.table import Shown, Table, number


class Curve(NamedTuple):
    """One response's RMSEP for each count, and its standard error over the folds."""

    name: str
    rmsep: FloatArray
    error: FloatArray


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class ComponentSelection(Picklable, Shown):
    """What `select_components` returns. Print it for PRESS, and each response's RMSEP.

    Attributes
    ----------
    press : ndarray
        For 0, 1, 2... components: squared held-out residuals, summed over rows and targets and
        averaged over repeats. With 0 components the training mean is the prediction.
    rmsep : ndarray
        The root of the mean of the same squares.
    n_components : int
        The count that the rule chose.
    model : estimator
        The model with that count, fitted on all rows. For 0 it is a `DummyRegressor`.
    rule, engine, reason : str
        The last two are as in `CVResult`.
    n_rescued : int
        Folds that the fast engine could not vouch for at some count, and that were refitted.
    """

    press: FloatArray
    rmsep: FloatArray
    n_components: int
    model: Any
    rule: str
    engine: str
    reason: str | None
    n_rescued: int
    _curves: Sequence[Curve]

    _pickle_kind = "ComponentSelection"

    def _to_plain(self, attributes: State) -> State:
        attributes["curves"] = [
            {"name": curve.name, "rmsep": curve.rmsep, "error": curve.error}
            for curve in attributes.pop("_curves")
        ]
        return attributes

    def _from_plain(self, state: State) -> State:
        state["_curves"] = [
            Curve(curve["name"], curve["rmsep"], curve["error"]) for curve in state.pop("curves")
        ]
        return state

    def _shown(self) -> Sequence[Curve]:
        """Too many responses to tell apart are shown as one."""
        if len(self._curves) <= MOST_COLOURS:
            return self._curves
        return [Curve("", self.rmsep, np.full(len(self.rmsep), np.nan))]

    def plot(self, ax: Any = None) -> Any:
        """Draw each response's RMSEP with its standard error, and return the matplotlib axes."""
        ax = axes_or_new(ax)
        curves = self._shown()
        counts = np.arange(len(self.press))
        style = {"marker": "o", "markersize": 4, "capsize": 2, "elinewidth": 1}
        lines = [
            ax.errorbar(counts, one.rmsep, np.nan_to_num(one.error), **style) for one in curves
        ]
        labels = [plain(one.name) if len(curves) > 1 else "± 1 standard error" for one in curves]
        lines.append(ax.axvline(self.n_components, **GUIDE))
        legend(ax, lines, [*labels, f"chosen: {self.n_components} ({self.rule})"], loc="best")
        values = np.concatenate([one.rmsep for one in curves])
        if 0 < 5 * (least := np.nanmin(values)) < (most := np.nanmax(values)):
            ax.set_yscale("log")
            if most < 1e3 * least:
                ax.yaxis.get_major_locator().set_params(subs=(1, 2, 5))
                ax.yaxis.set_major_formatter("{x:g}")
                ax.tick_params(axis="y", which="minor", labelleft=False)
        ax.set(xlabel="components", ylabel="RMSEP" + " ± 1 standard error" * (len(curves) > 1))
        ax.xaxis.get_major_locator().set_params(integer=True)
        ax.grid(axis="y", alpha=0.3)
        return ax

    def _table(self) -> Table:
        curves = self._shown()
        header = [f"RMSEP {one.name}" if len(curves) > 1 else "RMSEP" for one in curves]
        rows = [
            [str(k), number(press), *(_with_error(one, k) for one in curves), ""]
            for k, press in enumerate(self.press)
        ]
        rows[self.n_components][-1] = "<- chosen"
        title = f"Components chosen: {self.n_components} (rule: {self.rule}, engine: {self.engine})"
        notes = [f"Refitted: {self.reason}."] if self.reason else []
        if self.n_rescued:
            notes.append(f"Folds that were refitted alone, at one count or more: {self.n_rescued}.")
        if self.n_components == len(self.press) - 1:
            notes.append("PRESS is still falling at the last count that was tried.")
        notes += ["± is one standard error over the folds of a repeat."] * ("±" in rows[0][2])
        return Table(title, ["components", "PRESS", *header, ""], rows, notes)


def _with_error(curve: Curve, count: int) -> str:
    error = curve.error[count]
    return number(curve.rmsep[count]) + f" ± {number(error)}" * bool(np.isfinite(error))
