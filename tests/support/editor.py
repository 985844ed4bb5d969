"""An editor, played by the official SDK's client."""

import asyncio
from contextlib import asynccontextmanager
from itertools import groupby

from acp import PROTOCOL_VERSION, schema, spawn_agent_process

from tests.support.clients import AXLRCTL, private_home, variables
from tests.support.waiting import PATIENCE


class Editor:
    """Keeps what it is told. A question waits until the test gives its answer."""

    def __init__(self, folder):
        self.folder = str(folder)
        self.threads = {}

    async def session_update(self, session_id, update, **_):
        thread = self.thread(session_id)
        thread.updates.append(update)
        thread.changed.set()

    async def request_permission(self, session_id, tool_call, options, **_):
        question = Question(tool_call, options)
        self.thread(session_id).questions.put_nowait(question)
        return schema.RequestPermissionResponse(outcome=await question.outcome)

    def thread(self, session_id):
        return self.threads.setdefault(session_id, Thread(self, session_id))

    async def new(self, **options):
        return self.thread((await self.agent.new_session(**{"cwd": self.folder, **options})).session_id)

    async def load(self, session_id):
        self.threads.pop(session_id, None)
        await self.agent.load_session(cwd=self.folder, session_id=session_id, mcp_servers=[])
        return self.thread(session_id)


class Question:
    def __init__(self, call, options):
        self.call, self.options = call, {option.kind: option.option_id for option in options}
        self.outcome = asyncio.get_running_loop().create_future()
        self.diffs = [each for each in call.content if each.type == "diff"]
        self.text = text_in(call.content)

    def choose(self, kind):
        self.outcome.set_result(schema.AllowedOutcome(option_id=self.options.get(kind, kind)))

    def close(self):
        self.outcome.set_result(schema.DeniedOutcome())


class Thread:
    def __init__(self, editor, session_id):
        self._editor, self.id = editor, session_id
        self.updates, self.questions, self.changed = [], asyncio.Queue(), asyncio.Event()

    def prompt(self, *blocks):
        """A task that gives the stop reason."""
        prompt = [schema.TextContentBlock(text=each) if isinstance(each, str) else each for each in blocks]

        async def send():
            async with asyncio.timeout(PATIENCE):
                return (await self._editor.agent.prompt(session_id=self.id, prompt=prompt)).stop_reason

        return asyncio.create_task(send())

    async def cancel(self):
        await self._editor.agent.cancel(session_id=self.id)

    async def question(self):
        return await asyncio.wait_for(self.questions.get(), PATIENCE)

    async def shows(self, text):
        async with asyncio.timeout(PATIENCE):
            while not any(text in each for each in (*self.messages(), *(call["text"] for call in self.calls))):
                self.changed.clear()
                await self.changed.wait()

    def messages(self, kind="agent_message_chunk"):
        chunks = [each for each in self.updates if each.session_update == kind and each.content.type == "text"]
        by_id = groupby(chunks, lambda chunk: chunk.message_id)
        return ["".join(chunk.content.text for chunk in message) for _, message in by_id]

    @property
    def calls(self):
        """Each as it is drawn now. An update of a call that was not announced, or a second announcement, fails."""
        calls = {}
        for update in self.updates:
            if update.session_update == "tool_call":
                assert update.tool_call_id not in calls
                calls[update.tool_call_id] = {"kind": update.kind, "status": update.status, "text": ""}
            elif update.session_update == "tool_call_update":
                calls[update.tool_call_id]["status"] = update.status
                if update.content is not None:
                    calls[update.tool_call_id]["text"] = text_in(update.content)
        return list(calls.values())

    @property
    def statuses(self):
        return [call["status"] for call in self.calls]


def text_in(content):
    return "\n".join(each.content.text for each in content if each.type == "content")


@asynccontextmanager
async def open_editor(deployment, home, principal="admin", *words, **capabilities):
    editor, environment = Editor(deployment.workspace), private_home(home) | variables(deployment, principal)
    started = spawn_agent_process(editor, AXLRCTL, "acp", *words, env=environment, transport_kwargs={"stderr": None})
    async with started as (editor.agent, editor.process):
        editor.greeting = await editor.agent.initialize(PROTOCOL_VERSION, schema.ClientCapabilities(**capabilities))
        yield editor
