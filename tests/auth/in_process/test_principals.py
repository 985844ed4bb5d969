"""How ids are spelt, and what is known of a principal outside its requests."""

import pytest

from axlr.auth.principals import Principals
from axlr.config import ConfigError
from axlr.config.principals import Principal, write_principals
from axlr.core.caller import Caller
from axlr.core.principal_ids import end_user_id, end_user_roles, is_usable_name, token_principal_id
from tests.support.lifecycles import refusal

pytestmark = pytest.mark.anyio

LISTED = [
    ("ann", {"session_client"}),
    ("ann", {"approver"}),
    ("team/bob", {"approver"}),
    ("shop/eu", {"gateway", "session_client", "approver"}),
]


def listing(*pairs):
    return {f"{number:064}": Principal(name, frozenset(roles)) for number, (name, roles) in enumerate(pairs)}


@pytest.fixture
async def principals(tmp_path, configured):
    def entry(name, **roles):
        return {"id": name, "issuer": f"https://{name}.test", "audience": "axlr", **roles}

    issuers = configured(
        entry("sso", default_roles=["gateway"], roles={"staff": ["own_approver"], "it": ["admin"]}),
        entry("public", default_roles=["session_client"]),
    ).auth.issuers
    write_principals(tmp_path / "principals.json", listing(*LISTED))
    async with (principals := Principals(str(tmp_path / "principals.json"), issuers)).watching():
        yield principals


def test_no_two_names_give_one_id():
    assert token_principal_id("sso", "a:b/c%") == "sso:a%3Ab%2Fc%25"
    assert end_user_id("shop", "a:b/c%") == "shop/a%3Ab%2Fc%25"


def test_a_name_is_printable_and_fits_once_escaped():
    assert all(map(is_usable_name, ["a", "a b", "a" * 255, ":" * 85]))
    assert not any(map(is_usable_name, ["", " a", "a ", "a\nb", "a" * 256, ":" * 86, "é" * 128]))


def test_a_gateway_passes_on_only_the_roles_of_an_end_user_that_it_has_by_name():
    assert end_user_roles({"gateway", "admin", "approver", "own_approver"}) == {"own_approver"}
    assert end_user_roles({"admin", "session_client"}) == set()


def test_an_admin_has_every_role_and_owns_everything():
    admin, ann = Caller("root", frozenset({"admin"}), ""), Caller("ann", frozenset({"approver"}), "")
    assert (admin.has("approver"), ann.has("gateway", "approver"), ann.has("gateway")) == (True, True, False)
    assert (admin.owns("ann"), ann.owns("ann"), ann.owns("root")) == (True, True, False)
    ann.require([])
    ann.require(["gateway", "approver"])
    with refusal("forbidden", "principal ann lacks the role admin or gateway$"):
        ann.require(["gateway", "admin"])


@pytest.mark.parametrize(
    ("who", "roles", "gateway", "may_be_admin"),
    [
        ("ann", {"session_client", "approver"}, None, False),
        ("team/bob", {"approver"}, None, False),
        ("nobody", None, None, False),
        ("sso", None, None, False),
        ("other:ann", None, None, False),
        ("shop/eu/cat", {"session_client"}, "shop/eu", False),
        ("ann/cat", set(), "ann", False),
        ("nobody/cat", set(), "nobody", False),
        ("public:cat", {"session_client"}, None, False),
        ("sso:a:b", {"gateway", "session_client", "approver", "own_approver", "tool_operator"}, None, True),
        ("sso:app/cat", {"own_approver"}, "sso:app", False),
    ],
)
async def test_what_an_id_may_do_between_its_requests(principals, who, roles, gateway, may_be_admin):
    assert (principals.roles_of(who), principals.gateway_of(who)) == (roles, gateway)
    assert (principals.party_of(who), principals.may_be_admin(who)) == (gateway or who, may_be_admin)


async def test_roles_that_were_taken_away_are_remembered(principals, tmp_path):
    write_principals(tmp_path / "principals.json", listing(("ann", {"tool_operator"})))
    async with principals.watching():
        assert principals.roles_of("ann") == {"tool_operator"}
    had = {
        "ann": {"session_client", "approver", "tool_operator"},
        "team/bob": {"approver"},
        "shop/eu/cat": {"session_client"},
        "public:cat": {"session_client"},
        "nobody": set(),
        "nobody/cat": set(),
    }
    roles = ("session_client", "approver", "tool_operator", "admin")
    assert {who: {role for role in roles if principals.ever_had(who, {role})} for who in had} == had


async def test_each_load_is_announced_even_after_a_listener_fails(tmp_path, caplog):
    write_principals(file := tmp_path / "principals.json", listing(*LISTED))
    principals, heard = Principals(str(file)), []
    assert (principals.of_certificate("0" * 64), principals.roles_of("ann"), principals.loaded_at) == (None, None, "")
    principals.on_reload(lambda: 1 / 0)
    principals.on_reload(lambda: heard.append(principals.of_certificate("0" * 64).principal_id))
    async with principals.watching():
        assert (heard, caplog.messages) == (["ann"], ["a step after a reload of the principals failed"])
        assert principals.loaded_at


async def test_a_certificate_cannot_pose_as_an_issuers_subject(principals, tmp_path):
    write_principals(tmp_path / "principals.json", listing(("sso:ann", {"admin"})))
    with pytest.raises(ConfigError, match="must not start with"):
        async with principals.watching():
            pass
