"""The phases that are not timed. Each provokes a fault, and reports what the server did."""

import asyncio
import re

from tests.bench.model import DELTAS
from tests.bench.rig import new_tag
from tests.bench.servers.base import Turn


async def duplicate(rig, _):
    """The same prompt twice, with whatever key the server takes."""
    report = {}
    for mode in ("sequential", "concurrent"):
        session, tag = await rig.server.new_session(), new_tag()
        turns = Turn(session), Turn(session)
        sends = [_attempt(rig.server.prompt(turn, f"DO:text:{tag}", key=tag), turn) for turn in turns]
        replies = await asyncio.gather(*sends) if mode == "concurrent" else [await send for send in sends]
        await asyncio.sleep(1)
        report[mode] = {"model_calls": (await rig.model_saw(tag))["calls"], "replies": replies}
    return report


async def double_approve(rig, _):
    """Ten times over, two approvals of one call race."""
    tags = []
    for _ in range(10):
        turn, tag = await rig.paused_turn(tool_seconds=1)
        racers = turn, Turn(turn.session, run=turn.run)
        replies = await asyncio.gather(*(_attempt(rig.server.approve(one, turn.approval), one) for one in racers))
        tags.append(tag)
    await asyncio.sleep(2)
    runs = [rig.tool_runs(tag) for tag in tags]
    return {"most_tool_runs": max(runs), "tool_runs": runs, "last_replies": replies}


async def reconnect(rig, _):
    """Drop the stream after 50 deltas, and come back a second later with the last event's id."""
    turn, reading = await _paced_turn_under_way(rig)
    reading.cancel()
    await asyncio.sleep(1)
    reply = await _attempt(rig.server.resume(turn), turn)
    stamps = re.findall(r"@\d+;", turn.text)
    return {"reply": reply, "missing_deltas": DELTAS - len(set(stamps)), "repeated": len(stamps) - len(set(stamps))}


async def crash(rig, _):
    """`kill -9` while two sessions run an approved tool, a third awaits approval and a fourth has finished."""
    server = rig.server
    (first, first_tag), (second, second_tag), (waiting, waiting_tag) = [await rig.paused_turn(s) for s in (4, 4, 0)]
    finished, reading = await _paced_turn_under_way(rig)
    cursor, unread = finished.cursor, DELTAS - len(finished.deltas)
    await asyncio.wait_for(reading, 20)
    finished.cursor, approval = cursor, first.approval
    await asyncio.sleep(11)  # A person's delay, which also covers any periodic flush.

    running = [asyncio.create_task(_attempt(server.approve(turn, turn.approval), turn)) for turn in (first, second)]
    await _until(lambda: rig.tool_runs(first_tag) and rig.tool_runs(second_tag))
    await asyncio.sleep(1)
    rig.kill()
    for task in running:
        task.cancel()
    await rig.start()
    await asyncio.sleep(server.recovery_seconds)

    [status] = await asyncio.gather(server.status(first), return_exceptions=True)
    report = {"waited_s": server.recovery_seconds, "status": str(status)}
    report["tool_runs_after_restart"] = [rig.tool_runs(first_tag), rig.tool_runs(second_tag)]
    report["resume_killed_turn"] = await _attempt(server.resume(first), first, 8)
    report["resume_finished_turn"] = await _attempt(server.resume(finished), finished, 8) + f" ({unread} were unread)"
    first.errors.clear()
    report["approve_again"] = await _attempt(server.approve(first, approval), first)
    turn, tag = Turn(second.session), new_tag()
    report["new_turn"] = await _attempt(server.prompt(turn, f"DO:text:{tag}"), turn)
    report["new_turn_model_saw"] = await rig.model_saw(tag)
    report["approval_pending_at_kill"] = await _attempt(server.approve(waiting, waiting.approval), waiting)
    report["tool_runs"] = [rig.tool_runs(tag) for tag in (first_tag, second_tag, waiting_tag)]
    report["most_tool_runs"] = max(report["tool_runs"])
    return report


async def _attempt(action, turn, seconds=15):
    """How the action went, in words."""
    before = len(turn.deltas)
    try:
        await asyncio.wait_for(action, seconds)
        outcome = f"ended with {turn.errors[-1]}" if turn.errors else "ended"
    except Exception as error:
        outcome = repr(error)
    return f"{outcome}, {len(turn.deltas) - before} deltas"


async def _paced_turn_under_way(rig):
    turn = await rig.new_turn()
    reading = asyncio.create_task(rig.server.prompt(turn, f"DO:paced:{new_tag()}"))
    await _until(lambda: len(turn.deltas) >= 50)
    return turn, reading


async def _until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.01)


FAULTS = {phase.__name__: phase for phase in (duplicate, double_approve, reconnect, crash)}
