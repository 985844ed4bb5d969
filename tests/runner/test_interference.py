"""What commands, tools and models may do to a turn while it runs."""

import asyncio

import pytest

import axlr
from tests.support.api import Refused, new_key, refused
from tests.support.chat import Chat
from tests.support.effects import Charge
from tests.support.model import Call, Gate, Reply
from tests.support.waiting import race


def test_a_queued_turn_heeds_an_accepted_budget_and_not_a_refused_one(deploy, model):
    api, gate = deploy(runs={"max_concurrent": 1}).api(), Gate()
    blocker, spared, stopped = Chat(api, model, Reply(gate=gate)), Chat(api, model), Chat(api, model)
    spared.prompt(), stopped.prompt()
    blocker.start()
    gate.wait()
    turns = [spared.start(), stopped.start()]
    budget = {"max_total_tokens": 1}
    with refused(422, "invalid_arguments"):
        api.patch(spared.path, {"expected_revision": turns[0]["revision"], "budget": budget | {"max_cost_usd": 1}})
    with refused(409, "invalid_state"):
        stopped.start()
    api.patch(stopped.path, {"expected_revision": turns[1]["revision"], "budget": budget})
    gate.open()
    assert [api.follow(turn)[-1]["type"] for turn in turns] == ["turn.completed", "turn.interrupted"]


@pytest.mark.sqlite
def test_a_burst_of_prompts_does_not_pass_the_limit_on_queued_turns(deploy, model):
    api = deploy(limits={"queued_turns_per_principal": 3}).api()
    chats = [Chat(api, model, Reply(gate=Gate())) for _ in range(12)]
    replies = race(*(lambda chat=chat: chat.start(revision=1) for chat in chats))
    assert sum(isinstance(reply, Refused) and reply.code == "too_many_requests" for reply in replies) == 9


def test_a_step_with_too_many_calls_fails_and_runs_none(new_chat):
    chat = new_chat([Call("local_read", {"path": "a"})] * 129)
    [*_, ending] = chat.prompt()
    assert "more than 128 calls" in ending["payload"]["message"]
    assert chat.call_statuses() == []
    chat.assert_usable()


def test_a_repeated_prompt_gets_its_first_reply_after_the_turn_has_gone_on(new_chat, api, server):
    chat, key = new_chat(Charge(server).call), new_key()
    request = {"session_id": chat.id, "prompt": "go"}
    first = api.post("/v1/prompt", request, key=key)
    chat.approve(first["pending"][0]["call_id"])
    assert api.post("/v1/prompt", request, key=key) == first


async def test_a_host_tool_that_breaks_ends_its_call_and_tells_only_the_owner_why(deploy):
    async def leaks() -> str:
        """Fails with private text."""
        raise ValueError("walnut")

    async def escapes() -> str:
        """Lets a cancellation of its own escape."""
        raise asyncio.CancelledError

    deployment = deploy(start=False)
    async with axlr.Server(axlr.load_config(deployment.config_file), tools=[leaks, escapes]) as server:
        deployment.address = server.address
        leaked, escaped = [
            await asyncio.to_thread(deployment.api().run_tool, name, {}) for name in ("leaks", "escapes")
        ]
        reviewed = await asyncio.to_thread(deployment.api("approver").call, leaked["call_id"])
    assert "walnut" in str(leaked) and "walnut" not in str(reviewed)
    assert escaped["status"] == "uncertain"
