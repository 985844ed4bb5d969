"""What the first release stored opens whole. `released/record.py` made the files, with a server killed at work."""

import json
import lzma
import subprocess
import tarfile
from pathlib import Path

import pytest
from standardwebhooks import Webhook

from tests.store.released.record import AT_ONCE, AT_REST, AT_WORK, MODELS, RECEIVER_PORT, SECRET, WIRES, settings
from tests.support.api import text_of, types_of
from tests.support.clients import AXLRCTL
from tests.support.database import on_postgres, sql
from tests.support.invariants import check_agreement, payloads, surviving
from tests.support.model import Call, FakeModel
from tests.support.receiver import receiving
from tests.support.search import found, require_vectors, tool_output
from tests.support.waiting import eventually

RELEASED = Path(__file__).with_name("released")
DATABASE, OTHER_DATABASE = ("postgres", "sqlite") if on_postgres() else ("sqlite", "postgres")
FORKS = ("fork", "packed_fork")


def unpacked(name, database=DATABASE):
    return lzma.decompress((RELEASED / database / f"{name}.xz").read_bytes())


THEN = json.loads(unpacked("answers.json"))
IDS = {name: session["id"] for name, session in THEN["sessions"].items()}


def put_in_place(deployment):
    with tarfile.open(RELEASED / DATABASE / "files.tar.xz") as files:
        files.extractall(deployment.root, filter="data")
    if on_postgres():
        require_vectors()
        url = deployment.config["database_url"]
        sql(url, "DROP SCHEMA public CASCADE; CREATE SCHEMA public")  # a test database is migrated
        sql(url, unpacked("database.sql"))


def holds(now, then):
    """Everything that was answered then is answered now. There may be new fields."""
    if isinstance(then, dict):
        return isinstance(now, dict) and all(holds(now.get(name), value) for name, value in then.items())
    if isinstance(then, list):
        return isinstance(now, list) and len(now) == len(then) and all(map(holds, now, then))
    return now == then


def ctl(deployment, *words):
    ran = subprocess.run([AXLRCTL, *words, "--config", deployment.config_file, "--json"], capture_output=True)
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout)


@pytest.fixture(scope="module")
def own_model():
    with FakeModel() as model:
        yield model


@pytest.fixture(scope="module")
def scripts(own_model):
    return {name: own_model.script(name=model_name) for name, model_name in MODELS.items()}


@pytest.fixture(scope="module")
def receiver():
    with receiving(port=RECEIVER_PORT) as receiver:
        yield receiver


@pytest.fixture(scope="module")
def upgraded(deploy_for_module, own_model, scripts, receiver):
    config = settings(own_model)
    config["tools"]["permissions"]["local_exec"] = {"allow": [{"field": "command", "literal": "true"}]}
    deployment = deploy_for_module(start=False, **config)
    put_in_place(deployment)
    return deployment.start()


def test_sessions_calls_and_the_audit_log_read_as_they_did(upgraded):
    api = upgraded.api()
    for name in (*AT_REST, *FORKS):
        assert holds(api.session(IDS[name]), THEN["sessions"][name]), name
    for call in THEN["calls"]:
        assert call["status"] in ("approved", "running") or holds(api.call(call["call_id"]), call), call
    assert len(api.get("/v1/tool-calls", limit=100)["calls"]) == len(THEN["calls"])
    assert {session["id"] for session in api.get("/v1/sessions")["sessions"]} == set(IDS.values())
    assert api.get("/v1/audit", limit=1000)["records"][: len(THEN["audit"])] == THEN["audit"]
    assert api.get("/v1/me")["about"] == "a keeper"


def test_events_replay_as_they_did_from_any_cursor(upgraded):
    api = upgraded.api()
    for name, before in THEN["events"].items():
        events = api.events(IDS[name])
        assert (events[: len(before)] if name in AT_WORK else events) == before, name
    before = THEN["events"]["paced"]
    assert len(payloads(before, "text.delta")) > 100
    for after in range(1, len(before), 17):
        assert api.events(IDS["paced"], after) == before[after:]
        page = api.verb("StreamEvents", session_id=IDS["paced"], after=after, max_events=5)
        assert page["events"] == before[after : after + 5]


def test_the_search_index_serves_and_nothing_is_embedded_again(upgraded, own_model):
    api = upgraded.api()
    assert (IDS["complete"], 1) in found(api, "lighthouse")
    assert IDS["paced"] in dict(found(upgraded.api("client"), "quoted"))
    assert holds(api.get("/v1/rag"), THEN["workspace_index"])
    assert tool_output(api, "workspace_search", query="harbour")["hits"][0]["path"] == "note"
    embedded = "".join(text for request in own_model.embedding_requests for text in request["input"])
    assert "keeper" not in embedded
    assert '"quoted"' not in embedded


def test_the_ledger_begins_with_what_the_sessions_had_spent(upgraded):
    rows = {row["key"]: row["usage"] for row in upgraded.api().get("/v1/usage", group_by="model")["rows"]}
    for name in ("complete", "paced", "waiting", "uncertain"):
        assert rows[MODELS[name]] == THEN["sessions"][name]["usage"], name


def test_each_key_still_gives_its_first_reply(upgraded):
    for sent in THEN["keyed"]:
        assert holds(upgraded.api().post(sent["path"], sent["body"], key=sent["key"]), sent["reply"]), sent


