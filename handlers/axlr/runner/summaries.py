"""The model requests that are not steps of a turn: summaries and titles."""

import logging
from contextlib import aclosing, suppress

from axlr.context import compaction, titles
from axlr.context.projection import in_view
from axlr.core.errors import ApiError
from axlr.core.record import SessionRecord
from axlr.core.session import Session
from axlr.core.transcript import Entry
from axlr.providers.catalogue import Model
from axlr.providers.types import ModelRequest, ProviderError, Reply
from axlr.runner.parts import Parts
from axlr.runner.run import Run
from axlr.store import records
from axlr.store.database import StorageError
from axlr.store.transaction import Transaction

log = logging.getLogger(__name__)


class BudgetSpentError(Exception):
    pass


def require_budget(record: SessionRecord) -> None:
    """Called before every model request."""
    if record.budget and record.budget.spent_by(record.usage):
        raise BudgetSpentError


async def _whole_reply(parts: Parts, model: Model, request: ModelRequest) -> Reply:
    with parts.telemetry.model_request(model, request.session_id) as meter:
        async with aclosing(model.stream(request)) as pieces:
            async for piece in pieces:
                meter.saw(piece)
                if piece.reply:
                    return piece.reply
    raise ProviderError("The provider's stream ended without a reply.")


async def compact(run: Run[Session], model: Model, keep_tokens: int, refused_tokens: int | None = None) -> bool:
    """Put a summary in place of the earlier history. False if there is none to summarise."""
    parts, record = run.parts, run.work.record
    start, end = record.context.start, record.entry_count
    view = in_view(await records.log_entries(parts.store.database, record.id, start, end), start)
    planned = compaction.cut(view, end, model, keep_tokens)
    if planned is None:
        return False

    async def ask(request: ModelRequest) -> Reply:
        require_budget(run.work.record)
        async with run.interruptible():
            reply = await _whole_reply(parts, model, request)
        await run.apply(lambda session: session.spend(reply.usage))
        return reply

    try:
        marker = await compaction.summarise(record.id, planned, compaction.summary_window(model, refused_tokens), ask)
    except ProviderError as error:
        log.warning("a summary failed", extra={"session_id": record.id, "cause": error.message})
        raise

    async def rebase(session: Session) -> None:
        session.rebase(marker)
        if not session.record.packing:  # otherwise the next prompt anchors the new context
            background: list[Entry] = await parts.composer.rail.background(session.record)
            for entry in background:
                session.append(entry)

    count = sum(entry.role != "rail" for entry in planned.earlier)
    await run.apply(lambda session: session.packed(f"Summarised {count} messages."), prepare=rebase)
    return True


async def pack(run: Run[Session]) -> None:
    try:
        if not await compact(run, run.parts.catalogue.resolve(run.work.record.model), keep_tokens=0):
            await run.apply(lambda session: session.packed("There was nothing to summarise."))
    except BudgetSpentError:
        await run.apply(lambda session: session.fail("budget_exceeded", "The session's budget is spent."))


def wants_title(parts: Parts, record: SessionRecord) -> bool:
    """After the first turn that the model took part in."""
    first = record.usage.requests == record.turn.usage.requests
    return bool(parts.config.defaults.title_model) and record.status == "complete" and first and not record.title


async def give_title(parts: Parts, record: SessionRecord) -> None:
    """Failure is silent, and a title that the user has set meanwhile stays. The revision does not move."""
    with suppress(BudgetSpentError, ApiError, StorageError):
        require_budget(record)
        model = parts.catalogue.resolve(parts.config.defaults.title_model or "")
        [prompt] = await records.messages(parts.store.database, record.id, 0, 1, 0) or [Entry("user", "")]
        for forced in (True, False):
            with suppress(ProviderError):
                reply = await _whole_reply(parts, model, titles.request(record.id, prompt.content, forced=forced))
                if titles.title_in(reply):
                    await parts.store.transact(lambda transaction: _store_title(transaction, record.id, reply))  # noqa: B023
                    return


async def _store_title(transaction: Transaction, session_id: str, reply: Reply) -> None:
    record = (await transaction.session(session_id)).record
    record.title = record.title or titles.title_in(reply)
    record.usage += reply.usage
