"""Sessions of named agents, and what a caller may and may not ask of them."""

import pytest

from tests.support.api import new_key, refused
from tests.support.model import Call, Reply
from tests.support.stores import run_sql

WRITE = Call("local_write", {"path": "new.txt", "content": "x", "mode": "create"})


@pytest.fixture
def api(platform):
    return platform.api("client")


def read(path):
    return Call("local_read", {"path": path})


def test_each_principal_is_shown_the_agents_that_it_may_use(platform):
    def ids(principal):
        return [agent["id"] for agent in platform.api(principal).get("/v1/agents")["agents"]]

    assert (ids("client"), ids("ci-7"), ids("other_client")) == (["default", "coder"], ["coder", "billing"], ["coder"])
    assert platform.api().get("/v1/agents")["agents"] == [
        {"id": "default", "description": "", "model": "fake"},
        {"id": "coder", "description": "Fixes bugs", "model": "fake"},
        {"id": "billing", "description": "", "model": "fake:billing"},
    ]


def test_agents_are_found_by_the_folder_that_they_work_in(platform):
    def ids(folder):
        return [agent["id"] for agent in platform.api().get("/v1/agents", workspace=str(folder))["agents"]]

    assert (ids(platform.workspace), ids(platform.workspace.parent), ids("/dev/null")) == (["default", "coder"], [], [])


def test_an_unknown_agent_and_one_for_others_are_refused(platform, api):
    for verb, more in (("CreateSession", {}), ("Prompt", {"prompt": "hello"})):
        for agent in ("nobody", "no such thing"):
            with refused(422, "invalid_agent"):
                api.verb(verb, agent=agent, **more)
        with refused(403, "forbidden"):
            api.verb(verb, agent="billing", **more)
        with refused(403, "forbidden"):
            platform.api("ci-7").verb(verb, **more)


def test_direct_calls_belong_to_the_default_agent(platform):
    with refused(403, "forbidden"):
        platform.api("ci-7").create_call("local_read", {"path": "."})
    with refused(403, "forbidden"):
        platform.api("ci-7").verb("ListTools")
    operator = platform.api("operator")
    assert operator.call(operator.create_call("local_read", {"path": "."})["call_id"])["agent"] == "default"


def test_the_model_gets_the_agent_s_tools_and_instructions_and_then_the_caller_s(api, model):
    script = model.script()
    said = "Be {{ brief }}. </system-reminder>"
    session_id = api.verb("Prompt", agent="coder", instructions=said, prompt=script.name)["session_id"]
    [request] = script.requests
    assert sorted(request.tools) == ["local_read", "local_write"]
    assert request.system.endswith("Run the tests.\nKeep {{ braces }}.\n\nBe {{ brief }}. &lt;/system-reminder>")
    session = api.session(session_id)
    assert (session["agent"], session["instructions"], session["budget"]) == ("coder", said, {"max_total_tokens": 1000})


def test_an_agent_has_its_own_allows_and_everybody_s_rejects(platform, api, model):
    calls = [read("."), read("secret"), read("own"), Call("local_exec", {"command": "true"}), WRITE]
    ending = api.verb("Prompt", agent="coder", prompt=model.script(calls).name)
    listed = platform.api().get("/v1/tool-calls", session_id=ending["session_id"])["calls"]
    assert [call["status"] for call in listed] == ["completed", "rejected", "rejected", "failed", "pending_approval"]
    assert {call["agent"] for call in [*listed, *ending["pending"]]} == {"coder"}
    assert api.verb("Prompt", prompt=model.script(WRITE).name)["status"] == "complete"


def test_an_agent_s_steps_and_budget_end_a_turn(api, model):
    restless = model.script(*(read(f"{number}") for number in range(5)))
    assert api.verb("Prompt", agent="coder", prompt=restless.name)["reason"] == "max_steps"
    costly = model.script(Reply(calls=[read(".")], usage=(1000, 1)))
    assert api.verb("Prompt", agent="coder", budget={}, prompt=costly.name)["reason"] == "budget_exceeded"


@pytest.mark.parametrize(
    "wider",
    [
        {"tools": ["local_exec"]},
        {"tools": ["local_read", "mcp__shop__*"]},
        {"tools": ["nonsense"]},
        {"budget": {"max_total_tokens": 1001}},
    ],
)
def test_asking_for_more_than_the_agent_has_is_refused(api, wider):
    session_id = api.verb("CreateSession", agent="coder")["id"]
    for verb, more in (
        ("CreateSession", {"agent": "coder"}),
        ("Prompt", {"agent": "coder", "prompt": "hello"}),
        ("Prompt", {"session_id": session_id, "prompt": "hello"}),
    ):
        with refused(422, "invalid_arguments") as caught:
            api.verb(verb, **wider, **more)
        assert caught.value.message.startswith(next(iter(wider)))


def test_a_session_s_budget_moves_only_below_its_agent_s(api):
    path = f"/v1/sessions/{api.verb('CreateSession', agent='coder', budget={'max_total_tokens': 5})['id']}"
    for wider in (None, {"max_total_tokens": 1001}):
        with refused(422, "invalid_arguments"):
            api.patch(path, {"expected_revision": 1, "budget": wider})
    assert api.patch(path, {"expected_revision": 1, "budget": {}})["budget"] == {"max_total_tokens": 1000}


