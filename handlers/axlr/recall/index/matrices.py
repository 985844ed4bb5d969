"""Nearest vectors for SQLite, which has no such search: a scope's vectors are read once and kept in memory.

Comparing with every vector is bound by memory's speed. So in a large scope a sketch of one bit a dimension picks a
shortlist first, and only that is compared exactly.
"""

import threading
from collections import OrderedDict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from axlr.recall.index.base import IN_PERIOD, Sql
from axlr.recall.types import ALWAYS, Period

MAX_BYTES = 512 << 20
"""Past this, the scopes that were searched longest ago leave memory."""
BLOCK_ROWS = 4096
EXACT_NUMBERS = 8_000_000
"""Up to this many numbers, which is about 20,000 vectors of 384, all are compared."""
SHORTLIST_SHARE = 0.05

Floats = NDArray[np.float32]


class Matrix:
    def __init__(self) -> None:
        self.blocks: list[Floats] = []
        """All but the last have `BLOCK_ROWS` rows."""
        self.chunks: NDArray[np.int64] = np.empty(0, np.int64)
        """Of each row. It is 0 once that chunk is known to be gone."""
        self.read_through = 0
        self._sketches: list[NDArray[np.uint64]] = []
        self._centre: Any = None

    def read_new(self, sql: Sql, scope: int, model: str) -> None:
        while rows := sql.rows(
            """SELECT id, chunk, vector FROM search_vectors
            WHERE model = :model AND scope = :scope AND id > :after ORDER BY id LIMIT :limit""",
            model=model,
            scope=scope,
            after=self.read_through,
            limit=BLOCK_ROWS - len(self.chunks) % BLOCK_ROWS,
        ):
            ids, chunks, vectors = zip(*rows, strict=True)
            self.extend(chunks, np.frombuffer(b"".join(vectors), np.float32).reshape(len(rows), -1))
            self.read_through = ids[-1]

    def extend(self, chunks: tuple[int, ...], vectors: Floats) -> None:
        """They must fit in the last block, or if that is full, in a new one."""
        self.blocks.append(np.vstack([self.blocks.pop(), vectors]) if len(self.chunks) % BLOCK_ROWS else vectors)
        self.chunks = np.append(self.chunks, chunks)
        if len(self.blocks[-1]) == BLOCK_ROWS:
            if not self._sketches:  # most models' vectors lean one way, and their own signs would say little
                self._centre = self.blocks[0].mean(axis=0)
            self._sketches.append(self._sketch(self.blocks[-1]))

    def nearest(self, vector: Floats, allowed: NDArray[np.bool_], limit: int) -> list[int]:
        rows = self._shortlist(vector, allowed, limit)
        by_block = np.split(rows, np.searchsorted(rows, np.arange(1, len(self.blocks)) * BLOCK_ROWS))
        parts = (
            block if len(some) == len(block) else block[some % BLOCK_ROWS]
            for block, some in zip(self.blocks, by_block, strict=True)
        )
        # vecdot keeps to this thread; a matrix product would start more, which spin on the cores that serve turns.
        scores = np.concatenate([np.vecdot(part, vector) for part in parts])
        best = np.argpartition(-scores, limit)[:limit] if len(scores) > limit else np.arange(len(scores))
        best = best[np.argsort(-scores[best], kind="stable")]
        return list(map(int, self.chunks[rows[best[scores[best] > 0]]]))

    def _shortlist(self, vector: Floats, allowed: NDArray[np.bool_], limit: int) -> NDArray[np.intp]:
        """Rows in rising order. Those of a block that is not full have no sketch, and are always among them."""
        rows = np.flatnonzero(allowed)
        if len(rows) * len(vector) <= EXACT_NUMBERS or not self._sketches:
            return rows
        asked, distances = self._sketch(vector[None]), np.zeros(len(allowed), np.uint16)
        distances[: len(self._sketches) * BLOCK_ROWS] = np.concatenate(
            [np.bitwise_count(sketch ^ asked).sum(axis=0, dtype=np.uint16) for sketch in self._sketches]
        )
        distances = distances[rows]
        wanted = max(len(rows) * SHORTLIST_SHARE, limit) + len(allowed) % BLOCK_ROWS
        return rows[distances <= np.searchsorted(np.bincount(distances).cumsum(), wanted)]

    def _sketch(self, vectors: Floats) -> NDArray[np.uint64]:
        """A column for each vector."""
        bits = np.pad(vectors > self._centre, ((0, 0), (0, -vectors.shape[1] % 64)))
        return np.ascontiguousarray(np.packbits(bits, axis=1).view(np.uint64).T)


class Matrices:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._matrices: OrderedDict[tuple[int, str], Matrix] = OrderedDict()

    def nearest(self, sql: Sql, scope: int, model: str, vector: Floats, period: Period, limit: int) -> list[int]:
        with self._lock:
            matrix = self._current(sql, scope, model)
            allowed = matrix.chunks < (sql.state("next chunk", int) or 0)  # another reader may have had a later view
            if period != ALWAYS:
                in_period = sql.ids(f"SELECT json_group_array(id) FROM ({IN_PERIOD})", scope=scope, **period._asdict())
                allowed &= np.isin(matrix.chunks, in_period)
            existing = f"SELECT json_group_array(id) FROM search_chunks WHERE {sql.among('id', 'chunks', int)}"
            while matrix.blocks:
                chunks = matrix.nearest(vector, allowed & (matrix.chunks > 0), limit)
                if not (gone := set(chunks).difference(sql.ids(existing, chunks=chunks))):
                    return chunks
                matrix.chunks[np.isin(matrix.chunks, list(gone))] = 0
            return []

    def _current(self, sql: Sql, scope: int, model: str) -> Matrix:
        matrix = self._matrices.pop((scope, model), None)
        alive = sql.value("SELECT chunks FROM search_scopes WHERE id = :scope", scope=scope)
        if matrix is None or len(matrix.chunks) > 1.25 * alive:
            matrix = Matrix()
            scopes = set(sql.ids("SELECT json_group_array(id) FROM search_scopes"))  # a rebuild leaves one behind
            self._matrices = OrderedDict(item for item in self._matrices.items() if item[0][0] in scopes)
        matrix.read_new(sql, scope, model)
        self._matrices[scope, model] = matrix
        while len(self._matrices) > 1 and self._bytes() > MAX_BYTES:
            self._matrices.popitem(last=False)
        return matrix

    def _bytes(self) -> int:
        return sum(block.nbytes for matrix in self._matrices.values() for block in matrix.blocks)
