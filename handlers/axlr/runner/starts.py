"""While answers are streaming, runs start one for each turn of the event loop, so no delta waits for a whole burst."""

import asyncio
import time
from collections import deque

STREAMING_SECONDS = 0.1
"""Answers count as streaming for so long after a delta."""
LONGEST_GAP_SECONDS = 0.002
"""However slowly the loop turns, runs start this often on average."""


class Starts:
    def __init__(self) -> None:
        self._streaming_until = 0.0
        self._line: deque[asyncio.Future[None]] = deque()

    def note_delta(self) -> None:
        self._streaming_until = time.monotonic() + STREAMING_SECONDS

    async def wait(self) -> None:
        if self._line or time.monotonic() < self._streaming_until:
            loop = asyncio.get_running_loop()
            if not self._line:
                loop.call_soon(self._admit, time.monotonic())
            self._line.append(called := loop.create_future())
            await called

    def _admit(self, last_turn: float) -> None:
        now = time.monotonic()
        for _ in range(min(len(self._line), 1 + int((now - last_turn) / LONGEST_GAP_SECONDS))):
            if not (called := self._line.popleft()).cancelled():
                called.set_result(None)
        if self._line:
            asyncio.get_running_loop().call_soon(self._admit, now)
