from dataclasses import replace

import pytest

from axlr.store.sqlite import Sqlite
from axlr.store.transaction import Store
from tests.core.paying import PAY
from tests.support.tools import Rig


@pytest.fixture(scope="module")
async def store(tmp_path_factory):
    """A real store in this process. Its tests keep apart by their ids and keys."""
    database = Sqlite(tmp_path_factory.mktemp("store"))
    await database.open()
    yield Store(database)
    await database.close()


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    return Rig(tmp_path_factory.mktemp("gate"))


@pytest.fixture
def agents(rig):
    def make(permission=None, **changes):
        rig.configure([replace(PAY, **changes)], permissions={"pay": permission or {}})
        return rig.agents

    return make
