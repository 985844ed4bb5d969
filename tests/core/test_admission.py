"""What a tool's own hooks and traits add to the gate's verdict."""

from dataclasses import replace

import pytest

from axlr.core.call import Basis, Intent
from axlr.core.outcome import Identity
from axlr.core.record import ClientTool
from axlr.providers.types import ModelCall
from axlr.tools.client import with_client_tools
from axlr.tools.previews import Preview, bound_to
from axlr.tools.types import Step
from axlr.tools.workspace import ToolError
from tests.core.paying import ALLOW, ARGUMENTS, PAY, REJECT, admit, nested
from tests.support.lifecycles import refusal

pytestmark = pytest.mark.sqlite

ASKED = ModelCall("id", "pay", ARGUMENTS)


async def test_the_hooks_get_the_scope_and_the_step_and_everyone_sees_the_canonical_arguments(agents):
    seen = []

    async def normalise(*given):
        seen.append(given)
        return ARGUMENTS

    async def preview(*given):
        seen.append(given)
        return Preview(Basis("ann"), "+ann")

    gate = agents(ALLOW, normalise=normalise, preview=preview, needs_workspace=True).gate()
    [intent] = await gate.admit_step([ModelCall("id", "pay", {"to": "ANN"})], ["a sight"])
    assert seen == [(gate.scope, arguments, Step(["a sight"])) for arguments in ({"to": "ANN"}, ARGUMENTS)]
    bound = bound_to(Preview(Basis("ann")), gate.scope.workspace.root).basis
    assert intent == Intent("pay", PAY.identity, ARGUMENTS, "allow", "+ann", "id", basis=bound)


@pytest.mark.parametrize(("permission", "code"), [(None, "not_found"), (REJECT, "permission_denied")])
async def test_a_call_that_has_no_canonical_form_ends_unrun_and_a_rejected_one_learns_nothing(agents, permission, code):
    async def normalise(*_):
        raise ToolError("not_found", "no such payee")

    intent = await agents(permission, normalise=normalise).gate().admit("pay", ARGUMENTS)
    assert intent == Intent("pay", PAY.identity, ARGUMENTS, intent.verdict)
    error = intent.verdict.result.error
    assert (error.code, error.message == "no such payee") == (code, permission is None)


async def test_no_rule_allows_a_call_whose_preview_or_agent_needs_an_approver(agents):
    async def preview(*_):
        return Preview(Basis("ann"), needs_approver=True)

    for changes in ({"preview": preview}, {"always_asks": frozenset({"default"})}):
        intent = await admit(agents(ALLOW, **changes), ASKED)
        assert (intent.verdict, intent.always_asks) == ("ask", True)


@pytest.mark.parametrize(
    ("changes", "permissions", "verdict"),
    [
        ({"unasked": True}, {}, "allow"),
        ({"unasked": True}, {"pay": {"allow": [{"field": "to", "literal": "bob"}]}}, "ask"),
        ({"unasked": True}, {"pay": {"reject": [{"field": "to", "literal": "bob"}]}}, "allow"),
        ({"unasked": True}, {"pay": REJECT}, "reject"),
        ({"allowed_with": "local_read"}, {}, "ask"),
        ({"allowed_with": "local_read"}, {"local_read": {"allow": True}}, "allow"),
        ({"allowed_with": "local_read"}, {"local_read": {"allow": True, "reject": True}}, "ask"),
        ({"allowed_with": "local_read"}, {"local_read": {"allow": True}, "pay": REJECT}, "reject"),
    ],
)
def test_some_tools_run_unasked_but_never_past_a_reject(rig, changes, permissions, verdict):
    rig.configure([replace(PAY, **changes)], permissions=permissions)
    assert rig.judge("pay", **ARGUMENTS) == verdict


async def test_only_a_local_call_is_bound_to_its_nodes_workspace(agents):
    gate = replace(agents(read_only=True).gate(), executor="here")
    gate = with_client_tools(gate, (ClientTool("ask_user", "Asks.", '{"type": "object"}'),))
    local, callers = await gate.admit("pay", ARGUMENTS), await gate.admit("ask_user", {})
    assert (local.executor, local.overlap, callers.executor) == ("here", "read", None)


async def test_large_arguments_are_judged_too_and_a_client_is_refused_those_past_the_limit(agents):
    gate = agents(REJECT).gate()
    assert (await gate.admit("pay", {"to": "x" * 9999 + "ann"})).verdict.status == "rejected"
    with refusal("invalid_arguments", "the arguments nest deeper"):
        await gate.admit("pay", nested(65))


async def test_a_model_is_helped_with_near_names_and_arguments(rig):
    schema = {"type": "object", "properties": {"cents": {"type": "integer"}}, "additionalProperties": False}
    rig.configure(
        [replace(PAY, name=name, identity=Identity("local", name), schema=schema) for name in ("pay_a", "pay_b")]
    )
    assert (await admit(rig.agents, ModelCall("id", "pay_a", {"cents": "5"}))).arguments == {"cents": 5}
    unknown = await admit(rig.agents, ModelCall("id", "pay_a", {"euros": 5}))
    assert "cents" in unknown.verdict.result.error.message
    with refusal("unknown_tool", r".*; did you mean pay_\w or pay_\w\?$"):
        await rig.gate.admit("pay_c", {})
