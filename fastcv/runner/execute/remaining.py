"""Refits every fold that no engine solved."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial

import numpy as np

from fastcv.arrays import IntArray, indices
from fastcv.models.contract import Status
from fastcv.runner.execute.coverage import REFITTED, Coverage
from fastcv.runner.execute.jobs import refit
from fastcv.runner.execute.refit import Refitted, fit_fold
from fastcv.runner.plan.plan import Plan

# When this many fits in a row fail, and as many more that are spread over the folds, the rest are
# not tried. With up to four times as many folds, trying them all costs little more.
_HOPELESS_FITS = 50


def refit_remaining(plan: Plan, coverage: Coverage) -> Iterator[Refitted]:
    """Yield a refit of each candidate and fold that has no result yet.

    Folds that the journal holds from an interrupted run are taken from there, and new ones are
    added to it. Raises `ValueError` if there are hundreds of folds and all that are tried fail.
    """
    options = plan.request.options
    journal = options.journal
    pending = (coverage.status != int(Status.SOLVED)) & (coverage.status != REFITTED)
    if plan.worth_refitting:
        pending = plan.worth_refitting(pending)
    if journal:
        for fold in np.flatnonzero(pending[0]).tolist():
            stored = journal.get(f"fold {fold}")
            if stored and stored[0].keys() >= set(plan.needs.methods):
                pending[0, fold] = False
                yield Refitted.from_json(fold, stored)

    refit_cells = partial(
        refit,
        to_convergence=coverage.to_convergence,
        work=partial(fit_fold, plan.needs, options.error_score),
        reason=coverage.reason or coverage.why_rescued or "each outer fold fits its best candidate",
    )
    may_be_hopeless = bool(pending.all()) and pending.shape[1] > 4 * _HOPELESS_FITS
    with closing(refit_cells(plan, np.flatnonzero(pending))) as results:
        for n_done, result in enumerate(results, start=1):
            if result.failure is None:
                may_be_hopeless = False
                if journal:
                    journal.put(f"fold {result.fold}", result.to_json())
            if may_be_hopeless and n_done == _HOPELESS_FITS:
                _refuse_if_all_fail(plan, refit_cells)
            yield result


def _refuse_if_all_fail(
    plan: Plan, refit_cells: Callable[[Plan, IntArray], Iterator[Refitted]]
) -> None:
    """Try every candidate on folds spread over the rest, and raise `ValueError` if none fits."""
    n_candidates, n_folds = plan.request.shape
    sampled_folds = np.linspace(n_folds - 1, _HOPELESS_FITS, _HOPELESS_FITS).astype(np.int64)
    cells = (sampled_folds[:, None] + n_folds * indices(n_candidates)).ravel()
    serial_plan = replace(plan, request=plan.request.with_options(n_jobs=1))
    for cell in cells:
        (result,) = refit_cells(serial_plan, np.array([cell]))
        if result.failure is None:
            return
    raise ValueError(
        f"All the {_HOPELESS_FITS + len(cells):,} fits failed that were tried, from the first of "
        f"{n_folds:,} folds to the last. That is the limit, so the rest were not. The error: "
        f"{last_error(str(result.failure))}"
    )


def last_error(failure: str) -> str:
    """Return the error's type and message, from the text of a traceback."""
    lines = failure.rpartition("Traceback (most recent call last):\n")[2].splitlines()
    return " ".join(line for line in lines if line and not line.startswith(" "))
