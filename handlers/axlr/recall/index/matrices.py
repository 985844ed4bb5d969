"""Exact nearest vectors for SQLite, which has no such search: a scope's vectors are read once and kept in memory."""

import threading
from collections import OrderedDict
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from axlr.recall.index.base import IN_PERIOD, Sql
from axlr.recall.types import ALWAYS, Period

MAX_BYTES = 512 << 20
"""Past this, the scopes that were searched longest ago leave memory."""
BLOCK_ROWS = 4096

Floats = NDArray[np.float32]


@dataclass(slots=True)
class _Matrix:
    blocks: list[Floats] = field(default_factory=list)
    """All but the last have `BLOCK_ROWS` rows."""
    chunks: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    """Of each row. It is 0 once that chunk is known to be gone."""
    read_through: int = 0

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
            block = np.frombuffer(b"".join(vectors), np.float32).reshape(len(rows), -1)
            self.blocks.append(np.vstack([self.blocks.pop(), block]) if len(self.chunks) % BLOCK_ROWS else block)
            self.chunks, self.read_through = np.append(self.chunks, chunks), ids[-1]


class Matrices:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._matrices: OrderedDict[tuple[int, str], _Matrix] = OrderedDict()

    def nearest(self, sql: Sql, scope: int, model: str, vector: Floats, period: Period, limit: int) -> list[int]:
        with self._lock:
            matrix = self._current(sql, scope, model)
            if not matrix.blocks:
                return []
            # einsum keeps to this thread; BLAS would start more, which spin on the cores that serve turns.
            scores = np.concatenate([np.einsum("ij,j->i", block, vector) for block in matrix.blocks])
            if period != ALWAYS:
                allowed = sql.ids(f"SELECT json_group_array(id) FROM ({IN_PERIOD})", scope=scope, **period._asdict())
                scores[~np.isin(matrix.chunks, allowed)] = 0
            newest = sql.state("next chunk", int) or 0  # another reader may have a later view than this one
            while True:
                rows = np.flatnonzero((scores > 0) & (matrix.chunks > 0) & (matrix.chunks < newest))
                if len(rows) > limit:
                    rows = rows[np.argpartition(-scores[rows], limit)[:limit]]
                chunks: list[int] = matrix.chunks[rows[np.argsort(-scores[rows], kind="stable")]].tolist()
                found = f"SELECT json_group_array(id) FROM search_chunks WHERE {sql.among('id', 'chunks', int)}"
                if not (gone := set(chunks).difference(sql.ids(found, chunks=chunks))):
                    return chunks
                matrix.chunks[np.isin(matrix.chunks, list(gone))] = 0

    def _current(self, sql: Sql, scope: int, model: str) -> _Matrix:
        matrix = self._matrices.pop((scope, model), None)
        alive = sql.value("SELECT chunks FROM search_scopes WHERE id = :scope", scope=scope)
        if matrix is None or len(matrix.chunks) > 1.25 * alive:
            matrix = _Matrix()
        matrix.read_new(sql, scope, model)
        self._matrices[scope, model] = matrix
        while len(self._matrices) > 1 and self._bytes() > MAX_BYTES:
            self._matrices.popitem(last=False)
        return matrix

    def _bytes(self) -> int:
        return sum(block.nbytes for matrix in self._matrices.values() for block in matrix.blocks)
