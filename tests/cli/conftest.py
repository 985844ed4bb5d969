import io
import json
import os
import sys
from dataclasses import dataclass
from unittest.mock import patch

import pytest

from axlr.cli.ctl import main
from tests.support.clients import private_home, variables


@dataclass
class Ran:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def bare_ctl(capsys, tmp_path):
    """`axlrctl` in this process, for a user who has set nothing up."""

    def run(*words, stdin="", environment=None):
        with (
            patch.dict(os.environ, private_home(tmp_path) | (environment or {}), clear=True),
            patch.object(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin.encode()))),
        ):
            return Ran(main([str(word) for word in words]), *capsys.readouterr())

    return run


@pytest.fixture
def ctl(bare_ctl, server):
    """The same, pointed at the shared server."""

    def run(*words, who="admin", stdin="", on=server):
        return bare_ctl(*words, stdin=stdin, environment=variables(on, who))

    return run
