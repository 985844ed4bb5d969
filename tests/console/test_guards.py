"""Who gets through to the service, and what the command says when it cannot start."""

import socket
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

import httpx2
import pytest

from tests.console.harness import environment, running_console
from tests.support.clients import AXLRCTL, run_program
from tests.support.waiting import PATIENCE, eventually


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


class Visitor:
    """Does what the page does."""

    def __init__(self, link):
        self.origin, self.token = link.split("/#token=")
        self.http = httpx2.Client(
            base_url=self.origin, headers={"Origin": self.origin}, trust_env=False, timeout=PATIENCE
        )
        self.entry = self.http.post("/enter", headers=bearer(self.token))
        self.http.headers.update(bearer(self.entry.json()["credential"]))


@pytest.fixture(scope="module")
def visitor(console):
    visitor = Visitor(console.next_link())
    yield visitor
    visitor.http.close()


def test_the_credential_reaches_the_service_as_the_user_and_is_no_cookie(visitor):
    assert visitor.origin.startswith("http://127.0.0.1:")
    assert visitor.http.post("/verbs/GetInfo").json()["body"]["principal_id"] == "admin"
    assert "set-cookie" not in visitor.entry.headers


def test_a_token_works_once_and_is_no_credential(visitor):
    assert visitor.http.post("/enter", headers=bearer(visitor.token)).status_code == 401
    assert visitor.http.post("/verbs/GetInfo", headers=bearer(visitor.token)).status_code == 401
    assert visitor.http.post("/enter").status_code == 401


@pytest.mark.parametrize("path", ["/verbs/GetInfo", f"/events/{'0' * 32}/0", "/enter"])
@pytest.mark.parametrize(
    ("header", "value", "status"),
    [
        ("Authorization", None, 401),
        ("Authorization", "Bearer wrong", 401),
        ("Authorization", "Bearer é".encode(), 401),
        ("Origin", None, 403),
        ("Origin", "null", 403),
        ("Origin", "http://127.0.0.1:1", 403),
        ("Origin", "https://site.example", 403),
        ("Host", "rebound.example", 403),
    ],
)
def test_a_request_with_one_wrong_header_is_refused(visitor, path, header, value, status):
    request = visitor.http.build_request("POST", path, headers={header: value or ""})
    if value is None:
        del request.headers[header]
    assert visitor.http.send(request).status_code == status


def test_the_page_is_not_served_under_another_name_and_no_preflight_succeeds(visitor):
    assert visitor.http.get("/", headers={"Host": "rebound.example"}).status_code == 403
    preflight = visitor.http.options("/verbs/GetInfo", headers={"Origin": "https://site.example"})
    assert preflight.status_code == 403
    assert "access-control-allow-origin" not in preflight.headers


@pytest.mark.parametrize(("path", "status"), [("/", 200), ("/main.js", 200), ("/app.py", 404), ("/verbs/GetInfo", 405)])
def test_get_gives_only_the_page_and_every_reply_carries_the_policy(visitor, path, status):
    reply = visitor.http.get(path)
    policy = reply.headers["content-security-policy"]
    assert reply.status_code == status
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy


def test_only_the_verbs_of_the_page_pass_and_only_up_to_the_size_that_the_service_takes(visitor):
    assert visitor.http.post("/verbs/Exec", json={}).json()["error"]["code"] == "unknown_operation"
    assert visitor.http.post("/verbs/StartTurn", content=b" " * (5 << 20)).json()["error"]["code"] == "body_too_large"


def test_the_browser_gets_a_private_file_and_not_the_token_and_ctrl_c_removes_it(site, tmp_path):
    browser, seen = tmp_path / "browser", tmp_path / "arguments"
    browser.write_text(f'#!/bin/sh\necho "$@" > {seen}\n')
    browser.chmod(0o700)
    with running_console(site, browser=browser) as console:
        link = console.next_link()
        doorway = Path(url2pathname(urlsplit(eventually(lambda: seen.exists() and seen.read_text().strip())).path))
        assert link in doorway.read_text()
        assert doorway.parent.stat().st_mode & 0o077 == 0
        assert console.stop() == 0
    assert not doorway.parent.exists()


def test_a_taken_port_and_an_unlisted_certificate_each_give_one_line(site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = [AXLRCTL, "console", "--no-browser", f"--port={taken.getsockname()[1]}"]
        ends = [run_program(command, environment(site, principal)) for principal in ("admin", "unlisted")]
    assert [(end.returncode, end.stdout, end.stderr.count("\n")) for end in ends] == [(1, "", 1)] * 2
    assert "choose another" in ends[0].stderr
    assert "axlrctl identity add" in ends[1].stderr
