"""The workspace's files as documents.

An update changes the live scope file by file. A rebuild fills a second scope, and one transaction swaps the names.
"""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar

from axlr.config import Config
from axlr.core.values import Json, new_id, timestamp
from axlr.recall import fusion, passages, runs
from axlr.recall.files import Files, Listed
from axlr.recall.index import documents, embeddings
from axlr.recall.index.base import TITLE, Index, Sql
from axlr.recall.index.documents import Document, NewChunk
from axlr.recall.index.view import view
from axlr.recall.pace import POLL_SECONDS, Pace, background_cpu, renewing
from axlr.recall.runs import IndexRun
from axlr.recall.types import FileHit, Mode, Readable
from axlr.store.database import ConflictError, StorageError

if TYPE_CHECKING:
    from axlr.recall.vectors import Vectors

log = logging.getLogger(__name__)

P = ParamSpec("P")
T = TypeVar("T")

BATCH_FILES = 1000
BATCH_CHARACTERS = 256 << 10
SWEEP_DOCUMENTS = 100


def scope_of(config: Config) -> str:
    return f"workspace {config.tools.native_executor_id}"


@dataclass(slots=True)
class _Batch:
    """A document's mark is the digest of its file and the file's stamp."""

    changed: list[tuple[str, str, str]] = field(default_factory=list)
    """The path, mark and text of each file that is new or has changed."""
    restamped: list[Document] = field(default_factory=list)
    void: list[Document] = field(default_factory=list)


