"""What a long session costs."""

import sqlite3
from contextlib import closing

import pytest

from tests.support.waiting import eventually


def stored_bytes(server):
    """Of the store and the search index, once the index has caught up. Write-ahead logs are reused, and not counted."""
    eventually(lambda: server.api().get("/v1/search", q="question")["complete"])
    total = 0
    for file in server.state_dir.glob("*.db"):
        with closing(sqlite3.connect(f"file:{file}?mode=ro", uri=True)) as database:
            [(size,)] = database.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
            total += size
    return total


@pytest.mark.sqlite
def test_twice_the_turns_take_about_twice_the_storage(deploy, model):
    server = deploy()
    api, script = server.api(), model.script(then="an answer " * 100)
    body = {"prompt": "a question " * 100, "session_id": api.new_session(script.name)}
    sizes = [stored_bytes(server)]
    for _ in range(2):
        for _ in range(100):
            assert api.post("/v1/prompt", body)["status"] == "complete"
            script.requests.clear()
        sizes.append(stored_bytes(server))

    empty, after_100, after_200 = sizes
    assert 0 < after_200 - empty <= 2.3 * (after_100 - empty)
