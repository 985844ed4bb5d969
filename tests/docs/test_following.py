"""Each page's own blocks, run in order. `reader.py` says how, and `pages.py` which are left out."""

import json
import shlex

import pytest

from tests.docs.pages import GIVEN, PRINTS, runnable
from tests.docs.reader import reading
from tests.support.examples import PAGES, Block, example


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=() if page == "../README.md" else pytest.mark.slow) for page in PAGES if runnable(page)],
)
def test_a_reader_can_follow(page, tmp_path):
    with reading(tmp_path) as reader:
        reader.prepare(GIVEN.get(page, ""))
        printed = "".join(map(reader.follow, runnable(page)))
    for text in PRINTS.get(page, ()):
        assert text in printed
        printed = printed.partition(text)[2]


@pytest.mark.slow
def test_the_entry_for_an_mcp_host_starts_a_bridge_that_cannot_approve(tmp_path):
    bridge = json.loads(example("axlrctl.md", "json"))["mcpServers"]["axlr"]
    command = shlex.join([bridge["command"], *bridge["args"]])
    with reading(tmp_path) as reader:
        reader.prepare(example("axlrctl.md", "sh", "identity add assistant"))
        who = reader.follow(Block("axlrctl.md", 0, "sh", command.replace(" mcp ", " info --json ")))
        assert json.loads(who)["principal_id"] == "assistant"
        assert not {"approver", "own_approver", "admin"} & set(json.loads(who)["roles"])
        assert reader.follow(Block("axlrctl.md", 0, "sh", f"{command} < /dev/null")) == ""
