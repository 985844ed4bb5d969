"""A server under test, and a client that gets through its outages as a careful one would."""

import asyncio
from collections import Counter

from tests.bench.client import Client, HttpError
from tests.bench.measure import memory_mb
from tests.support.api import new_key
from tests.support.waiting import PATIENCE

SSE = {"accept": "text/event-stream"}


class Site:
    def __init__(self, deployment, scripted_model):
        self.deployment, self.scripted_model = deployment, scripted_model
        self.http = Client(None, deployment.ssl_context())
        self.retries = Counter()

    async def start(self):
        await asyncio.to_thread(self.deployment.start)
        self.http.close()
        self.http.port = int(self.deployment.address.rpartition(":")[2])

    def kill(self):
        self.http.port = None  # Another program may take the old port.
        self.deployment.kill()

    def memory_mb(self):
        return memory_mb(self.deployment.process)

    async def get(self, path):
        return await self._retry(lambda: self.http("GET", path))

    async def post(self, path, body):
        """Every retry carries the same key."""
        headers = {"idempotency-key": new_key()}
        return await self._retry(lambda: self.http("POST", path, body, headers=headers))

    async def read_on(self, session_id, journal):
        """Extend `journal` until every operation has ended, resuming wherever the stream is cut."""

        def read():
            path = f"/v1/sessions/{session_id}/events?follow=false&after={len(journal)}"
            return self.http("GET", path, headers=SSE, on_event=lambda _name, _id, event: journal.append(event))

        await self._retry(read)
        return journal

    async def _retry(self, request):
        async with asyncio.timeout(5 * PATIENCE):
            while True:
                try:
                    if self.http.port:
                        return await request()
                except OSError:
                    self.retries["connection"] += 1
                except HttpError as error:
                    if "storage_error" not in str(error):
                        raise
                    self.retries["storage_error"] += 1
                await asyncio.sleep(0.05)
