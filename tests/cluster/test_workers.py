"""Which worker gets what, and what becomes of its work when it goes."""

import signal

import pytest

from tests.cluster.nodes import WEB, WORKER, frozen, together, wait_for_log
from tests.support.api import text_of, types_of
from tests.support.chat import Chat
from tests.support.database import sql
from tests.support.effects import Charge
from tests.support.invariants import surviving
from tests.support.model import Gate, Reply
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

UNCERTAIN = {"status": "interrupted", "reason": "uncertain"}
ALLOW_MARKED = {"local_exec": {"allow": [{"field": "stdin", "literal": "allowed"}]}}


def test_a_worker_whose_claims_lapsed_commits_nothing_and_stops_its_command(cluster, model):
    web, old = together(cluster.node(*WEB), cluster.node(*WORKER))
    charge, gate, never = Charge(web, held=True), Gate(), Charge(web)
    running = Chat(web.api(), model, charge.call)
    operation = running.run_held(*running.pause(), charge)
    streaming = Chat(web.api(), model, Reply(["stale ", gate, "words"], calls=[never.call]), "fresh")
    streaming.start()
    web.api().wait_for_event(streaming.id, "text.delta")

    with frozen(old):
        new = cluster.node(*WORKER).start()
        assert web.api().follow(operation)[-1]["payload"] == UNCERTAIN
        journals = running.events(), streaming.events()
        assert text_of(surviving(journals[1])) == "fresh"
        assert charge.alive
        gate.open()
    eventually(lambda: not charge.alive)
    wait_for_log(old, "joins again")

    assert (running.events(), streaming.events()) == journals
    assert (running.call_statuses(), charge.runs, never.runs) == (["uncertain"], 1, 0)
    assert new.stop() == 0
    running.assert_usable()
    streaming.assert_usable()


def test_a_stopping_worker_hands_its_turns_over_while_it_finishes_its_call(cluster, model):
    web, old = together(cluster.node(*WEB), cluster.node(*WORKER, heartbeat=3600))
    charge, gate = Charge(web, held=True), Gate()
    running = Chat(web.api(), model, charge.call, "paid")
    operation = running.run_held(*running.pause(), charge)
    streaming = Chat(web.api(), model, Reply(["cut ", gate]), "whole")
    streaming.start()
    gate.wait()
    cluster.node(*WORKER, heartbeat=3600).start()

    old.process.send_signal(signal.SIGTERM)
    assert streaming.events()[-1]["payload"]["answer"] == "whole"
    assert old.running
    charge.release()
    assert web.api().follow(operation)[-1]["payload"]["answer"] == "paid"
    assert (running.call_statuses(), charge.runs, old.process.wait()) == (["completed"], 1, 0)
    assert cluster.count("procrastinate_workers") == 1


def test_a_local_call_runs_only_where_its_workspace_is(cluster, model):
    def node(executor, *arguments):
        tools = {"native_executor_id": executor, "permissions": ALLOW_MARKED}
        return cluster.node(*arguments, own_workspace=True, tools=tools)

    web, east, west = node("east", *WEB), node("east", *WORKER), node("west", *WORKER)
    together(web, east)
    api, asked, cancelled, direct = web.api(), Charge(east), Charge(east), Charge(east)
    chats = Chat(api, model, asked.call), Chat(api, model, cancelled.call)
    call_ids = [chat.pause()[0] for chat in chats]
    east.stop()
    west.start()

    operations = [api.decide(chat.id, call_id) for chat, call_id in zip(chats, call_ids, strict=True)]
    direct_id = api.create_call("local_exec", direct.arguments | {"stdin": "allowed"})["call_id"]
    Chat(api, model).assert_usable()
    api.cancel(chats[1].id)
    assert api.follow(operations[1])[-1]["payload"]["reason"] == "cancelled"
    assert (chats[0].call_statuses(), api.call(direct_id)["status"]) == (["running"], "running")

    # Jobs that any worker may take, as after a lapse, find their way back.
    sql(cluster.url, "DELETE FROM procrastinate_jobs")
    west.restart()
    east.start()
    assert api.follow(operations[0])[-1]["type"] == "turn.completed"
    assert api.wait_for_call(direct_id)["status"] == "completed"
    assert (asked.runs, direct.runs, cancelled.runs) == (1, 1, 0)
    assert list(west.workspace.iterdir()) == []
    chats[1].assert_usable()


def test_a_profile_limits_the_turns_that_a_node_runs_at_once(cluster, model):
    node = cluster.node("--profile=one", heartbeat=3600, workers={"one": {"runs": 1}}).start()
    gate = Gate()
    first, *others = Chat(node.api(), model, Reply(gate=gate)), *(Chat(node.api(), model) for _ in range(3))
    first.start()
    gate.wait()
    for chat in others:
        chat.start()
    assert node.api().run_tool("local_exec", Charge(node).arguments)["status"] == "completed"
    assert sql(cluster.url, "SELECT count(*) FROM procrastinate_jobs WHERE status = 'todo'") == [(3,)]
    gate.open()
    for chat in others:
        assert types_of(chat.events()) == ["turn.started", "text.delta", "turn.completed"]

    # A job that has no work keeps no place.
    sql(cluster.url, "INSERT INTO procrastinate_jobs (queue_name, task_name, queueing_lock) VALUES ('turns', '', 'x')")
    eventually(lambda: cluster.count("procrastinate_jobs") == 0)
    first.assert_usable()


def test_a_decision_on_one_node_begins_a_call_beside_those_that_run_on_another(cluster, model):
    web, _ = together(
        *(cluster.node(*role, heartbeat=3600, tools={"parallel": ["local_exec"]}) for role in (WEB, WORKER))
    )
    charges = Charge(web, held=True), Charge(web, held=True)
    chat = Chat(web.api(), model, Reply(calls=[charge.call for charge in charges]))
    for call_id, charge in zip(chat.pause(), charges, strict=True):
        operation = chat.run_held(call_id, charge)
    for charge in charges:
        charge.release()
    assert web.api().follow(operation)[-1]["type"] == "turn.completed"
    assert (chat.call_statuses(), [charge.runs for charge in charges]) == (["completed"] * 2, [1, 1])
