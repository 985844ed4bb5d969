"""What an operator does to the index from another process, while the server runs or not."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from axlr.config import Config
from axlr.recall import conversations
from axlr.recall.index import embeddings
from axlr.recall.index.base import TITLE, Index, Sql, reset
from axlr.recall.index.connect import index_for
from axlr.store import sqlite
from axlr.store.database import StorageError

PRUNE_BATCH = 2000


@dataclass(frozen=True, slots=True)
class Lexical:
    sessions: int
    """That the store has."""
    waiting_sessions: int
    """With changes that the index has not seen."""
    backfilling: bool
    files: int
    chunks: int


@dataclass(frozen=True, slots=True)
class Vector:
    model: str
    use: str
    """`active`, `configured`, or `removed` for one that `prune` would delete."""
    embedded: int
    pending: int
    failed: int
    error: str | None


@dataclass(frozen=True, slots=True)
class Coverage:
    lexical: Lexical
    vector: list[Vector]
    complete: bool


@asynccontextmanager
async def _opened(config: Config) -> AsyncIterator[Index]:
    if not config.database_url and not Path(config.state_dir, sqlite.FILE_NAME).exists():
        raise StorageError(f"{config.state_dir} holds no store: start the server once first")
    index = index_for(config)
    try:
        yield index
    finally:
        await index.close()


async def backfill(config: Config) -> None:
    """Only enqueues: a server compares every session with the index, and embeds whatever has no vector."""

    def enqueue(sql: Sql) -> None:
        conversations.request_backfill(sql)
        sql.run("UPDATE search_models SET queued_through = 0")

    async with _opened(config) as index:
        await index.write(enqueue)


async def retry_failed(config: Config) -> int:
    """How many chunks are due again."""
    async with _opened(config) as index:
        return await index.write(embeddings.retry_failed, config.search.embedding_model or "")


async def prune(config: Config) -> dict[str, int]:
    """How many vectors were deleted of each model that the configuration no longer lists."""
    pruned: dict[str, int] = {}
    async with _opened(config) as index:
        stored = await index.read(lambda sql: sql.many("id", "search_models"))
        for model in sorted({model for (model,) in stored} - _listed(config)):
            pruned[model] = 0
            while (deleted := await index.write(embeddings.forget, model, PRUNE_BATCH)) == PRUNE_BATCH:
                pruned[model] += deleted
                await asyncio.sleep(0.1)  # SQLite has no queue of writers, so the server's needs a gap to get in
            pruned[model] += deleted
    return pruned


async def discard(config: Config) -> None:
    """For a store that was restored or replaced, with no server running: the index fills itself again."""
    async with _opened(config) as index:
        await index.write(reset)


async def coverage(config: Config) -> Coverage:
    async with _opened(config) as index:
        return await index.read(_coverage, config)


def _listed(config: Config) -> set[str]:
    return {model.id for model in config.embedding_models or ()}


def _coverage(sql: Sql, config: Config) -> Coverage:
    with sql.store() as store:
        sessions = store.value("SELECT count(*) FROM sessions")
        waiting = store.value("SELECT count(DISTINCT session_id) FROM unindexed")
    files = sql.value(
        "SELECT count(*) FROM search_documents WHERE scope IN (SELECT id FROM search_scopes WHERE name LIKE :name)",
        name="workspace %",
    )
    chunks = sql.value(f"SELECT count(*) FROM search_chunks WHERE first > {TITLE}")
    lexical = Lexical(sessions, waiting, conversations.backfilling(sql), files, chunks)

    active, errors, vectors = config.search.embedding_model, dict(sql.many("id, error", "search_models")), []
    for model in sorted({*errors, *filter(None, [active])}):
        embedded = failed = 0
        if model in errors:
            embedded = sql.value("SELECT count(*) FROM search_vectors WHERE model = :model", model=model)
            failed = sql.value("SELECT count(*) FROM search_unembedded WHERE model = :id AND attempts > 0", id=model)
        use = "active" if model == active else "configured" if model in _listed(config) else "removed"
        pending = chunks - embedded - failed if model == active else 0
        vectors.append(Vector(model, use, embedded, pending, failed, errors.get(model)))
    embedded_all = all(one.embedded == chunks for one in vectors if one.model == active)
    return Coverage(lexical, vectors, not (waiting or lexical.backfilling) and embedded_all)
