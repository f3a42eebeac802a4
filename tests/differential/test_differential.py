import warnings
from itertools import islice

import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fastcv
from tests import naive
from tests.differential import calls, entries, internals, oracle, returns
from tests.differential.campaign import is_call, run_seeds
from tests.differential.case import make_case
from tests.differential.compare import AGREES, check
from tests.differential.hazards import HAZARDS
from tests.differential.steps import set_copy


@pytest.mark.long
def test_random_cases_reach_every_engine_and_agree_with_refits():
    tally = run_seeds(seed for seed in range(280) if not is_call(seed))
    assert not tally.mismatches, "\n".join(tally.mismatches)
    assert tally.share_fast >= 0.7
    assert set(tally.engines) - {"refit"} == internals.engine_names()
    assert tally.folds[AGREES] >= 0.9 * tally.folds.total()
    assert {"copy=False", "final model"} <= set(tally.hazards)
    assert {"shared_rows", "maps", "mapped_matrices", "refitted_steps", "refits"} <= {*tally.routes}


def cases_with(*traits):
    """Those with just these traits."""
    cases = map(make_case, range(5000))
    return (case for case in cases if set(case.traits) == set(traits))


@pytest.mark.parametrize("hazard", sorted({hazard.__name__ for hazard in HAZARDS}))
def test_each_hazard_agrees_with_refits(hazard):
    verdicts = [check(case) for case in islice(cases_with(hazard), 2)]
    assert [verdict.mismatches for verdict in verdicts] == [[], []]
    assert any(verdict.folds[AGREES] for verdict in verdicts)


@pytest.mark.long
def test_random_calls_use_every_option_and_return_what_scikit_learn_does():
    tally = run_seeds(filter(is_call, range(600)))
    assert not tally.mismatches, "\n".join(tally.mismatches)
    assert tally.calls[AGREES] >= 0.75 * tally.calls.total()
    traits = {"nested", "routing", "groups", "swaps", "several metrics", "failures"}
    traits |= {"wide weights", "fading weights", "masked weights", "copy=False"}
    assert {*calls.FUNCTIONS, *calls.SEARCHES, *traits} <= set(tally.traits)


def a_plain_case(entry, rtol):
    """The first with flawless data, on which an engine gives numbers that agree with refits."""
    for case in cases_with():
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


@pytest.mark.parametrize(
    ("name", "spoil"),
    [
        ("X", lambda case: case.X.fill(0)),
        ("y", lambda case: case.data.y.sort(axis=0)),
        ("params", lambda case: case.params["sample_weight"].fill(2)),
        ("estimator", lambda case: case.estimator.set_params(ridge__alpha=2)),
        ("estimator", lambda case: case.estimator[-1].fit([[0], [1]], [0, 1])),
        ("grid", lambda case: case.grid["ridge"][0].set_params(alpha=2)),
        ("the warning filters", lambda _: warnings.simplefilter("error", UserWarning)),
    ],
)
def test_a_side_effect_is_caught(monkeypatch, name, spoil):
    case = a_plain_case("evaluate", 1e-9)
    case.estimator = make_pipeline(Ridge())
    case.grid = {"ridge": [Ridge()]}
    case.params = {"sample_weight": np.ones(len(case.data.y))}
    evaluate = entries.ENTRIES["evaluate"]
    monkeypatch.setitem(entries.ENTRIES, "evaluate", lambda case: (evaluate(case), spoil(case))[0])
    assert check(case).mismatches == [f"the call changed {name}"]


def test_a_final_model_that_missed_a_row_is_caught():
    case = a_plain_case("evaluate", 1e-9)
    case.refit = True
    run = entries.run(case)
    assert not check(case, lambda _: run).mismatches
    run.final.model.fit(case.X[1:], case.data.y[1:])
    [mismatch] = check(case, lambda _: run).mismatches
    assert mismatch.startswith("the final model")


def test_fitted_columns_are_told_to_copy_too():
    columns = make_column_transformer((StandardScaler(copy=False), [0])).fit(np.eye(2))
    set_copy(columns, True)
    assert columns.named_transformers_["standardscaler"].copy


def test_equal_rows_that_differ_in_the_last_digit_are_caught():
    for case in cases_with("repeated_rows"):
        run = entries.run(case)
        is_solved = (run.status == internals.SOLVED).all()
        if case.entry == "evaluate" and is_solved and len(case.splits[0][1]) > 8:
            break
    for name, values in run.answers[0, 0].items():
        if name != "predict":
            values *= 1 + 1e-15 * np.arange(values.size).reshape(values.shape)
    [mismatch] = check(case, lambda _: run).mismatches
    assert "equal rows differ" in mismatch


@pytest.fixture(scope="module")
def a_plain_search():
    """The seed of the first search over a bare ridge regression that agrees."""
    for seed in range(5000):
        if not calls.uses_routing(seed):
            call = calls.draw_call(seed, fastcv)
            is_plain = call.entry == "GridSearchCV" and not call.traits
            if is_plain and type(call.estimator) is Ridge and returns.check(seed)[1] == AGREES:
                return seed
    raise AssertionError("no search is plain")


@pytest.mark.parametrize(
    ("place", "spoil"),
    [
        (".cv_results_.split0_test_score", lambda scores: scores + 3e-8),
        (".cv_results_.split0_test_score", lambda scores: scores * np.nan),
        (".cv_results_.mean_fit_time", lambda times: times[:, None]),
        (".cv_results_.rank_test_score", lambda ranks: ranks + 1),
        (".cv_results_ keys", lambda keys: f"{keys} more"),
        (".best_params_", lambda _: "{}"),
    ],
)
def test_a_wrong_part_of_a_return_value_is_caught(a_plain_search, place, spoil):
    def spoilt(*arguments):
        answer = returns.answer_of(*arguments)
        answer.parts[place] = spoil(answer.parts[place])
        return answer

    assert returns.check(a_plain_search, spoilt)[1].startswith(f"result{place} is")


def test_an_error_that_scikit_learn_does_not_raise_is_caught(a_plain_search):
    planted = returns.Answer(ValueError("planted"), False, [])
    assert returns.check(a_plain_search, lambda *_: planted)[1].startswith("fastcv raises")


def test_the_oracle_does_not_fail_on_an_output_that_nobody_asked_for():
    case = make_case(700725, pinned=True)
    train, _ = split = case.splits[3]
    assert len(set(case.data.y[train])) == 1
    assert "score" in oracle.refit(case, case.candidates[1], case.X, split).values


def test_more_steps_take_the_oracle_to_the_optimum_of_a_flat_objective():
    case = make_case(701826, pinned=True)
    train, _ = case.splits[2]
    further = oracle.with_more_steps(naive.converged(case.estimator))
    with warnings.catch_warnings(action="ignore"):
        intercepts = further.fit(case.X[train], case.data.y[train]).intercept_
    by_60_digits = [8.052167330851581, 6.267440721174095, -14.319608052025678]
    np.testing.assert_allclose(intercepts, by_60_digits, rtol=1e-7)


def test_a_row_far_beyond_those_with_weight_is_not_vouched_for_by_pcr():
    case = make_case(2000, pinned=True)
    assert ("PCA" in str(case), "wild_weights" in case.data.flaws) == (True, True)
    assert not check(case).mismatches
