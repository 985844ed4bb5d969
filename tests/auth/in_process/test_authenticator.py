"""From a connection and its headers to a caller, and the end of that caller's streams."""

import asyncio
import json
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from axlr.auth import reloading
from axlr.auth.authenticator import Authenticator, is_own_origin, repeated_header
from axlr.auth.principals import Principals
from axlr.auth.tls import Peer
from axlr.config.principals import Principal, write_principals
from axlr.core.caller import Caller
from tests.support.issuer import Issuer, new_signing_key
from tests.support.lifecycles import refusal

pytestmark = pytest.mark.anyio

CERTIFICATE = "a" * 64
GATEWAY = {"gateway", "session_client", "approver"}
TIMEOUT = 3


@pytest.fixture
async def door(tmp_path, monkeypatch):
    """`await door.list(name, roles)` gives the one certificate to that principal."""
    monkeypatch.setattr(reloading, "POLL_SECONDS", 0.002)
    file, loaded = tmp_path / "principals.json", asyncio.Event()
    write_principals(file, {CERTIFICATE: Principal("shop", frozenset(GATEWAY))})
    principals = Principals(str(file))
    authenticator = Authenticator(principals)
    principals.on_reload(loaded.set)

    async def relist(name, roles):
        loaded.clear()
        write_principals(file, {CERTIFICATE: Principal(name, frozenset(roles))} if name else {})
        await asyncio.wait_for(loaded.wait(), TIMEOUT)

    def enter(headers=None, peer=Peer(CERTIFICATE)):  # noqa: B008
        return authenticator.authenticate(peer, (headers or {}).get, "request")

    async def stream(caller):
        task = asyncio.create_task(authenticator.until_revoked(caller, asyncio.Event().wait))
        await asyncio.sleep(0)
        return asyncio.wait_for(task, TIMEOUT)

    async with principals.watching():
        yield SimpleNamespace(authenticator=authenticator, list=relist, enter=enter, stream=stream)


@pytest.fixture
async def issuer(door, configured, tmp_path):
    with Issuer() as issuer:
        (file := tmp_path / "keys.json").write_text(json.dumps(issuer.key_set()))
        async with door.authenticator.taking_tokens(configured(issuer.entry(jwks_file=str(file)))):
            yield issuer


def with_token(door, token, **headers):
    return door.enter({"authorization": f"Bearer {token}", **headers}, Peer("", sends_tokens=True))


async def test_a_certificate_is_its_principal_and_an_unlisted_one_is_nobody(door):
    assert await door.enter() == Caller("shop", GATEWAY, "request", CERTIFICATE)
    with refusal("forbidden", "the client certificate bbb is not in the principals file"):
        await door.enter(peer=Peer("bbb"))


async def test_a_page_of_another_origin_cannot_use_the_browsers_certificate(door):
    assert await door.enter({"origin": "https://axlr.test", "host": "axlr.test"})
    with refusal("forbidden", "the request's Origin is not this server's own$"):
        await door.enter({"origin": "https://other.test", "host": "axlr.test"})
    assert is_own_origin("https://AXLR.test:443", "axlr.test")
    assert is_own_origin("https://axlr.test", "AXLR.test:443")
    assert not is_own_origin("http://axlr.test", "axlr.test")
    assert not is_own_origin("https://None", None)


async def test_only_a_gateway_speaks_for_an_end_user_whose_name_is_utf_8(door):
    user = await door.enter({"x-on-behalf-of": "zoë/1".encode().decode("latin-1")})
    assert user == Caller("shop/zoë%2F1", {"session_client"}, "request", CERTIFICATE, None, "shop")
    for name in ("", "zo\xeb"):
        with refusal("invalid_id", "X-On-Behalf-Of must be 1 to 255 bytes"):
            await door.enter({"x-on-behalf-of": name})
    await door.list("shop", {"admin"})
    with refusal("forbidden", "principal shop lacks the role gateway"):
        await door.enter({"x-on-behalf-of": "ann"})


