from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from axlr.context import compaction, rail
from axlr.context.projection import History, in_view
from axlr.core.transcript import Entry, ToolUse

MODEL = SimpleNamespace(key="m", context_window_tokens=8000, takes_images=True)

turns = st.lists(st.lists(st.integers(1, 3), max_size=3), min_size=1, max_size=4)
"""Each turn is a list of steps, and each step its number of parallel calls."""


def log_of(shape):
    entries = []
    for steps in shape:
        entries += [rail.item("time", "received", "now"), Entry.of("user", "prompt")]
        for width in steps:
            ids = [f"{len(entries)}-{index}" for index in range(width)]
            uses = [ToolUse(call_id, "t", {}, provider_id="call_0") for call_id in ids]
            entries.append(Entry.of("assistant", "", tool_calls=uses, model="m"))
            entries += [Entry.of("tool", "result " * 5, call_id=call_id) for call_id in ids]
        entries.append(Entry.of("assistant", "answer"))
    return numbered(entries)


def numbered(entries):
    for position, entry in enumerate(entries):
        entry.position = position
    return entries


def project(entries, start=0):
    history = History(MODEL, start)
    for entry in in_view(entries[start:], start):
        history.add(entry)
    return history


def assert_paired(items):
    waiting, seen = [], set()
    for item in items:
        if item.role == "tool":
            assert item.call_id == waiting.pop(0)
            continue
        assert not waiting
        waiting = [call.id for call in item.calls]
        assert seen.isdisjoint(waiting) and len(set(waiting)) == len(waiting)
        seen.update(waiting)
    assert not waiting


@pytest.mark.slow
@given(turns, st.booleans())
def test_compaction_at_every_budget_keeps_each_call_with_its_result(shape, mid_turn):
    entries = log_of(shape)[: -1 if mid_turn else None]
    for budget in range(project(entries).tokens + 5):
        if planned := compaction.cut(
            entries, len(entries), MODEL, compaction.Goal(8000, keep=budget, in_turn=budget > 0)
        ):
            marker = rail.item("compaction", "summary", "S")
            marker.keeps_from = planned.keeps_from
            items = project(numbered([*entries, marker]), planned.keeps_from).items
            assert_paired(items)
            assert items[0].text == marker.text
            assert not any(entry.role == "tool" for entry in entries[planned.keeps_from :][:1])
            assert list(planned.earlier) == entries[: planned.keeps_from]
            if budget and entries[-1].role == "user":
                assert items[-1].text == "prompt"


@given(turns, st.data())
def test_a_history_cut_anywhere_is_repaired_before_the_next_prompt(shape, data):
    entries = log_of(shape)
    kept = entries[: data.draw(st.integers(0, len(entries)))]
    assert_paired(project([*kept, Entry.of("user", "next")]).items)


def test_a_rail_item_is_replayed_verbatim_whatever_its_producer_and_an_empty_one_is_inert():
    odd = Entry.of("rail", '<system-reminder producer="future">x</system-reminder>', producer="future")
    assert [item.text for item in project([odd, Entry.of("rail", "")]).items] == [odd.text]


def test_another_models_reasoning_and_call_ids_are_left_out():
    def step(model):
        return Entry.of("assistant", "", tool_calls=[ToolUse("ours", "t", {}, "theirs")], model=model, replay=["r"])

    [own], [foreign] = project([step("m")]).items, project([step("other")]).items
    assert (own.replay, own.calls[0].id) == (["r"], "theirs")
    assert (foreign.replay, foreign.calls[0].id) == (None, "call_ours")
