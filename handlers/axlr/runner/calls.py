"""Executing a call that has been approved, whoever asked for it: the fence, then the tool."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from axlr.agents.directory import Agents
from axlr.core import outcome
from axlr.core.call import Call
from axlr.core.calling import LiveEvent
from axlr.core.outcome import Outcome
from axlr.core.values import MAX_DEPTH, too_deep
from axlr.core.work import Work
from axlr.runner import family
from axlr.runner.live import LiveEvents
from axlr.runner.run import CutShortError, Run
from axlr.tools.previews import change_since, has_moved
from axlr.tools.types import Invocation, Tool, ToolUnavailableError

log = logging.getLogger(__name__)


class _HeldBackError(Exception):
    """Before its fence, an uncertain result of a call beside it has made this one wait for a fresh decision.

    Or a reload has come, and the call, which is still running, starts over under the new configuration.
    """


async def execute(run: Run[Any], call: Call) -> None:
    """Run a call whose turn has come, and store its result."""
    with suppress(_HeldBackError):
        await _execute(run, call)


def _stored(work: Work, call: Call) -> Call:
    """`work` may have been read again since `call` was taken from it."""
    for running in work.running:
        if running.call_id == call.call_id:
            return running
    raise _HeldBackError


def _require_current(run: Run[Any], agents: Agents) -> None:
    if agents is not run.components.agents:
        raise _HeldBackError


async def _execute(run: Run[Any], call: Call) -> None:
    notes: list[tuple[str, str]] = []
    agents = run.components.agents
    if call.identity and (server := call.identity.plugin_id):
        async with run.interruptible():
            await agents.registry.mcp.listed(server)
        _require_current(run, agents)
    live = LiveEvents(run, call.call_id)

    def store_sayings(work: Work) -> None:
        work.note_all(call, notes)
        live.store_rest(work)

    try:
        with run.components.telemetry.tool_call(call):
            async with live, run.interruptible(stoppable=False):
                ending = await _dispatch(run, call, lambda *note: notes.append(note), live.emit)
    except CutShortError:
        if notes or live.rest:
            await run.conclude(store_sayings)
        raise

    if not isinstance(ending, Outcome):
        await run.commit(ending)
        return

    def store(work: Work) -> None:
        store_sayings(work)
        if ending.status == "timed_out" and run.past_deadline and len(work.running) == 1:
            work.settle(_stored(work, call), ending)  # Finishing could pause the turn, and so outlive its deadline.
            work.abort("timeout", run.timeout_message)
        else:
            work.finish(_stored(work, call), ending)

    await run.conclude(store)


async def _dispatch(
    run: Run[Any], call: Call, audit: Callable[[str, str], None], emit: Callable[[LiveEvent], None]
) -> Outcome | Callable[[Work], None]:
    """How the call ended, or the change that makes it wait for a fresh decision."""
    agents = run.components.agents
    gate, database = agents.gate(run.work.record), run.components.store.database
    tool = gate.tools.bound(call.identity) if call.identity else None
    basis = None
    try:
        if tool is None or tool.unavailable_reason:
            refusal = gate.tools.unavailable(call.tool)
            raise ToolUnavailableError(refusal.message if refusal else "it is no longer offered")
        async with tool.slot():
            if (record := run.work.record) and record.in_family:
                if not await family.is_wanted(database, record):
                    return family.UNWANTED
                if call.unasked and call.tool in await family.suspended_tools(database, record):
                    return lambda work: work.show_again(_stored(work, call), family.SUSPENDED, call.basis, call.diff)
            if not call.by_policy and (fresh := await gate.preview(tool, call.arguments)):
                granted = call.grant_id and call.basis and call.basis.path == fresh.basis.path  # whatever it holds
                moved = has_moved(call.basis, fresh.basis)
                if (moved or not granted) and (warning := change_since(call.basis, call.diff, fresh)):
                    return lambda work: work.show_again(_stored(work, call), warning, fresh.basis, fresh.diff)
                basis = fresh.basis if tool.preview else None
            _require_current(run, agents)
            if run.stopping:
                raise CutShortError
            if tool.only_reads(call.arguments):
                audit("start", "not fenced")
            else:
                await run.commit(lambda work: work.fence(_stored(work, call)))
            if await gate.forbids(tool, call):
                return outcome.NO_LONGER_PERMITTED
            invocation = Invocation(
                gate.scope,
                call.arguments,
                call.owner,
                call.session_id,
                call.by_policy,
                audit,
                call_id=call.call_id,
                agent=call.agent,
                emit=emit,
                basis=basis,
                turn_is_over=lambda: run.past_deadline and not run.cancelled,
            )
            return await _invoke(tool, invocation)
    except ToolUnavailableError as error:
        return outcome.failed("tool_unavailable", f"{call.tool} did not run: {error}")


async def _invoke(tool: Tool, invocation: Invocation) -> Outcome:
    try:
        ending = await tool.run(invocation)
    except (Exception, asyncio.CancelledError):
        if (task := asyncio.current_task()) and task.cancelling():
            raise  # otherwise a cancellation is the tool's own, and has escaped it
        log.exception("a tool broke", extra={"tool": tool.name})
        if tool.only_reads(invocation.arguments):
            return outcome.failed("tool_error", "The tool broke; the server's log has the cause.")
        return outcome.uncertain("The tool broke after it started; the server's log has the cause.")
    if too_deep(ending.result.output):
        return outcome.failed("too_large", f"The tool ran, but its output nests deeper than {MAX_DEPTH} levels.")
    return ending
