"""Single sign-on against a certified OpenID Connect provider."""

import json
import re
import subprocess

import httpx2
import lxml.html
import pytest

import axlr
from tests.support.certified_issuer import certified_issuer
from tests.support.clients import AXLRCTL, private_home, run_program
from tests.support.issuer import AUDIENCE
from tests.support.waiting import PATIENCE

pytestmark = pytest.mark.node


@pytest.fixture(scope="module")
def provider():
    with certified_issuer() as url:
        yield url


@pytest.fixture(scope="module")
def server(deploy_for_module, provider):
    roles = {"staff": ["session_client"], "backends": ["gateway", "session_client"]}
    issuer = {"id": "sso", "issuer": provider, "audience": AUDIENCE, "roles_claim": "groups", "roles": roles}
    issuer |= {"client_id": "axlrctl", "scopes": ["agents"]}
    return deploy_for_module(token_listen="127.0.0.1:0", auth={"issuers": [issuer]}, defaults={"model": "demo"})


def confirm_in_a_browser(url, user):
    """Submits each page's form: the code, its confirmation, the password and the consent."""
    with httpx2.Client(follow_redirects=True, trust_env=False) as browser:
        page = browser.get(url)
        while forms := lxml.html.fromstring(page.text, base_url=str(page.url)).forms:
            fields = dict(forms[0].fields)
            page = browser.post(
                forms[0].action, data=fields | ({"login": user, "password": "x"} if "login" in fields else {})
            )
            page.raise_for_status()


def test_a_person_signs_in_by_the_device_flow_and_the_token_is_renewed(server, tmp_path):
    home = private_home(tmp_path)
    command = [AXLRCTL, "login", "--url", server.token_address, "--ca", server.tls / "ca.crt"]
    with subprocess.Popen(command, env=home, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as login:
        try:
            told = login.stderr.readline() + login.stderr.readline()
            confirm_in_a_browser(re.search(r"Open (\S+)", told)[1], "ann")
            assert "Signed in as sso:ann (session_client)" in "".join(login.communicate(timeout=PATIENCE))
        finally:
            login.kill()
    [file] = (tmp_path / "config/axlr/logins").iterdir()
    for _ in range(2):  # The provider rotates the refresh token.
        before = json.loads(file.read_text())
        file.write_text(json.dumps(before | {"renew_at": 0}))
        assert run_program([AXLRCTL, "run", "hello"], home).returncode == 0
        assert json.loads(file.read_text())["access_token"] != before["access_token"]


def test_a_backend_signs_in_with_its_own_credentials_and_acts_for_a_user(server, provider):
    form = {"grant_type": "client_credentials", "resource": AUDIENCE}
    token = httpx2.post(f"{provider}/token", data=form, auth=("backend", "secret"), trust_env=False).json()
    with axlr.Client(server.token_address, ca_file=server.tls / "ca.crt", token=token["access_token"]) as backend:
        ann = backend.on_behalf_of("ann")
        assert ann.get_session(session_id=ann.run("hello").session_id).owner == "sso:backend/ann"
