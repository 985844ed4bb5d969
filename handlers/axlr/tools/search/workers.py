"""The server's side of `worker.py`: starting one, and reading what it finds."""

import asyncio
import os
from collections.abc import AsyncGenerator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import msgspec

from axlr.core.values import Json
from axlr.system.processes import ISOLATED, kill_worker, start_worker
from axlr.system.programs import bare_environment
from axlr.tools.workspace import ToolError

MAX_SECONDS = 30
WORKERS_AT_ONCE = 8

_MAX_REPLY_BYTES = 128 * 1024 * 1024
_HITS_BETWEEN_PAUSES = 32
_BOOT = "import sys; sys.path += sys.argv[1:]; from axlr.tools.search.worker import main; main()"


class _Fault(msgspec.Struct):
    error: str


Found = tuple[str, list[tuple[int, str]]]
_REPLY = msgspec.json.Decoder[list[Found] | _Fault](list[Found] | _Fault)


@cache
def _homes() -> list[str]:
    """The worker imports from the server's own installation only, which no workspace may hold."""
    specs = filter(None, map(find_spec, ("axlr", "re2", "regex", "Stemmer")))
    return [str(Path(str(spec.origin)).parents[1 if spec.submodule_search_locations else 0]) for spec in specs]


async def found_by_worker(request: Json) -> AsyncGenerator[Found, None]:
    arguments = (*ISOLATED, "-X", "utf8", "-c", _BOOT, *_homes())
    worker = await start_worker(*arguments, env=bare_environment(), cwd=os.sep, limit=_MAX_REPLY_BYTES)
    assert worker.stdin and worker.stdout
    try:
        worker.stdin.write(msgspec.json.encode(request | {"seconds": MAX_SECONDS + 5}))
        worker.stdin.close()
        async for line in worker.stdout:
            if isinstance(reply := _REPLY.decode(line), _Fault):
                raise ToolError("invalid_arguments", reply.error)
            for count, hit in enumerate(reply):
                if count % _HITS_BETWEEN_PAUSES == 0:
                    await asyncio.sleep(0)
                yield hit
        if await worker.wait():
            raise ToolError("tool_error", f"the search ended early, with status {worker.returncode}")
    finally:
        if worker.returncode != 0:
            kill_worker(worker)
        await worker.communicate()
