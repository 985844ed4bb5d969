"""Reaching into a deployment's store, as someone with access to the database could."""

import sqlite3
from contextlib import closing

from axlr.store.tables import metadata
from tests.support.database import sql


def run_sql(deployment, statement):
    """The statement's rows, on whichever database the deployment has."""
    if url := deployment.config.get("database_url"):
        return sql(url, statement)
    with closing(sqlite3.connect(deployment.state_dir / "axlr.db")) as connection, connection:
        return connection.execute(statement).fetchall()


def contents(deployment):
    """Every row but the search index's backlog, which a running server works off."""
    tables = metadata.tables.keys() - {"unindexed"}
    return {name: sorted(run_sql(deployment, f"SELECT * FROM {name}"), key=repr) for name in tables}
