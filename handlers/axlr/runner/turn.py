"""A model step: prepare the request, stream the reply, and store it with the calls that it asks for."""

import logging
from collections.abc import Sequence

from axlr.agents.directory import Agent
from axlr.context import compaction, outputs, rail
from axlr.context.composer import Composed
from axlr.core.call import Intent
from axlr.core.session import Session
from axlr.core.transcript import Entry
from axlr.core.values import Json
from axlr.inspection.inspector import UnfitError
from axlr.providers.types import ModelCall, ModelReply, Piece, ProviderError, RequestTooLongError
from axlr.runner import requests, steering
from axlr.runner.requests import BudgetSpentError
from axlr.runner.run import Run
from axlr.runner.summaries import compact
from axlr.tools.gate import Gate

log = logging.getLogger(__name__)

CUT_OFF = "the model reached its limit on output tokens before it had finished"
NO_ANSWER = "the model gave neither an answer nor a call, also when it was asked again"


class TurnLoop:
    """The model's side of a turn, for as long as one run drives it."""

    def __init__(self, run: Run[Session]) -> None:
        self._run = run
        self._summaries_work = True

    async def step(self) -> None:
        run = self._run
        agent = await run.components.agents.resolve((await run.lease.refresh()).record)
        if agent.gate.tools.discovering:
            await self._gate()
            agent = await run.components.agents.resolve((await run.lease.refresh()).record)
        if run.work.record.turn.steps >= agent.max_steps:
            await run.commit(lambda session: session.interrupt("max_steps"))
            return
        try:
            composed = await self._prepare(agent)
            try:
                await self._ask(agent, composed)
            except RequestTooLongError:
                if run.work.streaming or not (smaller := await self._compact(agent, composed, refused=True)):
                    raise
                await self._ask(agent, smaller)
        except BudgetSpentError:
            await run.commit(lambda session: session.interrupt("budget_exceeded"))

    async def _gate(self) -> Gate:
        """As of now, once its tool servers have had time to list their tools."""
        run = self._run
        while (gate := run.components.agents.gate(run.work.record)).tools.discovering:
            agents = run.components.agents
            async with run.interruptible():
                await gate.tools.discovered()
            if agents is run.components.agents:
                break
        return gate

    async def _prepare(self, agent: Agent) -> Composed:
        run, composer = self._run, self._run.components.composer
        if briefing := composer.rail.before_step(run.work.record, agent.gate.tools):
            await run.commit(lambda session: session.brief(briefing))
        if run.work.record.queued and run.work.record.due_messages:
            await steering.deliver_due(run, agent)
        composed = await composer.compose(run.work.record, agent, run.work.recent_entries)
        if self._summaries_work and compaction.is_due(agent.model, composed):
            return await self._compact(agent, composed, refused=False) or composed
        return composed

    async def _compact(self, agent: Agent, composed: Composed, *, refused: bool) -> Composed | None:
        """The request as it is after a summary, or None if nothing has changed."""
        run = self._run
        try:
            if not await compact(run, agent.model, compaction.goal(agent.model, composed, refused=refused)):
                return None
        except ProviderError as error:  # the request may still fit
            log.warning("a summary failed", extra={"session_id": run.work.id, "cause": error.message})
            self._summaries_work = False
            return None
        record = run.work.record
        return await run.components.composer.compose(record, await run.components.agents.resolve(record))

    async def _ask(self, agent: Agent, composed: Composed) -> None:
        run = self._run
        reply, last_deltas = await requests.in_run(run, agent.model, composed.request, self._store_piece)
        run.unstored_usage = reply.usage
        reminder = _why_unusable(reply)
        if reply.cut_off and not reminder:
            await run.commit(lambda session: session.stream(last_deltas))
            raise ProviderError(CUT_OFF, usage=reply.usage)
        intents = []
        if reply.calls and not reminder:  # A reload may have come during the request, and its rules hold.
            intents = await (await self._gate()).admit_step(reply.calls, composed.seen)
        output, faults = (None, None) if reply.calls or reminder else await self._output(composed, reply.text)

        def store(session: Session) -> None:
            session.stream(last_deltas)
            if not reply.usage.unmetered_requests:
                session.calibrate(reply.usage.input_tokens - composed.estimate)
            message = Entry.of("assistant", reply.text, reasoning=reply.reasoning or None, model=agent.model.key)
            if reminder:
                session.ask_again(message, reminder, reply.usage, CUT_OFF if reply.cut_off else NO_ANSWER)
            elif faults:
                message.replay = reply.replay
                session.repair(message, rail.step_notice("invalid_output", faults=faults), reply.usage, faults)
            else:
                message.replay, message.asked = reply.replay, _as_asked(reply.calls, intents)
                session.step(message, intents, reply.usage, output)

        await run.commit(store)
        run.unstored_usage = None

    async def _output(self, composed: Composed, answer: str) -> tuple[object, str | None]:
        """The answer as a value that fits the turn's schema, if it has one; or else what is wrong with it."""
        if (schema := composed.request.output_schema) is None:
            return None, None
        try:
            value = outputs.value_in(answer)
            await self._run.components.inspector.check_value(schema, value)
        except (ValueError, UnfitError) as error:
            return None, str(error)
        return value, None

    async def _store_piece(self, piece: Piece) -> None:
        """While the commit of some deltas is under way the next ones gather, so batches size themselves."""
        run = self._run
        if piece.reasoning_refused:
            await run.commit(Session.drop_reasoning)
        if piece.retry:
            await requests.report_retry(run, piece.retry)
        if piece.deltas:
            await run.stream(piece.deltas)


def _as_asked(calls: Sequence[ModelCall], intents: Sequence[Intent]) -> dict[int, Json] | None:
    """Arguments that were too large to keep have become empty, and stay so."""
    pairs = enumerate(zip(calls, intents, strict=True))
    return {index: call.arguments for index, (call, own) in pairs if own.arguments not in ({}, call.arguments)} or None


def _why_unusable(reply: ModelReply) -> Entry | None:
    """A reminder for a model whose step was cut short or was reasoning alone. One with nothing to say is left be."""
    silent = not reply.calls and not reply.text.strip()
    if reply.cut_off and (reply.calls or silent):
        return rail.step_notice("cut_off", calls=bool(reply.calls))
    reasoned = reply.reasoning or reply.usage.reasoning_tokens
    return rail.step_notice("no_answer") if silent and reasoned else None
