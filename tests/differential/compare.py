"""Compares fastcv's answers on a case with refits."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.svm import SVC, SVR

from tests import naive
from tests.differential import entries, oracle
from tests.differential.dice import Dice
from tests.differential.internals import REFITTED, RESCUE, SOLVED

AGREES = "agree"
LIBLINEAR = "agree with Newton's method, where liblinear stops short"
FURTHER = "agree with more steps of Newton's method, where the objective is flat"
BOTH_FAIL = "fail in both"
WARNS = "skipped, as the oracle warns"
MOVES = "skipped, as rounding moves the oracle about as far"
OVERLOOKS = "skipped, as a class is too light for the oracle to fit"
FINDINGS = (AGREES, LIBLINEAR, FURTHER, BOTH_FAIL, WARNS, MOVES, OVERLOOKS)

# Refits cost most of the time, so a case checks this many pairs of a candidate and a fold.
_CELLS = 4
# The oracle's own error is judged from this many nudged refits, and may be this much larger.
TRIALS = 6
MARGIN = 10


@dataclass
class Verdict:
    engine: str
    """The engine that solved at least one fold itself, or "refit"."""
    folds: Counter
    mismatches: list[str]


def check(case, run=entries.run):
    result, dice = run(case), Dice(case.seed)
    solved = result.status == SOLVED
    verdict = Verdict(result.engine if solved.any() else "refit", Counter(), [])
    if isinstance(result.answers, Exception):
        if _some_refit_fails(case, result):
            verdict.folds[BOTH_FAIL] += 1
        else:
            verdict.mismatches.append(f"only fastcv raises {result.answers!r}")
        return verdict
    candidates = case.candidates
    for cell in _cells(dice, case, result):
        ours, status = result.answers.get(cell), result.status[cell]
        estimator, X = _reference(case, candidates[cell[0]], status)
        finding = _judge(dice, case, estimator, X, case.splits[cell[1]], status, ours)
        if finding in FINDINGS:
            verdict.folds[finding] += 1
        else:
            verdict.mismatches.append(f"(candidate, fold) {cell}, status {status}: {finding}")
    return verdict


def _cells(dice, case, result):
    """A random few: first those with the odd row or a NaN, and then mostly solved ones."""
    status = result.status
    priority = dice.random(status.shape) + 0.7 * (status == SOLVED)
    for fold, (_, test) in enumerate(case.splits):
        priority[dice.integers(len(status)), fold] += 2 * (case.data.odd_row in test)
    for cell, outputs in result.answers.items():
        priority[cell] += any(np.isnan(values).any() for values in outputs.values())
    first = np.argsort(-priority, axis=None)[:_CELLS]
    return [divmod(int(number), status.shape[1]) for number in first]


def _reference(case, candidate, status):
    """The estimator and the X that a fold of this status must agree with."""
    if status not in (SOLVED, RESCUE, REFITTED):
        return candidate, case.X
    X = case.X.astype(np.float64)
    if sparse.issparse(X) and re.search(r"\bRidge(Classifier)?\(", repr(candidate)):
        X = X.toarray()  # only there is its solver a direct one
    if status == SOLVED and case.ignores_shifts and isinstance(X, np.ndarray):
        X = X - case.data.offset  # exact, and it spares scikit-learn the digits that offsets cost
    return naive.converged(candidate), X


def _some_refit_fails(case, result):
    for (number, fold), status in np.ndenumerate(result.status):
        reference = _reference(case, case.candidates[number], status)
        refit = oracle.refit(case, *reference, case.splits[fold])
        if isinstance(refit, Exception):
            return True
        if case.entry == "cross_val_predict" and case.method not in refit.values:
            return True
    return False


def _judge(dice, case, estimator, X, split, status, ours):
    refit = oracle.refit(case, estimator, X, split)
    if isinstance(refit, ValueError) and "invalid literal for int()" in str(refit):
        return WARNS  # scikit-learn 1.6's brute-force neighbours fail on labels that are text
    if isinstance(refit, Exception) or np.isnan(refit.values.get("score", 0)):
        return BOTH_FAIL if ours is None else f"only the oracle fails: {refit!r}"
    if refit.warned:
        return WARNS
    if ours is None:
        return "only fastcv fails"
    gaps = _gaps(ours, refit)
    if max(gaps.values(), default=0) <= 1:
        return AGREES
    if status == SOLVED and (newton := oracle.without_liblinear(estimator)) is not None:
        finding = _judge(dice, case, newton, X, split, status, ours)
        return LIBLINEAR if finding == AGREES else finding
    if status == SOLVED and (further := oracle.with_more_steps(estimator)) is not None:
        again = oracle.refit(case, further, X, split)
        if isinstance(again, oracle.Refit) and max(_gaps(ours, again).values()) <= 1:
            return FURTHER
    if status == SOLVED and oracle.overlooks_a_class(case, estimator, split[0]):
        return OVERLOOKS
    moves = _moves(dice, case, estimator, X, split, refit) if status == SOLVED else Counter()
    for name, gap in gaps.items():
        if gap > max(1, MARGIN * moves[name]):
            return f"{name} is {gap:.3g} tolerances off, and the oracle moves {moves[name]:.3g}"
    return MOVES


def _gaps(values, refit):
    """The largest difference in each output, in tolerances."""
    gaps = {}
    for name in values.keys() & refit.values.keys():
        theirs = np.asarray(refit.values[name], dtype=float)
        ours = np.reshape(values[name], theirs.shape)
        same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
        with np.errstate(invalid="ignore"):
            gap = np.where(same, 0, np.abs(ours - theirs) / refit.allowed[name])
        gaps[name] = float(np.nan_to_num(gap, nan=np.inf).max())
    return gaps


def _moves(dice, case, estimator, X, split, refit):
    """How far each output moves when X is rounded anew and its rows and columns reordered."""
    (train, test), steps, moves = split, getattr(estimator, "named_steps", {}), Counter()
    rounded = len(steps) > 1 and (
        {"offset", "outlier"} & {*case.data.flaws} or "PCA" in repr(estimator)
    )
    if "n_neighbors" in steps.get("model", estimator).get_params() and not rounded:
        return moves  # wherever its order or rounding matters, the engine promises a rescue
    # libsvm rounds its kernel to float32.
    is_svm = isinstance(steps.get("model", estimator), SVC | SVR)
    for _ in range(TRIALS):
        order = train if "sampler" in steps else dice.permutation(train)
        moved = (oracle.in_single_precision if is_svm else oracle.nudged)(
            dice, X, "columns" in steps
        )
        again = oracle.refit(case, estimator, moved, (order, test))
        if isinstance(again, oracle.Refit):
            moves |= Counter(_gaps(again.values, refit))
    return moves
