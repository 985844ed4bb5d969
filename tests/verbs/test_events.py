"""The journal, as server-sent events and through the StreamEvents verb."""

from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import pytest

from tests.support.api import ENDINGS, SSE, refused, text_of, types_of
from tests.support.chat import Chat
from tests.support.effects import Charge
from tests.support.model import Call, Gate, Reply


def until_ending(events):
    taken = []
    while not taken or taken[-1]["type"] not in ENDINGS:
        taken.append(next(events))
    return taken


@pytest.fixture
def finished(new_chat):
    """A session with two finished turns, and its journal."""
    chat = new_chat()
    chat.prompt()
    chat.prompt()
    return chat, chat.events()


def test_text_reaches_the_client_while_the_model_is_still_writing(api, new_chat):
    gate = Gate()
    chat = new_chat(Reply(["early", gate, " late"]))
    with api.stream(chat.id) as events:
        chat.start()
        assert [event["type"] for event in islice(events, 2)] == ["turn.started", "text.delta"]
        gate.open()
        assert text_of(until_ending(events)) == " late"


def test_one_stream_spans_turns_and_its_replay_is_identical(api, server, new_chat):
    chat = new_chat("one", Reply("two", reasoning="why", calls=[Charge(server).call]), "three")
    with api.stream(chat.id) as events:
        chat.start()
        live = until_ending(events)
        chat.start(revision=live[-1]["revision"])
        live += until_ending(events)
        api.decide(chat.id, live[-1]["payload"]["pending"][0]["call_id"], revision=live[-1]["revision"])
        live += until_ending(events)

    assert live == chat.events() == api.verb("StreamEvents", session_id=chat.id)["events"]
    assert [event["sequence"] for event in live] == list(range(1, len(live) + 1))


def test_every_follower_gets_the_same_events(api, new_chat):
    chat = new_chat()
    with api.stream(chat.id) as first, api.stream(chat.id) as second:
        events = chat.prompt()
        assert until_ending(first) == until_ending(second) == events


def test_disconnecting_after_every_event_of_a_live_turn_loses_and_repeats_nothing(api, server, new_chat):
    gates = [Gate() for _ in range(4)]
    deltas = [part for number, gate in enumerate(gates) for part in (f"part {number} ", gate)]
    chat = new_chat(Reply(deltas, calls=[Charge(server).call]), "done")
    chat.start()

    joined = []
    while not joined or joined[-1]["type"] != "turn.completed":
        with api.stream(chat.id, headers={"Last-Event-ID": str(len(joined))}) as events:
            joined.append(event := next(events))
        if event["type"] == "text.delta" and gates:
            gates.pop(0).open()
        elif event["type"] == "approval.required":
            api.decide(chat.id, event["payload"]["pending"][0]["call_id"], revision=event["revision"])
    assert joined == chat.events()
    assert text_of(joined) == "part 0 part 1 part 2 part 3 done"
    chat.assert_usable()


def test_a_stream_resumes_after_any_sequence(finished):
    chat, journal = finished
    for after in range(len(journal) + 1):
        assert chat.events(after) == journal[after:]


def test_the_query_wins_over_last_event_id(api, finished):
    chat, journal = finished
    for after in (0, 4):
        with api.stream(chat.id, headers={"Last-Event-ID": "2"}, after=after, follow="false") as events:
            assert list(events) == journal[after:]


def test_a_cursor_ahead_of_the_journal_is_refused(api, finished):
    chat, journal = finished
    for ahead in (len(journal) + 1, 2**64 - 1):
        with refused(400, "invalid_cursor"):
            chat.events(ahead)
        with refused(400, "invalid_cursor"), api.stream(chat.id, headers={"Last-Event-ID": str(ahead)}):
            pass
        with refused(400, "invalid_cursor"):
            api.verb("StreamEvents", session_id=chat.id, after=ahead)


def test_a_session_that_never_existed_has_no_stream(api):
    with refused(404, "not_found"):
        api.events("0" * 32)


def test_without_follow_a_stream_still_waits_for_the_running_turn(api, new_chat):
    gate = Gate()
    chat = new_chat(Reply(["early", gate, " late"]))
    chat.start()
    gate.wait()
    with api.stream(chat.id, follow="false") as events:
        seen = list(islice(events, 2))
        gate.open()
        seen += events
    assert types_of(seen) == ["turn.started", "text.delta", "turn.completed"]


