"""Reaching into a deployment's store, as someone with access to the database could."""

import sqlite3
from contextlib import closing

from sqlalchemy import bindparam, insert

from axlr.store.tables import audit, metadata
from tests.support.database import sql

ADD_AUDIT = insert(audit).values(call_id=bindparam("call_id"), doc=bindparam("doc")).inline()


def run_sql(deployment, statement):
    """The statement's rows, on whichever database the deployment has."""
    if url := deployment.config.get("database_url"):
        return sql(url, statement)
    with closing(sqlite3.connect(deployment.state_dir / "axlr.db")) as connection, connection:
        return connection.execute(statement).fetchall()


def contents(deployment):
    """Every row but what a running server works off: the search index's backlog, and the ledger, which is summed."""
    tables = metadata.tables.keys() - {"unindexed", "charges", "usage_by_day", "usage_by_principal"}
    spent = "SELECT requests FROM charges UNION ALL SELECT requests FROM usage_by_day WHERE scope = 'all'"
    rows = {name: sorted(run_sql(deployment, f"SELECT * FROM {name}"), key=repr) for name in tables}
    return rows | {"ledger": [sum(count for (count,) in run_sql(deployment, spent))]}
