"""The changes to a session that move no lifecycle: its agent, terms, model, effort, title and pin."""

from collections.abc import Collection
from typing import TypedDict, Unpack

from msgspec.structs import replace

from axlr.core.record import Affinity, ClientTool, SessionRecord
from axlr.core.session import Session
from axlr.core.usage import Budget, Usage
from axlr.core.values import timestamp


class SessionSettings(TypedDict, total=False):
    title: str | None
    pinned: bool
    reasoning_effort: str | None
    budget: Budget | None
    client_tools: tuple[ClientTool, ...]


class SessionTerms(TypedDict, total=False):
    """What a caller adds to the agent, or narrows."""

    instructions: str | None
    tools: list[str]
    budget: Budget | None


def assign_agent(session: Session, agent: str, budget: Budget | None, metadata: dict[str, str]) -> None:
    """For a session that is being made. Its agent and its metadata never change."""
    session.record.agent, session.record.budget, session.record.metadata = agent, budget, metadata


def set_terms(session: Session, **terms: Unpack[SessionTerms]) -> None:
    """Part of making or prompting a session, which moves the revision."""
    for name, value in terms.items():
        setattr(session.record, name, value)


def set_affinity(record: SessionRecord, worker: int, executor: str, seconds: float) -> None:
    record.affinity = Affinity(worker, executor, timestamp(seconds))


def configure(session: Session, **settings: Unpack[SessionSettings]) -> None:
    for name, value in settings.items():
        setattr(session.record, name, value)
    session.revise()


def change_model(session: Session, name: str, provider: str, effort_levels: Collection[str]) -> None:
    record = session.record
    session.require_rest()
    record.model, record.provider, record.context = name, provider, replace(record.context, undercount=0)
    if record.reasoning_effort not in effort_levels:
        record.reasoning_effort = None


def keep_provider(session: Session, provider: str) -> None:
    """A session of the first release that has had no answer yet does not know its provider."""
    session.record.provider = session.record.provider or provider


def forget_restarts(session: Session) -> None:
    session.record.turn.restarts = 0


def wants_title(record: SessionRecord) -> bool:
    return not record.title and not record.title_tried


def begin_titling(session: Session) -> None:
    """Whoever commits this is the one to ask for a title."""
    session.record.title_tried = True


def finish_titling(session: Session, title: str | None, model: str, usage: Usage) -> None:
    """A title that the user has set meanwhile stays. The revision does not move."""
    session.record.title = session.record.title or title
    session.record.usage += usage
    session.change.charges.append((model, usage))
