"""Runs checks in worker processes. A thread could be neither killed nor kept from holding the GIL or crashing us."""

import asyncio
import os
import sys
from asyncio.subprocess import Process
from contextlib import suppress
from typing import Any

from msgspec import json, msgpack

from axlr.core.values import Json
from axlr.system.processes import start_worker
from axlr.system.programs import bare_environment

WORKERS = 4
WALL_SECONDS = 60
"""A worker bounds its own CPU time. This is for one that gets none."""
REMEMBERED_SCHEMAS = 64


class UnfitError(Exception):
    """The message says what is wrong with what was checked."""


class Inspector:
    """Workers start when they are first needed. One that is idle is kept, and ends when its input closes."""

    def __init__(self) -> None:
        self._places = asyncio.Semaphore(WORKERS)
        self._idle: list[Process] = []
        self._good_schemas: dict[bytes, None] = {}

    async def file_tokens(self, media_type: str, data: bytes) -> int:
        """About how many tokens an image or a PDF takes."""
        return int(await self._ask("file", media_type, data))

    async def check_schema(self, schema: Json) -> None:
        encoded, known = json.encode(schema), self._good_schemas
        if encoded not in known:
            await self._ask("schema", encoded)
            known[encoded] = None
            if len(known) > REMEMBERED_SCHEMAS:
                del known[next(iter(known))]

    async def check_value(self, schema: Json, value: object) -> None:
        await self._ask("value", json.encode(schema), json.encode(value))

    async def close(self) -> None:
        while self._idle:
            await _end(self._idle.pop())

    async def _ask(self, *job: object) -> Any:
        async with self._places:
            self._idle = [worker for worker in self._idle if worker.returncode is None]
            worker = self._idle.pop() if self._idle else await _start()
            try:
                async with asyncio.timeout(WALL_SECONDS):
                    result, fault = await _exchange(worker, msgpack.encode(job))
            except (asyncio.IncompleteReadError, ConnectionError, TimeoutError):
                await _end(worker)
                raise UnfitError("it takes too much time or memory to check") from None
            except BaseException:
                await _end(worker)
                raise
            self._idle.append(worker)
        if fault:
            raise UnfitError(fault)
        return result


async def _start() -> Process:
    """It gets none of the server's secrets, and no signal that is meant for the server's process group."""
    environment = bare_environment() | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    worker = await start_worker("-P", "-m", "axlr.inspection.worker", env=environment)
    assert worker.stdout
    try:
        if not await worker.stdout.read(1):
            raise RuntimeError("the process that checks attachments and schemas did not start")
    except BaseException:
        await _end(worker)
        raise
    return worker


async def _exchange(worker: Process, job: bytes) -> Any:
    assert worker.stdin
    assert worker.stdout
    worker.stdin.write(len(job).to_bytes(4) + job)
    await worker.stdin.drain()
    return msgpack.decode(await worker.stdout.readexactly(int.from_bytes(await worker.stdout.readexactly(4))))


async def _end(worker: Process) -> None:
    with suppress(ProcessLookupError):
        worker.kill()
    await worker.wait()
