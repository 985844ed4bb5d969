import pytest

from axlr.core.usage import Budget, Usage


def test_usage_adds_up_field_by_field():
    assert Usage(1, 2, 3, 4, 5, 6, 0.1) + Usage(10, 20, 30, 40, 50, 60, 0.2) == Usage(11, 22, 33, 44, 55, 66, 0.3)


def test_cost_is_unknown_until_a_request_is_priced_and_is_kept_to_twelve_places():
    assert (Usage() + Usage()).cost_usd is None
    assert (Usage() + Usage(cost_usd=0.0)).cost_usd == 0
    assert (Usage(cost_usd=1.4e-12) + Usage()).cost_usd == 1e-12


@pytest.mark.parametrize(
    ("budget", "usage", "spent"),
    [
        (Budget(), Usage(input_tokens=10**9, cost_usd=10**9), False),
        (Budget(max_total_tokens=10), Usage(input_tokens=6, output_tokens=3, cached_input_tokens=6), False),
        (Budget(max_total_tokens=10), Usage(input_tokens=6, output_tokens=4), True),
        (Budget(max_cost_usd=0.5), Usage(), False),
        (Budget(max_cost_usd=0.5), Usage(cost_usd=0.49), False),
        (Budget(max_total_tokens=10, max_cost_usd=0.5), Usage(cost_usd=0.5), True),
    ],
)
def test_a_budget_is_spent_once_either_limit_is_reached(budget, usage, spent):
    assert budget.spent_by(usage) is spent


def test_estimates_add_up_and_count_against_a_budget():
    early, late = Usage(1, estimated_tokens=3, estimated_cost_usd=0.25), Usage(2, 1, estimated_tokens=4, cost_usd=0.5)
    assert early + late + early == Usage(4, 1, cost_usd=0.5, estimated_tokens=10, estimated_cost_usd=0.5)
    assert early + late - early == late
    assert Budget(max_total_tokens=8).spent_by(early + late)
    assert Budget(max_cost_usd=0.75).spent_by(early + late)


def test_a_budget_within_another_has_the_lower_of_each_limit():
    assert Budget(10, 2).within(Budget(20, 1)) == Budget(10, 1)
    assert Budget(10).within(Budget(max_cost_usd=1)) == Budget(10, 1)
    assert Budget().within(Budget()) == Budget().within(None) == Budget()
