"""A certificate works as soon as it is listed, with no wait for the next look at the principals file."""

import asyncio

import pytest

from axlr.auth import reloading
from axlr.auth.authenticator import Authenticator
from axlr.auth.principals import Principals
from axlr.auth.tls import Peer
from axlr.config.principals import Principal, write_principals
from tests.support.lifecycles import refusal

pytestmark = pytest.mark.anyio

OLD, NEW = "a" * 64, "b" * 64


@pytest.fixture
async def enter(tmp_path, monkeypatch):
    """The file now lists NEW in place of OLD, and no poll will see that."""
    monkeypatch.setattr(reloading, "POLL_SECONDS", 3600)
    write_principals(file := tmp_path / "principals.json", {OLD: Principal("old", frozenset({"admin"}))})
    async with (principals := Principals(str(file))).watching():
        write_principals(file, {NEW: Principal("new", frozenset({"admin"}))})
        authenticator = Authenticator(principals)
        yield lambda certificate: authenticator.authenticate(Peer(certificate), {}.get, "request")


async def test_its_first_requests_are_all_let_in(enter):
    assert [caller.principal_id for caller in await asyncio.gather(enter(NEW), enter(NEW))] == ["new", "new"]


async def test_a_request_that_is_cancelled_during_the_load_loses_no_change(enter):
    first = asyncio.create_task(enter(NEW))
    await asyncio.sleep(0)
    assert first.cancel()
    assert (await enter(NEW)).principal_id == "new"
    with refusal("forbidden", f"the client certificate {OLD} is not"):
        await enter(OLD)
