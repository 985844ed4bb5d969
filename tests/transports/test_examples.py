"""The example on each transport's page works as it is printed."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.examples import example


@pytest.fixture
def run(server, tmp_path):
    (server.workspace / "notes.txt").write_text("buy milk")
    environment = {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        "AXLR_URL": server.url,
        "AXLR_GRPC": server.grpc_address,
        **dict(zip(("AXLR_CA_FILE", "AXLR_CERT_FILE", "AXLR_KEY_FILE"), map(str, server.identity()), strict=True)),
    }
    return lambda *command: subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)


def test_the_rest_examples(run):
    blocks = [example("rest.md", "sh", holding) for holding in ("api()", "/v1/operations/")]
    output = run("bash", "-ec", "".join(blocks))
    assert "event: turn.completed" in output
    assert "buy milk" in output
    assert '{"status_code":200,"request_id":"demo-1"' in output


def test_the_mcp_example(run):
    assert "turn.completed\ncomplete" in run("python", "-c", example("mcp.md", "python"))


def test_the_grpc_example(run):
    run("sh", "-ec", example("grpc.md", "sh", "protoc"))
    assert run("python", "-c", example("grpc.md", "python")).endswith("turn.completed\ncomplete\n")
