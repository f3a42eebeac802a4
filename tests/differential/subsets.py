"""Compares `score_subsets` and the two selectors with scikit-learn.

Every score is judged as a numerical case's is, on its own columns. A choice of columns must be
scikit-learn's, even between scores that tie.
"""

import warnings
from collections import Counter
from dataclasses import dataclass, field, replace
from itertools import pairwise, product

import numpy as np
from sklearn import config_context

import fastcv
from tests.differential import compare, entries, internals, oracle, subset_oracle
from tests.differential.compare import AGREES, BOTH_FAIL, MARGIN, MOVES, TRIALS, WARNS
from tests.differential.dice import Dice
from tests.differential.internals import AS_GIVEN, RESCUE, SOLVED
from tests.differential.subset_cases import on_columns
from tests.differential.unchanged import watching

POOLS = "skipped, as a selector pools a metric that the folds lack"
NO_OPTIMUM = "skipped, as some subsets have no optimum"
CLOSE_ROWS = "skipped, as a label or a rank is within the tolerance of a tie"
RANKS_EQUAL_ROWS = "skipped, as rounding ranks equal rows in the oracle"
FINDINGS = (*compare.FINDINGS, POOLS, NO_OPTIMUM, CLOSE_ROWS, RANKS_EQUAL_ROWS)

# So many of an elimination's scores are judged: those furthest from scikit-learn's.
_ELIMINATION_CELLS = 3


@dataclass
class Answer:
    value: object
    """The scores, the fitted selector, or what was raised."""
    engine: str
    """The engine on which subsets shared their work, or "apart"."""
    messages: str = ""
    """Those of all warnings."""
    changes: list[str] = field(default_factory=list)


def run(call):
    case = call.case
    given = {name: getattr(case, name) for name in ("X", "params", "groups", "estimator")}
    with (
        config_context(enable_metadata_routing=call.uses_routing),
        internals.shared_engines() as engines,
        internals.with_each_folds_rankings(),
        warnings.catch_warnings(record=True, action="always") as caught,
        watching(y=case.data.y, options=call.options, **given) as changes,
    ):
        try:
            value = _call_fastcv(call)
        except Exception as error:
            value = error
    messages = " ".join(str(one.message) for one in caught)
    return Answer(value, engines[0] if engines else "apart", messages, changes)


def _call_fastcv(call):
    case = call.case
    options = {"cv": case.cv, "scoring": case.scoring, **call.options}
    if call.name == "score_subsets":
        options |= {"groups": case.groups, "params": case.params}
        return fastcv.score_subsets(case.estimator, case.X, case.data.y, **options)
    options["scoring"], params = subset_oracle.selector_arguments(case)
    selector = getattr(fastcv, call.name)(case.estimator, **options)
    return selector.fit(case.X, case.data.y, **(params or {"groups": case.groups}))


def check(call, run=run):
    answer = run(call)
    verdict = compare.Verdict(answer.engine, Counter(), list(answer.changes))
    if answer.changes:  # the oracle would no longer get what the user gave
        return verdict
    if call.name != "score_subsets" and hasattr(call.case.X, "columns"):
        call = replace(call, case=replace(call.case, X=call.case.X.to_numpy()))  # as selectors do
    if "fastcv.pooled()" in answer.messages and call.name != "score_subsets":
        findings = [("the call", POOLS)]
    else:
        findings = _CHECKS[call.name](call, answer)
    for place, finding in findings:
        if finding in FINDINGS:
            verdict.folds[finding] += 1
        else:
            verdict.mismatches.append(f"{place}: {finding}")
    return verdict


# Scores


def _statuses(case):
    """Yield the statuses of the references that a fit on this case's columns may agree with.

    Nothing says whether a subset was solved or refitted. It may be fitted as given only where
    `cross_val_score` does that too.
    """
    yield RESCUE
    if case.ignores_shifts and case.data.offset.any():
        yield SOLVED
    if not np.isin(entries.run(case).status, compare.CONVERGED).all():
        yield AS_GIVEN


def _judge_score(case, fold, score):
    ours = None if np.isnan(score) else {"score": score}
    split = case.splits[fold]

    def judge(status):
        estimator, X = compare.reference(case, case.estimator, status)
        return compare.judge(Dice(case.seed), case, estimator, X, split, status, ours)

    finding = judge(SOLVED)
    if finding not in FINDINGS:
        for other in map(judge, _statuses(case)):
            if other in FINDINGS:
                return other
    return finding


def _judge_error(error, cases):
    """fastcv may raise only if scikit-learn does on one of these cases."""
    for case in cases:
        for status in _statuses(case):
            outcome = subset_oracle.scores(case, *compare.reference(case, case.estimator, status))
            if isinstance(outcome.value, Exception):
                return BOTH_FAIL
    return f"only fastcv raises {error!r}"