def test_the_webhooks_that_were_not_delivered_arrive(upgraded, receiver):
    def announced():
        notices = [Webhook(SECRET).verify(body, headers) for headers, body in receiver.posts]
        return {call_id for notice in notices for call_id in notice["data"]["call_ids"]}

    asked = {record["call_id"] for record in THEN["audit"]} & {
        call["call_id"] for call in THEN["calls"] if call["tool"] not in ("local_read", "nope")
    }
    assert len(asked) > 10
    eventually(lambda: asked <= announced())


def test_the_work_that_was_under_way_goes_on(upgraded):
    api = upgraded.api()
    since = {name: api.events(IDS[name], after=len(THEN["events"][name])) for name in AT_WORK}
    assert payloads(since["streaming"], "turn.restarted") == [{"discard_after": 1}]
    assert {name: types_of(events)[-1] for name, events in since.items()} == {
        "streaming": "turn.completed",
        "packing": "context.packed",
        "running": "turn.interrupted",
        "queued": "turn.completed",
    }
    assert [payload["status"] for payload in payloads(since["running"], "tool.completed")] == ["uncertain"]
    assert api.wait_for_call(THEN["direct"]["running-0"])["status"] == "uncertain"
    assert api.wait_for_call(THEN["direct"]["queued"])["status"] == "completed"
    assert [file.read_text().count("\n") for file in upgraded.workspace.glob("charge-*")] == [1] * (AT_ONCE + 2)


def test_waiting_calls_run_once_and_reasoning_goes_back_to_its_provider(upgraded, scripts):
    api = upgraded.api()
    for name in ("waiting", *WIRES):
        for call in api.session(IDS[name])["pending"]:
            events = api.follow(api.decide(IDS[name], call["call_id"]))
            assert api.call(call["call_id"])["status"] == "completed", events
        assert types_of(events)[-1] == "turn.completed"
    for name in WIRES:
        assert "it is due" in [message.reasoning for message in scripts[name].requests[-1].messages]
    api.decide_call(THEN["direct"]["waiting"])
    assert api.wait_for_call(THEN["direct"]["waiting"])["status"] == "completed"
    for name in ("waiting", "written", "edited", *WIRES, "direct-waiting", "direct-queued", "direct-completed"):
        assert (upgraded.workspace / name).read_text() == "paid\n", name


def test_rules_stay_suspended_after_an_uncertain_call_and_every_session_goes_on(upgraded, scripts):
    api = upgraded.api()
    for name, ending in {
        "uncertain": "approval.required",
        "running": "approval.required",
        "idle": "turn.completed",
    }.items():
        scripts[name].add(Call("local_exec", {"program": "true"}))
        assert types_of(api.prompt(IDS[name], "again"))[-1] == ending, name
    for name in sorted(IDS.keys() - {"uncertain", "running", "waiting", *WIRES}):
        assert types_of(api.prompt(IDS[name], f"more of {name}"))[-1] == "turn.completed", name
        if name not in FORKS:
            check_agreement(api.session(IDS[name]), api.events(IDS[name]))
    sent = {request.messages[-1].text: request.raw.decode() for request in scripts["complete"].requests}
    assert "after the clear" in sent["more of complete"]
    assert "lighthouse" not in sent["more of complete"]
    assert "SUMMARY" in sent["more of packed_fork"]


def test_its_audit_export_verifies_and_the_chain_goes_on_from_it(upgraded, tmp_path):
    (tmp_path / "audit.jsonl").write_bytes(unpacked("audit.jsonl"))
    exported = subprocess.check_output([AXLRCTL, "audit", "verify", tmp_path / "audit.jsonl", "--json"])
    ctl(upgraded, "audit", "verify", "--head", "{position}:{hash}".format(**json.loads(exported)["head"]))


@pytest.mark.parametrize(
    ("database", "backed_up_by"),
    [
        (DATABASE, "that release"),
        pytest.param(OTHER_DATABASE, "that release", marks=pytest.mark.slow),
        (DATABASE, "this one"),
    ],
)
def test_a_backup_of_it_is_restored(deploy, own_model, scripts, tmp_path, database, backed_up_by):
    then = json.loads(unpacked("answers.json", database))
    backup, target = RELEASED / database / "backup.gz", deploy(start=False, **settings(own_model) | {"webhooks": None})
    if backed_up_by == "this one":
        put_in_place(target)
        backup = tmp_path / "backup"
        assert ctl(target, "state", "backup", backup)["format"] == "0003"
    ctl(target, "state", "restore", backup, "--replace")
    api = target.start().api()
    now = {name: api.session(session["id"]) for name, session in then["sessions"].items()}
    for name, session in then["sessions"].items():
        assert holds(now[name]["messages"][: len(session["messages"])], session["messages"]), name
        assert api.events(session["id"])[: len(then["events"][name])] == then["events"][name], name
    assert now["streaming"]["messages"][-1]["content"] == text_of(surviving(then["events"]["streaming"]))
    assert all(call["warning"] for call in now["waiting"]["pending"])
    assert api.call(then["direct"]["queued"])["status"] == "pending_approval"
    assert api.call(then["direct"]["running-0"])["status"] == "uncertain"
    assert types_of(api.prompt(now["paced"]["id"], "more"))[-1] == "turn.completed"
