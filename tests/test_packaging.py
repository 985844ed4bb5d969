"""The package as users get it: installed outside the checkout, with no extra."""

import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support.invariants import payloads
from tests.support.waiting import eventually

pytestmark = pytest.mark.packaging
ROOT = Path(__file__).parent.parent


def uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], check=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_outside_the_checkout_and_runs_a_turn(source, tmp_path, deploy):
    target = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        uv("build", ROOT, "--out-dir", tmp_path)
        [target] = tmp_path.glob("*.whl")
    environment = tmp_path / "venv"
    venv.create(environment, symlinks=True)
    uv("pip", "install", "--python", environment, "--constraint", ROOT / "constraints.txt", target)
    [packages] = environment.glob("lib/*/site-packages")
    assert {"axlr", "axlr_contract"} <= {path.name for path in packages.iterdir()}
    assert not any((packages / name).exists() for name in ("handlers", "generated", "codegen"))

    server = deploy(start=False, database_url=None)
    server.command = [os.fspath(environment / "bin/axlr-serve")]
    api = server.start().api()
    session = api.new_session("demo")
    [call] = api.prompt(session, "run echo installed")[-1]["payload"]["pending"]
    [completed] = payloads(api.follow(api.decide(session, call["call_id"])), "turn.completed")
    assert "installed" in completed["answer"]
    assert eventually(lambda: api.get("/v1/search", q="installed")["hits"])[0]["session_id"] == session
