"""What a node refuses to start with."""

import socket
import sys
from subprocess import run

import pytest

from axlr import Server, load_config
from axlr.config import ConfigError
from axlr.store.database import StorageError
from tests.support.database import sql

PASSWORD = "hunter2"


@pytest.fixture
def closed_port():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield bound.getsockname()[1]


@pytest.fixture
def config_with(deploy):
    return lambda url: load_config(deploy(start=False, database_url=url).config_file)


async def test_checking_needs_no_database_and_starting_does(config_with, closed_port):
    pytest.importorskip("psycopg")
    server = Server(config_with(f"postgresql://axlr:{PASSWORD}@127.0.0.1:{closed_port}/axlr"))
    with pytest.raises(StorageError, match=r"PostgreSQL cannot be reached.*refused") as caught:
        await server.start()
    assert PASSWORD not in str(caught.value)


@pytest.mark.parametrize("password", ["a@hunter2", "a/hunter2", "hunter2/a", "%hunter2", "a?hunter2=/"])
def test_a_badly_escaped_password_is_refused_without_being_shown(config_with, password):
    pytest.importorskip("psycopg")
    with pytest.raises(ConfigError, match=r"database_url: .*percent-encode") as caught:
        Server(config_with(f"postgresql://axlr:{password}@127.0.0.1/axlr"))
    assert PASSWORD not in str(caught.value)


def test_a_profile_must_exist_and_leave_the_node_something_to_do(config_with, url):
    config = config_with(url)
    with pytest.raises(ConfigError, match="no profile 'batch'; choose one of all, web"):
        Server(config, profile="batch")
    with pytest.raises(ConfigError, match="nothing to do"):
        Server(config, profile="web", http=False)


def test_a_missing_extra_is_named(config_with, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(ConfigError, match=r"axlr-serve\[postgres\]"):
        Server(config_with("postgresql://127.0.0.1/axlr"))


def test_nothing_of_postgresql_is_imported_without_a_database_url(deploy):
    code = "import sys, axlr; axlr.Server(axlr.load_config(sys.argv[1])); print(*sys.modules)"
    config_file = deploy(start=False, database_url=None).config_file
    loaded = run([sys.executable, "-c", code, config_file], capture_output=True, text=True, check=True).stdout
    assert not {"psycopg", "procrastinate"} & set(loaded.split())


async def test_a_store_from_a_newer_release_is_refused_untouched(config_with, url):
    sql(url, "UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StorageError, match="format 9999"):
        await Server(config_with(url)).start()
    assert sql(url, "SELECT version_num, (SELECT count(*) FROM procrastinate_workers) FROM alembic_version") == [
        ("9999", 0)
    ]


def test_procrastinate_has_no_migration_that_ours_do_not_cover():
    """Migration 0002 makes the installed release's schema. A release that changes it needs a migration of ours."""
    schema = pytest.importorskip("procrastinate.schema")
    assert max(path.name for path in schema.migrations_path.glob("*.sql")).startswith("03.04.00_50")
