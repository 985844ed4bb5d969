"""The code that decides who is calling, with no server around it."""

import pytest

from axlr.config import parse_config
from tests.support.deployment import Deployment
from tests.support.issuer import Issuer


@pytest.fixture(scope="session")
def unstarted(tmp_path_factory):
    return Deployment(tmp_path_factory.mktemp("auth"), roles={"admin": ["admin"]}, database_url=None)


@pytest.fixture
def own():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture
def configured(unstarted):
    def configured(*issuers, **settings):
        return parse_config(
            unstarted.config | {"token_listen": "127.0.0.1:0", "auth": {"issuers": [*issuers]}} | settings
        )

    return configured
