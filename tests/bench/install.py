"""Installs what a comparison needs under one folder outside the checkout."""

import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
AGNO_VERSION, OPENCODE_VERSION, OPENCODE_PLUGIN_VERSION = "3.1.10", "1.19.5", "1.19.6"


def copy_peer_files(home):
    shutil.copytree(HERE / "peers", home, dirs_exist_ok=True)


def python_environment(folder, *requirements):
    """The peers get uvloop and httptools too."""
    if not (folder / "bin/uvicorn").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", "uvloop", "httptools", *requirements], check=True)


def node_package(folder, name, version):
    if not (folder / "node_modules" / name).exists():
        subprocess.run(["npm", "install", "--loglevel=error", "--prefix", folder, f"{name}@{version}"], check=True)


def slow_sync_environment(folder, milliseconds):
    """The variables that add this much to each of a process's syncs, and so to each commit. Needs a C compiler."""
    if not milliseconds:
        return {}
    library = folder / "slow_sync.so"
    delay = f"-DSYNC_DELAY_US={round(milliseconds * 1000)}"
    subprocess.run(["cc", "-shared", "-fPIC", delay, "-o", library, HERE / "slow_sync.c"], check=True)
    return {"LD_PRELOAD": str(library)}