class WorkspaceIndex:
    def __init__(
        self, config: Config, index: Index, vectors: "Vectors | None", readable: Readable, lease: float
    ) -> None:
        self.scope = scope_of(config)
        self._index, self._vectors, self._redact = index, vectors, config.redact
        self._files = Files(config.workspace, config.search.workspace, readable)
        self._pace = Pace(background_cpu)
        self._holder, self._lease = new_id(), lease

    async def request(self, mode: Mode) -> bool:
        """Returns whether the run has to wait for another."""
        waits = await self._index.write(runs.request, self.scope, mode)
        self._pace.wake()
        return waits

    def status(self, sql: Sql) -> Json:
        state, scope = runs.load(sql, self.scope), documents.find_scope(sql, self.scope)
        files = sql.value("SELECT count(*) FROM search_documents WHERE scope = :scope", scope=scope or 0)
        chunks = sql.value("SELECT chunks FROM search_scopes WHERE id = :scope", scope=scope or 0) or 0
        return {
            "status": "running" if state.running else "failed" if state.last and state.last.failed else "idle",
            "files": files,
            "chunks": chunks - files,  # each file has one more, for its path
            "last_run": state.last,
            "progress": state.current,
        }

    def search(self, sql: Sql, text: str, embedded: fusion.Embedded | None, limit: int) -> list[FileHit] | None:
        """None if the index was never built. The rules are asked again, as they may have changed since it was."""
        if not (visible := view(sql, self.scope)):
            return None if runs.load(sql, self.scope).last is None else []
        ranked = chain.from_iterable(fusion.search(visible, text, embedded).batches)
        shown = list(islice((one for one in ranked if not one.is_title and self._files.admits(one.document)), limit))
        bodies = visible.bodies(chunk.id for chunk in shown)
        return [FileHit(chunk.document, chunk.first, chunk.last, bodies[chunk.id]) for chunk in shown]

    async def serve(self) -> None:
        await self._pace.repeat(self._next_run)

    async def _next_run(self) -> bool:
        if not (await self._index.read(runs.load, self.scope)).claimable:
            return False
        if not (claimed := await self._index.write(runs.claim, self.scope, self._holder, self._lease)):
            return False
        run, resumed = claimed
        try:
            async with renewing(self._lease, lambda: self._write(run, lambda sql: None)):
                await self._perform(run, resumed)
        except ConflictError:
            return False
        except Exception as error:
            expected = isinstance(error, OSError | StorageError)
            log.error("indexing the workspace failed", extra={"cause": str(error)}, exc_info=not expected)
            run.failed = True
            run.error = self._redact(str(error)) if expected else "it broke; the server's log has the cause"
        run.finished_at = timestamp()
        await self._write(run, lambda sql: None)
        return True

    async def _write(
        self, run: IndexRun, job: Callable[Concatenate[Sql, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Only the holder of the run can write."""

        def reporting(sql: Sql) -> T:
            runs.report(sql, self.scope, self._holder, self._lease, run)
            return job(sql, *args, **kwargs)

        return await self._index.write(reporting)

    async def _perform(self, run: IndexRun, resumed: bool) -> None:
        staging, retired = f"next {self.scope}", f"retired {self.scope}"
        await self._sweep(run, retired)
        if not resumed:
            await self._sweep(run, staging)
        await self._fill(run, staging if run.mode == "rebuild" else self.scope)
        if run.mode == "rebuild":
            await self._write(run, _rename, [(self.scope, retired), (staging, self.scope)])
            await self._sweep(run, retired)

    async def _fill(self, run: IndexRun, name: str) -> None:
        scope = (await self._write(run, documents.scopes, [name]))[name]
        unseen = {document.name: document for document in await self._index.read(documents.in_scope, scope)}
        listed: list[Listed] = []
        walk = self._files.walk()
        while page := await asyncio.to_thread(list, islice(walk, BATCH_FILES)):
            listed += page
        run.total_files = len(listed)

        remaining = iter(listed)
        while run.done_files < run.total_files:
            started = self._pace.clock()
            batch = await asyncio.to_thread(self._compare, run, remaining, unseen)
            await self._write(run, _apply, scope, batch)
            await self._pace.give_way(started)
            await self._await_vectors(run, scope)
        gone = iter(unseen.values())
        while void := list(islice(gone, SWEEP_DOCUMENTS)):
            run.removed_files += len(void)
            await self._write(run, documents.remove, void)

    def _compare(self, run: IndexRun, listed: Iterator[Listed], unseen: dict[str, Document]) -> _Batch:
        batch, room = _Batch(), BATCH_CHARACTERS
        for path, stamp in islice(listed, BATCH_FILES):
            old = unseen.pop(path, None)
            old_digest, _, old_stamp = (old.mark if old else "").partition(" ")
            if stamp and stamp == old_stamp:
                run.unchanged_files += 1
                continue
            content = self._files.content(path)
            if content is None:
                run.skipped_files += 1
                if old:
                    unseen[path] = old
            elif old and content.digest == old_digest:
                run.unchanged_files += 1
                batch.restamped.append(old._replace(mark=f"{old_digest} {stamp}"))
            else:
                run.embedded_files += 1
                batch.void += [old] if old else []
                batch.changed.append((path, f"{content.digest} {stamp}", content.text))
                if (room := room - len(content.text)) <= 0:
                    break
        return batch

    async def _await_vectors(self, run: IndexRun, scope: int) -> None:
        """A failing model does not hold the run up: its chunks stay in the queue, and are found by their words."""
        if vectors := self._vectors:
            while await self._index.read(embeddings.awaited, vectors.model, scope):
                started = self._pace.clock()
                if not await vectors.step():
                    await asyncio.sleep(POLL_SECONDS / 10)
                await self._pace.give_way(started)
            run.error = await self._index.read(_why_lacking, vectors.model, scope)

    async def _sweep(self, run: IndexRun, name: str) -> None:
        while await self._write(run, _shrink, name):
            pass


def _apply(sql: Sql, scope: int, batch: _Batch) -> None:
    added, chunks = [], []
    for document_id, (path, mark, text) in zip(sql.new_ids("document", len(batch.changed)), batch.changed, strict=True):
        added.append(document := Document(document_id, scope, path, mark))
        chunks.append(NewChunk(document, TITLE, TITLE, path))
        chunks += [NewChunk(document, *passage, heading=path) for passage in passages.split(text)]
    documents.remove(sql, batch.void)
    documents.save(sql, added + batch.restamped)
    documents.add_chunks(sql, chunks)


def _why_lacking(sql: Sql, model: str, scope: int) -> str | None:
    if not embeddings.lacking(sql, model, scope):
        return None
    return f"some passages have no vectors yet: {embeddings.last_error(sql, model) or 'they are to be tried again'}"


def _rename(sql: Sql, names: Sequence[tuple[str, str]]) -> None:
    for old, new in names:
        sql.run("UPDATE search_scopes SET name = :new WHERE name = :old", old=old, new=new)


def _shrink(sql: Sql, name: str) -> bool:
    """Remove some of a scope's documents, or with none left, the scope. Returns whether there is more."""
    if (scope := documents.find_scope(sql, name)) is None:
        return False
    if found := documents.in_scope(sql, scope, SWEEP_DOCUMENTS):
        documents.remove(sql, found)
    else:
        sql.run("DELETE FROM search_scopes WHERE id = :scope", scope=scope)
    return bool(found)
