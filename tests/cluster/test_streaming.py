"""A step's deltas are appends on one node, while another follows them, edits the session or takes it over."""

from itertools import islice

import pytest

from tests.cluster.nodes import WEB, frozen, together
from tests.store.test_deltas import Dictation, rows
from tests.support.api import new_key, text_of, types_of
from tests.support.waiting import eventually


def test_another_node_follows_appends_and_puts_its_commands_between_them(cluster, model):
    worker, web = together(cluster.node(heartbeat=5), cluster.node(*WEB))
    dictation, api = Dictation(worker.api(), model, 8), web.api()
    chat = dictation.chat
    with api.stream(chat.id) as events:
        dictation.say(2)
        live = list(islice(events, 3))
        api.patch(chat.path, {"title": "renamed", "expected_revision": chat.session()["revision"]})
        dictation.say(4)
        live += islice(events, 2)
        message = api.post(f"{chat.path}/messages", {"prompt": "later", "when": "after_turn"}, key=new_key())
        api.delete(f"{chat.path}/messages/{message['message_id']}")
        dictation.say(8)
        api.cancel(chat.id)
        live += islice(events, 7)
    assert (text_of(live), live[-1]["type"]) == ("".join(dictation.words), "turn.interrupted")
    assert chat.session()["messages"][-1]["content"] == text_of(live)
    eventually(lambda: rows(web, chat).count(("deltas", 4)) == 2)
    assert api.events(chat.id) == live
    chat.assert_usable()


@pytest.mark.slow
def test_a_worker_that_was_presumed_dead_appends_nothing_more(cluster, model):
    first = cluster.node().start()
    dictation = Dictation(first.api(), model, 6)
    dictation.say(4)
    chat, second = dictation.chat, cluster.node().start()
    with frozen(first):
        dictation.gates[3].open()  # its next delta is waiting when it wakes
        journal = second.api().events(chat.id)
        eventually(lambda: ("deltas", 4) in rows(second, chat))
    assert dictation.gates[4].abandoned.wait(30)
    assert types_of(journal) == ["turn.started", "text.delta", "turn.restarted", "text.delta", "turn.completed"]
    assert chat.events() == journal
    chat.assert_usable()
