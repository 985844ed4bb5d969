"""What a token must be, and what it proves."""

import json
import time

import jwt
import pytest

from axlr.auth import tokens as module
from axlr.auth.tokens import MAX_TOKEN_BYTES, Tokens
from tests.support.issuer import BAD_TOKENS, new_signing_key
from tests.support.lifecycles import refusal

pytestmark = pytest.mark.anyio


@pytest.fixture
async def tokens(own, configured, tmp_path):
    own.keys["second"] = new_signing_key()
    (file := tmp_path / "keys.json").write_text(json.dumps(own.key_set()))
    async with (tokens := Tokens(configured(own.entry(jwks_file=str(file))), lambda: None)).watching():
        yield tokens


async def test_a_bad_token_is_refused_with_its_cause(tokens, own):
    for cause, faults in BAD_TOKENS.items():
        for fault in faults:
            with refusal("unauthenticated", f"the token .*{cause}"):
                await tokens.verify(f"Bearer {own.token(**fault)}")
    for header, message in {
        None: "this listener needs a token, as Authorization: Bearer TOKEN$",
        f"Basic {own.token()}": "the Authorization header must be Bearer TOKEN$",
        f"Bearer {'x' * MAX_TOKEN_BYTES}": "the token is not a signed JWT; have the issuer give JWT .* audience$",
        f"Bearer {'x' * MAX_TOKEN_BYTES}x": "the token is larger than 16 KiB$",
        f"Bearer {own.token(exp=str(2**32))}": "the token has an exp that is not a number$",
    }.items():
        with refusal("unauthenticated", message):
            await tokens.verify(header)


async def test_a_token_names_its_key_or_any_is_tried(tokens, own):
    claims = {"iss": own.url, "aud": own.entry()["audience"], "sub": "a/b", "exp": 2**40}
    unnamed = await tokens.verify(f"BEARER  {jwt.encode(claims, own.keys['second'], 'ES256')} ")
    assert (unnamed.principal_id, unnamed.roles, unnamed.expires_at) == ("sso:a%2Fb", set(), 2**33)
    first = await tokens.verify(f"Bearer {own.token(key=own.keys['first'], header={'kid': 'first'})}")
    assert first.key_digest != unnamed.key_digest
    assert [*map(tokens.has_key, (first.key_digest, unnamed.key_digest, "other"))] == [True, True, False]
    with refusal("unauthenticated", "the token has no valid signature"):
        await tokens.verify(f"Bearer {own.token(header={'kid': 'first'})}")


async def test_the_issuers_clock_may_be_a_little_ahead_but_a_token_ends_on_time(tokens, own):
    assert await tokens.verify(f"Bearer {own.token(nbf=time.time() + 30)}")
    header = f"Bearer {own.token(life=-1)}"
    for _ in range(2):
        with refusal("unauthenticated", "the token has expired$"):
            await tokens.verify(header)


async def test_only_the_latest_tokens_are_remembered(tokens, own, monkeypatch):
    monkeypatch.setattr(module, "REMEMBERED_TOKENS", 2)
    headers = [f"Bearer {own.token(name)}" for name in "abc"]
    checked = [await tokens.verify(header) for header in headers]
    assert [await tokens.verify(headers[index]) is checked[index] for index in (2, 1, 0)] == [True, True, False]
