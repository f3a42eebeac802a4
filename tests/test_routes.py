"""The planner's choice, and the budgets of routes."""

import math

import pytest

from fastcv.routes import (
    Budget,
    Cost,
    OverBudget,
    Planner,
    Route,
    RouteName,
    current_planner,
    planning,
)

QUICK = Route(RouteName.MAPS, Cost(seconds=1, bytes=1000))
SLOW = Route(RouteName.REFITS, Cost(seconds=10, bytes=10))
BLOCKED = Route(RouteName.SHARED_ROWS, obstacle="it can't")


def test_the_quickest_route_that_can_do_the_job_comes_first():
    assert Planner().choose([BLOCKED, SLOW, QUICK]) == [QUICK, SLOW]


def test_a_route_that_does_not_fit_in_memory_comes_last():
    assert Planner(memory=100).choose([QUICK, SLOW]) == [SLOW, QUICK]


def test_a_forced_route_comes_first_unless_it_cannot_do_the_job():
    planner = Planner(forced=[SLOW.name, BLOCKED.name])
    assert planner.choose([BLOCKED, QUICK, SLOW]) == [SLOW, QUICK]


def test_a_route_may_spend_what_its_successor_would():
    budget = Planner().budget(QUICK, SLOW, within=None)
    budget.spend(Cost(10))
    with pytest.raises(OverBudget):
        budget.spend(Cost(0.1))


@pytest.mark.parametrize(
    ("planner", "successor"),
    [(Planner(), None), (Planner(forced=[QUICK.name]), SLOW), (Planner(memory=5), SLOW)],
)
def test_a_route_with_nothing_to_hand_over_to_has_no_limit(planner, successor):
    assert planner.budget(QUICK, successor, within=None).seconds == math.inf


def test_work_counts_against_the_outer_budget_too():
    outer = Budget(3)
    Budget(within=outer).spend(Cost(2))
    with pytest.raises(OverBudget):
        Budget(within=outer).spend(Cost(2))
    assert outer.is_spent


def test_the_planner_is_restored_after_a_block():
    before = current_planner()
    with planning(memory=5):
        assert current_planner().memory == 5
    assert current_planner() == before