@pytest.mark.parametrize(("name", "code"), [("authorization", "unauthenticated"), ("x-on-behalf-of", "invalid_id")])
def test_a_header_that_is_sent_twice_is_refused(name, code):
    with refusal(code, f"the header {name} is sent twice"):
        raise repeated_header(name)


@pytest.mark.parametrize(
    ("name", "roles", "gateway_stands", "user_stands"),
    [
        ("shop", GATEWAY, True, True),
        ("shop", {"admin"}, True, False),
        ("shop", {"gateway", "session_client"}, False, True),
        ("shop", {"gateway", "approver"}, False, False),
        ("shop", {"session_client", "approver"}, False, False),
        ("renamed", GATEWAY, False, False),
        (None, None, False, False),
    ],
)
async def test_a_caller_stands_while_its_certificate_keeps_its_name_and_roles(
    door, name, roles, gateway_stands, user_stands
):
    callers = {await door.enter(): gateway_stands, await door.enter({"x-on-behalf-of": "ann"}): user_stands}
    streams = {caller: await door.stream(caller) for caller in callers}
    await door.list(name, roles)
    for caller, stands in callers.items():
        if stands:
            door.authenticator.confirm(caller)
        else:
            with refusal("forbidden", "principal shop was removed or lost a role"):
                door.authenticator.confirm(caller)
    await door.list(None, None)
    for stream in streams.values():
        with refusal("forbidden", "principal shop was removed"):
            await stream


async def test_a_reload_leaves_other_streams_alone_and_a_streams_own_ending_passes_through(door):
    async def reloading_stream():
        await door.list("shop", GATEWAY | {"tool_operator"})
        await asyncio.sleep(0.01)
        return "ended"

    caller = await door.enter()
    assert await door.authenticator.until_revoked(caller, reloading_stream) == "ended"
    with pytest.raises(TimeoutError):
        await door.authenticator.until_revoked(caller, lambda: asyncio.wait_for(asyncio.Event().wait(), 0))
    await door.list(None, None)


async def test_each_listener_takes_only_its_own_proof(door, issuer):
    token = issuer.token("app", ["gateway", "own_approver"], exp=2**32)
    assert (await door.enter({"authorization": f"Bearer {token}"})).principal_id == "shop"
    with refusal("unauthenticated", "this listener needs a token"):
        await door.enter(peer=Peer(CERTIFICATE, sends_tokens=True))
    app, user = await with_token(door, token), await with_token(door, token, **{"x-on-behalf-of": "ann"})
    assert app == Caller("sso:app", {"gateway", "own_approver"}, "request", app.credential, 2**32)
    assert user == Caller("sso:app/ann", {"own_approver"}, "request", app.credential, 2**32, "sso:app")
    door.authenticator.confirm(user)


async def test_a_token_ends_with_its_streams_when_it_expires_or_its_key_is_withdrawn(door, issuer, tmp_path):
    caller = await with_token(door, issuer.token())
    brief = replace(caller, expires_at=time.time() + 0.01)
    with refusal("unauthenticated", "the token has expired$"):
        await (await door.stream(brief))
    with refusal("unauthenticated", "the token has expired$"):
        door.authenticator.confirm(replace(caller, expires_at=time.time()))
    stream, issuer.keys = await door.stream(caller), {"second": new_signing_key()}
    (tmp_path / "keys.json").write_text(json.dumps(issuer.key_set()))
    with refusal("unauthenticated", "the token was signed by a key that its issuer has withdrawn$"):
        await stream
    with refusal("unauthenticated", "the token was signed"):
        door.authenticator.confirm(caller)


async def test_a_server_without_issuers_has_no_token_callers(door):
    with refusal("unauthenticated", "the token was signed"):
        door.authenticator.confirm(Caller("sso:ann", frozenset(), "request", "a key", 2**32))
