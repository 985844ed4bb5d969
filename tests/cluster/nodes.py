"""Nodes on one database. Each has its own state directory and, unless it is given another, the same workspace."""

import signal
from contextlib import contextmanager

from tests.support.database import sql
from tests.support.waiting import eventually, race

HEARTBEAT = 0.5
WORKER = ("--no-http",)
WEB = ("--profile=web",)


class Cluster:
    def __init__(self, deploy, url):
        self._deploy, self.url = deploy, url
        self._workspace = None

    def node(self, *arguments, heartbeat=HEARTBEAT, own_workspace=False, **settings):
        """Not started yet."""
        settings = {"database_url": self.url, "runs": {"heartbeat_seconds": heartbeat}} | settings
        node = self._deploy(start=False, **settings)
        node.command += arguments
        if not own_workspace:
            node.workspace = self._workspace = self._workspace or node.workspace
            node.configure(workspace=str(node.workspace))
        return node

    def count(self, table):
        return sql(self.url, f"SELECT count(*) FROM {table}")[0][0]


def together(*nodes):
    for outcome in race(*(node.start for node in nodes)):
        if isinstance(outcome, Exception):
            raise outcome
    return nodes


@contextmanager
def frozen(node):
    node.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        node.process.send_signal(signal.SIGCONT)


def wait_for_log(node, words):
    eventually(lambda: words in node.log_text())
