"""Each way to call a verb, as a function from its name and arguments to the code of its refusal, or None."""

import json
import subprocess
import sys
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from axlr.client import Client, RefusedError
from tests.support.api import Api
from tests.transports.clients import TRANSPORTS, Clients

CALLERS = (*TRANSPORTS, "python", "axlrctl")


@contextmanager
def connected(server):
    """The transports' clients, without the checks that tests add, and every caller by its name."""
    ca, certificate, key = server.identity()
    axlrctl = [Path(sys.executable).with_name("axlrctl"), "--url", server.url, "--ca", ca]
    axlrctl += ["--cert", certificate, "--key", key]
    with Clients(server) as clients, Client(server.url, ca_file=ca, cert_file=certificate, key_file=key) as client:
        clients.api = Api(server, "admin", check=lambda response: None)
        callers = {transport: partial(_by_transport, clients, transport) for transport in TRANSPORTS}
        yield clients, callers | {"python": partial(_by_client, client), "axlrctl": partial(_by_command, axlrctl)}
        clients.api.close()


def _by_transport(clients, transport, verb, arguments):
    envelope = clients.send(transport, verb, arguments)
    return envelope["body"]["error"]["code"] if envelope["status_code"] >= 400 else None


def _by_client(client, verb, arguments):
    try:
        client.call(verb, arguments)
    except RefusedError as refusal:
        return refusal.code
    return None


def _by_command(axlrctl, verb, arguments):
    status = subprocess.run([*axlrctl, "call", verb, "-"], input=json.dumps(arguments).encode(), capture_output=True)
    return f"exit {status.returncode}" if status.returncode else None
