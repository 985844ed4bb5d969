"""A tool for the tests of the gate."""

from axlr.core import outcome
from axlr.core.outcome import Identity
from axlr.tools.types import Tool

PAID = outcome.completed({"paid": True})
ARGUMENTS = {"to": "ann"}
ALLOW, REJECT = {"allow": [{"field": "to", "literal": "ann"}]}, {"reject": [{"field": "to", "literal": "ann"}]}


async def pay(invocation):
    return PAID


PAY = Tool("pay", Identity("local", "pay"), "Pays.", {"type": "object", "properties": {"to": {"type": "string"}}}, pay)


async def admit(agents, asked):
    [intent] = await agents.gate().admit_step([asked])
    return intent


def nested(levels):
    return {"in": nested(levels - 1)} if levels > 1 else {}
