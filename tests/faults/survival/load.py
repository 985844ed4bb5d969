"""Mixed load that takes sessions through every state, and tells its audit what the server said."""

import asyncio
import random
from base64 import b64encode
from contextlib import asynccontextmanager

from tests.bench.client import HttpError
from tests.bench.rig import new_tag
from tests.faults.survival.audit import TEMPLATE, Audit, Conversation, folder_of
from tests.support.invariants import payloads
from tests.support.waiting import PATIENCE

TOOLS = [{"name": "record", "description": "Append a tag.", "schema": {"type": "object"}}]
ANYWHERE = {"text": 3, "approve": 4, "deny": 1, "cancel": 1, "edit": 2, "grant": 2, "background": 2}
ANYWHERE |= {"direct": 2, "own_tool": 3, "messages": 2, "typed": 2}
IN_THE_SHARED_FOLDER, IN_ITS_OWN_FOLDER = ANYWHERE | {"delegate": 3}, ANYWHERE | {"put_file": 4, "fork": 3}
"""Each kind of work is a method of `Worker`, and has this weight."""


class Load:
    """With `remember` off, each session is audited as it ends and then forgotten."""

    def __init__(self, site, seed, *, remember=True):
        self.site, self.seed, self.remember = site, seed, remember
        self.audit = Audit(site)
        self._stopping = False

    @asynccontextmanager
    async def running(self, clients):
        async with asyncio.TaskGroup() as group:
            for number in range(clients):
                group.create_task(self._client(random.Random(f"{self.seed}-{number}")))
            yield
            self._stopping = True

    async def _client(self, chance):
        while not self._stopping:
            own_folder = chance.random() < 0.25
            settings = {"model": "fake", "client_tools": TOOLS, "agent": "own" if own_folder else "default"}
            session = await self.site.post("/v1/sessions", settings)
            conversation = Conversation(self.site, session["id"], dict(TEMPLATE) if own_folder else None)
            worker = Worker(conversation, self.audit, chance)
            kinds = IN_ITS_OWN_FOLDER if own_folder else IN_THE_SHARED_FOLDER
            for kind in chance.choices(list(kinds), list(kinds.values()), k=chance.randint(1, 6)):
                async with asyncio.timeout(5 * PATIENCE):
                    await getattr(worker, kind)(new_tag())
                    await conversation.catch_up()
                self.audit.counts[kind] += 1
                await asyncio.sleep(chance.uniform(0, 0.05))
            if self.remember:
                self.audit.conversations.append(conversation)
            else:
                await self.audit.check_conversation(conversation)


def command(tag, seconds=0):
    return {"program": "/bin/sh", "args": ["-c", f"echo {tag} >> effects; sleep {seconds}"]}


def tag_of(call):
    return call["arguments"]["args"][1].split()[1] if call["tool"] == "local_exec" else None


