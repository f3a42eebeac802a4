"""Converts what fastcv 0.1 and 0.2 pickled to the plain state of the present format.

Those pickles hold private objects. Each is read into a stand-in that only keeps its data. When the
public object around them gets its state, `migrate` converts that. Everything here describes stored
files, so nothing here follows a change to the rest of the code.

Where the code still has a class under an old name, pickle finds that class and not the stand-in.
Such an object is used only as a holder of the old data, through `vars`.
"""

from __future__ import annotations

import sys
from enum import Enum
from functools import cache, partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from fastcv.pickles.format import State, restore_pickled
from fastcv.pickles.old_names import OLD_NAMES

# The version of the plain states that this file writes.
_TARGET_VERSION = 1


# Stand-ins for the private objects


class _OldObject:
    """An object that was pickled as its attributes."""


class _OldDetails(NamedTuple):
    """The arguments of `Details`. Those with a default were added by later releases."""

    folds: Any
    kept: Any
    metrics: Any
    held: Any
    classes: Any
    leverage: Any
    groups: Any
    scorers: Any = None
    whole: Any = None
    name: str = "model"
    notes: tuple[str, ...] = ()
    ranking: Any = None
    ranking_names: tuple[str, ...] = ()
    pool_starts: Any = None


class _OldRanking(NamedTuple):
    """The arguments of `Ranking`."""

    pairing: Any
    gather: None
    is_quick: bool
    found: Any


class _OldRanked(NamedTuple):
    """The arguments of `Ranked`."""

    held: Any
    repeat_starts: Any
    copies: Any
    mutual: bool


class _OldCurve(NamedTuple):
    """The arguments of `Curve`."""

    name: str
    rmsep: Any
    error: Any


class _OldPairing(Enum):
    """The members of `Pairing`."""

    WITHIN_FOLDS = 1
    REBALANCED = 2
    BUNDLED = 3
    IN_TIME = 4


class _OldPooledScoring:
    """What `pooled` returned. Users may hold it anywhere, so it converts itself."""

    def __setstate__(self, state: State) -> None:
        _become(self, restore_pickled("pooled", _TARGET_VERSION, state["metric"]))


class _OldResultsTable(dict[str, Any]):
    """A `cv_results_`. Users may hold it anywhere, so it converts itself."""

    def __setstate__(self, state: State) -> None:
        # Pickle puts the columns into this dict, which stays the same dict.
        _become(self, restore_pickled("cv_results", _TARGET_VERSION, {}, state["errors"]))


class _OldScorerWrapper:
    """An `_Alone`, whose one attribute is the `scorer` that it wrapped."""

    scorer: Any


def _become(stand_in: object, replacement: object) -> None:
    """Turn a stand-in into a copy of its replacement, as pickle has already handed it out."""
    vars(stand_in).update(vars(replacement))
    stand_in.__class__ = type(replacement)


_STAND_INS = {
    "Curve": _OldCurve,
    "Details": _OldDetails,
    "Folds": _OldObject,
    "HeldOut": _OldObject,
    "Metric": _OldObject,
    "Pairing": _OldPairing,
    "PooledScoring": _OldPooledScoring,
    "Ranked": _OldRanked,
    "Ranking": _OldRanking,
    "Results": _OldObject,
    "ResultsTable": _OldResultsTable,
    "Segments": _OldObject,
    "_Alone": _OldScorerWrapper,
}


@cache
def stand_in_for(module: str, name: str) -> Any:
    """Return what pickle should use for one of `OLD_NAMES` that the code no longer has."""
    fastcv = import_module("fastcv")
    if name in fastcv.__all__:
        return getattr(fastcv, name)
    if name in _STAND_INS:
        return _STAND_INS[name]
    if name == "Rowwise":
        return type(restore_pickled("rowwise", _TARGET_VERSION, None))
    if name == "_specificity_macro":  # it is inside a scorer of scikit-learn's, which calls it
        return restore_pickled("score_function", _TARGET_VERSION, "specificity_macro")

    def metric_function(*_: Any) -> None:
        raise TypeError(f"{module}.{name} is gone, and is only a name in old pickles")

    return metric_function


