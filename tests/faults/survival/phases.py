"""Running one phase on a fresh store."""

import json
import os
import shutil
import subprocess
import tempfile
import time
import traceback
from contextlib import ExitStack, contextmanager
from pathlib import Path

import uvloop

from tests.bench.model import model_process
from tests.faults.survival import crowds, outages
from tests.faults.survival.audit import TEMPLATE
from tests.faults.survival.site import Site
from tests.support.deployment import Deployment
from tests.support.model import FakeModel
from tests.support.postgres import LocalPostgres

PHASES = {
    phase.__name__: phase
    for phase in (outages.kills, crowds.halves, outages.disk, crowds.streams, crowds.readers, outages.soak)
}
"""The short ones run beside the kills, and the soaks then have the machine to themselves."""


@contextmanager
def _small_volume(folder):
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=512m,mode=755", "tmpfs", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def _shared_settings(folder):
    for name in ("own", "template"):
        (folder / name).mkdir()
    for name, text in TEMPLATE.items():
        (folder / "template" / name).write_text(text)
    return {
        "agents": {"default": {"delegates": ["helper"]}, "helper": {}, "own": {"workspace": "own"}},
        "workspaces": {"own": {"root": str(folder / "own"), "per": "session", "template": str(folder / "template")}},
    }


@contextmanager
def _site(folder, database, *, on_small_volume):
    with ExitStack() as stack:
        port, _ = stack.enter_context(model_process())
        scripted = stack.enter_context(FakeModel())
        volume = stack.enter_context(_small_volume(folder / "volume")) if on_small_volume else None
        settings, postgres = _shared_settings(folder), None
        if database == "postgres":
            postgres = stack.enter_context(LocalPostgres((volume or folder) / "postgres", max_wal_size="64MB"))
            settings |= {"database_url": postgres.url, "runs": {"heartbeat_seconds": outages.HEARTBEAT_SECONDS}}
        else:
            settings |= {"database_url": None, **({"state_dir": str(volume / "state")} if volume else {})}
        # A forked node has done its imports, so more of the kills during a start land in its recovery.
        nodes = [
            stack.enter_context(Deployment(folder / name, f"http://127.0.0.1:{port}/v1", forked=True, **settings))
            for name in (("first", "second") if postgres else ("node",))
        ]
        for node in nodes:
            providers = [*node.config["providers"], scripted.provider("scripted")]
            node.configure(workspace=str(nodes[0].workspace), providers=providers)
        (nodes[0].workspace / "effects").touch()
        yield Site(nodes, scripted, postgres, volume)


def run_phase(name, database, options):
    """Prints the outcome, and returns whether the server survived."""
    folder, start = Path(tempfile.mkdtemp(prefix=f"axlr-survival-{name}-")), time.monotonic()
    folder.chmod(0o711)  # Under root, PostgreSQL runs as another user.
    try:
        with _site(folder, database, on_small_volume=name == "disk" and os.geteuid() == 0) as site:
            figures = uvloop.run(PHASES[name](site, options))
    except Exception:
        failure = f"{name} on {database}: FAILED with seed {options.seed}; its logs and store are in {folder}"
        print(traceback.format_exc() + failure, flush=True)
        return False
    print(f"{name} on {database}: survived in {time.monotonic() - start:.0f} s {json.dumps(figures)}", flush=True)
    shutil.rmtree(folder)
    return True
