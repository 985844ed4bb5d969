import pytest

from tests.support.deployment import Deployment
from tests.transports.clients import Clients


@pytest.fixture(scope="session")
def server(tmp_path_factory, model):
    """The shared server of this folder also listens for gRPC, and has a default model."""
    settings = {"grpc_listen": "127.0.0.1:0", "defaults": {"model": "demo"}}
    with Deployment(tmp_path_factory.mktemp("transports"), model.base_url, **settings) as deployment:
        yield deployment.start()


@pytest.fixture(scope="session")
def clients(server):
    with Clients(server) as clients:
        yield clients
