import os
import subprocess
from pathlib import Path

import pytest

from tests.support.clients import variables

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def server(deploy_for_module):
    """Generated requests may approve calls, so the only tool is a read and the only model the offline one."""
    providers = [{"id": "demo", "type": "demo"}]
    server = deploy_for_module(providers=providers, defaults={"model": "demo"}, tools={"allowed": ["local_read"]})
    (server.workspace / "notes.txt").write_text("buy milk")
    return server


@pytest.fixture
def run(server, tmp_path):
    """Runs an outside program in a scratch folder, told where the server is. It must succeed. Returns its output."""
    folders = [HERE / "node_modules/.bin", HERE / ".venv/bin"]
    assert all(folder.exists() for folder in folders), "run `npm install --prefix tests/node` first"
    (tmp_path / "node_modules").symlink_to(HERE / "node_modules")
    environment = {
        "PATH": os.pathsep.join([*map(str, folders), os.environ["PATH"]]),
        "HOME": str(tmp_path),
        "NO_COLOR": "1",
        "AXLR_URL": server.url,
        **dict(zip(("AXLR_CA_FILE", "AXLR_CERT_FILE", "AXLR_KEY_FILE"), map(str, server.identity()), strict=True)),
    }
    return lambda *command: _output(command, tmp_path, environment)


@pytest.fixture
def shell(server, tmp_path):
    """Runs a script as a reader of the docs would: in an empty folder, with nothing installed."""
    return lambda script: _output(["sh", "-ec", script], tmp_path, os.environ | variables(server))


def _output(command, folder, environment):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    done = subprocess.run(command, cwd=folder, env=environment, text=True, **pipes)
    assert done.returncode == 0, done.stdout
    return done.stdout
