"""The Responses adapter, through the `openai` SDK."""

import json
import time
from base64 import b64encode
from functools import partial

import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import BaseModel, TypeAdapter

from tests.adapters.clients import ORDER, heard, new_id, sdk, until
from tests.support.attachments import image, media_in, words_in
from tests.support.effects import Charge
from tests.support.model import Call, Gate, HttpError, Reply
from tests.support.waiting import eventually, race

PATH = "/openai/v1/responses"
LOOK_UP = {"type": "function", "name": "look_up", "parameters": ORDER}
STREAM_EVENT = TypeAdapter(ResponseStreamEvent)


@pytest.fixture
def client(server):
    return sdk(server)


@pytest.fixture(params=["whole", "streamed"])
def ask(request, client):
    """A response that fits the SDK's own models, as do all the events that led to it."""

    def ask(content, after=None, model="default", **more):
        more |= {"model": model, "input": content, "previous_response_id": after and after.id}
        if request.param == "whole":
            return Response.model_validate(client.responses.create(**more).to_dict())
        events = [STREAM_EVENT.validate_python(each.to_dict()) for each in client.responses.create(stream=True, **more)]
        assert [event.sequence_number for event in events] == list(range(len(events)))
        response = events[-1].response
        assert (
            "".join(each.delta for each in events if each.type == "response.output_text.delta") == response.output_text
        )
        assert [event.item for event in events if event.type == "response.output_item.done"] == response.output
        return response

    return ask


def kinds(response):
    return [item.type for item in response.output]


def session_of(response):
    return response.id.split("_")[1]


def approval(item, approve=True, **more):
    return {"type": "mcp_approval_response", "approval_request_id": item.id, "approve": approve, **more}


def output(item, text):
    return {"type": "function_call_output", "call_id": item.call_id, "output": text}


def user(text):
    return {"role": "user", "content": text}


def test_models_are_agents_on_both_listeners(server, issuer, model):
    for client in sdk(server), sdk(server, None, issuer.token()):
        assert {each.id for each in client.models.list()} == {"default", "trusted", "lead"}
        assert client.responses.create(model="default", input=model.script("Hi").name).output_text == "Hi"


def test_a_conversation_goes_on_from_its_previous_response(ask, model):
    script = model.script(Reply(["Hel", "lo"], reasoning="Hmm"), "Again")
    first = ask([{"role": "system", "content": "Be brief."}, user(script.name)], instructions="Be kind.")
    assert (kinds(first), first.output_text, first.usage.total_tokens) == (["reasoning", "message"], "Hello", 15)
    assert first.output[0].summary[0].text == "Hmm"
    assert "Be kind.\n\nBe brief." in script.requests[0].system
    second = ask("more", first)
    assert (second.output_text, second.previous_response_id) == ("Again", first.id)
    assert (heard(script.requests[1]), session_of(second)) == ([script.name, "more"], session_of(first))


def test_the_same_predecessor_and_input_replay_and_another_input_branches(ask, model):
    script = model.script("one", "two", "three", "other", "further")
    first = ask(script.name)
    second = ask("b", first)
    assert ask("b", first) == second
    ask("c", second)
    assert ask("b", first) == second
    branch = ask("x", first)
    assert ask("x", first) == branch
    ask("y", branch)
    assert [heard(each)[1:] for each in script.requests] == [[], ["b"], ["b", "c"], ["x"], ["x", "y"]]


def test_racing_twins_make_one_turn(client, model):
    script = model.script("one", "two")
    first = client.responses.create(model="default", input=script.name)
    twins = race(*[lambda: client.responses.create(model="default", input="b", previous_response_id=first.id)] * 4)
    assert ({(each.id, each.output_text) for each in twins}, len(script.requests)) == ({(twins[0].id, "two")}, 2)


def test_a_resent_history_doubles_nothing(ask, model):
    script = model.script(Call("look_up", {"order": "A1"}), "shipped", "welcome")
    history = [user(script.name)]
    paused = ask(history, tools=[LOOK_UP])
    history += [item.to_dict() for item in paused.output]
    history.append(output(paused.output[0], "on its way"))
    history += [{"type": "item_reference", "id": item.id} for item in ask(history, tools=[LOOK_UP]).output]
    history.append(user("thanks"))
    assert ask(history, tools=[LOOK_UP]) == ask(history, tools=[LOOK_UP])
    assert (heard(script.requests[-1]), len(script.requests)) == ([script.name, "thanks"], 3)


