"""Compares all that a drop-in returns, or raises, with what scikit-learn's own function does."""

import warnings
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest import mock

import numpy as np
from scipy.linalg import LinAlgWarning
from sklearn import config_context, model_selection
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics._scorer import _MultimetricScorer
from sklearn.model_selection._search import BaseSearchCV

import fastcv
from tests.differential.calls import draw_call, uses_routing
from tests.differential.compare import AGREES, BOTH_FAIL, MARGIN, MOVES, TRIALS, WARNS
from tests.differential.dice import Dice
from tests.differential.steps import set_copy
from tests.differential.unchanged import watching

TIE = "agree but for a choice between scores that tie"
POOLS = "skipped, as a search pools a metric that a fold of one class lacks"

_FITTED = "cv_results_ best_index_ best_params_ best_score_ best_estimator_ n_splits_ multimetric_"
# The parts of a return value that hang on which of two equal scores is the greater.
_CHOICES = ("rank_", "best_")


@dataclass
class Answer:
    parts: dict | Exception
    """Each array or word in the return value, by its place there."""
    warned: bool
    means: list
    """The mean scores of the candidates, for each metric of each search that scikit-learn ran."""
    changes: list[str] = field(default_factory=list)
    """What the call changed, and should not have."""
    pools: bool = False
    """Whether a search said that it pools a metric."""


def check(seed, answer=None):
    """(the call, a finding). Any finding but the named ones is a mismatch."""
    with config_context(enable_metadata_routing=uses_routing(seed)):
        call, reference = draw_call(seed, fastcv), draw_call(seed, model_selection)
        ours = (answer or answer_of)(call, fastcv, call.X)
        if ours.changes:
            return call, ", and ".join(ours.changes)
        if ours.pools and "sorted labels" in call.traits:
            return call, POOLS
        with _each_metric_alone():
            return call, _judge(Dice(seed), reference, ours)


def answer_of(call, library, X):
    with warnings.catch_warnings(record=True, action="always") as caught, _searches() as means:
        with watching(**vars(call)) as changes:
            try:
                returned = call.make(library, X)
            except Exception as error:
                return Answer(error, False, means, changes, _says_it_pools(caught))
        if call.entry == "permutation_test_score":
            returned = dict(zip(("score", "permuted", "p-value"), returned, strict=True))
        parts = dict(_parts(returned, "", X))
    warned = any(issubclass(one.category, ConvergenceWarning | LinAlgWarning) for one in caught)
    return Answer(parts, warned, means, changes, _says_it_pools(caught))


def _says_it_pools(caught):
    return any("fastcv.pooled()" in str(one.message) for one in caught)


def _each_metric_alone():
    """scikit-learn lets metrics share a response even if their positive labels differ."""
    real = _MultimetricScorer._use_cache

    def use_cache(scorer, estimator):
        real(scorer, estimator)  # which raises if the estimator lacks a metric's method
        return False

    return mock.patch.object(_MultimetricScorer, "_use_cache", use_cache)


@contextmanager
def _searches():
    means, real = [], BaseSearchCV._format_results

    def format_results(*arguments, **options):
        results = real(*arguments, **options)
        means.extend(results[key] for key in results if key.startswith("mean_test_"))
        return results

    with mock.patch.object(BaseSearchCV, "_format_results", format_results):
        yield means


def _parts(value, place, X):
    if isinstance(value, BaseSearchCV):
        fitted = {name: getattr(value, name) for name in _FITTED.split() if hasattr(value, name)}
        yield from _parts(fitted, place, X)
    elif isinstance(value, BaseEstimator):
        set_copy(value, True)
        yield place, _words(value)
        method = "decision_function" if hasattr(value, "decision_function") else "predict"
        try:
            yield f"{place}.{method}", getattr(value, method)(X)
        except Exception as error:  # its fit failed
            yield f"{place}.{method}", type(error).__name__
    elif place.endswith(("params", "params_")) or ".param_" in place:
        listed = value.tolist() if isinstance(value, np.ndarray) else value
        set_copy(listed, True)
        yield place, _words(listed)
    elif isinstance(value, dict):
        yield f"{place} keys", " ".join(value)
        for key, part in value.items():
            yield from _parts(part, f"{place}.{key}", X)
    elif isinstance(value, list | tuple):
        yield place, f"a {type(value).__name__} of {len(value)}"
        for number, part in enumerate(value):
            yield from _parts(part, f"{place}[{number}]", X)
    else:
        yield place, np.zeros_like(value) if place.endswith("_time") else value


