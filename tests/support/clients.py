"""The product's own clients, pointed at a test deployment."""

import asyncio
import inspect
import os
import subprocess
import sys
from pathlib import Path

import axlr
from axlr.client.plain import PlainClient
from tests.support.waiting import PATIENCE

AXLRCTL = str(Path(sys.executable).with_name("axlrctl"))


def settings(deployment, principal="admin"):
    """The arguments of a client."""
    ca_file, cert_file, key_file = deployment.identity(principal)
    return {"url": deployment.url, "ca_file": ca_file, "cert_file": cert_file, "key_file": key_file}


def variables(deployment, principal="admin"):
    """The same, for the environment."""
    return {f"AXLR_{name.upper()}": str(value) for name, value in settings(deployment, principal).items()}


def private_home(folder):
    """An environment in which the profiles and the `--dev` set-up are those under `folder`."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("AXLR_")}
    return inherited | {"XDG_DATA_HOME": f"{folder}/data", "XDG_CONFIG_HOME": f"{folder}/config"}


def run_program(command, environment, stdin="", **options):
    return subprocess.run(
        command, env=environment, input=stdin, capture_output=True, text=True, timeout=PATIENCE, **options
    )


class EitherClient:
    """`Client` as it is, or `AsyncClient` with a loop of its own, so that one test covers both."""

    def __init__(self, kind, **options):
        self._client = {"blocking": axlr.Client, "async": axlr.AsyncClient, "axlrctl": PlainClient}[kind](**options)
        self._loop = asyncio.new_event_loop()

    def __getattr__(self, name):
        return lambda *arguments, **options: self._settle(getattr(self._client, name)(*arguments, **options))

    def close(self):
        self._settle(self._client.close())
        self._loop.run_until_complete(self._loop.shutdown_asyncgens())
        self._loop.close()

    def _settle(self, result):
        if inspect.isasyncgen(result):
            return self._items(result)
        return self._loop.run_until_complete(result) if inspect.isawaitable(result) else result

    def _items(self, items):
        try:
            while (item := self._settle(anext(items, None))) is not None:
                yield item
        finally:
            self._settle(items.aclose())
