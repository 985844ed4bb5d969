"""Sessions and process groups."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, Self

assert sys.platform != "win32"

ISOLATED = ("-I", "-S")
"""Python's options for a worker that is told where its packages are."""

# Its input closes when this process dies, however that happens.
_WATCHDOG = 'read -r _; kill -s KILL -- "-$0"'


async def start_worker(*arguments: str, env: Mapping[str, str], **options: Any) -> Process:
    """Python, with pipes for its input and output. It gets no signal that is meant for the server."""
    return await asyncio.create_subprocess_exec(
        sys.executable, *arguments, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, env=env, start_new_session=True, **options
    )


def kill_worker(worker: Process) -> None:
    """With its helpers."""
    _signal_group(worker.pid, signal.SIGKILL)


class ProcessGroup:
    """A program on three pipes, with all that it starts. They end with the server, however that ends."""

    def __init__(self, transport: asyncio.SubprocessTransport, watchdog: Process) -> None:
        self.transport = transport
        self._watchdog = watchdog

    @classmethod
    async def start(
        cls, protocol: asyncio.SubprocessProtocol, argv: Sequence[str], env: Mapping[str, str], cwd: str
    ) -> Self:
        transport, _ = await asyncio.get_running_loop().subprocess_exec(
            lambda: protocol, *argv, env=env, cwd=cwd, start_new_session=True
        )
        try:
            watchdog = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", _WATCHDOG, str(transport.get_pid())),
                stdin=PIPE,
                stdout=DEVNULL,
                stderr=DEVNULL,
                env={},
                cwd="/",
                start_new_session=True,
            )
        except BaseException:
            _signal_group(transport.get_pid(), signal.SIGKILL)
            transport.close()
            raise
        return cls(transport, watchdog)

    def terminate(self) -> None:
        """Asks them to end."""
        _signal_group(self.transport.get_pid(), signal.SIGTERM)

    def kill(self) -> None:
        _signal_group(self.transport.get_pid(), signal.SIGKILL)

    async def close(self) -> None:
        self.transport.close()
        with suppress(ProcessLookupError):
            self._watchdog.kill()
        await self._watchdog.communicate(b"")


ProcessTree = ProcessGroup


@cache
def machine_memory() -> int:
    """Or that of the container or service, under either version of control groups."""
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            name = {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller)
            for folder in (Path(group), *Path(group).parents) if name else ():
                with suppress(OSError, ValueError):
                    sizes.append(int(Path(f"/sys/fs/cgroup/{controller}/{folder}/{name}").read_text()))
    return min(sizes)


def _signal_group(leader: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, number)
