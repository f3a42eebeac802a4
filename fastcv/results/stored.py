"""Converts a result's `ResultDetails` to the plain data that a pickle holds, and back.

The keys and the names here are the stored format. They stay as they are when the code is renamed.
"""

from __future__ import annotations

from contextlib import suppress
from functools import partial

from fastcv.arrays import Segments
from fastcv.folds.comparable import PairSource
from fastcv.folds.folds import Folds
from fastcv.metrics.catalogue import METRICS, Metric, deviance
from fastcv.metrics.held_out import HeldOut
from fastcv.metrics.ranked import RankedSets
from fastcv.pickles.format import State
from fastcv.results.details import LazyRanking, ResultDetails

_PAIRINGS = {
    "within_folds": PairSource.WITHIN_FOLDS,
    "rebalanced": PairSource.REBALANCED,
    "bundled": PairSource.BUNDLED,
    "in_time": PairSource.IN_TIME,
}
_NAME_OF_PAIRING = {pairing: name for name, pairing in _PAIRINGS.items()}


def details_to_plain(details: ResultDetails) -> State:
    """Return the details as plain data. The scorers are left out, as some are closures."""
    return {
        "folds": _folds_to_plain(details.folds),
        "fitted_folds": details.kept,
        "metrics": {key: _metric_to_plain(metric) for key, metric in details.metrics.items()},
        "held_out": None if details.held is None else _held_out_to_plain(details.held),
        "classes": details.classes,
        "leverage": details.leverage,
        "groups": details.groups,
        "full_fit_response": details.whole,
        "model_name": details.name,
        "notes": details.notes,
        "ranking": _ranking_to_plain(details.ranking),
        "ranking_names": details.ranking_names,
        "pool_starts": details.pool_starts,
        "origins": details.origins,
        "origin_dates": details.origin_dates,
        "target_names": details.target_names,
        "has_smooth_rows": details.has_smooth_rows,
    }


def details_from_plain(plain: State) -> ResultDetails:
    """Return the details that `details_to_plain` stored."""
    return ResultDetails(
        folds=_folds_from_plain(plain["folds"]),
        kept=plain["fitted_folds"],
        metrics={key: _metric_from_plain(metric) for key, metric in plain["metrics"].items()},
        held=None if plain["held_out"] is None else _held_out_from_plain(plain["held_out"]),
        classes=plain["classes"],
        leverage=plain["leverage"],
        groups=plain["groups"],
        whole=plain["full_fit_response"],
        name=plain["model_name"],
        notes=plain["notes"],
        ranking=_ranking_from_plain(plain["ranking"]),
        ranking_names=plain["ranking_names"],
        pool_starts=plain["pool_starts"],
        # Older pickles lack these.
        origins=plain.get("origins"),
        origin_dates=plain.get("origin_dates"),
        target_names=plain.get("target_names"),
        has_smooth_rows=plain.get("has_smooth_rows", False),
    )


def _folds_to_plain(folds: Folds) -> State:
    """Return what a result reads of its folds. It never needs their training rows."""
    return {
        "n_rows": folds.n_rows,
        "test_rows": folds.test_sets.rows,
        "test_starts": folds.test_sets.starts,
        "repeat_starts": folds.repeat_starts,
        "complementary": folds.complementary,
        "in_time_order": folds.in_time_order,
        "is_bootstrap": folds.is_bootstrap,
    }


def _folds_from_plain(plain: State) -> Folds:
    """Return the stored folds, which lack their training rows."""
    return Folds(
        n_rows=plain["n_rows"],
        test_sets=Segments(plain["test_rows"], plain["test_starts"]),
        repeat_starts=plain["repeat_starts"],
        complementary=plain["complementary"],
        in_time_order=plain["in_time_order"],
        is_bootstrap=plain.get("is_bootstrap", False),
    )


def _metric_to_plain(metric: Metric | None) -> State | None:
    """Return the metric's name and, for a Tweedie deviance, its power."""
    if metric is None:
        return None
    for name, listed in METRICS.items():
        if metric == listed:
            return {"name": name}
    # Only a deviance with the model's own power is missing from the catalogue.
    assert isinstance(metric.function, partial)
    (power,) = metric.function.args
    return {"name": "tweedie_deviance", "power": power}


def _metric_from_plain(plain: State | None) -> Metric | None:
    """Return the metric of the stored name, or None for a scorer that was not fastcv's."""
    if plain is None:
        return None
    if "power" in plain:
        return deviance(plain["power"])
    return METRICS[plain["name"]]


def _held_out_to_plain(held: HeldOut) -> State:
    """Return the held-out rows and their responses, of which lazy ones are now computed."""
    return {
        "rows": held.folds.rows,
        "starts": held.folds.starts,
        "truth": held.truth,
        "responses": dict(held.responses),
        "weight": held.weight,
        "n_classes": held.n_classes,
        "positive": held.positive,
    }


def _held_out_from_plain(plain: State) -> HeldOut:
    """Return the held-out rows that `_held_out_to_plain` stored."""
    return HeldOut(
        folds=Segments(plain["rows"], plain["starts"]),
        truth=plain["truth"],
        responses=plain["responses"],
        weight=plain["weight"],
        n_classes=plain["n_classes"],
        positive=plain["positive"],
    )


def _ranking_to_plain(ranking: LazyRanking | None) -> State | None:
    """Return the scores to rank. A second run that is still waiting is made now, if it is quick."""
    if ranking is None:
        return None
    ranked = ranking.found
    if ranking.is_quick:
        with suppress(ValueError):  # X has changed, and all else is still worth keeping
            ranked = ranking.ranked
    sets = None
    if ranked is not None:
        sets = {
            "held_out": _held_out_to_plain(ranked.held),
            "repeat_starts": ranked.pool_starts,
            "copies": ranked.copies,
            "mutual": ranked.cross_trained,
        }
    return {"pairing": _NAME_OF_PAIRING[ranking.pairing], "sets": sets, "source": ranking.source}


def _ranking_from_plain(plain: State | None) -> LazyRanking | None:
    """Return the stored scores to rank. A second run that was left out can't be made now."""
    if plain is None:
        return None
    sets = plain["sets"]
    ranked = None
    if sets is not None:
        ranked = RankedSets(
            held=_held_out_from_plain(sets["held_out"]),
            pool_starts=sets["repeat_starts"],
            copies=sets["copies"],
            cross_trained=sets["mutual"],
        )
    return LazyRanking(
        pairing=_PAIRINGS[plain["pairing"]],
        gather=None,
        is_quick=False,
        found=ranked,
        source=plain["source"],
    )
