"""Searching a deployment, and the operator's commands for its index."""

import json

import pytest
from click.testing import CliRunner

from axlr.cli.ctl import embeddings
from axlr.cli.ctl.context import Ctl
from tests.support.database import postgres_server_url
from tests.support.waiting import eventually


def converse(api, model, prompt, answer="ok", **fields):
    """A new session with one turn. Returns its id."""
    session_id = api.post("/v1/sessions", {"model": model.script(answer).name, **fields})["id"]
    assert api.prompt(session_id, prompt)[-1]["type"] == "turn.completed"
    return session_id


def search(api, query, **params):
    """The reply, once the index has caught up."""
    return eventually(lambda: (reply := api.get("/v1/search", q=query, **params))["complete"] and reply)


def found(api, query):
    return [(hit["session_id"], hit["message_seq"]) for hit in search(api, query)["hits"]]


def run_index(api, route="/v1/rag/index"):
    api.post(route)
    return index_at_rest(api)


def index_at_rest(api):
    return eventually(lambda: (status := api.get("/v1/rag"))["status"] != "running" and status)


def tool_output(api, tool, **arguments):
    result = api.run_tool(tool, arguments)["result"]
    assert not result["is_error"], result
    return result["output"]


def operate(deployment, command, *, as_json=True):
    """What `axlrctl search COMMAND` prints. It runs in this process, which is not the server's."""
    ctl = Ctl()
    ctl.json = as_json
    function = getattr(embeddings, command.replace("-", "_"))
    result = CliRunner().invoke(function, [f"--config={deployment.config_file}"], obj=ctl, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout) if as_json else result.stdout


def require_vectors():
    if url := postgres_server_url():
        import psycopg

        with psycopg.connect(url) as connection:
            if not connection.execute("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'").fetchall():
                pytest.skip("this PostgreSQL has no pgvector")
