import numpy as np
import pytest
from fastcv.recipes.recipe import Model

from tests.differential import entries
from tests.differential.campaign import run_seeds
from tests.differential.case import make_case
from tests.differential.compare import AGREES, check


def test_random_cases_reach_every_engine_and_agree_with_refits():
    tally = run_seeds(range(150))
    assert not tally.mismatches, str(tally)
    assert tally.share_fast >= 0.7
    assert set(tally.engines) - {"refit"} == {model.engine for model in Model.__subclasses__()}
    assert tally.folds[AGREES] >= 0.9 * tally.folds.total()


def a_plain_case(entry, rtol):
    """The first with flawless data, on which an engine gives numbers that agree with refits."""
    for case in map(make_case, range(5000)):
        gives_numbers = case.classes is None or case.method != "predict"
        if (case.entry, case.rtol) == (entry, rtol) and gives_numbers and not case.data.flaws:
            verdict = check(case)
            if verdict.engine != "refit" and set(verdict.folds) == {AGREES}:
                return case
    raise AssertionError("no case is plain")


@pytest.mark.parametrize("rtol", [1e-6, 1e-9])
@pytest.mark.parametrize("entry", entries.ENTRIES)
def test_an_error_of_a_few_tolerances_is_caught(entry, rtol):
    case = a_plain_case(entry, rtol)
    spread = np.max(case.data.y.std(axis=0)) if case.classes is None else None

    def slightly_off(case):
        run = entries.run(case)
        for outputs in run.answers.values():
            for name, values in outputs.items():
                if spread or name != "predict":
                    outputs[name] = values + 30 * rtol * (spread or np.maximum(1, np.abs(values)))
        return run

    assert check(case, slightly_off).mismatches


@pytest.mark.parametrize("answers", [{}, ValueError("planted")])
def test_a_failure_that_refits_do_not_share_is_caught(answers):
    case = a_plain_case("evaluate", 1e-9)
    run = entries.run(case)
    run.answers = answers
    assert check(case, lambda _: run).mismatches