def _check_scores(call, answer):
    cases = [on_columns(call.case, columns) for columns in call.subsets]
    if isinstance(answer.value, Exception):
        yield "the call", _judge_error(answer.value, cases)
        return
    if answer.value.shape != (len(cases), len(call.case.splits)):
        yield "the call", f"the scores have the shape {answer.value.shape}"
        return
    for (number, fold), score in np.ndenumerate(answer.value):
        yield f"(subset, fold) {number, fold}", _judge_score(cases[number], fold, score)


# Choices between mean scores


def _mean_score(case, status):
    """Return the `Outcome` with the mean over the folds, which is NaN if all of them fail."""
    outcome = subset_oracle.scores(case, *compare.reference(case, case.estimator, status))
    has_failed = isinstance(outcome.value, Exception)
    return outcome._replace(value=np.nan if has_failed else outcome.value.mean())


def _excuse_for_scores(cells, gap):
    """Return why the oracle's mean scores may be off by `gap`, or None if they can't be.

    `cells` has a case and a fold for each score that those means are made of. Rounding that moves
    a score by less than its tolerance is no excuse, since ties are to be broken as by scikit-learn.
    """
    for case, fold in cells:
        split = case.splits[fold]
        estimator, X = compare.reference(case, case.estimator, RESCUE)
        refit = oracle.refit(case, estimator, X, split)
        if isinstance(refit, Exception):
            continue
        if refit.warned:
            return WARNS
        if oracle.overlooks_a_class(case, estimator, split[0]):
            return compare.OVERLOOKS
        allowed = refit.allowed["score"]
        is_ranked = case.scoring in oracle.RANKING_METRICS
        if is_ranked and abs(refit.raw_score - refit.values["score"]) > 1e-12:
            return RANKS_EQUAL_ROWS
        if allowed == np.inf or (is_ranked and allowed > 2e-12):
            return CLOSE_ROWS
        for moved in compare.rounding_moves(Dice(case.seed), case, estimator, X, split, refit):
            if moved["score"] * MARGIN > 1 and moved["score"] * allowed * MARGIN >= gap:
                return MOVES
    return None


def _every_fold(*cases):
    return [(case, fold) for case in cases for fold in range(len(case.splits))]


# Sequential selection


class _Candidates:
    """The subsets that are one step from some columns, with the oracle's mean scores."""

    def __init__(self, case, columns, drops, keeping=None):
        every = range(case.X.shape[1])
        self.features = [one for one in every if (one in columns) == drops and one != keeping]
        self.cases = [on_columns(case, sorted(set(columns) ^ {one})) for one in self.features]
        self._means = {}

    def means(self, status):
        if status not in self._means:
            self._means[status] = np.array([_mean_score(one, status).value for one in self.cases])
        return self._means[status]

    def judge_choice(self, feature):
        ours = self.features.index(feature)
        means = self.means(RESCUE)
        theirs = subset_oracle.first_highest(means)
        if ours == theirs:
            return AGREES
        for status in {*_statuses(self.cases[ours]), *_statuses(self.cases[theirs])}:
            if subset_oracle.first_highest(self.means(status)) == ours:
                return AGREES
        gap = means[theirs] - means[ours]
        excuse = _excuse_for_scores(_every_fold(self.cases[ours], self.cases[theirs]), gap)
        return excuse or (
            f"it takes column {feature}, and the oracle {self.features[theirs]}, "
            f"whose score of {means[theirs]:.17g} is {gap:.3g} higher"
        )


def _check_sequential(call, answer):
    """Each step is judged from the columns that fastcv had before it."""
    case = call.case
    n_columns = case.X.shape[1]
    is_backward = call.options["direction"] == "backward"
    if _has_no_scores(answer.value) and _reaches_a_step_without_scores(call):
        yield "the call", BOTH_FAIL
        return
    if isinstance(answer.value, Exception):
        yield "the call", _judge_error(answer.value, _all_subsets(case))
        return
    names = list(getattr(answer.value, "feature_names_in_", range(n_columns)))
    columns = list(range(n_columns)) if is_backward else []
    path = []
    keeping = None
    for step in answer.value.history_.itertuples():
        feature = names.index(step.feature)
        drops = step.action == "drop"
        is_floating = drops != is_backward
        candidates = _Candidates(case, columns, drops, keeping if is_floating else None)
        yield f"step {step.Index}", candidates.judge_choice(feature)
        if not is_floating:
            keeping = feature
        columns = sorted(set(columns) ^ {feature})
        path.append(on_columns(case, columns))
        yield f"the score of step {step.Index}", _judge_mean(path[-1], step.score)
    if call.options["floating"]:  # scikit-learn has no such selector to say where it ends
        return
    selected = answer.value.get_support(indices=True).tolist()
    if selected != columns:
        yield "support_", f"it has {selected}, and the last step {columns}"
    yield "the number of steps", _judge_stop(call, path, columns)