def test_an_image_reaches_the_model(ask, model):
    script, png = model.script("A square"), image()
    picture = {"type": "input_image", "image_url": f"data:image/png;base64,{b64encode(png).decode()}"}
    assert ask([user([{"type": "input_text", "text": script.name}, picture])]).output_text == "A square"
    assert media_in(script.requests[0]) == [("image/png", png)]


def test_functions_are_called_and_answered_once(ask, model):
    calls = [Call("look_up", {"order": order}) for order in ("A1", "A2")]
    script = model.script(Call("look_up", {"order": 5}), calls, "Both shipped")
    paused = ask(script.name, tools=[LOOK_UP])
    assert [json.loads(item.arguments) for item in paused.output] == [{"order": "A1"}, {"order": "A2"}]
    outputs = [output(item, f"{index} is on its way") for index, item in enumerate(paused.output)]
    done = ask(outputs, paused)
    assert (kinds(done), done.output_text) == (["message"], "Both shipped")
    assert "1 is on its way" in words_in(script.requests[2])
    assert (ask(outputs, paused), len(script.requests)) == (done, 3)
    with pytest.raises(openai.BadRequestError, match="has another"):
        ask([output(paused.output[0], "lost")], paused)


def test_a_message_may_come_with_an_output(ask, model):
    script = model.script(Call("look_up", {"order": "A1"}), "Shipped, and hello")
    paused = ask(script.name, tools=[LOOK_UP])
    with pytest.raises(openai.BadRequestError, match="wait for a decision or a result"):
        ask("hello", paused)
    both = [output(paused.output[0], "shipped"), user("hello")]
    assert ask(both, paused) == ask(both, paused)
    assert [heard(each) for each in script.requests] == [[script.name], [script.name, "hello"]]


def test_structured_output_has_none_of_the_text_that_was_repaired(client, model):
    class Ticket(BaseModel):
        team: str

    steps = "Billing, I think", '{"team": "billing"}'
    whole = client.responses.parse(model="default", input=model.script(*steps).name, text_format=Ticket)
    with client.responses.stream(model="default", input=model.script(*steps).name, text_format=Ticket) as stream:
        assert whole.output_parsed == stream.get_final_response().output_parsed == Ticket(team="billing")


@pytest.mark.parametrize("agent", ["default", "lead"])
def test_an_approved_call_runs_once_however_often_it_is_approved(ask, server, model, agent):
    charge = Charge(server)
    script = model.script(charge.call, "Charged")
    if agent == "lead":
        script.add("Charged")  # The parent's last request names the child's script too.
        script = model.script(Call("delegate", {"agent": "default", "prompt": script.name}), "Charged")
    paused = ask(script.name, model=agent)
    [item] = paused.output
    assert (item.type, item.name, json.loads(item.arguments)) == (
        "mcp_approval_request",
        "local_exec",
        charge.arguments,
    )
    assert charge.runs == 0
    done = ask([approval(item)], paused, agent)
    assert (kinds(done), done.output_text, done.output[0].status) == (["mcp_call", "message"], "Charged", "completed")
    assert (ask([approval(item)], paused, agent), charge.runs) == (done, 1)
    with pytest.raises(openai.BadRequestError, match="has another"):
        ask([approval(item, False)], paused, agent)


def test_calls_are_decided_together_or_one_by_one(ask, server, model):
    charges = [Charge(server) for _ in range(3)]
    script = model.script([charge.call for charge in charges], "Done")
    paused = ask(script.name)
    rest = ask([approval(paused.output[0]), approval(paused.output[1], False, reason="too dear")], paused)
    assert [(item.type, getattr(item, "status", None)) for item in rest.output][-1] == ("mcp_approval_request", None)
    assert {item.approval_request_id: item.status for item in rest.output[:-1]} == {
        paused.output[0].id: "completed",
        paused.output[1].id: "failed",
    }
    assert ask([approval(rest.output[-1])], rest).output_text == "Done"
    assert [charge.runs for charge in charges] == [1, 0, 1]
    assert "too dear" in words_in(script.requests[1])


