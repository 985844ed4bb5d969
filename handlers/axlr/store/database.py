"""What both databases do alike: compile each statement once, and commit in groups.

Whatever is submitted while one commit is on its way to the disk goes into the next, so there is no timer, and the
cost of a sync is shared by everyone who waits for it.
"""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec import Struct
from sqlalchemy import BindParameter, ClauseElement, Dialect
from sqlalchemy.sql.compiler import SQLCompiler

from axlr.core.values import Json

log = logging.getLogger(__name__)

Row = tuple[Any, ...]

MAX_LIST_ITEMS = 8192
"""In the list of one `IN`. Each item is a parameter, and SQLite takes 32,766 of them in a statement."""
FOLLOW_UP_TURNS = 3
"""Turns of the event loop between two commits. In them the first's events go out, and what it led to joins the next."""


class StorageError(Exception):
    """The database failed. A commit that ends this way may or may not have taken effect."""


class ConflictError(Exception):
    """Someone else wrote first, and nothing of this transaction was stored."""


class Write(Struct, gc=False):
    statement: ClauseElement
    parameters: Json
    guarded: bool = False
    """The transaction conflicts unless this changes a row."""


Done = Callable[[Exception | None], None]
Submission = tuple[Sequence[Write], Done]


class _Compiled(NamedTuple):
    sql: str
    constants: Json
    with_lists: SQLCompiler | None = None
    """Set, in place of the others, if the SQL depends on the length of a list among the parameters."""


class Database(ABC):
    shared: bool
    """Whether other processes write too, so that nothing in this one's memory is known to be current."""

    def __init__(self, dialect: Dialect) -> None:
        self.dialect = dialect
        self.on_commit: Callable[[float], None] = lambda seconds: None
        self.stored_at: float | None = None
        """When the last commit took effect, on the monotonic clock. None if it failed."""
        self._compiled = lru_cache(maxsize=512)(self._compile)
        self._waiting: list[Submission] = []
        self._writer: asyncio.Task[None] | None = None

    @abstractmethod
    async def open(self) -> None:
        """Connect, and bring the schema up to date."""

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def fetch(self, statement: ClauseElement, /, **parameters: object) -> list[Row]:
        """Read what is committed."""

    @abstractmethod
    async def _transact(self, submissions: Sequence[Sequence[Write]]) -> None:
        """Store all of these durably, or none. No two of them depend on each other's order."""

    def render(self, statement: ClauseElement, parameters: Json) -> tuple[str, Json]:
        """For `column.in_(bindparam("ids"))`, the parameter `ids` is a list of at most `MAX_LIST_ITEMS`."""
        sql, constants, with_lists = self._compiled(statement)
        if with_lists is not None:
            padded = {bind.key: _padded(parameters[bind.key]) for bind in _bound_lists(with_lists)}
            expanded = with_lists.construct_expanded_state(parameters | padded)
            return expanded.statement, dict(expanded.parameters)
        return sql, constants | parameters if constants else parameters

    def submit(self, writes: Sequence[Write], done: Done = lambda error: None) -> None:
        """`done` is called once, with the error or None, whatever becomes of the task that submitted."""
        self._waiting.append((writes, done))
        if self._writer is None:
            self._writer = asyncio.create_task(self._write())

    async def commit(self, writes: Sequence[Write], done: Done | None = None) -> None:
        ended = asyncio.get_running_loop().create_future()

        def report(error: Exception | None) -> None:
            try:
                if done:  # first, so that streams get their events before the task that waits goes on
                    done(error)
            finally:
                if not ended.done():
                    ended.set_result(error)

        self.submit(writes, report)
        if error := await ended:
            raise error

    async def flush(self) -> None:
        while self._writer:
            await asyncio.shield(self._writer)

    def _compile(self, statement: ClauseElement) -> _Compiled:
        compiled: Any = statement.compile(dialect=self.dialect)
        if _bound_lists(compiled):
            return _Compiled("", {}, compiled)
        if compiled.post_compile_params:
            expanded = compiled.construct_expanded_state(dict.fromkeys(_required(compiled)))
            sql, values = expanded.statement, expanded.parameters
        else:
            sql, values = compiled.string, compiled.params
        return _Compiled(sql, {name: value for name, value in values.items() if name not in _required(compiled)})

    async def _write(self) -> None:
        try:
            while self._waiting:
                group, self._waiting = self._waiting, []
                await self._commit_group(group)
                for _ in range(FOLLOW_UP_TURNS if self._waiting else 0):
                    await asyncio.sleep(0)
        finally:
            self._writer = None

    async def _commit_group(self, group: list[Submission]) -> None:
        error, started = None, time.perf_counter()
        try:
            await self._transact([writes for writes, _ in group])
            self.stored_at = time.monotonic()
            self.on_commit(time.perf_counter() - started)
        except Exception as raised:
            error = raised
        if isinstance(error, StorageError):
            self.stored_at = None
        if error and len(group) > 1 and not isinstance(error, StorageError):
            # Nothing was stored, and the fault is one submission's own: halve the group until it stands alone.
            await self._commit_group(group[: len(group) // 2])
            await self._commit_group(group[len(group) // 2 :])
            return
        for _, done in group:
            try:
                done(error)
            except Exception:
                log.exception("a step after a commit failed")


def _bound_lists(compiled: SQLCompiler) -> list[BindParameter[Any]]:
    return [bind for bind in compiled.post_compile_params if bind.expanding and bind.required]


def _padded(values: Iterable[object]) -> list[object]:
    """Repeats the last item up to a power of two, because each length is a statement that the database keeps."""
    items = list(values)
    if len(items) > MAX_LIST_ITEMS:
        raise ValueError(f"an IN takes at most {MAX_LIST_ITEMS} items, not {len(items)}")
    return items + items[-1:] * ((1 << (len(items) - 1).bit_length()) - len(items))


def _required(compiled: Any) -> set[str]:
    return {name for bind, name in compiled.bind_names.items() if bind.required}
