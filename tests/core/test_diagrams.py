from pathlib import Path

import pytest

from axlr.core.lifecycle import CALL, SESSION


def diagram(table):
    arrows = [
        f"    {status} --> {target}" + ("" if trigger == target else f": {trigger}")
        for status, moves in table.items()
        for trigger, target in moves.items()
    ]
    return "\n".join(["stateDiagram-v2", f"    [*] --> {next(iter(table))}", *arrows])


@pytest.mark.parametrize("table", [SESSION, CALL], ids=["session", "call"])
def test_the_manual_draws_the_lifecycle_as_its_table_has_it(table):
    block = f"```mermaid\n{diagram(table)}\n```"
    assert block in Path("docs/sessions.md").read_text(), f"docs/sessions.md should hold:\n{block}"
