"""Making, forking and removing the folders of sessions and owners, in step with the store and off the event loop."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from axlr.config.workspaces import FILES
from axlr.core.errors import ApiError
from axlr.core.record import SessionRecord
from axlr.core.values import timestamp
from axlr.core.work import Work
from axlr.store import records, spent_folders
from axlr.store.transaction import Store, Transaction
from axlr.tools.commands.platform import Launcher
from axlr.tools.workspace import ToolError
from axlr.workspaces.directory import Copy, Workspaces, owner_name, owner_places, session_place
from axlr.workspaces.templates import cause_of
from axlr.workspaces.volume import STALLED_SECONDS

log = logging.getLogger(__name__)

T = TypeVar("T")

FORK_SECONDS = 3600
"""Among several nodes, a fork that has taken so long is taken to have died."""
_TIDY_SECONDS = 60
_THREADS = 4


class Folders:
    def __init__(self, workspaces: Workspaces, store: Store, launcher: Launcher) -> None:
        self.workspaces = workspaces
        self.here = {name: volume for name, volume in workspaces.volumes.items() if workspaces.is_here(name)}
        self._database, self._launcher = store.database, launcher
        self._threads = ThreadPoolExecutor(_THREADS, "folders")
        self._making: dict[str, asyncio.Task[None]] = {}
        self._removing: dict[str, asyncio.Task[None]] = {}
        self._alone_since = ("", 0.0) if store.database.shared else (timestamp(), time.time())
        self._next_tidy = 0.0

    async def close(self) -> None:
        for volume in self.here.values():
            volume.closing.set()
        await asyncio.gather(*self._making.values(), *self._removing.values(), return_exceptions=True)
        await asyncio.to_thread(self._threads.shutdown, cancel_futures=True)

    async def in_thread(self, work: Callable[..., T], *arguments: object) -> T:
        """For what takes time in proportion to a folder, and so must not use up the threads that the server needs."""
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    def require_here(self, copy: Copy) -> None:
        if copy.name not in self.here:
            executor = self.workspaces.settings[copy.name].executor
            cause = f"the workspace {copy.name} is only on the nodes whose tools.native_executor_id is {executor}"
            raise ApiError("tool_unavailable", f"{cause}; send this request to one of them")

    def missing(self, record: SessionRecord | None) -> Copy | None:
        """The session's folder, if it has yet to be made."""
        copy = self.workspaces.copy_for(record) if record else None
        return copy if copy and not self._is_ready(copy) else None

    async def prepare(self, copy: Copy) -> None:
        """Makes the folder unless it is there. A cancel ends the wait, and not the copy."""
        self.require_here(copy)
        if not self._is_ready(copy):
            await _once(self._making, copy.root, partial(self._make, copy))

    async def fork(self, transaction: Transaction, parent: SessionRecord, child: SessionRecord) -> None:
        """Give the session that `transaction` adds a copy of its parent's folder. It is removed unless that commits."""
        source, copy = self.workspaces.copy_for(parent), self.workspaces.copy_for(child)
        if not (source and copy and copy.session_id):
            return
        self.require_here(source)
        if source.exists:
            key, note = spent_folders.add(copy.name, copy.place, copying=True)
            await self._database.commit([note])
            copying = asyncio.ensure_future(self.in_thread(copy.volume.fork, source.path, copy.path))
            transaction.on_failure(partial(copying.add_done_callback, partial(self._abandon, key)))
            with _reporting(copy):
                await asyncio.shield(copying)
            transaction.writes.append(spent_folders.adopt(key))
        await records.session_record(self._database, parent.id)  # Else it had no folder only since it was deleted.

    def note_delete(self, transaction: Transaction, work: Work) -> None:
        """A step of every commit. The session's agent may have had any of the workspaces."""
        if work.change.deleted and work.record:
            for name in self.workspaces.volumes:
                if self.workspaces.settings[name].per == "session":
                    transaction.writes.append(spent_folders.add(name, session_place(work.owner, work.id))[1])

    async def erase(self, owner: str) -> None:
        """Removes every folder of a principal's, on all nodes. End their sessions first: a turn would make one anew."""
        places = [(name, place) for name in self.workspaces.volumes for place in owner_places(owner)]
        if places:
            while await self.remove_spent(owner_name(owner)):  # those of its sessions, which lie inside these places
                pass
            await self._database.commit([spent_folders.add(name, place)[1] for name, place in places])
            await self.remove_spent(owner_name(owner))

    async def remove_spent(self, part_of_place: str = "") -> bool:
        """Those on this node whose place has that part. Returns whether there may be more."""
        cutoff = max(timestamp(-FORK_SECONDS), self._alone_since[0])
        removals = [
            _once(self._removing, key, partial(self._remove, key, name, place))
            for name in self.here
            for key, place in await spent_folders.due(self._database, name, part_of_place, cutoff)
        ]
        return None in await asyncio.gather(*removals, return_exceptions=True)

    async def sweep(self) -> bool:
        """Finishes what a crash or another node has left."""
        if time.monotonic() >= self._next_tidy:
            self._next_tidy = time.monotonic() + _TIDY_SECONDS
            for name, volume in self.here.items():
                try:
                    await self.in_thread(volume.tidy, max(time.time() - STALLED_SECONDS, self._alone_since[1]))
                except OSError as error:
                    log.warning("a workspace could not be tidied", extra={"workspace": name, "cause": str(error)})
        return await self.remove_spent()

    def _is_ready(self, copy: Copy) -> bool:
        return copy.root not in self._making and copy.exists

    async def _make(self, copy: Copy) -> None:
        if copy.session_id:
            await records.session_record(self._database, copy.session_id)
        with _reporting(copy):
            await (self.in_thread if copy.volume.template else asyncio.to_thread)(copy.volume.create, copy.path)
        if copy.session_id:
            try:
                await records.session_record(self._database, copy.session_id)
            except ApiError as error:  # Its delete came during the copy, and so found nothing to remove.
                if error.code == "not_found":
                    await self._database.commit([spent_folders.add(copy.name, copy.place)[1]])
                raise

    async def _remove(self, key: str, name: str, place: str) -> None:
        volume = self.here[name]
        await self._launcher.discard(f"{volume.root}/{place}/{FILES}")
        try:
            await self.in_thread(volume.remove, volume.root / place)
        except OSError as error:
            log.warning("a folder could not be removed", extra={"workspace": name, "cause": str(error)})
            raise
        await self._database.commit([spent_folders.forget(key)])

    def _abandon(self, key: str, copying: "asyncio.Future[None]") -> None:
        if not copying.cancelled():
            copying.exception()
            self._database.submit([spent_folders.abandon(key)])


def _once(
    running: dict[str, asyncio.Task[None]], key: str, start: Callable[[], Coroutine[None, None, None]]
) -> asyncio.Future[None]:
    """Whoever asks for the same meanwhile waits for the same task."""

    def forget(task: asyncio.Task[None]) -> None:
        del running[key]
        if not task.cancelled():
            task.exception()

    if key not in running:
        running[key] = asyncio.create_task(start())
        running[key].add_done_callback(forget)
    return asyncio.shield(running[key])


@contextmanager
def _reporting(copy: Copy) -> Iterator[None]:
    try:
        yield
    except (OSError, ToolError) as error:
        log.warning("a folder could not be copied", extra={"workspace": copy.name, "cause": str(error)})
        code = "invalid_state" if isinstance(error, ToolError) else "storage_error"
        raise ApiError(code, f"the workspace {copy.name} could not be copied: {cause_of(error)}") from None
