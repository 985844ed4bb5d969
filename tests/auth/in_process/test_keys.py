"""Following an issuer's keys, and the settings that name it."""

import asyncio
import json
from contextlib import asynccontextmanager

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from axlr.auth import keys
from axlr.auth.issuing import add_identity
from axlr.auth.tokens import Tokens
from axlr.config import ConfigError, parse_config
from axlr.config.issuers import endpoint_in
from axlr.config.principals import Principal, read_principals, write_principals
from axlr.core.errors import ApiError
from tests.support.issuer import Issuer, new_signing_key
from tests.support.lifecycles import refusal
from tests.support.waiting import PATIENCE

pytestmark = pytest.mark.anyio


@pytest.fixture
def verifying(configured, own):
    @asynccontextmanager
    async def verifying(settings=None, **entry):
        async def verdict(token):
            try:
                return (await tokens.verify(f"bearer {token}")).roles
            except ApiError as error:
                return error.status

        config = configured(own.entry(**entry), **(settings or {}))
        async with (tokens := Tokens(config, lambda: None)).watching():
            await asyncio.sleep(0)  # The first fetch has begun.
            yield verdict

    return verifying


async def until(verdict, token, wanted):
    async with asyncio.timeout(PATIENCE):
        while await verdict(token) != wanted:
            await asyncio.sleep(0.01)


async def test_a_new_key_works_at_once_and_a_crowd_of_unknown_ones_causes_one_fetch(verifying, own):
    async with verifying() as verdict:
        assert await verdict(own.token()) == {"session_client"}
        own.keys["second"] = new_signing_key()
        unknown = [own.token(header={"kid": str(number)}) for number in range(20)]
        assert await asyncio.gather(*map(verdict, [own.token(), *unknown])) == [{"session_client"}, *[401] * 20]
        assert [await verdict(token) for token in unknown] == [401] * 20
        assert own.requests.count("/keys") == 2


async def test_an_issuer_may_be_down_at_the_start_or_later_and_may_withdraw_a_key(verifying, own, monkeypatch):
    monkeypatch.setattr(keys, "RETRY_SECONDS", 0.02)
    monkeypatch.setattr(keys, "REFRESH_SECONDS", 0.02)
    own.down, token = True, own.token()
    async with verifying() as verdict:
        assert await verdict(token) == 503
        own.down = False
        await until(verdict, token, {"session_client"})
        own.down, asked = True, len(own.requests)
        while len(own.requests) < asked + 3:
            await asyncio.sleep(0.01)
        assert await verdict(own.token("bob")) == {"session_client"}
        own.down, own.keys = False, {"first": new_signing_key()}
        await until(verdict, token, 401)


async def test_keys_come_through_the_proxy(verifying, own):
    """The proxy refuses the tunnel, so the name is never looked up."""
    with Issuer() as proxy:
        async with verifying({"proxy": proxy.url}, issuer="https://login.invalid") as verdict:
            assert await verdict(own.token(iss="https://login.invalid")) == 503
        assert set(proxy.requests) == {"login.invalid:443"}


@pytest.mark.filterwarnings("ignore:The RSA key is")
async def test_an_rsa_key_must_be_long_enough(verifying, own):
    own.keys = {str(bits): rsa.generate_private_key(65537, bits) for bits in (1024, 2048)}
    async with verifying() as verdict:
        assert await verdict(own.token(alg="RS256")) == await verdict(own.token(alg="PS256")) == {"session_client"}
        assert await verdict(own.token(alg="RS256", key=own.keys["1024"], header={"kid": "1024"})) == 401


@pytest.mark.parametrize(
    ("document", "limit", "cause"),
    [
        ({"keys": []}, 50, "/.well-known/openid-configuration sent more than 0 KiB"),
        (b"<html>", None, "/keys sent no JSON"),
        ({"error": "gone"}, None, "/keys answered HTTP 400"),
        ([], None, 'the key set must be {"keys": [...]}, with at most 100 keys'),
    ],
)
async def test_a_failed_fetch_is_logged_with_its_cause(configured, own, monkeypatch, caplog, document, limit, cause):
    monkeypatch.setattr(keys, "MAX_DOCUMENT_BYTES", limit or keys.MAX_DOCUMENT_BYTES)
    own.key_set = lambda: document
    with refusal("not_ready", "the keys of the issuer sso cannot be fetched"):
        await Tokens(configured(own.entry()), lambda: None).verify(f"Bearer {own.token()}")
    [record] = caplog.records
    assert (record.message, record.issuer, record.cause.removeprefix(own.url)) == (
        "cannot fetch an issuer's keys",
        "sso",
        cause,
    )


async def test_a_redirect_is_not_followed(configured, own, caplog):
    own.authorize, discovered = dict, {"issuer": own.url, "jwks_uri": f"{own.url}/authorize?redirect_uri=/keys"}
    own.discovery = lambda: discovered
    config = configured(own.entry())
    await keys.KeySet(config.auth.issuers[0], config, None).look_again()
    assert caplog.records[0].cause.endswith("answered HTTP 302")


@pytest.fixture
def key_file(configured, own, tmp_path):
    """The keys that are taken from a file with this content."""

    async def read(document, name="sso"):
        (file := tmp_path / "keys.json").write_text(document if isinstance(document, str) else json.dumps(document))
        config = configured(own.entry(id=name, jwks_file=str(file)))
        async with (key_set := keys.KeySet(config.auth.issuers[0], config, None)).watching():
            await key_set.look_again()
            assert own.requests == []
            return key_set.keys

    return read


