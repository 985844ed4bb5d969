"""The official conformance scenarios that apply to any server. The others need tools that exist only for them."""

import re
from pathlib import Path

import pytest

pytestmark = pytest.mark.node


@pytest.mark.parametrize("scenario", ["server-initialize", "ping", "tools-list", "dns-rebinding-protection"])
def test_a_generic_scenario_passes(run, scenario):
    proxy = Path(__file__).with_name("proxy.mjs")
    output = run("node", proxy, "conformance", "server", "--url", "{url}/mcp", "--scenario", scenario)
    assert re.search(r"Passed: ([1-9]\d*)/\1, 0 failed", output), output
