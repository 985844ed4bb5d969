"""Limits on a principal's requests and spend."""

from datetime import date
from functools import partial

import pytest

from axlr.config import ConfigError, load_config
from axlr.runner.limits import period_of
from tests.cluster.nodes import together
from tests.support.api import new_key, refused, text_of
from tests.support.chat import Chat
from tests.support.model import Call, Gate, Reply
from tests.support.stores import run_sql
from tests.support.waiting import eventually, race
from tests.transports.clients import TRANSPORTS, Clients, code_of

READS = {"permissions": {"local_read": {"allow": True}}}


def test_past_its_rate_a_principal_is_refused_on_every_transport_and_nobody_else_is(deploy):
    server = deploy(limits={"requests_per_minute": 1}, grpc_listen="127.0.0.1:0")
    with Clients(server) as clients:
        assert clients.grpc("GetInfo", {})["status_code"] == 200
        for transport in TRANSPORTS:
            envelope = getattr(clients, transport)("GetInfo", {})
            assert code_of(envelope) == (429, "too_many_requests")
            assert 1 < envelope["body"]["error"]["retry_after_seconds"] <= 60
    for method, path, body in (("GET", "/v1/sessions", None), ("POST", "/v1/operations/GetInfo", {})):
        assert 1 < int(server.api().request(method, path, body).headers["Retry-After"]) <= 60
    assert server.api("client").get("/v1/info")


def test_past_its_spend_a_turn_is_interrupted_and_no_model_work_begins(deploy, model):
    server = deploy(limits={"spend": {"max_total_tokens": 30}}, tools=READS)
    api = server.api("client")
    chat, key = Chat(api, model, then=Call("local_read", {"path": "a"})), new_key()
    operation = chat.start(revision=1, key=key)
    assert api.follow(operation)[-1]["payload"]["reason"] == "budget_exceeded"
    assert len(chat.script.requests) == 2
    assert chat.start(revision=1, key=key) == operation
    revision = {"expected_revision": chat.session()["revision"]}
    for path, body in (
        (f"{chat.path}/turns", revision | {"prompt": "more"}),
        (f"{chat.path}/messages", {"prompt": "more"}),
        (f"{chat.path}/pack", revision),
        ("/v1/prompt", {"prompt": "more", "model": "demo"}),
    ):
        response = api.request("POST", path, body, key=new_key())
        error = response.json()["error"]
        assert (response.status_code, error["code"]) == (429, "budget_exceeded")
        assert int(response.headers["Retry-After"]) == error["retry_after_seconds"] <= 86400
    api.delete(chat.path)
    server.restart()
    with refused(429, "budget_exceeded"):
        Chat(api, model).start()
    assert Chat(server.api("other_client"), model).prompt()[-1]["type"] == "turn.completed"


@pytest.mark.parametrize("limit", [{"max_total_tokens": 15_000}, {"max_cost_usd": 15}])
def test_a_request_that_reports_no_usage_uses_up_spend_and_shows_none(deploy, model, limit):
    script, text = model.script(), "word " * 16_000  # about 20,000 tokens, and as many tenths of a cent
    price = {"pricing_usd_per_1m": {"input": 1000, "output": 1000}}
    models = [{"id": "main", "provider": "fake", "provider_model_id": script.name} | price]
    gates = {"early": Gate(), "late": Gate()}
    ways = {
        "early": (text, Reply([gates["early"]])),
        "late": ("go", Reply([text, gates["late"]])),
        "silent": ("go", Reply(text, usage=None)),
        "broken": ("go", Reply(text, usage=None, end="cut")),
    }
    roles = {name: ["session_client"] for name in ways}
    server = deploy(models=models, roles=roles, limits={"spend": limit})

    def has_streamed(api, session):
        return text_of(api.verb("StreamEvents", session_id=session, after=0)["events"]) == text

    for name, (prompt, reply) in ways.items():
        api = server.api(name)
        script.add(reply)
        session = api.new_session("main")
        operation = api.start_turn(session, prompt)
        if name in gates:
            gates[name].wait()
            if name == "late":
                eventually(partial(has_streamed, api, session))
            api.cancel(session)
        assert "estimated" not in repr((api.follow(operation), api.session(session), api.get("/v1/usage")))
        [row] = api.get("/v1/usage")["rows"]
        usage = row["usage"]
        assert (usage["unmetered_requests"], usage["output_tokens"], usage["cost_usd"]) == (1, 0, None), name
        if name == "broken":
            eventually(lambda: not run_sql(server, "SELECT id FROM charges"))
        with refused(429, "budget_exceeded") as caught:
            api.start_turn(session, "again")
        assert "an estimate of 2" in caught.value.message


def test_a_request_that_reports_no_usage_uses_up_a_sessions_budget(deploy, model):
    chat = Chat(deploy().api(), model, Reply("word " * 16_000, usage=None), "more", budget={"max_total_tokens": 15_000})
    assert chat.prompt()[-1]["type"] == "turn.completed"
    assert chat.prompt()[-1]["payload"]["reason"] == "budget_exceeded"
    assert len(chat.script.requests) == 1