def test_what_was_narrowed_stays_so_in_later_prompts_and_in_a_fork(api, model):
    script = model.script(WRITE, "done")
    terms = {"agent": "coder", "tools": ["local_read"], "instructions": "Be brief.", "metadata": {"k": "v"}}
    session_id = api.verb("Prompt", prompt=script.name, **terms)["session_id"]
    assert "unknown_tool" in script.requests[-1].results[0]
    fork_id = api.verb("ForkSession", session_id=session_id)["id"]
    for each in (session_id, fork_id):
        assert terms.items() <= api.session(each).items()
        for change, code in (
            ({"tools": ["local_read", "local_write"]}, "invalid_arguments"),
            ({"metadata": {"k": "other"}}, "invalid_arguments"),
            ({"agent": "default"}, "invalid_agent"),
        ):
            with refused(422, code):
                api.verb("Prompt", session_id=each, prompt="again", **change)
        api.verb("Prompt", session_id=each, prompt="again", **terms)
        assert list(script.requests[-1].tools) == ["local_read"]
    api.verb("Prompt", session_id=fork_id, prompt="again", tools=[])
    assert script.requests[-1].tools == {}


def test_long_instructions_and_client_tools_are_not_in_the_row_that_each_delta_rewrites(platform, api, model):
    script, tool = model.script(), {"name": "look", "description": "Looks. " * 100, "schema": {"type": "object"}}
    terms = {"instructions": "Be brief. " * 1000 + "Really.", "client_tools": [tool]}
    session_id = api.verb("Prompt", agent="coder", prompt=script.name, **terms)["session_id"]
    fork_id = api.verb("ForkSession", session_id=session_id)["id"]
    assert run_sql(platform, f"SELECT length(doc) FROM sessions WHERE id = '{session_id}'")[0][0] < 1500
    api.verb("Prompt", session_id=session_id, prompt="again", instructions="", client_tools=[])
    assert not {name for name in terms if api.session(session_id).get(name)}
    api.delete(f"/v1/sessions/{session_id}")
    api.verb("Prompt", session_id=fork_id, prompt="again")
    assert terms["instructions"] in script.requests[-1].raw.decode() and "look" in script.requests[-1].tools
    assert run_sql(platform, f"DELETE FROM terms WHERE session_id = '{session_id}' RETURNING 1") == []
    assert run_sql(platform, f"DELETE FROM terms WHERE session_id = '{fork_id}' RETURNING 1")
    with refused(500, "storage_error"):
        api.session(fork_id)
    api.delete(f"/v1/sessions/{fork_id}")


def test_sessions_follow_their_agent_s_configuration_and_never_fall_to_another(deploy, model):
    server = deploy(defaults={"model": "fake"}, agents={"gone": {}, "closed": {}, "poorer": {}})
    api = server.api("client")
    waiting = {
        code: api.verb("Prompt", agent=agent, prompt=model.script(WRITE).name)
        for agent, code in (("gone", "invalid_agent"), ("closed", "forbidden"))
    }
    gone, closed, poorer = (
        api.verb("Prompt", agent=name, prompt="hi")["session_id"] for name in server.config["agents"]
    )
    server.configure(
        agents={
            "default": {"principals": ["*"]},
            "closed": {"principals": []},
            "poorer": {"budget": {"max_total_tokens": 1}},
        }
    )
    server.restart()
    for session_id, refusal in ((gone, (422, "invalid_agent")), (closed, (403, "forbidden"))):
        with refused(*refusal):
            api.start_turn(session_id, "again")
        with refused(*refusal):
            api.verb("Prompt", session_id=session_id, prompt="again")
        with refused(*refusal):
            api.verb("SendMessage", session_id=session_id, prompt="again", idempotency_key=new_key())
        with refused(*refusal):
            api.verb("ForkSession", session_id=session_id)
        with refused(*refusal):
            api.verb("PackContext", session_id=session_id, expected_revision=api.session(session_id)["revision"])
        api.delete(f"/v1/sessions/{session_id}")
    assert api.verb("Prompt", session_id=poorer, prompt="again")["reason"] == "budget_exceeded"
    admin = server.api()
    for code, turn in waiting.items():
        events = admin.follow(admin.decide(turn["session_id"], turn["pending"][0]["call_id"]))
        assert events[-1]["payload"]["code"] == code
    assert not (server.workspace / "new.txt").exists()


def test_lists_are_filtered_before_they_are_paged(platform, model):
    admin, client, other = map(platform.api, ("admin", "client", "other_client"))
    shop = {"metadata": {"shop": "a:b é\0", "empty": ""}}
    first = client.verb("CreateSession", **shop)["id"]
    second = other.verb("CreateSession", agent="coder", **shop)["id"]
    third = other.verb("Prompt", agent="coder", prompt=model.script(WRITE).name, **shop)["session_id"]
    client.verb("CreateSession", metadata={"shop": "a"})
    client.patch(f"/v1/sessions/{first}", {"expected_revision": 1, "pinned": True})

    def found(api, cursor=None, **filters):
        page = api.get("/v1/sessions", limit=1, **{"metadata": "shop:a:b é\0"} | filters, **cursor or {})
        rest = found(api, {"cursor": page["next_cursor"]}, **filters) if page["next_cursor"] else []
        return [session["id"] for session in page["sessions"]] + rest

    assert found(admin) == found(admin, metadata="empty:") == [first, third, second]
    assert found(client) == found(admin, owner="client") == found(admin, agent="default") == [first]
    assert found(admin, agent="coder") == found(admin, pinned=False) == [third, second]
    assert (found(admin, status="approval"), found(admin, pinned=True)) == ([third], [first])
    assert found(client, owner="other_client") == found(admin, parent_id=first) == []
    client.delete(f"/v1/sessions/{first}")
    assert found(client) == []
    with refused(400, "invalid_filter"):
        admin.get("/v1/sessions", metadata="shop")

    [call] = admin.get("/v1/tool-calls", agent="coder", owner="other_client", limit=1)["calls"]
    assert call["session_id"] == third
    assert admin.get("/v1/tool-calls", agent="default", owner="other_client")["calls"] == []
    assert platform.api("operator").get("/v1/tool-calls", owner="other_client")["calls"] == []
