"""Calls fastcv on a case, and sorts what it gives by candidate and fold."""

import warnings
from dataclasses import dataclass

import numpy as np

import fastcv
from tests.differential import internals


@dataclass
class Run:
    engine: str
    status: np.ndarray
    """(candidates, folds): whether each was solved, rescued or refitted as given."""
    answers: dict | Exception
    """For each (candidate, fold) that did not fail, its outputs by name."""


def run(case):
    with internals.coverages() as seen, warnings.catch_warnings(action="ignore"):
        try:
            answers = ENTRIES[case.entry](case)
        except Exception as error:
            answers = error
    if not seen and not isinstance(answers, ValueError):
        raise answers
    if not seen:  # the data was refused at once
        return Run("refit", np.full((len(case.candidates), len(case.splits)), -1), answers)
    return Run(seen[0].engine, seen[0].status, answers)


def _evaluate(case):
    options = {"cv": case.cv, "groups": case.groups, "progress": False}
    options["sample_weight"] = next(iter(case.params.values()), None)
    result = fastcv.evaluate(case.estimator, case.X, case.data.y, **options)
    return {(0, fold): outputs for fold, outputs in internals.responses_by_fold(result).items()}


def _cross_val_predict(case):
    options = {"cv": case.cv, "groups": case.groups, "params": case.params, "method": case.method}
    output = fastcv.cross_val_predict(case.estimator, case.X, case.data.y, **options)
    if case.method == "predict" and case.classes is not None:
        output = np.searchsorted(case.classes, output)
    return {(0, fold): {case.method: output[test]} for fold, (_, test) in enumerate(case.splits)}


def _cross_val_score(case):
    options = {"cv": case.cv, "groups": case.groups, "params": case.params, "scoring": case.scoring}
    return _by_cell([fastcv.cross_val_score(case.estimator, case.X, case.data.y, **options)])


def _grid_search(case):
    search = fastcv.GridSearchCV(
        case.estimator, case.grid, cv=case.cv, scoring=case.scoring, refit=False
    )
    results = search.fit(case.X, case.data.y, groups=case.groups, **case.params).cv_results_
    columns = [results[f"split{fold}_test_score"] for fold in range(len(case.splits))]
    return _by_cell(np.transpose(columns))


def _by_cell(scores):
    return {cell: {"score": score} for cell, score in np.ndenumerate(scores) if not np.isnan(score)}


ENTRIES = {
    "evaluate": _evaluate,
    "cross_val_predict": _cross_val_predict,
    "cross_val_score": _cross_val_score,
    "GridSearchCV": _grid_search,
}
