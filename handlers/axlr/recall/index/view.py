"""Reading from the index. A search gets nothing but a `View`, and a view shows nothing but its one scope."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from axlr.recall.index.base import TITLE, Probe, Sql
from axlr.recall.types import ALWAYS, Period


class Chunk(NamedTuple):
    id: int
    document: str
    first: int
    last: int
    time: str
    terms: str

    @property
    def is_title(self) -> bool:
        return self.first == TITLE


@dataclass(frozen=True, slots=True)
class View:
    _sql: Sql
    _scope: int
    _period: Period
    size: int
    mean_length: float

    @property
    def postings_budget(self) -> int:
        return self._sql.postings_budget

    def frequencies(self, terms: list[str]) -> dict[str, int]:
        """In how many chunks each term is. One that is in none is left out."""
        source = f"search_terms WHERE scope = :scope AND {self._sql.among('term', 'terms', str)}"
        return dict(self._sql.many("term, chunks", source, scope=self._scope, terms=terms))

    def containing(self, part: str, limit: int) -> list[tuple[str, int]]:
        return self._sql.containing(self._scope, part, limit)

    def resembling(self, term: str, limit: int) -> list[tuple[str, int]]:
        return self._sql.resembling(self._scope, term, limit)

    def holding(
        self, terms: Sequence[str], limit: int, match: Literal["all", "phrase"] = "all", *, titles: bool = False
    ) -> list[int]:
        keys = [f"{self._scope}{'t' if titles else 'b'}{term}" for term in terms]
        return self._sql.postings(self._scope, Probe(keys, match, limit), self._period)

    def nearest(self, model: str, vector: Any, limit: int) -> list[int]:
        return self._sql.nearest(self._scope, model, vector, self._period, limit)

    def chunks(self, ids: Collection[int]) -> list[Chunk]:
        """In the order of `ids`."""
        columns = "c.id, (SELECT name FROM search_documents d WHERE d.id = c.document), first, last, time, terms"
        found = {row[0]: Chunk._make(row) for row in self._of_chunks(columns, ids)}
        return [found[chunk_id] for chunk_id in ids if chunk_id in found]

    def bodies(self, ids: Iterable[int]) -> dict[int, str]:
        return dict(self._of_chunks("id, body", ids))

    def openings(self, titles: Iterable[int]) -> dict[int, int]:
        """The first chunk of the document of each title, if it has one."""
        first = f"""(SELECT id FROM search_chunks o
            WHERE o.document = c.document AND o.first > {TITLE} ORDER BY o.first, o.id LIMIT 1)"""
        return {title: opening for title, opening in self._of_chunks(f"c.id, {first}", titles) if opening}

    def activity(self, limit: int) -> list[tuple[str, int, int, str, str]]:
        """The documents with text in the period, latest first: the name, and the least and greatest first and time."""
        return self._sql.rows(
            f"""SELECT (SELECT name FROM search_documents WHERE id = document),
                min(first), max(first), min(time), max(time) AS latest
            FROM search_chunks WHERE scope = :scope AND time >= :after AND time < :before AND first > {TITLE}
            GROUP BY document ORDER BY latest DESC LIMIT :limit""",
            scope=self._scope,
            limit=limit,
            **self._period._asdict(),
        )

    def _of_chunks(self, columns: str, ids: Iterable[int]) -> list[Any]:
        # With the plus, the rows are found by id and not by going through the scope.
        source = f"search_chunks c WHERE {self._sql.among('c.id', 'ids', int)} AND +c.scope = :scope"
        wanted = list(ids)
        return self._sql.many(columns, source, ids=wanted, scope=self._scope) if wanted else []


def view(sql: Sql, scope_name: str, period: Period = ALWAYS) -> View | None:
    """None if the scope holds nothing."""
    found = "SELECT id, chunks, terms FROM search_scopes WHERE name = :name AND chunks > 0"
    for scope, chunks, terms in sql.rows(found, name=scope_name):
        return View(sql, scope, period, chunks, max(1, terms / chunks))
    return None