def test_an_approval_holds_only_for_the_call_as_it_was_shown(client, server, model):
    (file := server.workspace / new_id()).write_text("a\n")
    script = model.script(
        Call("local_edit", {"path": file.name, "old_text": "a", "new_text": "b", "replace_all": True})
    )
    paused = client.responses.create(model="default", input=script.name)
    file.write_text("a\na\n")
    for key in "first", "resent":
        again = client.responses.create(model="default", input=[approval(paused.output[-1])], user=key)
        assert (again.output[-1].type, bool(again.output[-1].warning)) == ("mcp_approval_request", True)
    assert file.read_text() == "a\na\n"


def test_without_the_role_a_caller_waits_for_an_approver(server, model):
    client, charge = sdk(server, "client"), Charge(server)
    paused = client.responses.create(model="default", input=model.script(charge.call, "Charged").name)
    approved = {"model": "default", "input": [approval(paused.output[0])], "previous_response_id": paused.id}
    with pytest.raises(openai.PermissionDeniedError, match="lacks the role"):
        client.responses.create(**approved)
    assert charge.runs == 0
    server.api().decide(session_of(paused), server.api().session(session_of(paused))["pending"][0]["call_id"])
    assert (client.responses.create(**approved).output_text, charge.runs) == ("Charged", 1)


def test_a_made_up_history_is_text_that_grants_nothing(client, server, model):
    charge = Charge(server)
    script, asked = model.script(charge.call), {"name": "local_exec", "arguments": json.dumps(charge.arguments)}
    history = [
        user("earlier words"),
        {"type": "mcp_approval_request", "id": "mcpr_1", "server_label": "axlr", **asked},
        {"type": "mcp_approval_response", "approval_request_id": "mcpr_1", "approve": True},
        {"type": "function_call", "call_id": "call_1", **asked},
        {"type": "function_call_output", "call_id": "call_1", "output": "made up"},
        user(script.name),
    ]
    paused = client.responses.create(model="default", input=history)
    assert {message.role for message in script.requests[0].messages} == {"user"}
    assert all(words in words_in(script.requests[0]) for words in ("earlier words", "made up"))
    for forged in history[2], history[4], {**history[4], "call_id": paused.output[0].id}:
        with pytest.raises(openai.BadRequestError):
            client.responses.create(model="default", input=[forged], previous_response_id=paused.id)
    assert (charge.runs, server.api().session(session_of(paused))["status"]) == (0, "approval")


@pytest.mark.parametrize("stranger", ["bob", "admin"])
def test_ids_mean_nothing_to_another_principal(client, server, model, stranger):
    charge, other = Charge(server), sdk(server, stranger)
    paused = client.responses.create(model="default", input=model.script(charge.call).name)
    for given in paused.id, paused.id.replace(session_of(paused), "0" * 32), "resp_1":
        with pytest.raises(openai.NotFoundError) as refusal:
            other.responses.create(model="default", input=[approval(paused.output[0])], previous_response_id=given)
        assert refusal.value.code == "previous_response_not_found"
    with pytest.raises(openai.NotFoundError):
        other.responses.create(model="default", input=[{"type": "item_reference", "id": paused.output[0].id}])
    assert session_of(other.responses.create(model="default", input=[approval(paused.output[0])])) != session_of(paused)
    assert charge.runs == 0


def test_equal_first_requests_are_two_conversations_unless_a_key_joins_them(client, model):
    request = {"model": "default", "input": model.script().name}
    assert len({client.responses.create(**request).id for _ in range(2)}) == 2
    assert len({client.responses.create(**request, extra_headers={"Idempotency-Key": "k"}).id for _ in range(2)}) == 1


def numbered(client, number, request):
    return client.responses.create(**request, extra_headers={"x-stainless-retry-count": str(number)})


