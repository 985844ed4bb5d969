import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Column, MetaData, Table, create_engine, create_mock_engine

from axlr.store import schema
from axlr.store.database import StorageError
from axlr.store.sqlite import Sqlite
from axlr.store.tables import Key, Serial, local_metadata, metadata, partial_index

pytestmark = pytest.mark.sqlite


@pytest.fixture
async def path(tmp_path):
    database = Sqlite(tmp_path)
    await database.open()
    await database.close()
    return database.path


async def test_the_migrations_build_exactly_the_declared_tables(path):
    with create_engine(f"sqlite:///{path}").connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), [metadata, local_metadata]) == []


@pytest.mark.parametrize(
    ("dialect", "columns"),
    [("sqlite", "id INTEGER NOT NULL, name TEXT"), ("postgresql", 'id BIGSERIAL NOT NULL, name TEXT COLLATE "C"')],
)
def test_what_old_migrations_import_from_the_tables_still_means_what_it_did(dialect, columns):
    """A change here would make new stores differ from upgraded ones. Give the tables a new helper instead."""
    made = []
    engine = create_mock_engine(f"{dialect}://", lambda ddl, *_: made.append(str(ddl.compile(dialect=engine.dialect))))
    indexes = partial_index("plain", "id > 1", "name"), partial_index("one", "id > 2", "name", "id", unique=True)
    Table("t", MetaData(), Column("id", Serial, primary_key=True), Column("name", Key), *indexes).create(engine)
    assert {" ".join(statement.split()) for statement in made} == {
        f"CREATE TABLE t ( {columns}, PRIMARY KEY (id) )",
        "CREATE INDEX plain ON t (name) WHERE id > 1",
        "CREATE UNIQUE INDEX one ON t (name, id) WHERE id > 2",
    }


def test_the_file_names_give_the_same_line_of_revisions_as_alembic():
    line = [script.revision for script in ScriptDirectory(str(schema.MIGRATIONS)).walk_revisions()]
    assert line[::-1] == schema.revisions()


async def test_a_store_from_a_newer_release_is_refused_untouched(path):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    before = path.read_bytes()
    with pytest.raises(StorageError, match="format 9999"):
        await Sqlite(path.parent).open()
    assert path.read_bytes() == before


async def test_a_file_that_is_no_database_is_refused_by_name(tmp_path):
    (tmp_path / "axlr.db").write_text("not a database " * 100)
    with pytest.raises(StorageError, match=r"axlr\.db: file is not a database"):
        await Sqlite(tmp_path).open()