class Worker:
    """The kinds of work that a client does in one conversation. Each takes a tag that nothing else has."""

    def __init__(self, conversation, audit, chance):
        self.conversation, self.site, self.audit, self.chance = conversation, conversation.site, audit, chance

    async def text(self, tag):
        await self.conversation.prompt(f"DO:text:{tag}")

    async def cancel(self, tag):
        conversation = self.conversation
        await conversation.prompt(f"DO:paced:{tag}")
        await asyncio.sleep(self.chance.uniform(0, 0.3))
        try:
            await self.site.post(f"{conversation.path}/cancel", {"expected_revision": conversation.revision})
        except HttpError as error:
            if error.status != 409:  # The turn may have ended during an outage.
                raise
            return
        ending = await conversation.catch_up()
        assert ending["type"] in ("turn.interrupted", "operation.failed"), f"an accepted cancel was lost: {ending}"

    async def approve(self, tag):
        await self._decided_turn(f"DO:tool:{tag}:{self._tool_seconds()}")

    async def deny(self, tag):
        for call in await self._decided_turn(f"DO:tool:{tag}", "deny"):
            assert call["status"] == "rejected", f"a call was not put to the approver: {call}"

    async def edit(self, tag):
        """The model's own tag must never be appended."""
        edited = command(new_tag(), self._tool_seconds())
        for call in await self._decided_turn(f"DO:tool:{tag}", arguments=edited):
            assert call["arguments"]["args"] == edited["args"], f"an edit was lost: {call}"

    async def grant(self, tag):
        """The same command runs a second time unasked. Half of the grants are withdrawn, and then it must wait."""
        conversation, prompt = self.conversation, f"DO:tool:{tag}:{self._tool_seconds()}"
        for origin in await self._decided_turn(prompt, remember="session"):
            conversation.grants.add(origin["call_id"])
            for call in await self._decided_turn(prompt, "deny"):
                assert call["status"] != "rejected", f"a grant was not honoured: {call}"
            if self.chance.random() < 0.5:
                await self.site.send("DELETE", f"{conversation.path}/grants/{origin['call_id']}")
                conversation.grants.remove(origin["call_id"])
                await conversation.pending()
                for call in await self._decided_turn(prompt, "deny"):
                    assert call["status"] == "rejected", f"a withdrawn grant was honoured: {call}"

    async def background(self, tag):
        """A later turn stops the process, unless it has ended with its node."""
        self.audit.background_tags.add(tag)
        for start in await self._decided_turn(f"DO:background:{tag}"):
            if start["status"] == "completed":
                await asyncio.sleep(self._tool_seconds())
                for stop in await self._decided_turn(f"DO:stop:{start['result']['output']['process_id']}"):
                    error = stop["result"].get("error") or {}
                    assert error.get("code") in (None, "not_found", "uncertain", "cancelled"), stop

    async def delegate(self, tag):
        """It follows only the parent, and approves whatever that shows. Each of two children has one effect."""
        conversation = self.conversation
        seen, approved = len(conversation.journal), {}
        await conversation.prompt(f"DO:delegate:{tag}")
        while (ending := await conversation.catch_up())["type"] == "approval.required":
            call = ending["payload"]["pending"][0]
            if approved.get(call["call_id"], {}).get("revision") == call["revision"]:  # the parent has yet to hear
                await asyncio.sleep(0.05)
                continue
            decision = {"decision": "approve", "expected_revision": call["revision"]}
            await self.site.post(f"/v1/tool-calls/{call['call_id']}/decisions", decision)
            approved[call["call_id"]] = call
        conversation.adopt_operations(seen)
        for call_id in approved:
            if child_id := (await self._ended(call_id)).get("child_id"):
                conversation.children.add(child_id)

    async def typed(self, tag):
        """With a file whose bytes other sessions share, and an answer that needs one repair."""
        file = {"name": "note.txt", "media_type": "text/plain", "data": b64encode(tag[0].encode()).decode()}
        await self.conversation.prompt(f"DO:json:{tag}", attachments=[file], output_schema={"required": ["tag"]})
        self.conversation.attachments.append(file)
        payload = (await self.conversation.catch_up())["payload"]
        assert payload.get("output") == {"tag": tag} or payload.get("code") == "too_many_restarts", payload

    async def messages(self, tag):
        """Whatever the turn is doing when they come, the messages follow its prompt in order."""
        conversation, when = self.conversation, self.chance.choice(["next_step", "after_turn"])
        seen = len(conversation.journal)
        await conversation.prompt(f"DO:text:{tag}")
        for prompt in (f"DO:text:{tag}a", f"DO:text:{tag}b"):
            await self.site.post(f"{conversation.path}/messages", {"prompt": prompt, "when": when})
            conversation.prompts.append(prompt)
        await conversation.catch_up()
        conversation.adopt_operations(seen)

    async def own_tool(self, tag):
        """Two copies of a caller race for the call. One that abandons it leaves it to run out and be reviewed."""

        async def copy():
            try:
                await self.site.post(f"{path}/claim", {"timeout_seconds": 0.1 if abandon else 3600})
            except HttpError as error:
                if error.status != 409:
                    raise
                return
            with (self.site.workspace / "effects").open("a") as effects:
                print(tag, file=effects)
            if not abandon:
                await self.site.post(f"{path}/result", {"output": "recorded"})

        conversation, abandon = self.conversation, self.chance.random() < 0.1
        seen = len(conversation.journal)
        await conversation.prompt(f"DO:tool:own{tag}")
        for call in (await conversation.catch_up())["payload"].get("calls", ()):
            path = f"/v1/tool-calls/{call['call_id']}"
            await asyncio.gather(copy(), copy())
            status = (await self._ended(call["call_id"], tag))["status"]
            assert status == ("uncertain" if abandon else "completed"), f"call {call['call_id']} is {status}"
        await conversation.catch_up()
        conversation.adopt_operations(seen)

    async def direct(self, tag):
        asked = {"tool": "local_exec", "arguments": command(tag, self._tool_seconds())}
        call_id = (await self.site.post("/v1/tool-calls", asked))["call_id"]
        await self.site.post(f"/v1/tool-calls/{call_id}/decisions", {"decision": "approve", "expected_revision": 1})
        await self._ended(call_id)

    async def put_file(self, tag):
        name = self.chance.choice(["part0.txt", "new.txt"])
        file = {"path": name, "data": b64encode(tag.encode()).decode()}
        await self.site.send("PUT", f"{self.conversation.path}/files", file)
        self.conversation.folder[name] = tag

    async def fork(self, _):
        """The fork gets a whole copy of the folder, which goes when the fork is deleted."""
        fork_id = (await self.site.post(f"{self.conversation.path}/forks", {}))["id"]
        found = await folder_of(self.site, fork_id)
        assert found | {"effects": ""} == self.conversation.folder, f"the folder of the fork {fork_id} differs"
        await self.site.send("DELETE", f"/v1/sessions/{fork_id}")
        self.audit.deleted_sessions.add(fork_id)

    def _tool_seconds(self):
        return self.chance.choice([0, 0, 0.05, 0.2])

    async def _decided_turn(self, prompt, decision="approve", **more):
        """Its calls, once they have ended. A turn that was restarted too often has none."""
        conversation, seen = self.conversation, len(self.conversation.journal)
        await conversation.prompt(prompt)
        ending = await conversation.catch_up()
        while pending := await conversation.pending():
            await conversation.command(f"approvals/{pending[0]['call_id']}", decision=decision, **more)
            ending = await conversation.catch_up()
        self.audit.counts[ending["type"]] += 1
        return [
            await self._ended(asked["call_id"]) for asked in payloads(conversation.journal[seen:], "tool.requested")
        ]

    async def _ended(self, call_id, tag=None):
        """An uncertain call is reviewed, so that grants hold again."""
        path = f"/v1/tool-calls/{call_id}"
        while not (call := await self.site.get(path)).get("result"):
            await asyncio.sleep(0.05)
        if call["status"] == "uncertain":
            call = await self.site.post(f"{path}/review", {"finding": "happened"})
            self.audit.counts["reviews"] += 1
        self.audit.saw(call, tag := tag or tag_of(call))
        self.conversation.tags.add(tag)
        return call
