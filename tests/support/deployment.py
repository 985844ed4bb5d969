"""A real `axlr-serve` process, with its own certificates, folders and database."""

import json
import os
import signal
import ssl
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.support.api import Api
from tests.support.certificates import issue_certificates
from tests.support.database import fresh_database
from tests.support.waiting import PATIENCE, eventually

AXLR_SERVE = str(Path(sys.executable).with_name("axlr-serve"))
ROLES = {
    "admin": ["admin"],
    "client": ["session_client"],
    "other_client": ["session_client"],
    "approver": ["approver"],
    "operator": ["tool_operator"],
    "unlisted": None,
}
"""Each name has a certificate and is its own principal id. `unlisted` chains to the CA, but is no principal."""


class Deployment:
    """`with Deployment(folder, runs={"max_steps": 2}) as server: server.start()`.

    Settings replace top-level keys of `config`, and None removes one. The file is written at each start.
    With `model_url`, the model name `fake` goes there; `demo` is always offered.
    A `forked` server starts much sooner. With an `environment`, or another program in `command`, it is not forked.
    """

    def __init__(self, root, model_url=None, *, roles=ROLES, forked=False, **settings):
        self.root = Path(root)
        self.tls, self.workspace, self.state_dir = self.root / "tls", self.root / "workspace", self.root / "state"
        self.config_file, self.log_file = self.root / "axlr.json", self.root / "axlr.log"
        self.workspace.mkdir(parents=True)
        issue_certificates(self.tls, roles)

        self.command = [AXLR_SERVE]
        self.environment = {}
        self.forked = forked
        self.prepare = None
        """Called in a forked server's process before it starts."""
        self.process = self.address = self.probe_address = self.grpc_address = self.token_address = None
        self._clients = {}
        self._cleanup = ExitStack()

        fake = [{"id": "fake", "type": "openai-completions", "base_url": model_url}] if model_url else []
        self.config = {
            "api_listen": "127.0.0.1:0",
            "probe_listen": "127.0.0.1:0",
            "workspace": str(self.workspace),
            "state_dir": str(self.state_dir),
            "server_cert_file": str(self.tls / "server.crt"),
            "server_key_file": str(self.tls / "server.key"),
            "client_ca_file": str(self.tls / "ca.crt"),
            "principals_file": str(self.tls / "principals.json"),
            "providers": [*fake, {"id": "demo", "type": "demo"}],
            "kmp": False,
            "made": False,
        }
        if "database_url" not in settings:
            settings["database_url"] = self._cleanup.enter_context(fresh_database())
        self.configure(**settings)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.kill()
        self._cleanup.close()

    def configure(self, **settings):
        """Change the configuration file, for the next start."""
        self.config = {key: value for key, value in (self.config | settings).items() if value is not None}
        self.config_file.write_text(json.dumps(self.config))

    # The process

    def spawn(self, *arguments):
        """Start the process without waiting for it."""
        assert not self.running
        self.configure()
        self.log_file.touch()
        program, *arguments = *self.command, f"--config={self.config_file}", *arguments
        if self.forked and program == AXLR_SERVE and not self.environment:
            from tests.support.forked import ForkedServer  # Windows cannot import it

            self.process = ForkedServer(arguments, self.log_file, self.prepare)
            return
        with self.log_file.open("ab") as log:
            self.process = subprocess.Popen(
                [program, *arguments],
                env=os.environ | self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def start(self, *arguments):
        """Return once the listeners are bound."""
        offset = self.log_file.stat().st_size if self.log_file.exists() else 0
        self.spawn(*arguments)

        def listening():
            running = self.running
            record = next((record for record in self.log(offset) if record.get("message") == "listening"), None)
            assert record or running, f"axlr-serve exited with {self.process.returncode}:\n{self.log_text(offset)}"
            return record

        record = eventually(listening, longest_pause=0.01)
        self.address, self.probe_address, self.grpc_address = (record.get(key) for key in ("api", "probe", "grpc"))
        self.token_address = record.get("token")
        return self

    def stop(self, how=signal.SIGTERM):
        """Stop gracefully, and return the exit status."""
        self.process.send_signal(how)
        return self.process.wait(PATIENCE)

    def kill(self):
        if self.process:
            self.stop(signal.SIGKILL)

    def restart(self):
        """`kill -9`, then start again. The ports change."""
        self.kill()
        return self.start()

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def log_text(self, offset=0):
        """What every start so far wrote to its standard output and error."""
        return self.log_file.read_bytes()[offset:].decode(errors="replace")

    def log(self, offset=0):
        whole_lines = self.log_text(offset).split("\n")[:-1]
        return [json.loads(line) for line in whole_lines if line.startswith("{") and line.endswith("}")]

    # Clients

    @property
    def url(self):
        return f"https://{self.address}"

    def identity(self, principal="admin"):
        """The paths of the CA, and of the principal's certificate and key."""
        return self.tls / "ca.crt", self.tls / f"{principal}.crt", self.tls / f"{principal}.key"

    def ssl_context(self, principal="admin"):
        ca, certificate, key = self.identity(principal)
        context = ssl.create_default_context(cafile=ca)
        if principal:
            context.load_cert_chain(certificate, key)
        return context

    def api(self, principal="admin"):
        if principal not in self._clients:
            self._clients[principal] = Api(self, principal)
            self._cleanup.callback(self._clients[principal].close)
        return self._clients[principal]
