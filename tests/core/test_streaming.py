"""Deltas that are appended apart from any change, and the range that a step leaves to be bundled."""

import json

from tests.support.lifecycles import commit, streaming


def test_only_the_holder_of_a_running_turn_appends_and_only_to_an_open_step():
    session = streaming()
    epoch = session.claim.epoch
    assert not session.takes_appends(epoch)
    session.stream([("text", "a")])
    commit(session)
    assert session.takes_appends(epoch)
    assert not session.takes_appends(epoch - 1)
    session.cancel()
    assert not session.takes_appends(epoch)


def test_an_appended_delta_is_the_event_that_a_commit_would_have_made():
    session = streaming()
    session.stream([("text", "a")])
    session.seal()
    [committed] = session.change.events
    text, reasoning = session.append_deltas([("text", "a"), ("reasoning", "b")])
    expected, appended = json.loads(committed.data), json.loads(text.data)
    assert appended == expected | {"sequence": committed.sequence + 1, "time": appended["time"]}
    assert appended["time"] >= expected["time"]
    assert (reasoning.type, json.loads(reasoning.data)["payload"]) == ("reasoning.delta", {"text": "b"})
    assert reasoning.sequence == session.record.last_sequence == committed.sequence + 2


def test_a_step_that_is_over_says_where_its_deltas_are():
    session = streaming()
    first = session.record.last_sequence + 1
    session.stream([("text", "a"), ("text", "b")])
    assert session.change.streamed is None
    session.interrupt("cancelled")
    assert session.change.streamed == range(first, first + 2)
    (silent := streaming()).interrupt("cancelled")
    assert silent.change.streamed is None