def _has_no_scores(value):
    """Return whether a selector refused to choose. scikit-learn takes the first NaN instead."""
    return isinstance(value, ValueError) and "has a score on every fold" in str(value)


def _reaches_a_step_without_scores(call):
    n_columns = call.case.X.shape[1]
    drops = call.options["direction"] == "backward"
    columns = set(range(n_columns)) if drops else set()
    for _ in range(subset_oracle.count_sequential_steps(n_columns, call.options)):
        candidates = _Candidates(call.case, columns, drops)
        means = candidates.means(RESCUE)
        if np.isnan(means).all():
            return True
        columns ^= {candidates.features[subset_oracle.first_highest(means)]}
    return False


def _all_subsets(case):
    n_columns = case.X.shape[1]
    for bits in range(1, 2**n_columns - 1):
        yield on_columns(case, [column for column in range(n_columns) if bits >> column & 1])


def _judge_mean(case, ours):
    """A mean score may be off by the mean of its folds' tolerances."""
    for status in _statuses(case):
        estimator, X = compare.reference(case, case.estimator, status)
        refits = [oracle.refit(case, estimator, X, split) for split in case.splits]
        if any(isinstance(refit, Exception) for refit in refits):
            theirs = np.nan
            allowed = 0
        else:
            theirs = np.mean([refit.values["score"] for refit in refits])
            allowed = np.mean([refit.allowed["score"] for refit in refits])
        if np.isnan([ours, theirs]).all() or ours == theirs or abs(ours - theirs) <= allowed:
            return AGREES
    excuse = _excuse_for_scores(_every_fold(case), abs(ours - theirs))
    return excuse or f"it is {ours:.17g}, not {theirs:.17g} within {allowed:.3g}"


def _judge_stop(call, path, columns):
    """`path` has the case after each step, and `columns` are those after the last."""
    most = subset_oracle.count_sequential_steps(call.case.X.shape[1], call.options)
    tol = call.options.get("tol")
    if len(path) > most or (len(path) < most and (tol is None or not path)):
        return f"it is {len(path)}, not {most}"
    if tol is None:
        return AGREES
    steps = [(old, new, False) for old, new in pairwise(path)]
    if len(path) < most:
        candidates = _Candidates(call.case, columns, call.options["direction"] == "backward")
        best = subset_oracle.first_highest(candidates.means(RESCUE))
        steps.append((path[-1], candidates.cases[best], True))
    for old, new, stops in steps:
        for status in _statuses(new):
            gain = _mean_score(new, status).value - _mean_score(old, status).value
            if (gain < tol) == stops:
                break
        else:
            excuse = _excuse_for_scores(_every_fold(old, new), abs(gain - tol))
            return excuse or f"it {'stops' if stops else 'goes on'} at a gain of {gain:.17g}"
    return AGREES


# Recursive elimination


def _check_elimination(call, answer):
    """Return the findings against the first reference that agrees, or else the converged one."""
    if "no optimum" in answer.messages:
        return [("the call", NO_OPTIMUM)]
    case = call.case
    failed = []
    for status in _statuses(case):
        reference = compare.reference(case, case.estimator, status)
        theirs = subset_oracle.eliminate(case, *reference, call.options)
        findings = list(_compare_eliminations(case, answer.value, theirs))
        if all(finding in FINDINGS for _, finding in findings):
            return findings
        failed.append(findings)
    return failed[0]


def _compare_eliminations(case, ours, outcome):
    theirs = outcome.value
    if isinstance(ours, Exception) and isinstance(theirs, Exception):
        yield "the call", BOTH_FAIL
        return
    if _has_no_scores(ours) and np.isnan(theirs.cv_results_["mean_test_score"]).all():
        yield "the call", BOTH_FAIL
        return
    if isinstance(ours, Exception) or isinstance(theirs, Exception):
        words = "only fastcv raises" if isinstance(ours, Exception) else "only the oracle raises"
        error = ours if isinstance(ours, Exception) else theirs
        yield "the call", f"{words} {error!r}"
        return
    results = ours.cv_results_
    if any(np.shape(results.get(key)) != np.shape(one) for key, one in theirs.cv_results_.items()):
        yield "cv_results_", "its keys or shapes differ"
        return
    if not np.array_equal(results["n_features"], theirs.cv_results_["n_features"]):
        yield "cv_results_", f"n_features is {results['n_features']}"
        return

    paths = []
    for fold, (train, _) in enumerate(case.splits):
        key = f"split{fold}_ranking"
        if key in theirs.cv_results_:  # from scikit-learn 1.7
            their_ranking = theirs.cv_results_[key]
            paths.append(_judge_ranking(case, train, results[key], their_ranking, outcome.warned))
            yield key, paths[-1]
    yield from _judge_elimination_scores(case, results, theirs.cv_results_)
    if any(finding != AGREES for finding in paths):
        return

    if np.isnan(theirs.cv_results_["mean_test_score"]).any():  # only scikit-learn lets NaN win
        return
    if ours.n_features_ != theirs.n_features_:
        yield "n_features_", _judge_size(case, ours, theirs)
        return
    every = np.arange(len(case.data.y))
    finding = _judge_ranking(
        case, every, ours.ranking_[None], theirs.ranking_[None], outcome.warned
    )
    yield "ranking_", finding
    if not np.array_equal(ours.support_, ours.ranking_ == 1):
        yield "support_", "it is not where ranking_ is 1"


