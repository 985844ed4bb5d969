"""Listing, reading and changing sessions. SESSION is an id, its last characters, or `last`."""

from collections.abc import Callable
from itertools import islice
from typing import TYPE_CHECKING, Any

import click

from axlr.cli.ctl import layout, lookup, views
from axlr.cli.ctl.context import Ctl, pass_ctl
from axlr.cli.ctl.escaping import one_line, prose

if TYPE_CHECKING:
    from axlr_contract.models import AttachmentInfo, Message, Operation, SessionSummary

RESULT_CHARACTERS = 200
_ROLE_COLOURS = {"user": "cyan", "assistant": "green", "tool": "yellow"}

limit_option = click.option(
    "-n", "--limit", type=click.IntRange(0), default=30, show_default=True, help="The most to list; 0 for all."
)


@click.command()
@limit_option
@click.option("--pinned", is_flag=True, help="Only pinned sessions.")
@click.option("-a", "--agent", help="Only this agent's sessions.")
@click.option("--owner", help="Only this principal's.")
@click.option("--status", help="Only those with this status, such as streaming, approval or interrupted.")
@click.option("--parent", metavar="SESSION", help="Only those that this session delegated to.")
@click.option("--metadata", metavar="KEY:VALUE", help="Only those with this label.")
@pass_ctl
def sessions(ctl: Ctl, /, limit: int, pinned: bool, parent: str | None, **filters: Any) -> None:
    """List sessions, latest activity first. A * marks a pinned one.

    \b
    Examples:
      axlrctl sessions
      axlrctl sessions --agent coder --metadata ticket:1234
      axlrctl sessions --json -n 0 | jq -r '.sessions[].id'
    """
    filters |= {"pinned": pinned or None, "parent_id": parent and lookup.session_id(ctl.client, parent)}
    found = list(islice(ctl.client.iter_sessions(**filters), limit or None))
    columns = ["id", "status", "updated", "agent", "model", "owner", "title"]
    nothing = "No such sessions." if any(filters.values()) else "No sessions. Start one with `axlrctl run PROMPT`."
    ctl.table({"sessions": found}, columns, map(_row, found), nothing)


@click.command()
@click.argument("session", default="last")
@click.option("--tail", type=click.IntRange(0), metavar="N", help="Only the last N messages.")
@click.option("--full", is_flag=True, help="Also the reasoning, and whole calls and results.")
@pass_ctl
def show(ctl: Ctl, session: str, tail: int | None, full: bool) -> None:
    """Show a session's transcript, and the calls that wait in it.

    \b
    Examples:
      axlrctl show
      axlrctl show 3fa4c2d1 --tail 4 --full
    """
    head = ctl.client.get_session(lookup.session_id(ctl.client, session), max_messages=0)
    messages = ctl.client.iter_messages(head.id, after=0 if tail is None else max(head.message_count - tail, 0))
    if ctl.json:
        ctl.print_json(dict(head) | {"messages": list(messages), "next_after_message": None})
        return
    facts = (head.id, head.status, head.agent, head.model, views.usage(head.usage), head.title)
    ctl.say("  ".join(filter(None, facts)), bold=True)
    for message in messages:
        _show_message(ctl, message, full=full)
    for call in head.pending:
        click.echo(f"\nWaiting for a decision:\n{views.call_in_full(call)}")
    for call in head.awaiting:
        click.echo(f"\nWaiting for the caller's result:\n{views.call_in_full(call)}")
    for waiting in head.queued:
        ctl.say(f"\nQueued for {waiting.when.replace('_', ' ')}, as {lookup.short(waiting.message_id)}:", bold=True)
        click.echo(prose(waiting.prompt))
        _show_files(ctl, waiting.attachments)
    for grant in head.grants:
        reach = (
            "with the same arguments"
            if grant.arguments_sha256
            else f"on {grant.path}"
            if grant.path
            else "with any arguments"
        )
        ctl.say(f"\nGrant {lookup.short(grant.grant_id)}, from {grant.approver}: {grant.tool} {reach}")


@click.command()
@click.argument("session", default="last")
@pass_ctl
def cancel(ctl: Ctl, session: str) -> None:
    """Stop a running or paused turn. Its running call is killed, and its text so far is kept.

    \b
    Example:
      axlrctl cancel 3fa4c2d1
    """
    ctl.result(_revised(ctl, session, ctl.client.cancel_session_turn), "Cancelled the turn.")


@click.command()
@click.argument("session")
@pass_ctl
def clear(ctl: Ctl, session: str) -> None:
    """Start the model's context afresh. The transcript stays.

    \b
    Example:
      axlrctl clear last
    """
    _see_through(ctl, _revised(ctl, session, ctl.client.clear_session), "Clearing")


@click.command()
@click.argument("session")
@pass_ctl
def pack(ctl: Ctl, session: str) -> None:
    """Have the model summarise its context now. The transcript stays.

    \b
    Example:
      axlrctl pack last
    """
    _see_through(ctl, _revised(ctl, session, ctl.client.pack_context), "Packing")


@click.command()
@click.argument("session")
@click.option("--through", type=click.IntRange(0), metavar="N", help="Copy only up to message N (see `show`).")
@pass_ctl
def fork(ctl: Ctl, session: str, through: int | None) -> None:
    """Copy a session into a new one, and print the new id. No call in it can run again.

    \b
    Example:
      axlrctl chat --session "$(axlrctl fork last --through 2)"
    """
    made = ctl.client.fork_session(lookup.session_id(ctl.client, session), through_message=through)
    ctl.result(made, made.id)


