"""The nodes under test, and a client that gets through their outages as a careful one would."""

import asyncio
import itertools
import time
from collections import Counter

from tests.bench.client import Client, HttpError
from tests.bench.measure import memory_mb
from tests.support.api import new_key
from tests.support.waiting import PATIENCE

SSE = {"accept": "text/event-stream"}


class Node:
    def __init__(self, deployment):
        self.deployment = deployment
        self.http = Client(None, deployment.ssl_context())
        self.start_seconds = None

    async def start(self):
        began = time.monotonic()
        await asyncio.to_thread(self.deployment.start)
        self.start_seconds = time.monotonic() - began
        self.http.close()
        self.http.port = int(self.deployment.address.rpartition(":")[2])

    def kill(self):
        self.http.port = None  # Another program may take the old port.
        self.deployment.kill()


class Site:
    """One node on SQLite, or two on `postgres` that share their workspaces. Requests go to each in turn."""

    def __init__(self, deployments, scripted_model, postgres, volume):
        self.nodes = [Node(deployment) for deployment in deployments]
        self.scripted_model, self.postgres = scripted_model, postgres
        self.volume = volume
        """A small file system that holds the store, if there is one."""
        self.workspace = deployments[0].workspace
        self.retries = Counter()
        self._turns = itertools.cycle(self.nodes)

    async def start(self):
        await asyncio.gather(*(node.start() for node in self.nodes))

    def kill(self):
        for node in self.nodes:
            node.kill()

    def next_node(self):
        return next(self._turns)

    def memory_mb(self):
        return sum(memory_mb(node.deployment.process) for node in self.nodes)

    async def get(self, path):
        return await self._retry(lambda http: http("GET", path))

    async def send(self, method, path, body=None):
        """Every retry carries the same key."""
        headers = {"idempotency-key": new_key()}
        return await self._retry(lambda http: http(method, path, body, headers=headers))

    async def post(self, path, body):
        return await self.send("POST", path, body)

    async def read_on(self, session_id, journal):
        """Extend `journal` until every operation has ended, resuming wherever the stream is cut."""

        async def read(http):
            path = f"/v1/sessions/{session_id}/events?follow=false&after={len(journal)}"
            await http("GET", path, headers=SSE, on_event=lambda _name, _id, event: journal.append(event))

        await self._retry(read)
        return journal

    async def _retry(self, request):
        async with asyncio.timeout(5 * PATIENCE):
            while True:
                candidates = (self.next_node().http for _ in self.nodes)
                try:
                    if http := next((http for http in candidates if http.port), None):
                        return await request(http)
                except OSError:
                    self.retries["connection"] += 1
                except HttpError as error:
                    if "storage_error" not in str(error):
                        raise
                    self.retries["storage_error"] += 1
                await asyncio.sleep(0.05)
