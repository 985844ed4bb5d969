"""One request to a model, whatever it is for: within the budgets that bind it, metered, and read to its end."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing
from dataclasses import asdict

from axlr.core.record import SessionRecord
from axlr.core.session import Session
from axlr.providers.catalogue import Model
from axlr.providers.types import Delta, ModelReply, ModelRequest, Piece, ProviderError, Retry
from axlr.runner import family, limits
from axlr.runner.components import Components
from axlr.runner.estimates import Tally
from axlr.runner.run import CutShortError, Run
from axlr.runner.telemetry import Meter

OnPiece = Callable[[Piece], Awaitable[None]]


class BudgetSpentError(Exception):
    pass


async def send(
    components: Components,
    record: SessionRecord,
    model: Model,
    request: ModelRequest,
    on_piece: OnPiece | None = None,
    run: Run[Session] | None = None,
) -> tuple[ModelReply, Sequence[Delta]]:
    """The reply, and the deltas that came with it and so did not go to `on_piece`.

    If the request is cut short, what it has used is left with `run`.
    """
    if (budget := components.agents.budget(record)) and budget.spent_by(record.usage):
        raise BudgetSpentError
    if record.lineage and await family.budget_is_spent(components, record):
        raise BudgetSpentError
    if components.config.limits.spend and (refusal := await limits.spend_refusal(components, record.owner, model)):
        raise BudgetSpentError(refusal.message)
    tally = Tally(model, request)
    try:
        with components.telemetry.model_request(model, record.id) as span:
            meter = Meter(components.telemetry, span)
            async with aclosing(model.stream(request)) as pieces:
                async for piece in pieces:
                    meter.saw(piece)
                    if reply := tally.saw(piece).reply:
                        return reply, piece.deltas
                    if on_piece:
                        await on_piece(piece)
    except ProviderError as error:
        tally.failed(error)
        raise
    except (asyncio.CancelledError, CutShortError):
        if run:
            run.unstored_usage = tally.so_far()
        raise
    raise ProviderError("The provider's stream ended without a reply.")


async def in_run(
    run: Run[Session], model: Model, request: ModelRequest, on_piece: OnPiece | None = None
) -> tuple[ModelReply, Sequence[Delta]]:
    """As `send`, until the run is cancelled, stopped or out of time."""
    async with run.interruptible():
        return await send(run.components, (await run.lease.refresh()).record, model, request, on_piece, run)


async def report_retry(run: Run[Session], retry: Retry) -> None:
    await run.commit(lambda session: session.report("model.retrying", asdict(retry)))
