"""The settings that cannot work on this operating system."""

import sys

from axlr.config.checks import Document
from axlr.config.faults import Faults

HAS_SANDBOX = sys.platform != "win32"


def check_platform(document: Document, faults: Faults) -> None:
    if sys.platform == "win32":
        if "database_url" in document:  # psycopg needs a loop with readers, and child processes need the one without.
            faults.add(("database_url",), "PostgreSQL is not supported on Windows; remove it to use SQLite")
        for name, workspace in document.get("workspaces", {}).items():
            if workspace.get("per", "server") != "server":
                faults.add(("workspaces", name, "per"), "needs the sandbox, which Windows lacks; it must be server")
