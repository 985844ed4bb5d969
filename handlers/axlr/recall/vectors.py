"""The vector side of search: embedding chunks in the background, and queries against the clock."""

import asyncio
import logging

from axlr.recall.embedders import Embedder, EmbeddingError
from axlr.recall.fusion import Embedded
from axlr.recall.index import embeddings
from axlr.recall.index.base import Index
from axlr.recall.pace import renewing

log = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.25, 30


class Vectors:
    def __init__(self, index: Index, embedder: Embedder, lease: float) -> None:
        self.model = embedder.model.id
        self._index, self._embedder, self._lease = index, embedder, lease
        self._stepping = asyncio.Lock()
        self._pause = 0.0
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
            if not await self._index.read(embeddings.has_work, self.model):
                return False
            batch = await self._index.write(embeddings.claim, self._embedder.model, self._lease)
            return batch is not None and await self._embed(batch)

    async def _embed(self, batch: embeddings.EmbeddingBatch) -> bool:
        try:
            async with renewing(
                self._lease, lambda: self._index.write(embeddings.renew, self.model, batch, self._lease)
            ):
                vectors = await self._embedder.documents(batch.texts)
        except EmbeddingError as error:
            log.warning("chunks were not embedded", extra={"model": self.model, "cause": str(error)})
            self._pause = min(self._pause * 2 or FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS)
            await self._index.write(embeddings.fail, self.model, batch, str(error), self._pause)
            return False
        self._pause = 0
        await self._index.write(embeddings.store, self.model, batch, vectors)
        return True
