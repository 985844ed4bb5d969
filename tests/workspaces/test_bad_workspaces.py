"""A bad workspace or template stops start-up, and is named by its key path."""

import json

import pytest

import axlr
from axlr.config import parse_config
from tests.support.deployment import Deployment


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    base = Deployment(tmp_path_factory.mktemp("base"), roles={"admin": ["admin"]}, database_url=None)
    for name in ("a/in", "b", "workspace/in", "worktree", "made/.git", "used/.axlr/drafts", "deep" + "/d" * 101):
        (base.root / name).mkdir(parents=True)
    (base.root / "to-a").symlink_to("a")
    (base.root / "a/to-b").symlink_to("../b")
    (base.root / "worktree/.git").write_text("gitdir: /srv/repo/.git/worktrees/x\n")
    (base.root / "made/.git/config").write_text("[axlr]\n\tsandbox = true\n")
    return base


def one(**fields):
    return {"workspaces": {"a": {"root": "@/a", "per": "session", **fields}}}


def two(root):
    return {"workspaces": {**one()["workspaces"], "b": {"root": root}}}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (one(root="@/missing"), 'workspaces.a.root: "@/missing" does not exist'),
        (one(per="user"), "workspaces.a.per: must be one of server, owner, session"),
        (one(root="@/workspace/in"), 'workspaces.a.root: "@/workspace/in" must not overlap workspace'),
        (two("@/a/in"), 'workspaces.b.root: "@/a/in" must not overlap workspaces.a.root'),
        (two("@/to-a"), 'workspaces.b.root: "@/to-a" must not overlap workspaces.a.root'),
        (two("@/a/to-b"), 'workspaces.b.root: "@/a/to-b" passes a link inside workspaces.a.root'),
        (two("@/used"), "workspaces.b.per: must be session or owner"),
        (one(template="@/missing"), 'workspaces.a.template: "@/missing" does not exist'),
        (one(template="@/a/in"), 'workspaces.a.template: "@/a/in" must not lie inside workspaces.a.root'),
        (one(template="@/workspace"), 'workspaces.a.template: "@/workspace" must not lie inside the workspace'),
        (one(root="@/a/in", template="@/a"), "workspaces.a.template: must not hold workspaces.a.root"),
        (one(template="@/tls"), "workspaces.a.template: must not overlap server_key_file"),
        (one(per="server", template="@/b"), "workspaces.a.template: needs per: session or per: owner"),
        (one(template="@/worktree"), "workspaces.a.template: cannot be copied: .git leads outside the copy"),
        (one(template="@/made"), "workspaces.a.template: cannot be copied: .git was made in a sandbox"),
        (one(template="@/deep"), "workspaces.a.template: cannot be copied: it has folders more than 100 deep"),
        (one() | {"state_dir": "@/a/in"}, 'state_dir: "@/a/in" must not lie inside workspaces.a.root'),
        ({"workspaces": {"read": {"root": "@/a"}}, "state_dir": "@/a/in"}, 'state_dir: "@/a/in" must not lie'),
        (one() | {"agents": {"x": {"skills": ["@/a/in"]}}}, 'agents.x.skills[0]: "@/a/in" must not lie inside'),
        (one() | {"agents": {"x": {"workspace": "b"}}}, 'agents.x.workspace: "b" is not a configured workspace'),
        (one() | {"tools": {"sandbox": "off"}}, "workspaces.a.per: needs the sandbox"),
        (one() | {"tools": {"sandbox": {"read": ["@/a/in"]}}}, "tools.sandbox.read[0]: would open @/a to commands"),
        (one(sandbox={"read": ["@/a"]}), "workspaces.a.sandbox.read[0]: would open @/a to commands"),
        (one(sandbox={"network": {"allow": ["localhost"]}}), "workspaces.a.sandbox.network.allow[0]: is not public"),
        ({"workspaces": {"none": {"root": "@/a"}}}, "workspaces.none: is what an agent says"),
        (
            one() | {"database_url": "postgresql:///unused", "tools": {"native_executor_id": "x"}},
            "workspaces.a.executor: is required beside tools.native_executor_id",
        ),
    ],
)
def test_it_is_refused_with_its_key_path(base, settings, expected):
    settings = json.loads(json.dumps(settings).replace("@", str(base.root)))
    with pytest.raises(axlr.ConfigError) as caught:
        axlr.Server(parse_config(base.config | settings))
    [only] = caught.value.faults
    assert only.startswith(expected.replace("@", str(base.root)))
