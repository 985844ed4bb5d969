"""A running command's output on its way to the server, at a bounded rate. The command never waits for that."""

import select
import socket
import time

from axlr.tools.commands.jail import wire
from axlr.tools.commands.jail.capture import Capture, share_out

PIECE_BYTES = 64 * 1024
GATHER_SECONDS = 0.1
FLOOD_PAUSE_SECONDS = 0.5
_NEVER = float("inf")


class Pieces:
    def __init__(self, server: socket.socket, quiet_seconds: float) -> None:
        self.due = _NEVER if quiet_seconds else 0.0
        """When to call `offer`."""
        self._server = server
        self._not_before = time.monotonic() + quiet_seconds
        self._fresh = Capture(PIECE_BYTES), Capture(PIECE_BYTES)
        self._begun = not quiet_seconds

    def add(self, stream: int, data: bytes) -> None:
        self._fresh[stream].add(data)
        if self.due == _NEVER:
            self.due = max(self._not_before, time.monotonic() + GATHER_SECONDS)

    def offer(self) -> None:
        """A server that does not read must not keep the spawner from ending a command in time."""
        if select.select([], [self._server], [], 0)[1]:
            self._send()
        else:
            self.due = time.monotonic() + GATHER_SECONDS

    def finish(self) -> None:
        if self._begun:
            self._send()

    def _send(self) -> None:
        self._server.sendall(wire.pack(*share_out(*self._fresh, PIECE_BYTES)))
        if sum(stream.size for stream in self._fresh) > PIECE_BYTES:
            self._not_before = time.monotonic() + FLOOD_PAUSE_SECONDS
        self._fresh = Capture(PIECE_BYTES), Capture(PIECE_BYTES)
        self._begun, self.due = True, _NEVER
