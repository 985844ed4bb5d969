"""A burst of new runs gives way to answers that are streaming."""

import asyncio
import math
from types import SimpleNamespace

import pytest

from axlr.runner import starts
from axlr.runner.starts import Starts

pytestmark = pytest.mark.anyio


async def turns_of_a_burst(monkeypatch, size, *, since_delta, seconds_a_turn=0, cancelled=()):
    """For each run that starts, in that order: its number and the turn of the loop, from 0."""
    clock, gate, began, turn = SimpleNamespace(now=1), Starts(), {}, 0
    monkeypatch.setattr(starts, "time", SimpleNamespace(monotonic=lambda: clock.now))
    gate.note_delta()
    clock.now += since_delta

    async def run(number):
        await gate.wait()
        began[number] = turn

    tasks = [asyncio.create_task(run(number)) for number in range(size)]
    while not all(task.done() for task in tasks):
        await asyncio.sleep(0)
        clock.now += seconds_a_turn
        for number in () if turn else cancelled:
            tasks[number].cancel()
        turn += 1
    return [(number, at - min(began.values())) for number, at in began.items()]


async def test_while_nothing_streams_all_start_at_once(monkeypatch):
    assert await turns_of_a_burst(monkeypatch, 3, since_delta=math.inf) == [(0, 0), (1, 0), (2, 0)]


async def test_after_a_delta_they_start_one_by_one_in_order(monkeypatch):
    assert await turns_of_a_burst(monkeypatch, 3, since_delta=0) == [(0, 0), (1, 1), (2, 2)]


async def test_a_slow_loop_does_not_starve_them(monkeypatch):
    began = await turns_of_a_burst(monkeypatch, 100, since_delta=0, seconds_a_turn=50 * starts.LONGEST_GAP_SECONDS)
    assert [number for number, _ in began] == list(range(100))
    assert began[-1][1] <= 2


async def test_one_that_is_cancelled_in_line_holds_up_nobody(monkeypatch):
    began = await turns_of_a_burst(monkeypatch, 4, since_delta=0, cancelled=[1])
    assert [number for number, _ in began] == [0, 2, 3]