async def test_a_key_that_cannot_check_signatures_is_skipped_and_each_other_has_its_own_digest(key_file, own):
    [sound] = own.key_set()["keys"]
    edwards = jwt.get_algorithm_by_name("EdDSA").to_jwk(ed25519.Ed25519PrivateKey.generate(), as_dict=True)
    own.keys = {"wide": ec.generate_private_key(ec.SECP384R1())}
    usable = [sound, sound | {"kid": "twin", "use": "sig"}, sound | {"alg": "ES256"}, edwards, *own.key_set()["keys"]]
    unusable = [sound | {"kid": "other", "use": "enc"}, sound | {"alg": "HS256"}, sound | {"x": "AA"}, sound | {"x": 7}]
    unusable += [{"kty": "oct", "k": "c2VjcmV0"}, {"kty": []}, {"kty": "EC", "crv": "P-256"}, {}, "text"]
    found = await key_file({"keys": unusable + usable})
    assert [(key.key_id, *key.algorithms) for key in found.values()] == [
        *((name, "ES256") for name in ("first", "twin", "first")),
        (None, "EdDSA"),
        ("wide", "ES384"),
    ]
    assert not any(hasattr(key.public_key, "sign") for key in found.values())
    assert found.keys() == (await key_file({"keys": usable})).keys()
    assert found.keys().isdisjoint(await key_file({"keys": usable}, "another"))


async def test_a_key_file_must_be_sound_at_once(key_file, own):
    [sound] = own.key_set()["keys"]
    assert len(await key_file({"keys": [sound] * 100})) == 1
    for document, cause in [
        ("{", "is not a JSON Web Key Set"),
        (" " * (keys.MAX_DOCUMENT_BYTES + 1), ".*larger"),
        ({"keys": []}, "holds no signing key"),
        ({"keys": "none"}, "the key set must be"),
        ({"keys": [sound] * 101}, "the key set must be"),
    ]:
        with pytest.raises(ConfigError, match=f"keys.json: {cause}"):
            await key_file(document)


@pytest.mark.parametrize(
    ("claim", "claims", "roles"),
    [
        ("scope", {"scope": "openid approver"}, {"approver"}),
        ("groups", {"groups": "not approver"}, set()),
        ("https://example.com/roles", {"https://example.com/roles": ["approver"]}, {"approver"}),
        ("realm.roles", {"realm": ["approver"]}, set()),
        ("realm.roles", {"realm": {"roles": "approver"}}, {"approver"}),
        ("scp", {"scp": "openid\tapprover"}, set()),
        ("groups", {"groups": [["admin"], "unmapped", "approver"]}, {"approver"}),
        ("groups", {"groups": {"approver": False}}, set()),
    ],
)
async def test_the_shapes_of_a_roles_claim(verifying, own, claim, claims, roles):
    async with verifying(roles_claim=claim, default_roles=["session_client"]) as verdict:
        assert await verdict(own.token(**claims)) == {"session_client", *roles}


@pytest.mark.parametrize(
    "fault", [{"issuer": "https://b.test"}, {"jwks_uri": "http://a.test/keys"}, {"jwks_uri": "https://localhost/keys"}]
)
def test_a_discovery_document_must_be_the_issuers_own_and_lead_somewhere_safe(fault):
    sound = {"issuer": "https://a.test", "jwks_uri": "https://keys.a.test/"}
    assert endpoint_in(sound, "https://a.test", "jwks_uri") == sound["jwks_uri"]
    with pytest.raises(ValueError, match="must be"):
        endpoint_in(sound | fault, "https://a.test", "jwks_uri")


def test_faulty_settings_are_all_named(unstarted, own):
    issuers = [own.entry(), own.entry(), own.entry(id="b", issuer="http://login.example.com", roles={})]
    origins = ["*", "https://a.test/", "https://A.test", "https://a.test:443", "http://localhost:5173"]
    with pytest.raises(ConfigError) as caught:
        parse_config(
            unstarted.config | {"token_listen": "127.0.0.1:0"} | {"auth": {"issuers": issuers, "origins": origins}}
        )
    assert {fault.partition(":")[0] for fault in caught.value.faults} == {
        *(f"auth.origins[{index}]" for index in range(4)),
        *(f"auth.issuers{place}" for place in ("[1].id", "[1].issuer", "[2].issuer", "[2]")),
    }
    with pytest.raises(ConfigError, match="needs at least one issuer"):
        parse_config(unstarted.config | {"token_listen": "127.0.0.1:0"} | {"auth": {}})


def test_no_certificate_lies_under_an_issuers_or_a_gateways_prefix(unstarted, tmp_path):
    file, plain = tmp_path / "principals.json", frozenset({"session_client"})
    write_principals(file, {"a" * 64: Principal("team/ann", plain), "b" * 64: Principal("sso:ann", plain)})
    assert len(read_principals(file, ["ss"])) == 2
    with pytest.raises(ConfigError, match='must not start with "sso:"'):
        read_principals(file, ["sso"])
    authority = {"ca_file": unstarted.tls / "ca.crt", "ca_key_file": unstarted.tls / "ca.key"}
    with pytest.raises(ConfigError, match='must not start with "team/"'):
        add_identity("team", ["gateway"], principals_file=file, out_dir=tmp_path, **authority)
