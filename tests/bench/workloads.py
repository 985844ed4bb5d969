"""The timed phases. Each takes a rig and the seconds that a load may last, and returns its figures."""

import asyncio
import json
import re
import statistics
import subprocess
import time

from tests.bench.measure import memory_mb, percentile_ms, stored_bytes
from tests.bench.model import DELTAS, answer
from tests.bench.rig import new_tag
from tests.bench.servers.base import Turn

MAX_TURNS, MAX_ERRORS, PHASE_LIMIT = 5000, 50, 58
SETTLE_SECONDS = 2
"""Longer than the pause of any background job that changes the store."""


async def cold(rig, _):
    """Three restarts on an existing store, each timed to its first finished turn."""
    seconds = []
    async with asyncio.timeout(PHASE_LIMIT):
        for _ in range(3):
            rig.kill()
            start = time.monotonic()
            await rig.start()
            await rig.text_turn()
            seconds.append(round(time.monotonic() - start, 3))
    await asyncio.sleep(1)
    return {"median_s": statistics.median(seconds), "seconds": seconds, "memory_mb": memory_mb(rig.process)}


async def warm(rig, _):
    async with asyncio.timeout(PHASE_LIMIT):
        for _ in range(3):
            await rig.text_turn()
            await rig.approval_turn()
    return {"memory_mb": memory_mb(rig.process)}


async def w1(rig, seconds):
    """A new session, one prompt, and 200 deltas that arrive together."""
    return {f"c{clients}": await load(rig, rig.text_turn, clients, seconds) for clients in (1, 32)}


async def w2(rig, seconds):
    """A new session, a tool call, its approval, and 20 deltas."""
    return {f"c{clients}": await load(rig, rig.approval_turn, clients, seconds) for clients in (1, 32)}


async def w3small(rig, _):
    return await _paced(rig, 20)


async def w3(rig, _):
    return await _paced(rig, 200)


async def w3big(rig, _):
    return await _paced(rig, 1000)


async def w4(rig, _):
    """One long session. Turn 1 is timed alone; later figures are medians of the five turns that end there."""
    turn, tag, seconds = await rig.new_turn(), new_tag(), []
    while len(seconds) < 200 and sum(seconds) < 300:
        async with asyncio.timeout(PHASE_LIMIT):
            start = time.monotonic()
            await rig.text_turn(turn := Turn(turn.session), tag)
            seconds.append(time.monotonic() - start)
    times = {f"turn{n}_ms": percentile_ms(seconds[max(0, n - 5) : n], 0.5) for n in (1, 50, len(seconds))}
    return {**times, "last_request": await rig.model_saw(tag)}


async def stored(rig, _):
    """Ours alone: how much the store's used pages grow for each byte of the answers, once the turns have ended.

    That is every table and index, so also the session, its transcript, its idempotency key and its usage. The search
    index is a file of its own. A delta has five characters, and the replay must equal what was streamed.
    """

    async def wave():
        turns = [Turn(await rig.server.new_session(), events=[]) for _ in range(20)]
        await asyncio.gather(*(rig.server.prompt(turn, f"DO:steady:{new_tag()}") for turn in turns))
        return turns

    async def settled_bytes():
        sizes = [None, stored_bytes(rig.server.deployment)]
        while sizes[-1] != sizes[-2]:
            await asyncio.sleep(SETTLE_SECONDS)
            sizes.append(stored_bytes(rig.server.deployment))
        return sizes[-1]

    async with asyncio.timeout(PHASE_LIMIT):
        before = await settled_bytes()
        turns = await wave() + await wave()
        grown = await settled_bytes() - before
        for turn in turns:
            await rig.server.resume(replay := Turn(turn.session, events=[]))
            assert turn.text == answer(DELTAS), turn.errors
            assert replay.events == turn.events, "the replay differs from what was streamed"
    return {
        "bytes_per_byte": round(grown / sum(len(turn.text) for turn in turns), 1),
        "delta_events_per_answer": statistics.mean(len(turn.deltas) for turn in turns),
    }


