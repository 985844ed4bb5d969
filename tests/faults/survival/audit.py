"""What the clients of the mixed load were told, and the audit that holds the server to it."""

import asyncio
from base64 import b64decode
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from tests.bench.model import DELTAS, answer
from tests.support.invariants import check_agreement, payloads
from tests.support.waiting import eventually

TEMPLATE = {"effects": "", **{f"part{number}.txt": f"part {number}\n" for number in range(8)}}
"""What each session's own folder begins as."""
AUDITORS = 8

_RUNS = {"completed": (1, 1), "uncertain": (0, 1), "cancelled": (0, 1), "rejected": (0, 0)}
"""By a call's status, the least and the most times that its effect may have happened."""


@dataclass
class Conversation:
    site: object
    id: str
    folder: dict | None = None
    """If it has its own, each file's text."""
    revision: int = 1
    prompts: list = field(default_factory=list)
    operations: set = field(default_factory=set)
    journal: list = field(default_factory=list)
    attachments: list = field(default_factory=list)
    children: set = field(default_factory=set)
    grants: set = field(default_factory=set)
    tags: set = field(default_factory=set)

    @property
    def path(self):
        return f"/v1/sessions/{self.id}"

    async def command(self, route, **body):
        operation = await self.site.post(f"{self.path}/{route}", {"expected_revision": self.revision, **body})
        self.revision = operation["revision"]
        self.operations.add(operation["operation_id"])

    async def prompt(self, prompt, **fields):
        await self.command("turns", prompt=prompt, **fields)
        self.prompts.append(prompt)

    async def catch_up(self):
        """Returns the last event."""
        if journal := await self.site.read_on(self.id, self.journal):
            self.revision = max(self.revision, journal[-1]["revision"])
            return journal[-1]
        return None

    async def pending(self):
        session = await self.site.get(f"{self.path}?max_messages=0")
        self.revision = session["revision"]
        return session["pending"]

    def adopt_operations(self, seen):
        """Those that the server has opened by itself, since the journal had this length."""
        self.operations |= {event["operation_id"] for event in self.journal[seen:]}


async def folder_of(site, session_id):
    path = f"/v1/sessions/{session_id}/files"
    names = [entry["name"] for entry in (await site.get(path))["entries"]]
    return {name: b64decode((await site.get(f"{path}?path={name}"))["data"]).decode() for name in names}


class Audit:
    def __init__(self, site):
        self.site = site
        self.conversations = []
        self.calls = {}  # id: the tag that it appends, its status and its review, as last seen
        self.background_tags, self.deleted_sessions = set(), set()
        self.counts = Counter()
        self._effects_in_folders = Counter()

    def saw(self, call, tag):
        self.calls[call["call_id"]] = tag, call["status"], call.get("review")

    async def finish(self):
        """No effect twice, nothing acknowledged lost, no gap in a journal, every session usable, and nothing left."""
        await _each(self.check_conversation, self.conversations)
        await _each(self._check_call, self.calls)
        self._check_effects()
        root = Path(self.site.nodes[0].deployment.config["workspaces"]["own"]["root"])
        await asyncio.to_thread(
            eventually, lambda: self.deleted_sessions.isdisjoint(each.name for each in root.glob("sessions/*/*"))
        )
        self.site.kill()
        await asyncio.to_thread(eventually, lambda: not self._background_processes())
        statuses = Counter(status for _, status, _ in self.calls.values())
        return {"work": dict(self.counts), "calls": dict(statuses), "retries": dict(self.site.retries)}

    async def check_conversation(self, conversation):
        site, path = self.site, conversation.path
        await conversation.prompt("DO:text:last")
        ending = await conversation.catch_up()
        assert ending["payload"].get("answer") == answer(DELTAS), f"{conversation.id} is not usable: {ending}"
        session, journal = await site.get(path), await site.read_on(conversation.id, [])
        assert journal == conversation.journal, f"the replay of {conversation.id} differs from what was streamed"
        assert {event["operation_id"] for event in journal} == conversation.operations, conversation.id
        prompts = [message["content"] for message in session["messages"] if message["role"] == "user"]
        assert prompts == conversation.prompts, conversation.id
        hashes = [file["sha256"] for message in session["messages"] for file in message.get("attachments", ())]
        assert [await site.get(f"{path}/attachments/{each}") for each in hashes] == conversation.attachments
        assert {grant["grant_id"] for grant in session["grants"]} == conversation.grants, conversation.id
        check_agreement(session, journal)
        children = (await site.get(f"/v1/sessions?parent_id={conversation.id}"))["sessions"]
        assert {child["id"] for child in children} == conversation.children, "a child belongs to no call"
        if conversation.folder is not None:
            found = await folder_of(site, conversation.id)
            assert found | {"effects": ""} == conversation.folder, f"the folder of {conversation.id} differs"
            assert {*found["effects"].split()} <= conversation.tags, f"{conversation.id} has another's effect"
            self._effects_in_folders.update(found["effects"].split())
        self.counts["sessions"] += 1
        self.counts["restarted turns"] += len(payloads(journal, "turn.restarted"))

    async def _check_call(self, call_id):
        call = await self.site.get(f"/v1/tool-calls/{call_id}")
        assert (call["status"], call.get("review")) == self.calls[call_id][1:], f"call {call_id} changed"

    def _check_effects(self):
        """Under a grant, several calls append the same tag."""
        effects = Counter((self.site.workspace / "effects").read_text().split()) + self._effects_in_folders
        least, most = Counter(), Counter()
        for call_id, (tag, status, _) in self.calls.items():
            if tag:
                assert status in _RUNS, f"call {call_id} is {status}"
                if tag not in self.background_tags:  # Such a call completes before its program has done anything.
                    least[tag] += _RUNS[status][0]
                most[tag] += _RUNS[status][1]
        assert not effects - most, f"effects that were repeated, or that nobody approved: {effects - most}"
        assert not least - effects, f"completed calls whose effect is missing: {least - effects}"

    def _background_processes(self):
        lines = (" ".join(process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"]))
        return [line for line in lines if not self.background_tags.isdisjoint(line.split())]


async def _each(check, items):
    async def auditor():
        for item in remaining:
            await check(item)

    remaining = iter(items)
    await asyncio.gather(*(auditor() for _ in range(AUDITORS)))