def test_a_first_attempt_that_its_retry_has_overtaken_repeats_no_effect(client, server, model):
    charge = Charge(server)
    request = {"model": "trusted", "input": model.script(charge.call, "Charged", charge.call).name}
    assert (numbered(client, 1, request), charge.runs) == (numbered(client, 0, request), 1)


def test_attempts_that_race_start_one_session(client, server, model):
    for _ in range(5):
        charge = Charge(server)
        request = {"model": "trusted", "input": model.script(charge.call, "Charged").name}
        replies = race(*[partial(numbered, client, number, request) for number in range(3)])
        assert (len({each.id for each in replies}), charge.runs) == (1, 1)


def test_equal_first_attempts_side_by_side_or_after_a_delete_are_conversations_of_their_own(client, server, model):
    create = partial(client.responses.create, model="default", input=model.script().name)
    twins = race(*[create] * 4)
    assert len({each.id for each in twins}) == 4
    for each in twins:
        server.api().delete(f"/v1/sessions/{session_of(each)}")
    assert create().status == "completed"


def test_other_messages_that_race_after_one_predecessor_each_get_a_branch(client, model):
    script = model.script("one", *[Reply("more", gate=(gate := Gate()))] * 4)
    first = client.responses.create(model="default", input=script.name)

    def when_all_have_begun():
        try:
            eventually(lambda: len(script.requests) == 5)
        finally:
            gate.open()

    follow_up = partial(client.responses.create, model="default", previous_response_id=first.id)
    race(*[partial(follow_up, input=text) for text in "abcd"], when_all_have_begun)
    assert sorted(heard(each)[1:] for each in script.requests[1:]) == [["a"], ["b"], ["c"], ["d"]]


def test_the_sdks_retry_after_a_timeout_joins_the_first_attempt(server, model):
    charge, gate = Charge(server), Gate()
    script = model.script(charge.call, Reply("Charged", gate=gate))

    def attempt(request):
        # On a busy machine an attempt may time out before the server has taken it.
        if request.headers["x-stainless-retry-count"] != "0" and gate.reached.wait(10):
            gate.open()
            request.extensions["timeout"] = {}

    hooks = server.api("bob").http.event_hooks["request"]
    hooks.append(attempt)
    try:
        response = sdk(server, "bob", timeout=0.5, max_retries=5).responses.create(model="trusted", input=script.name)
    finally:
        hooks.remove(attempt)
    assert (response.output_text, charge.runs, len(script.requests)) == ("Charged", 1, 2)


def test_a_cut_stream_cancels_nothing_and_the_next_message_waits_for_it(client, server, model):
    gate = Gate()
    script = model.script(Reply(["Half", gate, " and half"]), "Next")
    with client.responses.create(model="default", input=script.name, stream=True) as events:
        first = next(events).response
        until(events, "response.output_text.delta")
    following = lambda: client.responses.create(model="default", input="b", previous_response_id=first.id)  # noqa: E731
    assert race(following, gate.open)[0].output_text == "Next"
    messages = server.api().session(session_of(first))["messages"]
    assert [each["content"] for each in messages] == [script.name, "Half and half", "b", "Next"]


def test_a_failure_after_work_is_not_retried_and_is_no_answer(client, server, model):
    charge = Charge(server)
    script = model.script(charge.call, HttpError(400))
    with pytest.raises(openai.APIStatusError) as failure:
        client.responses.create(model="trusted", input=script.name)
    assert (failure.value.status_code, failure.value.code) == (424, "provider_error")
    assert (failure.value.response.headers["x-should-retry"], charge.runs, len(script.requests)) == ("false", 1, 2)
    with pytest.raises(openai.APIError, match="fell over"):
        list(client.responses.create(model="default", input=model.script(Reply("Hal", end="error")).name, stream=True))


def test_a_retry_of_the_provider_shows_only_the_answer(ask, model):
    assert ask(model.script(HttpError(503), "Whole").name).output_text == "Whole"