def test_the_operations_events_url_serves_its_events(api, new_chat):
    operation = new_chat().start()
    with api.sse("GET", operation["events_url"]) as events:
        assert {event["operation_id"] for event in until_ending(events)} == {operation["operation_id"]}


def test_a_reader_that_stops_reading_slows_nobody_and_later_misses_nothing(api, new_chat):
    """Each turn puts 2 MB on the stream, so together they overflow the socket's buffers."""
    chat = new_chat(then=Reply(["x" * 50_000] * 20))
    with api.stream(chat.id) as stalled:
        journal = [event for _ in range(6) for event in chat.prompt()]
        assert list(islice(stalled, len(journal))) == journal


def test_line_separators_in_text_do_not_break_a_frame(api, new_chat):
    text = "a\n\nb\r\ndata: forged\n\nid: 99\u2028\u0085\N{ROCKET}"
    chat = new_chat(text)
    assert text_of(chat.prompt()) == text
    raw = api.request("GET", f"{chat.path}/events", headers=SSE, params={"follow": "false"}).content
    assert raw.count(b"\n\n") == raw.count(b"\ndata: ") == chat.session()["last_sequence"]


def page(chat, **arguments):
    reply = chat.api.verb("StreamEvents", session_id=chat.id, **arguments)
    return reply["events"], reply["next_sequence"], reply["end_reason"]


def test_the_verb_without_a_wait_is_a_snapshot(finished):
    chat, journal = finished
    assert page(chat) == (journal, len(journal), "snapshot")
    assert page(chat, after=len(journal)) == ([], len(journal), "snapshot")


def test_the_verb_stops_at_max_events_without_waiting(finished):
    chat, journal = finished
    assert page(chat, after=1, max_events=2) == (journal[1:3], 3, "event_limit")
    assert page(chat, max_events=2, wait_ms=30_000) == (journal[:2], 2, "event_limit")


def test_the_verb_replays_and_then_waits_out_its_time(finished):
    chat, journal = finished
    assert page(chat, after=2, wait_ms=20) == (journal[2:], len(journal), "wait_elapsed")
    assert page(chat, after=len(journal), wait_ms=20) == ([], len(journal), "wait_elapsed")


def test_the_verb_returns_events_that_arrive_while_it_waits(finished):
    chat, journal = finished
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(page, chat, after=len(journal), max_events=3, wait_ms=30_000)
        events = chat.prompt()
        assert waiting.result() == (events[:3], len(journal) + 3, "event_limit")


def test_the_verb_returns_128_events_unless_told_otherwise(new_chat):
    calls = [Call("no_such_tool") for _ in range(70)]
    chat = new_chat(calls)
    journal = chat.prompt()
    assert page(chat) == (journal[:128], 128, "event_limit")
    assert page(chat, after=128) == (journal[128:], len(journal), "snapshot")


def test_deleting_a_session_ends_its_streams(api, finished):
    chat, journal = finished
    with api.stream(chat.id) as events, api.long_poll(chat.id, after=len(journal)) as reply:
        assert list(islice(events, len(journal))) == journal
        api.delete(chat.path)
        assert list(events) == []
        assert reply() == {"events": [], "next_sequence": len(journal), "end_reason": "cancelled"}


@pytest.mark.parametrize("opened", ["by the verb", "as a stream"])
def test_events_that_nobody_has_read_yet_are_for_the_owner_alone_and_go_with_their_session(server, model, opened):
    def first_event(api, chat):
        if opened == "by the verb":
            return api.verb("StreamEvents", session_id=chat.id)["events"][0]["type"]
        with api.stream(chat.id) as events:
            return next(events)["type"]

    owner, stranger = server.api("client"), server.api("other_client")
    own, foreign, deleted = chats = [Chat(owner, model) for _ in range(3)]
    for chat in chats:
        chat.start()
        owner.wait_for(chat.id, "complete")
    owner.delete(deleted.path)

    assert first_event(owner, own) == "turn.started"
    with refused(403, "forbidden"):
        first_event(stranger, foreign)
    with refused(404, "not_found"):
        first_event(owner, deleted)
