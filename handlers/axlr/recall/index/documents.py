"""Writing to the index: scopes, documents and chunks, with the counts that ranking needs kept in step."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from axlr.recall import words
from axlr.recall.index.base import TITLE, Sql

REMOVAL_BATCH = 1000


class Document(NamedTuple):
    id: int
    scope: int
    name: str
    mark: str
    """How far its source has been indexed, in a form that only that source reads."""


class NewChunk(NamedTuple):
    document: Document
    first: int
    last: int
    """A range of lines. For a message both are its number, and for a title both are `TITLE`."""
    body: str
    time: str = ""
    heading: str = ""
    """Is searched and embedded with the body, and is not part of it."""


def find_scope(sql: Sql, name: str) -> int | None:
    found: int | None = sql.value("SELECT id FROM search_scopes WHERE name = :name", name=name)
    return found


def scopes(sql: Sql, names: Iterable[str]) -> dict[str, int]:
    """The id of each, made if need be."""
    wanted = sorted(set(names))
    found = dict(sql.many("name, id", f"search_scopes WHERE {sql.among('name', 'names', str)}", names=wanted))
    for name in wanted:
        if name not in found:
            [found[name]] = sql.new_ids("scope", 1)
            sql.run("INSERT INTO search_scopes VALUES (:id, :name, 0, 0)", id=found[name], name=name)
    return found


def find(sql: Sql, keys: list[tuple[int, str]]) -> list[Document]:
    """Those that exist, by scope and name."""
    source = f"""{sql.each("keys", scope=int, name=str)} AS wanted CROSS JOIN search_documents d
        WHERE d.scope = wanted.scope AND d.name = wanted.name"""
    return list(map(Document._make, sql.many("d.id, d.scope, d.name, d.mark", source, keys=keys)))


def in_scope(sql: Sql, scope: int, limit: int = 2**62) -> list[Document]:
    source = "(SELECT * FROM search_documents WHERE scope = :scope LIMIT :limit) AS found"
    return list(map(Document._make, sql.many("id, scope, name, mark", source, scope=scope, limit=limit)))


def save(sql: Sql, documents: list[Document]) -> None:
    rows = sql.each("documents", id=int, scope=int, name=str, mark=str)
    sql.run(
        f"""INSERT INTO search_documents SELECT * FROM {rows} AS saved WHERE true
        ON CONFLICT (id) DO UPDATE SET mark = excluded.mark""",
        documents=documents,
    )


def add_chunks(sql: Sql, chunks: Sequence[NewChunk]) -> None:
    if not chunks:
        return
    ids, tally, rows = sql.new_ids("chunk", len(chunks)), _Tally(), []
    for chunk_id, (document, first, last, body, time, heading) in zip(ids, chunks, strict=True):
        terms = words.terms(f"{heading} {body}")
        tally.count(document.scope, terms)
        rows.append((chunk_id, document.scope, document.id, first, last, time, heading, " ".join(terms), body))
    columns = sql.each(
        "rows", id=int, scope=int, document=int, first=int, last=int, time=str, heading=str, terms=str, body=str
    )
    sql.run(f"INSERT INTO search_chunks SELECT * FROM {columns} AS added", rows=rows)
    sql.post(ids.start)
    tally.apply(sql, 1)


def remove_titles(sql: Sql, documents: Sequence[Document]) -> None:
    _remove_chunks(sql, documents, f"AND first = {TITLE}")


def remove(sql: Sql, documents: Sequence[Document]) -> None:
    if documents:
        _remove_chunks(sql, documents, "")
        sql.run(f"DELETE FROM search_documents WHERE {sql.among('id', 'ids', int)}", ids=[one.id for one in documents])


def _remove_chunks(sql: Sql, documents: Sequence[Document], condition: str) -> None:
    source = f"""(SELECT id, scope, terms FROM search_chunks
        WHERE {sql.among("document", "ids", int)} {condition} LIMIT {REMOVAL_BATCH}) AS found"""
    while documents and (rows := sql.many("id, scope, terms", source, ids=[one.id for one in documents])):
        tally, ids = _Tally(), [row[0] for row in rows]
        for _, scope, terms in rows:
            tally.count(scope, terms.split())
        sql.unpost(ids)
        sql.run(f"DELETE FROM search_chunks WHERE {sql.among('id', 'ids', int)}", ids=ids)
        tally.apply(sql, -1)


class _Tally:
    """What some chunks add to each scope's size and vocabulary. A term leaves with the last chunk that holds it."""

    def __init__(self) -> None:
        self._holders: defaultdict[int, Counter[str]] = defaultdict(Counter)
        self._chunks: Counter[int] = Counter()
        self._terms: Counter[int] = Counter()

    def count(self, scope: int, terms: list[str]) -> None:
        self._holders[scope].update(set(terms))
        self._chunks[scope] += 1
        self._terms[scope] += len(terms)

    def apply(self, sql: Sql, sign: int) -> None:
        for scope, holders in sorted(self._holders.items()):
            sql.run(
                "UPDATE search_scopes SET chunks = chunks + :chunks, terms = terms + :terms WHERE id = :scope",
                chunks=sign * self._chunks[scope],
                terms=sign * self._terms[scope],
                scope=scope,
            )
            sql.run(
                f"""INSERT INTO search_terms (scope, term, chunks)
                SELECT :scope, term, chunks * :sign FROM {sql.each("rows", term=str, chunks=int)} AS counted WHERE true
                ON CONFLICT (scope, term) DO UPDATE SET chunks = search_terms.chunks + excluded.chunks""",
                scope=scope,
                sign=sign,
                rows=list(holders.items()),
            )
            if sign < 0:
                unused = f"scope = :scope AND {sql.among('term', 'terms', str)} AND chunks <= 0"
                sql.run(f"DELETE FROM search_terms WHERE {unused}", scope=scope, terms=list(holders))
