"""Clients that hold connections: very many, never reading, or never finishing a request."""

import asyncio
import itertools
import time
from contextlib import suppress

from tests.bench.client import Client, HttpError
from tests.bench.model import DELTAS, answer
from tests.faults.survival.site import SSE
from tests.support.model import Reply
from tests.support.waiting import PATIENCE

STREAMS_FOR_EACH_SESSION = 10
HANDSHAKES_AT_ONCE = 100


async def timed_turn(site):
    """The milliseconds that a bystander's turn takes."""
    start = time.monotonic()
    result = await site.next_node().http("POST", "/v1/prompt", {"prompt": "DO:text:bystander", "model": "fake"})
    assert result["answer"] == answer(DELTAS), result
    return round((time.monotonic() - start) * 1000, 1)


async def streams(site, options):
    """Every open stream gets its session's next turn, and closing them frees their places."""
    await site.start()
    owners = [Client(node.http.port, node.deployment.ssl_context("client")) for node in site.nodes]
    turns, endings = itertools.cycle(owners), asyncio.Queue()

    def owner(*request, **options):
        return next(turns)(*request, **options)

    await timed_turn(site)
    before = site.memory_mb()

    def follow(session_id):
        def on_event(name, _id, event):
            if name == "turn.completed":
                endings.put_nowait(event)

        return asyncio.create_task(owner("GET", f"/v1/sessions/{session_id}/events", headers=SSE, on_event=on_event))

    async def take_endings(count):
        async with asyncio.timeout(PATIENCE):
            for _ in range(count):
                await endings.get()

    session_ids, followers = [], []
    while len(followers) < options.streams:
        session_ids.append((await owner("POST", "/v1/prompt", {"prompt": "DO:text:a", "model": "fake"}))["session_id"])
        count = min(STREAMS_FOR_EACH_SESSION, options.streams - len(followers))
        followers += [follow(session_ids[-1]) for _ in range(count)]
        await take_endings(count)
    figures = {"streams": len(followers), "kib_each": round((site.memory_mb() - before) * 1024 / len(followers))}
    figures["bystander_turn_ms"] = await timed_turn(site)

    for session_id in session_ids:
        await site.next_node().http("POST", "/v1/prompt", {"prompt": "DO:text:b", "session_id": session_id})
    await take_endings(len(followers))
    assert not any(follower.done() for follower in followers), "a stream ended"
    for follower in followers:
        follower.cancel()
    async with asyncio.timeout(PATIENCE):
        for client in owners:
            while not await _stream_is_taken(client, session_ids[0]):
                await asyncio.sleep(0.1)
    return figures


async def _stream_is_taken(client, session_id):
    try:
        return await client("GET", f"/v1/sessions/{session_id}/events?follow=false", headers=SSE)
    except HttpError as error:
        if error.status != 429:
            raise
        return False


async def _connect(site, request, *, tls=True):
    http = site.next_node().http
    reader, writer = await asyncio.open_connection("127.0.0.1", http.port, ssl=http.tls if tls else None)
    writer.write(request.encode())
    return reader, writer


async def readers(site, options):
    """30 MB goes to a stream that many have open and nobody reads. Each may cost the server 2 MB at most."""
    await site.start()

    async def write_30_mb(readers):
        script = site.scripted_model.script(then=Reply(["x" * 10_000] * 150))
        session_id = (await site.post("/v1/sessions", {"model": f"scripted:{script.name}"}))["id"]
        request = (
            f"GET /v1/sessions/{session_id}/events HTTP/1.1\r\nHost: 127.0.0.1\r\nAccept: text/event-stream\r\n\r\n"
        )
        writers = []
        for _ in range(readers):
            reader, writer = await _connect(site, request)
            assert b" 200 " in await reader.readline()
            writer.transport.pause_reading()
            writers.append(writer)
        for _ in range(10):  # Each answer is sent twice: as deltas, and in the turn's last event.
            result = await site.next_node().http("POST", "/v1/prompt", {"prompt": "more", "session_id": session_id})
            assert result["status"] == "complete"
            script.requests.clear()
        return writers

    await write_30_mb(0)
    before = site.memory_mb()
    writers = await write_30_mb(options.readers)
    grown = site.memory_mb() - before
    figures = {"readers": options.readers, "memory_grew_mb": grown, "bystander_turn_ms": await timed_turn(site)}
    assert grown <= 50 * len(site.nodes) + 2 * options.readers, figures
    for node in site.nodes:
        assert await asyncio.to_thread(node.deployment.stop) == 0, "readers that never read spoil a graceful stop"
    for writer in writers:
        writer.transport.abort()
    return figures


async def halves(site, options):
    """Requests that stop half-way slow nobody and change nothing, and the server hangs up on each."""
    await site.start()
    head = "POST /v1/sessions HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Type: application/json\r\n"
    kinds = (
        ("", False),
        ("", True),
        (head, True),
        (head + 'Content-Length: 99\r\n\r\n{"model": "fake"}', True),
        (head + 'Transfer-Encoding: chunked\r\n\r\n11\r\n{"model": "fake"}\r\n', True),
    )
    turnstile = asyncio.Semaphore(HANDSHAKES_AT_ONCE)

    async def half_send(request, tls):
        async with turnstile:
            return await _connect(site, request, tls=tls)

    connections = await asyncio.gather(*(half_send(*kinds[n % len(kinds)]) for n in range(options.halves)))
    start = time.monotonic()
    figures = {"connections": len(connections), "bystander_turn_ms": await timed_turn(site)}
    async with asyncio.timeout(3 * PATIENCE):
        for reader, writer in connections:
            with suppress(OSError):
                await reader.read()
            writer.close()
    assert len((await site.get("/v1/sessions"))["sessions"]) == 1, "half a request made a session"
    return figures | {"all_closed_after_s": round(time.monotonic() - start, 1)}
