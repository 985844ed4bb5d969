import pytest

from tests.adapters.clients import SETTINGS
from tests.support.deployment import Deployment
from tests.support.issuer import Issuer


@pytest.fixture(scope="session")
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture(scope="session")
def server(tmp_path_factory, model, issuer):
    """The shared server of this folder takes certificates and tokens."""
    tokens = {"token_listen": "127.0.0.1:0", "auth": {"issuers": [issuer.entry()]}}
    with Deployment(tmp_path_factory.mktemp("adapters"), model.base_url, forked=True, **SETTINGS, **tokens) as made:
        yield made.start()
