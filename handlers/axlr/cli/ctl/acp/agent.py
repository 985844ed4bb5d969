"""The protocol's methods. An ACP session is one of the server's, under the same id."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from acp import PROTOCOL_VERSION, Agent, RequestError, run_agent, schema
from acp import Client as EditorConnection

from axlr.cli.ctl.acp import content
from axlr.cli.ctl.acp.thread import Thread
from axlr.cli.ctl.acp.updates import Updates
from axlr.cli.ctl.context import Ctl
from axlr.client import AsyncClient, ClientError, RefusedError
from axlr.version import __version__

_CODES = {
    401: RequestError.auth_required().code,
    404: RequestError.resource_not_found().code,
    **dict.fromkeys((400, 413, 422), content.INVALID_PARAMS),
}
_UNSUPPORTED = {
    "mcp_servers": "The editor's MCP servers are not used. The agent has those in the server's configuration.",
    "additional_directories": "The editor's additional folders are not used. The agent has only its workspace.",
    "system_prompt": "The editor's system prompt is not used. The agent has its own instructions.",
    "config_options": "The editor's session options are not used. See `axlrctl acp --help`.",
}


async def serve_stdio(ctl: Ctl, agent: str | None, model: str | None) -> None:
    """Until stdin ends. Turns that are under way then go on without us."""
    async with AsyncClient(ctl.connection, on_retry=lambda cause: ctl.note(f"{cause}; trying again")) as client:
        adapter = Adapter(client, agent, model)
        try:
            await run_agent(cast(Agent, adapter))  # the SDK answers the methods that are missing with an error
        finally:
            await asyncio.gather(*(thread.detach() for thread in adapter.threads.values()))


class Adapter:
    _editor: EditorConnection

    def __init__(self, client: AsyncClient, agent: str | None, model: str | None) -> None:
        self._client, self._agent, self._model = client, agent, model
        self._takes_notices = False
        self.threads: dict[str, Thread] = {}

    def on_connect(self, editor: EditorConnection) -> None:
        self._editor = editor

    async def initialize(
        self, protocol_version: int, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        abilities = client_capabilities.session if client_capabilities else None
        self._takes_notices = bool(abilities and abilities.notices)
        return schema.InitializeResponse(
            protocol_version=PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="axlr", version=__version__),
            agent_capabilities=schema.AgentCapabilities(
                load_session=True, prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True)
            ),
        )

    async def new_session(self, cwd: str, **wishes: Any) -> schema.NewSessionResponse:
        folder = _folder(cwd)
        with _as_request_error():
            session = await self._client.create_session(self._model, agent=self._agent)
            await self._open(session.id, session.agent, folder, wishes)
        return schema.NewSessionResponse(session_id=session.id)

    async def load_session(self, cwd: str, session_id: str, **wishes: Any) -> schema.LoadSessionResponse:
        folder = _folder(cwd)
        if not re.fullmatch("[0-9a-f]{32}", session_id):
            raise RequestError.session_not_found(session_id)
        with _as_request_error(_CODES | {403: _CODES[404]}):  # another principal's
            if earlier := self.threads.get(session_id):
                earlier.require_no_prompt()
                await earlier.detach()
            session = await self._client.get_session(session_id, max_messages=0)
            await (await self._open(session.id, session.agent, folder, wishes)).load(session)
        return schema.LoadSessionResponse()

    async def prompt(self, session_id: str, prompt: list[content.Block], **_: Any) -> schema.PromptResponse:
        if session_id not in self.threads:
            raise RequestError.session_not_found(session_id)
        with _as_request_error():
            return schema.PromptResponse(stop_reason=await self.threads[session_id].prompt(content.prompt(prompt)))

    async def cancel(self, session_id: str, **_: Any) -> None:
        if thread := self.threads.get(session_id):
            thread.cancel()

    async def _open(self, session_id: str, agent: str, folder: Path, wishes: dict[str, Any]) -> Thread:
        """Editors send their MCP servers and folder with every session, so refusing those would shut them out."""
        caveats = [text for name, text in _UNSUPPORTED.items() if wishes.get(name)]
        at_home = await self._client.list_agents(workspace=str(folder.resolve()))
        if not (local := any(each.id == agent for each in at_home.agents)):
            caveats.append(f"The agent {agent} does not work in {folder}. Its tools use its workspace on the server.")
        updates = Updates(self._editor, session_id, folder, local=local, takes_notices=self._takes_notices)
        thread = self.threads[session_id] = Thread(self._client, updates, caveats)
        return thread


def _folder(cwd: str) -> Path:
    if not Path(cwd).is_absolute() or "\0" in cwd:
        raise RequestError(content.INVALID_PARAMS, "cwd must be an absolute path")
    return Path(cwd)


@contextmanager
def _as_request_error(codes: dict[int, int] = _CODES) -> Iterator[None]:
    try:
        yield
    except RefusedError as refusal:
        data = {"code": refusal.code, "request_id": refusal.request_id}
        raise RequestError(codes.get(refusal.status, content.INTERNAL_ERROR), str(refusal), data) from None
    except ClientError as error:
        raise RequestError(content.INTERNAL_ERROR, str(error)) from None
