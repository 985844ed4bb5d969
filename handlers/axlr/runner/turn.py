"""A model step: prepare the request, stream the reply, and store it with the calls that it asks for."""

from contextlib import aclosing
from functools import partial

from axlr.context import compaction
from axlr.context.composer import Composed
from axlr.core.session import Session
from axlr.core.transcript import Entry
from axlr.providers.catalogue import Model
from axlr.providers.types import Piece, ProviderError, RequestTooLongError
from axlr.runner import calls
from axlr.runner.run import Run
from axlr.runner.summaries import BudgetSpentError, compact, require_budget


async def model_step(run: Run[Session]) -> None:
    record = run.work.record
    if record.turn.steps >= run.parts.config.runs.max_steps:
        await run.apply(lambda session: session.interrupt("max_steps"))
        return
    model = run.parts.catalogue.resolve(record.model)
    try:
        composed = await _prepare(run, model)
        try:
            await _ask(run, model, composed)
        except RequestTooLongError:
            if not await _try_to_compact(run, model, refused_tokens=composed.estimate):
                raise
            await _ask(run, model, await _compose(run, model))
    except BudgetSpentError:
        await run.apply(lambda session: session.interrupt("budget_exceeded"))


async def _compose(run: Run[Session], model: Model) -> Composed:
    return await run.parts.composer.compose(run.work.record, model, run.parts.toolbox.offer())


async def _prepare(run: Run[Session], model: Model) -> Composed:
    await run.parts.toolbox.discovered()
    composed = await _compose(run, model)
    threshold = model.compaction_threshold_tokens
    tokens = composed.estimate + run.work.record.context.undercount
    if threshold and tokens >= threshold and await _try_to_compact(run, model):
        return await _compose(run, model)
    return composed


async def _try_to_compact(run: Run[Session], model: Model, refused_tokens: int | None = None) -> bool:
    limit = min(filter(None, (model.compaction_threshold_tokens, refused_tokens)))
    try:
        return await compact(run, model, int(limit * compaction.KEPT_SHARE), refused_tokens)
    except ProviderError:
        return False  # nothing has changed, and the request may still fit


async def _ask(run: Run[Session], model: Model, composed: Composed) -> None:
    require_budget(run.work.record)
    last = await _stream(run, model, composed)
    reply = last.reply
    assert reply is not None
    intents = [await calls.admit(run.parts.toolbox, asked) for asked in reply.calls]

    def store(session: Session) -> None:
        session.stream(last.deltas)
        if not reply.usage.unmetered_requests:
            session.record.context.undercount = max(reply.usage.input_tokens - composed.estimate, 0)
        message = Entry(
            "assistant", reply.text, reasoning=reply.reasoning or None, model=model.key, replay=reply.replay
        )
        session.step(message, intents, reply.usage)

    await run.apply(store)


async def _stream(run: Run[Session], model: Model, composed: Composed) -> Piece:
    """Commit deltas as they come. While one commit is under way the next piece gathers, so batches size themselves."""
    with run.parts.telemetry.model_request(model, run.ref.id) as meter:
        async with run.interruptible(), aclosing(model.stream(composed.request)) as pieces:
            async for piece in pieces:
                meter.saw(piece)
                if piece.reply:
                    return piece
                await run.apply(partial(Session.stream, deltas=piece.deltas))
    raise ProviderError("The provider's stream ended without a reply.")
