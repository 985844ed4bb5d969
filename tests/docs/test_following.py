"""Each page's own blocks, run in order. `reader.py` says how, and `pages.py` which are left out."""

import json
import shlex
from contextlib import nullcontext

import pytest

from tests.docs.pages import GIVEN, PRINTS, runnable
from tests.docs.reader import reading
from tests.support.database import postgres_database
from tests.support.examples import PAGES, Block, example
from tests.support.model import Call


def track_a_parcel(request):
    """What `models check` wants of a model."""
    return Call("track_parcel", {"number": "4821"}) if request.tools and not request.results else "In Trondheim."


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=() if page == "../README.md" else pytest.mark.slow) for page in PAGES if runnable(page)],
)
def test_a_reader_can_follow(page, tmp_path, model):
    given, name = GIVEN.get(page, ""), model.script(then=track_a_parcel).name
    with postgres_database() if "DATABASE_URL" in given else nullcontext("") as url, reading(tmp_path) as reader:
        reader.prepare(f"export DATABASE_URL={shlex.quote(url)} PROVIDER_URL={model.base_url} MODEL={name}\n{given}")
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


def test_a_block_that_fails_or_names_another_server_fails_its_page(tmp_path):
    with reading(tmp_path) as reader:
        with pytest.raises(AssertionError, match="names a server that this test has not started"):
            reader.follow(Block("page.md", 1, "sh", "echo https://elsewhere.invalid"))
        with pytest.raises(AssertionError, match="has failed"):
            reader.prepare("false\ntrue")