def _words(value):
    return " ".join(repr(value).split())


def _judge(dice, call, ours):
    theirs = answer_of(call, model_selection, call.X)
    # Only logistic regression is solved by iteration.
    rtol = 1e-6 if "Logistic" in f"{call.estimator!r}{call.options}" else 1e-9
    ties = any(_has_tie(means, rtol) for means in theirs.means)
    if isinstance(theirs.parts, Exception) or isinstance(ours.parts, Exception):
        if _kinds(ours.parts) & _kinds(theirs.parts):
            return BOTH_FAIL
        return f"fastcv {_outcome(ours.parts)}, and scikit-learn {_outcome(theirs.parts)}"
    if call.entry == "permutation_test_score":
        score = theirs.parts[".score"]
        if np.isnan(score):
            theirs.parts[".p-value"] = np.float64(np.nan)  # as the docs say
        close = np.isclose(theirs.parts[".permuted"], score, rtol, rtol).any()
        theirs.parts[".p-value"] = (ours if close else theirs).parts[".p-value"]
    gaps = {place: gap for place, gap in _gaps(ours, theirs, rtol).items() if gap > 1}
    if not gaps:
        return AGREES
    if theirs.warned:
        return WARNS
    if ties:
        # In a nested search, every number hangs on the choice.
        gaps = {p: gap for p, gap in gaps.items() if not any(word in p for word in _CHOICES)}
        if not gaps or "nested" in call.traits:
            return TIE
    moves = Counter()
    for _ in range(TRIALS):
        X = call.X * (1 + np.finfo(float).eps * dice.integers(-8, 9, call.X.shape))
        if isinstance((again := answer_of(call, model_selection, X)).parts, dict):
            moves |= Counter(_gaps(again, theirs, rtol))
    for place, gap in gaps.items():
        if gap > MARGIN * moves[place]:
            one, other = (_words(side.parts.get(place))[:300] for side in (ours, theirs))
            return f"result{place} is {one}, not {other}: {gap:.3g} tolerances off"
    return MOVES


def _has_tie(means, rtol):
    means = np.sort(means[np.isfinite(means)])
    return np.isclose(means[1:], means[:-1], rtol, rtol).any()


def _kinds(outcome):
    """The built-in kinds of an error, by which a caller would catch it."""
    built_in = {kind for kind in type(outcome).__mro__ if kind.__module__ == "builtins"}
    return built_in - {dict, Exception, BaseException, object}


def _outcome(parts):
    return f"raises {_words(parts)[:300]}" if isinstance(parts, Exception) else "returns"


def _gaps(ours, theirs, rtol):
    places = theirs.parts | ours.parts
    return {place: _gap(ours.parts.get(place), theirs.parts.get(place), rtol) for place in places}


def _gap(ours, theirs, rtol):
    """The largest difference, in tolerances. It is infinite between shapes, kinds or words."""
    # scikit-learn's own models differ in whether they give text as objects.
    ours, theirs = (
        a.astype(str) if a.dtype == object else a for a in map(np.asarray, (ours, theirs))
    )
    if (ours.shape, ours.dtype.kind) != (theirs.shape, theirs.dtype.kind):
        return np.inf
    if theirs.dtype.kind != "f":
        return 0 if np.array_equal(ours, theirs) else np.inf
    same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
    with np.errstate(invalid="ignore", over="ignore"):
        gap = np.where(same, 0, np.abs(ours - theirs) / (rtol * np.maximum(1, np.abs(theirs))))
    return float(np.where(np.isnan(gap), np.inf, gap).max(initial=0))
