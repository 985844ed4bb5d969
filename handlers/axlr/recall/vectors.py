"""The vector side of search: embedding chunks in the background, and queries against the clock."""

import asyncio
import logging
import time

from axlr.recall.embedders import BATCH_SECONDS, Embedder, EmbeddingError
from axlr.recall.fusion import Embedded
from axlr.recall.index import embeddings
from axlr.recall.index.base import Index, Sql

log = logging.getLogger(__name__)

LONGEST_PAUSE_SECONDS = 30


class Vectors:
    def __init__(self, index: Index, embedder: Embedder) -> None:
        self.model = embedder.model.id
        self._index, self._embedder = index, embedder
        self._stepping = asyncio.Lock()
        self._pause = self._resume = 0.0
        self._query_fault: str | None = None

    async def prepare(self) -> None:
        try:
            await self._embedder.prepare()
        except EmbeddingError as error:
            log.warning("the embedding model did not load", extra={"model": self.model, "cause": str(error)})

    def close(self) -> None:
        self._embedder.close()

    async def query(self, text: str, seconds: float) -> Embedded | None:
        """None on any failure: the search is then lexical."""
        try:
            embedded = Embedded(self.model, await self._embedder.query(text, seconds))
        except EmbeddingError as error:
            if str(error) != self._query_fault:
                log.warning("a query was not embedded", extra={"model": self.model, "cause": str(error)})
            self._query_fault = str(error)
            return None
        self._query_fault = None
        return embedded

    async def step(self) -> bool:
        """Embed one batch. Returns whether it did."""
        async with self._stepping:
            if not await self._index.read(self._is_due):
                return False
            lease = BATCH_SECONDS + 10 if self._index.shared else 0
            batch = await self._index.write(embeddings.claim, self._embedder.model, lease)
            return batch is not None and await self._embed(batch)

    def _is_due(self, sql: Sql) -> bool:
        """`retry-failed` clears the error, and so ends the pause."""
        paused = time.monotonic() < self._resume and embeddings.last_error(sql, self.model)
        return not paused and embeddings.has_work(sql, self.model)

    async def _embed(self, batch: embeddings.Batch) -> bool:
        try:
            vectors = await self._embedder.documents(batch.texts)
        except EmbeddingError as error:
            log.warning("chunks were not embedded", extra={"model": self.model, "cause": str(error)})
            self._pause = min(self._pause * 2 or 0.25, LONGEST_PAUSE_SECONDS)
            self._resume = time.monotonic() + self._pause
            await self._index.write(embeddings.fail, self.model, batch, str(error))
            return False
        self._pause = 0
        await self._index.write(embeddings.store, self.model, batch, vectors)
        return True
