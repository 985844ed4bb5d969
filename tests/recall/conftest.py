import pytest

from tests.support.deployment import Deployment

TOOLS = ["search_conversations", "conversation_read", "workspace_search"]


@pytest.fixture(scope="package")
def server(tmp_path_factory, model):
    """Shared by these tests alone, so that no other suite's text is among the hits."""
    roles = {"admin": ["admin"]} | {name: ["session_client", "tool_operator"] for name in ("client", "other_client")}
    permissions = {name: {"allow": True} for name in TOOLS}
    permissions["local_read"] = {"reject": [{"field": "path", "regex": "^private/"}]}
    with Deployment(
        tmp_path_factory.mktemp("recall"),
        model.base_url,
        roles=roles,
        forked=True,
        tools={"allowed": [*TOOLS, "local_read"], "permissions": permissions},
        search={"workspace": {"exclude": ["*.lock"]}},
    ) as deployment:
        yield deployment.start()


@pytest.fixture
def api(server):
    return server.api("client")
