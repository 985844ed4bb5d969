import pytest

from tests.cluster.nodes import Cluster
from tests.support.database import postgres_database


@pytest.fixture
def url():
    with postgres_database(migrated=True) as url:
        yield url


@pytest.fixture
def cluster(url, deploy):
    return Cluster(deploy, url)
