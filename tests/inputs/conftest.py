import pytest

from tests.cli.conftest import bare_ctl, ctl
from tests.client.conftest import connect, kind
from tests.support.deployment import Deployment
from tests.support.model import WIRES

__all__ = ["bare_ctl", "connect", "ctl", "kind"]


@pytest.fixture(scope="package")
def wired(tmp_path_factory, model):
    """A server with a provider for each wire, named after it, that passes model names through."""
    providers = [model.provider(wire, wire) for wire in WIRES]
    with Deployment(tmp_path_factory.mktemp("wired"), model.base_url, forked=True, providers=providers) as deployment:
        yield deployment.start()
