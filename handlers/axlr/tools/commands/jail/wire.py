"""Messages between the server and a spawner: a length, then a marshalled tuple. Both run the same interpreter.

server                          spawner
Setup                       ->
                            <-  (fault or None,), with the descriptors of new namespaces and then of listeners
Job                         ->
                            <-  OutputPiece, any number of times
(), to stop it early        ->
                            <-  Report

To get a spawner, the server sends the warden one byte, with the spawner's socket and the namespaces that it shares.
"""

import marshal
import os
from enum import IntEnum
from typing import Any, NamedTuple

from axlr.tools.commands.jail.capture import Kept

Message = tuple[Any, ...]

SHARED_NAMESPACES = ("user", "mnt", "ipc", "net")
LINGER_SECONDS = 0.25
"""After a command exits, a background job may still hold its output open. This is how long it gets."""
GRACE_SECONDS = 1
"""Between SIGTERM and SIGKILL."""
KILL_SECONDS = 5
"""A process that is still there so long after SIGKILL is stuck in the kernel."""

_HEADER_BYTES = 4


class End(IntEnum):
    EXITED = 0
    TIMED_OUT = 1
    STOPPED = 2
    OUT_OF_MEMORY = 3
    TOO_MANY_PROCESSES = 4
    BAD_CWD = 5
    NOT_STARTED = 6


class Setup(NamedTuple):
    """With its defaults, nothing is confined."""

    landlock: int = 0
    """The version to use."""
    readable: tuple[str, ...] = ()
    writable: tuple[str, ...] = ()
    mounts: tuple[tuple[str, str, str], ...] = ()
    """The kind, path and source of each, outer ones first. Without any, there are no namespaces."""
    folder: str = ""
    """The sandbox's own."""
    network: str = "open"
    """Or `shared` for the workspace's loopback, `own` for a new one, and `none`."""
    forwards: tuple[tuple[str, int], ...] = ()
    """Where to listen on a new loopback."""
    memory_bytes: int = 0
    memory_is_strict: bool = False
    total_memory_bytes: int = 0
    processes: int = 0


class Job(NamedTuple):
    argv: list[bytes]
    cwd: bytes
    stdin: bytes
    timeout_seconds: float
    max_output_bytes: int
    environment: dict[bytes, bytes]
    quiet_seconds: float = float("inf")
    """No piece comes sooner. With 0, an empty one tells that the command has started."""


class OutputPiece(NamedTuple):
    """The output since the last piece. If there is any piece, the last comes just before the report."""

    stdout: Kept
    stderr: Kept


class Report(NamedTuple):
    end: int
    number: int
    """An exit code, negative for a signal. If it did not start, an errno."""
    stdout: Kept = (b"", 0, b"")
    stderr: Kept = (b"", 0, b"")
    stopped: bool = True
    """Everything that the command started was seen to end."""


def pack(*message: object) -> bytes:
    body = marshal.dumps(message)  # type: ignore[arg-type]
    return len(body).to_bytes(_HEADER_BYTES) + body


class Unpacker:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Message]:
        buffer = self._buffer
        buffer += data
        messages = []
        while len(buffer) >= (end := _HEADER_BYTES + int.from_bytes(buffer[:_HEADER_BYTES])):
            messages.append(marshal.loads(buffer[_HEADER_BYTES:end]))
            del buffer[:end]
        return messages


def receive(descriptor: int) -> Message:
    """Blocks for one message, and reads no further. Raises ConnectionError at the end of the stream."""
    message: Message = marshal.loads(_read(descriptor, int.from_bytes(_read(descriptor, _HEADER_BYTES))))
    return message


def _read(descriptor: int, size: int) -> bytearray:
    data = bytearray()
    while len(data) < size:
        if not (more := os.read(descriptor, size - len(data))):
            raise ConnectionResetError
        data += more
    return data
