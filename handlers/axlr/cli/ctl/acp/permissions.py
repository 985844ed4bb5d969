"""Asking the editor about the calls that wait, one at a time, while the session's events keep coming."""

import asyncio

from acp import RequestError, schema

from axlr.cli.ctl.acp.updates import Updates
from axlr.cli.ctl.decisions import may_approve, what_became_of
from axlr.cli.ctl.lookup import short
from axlr.client import Approval, AsyncClient, RefusedError
from axlr.client.turns import Verdict, decision
from axlr_contract import models

_OPTIONS = [
    schema.PermissionOption(option_id="allow_once", kind="allow_once", name="Allow"),
    schema.PermissionOption(option_id="allow_always", kind="allow_always", name="Allow for this session"),
    schema.PermissionOption(option_id="reject_once", kind="reject_once", name="Reject"),
]
_VERDICTS: dict[str, Verdict] = {"allow_once": True, "allow_always": Approval(remember=True), "reject_once": False}


class Permissions:
    def __init__(self, client: AsyncClient, updates: Updates) -> None:
        self._client, self._updates = client, updates
        self._waiting: asyncio.Queue[str] = asyncio.Queue()
        self._news = asyncio.Event()
        self._left: set[tuple[str, int]] = set()
        """The calls that are left to somebody else, by id and revision."""

    def ask_about(self, call_id: str) -> None:
        self._waiting.put_nowait(call_id)

    def look_again(self) -> None:
        """Something has happened that may have settled the open question."""
        self._news.set()

    async def serve(self) -> None:
        while True:
            await self._settle(await self._waiting.get())

    async def _settle(self, call_id: str) -> None:
        """An event's copy of a call has no preview, and may be out of date."""
        while True:
            self._news.clear()
            call = await self._client.get_tool_call(call_id)
            if call.status != "pending_approval" or (call_id, call.revision) in self._left:
                return
            await self._updates.call(call)
            if call.barred or not may_approve(await self._client.get_info()):
                await self._leave(call, "You may not decide this call.")
            elif option := await self._ask(call):
                await self._decide(call, _VERDICTS[option])

    async def _ask(self, call: models.Call) -> str | None:
        """The question is withdrawn if the call changes or somebody else decides it."""
        updates = self._updates
        asking = updates.editor.request_permission(
            session_id=updates.session_id, tool_call=updates.to_decide(call), options=_OPTIONS
        )
        answer = asyncio.ensure_future(asking)
        answer.add_done_callback(lambda _: self._news.set())
        try:
            while await self._news.wait() and not answer.done():
                self._news.clear()
                now = await self._client.get_tool_call(call.call_id)
                if (now.status, now.revision) != (call.status, call.revision) and not answer.done():
                    return None
            outcome = answer.result().outcome
        except (RequestError, ValueError) as error:
            await self._leave(call, f"The editor could not ask about this call ({error}).")
            return None
        finally:
            answer.cancel()
        if outcome.outcome == "selected" and outcome.option_id in _VERDICTS:
            return outcome.option_id
        if outcome.outcome == "selected":
            await self._leave(call, "The editor chose an option that was not offered.")
        else:  # the editor is cancelling the turn, or has closed the question
            self._left.add((call.call_id, call.revision))
        return None

    async def _decide(self, call: models.Call, verdict: Verdict) -> None:
        """At the revision that was shown, so that a call which has changed since is asked about again."""
        try:
            receipt = await self._client.decide_tool_call(**decision(call, verdict))
        except RefusedError as refusal:
            now = await self._client.get_tool_call(call.call_id)
            if (now.status, now.revision) == (call.status, call.revision):
                await self._leave(call, f"Your decision was refused: {refusal}.")
            else:
                await self._updates.warn(f"Your decision was not applied: {what_became_of(now)}")
        else:
            if verdict and receipt.status != "pending_approval":
                await self._updates.status(call.call_id, "in_progress")

    async def _leave(self, call: models.Call, cause: str) -> None:
        self._left.add((call.call_id, call.revision))
        advice = f"axlrctl approve {short(call.call_id)}"
        await self._updates.remark(f"{cause} The turn waits until an approver has decided it: `{advice}`")
