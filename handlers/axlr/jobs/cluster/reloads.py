"""A reload that one node was asked for, on all the others.

The requests are counted in the database, and every node looks at the count. So one that was out of touch catches up.
Each node also keeps a row there, which says that it lives and how it answered the latest request.
"""

import asyncio
import time
from contextlib import suppress

from msgspec import json
from sqlalchemy import text

from axlr.core.values import Json, new_id
from axlr.jobs.cluster.membership import MISSED_HEARTBEATS
from axlr.jobs.reloader import Reloader, ReloadReport
from axlr.runner.components import Components
from axlr.store.database import ConflictError, StorageError, Write
from axlr.store.retries import repeat_on_store

LOOK_SECONDS = 1
ANSWER_SECONDS = 10
FORGET_SECONDS = 3600
"""A node that has been silent for so long is no longer listed."""

_NOW = "date_part('epoch', now())"
_AGE = f"{_NOW} - CAST(CAST(marks.value AS jsonb) ->> 'time' AS float)"
_COUNT = "CAST(CAST(marks.value AS jsonb) ->> 'count' AS integer)"
_ASK = text(f"""
    INSERT INTO marks VALUES ('reload', jsonb_build_object('count', 1, 'time', {_NOW}))
    ON CONFLICT (name) DO UPDATE SET value = jsonb_build_object('count', {_COUNT} + 1, 'time', {_NOW})""")
_ASKED = text(f"SELECT {_COUNT}, {_AGE} FROM marks WHERE name = 'reload'")
_TELL = text(f"""
    INSERT INTO marks VALUES (:name, jsonb_build_object('answer', CAST(:answer AS text), 'time', {_NOW}))
    ON CONFLICT (name) DO UPDATE SET value = excluded.value""")
_IS_NODE = "starts_with(name, 'node ')"
_OTHERS = text(f"SELECT CAST(value AS jsonb) ->> 'answer', {_AGE} FROM marks WHERE {_IS_NODE} AND name <> :name")
_FORGET = text(f"DELETE FROM marks WHERE CASE WHEN {_IS_NODE} THEN name = :name OR {_AGE} > {FORGET_SECONDS} END")


class Reloads:
    def __init__(self, components: Components, reloader: Reloader) -> None:
        self._components, self._database, self._reloader = components, components.store.database, reloader
        self._heartbeat = components.config.runs.heartbeat_seconds
        self._row = f"node {new_id()}"
        self._answered, self._report = 0, ReloadReport()
        self._told: tuple[int, float] = (-1, 0.0)
        self._turn = asyncio.Lock()

    async def start(self) -> None:
        count, age = await self._asked()
        missed = count and age < time.time() - self._components.config.read_at
        self._answered = count - 1 if missed else count
        await self._tell()

    async def follow(self) -> None:
        """For ever."""
        await repeat_on_store("reloads", self._look, min(LOOK_SECONDS, self._heartbeat))

    async def close(self) -> None:
        with suppress(StorageError, ConflictError, TimeoutError):  # then it is listed until it is forgotten
            async with asyncio.timeout(LOOK_SECONDS):
                await self._database.commit([Write(_FORGET, {"name": self._row})])

    async def everywhere(self) -> tuple[ReloadReport, list[Json]]:
        """This node's report, and unless it has refused, those of the others."""
        async with self._turn:
            report = await self._reloader.reload()
            if report.faults:
                return report, []
            await self._database.commit([Write(_ASK, {}), Write(_FORGET, {"name": ""})])
            count, _ = await self._asked()
            if count == self._answered + 1:  # Otherwise another request may have come after the file was read.
                self._answered, self._report = count, report
        deadline = time.monotonic() + ANSWER_SECONDS
        while True:
            rows = [(json.decode(answer), age) for answer, age in await self._database.fetch(_OTHERS, name=self._row)]
            awaited = any(answer["count"] < count and age < answer["lapse"] for answer, age in rows)
            if not awaited or time.monotonic() >= deadline:
                break
            await asyncio.sleep(0.1)
        pending = {"status": "pending", "changed": [], "faults": []}
        views = [answer["view"] | (pending if answer["count"] < count else {}) for answer, _ in rows]
        return report, sorted(views, key=lambda view: view["node"])

    async def _asked(self) -> tuple[int, float]:
        rows = await self._database.fetch(_ASKED)
        return (rows[0][0], rows[0][1]) if rows else (0, 0.0)

    async def _look(self) -> None:
        async with self._turn:
            count, _ = await self._asked()
            if count != self._answered:
                self._report = await self._reloader.reload()
                self._answered = count
        if self._told[0] != self._answered or time.monotonic() - self._told[1] >= self._heartbeat:
            await self._tell()

    async def _tell(self) -> None:
        count, lapse = self._answered, MISSED_HEARTBEATS * self._heartbeat + LOOK_SECONDS
        answer = json.encode({"count": count, "lapse": lapse, "view": self._report.view()}).decode()
        await self._database.commit([Write(_TELL, {"name": self._row, "answer": answer})])
        self._told = count, time.monotonic()
