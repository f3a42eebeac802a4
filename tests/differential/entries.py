"""Calls fastcv on a case, and sorts what it gives by candidate and fold."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import fastcv
from tests.differential import internals
from tests.differential.unchanged import watching


@dataclass
class Final:
    candidate: int
    model: Any


@dataclass
class Run:
    engine: str
    status: np.ndarray
    """(candidates, folds): whether each was solved, rescued or refitted as given."""
    answers: dict | Exception
    """For each (candidate, fold) that did not fail, its outputs by name."""
    final: Final | None = None
    changes: list[str] = field(default_factory=list)
    """What the call changed, and should not have."""


def run(case):
    final = None
    given = {name: getattr(case, name) for name in ("X", "params", "groups", "estimator", "grid")}
    with (
        internals.coverages() as seen,
        warnings.catch_warnings(action="ignore"),
        watching(y=case.data.y, **given) as changes,
    ):
        try:
            answers, final = ENTRIES[case.entry](case)
        except Exception as error:
            answers = error
    if not seen and not isinstance(answers, ValueError):
        raise answers
    if not seen:  # the data was refused at once
        status = np.full((len(case.candidates), len(case.splits)), -1)
        return Run("refit", status, answers, final, changes)
    return Run(seen[0].engine, seen[0].status, answers, final, changes)


def _evaluate(case):
    options = {"cv": case.cv, "groups": case.groups, "progress": False, "refit": case.refit}
    options["sample_weight"] = next(iter(case.params.values()), None)
    result = fastcv.evaluate(case.estimator, case.X, case.data.y, **options)
    answers = {(0, fold): outputs for fold, outputs in internals.responses_by_fold(result).items()}
    return answers, Final(0, result.model) if case.refit else None


def _cross_val_predict(case):
    options = {"cv": case.cv, "groups": case.groups, "params": case.params, "method": case.method}
    output = fastcv.cross_val_predict(case.estimator, case.X, case.data.y, **options)
    if case.method == "predict" and case.classes is not None:
        output = np.searchsorted(case.classes, output)
    tests = (test for _, test in case.splits)
    return {(0, fold): {case.method: output[test]} for fold, test in enumerate(tests)}, None


def _cross_val_score(case):
    options = {"cv": case.cv, "groups": case.groups, "params": case.params, "scoring": case.scoring}
    return _by_cell([fastcv.cross_val_score(case.estimator, case.X, case.data.y, **options)]), None


def _grid_search(case):
    search = fastcv.GridSearchCV(
        case.estimator, case.grid, cv=case.cv, scoring=case.scoring, refit=case.refit
    )
    results = search.fit(case.X, case.data.y, groups=case.groups, **case.params).cv_results_
    columns = [results[f"split{fold}_test_score"] for fold in range(len(case.splits))]
    final = Final(search.best_index_, search.best_estimator_) if case.refit else None
    return _by_cell(np.transpose(columns)), final


def _by_cell(scores):
    return {cell: {"score": score} for cell, score in np.ndenumerate(scores) if not np.isnan(score)}


ENTRIES = {
    "evaluate": _evaluate,
    "cross_val_predict": _cross_val_predict,
    "cross_val_score": _cross_val_score,
    "GridSearchCV": _grid_search,
}
