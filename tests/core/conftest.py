import pytest

from axlr.store.sqlite import Sqlite
from axlr.store.transaction import Store


@pytest.fixture(scope="module")
async def store(tmp_path_factory):
    """A real store in this process. Its tests keep apart by their ids and keys."""
    database = Sqlite(tmp_path_factory.mktemp("store"))
    await database.open()
    yield Store(database)
    await database.close()
