"""The tables that both databases have. Each adds its own for postings, trigrams and vectors."""

from sqlalchemy import BigInteger, Column, Double, ForeignKey, Index, Integer, MetaData, Table, Text

from axlr.store.tables import Key, Serial

FORMAT = 1
"""Raise it when a table or the making of terms changes. An index in an older format is dropped and built again."""

metadata = MetaData()

Table("search_state", metadata, Column("name", Key, primary_key=True), Column("value", Text, nullable=False))

Table(
    "search_scopes",
    metadata,
    Column("id", Serial, primary_key=True, autoincrement=False),
    Column("name", Key, nullable=False, unique=True),
    Column("chunks", BigInteger, nullable=False),
    Column("terms", BigInteger, nullable=False),
)

Table(
    "search_documents",
    metadata,
    Column("id", Serial, primary_key=True, autoincrement=False),
    Column("scope", BigInteger, nullable=False),
    Column("name", Key, nullable=False),
    Column("mark", Text, nullable=False),
    Index("search_documents_by_name", "scope", "name", unique=True),
)

Table(
    "search_chunks",
    metadata,
    Column("id", Serial, primary_key=True, autoincrement=False),
    Column("scope", BigInteger, nullable=False),
    Column("document", BigInteger, nullable=False),
    Column("first", BigInteger, nullable=False),
    Column("last", BigInteger, nullable=False),
    Column("time", Key, nullable=False),
    Column("heading", Text, nullable=False),
    Column("terms", Text, nullable=False),
    Column("body", Text, nullable=False),
    Index("search_chunks_by_document", "document", "first"),
    Index("search_chunks_by_time", "scope", "time"),
)

Table(
    "search_terms",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("scope", BigInteger, nullable=False),
    Column("term", Key, nullable=False),
    Column("chunks", BigInteger, nullable=False),
    Index("search_terms_by_term", "scope", "term", unique=True),
)

Table(
    "search_models",
    metadata,
    Column("id", Key, primary_key=True),
    Column("definition", Text, nullable=False),
    Column("queued_through", BigInteger, nullable=False),
    Column("error", Text),
    Column("paused_until", Double, nullable=False),
)

Table(
    "search_unembedded",
    metadata,
    Column("chunk", BigInteger, ForeignKey("search_chunks.id", ondelete="CASCADE"), primary_key=True),
    Column("model", Key, primary_key=True),
    Column("scope", BigInteger, nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("due", Double),
    Index("search_unembedded_by_due", "model", "due", "chunk"),
    Index("search_unembedded_by_scope", "model", "scope", "attempts"),
)
