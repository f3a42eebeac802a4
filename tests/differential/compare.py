"""Compares fastcv's answers on a case with refits."""

import re
import warnings
from collections import Counter
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.svm import SVC, SVR

from tests import naive
from tests.differential import entries, oracle
from tests.differential.dice import Dice
from tests.differential.internals import REFITTED, RESCUE, SOLVED
from tests.differential.steps import set_copy
from tests.differential.widening import is_narrow, widened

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
CONVERGED = (SOLVED, RESCUE, REFITTED)
# A final model as given may be 0.05 from the optimum, on the rows that fastcv checks.
_SHORT = 0.1
# Given float32, a fitted model predicts in float32.
_SINGLE_RTOL = 1e-4
_SOLVER_SETTINGS = ("solver", "svd_solver", "tol", "max_iter")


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
    if result.changes:  # the oracle would no longer get what the user gave
        return replace(verdict, mismatches=result.changes)
    if isinstance(result.answers, Exception):
        if _some_refit_fails(case, result):
            verdict.folds[BOTH_FAIL] += 1
        else:
            verdict.mismatches.append(f"only fastcv raises {result.answers!r}")
        return verdict
    candidates = case.candidates
    findings = {}
    for cell in _cells(dice, case, result):
        ours, status = result.answers.get(cell), result.status[cell]
        estimator, X = reference(case, candidates[cell[0]], status)
        place = f"(candidate, fold) {cell}, status {status}"
        findings[place] = judge(dice, case, estimator, X, case.splits[cell[1]], status, ours)
    if final := result.final:
        statuses = result.status[final.candidate]
        finding = _judge_final(dice, case, candidates[final.candidate], final.model, statuses)
        findings["the final model"] = finding
    for place, finding in findings.items():
        if finding in FINDINGS:
            verdict.folds[finding] += 1
        else:
            verdict.mismatches.append(f"{place}: {finding}")
    verdict.mismatches += _equal_rows_that_differ(case, result)[:1]
    return verdict


def _equal_rows_that_differ(case, result):
    """This needs no refit, so it looks at every fold that an engine solved."""
    found = []
    for cell, outputs in result.answers.items():
        test = case.splits[cell[1]][1]
        if result.status[cell] != SOLVED or "score" in outputs or len(test) == 1:
            continue
        _, first, ids = np.unique(case.data.row_ids[test], return_index=True, return_inverse=True)
        for name, values in outputs.items():
            if not np.array_equal(values, values[first[ids]], equal_nan=True):
                found.append(f"(candidate, fold) {cell}: equal rows differ in {name}")
    return found


def _judge_final(dice, case, candidate, model, statuses):
    """It is the fit as given on all rows, or the converged fit where that falls short of it."""
    case = replace(case, entry="evaluate", must_rescue=False)
    every = np.arange(len(case.data.y))
    set_copy(model, True)
    try:
        with warnings.catch_warnings(action="ignore"):
            # scikit-learn's cosine distances differ for the very array that it was fitted on.
            ours, _ = oracle.outputs(case, model, deepcopy(case.X), np.unique(case.data.y))
    except Exception:
        ours = None

    def judge_within(estimator, X, rtol):
        return judge(dice, replace(case, rtol=rtol), estimator, X, (every, every), SOLVED, ours)

    scored_converged = np.isin(statuses, CONVERGED).all()
    if scored_converged and _solver_settings(model) != _solver_settings(candidate):
        rtol = max(case.rtol, _SINGLE_RTOL * is_narrow(case.X))
        return judge_within(*reference(case, candidate, RESCUE), rtol)
    finding = judge_within(*reference(case, candidate, None), case.rtol)
    is_iterative = case.rtol > 1e-9
    if finding in FINDINGS and scored_converged and is_iterative:
        shortfall = judge_within(*reference(case, candidate, RESCUE), _SHORT)
        if shortfall not in FINDINGS:
            return f"it falls short of the optimum: {shortfall}"
    return finding


def _solver_settings(estimator):
    params = estimator.get_params()
    return {name: params[name] for name in params if name.split("__")[-1] in _SOLVER_SETTINGS}