@click.command()
@click.argument("sessions", metavar="SESSION...", nargs=-1, required=True)
@click.option("-y", "--yes", is_flag=True, help="Do not ask first. Only a terminal is ever asked.")
@pass_ctl
def delete(ctl: Ctl, sessions: tuple[str, ...], yes: bool) -> None:
    """Delete sessions with their transcripts, events and calls. Audit records stay.

    \b
    Example:
      axlrctl delete 3fa4c2d1 9b07e6aa
    """
    ids = list(dict.fromkeys(lookup.session_id(ctl.client, typed) for typed in sessions))
    if not yes:
        ctl.confirm(f"Delete {', '.join(lookup.short(each) for each in ids)} for good?")
    for each in ids:
        ctl.client.delete_session(each)
        ctl.note(f"Deleted {each}.")
    if ctl.json:
        ctl.print_json({"deleted": ids})


@click.command()
@click.argument("session")
@click.argument("title", nargs=-1, required=True)
@pass_ctl
def rename(ctl: Ctl, session: str, title: tuple[str, ...]) -> None:
    """Give a session a title. An empty TITLE removes it.

    \b
    Example:
      axlrctl rename last "Release notes"
    """
    ctl.result(_revised(ctl, session, ctl.client.update_session, title=" ".join(title) or None), "Renamed.")


@click.command()
@click.argument("session")
@click.option("--off", is_flag=True, help="Unpin it.")
@pass_ctl
def pin(ctl: Ctl, session: str, off: bool) -> None:
    """Pin a session, so that `sessions --pinned` lists it.

    \b
    Example:
      axlrctl pin last
    """
    ctl.result(_revised(ctl, session, ctl.client.update_session, pinned=not off), "Unpinned." if off else "Pinned.")


@click.command("set")
@click.argument("session")
@click.option("-m", "--model")
@click.option("--effort", help="One of the model's reasoning levels; empty for its default.")
@click.option("--max-tokens", type=click.IntRange(0), help="The session's budget in tokens; 0 for none.")
@click.option("--max-cost", type=click.FloatRange(0), help="The session's budget in US dollars; 0 for none.")
@pass_ctl
def set_(
    ctl: Ctl, session: str, model: str | None, effort: str | None, max_tokens: int | None, max_cost: float | None
) -> None:
    """Change a session's model, reasoning effort or budget.

    \b
    Example:
      axlrctl set last --max-tokens 200000
    """
    changes: dict[str, Any] = {} if model is None else {"model": model}
    session = lookup.session_id(ctl.client, session)
    if effort is not None:
        changes["reasoning_effort"] = effort or None
    given = {"max_total_tokens": max_tokens, "max_cost_usd": max_cost}
    if limits := {name: value for name, value in given.items() if value is not None}:
        old = ctl.client.get_session(session, max_messages=0).budget
        limits = dict(old or {}) | limits
        changes["budget"] = {name: value for name, value in limits.items() if value} or None
    if not changes:
        raise click.UsageError("give at least one option")
    ctl.result(_revised(ctl, session, ctl.client.update_session, **changes), "Changed.")


def _revised(ctl: Ctl, typed: str, verb: Callable[..., Any], **arguments: Any) -> Any:
    session = lookup.session_id(ctl.client, typed)
    return lookup.at_revision(
        ctl.client, session, lambda revision: verb(session, expected_revision=revision, **arguments)
    )


def _see_through(ctl: Ctl, operation: "Operation", activity: str) -> None:
    with ctl.progress(activity):
        ending = ctl.client.wait_for_operation(operation)
    if ending.type == "operation.failed":
        raise click.ClickException(f"{ending.payload.message} ({ending.payload.code})")
    ctl.result(ending, getattr(ending.payload, "message", None) or ending.type)


def _row(one: "SessionSummary") -> list[str]:
    title = "* " * bool(one.pinned) + (one.title or "")
    return [
        views.listed_id(one.id),
        one.status,
        views.local_time(one.updated_at),
        one.agent,
        one.model,
        one.owner,
        title,
    ]


def _show_message(ctl: Ctl, message: "Message", *, full: bool) -> None:
    ctl.say(f"\n#{message.seq} {message.role}, {views.local_time(message.time)}", fg=_ROLE_COLOURS[message.role])
    text = message.content
    if message.role == "tool" and not full and len(text) > RESULT_CHARACTERS:
        text = f"{text[:RESULT_CHARACTERS]}… ({len(text):,} characters; see --full)"
    for part, dim in ((message.reasoning if full else None, True), (text, False)):
        if part:
            click.secho("  " + prose(part.rstrip("\n")).replace("\n", "\n  "), dim=dim or None)
    _show_files(ctl, message.attachments)
    for call in message.tool_calls or ():
        click.echo("\n".join(layout.rows(f"→ {one_line(call.tool)} {views.gist(call.arguments, whole=full)}", "  ")))


def _show_files(ctl: Ctl, files: "list[AttachmentInfo] | None") -> None:
    for file in files or ():
        ctl.say(f"  + {file.name} ({file.media_type}, {file.size:,} bytes, {file.sha256[:12]})")