def _arguments_of(old: Any, stand_in: Any) -> Any:
    """Return an object that was pickled as a call, as a named tuple of the class `stand_in`."""
    if isinstance(old, stand_in):
        return old
    arguments = list(vars(old).values())
    return stand_in(*arguments[: len(stand_in._fields)])


# The public objects


def migrate(kind: str, state: State) -> State:
    """Return the plain state of a public object of this kind, from one that has no version."""
    if kind == "CVResult":
        return _migrate_result(state)
    if kind == "ComponentSelection":
        return _migrate_selection(state)
    if kind in ("GridSearchCV", "RandomizedSearchCV"):
        return _migrate_search(state)
    if kind == "Comparison":
        state["notes"] = state.pop("_notes")
    return state


def _migrate_selection(state: State) -> State:
    """Return the plain state of a `ComponentSelection`."""
    state.setdefault("n_rescued", 0)
    curves = [_OldCurve(*curve) for curve in state.pop("_curves", ())]
    if not curves:  # the first release kept only the RMSEP of all responses together
        curves = [_OldCurve("", state["rmsep"], np.full(len(state["rmsep"]), np.nan))]
    state["curves"] = [curve._asdict() for curve in curves]
    return state


def _migrate_search(state: State) -> State:
    """Return the plain state of a search, fitted or not."""
    state.setdefault("engine", "auto")
    if "_results" in state:
        results = vars(state.pop("_results"))
        state["_fastcv_results"] = {
            "metrics": results["metrics"],
            "summary": results["summary"],
            "fold_scores": results["_tables"],
            "standard_errors": results.get("_errors"),
        }
    if "_how" in state:
        engine, reason = state.pop("_how")
        state["_fastcv_run"] = {"engine": engine, "reason": reason}
    if isinstance(state.get("scorer_"), dict):
        state["scorer_"] = {name: _unwrap(scorer) for name, scorer in state["scorer_"].items()}
    return state


def _unwrap(scorer: Any) -> Any:
    """Return the scorer without the wrapper that it needed only during `fit`."""
    if isinstance(scorer, _OldScorerWrapper):
        return scorer.scorer
    return scorer


def _migrate_result(state: State) -> State:
    """Return the plain state of a `CVResult`."""
    state.pop("_order", None)  # a cache
    state.setdefault("model", None)
    state.setdefault("coefficients", None)
    old = _arguments_of(state.pop("_details"), _OldDetails)
    details = {
        "folds": _plain_folds(old.folds),
        "fitted_folds": old.kept,
        "metrics": {key: _plain_metric(metric) for key, metric in old.metrics.items()},
        "held_out": _plain_held_out(old.held),
        "classes": old.classes,
        "leverage": old.leverage,
        "groups": old.groups,
        "full_fit_response": old.whole,
        "model_name": old.name,
        "notes": old.notes,
        "ranking": _plain_ranking(old.ranking),
        "ranking_names": old.ranking_names,
        "pool_starts": old.pool_starts,
    }
    if old.pool_starts is None and old.held is not None:  # fastcv 0.1 wrote it
        _pool_each_repeat(details)
    state["details"] = details
    return state


# The parts of a result


def _plain_folds(old: Any) -> State:
    """Return the plain form of a `Folds`."""
    folds = vars(old)
    tests = vars(folds["tests"])
    return {
        "n_rows": folds["n_rows"],
        "test_rows": tests["rows"],
        "test_starts": tests["starts"],
        "repeat_starts": folds["repeat_starts"],
        "complementary": folds["complementary"],
        "in_time_order": folds.get("in_time_order", False),
    }


def _plain_held_out(old: Any) -> State | None:
    """Return the plain form of a `HeldOut`, or None for None."""
    if old is None:
        return None
    held_out = vars(old)
    folds = vars(held_out["folds"])
    return {
        "rows": folds["rows"],
        "starts": folds["starts"],
        "truth": held_out["truth"],
        "responses": held_out["responses"],
        "weight": held_out["weight"],
        "n_classes": held_out["n_classes"],
        "positive": held_out["positive"],
    }