def test_rate_spend_and_retention_change_with_a_reload(deploy, model):
    server = deploy()
    api = server.api("client")
    chat = Chat(api, model)

    def reload(**settings):
        server.configure(**settings)
        return server.api().post("/v1/config/reload")["nodes"][0]["changed"]

    chat.prompt()
    assert reload(limits={"spend": {"max_total_tokens": 15}}) == ["limits"]
    with refused(429, "budget_exceeded"):
        chat.start()
    reload(limits={"spend": {"max_total_tokens": 16}})
    assert chat.prompt()[-1]["type"] == "turn.completed"
    reload(limits={"requests_per_minute": 1})
    assert [api.request("GET", "/v1/info").status_code for _ in range(2)] == [200, 429]
    reload(limits={"requests_per_minute": 60_000})
    eventually(lambda: api.request("GET", "/v1/info").status_code == 200)
    assert reload(limits=None, retention={"sessions_days": 1e-6}) == ["limits", "retention"]
    eventually(lambda: not api.get("/v1/sessions")["sessions"])


def test_a_spend_with_no_limit_in_it_is_a_fault(deploy):
    with pytest.raises(ConfigError, match=r"limits\.spend: needs max_total_tokens or max_cost_usd"):
        load_config(deploy(start=False, limits={"spend": {"period": "day"}}).config_file)


def test_a_model_without_a_price_does_not_run_under_a_limit_on_cost(deploy, model):
    script = model.script(Call("local_read", {"path": "a"}), then="ok")
    entry = {"provider": "fake", "provider_model_id": script.name}
    models = [entry | {"id": "unpriced"}, entry | {"id": "priced", "pricing_usd_per_1m": {"input": 1e5, "output": 0}}]
    server = deploy(models=models)
    api = server.api()
    session = api.new_session("unpriced")
    [call] = api.prompt(session, "go")[-1]["payload"]["pending"]
    server.configure(limits={"spend": {"period": "month", "max_cost_usd": 1}})
    server.restart()
    assert api.follow(api.decide(session, call["call_id"]))[-1]["payload"]["code"] == "invalid_model"
    with refused(422, "invalid_model") as caught:
        api.start_turn(session, "go")
    assert "pricing_usd_per_1m" in caught.value.message
    session = api.new_session("priced")
    api.prompt(session, "a dollar")
    with refused(429, "budget_exceeded"):
        api.start_turn(session, "another")
    assert len(script.requests) == 2


def test_end_users_count_against_their_gateway(deploy, model):
    roles = {name: ["gateway", "session_client"] for name in ("shop", "bank")}
    server = deploy(roles=roles, limits={"requests_per_minute": 3, "spend": {"max_total_tokens": 30}})

    def send(gateway, user, method, path, body=None):
        headers = {"X-On-Behalf-Of": user} if user else {}
        response = server.api(gateway).request(method, path, body, key=new_key(), headers=headers)
        return response.json()["error"]["message"] if response.is_error else "ok"

    assert [send("shop", user, "GET", "/v1/info") for user in ("ann", "bob", None)] == ["ok"] * 3
    assert send("shop", "cat", "GET", "/v1/info").startswith("shop is past")
    prompt = "POST", "/v1/prompt", {"prompt": "go", "model": model.script(then="ok").name}
    assert send("bank", "a/b", *prompt) == "ok"
    eventually(lambda: not run_sql(server, "SELECT id FROM charges"))
    assert send("bank", "bob", *prompt) == "ok"
    assert send("bank", "cat", *prompt).startswith("bank has reached")


def test_both_limits_hold_across_nodes(cluster, model):
    limits = {"requests_per_minute": 2, "spend": {"max_total_tokens": 1}}
    nodes = together(cluster.node(limits=limits), cluster.node(limits=limits))
    apis = [node.api() for node in nodes] * 3
    statuses = race(*(lambda api=api: api.request("GET", "/v1/info").status_code for api in apis))
    assert sorted(statuses) == [200, 200, 429, 429, 429, 429]
    nodes[0].api("client").verb("Prompt", prompt="go", model=model.script("ok").name)
    with refused(429, "budget_exceeded"):
        nodes[1].api("client").verb("Prompt", prompt="go", model="demo")


@pytest.mark.parametrize(
    ("day", "period", "first", "end"),
    [
        ("2027-01-31", "day", "2027-01-31", "2027-02-01"),
        ("2027-01-03", "week", "2026-12-28", "2027-01-04"),
        ("2028-02-29", "month", "2028-02-01", "2028-03-01"),
        ("2027-12-31", "month", "2027-12-01", "2028-01-01"),
    ],
)
def test_a_period_follows_the_calendar(day, period, first, end):
    days = period_of(date.fromisoformat(day), period)
    assert (str(date.fromordinal(days.start)), str(date.fromordinal(days.stop))) == (first, end)