async def axlrctl(rig, _):
    """Ours alone: `axlrctl call GetSession`, from the start of its process to its end. The first is not counted."""
    request, seconds = json.dumps({"session_id": await rig.server.new_session()}).encode(), []
    for _ in range(8):
        start = time.monotonic()
        command = [*rig.server.axlrctl(), "call", "GetSession", "-"]
        subprocess.run(command, input=request, env=rig.environment(), stdout=subprocess.DEVNULL, check=True)
        seconds.append(time.monotonic() - start)
    return {"median_ms": percentile_ms(seconds[1:], 0.5)}


async def load(rig, one_turn, clients, seconds):
    results, errors = [], []

    async def client():
        while time.monotonic() - start < seconds and len(results) < MAX_TURNS and len(errors) < MAX_ERRORS:
            try:
                results.append(await one_turn())
            except Exception as error:
                errors.append(repr(error)[:200])

    async with asyncio.timeout(PHASE_LIMIT):
        before, start = rig.cpu_seconds(), time.monotonic()
        await asyncio.gather(*(client() for _ in range(clients)))
        elapsed, after = time.monotonic() - start, rig.cpu_seconds()
    first_deltas = [result for result in results if result]
    return {
        "turns": len(results),
        "turns_per_s": round(len(results) / elapsed, 2),
        "cpu_ms": {part: round((after[part] - before[part]) * 1000 / max(1, len(results)), 2) for part in after},
        "first_delta_p50_ms": percentile_ms(first_deltas, 0.5),
        "first_delta_p99_ms": percentile_ms(first_deltas, 0.99),
        "errors": len(errors),
        "first_error": errors[:1],
    }


async def _paced(rig, sessions):
    """Many sessions at once, each at 50 deltas a second. The lag is from the model's write to the client's read."""
    server = rig.server
    async with asyncio.timeout(PHASE_LIMIT):
        deadline = time.monotonic() + PHASE_LIMIT - 2
        turns = [await rig.new_turn() for _ in range(sessions)]
        for _ in range(2):  # Opens the connections: handshakes are not what this measures.
            await asyncio.gather(*(server.http("GET", server.health_path) for _ in turns))
        before, start = rig.cpu_seconds()["server"], time.monotonic()
        tasks = [asyncio.create_task(server.prompt(turn, f"DO:paced:{new_tag()}")) for turn in turns]
        done, late = await asyncio.wait(tasks, timeout=deadline - time.monotonic())
        elapsed, cpu, memory = time.monotonic() - start, rig.cpu_seconds()["server"] - before, memory_mb(rig.process)
    if late:  # A backlog must not run into the next phase.
        for task in late:
            task.cancel()
        rig.kill()
        await rig.start()

    deltas = [delta for turn in turns for delta in turn.deltas]
    lags = [read - int(written) / 1e6 for read, text in deltas for written in re.findall(r"@(\d+);", text)]
    errors = [repr(task.exception()) for task in done if task.exception()]
    errors += [error for turn in turns for error in turn.errors]
    return {
        "lag_p50_ms": percentile_ms(lags, 0.5),
        "lag_p99_ms": percentile_ms(lags, 0.99),
        "first_delta_p99_ms": percentile_ms([turn.deltas[0][0] - start for turn in turns if turn.deltas], 0.99),
        "missing_deltas": sessions * DELTAS - len(lags),
        "unfinished": len(late),
        "errors": len(errors),
        "first_error": errors[:1],
        "wall_s": round(elapsed, 1),
        "cpu_s": round(cpu, 1),
        "memory_mb": memory,
    }


WORKLOADS = {phase.__name__: phase for phase in (cold, warm, w1, w2, w3small, w3, w3big, w4, stored, axlrctl)}
