"""Token counts and cost, for a request, a turn or a session."""

from typing import Any

from msgspec import Struct
from msgspec.structs import astuple


class Usage(Struct, frozen=True, omit_defaults=True):
    """`input_tokens` includes the cached ones, and `output_tokens` the reasoning ones."""

    requests: int = 0
    input_tokens: int = 0
    cached_input_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    unmetered_requests: int = 0
    cost_usd: float | None = None
    estimated_tokens: int = 0
    estimated_cost_usd: float = 0
    """Both are ours, for the unmetered requests. They count against budgets, and the contract has no field for them."""

    def __add__(self, other: "Usage") -> "Usage":
        priced = [cost for cost in (self.cost_usd, other.cost_usd) if cost is not None]
        return Usage(
            self.requests + other.requests,
            self.input_tokens + other.input_tokens,
            self.cached_input_tokens + other.cached_input_tokens,
            self.output_tokens + other.output_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            self.unmetered_requests + other.unmetered_requests,
            round(sum(priced), 12) if priced else None,
            self.estimated_tokens + other.estimated_tokens,
            self.estimated_cost_usd + other.estimated_cost_usd or 0,
        )

    def __sub__(self, earlier: "Usage") -> "Usage":
        negated: list[Any] = [None if value is None else -value for value in astuple(earlier)]
        return self + Usage(*negated)


UNMETERED = Usage(requests=1, unmetered_requests=1)


class Budget(Struct, frozen=True, omit_defaults=True):
    max_total_tokens: int | None = None
    max_cost_usd: float | None = None

    def within(self, other: "Budget | None") -> "Budget":
        """The lower of each limit."""
        if other is None:
            return self
        tokens = [each.max_total_tokens for each in (self, other) if each.max_total_tokens is not None]
        costs = [each.max_cost_usd for each in (self, other) if each.max_cost_usd is not None]
        return Budget(min(tokens, default=None), min(costs, default=None))

    def spent_by(self, usage: Usage) -> bool:
        tokens = usage.input_tokens + usage.output_tokens + usage.estimated_tokens
        if self.max_total_tokens is not None and tokens >= self.max_total_tokens:
            return True
        return self.max_cost_usd is not None and (usage.cost_usd or 0) + usage.estimated_cost_usd >= self.max_cost_usd