def _plain_ranking(old: Any) -> State | None:
    """Return the plain form of a `Ranking`, or None for None."""
    if old is None:
        return None
    ranking = _arguments_of(old, _OldRanking)
    sets = None
    if ranking.found is not None:
        ranked = _arguments_of(ranking.found, _OldRanked)
        sets = {
            "held_out": _plain_held_out(ranked.held),
            "repeat_starts": ranked.repeat_starts,
            "copies": ranked.copies,
            "mutual": ranked.mutual,
        }
    pairing = _OldPairing(ranking.pairing.value).name.lower()
    return {"pairing": pairing, "sets": sets, "source": None}


_RANKING_METRICS = ("roc_auc", "roc_auc_ovr", "roc_auc_ovr_weighted", "average_precision")
_OLD_RANKING = (
    "an earlier fastcv, which ranked the scores of different models together and so reported too "
    "little. Evaluate the model again"
)


def _pool_each_repeat(details: State) -> None:
    """Record in plain details how fastcv 0.1 pooled: each repeat alone, and ranked as one set.

    Intervals and curves then agree with the stored scores.
    """
    folds = details["folds"]
    held_out = details["held_out"]
    details["pool_starts"] = folds["repeat_starts"]
    if held_out["n_classes"] == 0 or set(held_out["responses"]) == {"predict"}:
        return
    # The held-out rows cover only the folds that were fitted, so a repeat may have none.
    first_folds = np.searchsorted(details["fitted_folds"], folds["repeat_starts"])
    has_rows = np.diff(first_folds) > 0
    sets = {
        "held_out": {**held_out, "starts": held_out["starts"][np.unique(first_folds)]},
        "repeat_starts": np.append(0, np.cumsum(has_rows)),
        "copies": None,
        "mutual": False,
    }
    mixes_models = len(folds["test_starts"]) > len(folds["repeat_starts"])
    source = _OLD_RANKING if mixes_models else None
    details["ranking"] = {"pairing": "within_folds", "sets": sets, "source": source}
    details["ranking_names"] = tuple(
        key
        for key, metric in details["metrics"].items()
        if metric is not None and metric["name"] in _RANKING_METRICS
    )


_NEGATED = {
    "log_loss": "neg_log_loss",
    "brier_score": "neg_brier_score",
    "mse": "neg_mean_squared_error",
    "rmse": "neg_root_mean_squared_error",
    "mae": "neg_mean_absolute_error",
    "poisson_deviance": "neg_mean_poisson_deviance",
    "gamma_deviance": "neg_mean_gamma_deviance",
}
_DEVIANCE_OF_POWER = {1: "poisson_deviance", 2: "gamma_deviance"}


def _plain_metric(old: Any) -> State | None:
    """Return a `Metric` by its name, which is told by its function and its sign."""
    if old is None:
        return None
    metric = vars(old)
    function = metric["function"]
    if not isinstance(function, partial):
        name = _old_name_of(function)
        if name in ("slope", "intercept"):
            name = f"calibration_{name}"
    elif _old_name_of(function.func) == "deviance":
        (power,) = function.args
        if power not in _DEVIANCE_OF_POWER:
            return {"name": "tweedie_deviance", "power": power}
        name = _DEVIANCE_OF_POWER[power]
    else:  # an average over the classes, such as partial(macro, recall)
        (per_class,) = function.args
        name = f"{_old_name_of(per_class)}_{_old_name_of(function.func)}"
    if metric["sign"] < 0:
        name = _NEGATED[name]
    return {"name": name}


def _old_name_of(function: Any) -> str:
    """Return the name under which pickle found a metric's function, whatever it is called now."""
    for module, names in OLD_NAMES.items():
        if not module.startswith("fastcv.metrics.") or module not in sys.modules:
            continue
        for name in names.split():
            if getattr(sys.modules[module], name) is function:
                return name
    raise ValueError(f"this pickle holds a metric that no release of fastcv had: {function!r}")
