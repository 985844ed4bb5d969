"""Follows a page of the docs as a reader would: in an empty folder, with a fresh `axlr-serve --dev`.

A page's `sh` blocks share one shell, and each question is answered with `y`. Each `python` block is a program of its
own. A `yaml` block replaces the top-level keys that it has in the configuration, which must then pass the start-up
checks. The server takes it too, unless that could lead it to a host that the test has not started.
"""

import json
import os
import re
import select
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

from ruamel.yaml import YAML

import axlr
from axlr.cli.dev import DevSetup
from axlr.config import parse_config
from axlr.config.dev_home import dev_home
from tests.support.forked import ForkedServer
from tests.support.issuer import Issuer
from tests.support.waiting import PATIENCE, eventually

LANGUAGES = {"sh", "python", "yaml"}
SERVED_KEYS = {"agents", "approvals", "auth", "grpc_listen", "limits", "search", "token_listen", "tools", "workspaces"}
"""Settings under which the server reaches no host but those that they give by URL."""

_PORTS = ("8081", "8443", "8444", "9443")
_OUR_ADDRESS = re.compile(rf"(?:127\.0\.0\.1|0\.0\.0\.0|localhost|agents\.example\.com):({'|'.join(_PORTS)})\b")
_SYSTEM_PATH = re.compile(r"(?<![\w/])/(?=(?:srv|home|etc/axlr|usr/local/bin)/)")
_SECRETS = {"DATABASE_URL": "postgresql://axlr@db.invalid/axlr", "AXLR_WEBHOOK_SECRET": f"whsec_{'A' * 32}"}


@contextmanager
def reading(folder):
    """A reader whose home is under `folder`, and who has no key, proxy or profile of this machine."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.defpath])
    environment = {"HOME": str(folder / "reader"), "PATH": path, "LANG": "C.UTF-8"}
    with patch.dict(os.environ, environment, clear=True), Issuer() as issuer, ExitStack() as stack:
        issuer.grants = lambda form: {"access_token": issuer.token(roles=["staff"], groups=["staff"])}
        yield Reader(folder, issuer, stack)


class Reader:
    def __init__(self, folder, issuer, stack):
        self._folder, self._issuer, self._server = folder, issuer, None
        self._ports = dict(zip(_PORTS, _free_ports(len(_PORTS)), strict=True))
        DevSetup(None)
        self._home = home = dev_home()
        self._served = self._checked = YAML(typ="safe").load(self._localise(home.config_file.read_text()))
        home.config_file.write_text(json.dumps(self._served))
        (folder / "answers").write_text("y\n" * 2**18)  # each program reads a whole buffer of them
        (here := Path.home() / "here").mkdir()
        variables = {
            "AXLR_CONFIG": str(home.config_file),
            "AXLR_URL": self._localise("https://127.0.0.1:8443"),
            "AXLR_CA_FILE": str(home.ca_file),
            "AXLR_CERT_FILE": str(home.cert_file),
            "AXLR_KEY_FILE": str(home.key_file),
            "TOKEN": issuer.grants({})["access_token"],
        }
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "start_new_session": True}
        self._shell = stack.enter_context(subprocess.Popen(["sh", "-e"], cwd=here, env=os.environ | variables, **pipes))
        stack.callback(self._stop_server)
        stack.callback(self._kill_shell)

    def follow(self, block):
        """Returns what the block has printed."""
        text = self._localise(block.text)
        if block.language == "yaml":
            return self._configure(text)
        assert not self._foreign_urls(text), f"{block} names a server that this test has not started"
        if block.language == "python":
            (program := self._folder / "block.py").write_text(text)
            text = f"PYTHONPATH=. python {program}"
        if "state restore" in text:
            self._stop_server()
        else:
            self._start_server()
            text = f"pid={self._server.pid}\n{text}"
        printed = self._run(text, block)
        if "kill -TERM" in text:
            assert self._server.wait(PATIENCE) == 0
            self._server = None
        return printed

    def prepare(self, script):
        """Makes what a page takes its reader to have."""
        self._run(self._localise(script), "the preparation")

    def _run(self, script, name):
        source, output = self._folder / "block.sh", self._folder / "output"
        source.write_text(script)
        print(f". {source} < {self._folder}/answers > {output} 2>&1; echo done", file=self._shell.stdin, flush=True)
        ended = select.select([self._shell.stdout], [], [], PATIENCE)[0] and self._shell.stdout.readline()
        assert ended, f"{name} has failed:\n{script}\n{output.read_text()}"
        return output.read_text()

    def _configure(self, text):
        settings = YAML(typ="safe").load(text)
        self._checked = self._checked | settings
        secrets = {
            name: _SECRETS.get(name, "a-made-up-secret") for name in re.findall(r"{env:(\w+)", str(self._checked))
        }
        with patch.dict(os.environ, secrets):
            axlr.Server(parse_config(self._checked))
        if settings.keys() <= SERVED_KEYS and not self._foreign_urls(re.sub("audience: .*", "", text)):
            self._stop_server()
            self._served = self._served | settings
            self._home.config_file.write_text(json.dumps(self._served))
        return ""

    def _localise(self, text):
        text = _OUR_ADDRESS.sub(lambda found: f"127.0.0.1:{self._ports[found[1]]}", text)
        text = text.replace("https://login.example.com", self._issuer.url)
        return _SYSTEM_PATH.sub(f"{self._folder}/", text)

    def _foreign_urls(self, text):
        ours = {self._issuer.url, *(f"https://127.0.0.1:{port}" for port in self._ports.values())}
        return set(re.findall(r"\w+://[\w.:-]+", text)) - ours

    def _start_server(self):
        if self._server is None:
            log = self._folder / "server.log"
            self._home.url_file.unlink(missing_ok=True)
            self._server = ForkedServer(["--dev"], log)
            eventually(lambda: self._home.url_file.exists() or self._server.poll() is not None)
            assert self._server.poll() is None, log.read_text()

    def _stop_server(self):
        if self._server is not None:
            self._server.send_signal(signal.SIGTERM)
            self._server.wait(PATIENCE)
            self._server = None

    def _kill_shell(self):
        with suppress(ProcessLookupError):
            os.killpg(self._shell.pid, signal.SIGKILL)


def _free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]
