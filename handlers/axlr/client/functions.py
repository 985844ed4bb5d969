"""The program's own functions as a turn's tools. A call is claimed before its function runs, so that runs once."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any

from axlr.client.errors import RefusedError
from axlr.client.link import Link
from axlr.core.calling import CallContext, Uncertain
from axlr.core.values import Json
from axlr_contract.deferred import models

if TYPE_CHECKING:
    from axlr.core.functions import Signature

MAX_ERROR_CHARACTERS = 65536


@dataclass(frozen=True, slots=True)
class Function:
    """A function with options, for `tools`. Its name, docstring and signature describe it to the model."""

    function: Callable[..., Any]
    _: KW_ONLY
    approval: bool = False
    """Whether an approver must decide each call first."""
    timeout_seconds: float = 300
    """With no result by then, the call is uncertain. The function is not stopped."""


AnyFunction = Function | Callable[..., Any]


class Toolbox:
    def __init__(self, link: Link, functions: Iterable[AnyFunction]) -> None:
        """Raises TypeError for a function that cannot be a tool."""
        self._link = link
        self._tools: dict[str, tuple[Function, Signature]] = {}
        for each in functions:
            from axlr.core.functions import Signature  # brings Pydantic, which a turn without functions can spare

            tool = each if isinstance(each, Function) else Function(each)
            signature = Signature(tool.function)
            link.wire.require_callable(tool.function)
            if signature.name in self._tools:
                raise TypeError(f"tools has two functions named {signature.name}")
            self._tools[signature.name] = tool, signature

    def __contains__(self, name: str) -> bool:
        return name in self._tools

    def definitions(self) -> list[Json]:
        return [
            {"name": name, "description": signature.description, "schema": signature.schema, "approval": tool.approval}
            for name, (tool, signature) in self._tools.items()
        ]

    async def answer(self, call: models.Call) -> None:
        """Unless another program has it, or it is over. The session's events then tell how it ends."""
        tool, signature = self._tools[call.tool]
        try:
            # The key is this attempt's own. One that two copies of a program could share would let both win.
            claim = {"call_id": call.call_id, "timeout_seconds": tool.timeout_seconds}
            call = await self._link.invoke("ClaimToolCall", claim)
            await self._submit(call, await self._run(tool, signature, call))
        except RefusedError as refusal:
            if refusal.code != "invalid_state":
                raise

    async def _run(self, tool: Function, signature: Signature, call: models.Call) -> Json:
        from axlr.core.functions import as_json

        try:
            keywords = signature.bind(
                call.arguments, CallContext(call.call_id, call.session_id, call.owner, call.agent)
            )
        except ValueError as fault:
            return {"error": str(fault)}
        try:
            value = await self._link.wire.call(tool.function, keywords)
        except Exception as error:
            return {
                "error": signature.describe(error)[:MAX_ERROR_CHARACTERS],
                "uncertain": isinstance(error, Uncertain),
            }
        try:
            return {"output": as_json(value)}
        except ValueError as fault:
            return {"error": str(fault)[:MAX_ERROR_CHARACTERS]}

    async def _submit(self, call: models.Call, result: Json) -> None:
        try:
            await self._link.call("SubmitToolResult", {"call_id": call.call_id, **result})
        except RefusedError as refusal:
            if "output" not in result or refusal.status not in (400, 413, 422):
                raise
            await self._submit(call, {"error": f"the function ran, but its result was refused: {refusal.message}"})