def _cells(dice, case, result):
    """A random few: first those with the odd row or a NaN, and then mostly solved ones."""
    status = result.status
    priority = dice.random(status.shape) + 0.7 * (status == SOLVED)
    for fold, (_, test) in enumerate(case.splits):
        priority[dice.integers(len(status)), fold] += 2 * (case.data.odd_row in test)
    for cell, outputs in result.answers.items():
        priority[cell] += any(np.isnan(values).any() for values in outputs.values())
    if case.checks_each_candidate:
        return list(enumerate(priority.argmax(axis=1).tolist()))
    first = np.argsort(-priority, axis=None)[:_CELLS]
    return [divmod(int(number), status.shape[1]) for number in first]


def reference(case, candidate, status):
    """The estimator and the X that a fold of this status must agree with."""
    candidate = clone(candidate)
    set_copy(candidate, True)  # or each output would be that of what the one before left
    if status not in CONVERGED:
        return candidate, case.X
    candidate, X = widened(candidate, case.X, case.typed_steps)
    if sparse.issparse(X) and re.search(r"\bRidge(Classifier)?\(", repr(candidate)):
        X = X.toarray()  # only there is its solver a direct one
    if status == SOLVED and case.ignores_shifts and isinstance(X, np.ndarray):
        X = X - case.data.offset  # exact, and it spares scikit-learn the digits that offsets cost
    return naive.converged(candidate), X


def _some_refit_fails(case, result):
    for (number, fold), status in np.ndenumerate(result.status):
        estimator, X = reference(case, case.candidates[number], status)
        refit = oracle.refit(case, estimator, X, case.splits[fold])
        if isinstance(refit, Exception):
            return True
        if case.entry == "cross_val_predict" and case.method not in refit.values:
            return True
    every = np.arange(len(case.data.y))
    return case.refit and any(
        isinstance(oracle.refit(case, *reference(case, one, None), (every, every)), Exception)
        for one in case.candidates
    )


def judge(dice, case, estimator, X, split, status, ours):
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
    if status != SOLVED and abs(ours.get("score", np.nan) - refit.raw_score) <= 1e-12:
        return AGREES
    if status == SOLVED and (newton := oracle.without_liblinear(estimator)) is not None:
        finding = judge(dice, case, newton, X, split, status, ours)
        return LIBLINEAR if finding == AGREES else finding
    if status == SOLVED and (further := oracle.with_more_steps(estimator)) is not None:
        again = oracle.refit(case, further, X, split)
        if isinstance(again, oracle.Refit) and max(_gaps(ours, again).values()) <= 1:
            return FURTHER
    if status == SOLVED and oracle.overlooks_a_class(case, estimator, split[0]):
        return OVERLOOKS
    moves = Counter()
    trials = rounding_moves(dice, case, estimator, X, split, refit) if status == SOLVED else ()
    for trial in trials:
        moves |= Counter(trial)
        if not _unexplained(gaps, moves):
            return MOVES
    name = _unexplained(gaps, moves)[0]
    return f"{name} is {gaps[name]:.3g} tolerances off, and the oracle moves {moves[name]:.3g}"


def _unexplained(gaps, moves):
    return [name for name, gap in gaps.items() if gap > max(1, MARGIN * moves[name])]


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


def rounding_moves(dice, case, estimator, X, split, refit):
    """Yield how far each output moves when X is rounded anew and its rows and columns reordered."""
    train, test = split
    steps = getattr(estimator, "named_steps", {})
    rounded = len(steps) > 1 and (
        {"offset", "outlier"} & {*case.data.flaws} or "PCA" in repr(estimator) or is_narrow(X)
    )
    if "n_neighbors" in steps.get("model", estimator).get_params() and not rounded:
        return  # wherever its order or rounding matters, the engine promises a rescue
    if case.must_rescue:
        return
    # libsvm rounds its kernel to float32.
    is_single = isinstance(steps.get("model", estimator), SVC | SVR) or is_narrow(X)
    perturb = oracle.in_single_precision if is_single else oracle.nudged
    for _ in range(TRIALS):
        order = train if "sampler" in steps else dice.permutation(train)
        moved = oracle.perturbed(dice, case, X, perturb, "columns" in steps)
        again = oracle.refit(case, estimator, moved, (order, test))
        if isinstance(again, oracle.Refit):
            yield _gaps(again.values, refit)
