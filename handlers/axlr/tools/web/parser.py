"""HTML is parsed in a process of its own. A thread could be neither killed nor kept from holding the GIL."""

import asyncio
import os
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from axlr.system.processes import start_worker
from axlr.system.programs import bare_environment
from axlr.tools.web.errors import WebError
from axlr.tools.web.fetch import FetchedPage, is_markdown_alternate

_WORKER = str(Path(__file__).with_name("parse_worker.py"))
_WORKERS_AT_ONCE = 4


class Parser:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._workers = asyncio.Semaphore(_WORKERS_AT_ONCE)

    async def alternates(self, page: FetchedPage) -> list[str]:
        """The Markdown versions that the page's `<link>` elements announce."""
        lowered = page.text.lower()
        if "alternate" not in lowered or not ("markdown" in lowered or "text/plain" in lowered):
            return []
        links = msgspec.json.decode(await self._run("links", page), type=list[tuple[str, str, str]])
        return [href for rel, media_type, href in links if is_markdown_alternate(rel, media_type)]

    async def main_text(self, page: FetchedPage) -> str:
        return msgspec.json.decode(await self._run("text", page), type=str)

    async def _run(self, job: str, page: FetchedPage) -> bytes:
        async with self._workers:
            environment = bare_environment() | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
            worker = await start_worker("-P", _WORKER, job, str(page.url), env=environment)
            try:
                async with asyncio.timeout(self._seconds):
                    output, _ = await worker.communicate(page.text.encode(errors="replace"))
            except TimeoutError:
                raise WebError("timeout", f"the page could not be parsed within {self._seconds:g} s") from None
            finally:
                with suppress(ProcessLookupError):
                    worker.kill()
                await worker.wait()
        if worker.returncode:
            raise WebError("no_content", "the page could not be parsed")
        return output
