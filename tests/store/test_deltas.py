"""Deltas are appended while a step streams, and bundled when it is over. Neither shows in a stream."""

import signal
import time
from functools import partial
from itertools import islice

import pytest

from axlr.core.session import Session
from axlr.store.database import Database, StorageError
from tests.faults.test_damage import state
from tests.support.api import SSE, new_key, refused, text_of, types_of
from tests.support.chat import Chat
from tests.support.model import Gate, Reply
from tests.support.stores import run_sql
from tests.support.waiting import eventually


class Dictation:
    """An answer whose words each come only after the one before is stored, so that each is an event."""

    def __init__(self, api, model, count):
        self.words, self.gates = [f'w"{number}\n' for number in range(count)], [Gate() for _ in range(count)]
        parts = [part for pair in zip(self.words, self.gates, strict=True) for part in pair]
        self.chat, self._said = Chat(api, model, Reply(parts)), 0
        self._operation = self.chat.start()

    def so_far(self):
        return self.chat.api.verb("StreamEvents", session_id=self.chat.id, wait_ms=0)["events"]

    def say(self, count):
        """Until `count` words are stored."""
        while self._said < count:
            if self._said:
                self.gates[self._said - 1].open()
            self._said += 1
            eventually(lambda: text_of(self.so_far()) == "".join(self.words[: self._said]))

    def finish(self):
        self.say(len(self.words))
        self.gates[-1].open()
        return self.chat.api.follow(self._operation)


def rows(server, chat):
    return run_sql(server, f"SELECT type, span FROM events WHERE session_id = '{chat.id}' ORDER BY sequence")


def frames(lines):
    return (line for line in lines if line.startswith("data:"))


def test_a_delta_leaves_the_sessions_row_alone_and_every_reader_counts_it(server, api, model):
    dictation = Dictation(api, model, 4)
    chat, version = dictation.chat, f"SELECT version FROM sessions WHERE id = '{dictation.chat.id}'"
    dictation.say(1)
    before = run_sql(server, version)
    dictation.say(4)
    assert run_sql(server, version) == before
    listed = next(one for one in api.get("/v1/sessions", status="streaming")["sessions"] if one["id"] == chat.id)
    assert listed["last_sequence"] == chat.session()["last_sequence"] == dictation.so_far()[-1]["sequence"] == 5
    assert dictation.finish()[-1]["payload"]["answer"] == "".join(dictation.words)


def test_a_bundled_answer_replays_as_it_was_streamed_from_any_place(server, api, model):
    dictation = Dictation(api, model, 9)
    chat = dictation.chat
    path = f"{server.url}{chat.path}/events"
    with api.http.stream("GET", path, headers=SSE) as response:
        dictation.say(4)
        message = api.post(f"{chat.path}/messages", {"prompt": "later", "when": "after_turn"}, key=new_key())
        api.delete(f"{chat.path}/messages/{message['message_id']}")
        count = dictation.finish()[-1]["sequence"]
        live = list(islice(frames(response.iter_lines()), count))
    between = [("input.queued", None), ("input.withdrawn", None)]
    bundled = [("turn.started", None), ("deltas", 4), *between, ("deltas", 5), ("turn.completed", None)]
    eventually(lambda: rows(server, chat) == bundled)

    for after in range(count):
        replay = api.http.get(path, params={"follow": "false", "after": after}, headers=SSE).text
        assert list(frames(replay.splitlines())) == live[after:]
        page = api.verb("StreamEvents", session_id=chat.id, after=after, max_events=2)["events"]
        assert [event["sequence"] for event in page] == list(range(after + 1, count + 1))[:2]
    chat.assert_usable()


def test_a_damaged_bundle_is_named_and_a_deleted_one_is_gone(deploy, model):
    server = deploy()
    api = server.api()
    (dictation := Dictation(api, model, 4)).finish()
    chat = dictation.chat
    eventually(lambda: ("deltas", 4) in rows(server, chat))
    assert state(server, "check")[1]["damaged"] == []

    run_sql(server, "UPDATE events SET doc = substr(doc, 1, 40) WHERE type = 'deltas'")
    [fault] = state(server, "check")[1]["damaged"]
    assert fault.startswith(f"event 5 of session {chat.id} is damaged")
    with refused(500, "storage_error"):
        api.verb("StreamEvents", session_id=chat.id, after=2)
    assert types_of(chat.events(after=5)) == ["turn.completed"]
    api.delete(chat.path)
    eventually(lambda: rows(server, chat) == [])


@pytest.mark.sqlite
def test_an_erasure_leaves_nothing_of_a_bundle(deploy, model):
    server = deploy()
    (dictation := Dictation(server.api("client"), model, 4)).finish()
    [(bundle,)] = eventually(lambda: run_sql(server, "SELECT doc FROM events WHERE type = 'deltas'"))

    def holders():
        return [path for path in server.state_dir.glob("axlr.db*") if bundle[-32:] in path.read_bytes()]

    assert holders()
    assert server.api().post("/v1/erasures", {"principal_id": "client"})["complete"]
    assert (holders(), rows(server, dictation.chat)) == ([], [])


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_the_time_spent_streaming_counts_after_a_restart(deploy, model, how):
    server = deploy()
    dictation = Dictation(server.api(), model, 2)
    dictation.say(1)
    time.sleep(0.5)  # the time that must count
    dictation.say(2)
    server.stop(how)
    server.configure(runs={"timeout_seconds": 0.5})
    server.start()
    assert dictation.chat.events()[-1]["payload"].get("code") == "timeout"
    assert len(dictation.chat.script.requests) == 1


def break_appends():
    Session.append_deltas = lambda *_: 1 / 0


def test_an_append_that_breaks_fails_its_turn_and_frees_the_session(deploy, model):
    server = deploy(start=False)
    server.prepare = break_appends
    dictation = Dictation(server.start().api(), model, 2)
    dictation.say(1)
    dictation.gates[0].open()
    assert dictation.chat.events()[-1]["payload"]["code"] == "internal_error"
    dictation.chat.assert_usable()


def fail_the_second_append(stored):
    """In the server's process. The commit's reply is lost, whether or not it was `stored`."""
    construct, appends = Database.__init__, []

    def construct_failing(database, *arguments):
        construct(database, *arguments)
        transact = database._transact

        async def transact_or_fail(submissions):
            found = [writes for writes in submissions if writes and "number" in writes[0].parameters]
            appends.extend(found)
            fails = found and len(appends) == 2
            if stored or not fails:
                await transact(submissions)
            if fails:
                raise StorageError("the connection was lost")

        database._transact = transact_or_fail

    Database.__init__ = construct_failing


@pytest.mark.parametrize("stored", [True, False])
def test_a_delta_whose_commit_is_not_heard_from_is_stored_once(deploy, model, stored):
    server = deploy(start=False)
    server.prepare = partial(fail_the_second_append, stored)
    server.start()
    dictation = Dictation(server.api(), model, 5)
    events = dictation.finish()
    assert [event["payload"]["text"] for event in events if event["type"] == "text.delta"] == dictation.words
    dictation.chat.assert_usable()
