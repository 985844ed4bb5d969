"""Installs what a comparison needs under one folder outside the checkout."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
AGNO_VERSION, OPENCODE_VERSION, OPENCODE_PLUGIN_VERSION = "3.1.10", "1.19.5", "1.19.6"
PI_VERSION, GOOSE_VERSION, NODE_VERSION = "1.12.0", "1.52.0", "24.16.0"


def copy_peer_files(home):
    shutil.copytree(HERE / "peers", home, dirs_exist_ok=True)


def python_environment(folder, *requirements):
    """The peers get uvloop and httptools too."""
    if not (folder / "bin/uvicorn").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", "uvloop", "httptools", *requirements], check=True)


def node_package(folder, name, version, *options):
    manifest = folder / "node_modules" / name / "package.json"
    if not manifest.exists() or json.loads(manifest.read_text())["version"] != version:
        command = ["npm", "install", "--loglevel=error", "--save-exact", *options, "--prefix", folder]
        subprocess.run([*command, f"{name}@{version}"], check=True)


def node_program(home):
    """pi needs a newer Node.js than many systems have."""
    if not (program := home / "node/bin/node").exists():
        command = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge", "--prefix", home / "node"]
        subprocess.run([*command, f"nodejs={NODE_VERSION}"], check=True)
    return program


def slow_sync_environment(folder, milliseconds):
    """The variables that add this much to each of a process's syncs, and so to each commit. Needs a C compiler."""
    if not milliseconds:
        return {}
    library = folder / "slow_sync.so"
    delay = f"-DSYNC_DELAY_US={round(milliseconds * 1000)}"
    subprocess.run(["cc", "-shared", "-fPIC", delay, "-o", library, HERE / "slow_sync.c"], check=True)
    return {"LD_PRELOAD": str(library)}
