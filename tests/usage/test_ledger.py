"""The ledger counts each model request once, and keeps it when its session has gone."""

import asyncio
import csv
import random
from datetime import UTC, date, datetime, timedelta

import httpx2
import pytest

from axlr.config import load_config
from axlr.store import ledger
from axlr.store.connect import database_for
from axlr.store.database import ConflictError
from tests.cluster.proxy import Proxy
from tests.support.api import refused
from tests.support.chat import Chat
from tests.support.deployment import ROLES
from tests.support.model import Call, Gate, Reply
from tests.support.stores import run_sql
from tests.support.waiting import eventually


def usage(api, group_by="principal", **filters):
    return {row["key"]: row["usage"] for row in api.get("/v1/usage", group_by=group_by, **filters)["rows"]}


def test_every_kind_of_request_is_counted_under_its_own_keys_and_outlives_its_session(deploy, model, ctl):
    script, titles = model.script(then="ok"), model.script(then="A title")
    price = {"pricing_usd_per_1m": {"input": 1000, "output": 2000}}
    models = [
        {"id": "=main", "provider": "fake", "provider_model_id": script.name} | price,
        {"id": "small", "provider": "fake", "provider_model_id": titles.name},
    ]
    agents = {"lead": {"delegates": ["aide"], "tools": {"permissions": {"delegate": {"allow": True}}}}, "aide": {}}
    server = deploy(models=models, agents=agents, defaults={"model": "=main", "title_model": "small"})
    api, admin = server.api("client"), server.api()
    lead = api.new_session("=main", agent="lead")
    script.add(Call("delegate", {"agent": "aide", "prompt": "help"}), "helped", "done " * 500)
    api.prompt(lead, "go " * 500)
    eventually(lambda: api.session(lead).get("title"))
    script.add(Reply("cut short", end="length"), "A summary.")
    assert api.prompt(lead, "more")[-1]["type"] == "operation.failed"
    api.follow(api.post(f"/v1/sessions/{lead}/pack", {"expected_revision": api.session(lead)["revision"]}))
    api.post(f"/v1/sessions/{lead}/forks", {})
    api.delete(f"/v1/sessions/{lead}")

    asked = len(script.requests)
    assert asked == 5
    eventually(lambda: usage(api, "model")["small"]["requests"] == len(titles.requests))
    by_model = usage(api, "model")
    main = by_model["=main"]
    assert (main["requests"], main["input_tokens"], main["output_tokens"], main["cost_usd"]) == (5, 50, 25, 0.1)
    assert by_model["small"]["cost_usd"] is None
    total = usage(api)["client"]
    assert total["requests"] == sum(each["requests"] for each in usage(api, "agent").values())
    assert usage(api, "agent").keys() == {"lead", "aide"}
    eventually(lambda: not run_sql(server, "SELECT id FROM charges"))
    assert usage(api) == usage(admin) == {"client": total}
    assert usage(server.api("other_client")) == usage(server.api("other_client"), "model") == {}

    [(day, of_the_day)] = usage(admin, "day").items()
    next_day = (date.fromisoformat(day) + timedelta(1)).isoformat()
    assert usage(admin, after=day, before=next_day) == {"client": of_the_day}
    assert usage(admin, after=next_day) == usage(admin, before=f"{day}T00:00:00Z") == {}
    widened = admin.get("/v1/usage", after=f"{day}T12:00:00Z", before=f"{day}T14:00:00+01:00")
    assert (widened["after"], widened["before"], len(widened["rows"])) == (day, next_day, 1)
    for bad in ({"after": "2027-02-30"}, {"after": next_day, "before": day}, {"before": "9999-12-31T01:00:00Z"}):
        with refused(422, "invalid_arguments"):
            usage(admin, **bad)
    first = admin.get("/v1/usage", group_by="model", limit=1)
    assert list(usage(admin, "model", cursor=first["next_cursor"])) == ["small"]
    with refused(400, "invalid_cursor"):
        usage(admin, "day", cursor=first["next_cursor"])

    metrics = httpx2.get(f"http://{server.probe_address}/metrics", trust_env=False).text
    [cost] = [line.split()[1] for line in metrics.splitlines() if line.startswith("axlr_cost_usd_total")]
    assert float(cost) == pytest.approx(0.1)
    ran = ctl("usage", "--by", "model", "--csv", on=server)
    rows = [(row["model"], row["cost_usd"]) for row in csv.DictReader(ran.out.splitlines())]
    assert rows == [("'=main", "0.100000000"), ("small", "")]
    assert "had no price" in ran.err
    assert ctl("usage", on=server).out.split()[-1] == "0.1000"


def test_a_title_is_counted_though_its_session_went_while_it_was_asked_for(deploy, model):
    gate = Gate()
    titles = model.script(Reply("A title", gate=gate))
    api = deploy(defaults={"title_model": titles.name}, roles={"admin": ROLES["admin"]}).api()
    chat = Chat(api, model)
    chat.prompt()
    gate.wait()
    api.delete(chat.path)
    gate.open()
    eventually(lambda: usage(api, "model").get(titles.name))


def test_neither_a_step_nor_a_roll_up_is_counted_again_when_its_commits_answer_is_lost(cluster, model):
    proxy = Proxy(cluster.url)
    try:
        api = cluster.node(database_url=proxy.url).start().api()
        chat = Chat(api, model)
        for count, marker in enumerate((b"turn.completed", b"\0\0\0\3all"), 1):
            proxy.lose_the_answer(marker)
            chat.prompt()
            assert proxy.sprung.wait(30)
            eventually(lambda: not cluster.count("charges"))
            assert usage(api)["admin"]["requests"] == count
    finally:
        proxy.close()


@pytest.mark.anyio
async def test_totals_match_the_charges_for_any_period_and_page_before_and_after_a_roll_up(deploy):
    server, pick = deploy(start=False), random.Random(1)
    server.state_dir.mkdir(exist_ok=True)
    database, today = database_for(load_config(server.config_file)), datetime.now(UTC).toordinal()
    charges = [(today - pick.randrange(200), f"p{pick.randrange(9)}") for _ in range(2 * ledger.BATCH + 50)]
    await database.open()
    try:
        one = ledger.charge("", "agent", "model", ledger.Usage(1))
        rows = [one.parameters | {"day": day, "principal": who} for day, who in charges]
        await database.commit([ledger.Write(one.statement, row) for row in rows])
        for _ in range(4):
            for _ in range(15):
                days = range(*sorted(today - pick.randrange(-20, 220) for _ in range(2)))
                expected = [who for day, who in charges if day in days]
                found, after = [], ""
                while page := await ledger.totals(database, "principal", None, days, after, 4):
                    found, after = found + [(total.key, total.usage.requests) for total in page], page[-1].key
                assert found == [(who, expected.count(who)) for who in sorted(set(expected))]
            racing = await asyncio.gather(ledger.roll_up(database), ledger.roll_up(database), return_exceptions=True)
            assert all(isinstance(outcome, bool | ConflictError) for outcome in racing)
        assert not run_sql(server, "SELECT id FROM charges")
    finally:
        await database.close()
