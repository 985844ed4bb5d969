"""A program gets its arguments as a list."""

import os
import shlex
import shutil

SHELL: tuple[str, ...] = ("sh", "-c")
"""What runs the command line that follows it."""
SYSTEM_SHELL = "/bin/sh"
SHELL_NAME = "sh, not bash"
NEUTRAL_FOLDER = "/usr"
"""Interpreters load code and settings from their working directory, and some serve it. This one suits both."""
CURL_READS_PEM = True

quote = shlex.quote
"""For a command that a person is to paste."""


def find(name: str, path: str | None = None) -> str | None:
    """A name with no folder is looked for on `path`, or else on the server's PATH."""
    return name if "/" in name else shutil.which(name, path=path)


def bare_environment() -> dict[str, str]:
    """What Python needs of the server's variables in order to start, and so none of its secrets."""
    return {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}


def use_utf8() -> None:
    """For the standard streams, unless the user has chosen otherwise. Here the locale is that choice."""