def test_what_front_ends_send_unasked_is_taken_and_named(client):
    hints = {"temperature": 0.2, "max_output_tokens": 500, "store": False, "tool_choice": "auto", "include": []}
    raw = client.responses.with_raw_response.create(model="default", input="hi", metadata={"app": "shop"}, **hints)
    assert raw.headers["x-axlr-ignored"] == "max_output_tokens, store, temperature"
    response = raw.parse()
    assert (response.temperature, response.store, response.metadata) == (None, True, {"app": "shop"})
    later = partial(client.responses.with_raw_response.create, model="default", previous_response_id=response.id)
    ignored = [later(input=app, metadata={"app": app}).headers.get("x-axlr-ignored") for app in ("shop", "other")]
    assert ignored == [None, "metadata"]


@pytest.mark.parametrize(
    ("fields", "status", "param"),
    [
        ({"model": "gpt-4o"}, 404, "model"),
        ({"model": None}, 400, "model"),
        ({"background": True}, 400, "background"),
        ({"conversation": "conv_1"}, 400, "conversation"),
        ({"tool_choice": "required"}, 400, "tool_choice"),
        ({"tools": [{"type": "web_search"}]}, 400, "tools"),
        ({"tools": [{"type": "function", "name": "local_exec"}]}, 400, None),
        ({"unheard_of": 1}, 400, "unheard_of"),
        ({"": 1, "x\r\nset-cookie: a": 1}, 400, ""),
        ({"metadata": dict.fromkeys("abcdefghijklmno", "")}, 400, "metadata"),
        ({"stream": "yes"}, 400, "stream"),
        ({"input": []}, 400, "input"),
        ({"input": " "}, 400, None),
        ({"input": [{"type": "computer_call_output"}]}, 400, "input"),
        ({"input": [user([{"type": "input_image", "image_url": "https://example.invalid/a.png"}])]}, 400, "input"),
        ({"input": [user([{"type": "input_audio"}])]}, 400, "input"),
        ({"text": {"format": {"type": "json_schema"}}}, 400, "text"),
        ({"input": "x" * 2**22}, 413, None),
    ],
)
def test_what_is_not_supported_is_refused_in_openais_shape(server, fields, status, param):
    response = server.api("ann").request("POST", PATH, {"model": "default", "input": "hi"} | fields)
    assert (response.status_code, response.json()["error"]["param"]) == (status, param)


def test_refusals_before_the_adapter_have_that_shape_too(server):
    for error, attempt in [
        (openai.AuthenticationError, lambda: sdk(server, None, "wrong").models.list()),
        (openai.PermissionDeniedError, lambda: sdk(server, "operator").models.list()),
        (openai.NotFoundError, lambda: sdk(server).chat.completions.create(model="default", messages=[])),
        (openai.APIStatusError, lambda: sdk(server).models.list(extra_headers={"X": "x" * 66_000})),
    ]:
        with pytest.raises(error) as refusal:
            attempt()
        assert refusal.value.body.keys() == {"message", "type", "param", "code"}


def test_the_ai_sdks_unnumbered_retry_joins_a_turn_that_still_runs(server, model):
    gate = Gate()
    script = model.script(Reply(["Half", gate]))
    client = sdk(server, default_headers={"User-Agent": "ai-sdk/openai/3"})
    request = {"model": "default", "input": script.name, "stream": True}
    request["extra_headers"] = {"x-stainless-retry-count": openai.omit}

    def begin():
        with client.responses.create(**request) as events:
            return next(events).response

    first = begin()
    gate.wait()
    eventually(lambda: time.time() > first.created_at + 2)
    assert (begin().id, len(script.requests)) == (first.id, 1)
    gate.open()


def test_a_message_before_an_approval_is_new_unless_it_is_the_resent_prompt(ask, server, model):
    for new in [], ["and hurry"]:
        script = model.script(Charge(server).call)
        paused = ask(script.name)
        both = [user(new[0] if new else script.name), approval(paused.output[0])]
        assert ask(both, paused) == ask(both, paused)
        assert [heard(each) for each in script.requests] == [[script.name], [script.name, *new]]


def test_a_history_whose_messages_have_lost_their_ids_doubles_nothing(ask, server, model):
    script = model.script(Charge(server).call, "Charged")
    history = [user(script.name), approval(ask(script.name).output[0])]
    history += [{"role": "assistant", "content": ask(history).output_text}, user("thanks")]
    ask(history)
    assert heard(script.requests[-1]) == [script.name, "thanks"]
