import pytest

from tests.support.clients import EitherClient, settings


@pytest.fixture(params=["blocking", "async"])
def kind(request):
    return request.param


@pytest.fixture
def connect(kind):
    """`connect(deployment, principal, **options)` gives each kind of client in turn, behind one blocking face."""
    made = []

    def connect(deployment, principal="admin", **options):
        made.append(EitherClient(kind, **settings(deployment, principal) | options))
        return made[-1]

    yield connect
    for client in made:
        client.close()
