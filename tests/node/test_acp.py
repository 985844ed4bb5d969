import json
from pathlib import Path

import pytest

from tests.support.clients import AXLRCTL

pytestmark = pytest.mark.node


@pytest.fixture(scope="module")
def server(deploy_for_module):
    return deploy_for_module(providers=[{"id": "demo", "type": "demo"}], defaults={"model": "demo"})


def text_of(updates, kind):
    return "".join(each["content"]["text"] for each in updates if each["sessionUpdate"] == kind)


def test_the_typescript_sdk_prompts_approves_cancels_and_loads(server, run):
    """The SDK complains on stderr of a message that does not fit its schema, and that would spoil the JSON."""
    seen = json.loads(run("node", Path(__file__).with_name("editor.mjs"), AXLRCTL, server.workspace))
    turns = seen["turns"]
    assert [turn["stopReason"] for turn in turns] == [*["end_turn"] * 4, "cancelled"]
    assert [len(turn["asked"]) for turn in turns] == [1, 1, 1, 0, 1]
    [written] = server.workspace.glob("*.txt")
    assert turns[0]["asked"][0]["content"][0] == {"type": "diff", "path": str(written), "newText": written.read_text()}

    live = [update for turn in turns for update in turn["updates"]]
    assert "succeeded" in text_of(live, "agent_message_chunk")
    assert text_of(seen["loaded"], "agent_message_chunk") == text_of(live, "agent_message_chunk")
    for updates in (live, seen["loaded"]):
        statuses = {each["toolCallId"]: each["status"] for each in updates if "toolCallId" in each}
        assert list(statuses.values()) == ["completed", "failed", "completed", "completed", "failed"]
