from contextlib import ExitStack

import pytest

from axlr.store.sqlite import Sqlite
from tests.support.database import postgres_database


@pytest.fixture(params=["sqlite", "postgres"])
async def database(request, tmp_path):
    with ExitStack() as stack:
        if request.param == "sqlite":
            database = Sqlite(tmp_path)
        else:
            url = stack.enter_context(postgres_database(migrated=True))
            from axlr.store.postgres import Postgres

            database = Postgres(url)
        await database.open()
        yield database
        await database.close()