def _fold_case(case, results, step, fold):
    return on_columns(case, np.flatnonzero(results[f"split{fold}_support"][step]))


def _judge_elimination_scores(case, results, their_results):
    keys = [f"split{fold}_test_score" for fold in range(len(case.splits))]
    scores = np.array([results[key] for key in keys])
    their_scores = np.array([their_results[key] for key in keys])
    for key, summary in (("mean_test_score", np.mean), ("std_test_score", np.std)):
        if not np.allclose(results[key], summary(scores, axis=0), 1e-12, 0, equal_nan=True):
            yield key, "it does not follow from the folds' scores"
    gaps = np.nan_to_num(np.abs(scores - their_scores))
    gaps[np.isnan(scores) != np.isnan(their_scores)] = np.inf
    for cell in np.argsort(-gaps, axis=None)[:_ELIMINATION_CELLS]:
        fold, step = divmod(int(cell), scores.shape[1])
        finding = AGREES
        if gaps[fold, step]:
            finding = _judge_score(_fold_case(case, results, step, fold), fold, scores[fold, step])
        yield f"{keys[fold]}[{step}]", finding


def _judge_size(case, ours, theirs):
    results = ours.cv_results_
    their_means = theirs.cv_results_["mean_test_score"]
    sizes = results["n_features"].tolist()
    steps = [sizes.index(selector.n_features_) for selector in (ours, theirs)]
    gap = their_means[steps[1]] - their_means[steps[0]]
    folds = range(len(case.splits))
    if case.scoring in oracle.RANKING_METRICS:
        for step, fold in product(steps, folds):
            key = f"split{fold}_test_score"
            score = results[key][step]
            differs = abs(score - theirs.cv_results_[key][step]) > 1e-12
            if (
                differs
                and _judge_score(_fold_case(case, results, step, fold), fold, score) == AGREES
            ):
                return RANKS_EQUAL_ROWS
    cells = [(_fold_case(case, results, step, fold), fold) for step, fold in product(steps, folds)]
    return _excuse_for_scores(cells, gap) or (
        f"it is {ours.n_features_}, not {theirs.n_features_}, whose score is {gap:.3g} higher"
    )


def _judge_ranking(case, train, ours, theirs, oracle_warned):
    """Both are (steps, columns), and start with the last step."""
    if np.array_equal(ours, theirs):
        return AGREES
    if oracle_warned:
        return WARNS
    ours = ours[0]
    theirs = theirs[0]
    if np.array_equal(ours, theirs):
        return "it differs before the last step"
    # The columns that were left when the two first dropped different ones.
    rank = np.maximum(ours, theirs)[ours != theirs].max()
    columns = np.flatnonzero(ours <= rank)
    is_dropped = ours[columns] == rank
    case = on_columns(case, columns)
    estimator, X = compare.reference(case, case.estimator, RESCUE)
    if oracle.overlooks_a_class(case, estimator, train):
        return compare.OVERLOOKS
    lengths = subset_oracle.importances(case, estimator, X, train)
    gap = lengths[is_dropped].max() - lengths[~is_dropped].min()
    dice = Dice(case.seed)
    for _ in range(TRIALS):
        factors = 1 + np.finfo(float).eps * dice.integers(-8, 9, X.shape[1])
        rounded = X.multiply(factors).tocsr() if hasattr(X, "tocsr") else X * factors
        order = train if "sampler" in repr(estimator) else dice.permutation(train)
        moved = np.abs(subset_oracle.importances(case, estimator, rounded, order) - lengths).max()
        if moved * MARGIN >= max(gap, case.rtol):
            return MOVES
    return f"it is {ours}, not {theirs}; it drops a column that is {gap:.3g} more important"


_CHECKS = {
    "score_subsets": _check_scores,
    "SequentialFeatureSelector": _check_sequential,
    "RFECV": _check_elimination,
}
